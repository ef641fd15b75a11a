"""The one rule that keeps an outcome out of the features."""

from collections.abc import Sequence

from .._tables import name_key, texts
from ._count_tensor import CountTensor


def refuse_leaks(outcomes: Sequence[str], X: CountTensor) -> None:
    """Refuse an outcome that is named like a covariate, or a column of codes or counts."""
    features = {"covariates": list(X.covariates), "modes": X.all_modes[1:]}
    features["counts"] = [part.origin.count for part in X.parts if part.origin.count]
    for part in X.parts:
        features |= {f"columns of {mode}": names for mode, names in part.origin.columns.items()}
    if outcomes and X.origin.is_wide and X.labels is not None:
        features["columns of X"] = texts(X.labels[1])
    for what, names in features.items():
        if leaked := [name for name in outcomes if name_key(name) in map(name_key, names)]:
            raise ValueError(
                f"An outcome cannot be among the {what}, but {leaked[0]!r} is. If the two only "
                "share a name, rename one."
            )
