"""Names for the types that most signatures use."""

from os import PathLike

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]
Mask = NDArray[np.bool_]
FilePath = str | PathLike[str]
