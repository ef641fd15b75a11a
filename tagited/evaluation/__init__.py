"""The paper's evaluation, and help in choosing a rank. See docs/evaluation.md."""

from ._protocol import evaluate
from ._ranks import RankComparison, compare_ranks, factor_match
from ._raw_codes import boosted_code_model, raw_code_model
from ._results import Evaluation

__all__ = [
    "Evaluation",
    "RankComparison",
    "boosted_code_model",
    "compare_ranks",
    "evaluate",
    "factor_match",
    "raw_code_model",
]
