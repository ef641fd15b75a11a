"""The algorithms. `fit.py` is the whole fit, and each of its stages has a file."""

from .assembly import carriers_of
from .fit import fit_model
from .privacy import patients_by_code
from .problem import MAX_RANK, Settings
from .records import Records
from .refit import Expectations, refit_head, rivals
from .survival import rounded_down
from .tasks import Task
