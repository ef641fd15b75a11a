"""Validating a model (docs/validation.md), and the paper's evaluation (docs/paper.md)."""

from ._protocol import evaluate
from ._ranks import RankComparison, compare_ranks, factor_match
from ._raw_codes import boosted_code_model, raw_code_model
from ._results import Evaluation
from ._validation import Validation, validate

__all__ = [
    "Evaluation",
    "RankComparison",
    "Validation",
    "boosted_code_model",
    "compare_ranks",
    "evaluate",
    "factor_match",
    "raw_code_model",
    "validate",
]

# Internal: these are for tagited.report and tagited.cli alone, and may change in any release.
from ._characteristics import tabulate_patients
from ._drift import Drift
from ._performance import THRESHOLDS, KnownOutcomes, Performance
from ._study import assign_subsets
from ._validation import MetricRow
