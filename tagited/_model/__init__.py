"""The fitted model: a frozen value that projects, scores, describes itself and is saved."""

from .counting import (
    LENGTH_POWER,
    PAIRS,
    REPEATS,
    Counting,
    length_scales,
    length_strata,
    record_sizes,
)
from .covariates import (
    Covariate,
    Summary,
    contrasts_of,
    encode_covariates,
    held_values,
    learn_covariates,
)
from .drift import DriftWarning
from .explanations import Explanation, Reason
from .file import load_model, save_model
from .layout import (
    Layout,
    cosines_by_mode,
    project_codes,
    projection_tol,
    rows_by_mode,
    split_scale,
    with_unit_columns,
    without_prior,
)
from .losses import LOSSES, Baseline, Censoring, Hazard, Logistic, Loss
from .model import (
    MEMBER_EVENTS,
    Batch,
    FitRecord,
    Iteration,
    Model,
    Trial,
    as_dense,
    as_sparse,
    check_size,
    members_of,
    mix_bits,
)
from .outputs import Endpoint, Features, Head, Output, probabilities
from .phenotypes import SMALLEST_GROUP, Code, Effect, Phenotype, Phenotypes
from .sparse import NO_CODE, SparseProjection, parts_with_places, project_codes_sparsely
from .vocabulary import CodeMode, UnknownCodesWarning, Vocabulary
