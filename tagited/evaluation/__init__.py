"""The paper's evaluation, and help in choosing a rank. See docs/evaluation.md."""

from ._metrics import auc, intervals, r2, rmse, squared_error
from ._protocol import evaluate
from ._ranks import RankComparison, compare_ranks, factor_match
from ._raw_codes import boosted_code_model, raw_code_model
from ._results import Evaluation
from ._study import deal

# For users. The other names above are for `tagited.report`.
__all__ = [
    "Evaluation",
    "RankComparison",
    "boosted_code_model",
    "compare_ranks",
    "evaluate",
    "factor_match",
    "raw_code_model",
]
