"""Turning covariates into numbers for the head."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.special import betainc

from .._tensor import CountTensor, is_missing, likeness, matching_codes, name_key, texts
from .._types import Floats, Integers, Mask
from .phenotypes import SMALLEST_GROUP

MAX_CATEGORIES = 500
MANY_VALUES = 20
# A value is absurd this many standard deviations past the range, and this factor from the mean.
ABSURD_DEVIATIONS, ABSURD_FACTOR = 10, 3
NUMBER = re.compile(r"[-+]?\d*\.?\d+")
TRUTHS = {"false": "0", "true": "1"}  # a flag is text in a file, and a number in a frame


def is_far_above(count: float, n_rows: int, expected_share: float) -> bool:
    """Whether so many rows show, beyond chance, that a third of the normal ones have turned odd."""
    share = expected_share + (1 - expected_share) / 3
    return count > share * n_rows and betainc(count, n_rows - count + 1, share) < 0.05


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
    # The training values' range, widened to whole standard deviations, as the extremes themselves
    # are single patients'.
    bounds: list[float] | None = None
    floor: float = 0.0  # well below the least training value, if all were positive
    covers_most: bool = False  # whether nearly all training patients had one of the categories
    gap: float | None = None  # between the values of a number that has only two
    extrapolates: bool = False  # whether its term goes on past the bounds, unless a value is absurd

    @property
    def columns(self) -> list[str]:
        own = (
            [self.name]
            if self.categories is None
            else [f"{self.name}={c}" for c in self.categories]
        )
        return own + [f"{self.name} missing"] * self.flags_missing

    def contrasts(self) -> dict[str, NDArray]:
        """Return the effects to show, each as weights on the columns' coefficients."""
        each, names = np.eye(len(self.columns)), self.columns
        shown = dict(zip(names, each, strict=True))
        if self.categories is None:
            step = self.gap or self.scale
            own = {
                self.name if step == 1 else f"{self.name}, per {step:.3g}": each[0]
                * step
                / self.scale
            }
        elif len(self.categories) == 2:
            own = {f"{names[1]}, against {self.categories[0]}": each[1] - each[0]}
        else:  # against the mean category, since the constant could take any shift of them all
            mean = each[: len(self.categories)].mean(axis=0) * (len(self.categories) > 1)
            own = {name: shown[name] - mean for name in names[: len(self.categories)]}
        return own | ({names[-1]: each[-1]} if self.flags_missing else {})

    def encode(self, column: NDArray) -> list[NDArray]:
        if self.categories is not None:
            places = self._places(column)
            own = [places == place for place in range(len(self.categories))]
        else:
            values = self._standardised(column)
            own = [np.where(self.is_held(column), self._clipped(values), values)]
        return own + [is_missing(column)] * self.flags_missing

    def is_held(self, column: NDArray) -> Mask:
        """Find the values that are scored as the nearer end of the training range."""
        if self.categories is not None:
            return np.zeros(len(column), bool)
        values = self._standardised(column)
        excess = abs(values - self._clipped(values))
        if not self.extrapolates:
            return excess > 1e-6
        low, high = sorted([self.mean / ABSURD_FACTOR, self.mean * ABSURD_FACTOR])
        given = self.mean + self.scale * values
        is_plausible = (low < given) & (given < high)
        return (excess > ABSURD_DEVIATIONS) & ~is_plausible

    def strangers(self, column: NDArray) -> tuple[int, int, Counter[str]]:
        """Count the known values, those unlike any in training, and a few of those by value."""
        column = column[~is_missing(column)]
        if self.categories is not None:
            strange = self._places(column) < 0
        else:
            low, high = self.bounds or (-10, 10)
            strange = np.abs(self._standardised(column) - (low + high) / 2) > (high - low) / 2 + 1
            values = self.mean + self.scale * self._standardised(column)
            # Another unit multiplies the values. A later year only goes a little past them.
            strange &= (low < high) & (np.abs(values - self.mean) > abs(self.mean) / 4)
            strange |= (values > 0) & (values < self.floor)
        return len(column), int(strange.sum()), Counter(texts(column[strange][:1000]))

    def drift(self, n_known: int, n_strange: int, examples: Counter[str]) -> str | None:
        """Say if a batch seems to be in other units, or to have other names for its categories."""
        shown = ", ".join(value for value, _ in examples.most_common(3))
        if self.categories is None and is_far_above(n_strange, n_known, 0):
            return (
                f"Covariate {self.name!r} is far outside its range in training for {n_strange:,} "
                f"of {n_known:,} patients, as in {shown}. There its mean was {self.mean:.3g}, with "
                f"a standard deviation of {self.scale:.3g}. Check its unit."
            )
        # One new category for everybody is a new site or year, and adds nothing.
        if self.covers_most and len(examples) > 1 and is_far_above(n_strange, n_known, 0.8):
            return (
                f"Covariate {self.name!r} holds {shown}, but in training it held "
                f"{', '.join(map(str, (self.categories or [])[:10]))}. Spell them alike."
            )
        return None

    def _clipped(self, standardised: NDArray) -> Floats:
        return np.clip(standardised, *(self.bounds or (-np.inf, np.inf)))

    def _places(self, column: NDArray) -> Integers:
        distinct, rows = np.unique(np.array(texts(column), object), return_inverse=True)
        given, known = (_with_numbers_for_truths(each) for each in (distinct, self.categories))
        places = np.where(is_missing(column), -1, matching_codes(given, known)[rows])
        has_numbers = column.dtype != object and not is_missing(column).all()
        if has_numbers and not any(map(NUMBER.fullmatch, known)):
            raise ValueError(f"Covariate {self.name!r} held text in training, but holds numbers.")
        return places

    def _standardised(self, column: NDArray) -> Floats:
        missing = is_missing(column)
        if column.dtype == object:
            if not {text.lower() for text in column[~missing]} <= TRUTHS.keys():
                raise ValueError(
                    f"Covariate {self.name!r} held numbers in training, but holds text."
                )
            column = np.array(_with_numbers_for_truths(column), object)
        return (np.where(missing, self.mean, column).astype(float) - self.mean) / self.scale


