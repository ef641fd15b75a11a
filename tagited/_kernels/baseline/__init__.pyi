from . import dense as dense
from . import gradient as gradient
from . import multiplicative as multiplicative
from . import phi as phi
from . import project as project
from . import proximal as proximal
from . import stack as stack
