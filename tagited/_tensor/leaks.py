"""The one rule that keeps an outcome out of the features."""

from collections.abc import Sequence

from .._tables import TableError, is_named, to_texts
from .count_tensor import CountTensor


def refuse_leaks(outcomes: Sequence[str], X: CountTensor) -> None:
    """Refuse an outcome that is named like a covariate, or a column of codes or counts."""
    features = {"covariates": list(X.covariates), "modes": X.all_modes[1:]}
    features["counts"] = [part._origin.count for part in X.parts if part._origin.count]
    for part in X.parts:
        features |= {f"columns of {mode}": names for mode, names in part._origin.columns.items()}
        if outcomes and part._origin.is_wide:
            part_name = "X" if part is X else part.modes[1]
            features[f"columns of {part_name}"] = to_texts(part._get_labels(1))
    for what, names in features.items():
        if leaked := [name for name in outcomes if is_named(name, names)]:
            raise TableError(
                f"An outcome cannot be among the {what}, but {leaked[0]!r} is. Name the columns "
                "to use or, if the two only share a name, rename one."
            )