@dataclass(frozen=True)
class Summary:
    """What one column holds, in a form that adds up across blocks."""

    missing: int
    values: Counter
    count: float = 0
    mean: float = 0.0
    squares: float = 0.0  # about the mean
    least: float = np.inf
    most: float = -np.inf
    n_positive: int = 0

    @classmethod
    def of(cls, column: NDArray, as_categories: bool, weights: NDArray | None = None) -> "Summary":
        """Rows count by their weights, if they have any."""
        weights = np.ones(len(column), int) if weights is None else weights
        is_known = ~is_missing(column) & (weights > 0)
        known = np.ma.getdata(column)[is_known]
        weights = weights[is_known]
        missing = int((~is_known).sum())
        if as_categories or not len(known):
            sizes = Counter[Any]()
            if known.dtype != object:  # which need not be sortable
                known, places = np.unique(known, return_inverse=True)
                weights = np.bincount(places, weights).astype(weights.dtype)
            for value, weight in zip(known.tolist(), weights.tolist(), strict=True):
                sizes[value] += weight
            return cls(missing, sizes)
        known = known.astype(np.float64)
        # A few distinct numbers are enough to tell a flag from a measurement.
        levels, counts = np.unique(known, return_counts=True)
        values = Counter(dict(zip(levels[:3].tolist(), counts[:3].tolist(), strict=True)))
        mean = np.average(known, weights=weights)
        moments = weights.sum().item(), mean, (weights * (known - mean) ** 2).sum()
        return cls(missing, values, *moments, levels[0], levels[-1], int((known > 0).sum()))

    @property
    def scale(self) -> float:
        spread = np.sqrt(self.squares / self.count)
        return float(spread) if spread > 1e-12 * abs(self.mean) else 1.0

    def __add__(self, other: "Summary") -> "Summary":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / (count or 1)
        squares = self.squares + other.squares + gap**2 * self.count * share
        missing, values = self.missing + other.missing, self.values + other.values
        least, most = min(self.least, other.least), max(self.most, other.most)
        moments = count, self.mean + gap * share, squares
        return Summary(missing, values, *moments, least, most, self.n_positive + other.n_positive)


