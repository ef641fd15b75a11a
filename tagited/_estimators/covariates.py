"""Turning covariates into numbers for the head."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._tensor import CountTensor, positions_of
from .phenotypes import SMALLEST_GROUP

MAX_CATEGORIES = 500
MANY_VALUES = 20
NUMBER = re.compile(r"[-+]?\d*\.?\d+")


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
            if column.dtype != object and not missing.all() and places.max() < 0:
                raise ValueError(
                    f"Covariate {self.name!r} held text in training, but holds numbers."
                )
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
        # A few distinct numbers are enough to tell a flag from a measurement.
        levels, sizes = np.unique(known, return_counts=True)
        values = Counter(dict(zip(levels[:3].tolist(), sizes[:3].tolist(), strict=True)))
        return cls(missing, values, len(known), known.mean(), len(known) * known.var())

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
        if not tally.count:
            if categories := _categories(name, tally.values):
                covariates.append(Covariate(name, categories, flags_missing=flags))
        elif (
            min(tally.values.values()) if len(tally.values) == 2 else tally.count
        ) >= SMALLEST_GROUP:
            covariates.append(Covariate(name, None, float(tally.mean), tally.scale, flags))
    return covariates


def _categories(name: str, values: Counter) -> list[str]:
    """Return the categories that are common enough, unless the text is no category at all."""
    categories = sorted(value for value, n in values.items() if n >= SMALLEST_GROUP)
    words = [value for value in values if not NUMBER.fullmatch(value)]
    if len(values) >= MANY_VALUES and 0 < len(words) < len(values) / 2:
        raise ValueError(
            f"Covariate {name!r} holds numbers, but also the text {words[0]!r}. Make that a number "
            "or a missing value."
        )
    if len(values) >= MANY_VALUES and not categories:
        raise ValueError(
            f"Covariate {name!r} is text, and no {SMALLEST_GROUP} patients share a value. Make it "
            "a number, group its values or leave it out."
        )
    if len(categories) > MAX_CATEGORIES:
        raise ValueError(
            f"Covariate {name!r} has {len(categories):,} categories, above the limit of "
            f"{MAX_CATEGORIES}. Group them, or give them as a side matrix."
        )
    return categories


def encode_covariates(covariates: list[Covariate], X: CountTensor) -> NDArray[np.float64]:
    absent = [covariate.name for covariate in covariates if covariate.name not in X.covariates]
    if absent:
        raise ValueError(f"The model needs the covariates {absent}: use X.with_covariates(table).")
    columns = [c for each in covariates for c in each.encode(X.covariates[each.name])]
    return np.column_stack([np.empty((len(X), 0)), *columns])
