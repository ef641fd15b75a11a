"""Turning covariates into numbers for the head."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._tensor import CountTensor, positions_of
from .phenotypes import SMALLEST_GROUP

MAX_CATEGORIES = 500


@dataclass(frozen=True)
class Covariate:
    """A number, standardised and with the mean where missing, or text, with a column per category.

    What only 1 to 10 training patients have is not learned: it could be an id, and would be saved.
    """

    name: str
    categories: list[str] | None = None
    mean: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False

    @property
    def columns(self) -> list[str]:
        own = (
            [self.name]
            if self.categories is None
            else [f"{self.name}={c}" for c in self.categories]
        )
        return own + [f"{self.name} missing"] * self.flags_missing

    def encode(self, column: NDArray) -> list[NDArray]:
        missing = is_missing(column)
        if self.categories is not None:
            places = positions_of(column, self.categories)
            own = [(places == place) & ~missing for place in range(len(self.categories))]
        elif column.dtype == object and not missing.all():
            raise ValueError(f"Covariate {self.name!r} held numbers in training, but holds text.")
        else:
            own = [(np.where(missing, self.mean, column).astype(float) - self.mean) / self.scale]
        return own + [missing] * self.flags_missing


@dataclass(frozen=True)
class Tally:
    """What one column holds, in a form that adds up across blocks."""

    missing: int
    values: Counter
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # about the mean

    @classmethod
    def of(cls, column: NDArray, as_categories: bool) -> "Tally":
        known = np.ma.getdata(column)[~is_missing(column)]
        missing = len(column) - len(known)
        if as_categories or not len(known):
            return cls(missing, Counter(known.tolist()))
        known = known.astype(np.float64)
        return cls(missing, Counter(), len(known), known.mean(), len(known) * known.var())

    @property
    def scale(self) -> float:
        spread = np.sqrt(self.squares / self.count)
        return float(spread) if spread > 1e-12 * abs(self.mean) else 1.0

    def __add__(self, other: "Tally") -> "Tally":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap**2 * self.count * share
        values = self.values + other.values
        return Tally(self.missing + other.missing, values, count, self.mean + gap * share, squares)


def is_missing(column: NDArray) -> NDArray[np.bool_]:
    values = np.ma.getdata(column)
    absent = [value is None for value in values] if values.dtype == object else values != values
    return np.ma.getmaskarray(column) | np.array(absent, bool)


def learn_covariates(tallies: dict[str, Tally]) -> list[Covariate]:
    covariates = []
    for name, tally in tallies.items():
        flags = tally.missing >= SMALLEST_GROUP
        categories = sorted(value for value, n in tally.values.items() if n >= SMALLEST_GROUP)
        if len(categories) > MAX_CATEGORIES:
            raise ValueError(
                f"Covariate {name!r} has {len(categories):,} categories, above the limit of "
                f"{MAX_CATEGORIES}. Group them, or give them as a side matrix."
            )
        if categories:
            covariates.append(Covariate(name, categories, flags_missing=flags))
        elif tally.count >= SMALLEST_GROUP:
            covariates.append(Covariate(name, None, float(tally.mean), tally.scale, flags))
    return covariates


def encode_covariates(covariates: list[Covariate], X: CountTensor) -> NDArray[np.float64]:
    absent = [covariate.name for covariate in covariates if covariate.name not in X.covariates]
    if absent:
        raise ValueError(f"The model needs the covariates {absent}: use X.with_covariates(table).")
    columns = [c for each in covariates for c in each.encode(X.covariates[each.name])]
    return np.column_stack([np.empty((len(X), 0)), *columns])
