"""The algorithms. `fit.py` has each method from start to end, and the folders have their steps."""

from .core.privacy import count_persons_by_column, sum_by_person
from .core.records import Records
from .core.settings import MAX_RANK, Settings
from .fit import fit_model
from .heads.baselines import CodeBaselines
from .heads.refit import refit_head
from .heads.survival import round_down
from .heads.tasks import ROUNDING_ERROR, Task
