"""Turning covariates into numbers for the head."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.special import betainc

from .._small_groups import SMALLEST_GROUP, is_small
from .._tables import (
    NUMBER,
    canonical_key,
    factorise,
    is_missing,
    is_named,
    match_codes,
    name_key,
    to_texts,
)
from .._tensor import CountTensor, Storage
from .._types import Finite, Floats, Integers, Label, Mask, NonNegative, Positive

MAX_CATEGORIES = 500
MANY_VALUES = 20  # from this many distinct texts, a column may be ids or notes
MOST = 0.8  # the share of a column's rows that counts as nearly all
# A value is absurd this many standard deviations past the range, and this factor from the mean.
ABSURD_DEVIATIONS = 10
ABSURD_FACTOR = 3
TRUTHS = {"false": "0", "true": "1"}  # a flag is text in a file, and a number in a frame


def exceeds_rate(count: float, n_rows: int, rate: float) -> bool:
    """One-sided binomial test, at 5%, that the true rate exceeds rate + (1 − rate) / 3."""
    bound = rate + (1 - rate) / 3
    return count > bound * n_rows and betainc(count, n_rows - count + 1, bound) < 0.05


@dataclass(frozen=True)
class Covariate:
    """A number, standardised and with the mean where missing, or one-hot categories.

    What only 1 to 10 training patients have is not learned: it could be an id, and would be saved.
    """

    name: str
    categories: list[Label] | None = None
    mean: Finite = 0.0
    scale: Positive = 1.0
    flags_missing: bool = False
    # The standardised training range, widened to whole numbers: an extreme is one patient's value.
    bounds: tuple[Finite, Finite] | None = None
    # A power of two, at most half the least training value; 0 unless all values were positive.
    floor: NonNegative = 0.0
    covers_most: bool = False  # whether nearly all training patients had one of the categories
    gap: NonNegative | None = None  # between the values of a number that has only two
    extrapolates: bool = False  # whether its term goes on past the bounds, unless a value is absurd

    @property
    def columns(self) -> list[str]:
        """The names of its features."""
        names = [self.name]
        if self.categories:
            names = [f"{self.name}={category}" for category in self.categories]
        return [*names, f"{self.name} missing"] if self.flags_missing else names

    @property
    def training_range(self) -> Floats:
        """(low, high): `bounds` in the covariate's units, or infinite if a file has none."""
        return self.mean + self.scale * np.array(self.bounds or (-np.inf, np.inf))

    @property
    def accepted_range(self) -> tuple[float, float]:
        """The values that are scored as they are. Others are clipped to the training range."""
        slack = self.scale * (ABSURD_DEVIATIONS if self.extrapolates else 1e-6)  # for rounding
        factor = ABSURD_FACTOR if self.extrapolates else 1
        low, high = self.training_range
        ends = low - slack, high + slack, self.mean / factor, self.mean * factor
        return min(ends), max(ends)

    def contrasts(self) -> dict[str, NDArray]:
        """Return the effects to show, each as weights on the features' coefficients."""
        names = self.columns
        units = np.eye(len(names))
        if self.categories is None:
            step = self.gap or self.scale  # between its two values, or one standard deviation
            name = self.name if step == 1 else f"{self.name}, per {step:.3g}"
            contrasts = {name: units[0] * step / self.scale}
        elif len(self.categories) == 2:
            reference, _ = self.categories
            contrasts = {f"{names[1]}, against {reference}": units[1] - units[0]}
        else:  # against the mean category, since the constant could take any shift of them all
            n = len(self.categories)
            centred = units[:n] - units[:n].mean(axis=0) * (n > 1)  # a single one is against none
            contrasts = dict(zip(names, centred, strict=False))
        if self.flags_missing:
            contrasts[names[-1]] = units[-1]
        return contrasts

    def encode(self, column: NDArray) -> list[NDArray]:
        """Return an array of shape (rows,) for each of `columns`."""
        if self.categories is None:
            values = self._read_numbers(column)
            values = np.where(self.is_clipped(column), values.clip(*self.training_range), values)
            features = [(values - self.mean) / self.scale]
        else:
            positions = self._find_categories(column)
            features = [positions == position for position in range(len(self.categories))]
        return [*features, is_missing(column)] if self.flags_missing else features

    def is_clipped(self, column: NDArray) -> Mask:
        """Return which rows are outside the accepted range, and so are clipped."""
        if self.categories is not None:
            return np.zeros(len(column), bool)
        values = self._read_numbers(column)
        return values != values.clip(*self.accepted_range)

    def count_outliers(self, column: NDArray) -> tuple[int, int, Counter[str]]:
        """Return the numbers of known values and of outliers, and the first 1,000 outliers' counts.

        An outlier is a new category, or a number that suggests another unit.
        """
        column = column[~is_missing(column)]
        if self.categories is not None:
            is_outlier = self._find_categories(column) < 0
        else:
            values = self._read_numbers(column)
            low, high = self.mean + self.scale * np.array(self.bounds or (-10, 10))
            is_outside = (values < low - self.scale) | (values > high + self.scale)
            # Another unit multiplies the values. A later year only goes a little past them.
            is_rescaled = abs(values - self.mean) > abs(self.mean) / 4
            is_too_small = (values > 0) & (values < self.floor)
            is_outlier = (is_outside & is_rescaled & (low < high)) | is_too_small
        return len(column), int(is_outlier.sum()), Counter(to_texts(column[is_outlier][:1000]))

    def describe_drift(self, n_known: int, n_outliers: int, examples: Counter[str]) -> str | None:
        """Return a message if `count_outliers` suggests other units or renamed categories."""
        shown = ", ".join(dict(examples.most_common(3)))
        if self.categories is None and exceeds_rate(n_outliers, n_known, 0):
            return (
                f"Covariate {self.name!r} is far outside its range in training for {n_outliers:,} "
                f"of {n_known:,} patients, as in {shown}. There its mean was {self.mean:.3g}, with "
                f"a standard deviation of {self.scale:.3g}. Check its unit."
            )
        # One new category for everybody is a new site or year, and adds nothing.
        if self.covers_most and len(examples) > 1 and exceeds_rate(n_outliers, n_known, MOST):
            return (
                f"Covariate {self.name!r} holds {shown}, but in training it held "
                f"{', '.join(to_texts(self.categories)[:10])}. Spell them alike."
            )
        return None

    def _find_categories(self, column: NDArray) -> Integers:
        """Return each row's position among the categories, or -1."""
        cells, indices = factorise(column)
        known = truths_to_digits(self.categories)
        is_known = ~is_missing(column)
        if column.dtype != object and is_known.any() and not any(map(NUMBER.fullmatch, known)):
            raise ValueError(f"Covariate {self.name!r} held text in training, but holds numbers.")
        return np.where(is_known, match_codes(truths_to_digits(cells), known)[indices], -1)

    def _read_numbers(self, column: NDArray) -> Floats:
        """Return each row's number, with the mean where it is missing."""
        missing = is_missing(column)
        if column.dtype == object:
            if not {text.lower() for text in column[~missing]} <= TRUTHS.keys():
                raise ValueError(
                    f"Covariate {self.name!r} held numbers in training, but holds text."
                )
            column = np.array(truths_to_digits(column), object)
        return np.where(missing, self.mean, column).astype(float)


