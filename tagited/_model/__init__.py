"""The fitted model: a frozen value that projects, scores, describes itself and is saved."""

from .counting import PAIRS, REPEATS, Counting, volume_of
from .covariates import Covariate, Summary, contrasts_of, encode_covariates, learn_covariates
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
from .losses import LOSSES, Logistic, Loss
from .model import Batch, FitRecord, Iteration, Model, Trial, check_size
from .outputs import Baseline, Endpoint, Head, Output, features_of, probabilities
from .phenotypes import SMALLEST_GROUP, Code, Phenotype, Phenotypes, by_effect
from .vocabulary import CodeMode, UnknownCodesWarning, Vocabulary
