"""Validating a model (docs/validation.md), and the paper's evaluation (docs/paper.md)."""

from ._characteristics import tabulate_patients
from ._performance import THRESHOLDS, Labels, Performance
from ._protocol import evaluate
from ._ranks import RankComparison, compare_ranks, factor_match
from ._raw_codes import boosted_code_model, raw_code_model
from ._results import Evaluation
from ._study import deal
from ._validation import EVERYONE, Drift, MetricRow, Validation, validate

# For users. The other names above are for the report and the commands.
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