@dataclass(frozen=True)
class ColumnStats:
    """What one column holds, in a form that adds up across blocks."""

    missing: float  # the weight of the rows without a value
    values: Counter  # the weight of each category, or of each of the three least numbers
    count: float = 0  # the total weight of the numbers
    mean: float = 0.0
    squares: float = 0.0  # the weighted sum of squared deviations from the mean
    least: float = np.inf
    most: float = -np.inf
    n_positive: int = 0

    @classmethod
    def from_column(
        cls, column: NDArray, as_categories: bool, weights: NDArray | None = None
    ) -> "ColumnStats":
        """Summarise a column as categories or as numbers. A row with weight 0 is ignored."""
        weights = np.ones(len(column), int) if weights is None else weights
        missing = weights[is_missing(column)].sum().item()
        is_known = ~is_missing(column) & (weights > 0)
        known = np.ma.getdata(column)[is_known]
        weights = weights[is_known]
        if as_categories or not len(known):
            sizes = Counter[Any]()
            if known.dtype != object:  # a shortcut, but objects may not be sortable
                known, inverse = np.unique(known, return_inverse=True)
                weights = np.bincount(inverse, weights).astype(weights.dtype)
            for value, weight in zip(known.tolist(), weights.tolist(), strict=True):
                sizes[value] += weight
            return cls(missing, sizes)
        known = known.astype(float)
        # A few distinct numbers are enough to tell a flag from a measurement.
        levels = np.unique(known)
        values = Counter({level: weights[known == level].sum() for level in levels[:3].tolist()})
        mean = np.average(known, weights=weights)
        return cls(
            missing,
            values,
            count=weights.sum().item(),
            mean=mean,
            squares=(weights * (known - mean) ** 2).sum(),
            least=levels[0],
            most=levels[-1],
            n_positive=int((known > 0).sum()),
        )

    @property
    def scale(self) -> float:
        """The standard deviation, or 1 if the column is constant."""
        spread = np.sqrt(self.squares / self.count)
        return float(spread) if spread > 1e-12 * abs(self.mean) else 1.0

    def __add__(self, other: "ColumnStats") -> "ColumnStats":
        """Pool two summaries, by Chan's formulas for the mean and the sum of squares."""
        count = self.count + other.count
        gap = other.mean - self.mean
        share = other.count / (count or 1)
        return ColumnStats(
            missing=self.missing + other.missing,
            values=self.values + other.values,
            count=count,
            mean=self.mean + gap * share,
            squares=self.squares + other.squares + gap**2 * self.count * share,
            least=min(self.least, other.least),
            most=max(self.most, other.most),
            n_positive=self.n_positive + other.n_positive,
        )


