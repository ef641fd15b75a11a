"""The fitted model: a frozen value, and how it scores, explains, exports and is saved."""

from .counting import (
    LENGTH_POWER,
    SCANTINESS,
    Counting,
    keep_known,
    length_scales,
    length_strata,
    record_sizes,
)
from .covariates import (
    TRUTHS,
    ColumnStats,
    Covariate,
    covariate_columns,
    encode_covariates,
    learn_covariates,
    list_contrasts,
    summarise_covariates,
    truths_to_digits,
)
from .drift import DriftWarning, UnknownCodesWarning, check_drift, list_drifts, score_checked
from .explanations import Explanation, explain
from .file import load_model, save_model
from .head import Features, FittedTask, Head, Output, probabilities
from .layout import (
    Layout,
    normalise_factor,
    project_codes,
    projection_tol,
    rows_by_mode,
    split_scale,
    subtract_prior,
)
from .likelihood import held_back_likelihood, log_likelihood, mix_bits
from .losses import (
    LOSSES,
    MAX_LOG_MEAN,
    BaselineHazard,
    Censoring,
    Hazard,
    Logistic,
    Loss,
    Quadratic,
)
from .model import FitRecord, Iteration, Model, Trial, check_size, normalise_columns
from .phenotypes import Code, Effect, Phenotype, Phenotypes, list_phenotypes
from .reasons import Reason, list_reasons
from .scoring import (
    MEMBER_EVENTS,
    Expectations,
    Loadings,
    Scoring,
    as_dense,
    as_sparse,
    find_members,
    membership_thresholds,
    project_mode,
)
from .sparse import NO_CODE, SparseProjection, number_parts, project_codes_sparsely
from .vocabulary import CodeMode, Descriptions, Vocabulary