def learn_covariates(summaries: dict[str, Summary]) -> list[Covariate]:
    covariates = []
    for name, summary in summaries.items():
        flags = summary.missing >= SMALLEST_GROUP
        if not summary.count:
            values = _by_likeness(summary.values)
            if categories := _categories(name, values):
                covered = sum(values[category] for category in categories)
                covers_most = covered > 0.8 * summary.values.total()
                covariates.append(
                    Covariate(name, categories, flags_missing=flags, covers_most=covers_most)
                )
        elif (
            min(summary.values.values()) if len(summary.values) == 2 else summary.count
        ) >= SMALLEST_GROUP:
            low, high = (
                round((x - summary.mean) / summary.scale, 9) for x in (summary.least, summary.most)
            )
            bounds = [float(np.floor(low)), float(np.ceil(high))]
            floor = 2 ** np.floor(np.log2(summary.least) - 1) if summary.least > 0 else 0
            moments = float(summary.mean), summary.scale
            gap = float(summary.most - summary.least) if len(summary.values) == 2 else None
            covariates.append(
                Covariate(
                    name, None, *moments, flags, bounds, float(floor), gap=gap, extrapolates=not gap
                )
            )
    return covariates


def _by_likeness(values: Counter) -> Counter:
    """Count F and f as one category, under the commoner spelling."""
    names, merged = dict[str, str](), Counter[str]()
    for value in sorted(values, key=lambda value: (-values[value], value)):
        merged[names.setdefault(likeness(value), value)] += values[value]
    return merged


def _with_numbers_for_truths(values: Any) -> list[str]:
    return [TRUTHS.get(text.lower(), text) for text in texts(values)]


def _categories(name: str, values: Counter) -> list[str]:
    """Return the categories that are common enough, unless the text is no category at all."""
    categories = sorted(value for value, n in values.items() if n >= SMALLEST_GROUP)
    if len(values) >= max(MANY_VALUES, 0.8 * values.total()) and not categories:  # ids, or notes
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


def contrasts_of(
    volume_steps: Mapping[str, tuple[str, float]], covariates: Sequence[Covariate]
) -> tuple[list[str], NDArray]:
    """Return the names of the effects after the phenotypes', and their weights on those columns."""
    steps = {f"{name}, {words}": step for name, (words, step) in volume_steps.items()}
    groups = [covariate.contrasts() for covariate in covariates]
    blocks = np.diag(list(steps.values())), *(np.array(list(own.values())) for own in groups)
    return [*steps, *(name for own in groups for name in own)], block_diag(*blocks)


def covariate_columns(covariates: Sequence[Covariate], X: CountTensor) -> list[NDArray]:
    given = {name_key(name): column for name, column in X.covariates.items()} | X.covariates
    columns = [given.get(each.name, given.get(name_key(each.name))) for each in covariates]
    absent = [each.name for each, column in zip(covariates, columns, strict=True) if column is None]
    if absent:
        raise ValueError(f"The model needs the covariates {absent}: use X.with_covariates(table).")
    return [column for column in columns if column is not None]


def held_values(covariates: Sequence[Covariate], X: CountTensor) -> dict[str, Mask]:
    """Return, by covariate, the patients whose value is held to the training range."""
    pairs = zip(covariates, covariate_columns(covariates, X), strict=True)
    return {covariate.name: covariate.is_held(column) for covariate, column in pairs}


def encode_covariates(covariates: Sequence[Covariate], X: CountTensor) -> Floats:
    encoded = map(Covariate.encode, covariates, covariate_columns(covariates, X))
    return np.column_stack([np.empty((len(X), 0)), *chain.from_iterable(encoded)])