def summarise_covariates(X: Storage) -> dict[str, ColumnStats]:
    """Summarise each covariate. A person with several rows counts once in all."""
    shares = X._person_shares if X.covariates else None
    return {
        name: ColumnStats.from_column(column, column.dtype == object, shares)
        for name, column in X.covariates.items()
    }


def learn_covariates(columns: Mapping[str, ColumnStats]) -> list[Covariate]:
    """Return the covariates that enough patients have to learn from."""
    covariates = []
    for name, stats in columns.items():
        learn = _learn_number if stats.count else _learn_categories
        covariates.append(learn(name, stats))
    return [covariate for covariate in covariates if covariate is not None]


def _learn_number(name: str, stats: ColumnStats) -> Covariate | None:
    """Return a numeric covariate, or None if too few patients have it, or one of its two values."""
    is_binary = len(stats.values) == 2
    n_patients = min(stats.values.values()) if is_binary else stats.count
    if n_patients < SMALLEST_GROUP:
        return None
    low, high = ((np.array([stats.least, stats.most]) - stats.mean) / stats.scale).round(9)
    return Covariate(
        name,
        mean=float(stats.mean),
        scale=stats.scale,
        flags_missing=stats.missing >= SMALLEST_GROUP,
        bounds=(math.floor(low), math.ceil(high)),
        floor=2.0 ** math.floor(np.log2(stats.least) - 1) if stats.least > 0 else 0.0,
        gap=float(stats.most - stats.least) if is_binary else None,
        extrapolates=not is_binary,
    )


def truths_to_digits(values: Any) -> list[str]:
    """Return the values as text, with "1" for true and "0" for false."""
    return [TRUTHS.get(text.lower(), text) for text in to_texts(values)]


def _learn_categories(name: str, stats: ColumnStats) -> Covariate | None:
    """Return a covariate with the categories that enough patients have, or None if none does."""
    # F and f are one category, under the commoner spelling.
    spellings = dict[str, str]()
    sizes = Counter[str]()
    for value in sorted(stats.values, key=lambda value: (-stats.values[value], value)):
        spelling = spellings.setdefault(canonical_key(value), value)
        sizes[spelling] += stats.values[value]
    common = {value: size for value, size in sorted(sizes.items()) if not is_small(size)}
    if len(sizes) >= max(MANY_VALUES, MOST * sizes.total()) and not common:  # ids, or notes
        raise ValueError(
            f"Covariate {name!r} is text, and no {SMALLEST_GROUP} patients share a value. Make it "
            "a number, group its values or leave it out."
        )
    if len(common) > MAX_CATEGORIES:
        raise ValueError(
            f"Covariate {name!r} has {len(common):,} categories, above the limit of "
            f"{MAX_CATEGORIES}. Group them, or give them as a side matrix."
        )
    if not common:
        return None
    return Covariate(
        name,
        list(common),
        flags_missing=stats.missing >= SMALLEST_GROUP,
        covers_most=sum(common.values()) > MOST * sizes.total(),
    )


def list_contrasts(
    volume_steps: Mapping[str, tuple[str, float]], covariates: Sequence[Covariate]
) -> tuple[list[str], NDArray]:
    """Return the names of the effects of volume and the covariates, and their contrast matrix.

    It is (effects, `Head.other_columns`). Times those columns' coefficients, it gives the effects.
    """
    groups = [
        {f"{name}, {words}": np.array([step])} for name, (words, step) in volume_steps.items()
    ]
    groups += map(Covariate.contrasts, covariates)
    blocks = (list(group.values()) for group in groups)
    return list(chain(*groups)), block_diag(np.empty((0, 0)), *blocks)


def covariate_columns(covariates: Sequence[Covariate], X: Storage) -> list[NDArray]:
    """Return the column of X for each covariate, by its exact name or else by its `name_key`."""
    names = [covariate.name for covariate in covariates]
    if absent := [name for name in names if not is_named(name, X.covariates)]:
        raise ValueError(f"The model needs the covariates {absent}: use X.with_covariates(table).")
    by_key = {name_key(name): column for name, column in X.covariates.items()}
    return [X.covariates.get(name, by_key[name_key(name)]) for name in names]


def encode_covariates(covariates: Sequence[Covariate], X: CountTensor) -> Floats:
    """Return the covariates' features, of shape (patients, columns)."""
    encoded = map(Covariate.encode, covariates, covariate_columns(covariates, X))
    return np.column_stack([np.empty((len(X), 0)), *chain.from_iterable(encoded)])
