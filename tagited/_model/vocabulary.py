"""The codes that a model knows, and lining up new tensors with them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._tables import (
    ICD_SHAPE,
    CodeIndex,
    Rule,
    check_codes,
    find_names,
    has_map,
    is_grouper_group,
    matching_codes,
    positions_of,
    refuse_other_points,
    rolled_up,
    spell,
    text_of,
    texts,
    trimmed,
)
from .._tensor import CountTensor, Origin, joined_parts
from .._types import Integers, Mask
from .layout import Layout


class UnknownCodesWarning(UserWarning):
    """Some events have a code that the model was not fitted with, and are ignored."""


class Value:
    """A frozen dataclass that is pickled without whatever it has cached."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class Match(NamedTuple):
    places: Integers
    groups: Integers | None = None


@dataclass(frozen=True, eq=False)
class CodeMode(Value):
    """One mode of codes, such as the diagnoses."""

    name: str
    size: int
    codes: NDArray | None  # None if they have no labels; in a loaded model each rare one is None
    rollup: tuple[Rule, ...] = ()  # the rules that made them
    rare: Mask | None = None  # which of them fewer than 11 patients have
    ignores_rare: bool = False  # whether the fit left those out
    system: str | None = None  # that the user stated

    @property
    def labels(self) -> NDArray:
        return np.arange(self.size) if self.codes is None else self.codes

    @property
    def unsaved(self) -> Mask:
        """Which codes a file may not hold. Without a label, a row gives nothing away."""
        return np.zeros(self.size, bool) if self.codes is None or self.rare is None else self.rare

    def shareable(self) -> Self:
        if self.codes is None:
            return replace(self, rare=None, ignores_rare=False)
        codes = np.where(self.unsaved, np.array(None), self.codes)
        rollup = trimmed(self.rollup, codes[~self.unsaved], self.system)
        return type(self)(self.name, self.size, codes, rollup, system=self.system)

    def find_names(self) -> list[str]:
        """Return each code's name in the stated system, or ""."""
        if self.system is None:
            return [""] * self.size
        # The groups of a user's map may be spelled like codes, and mean something else.
        maps = [rule for rule in self.rollup if not isinstance(rule, int)]
        groups = {group for rule in maps for code, group in rule.items() if group != code}
        codes = [c if c not in groups or is_grouper_group(c) else "" for c in texts(self.labels)]
        return find_names(codes, self.system)

    def places(self, part: CountTensor, axis: int) -> Integers:
        """Return where each code along one axis of a tensor stands among these, or -1."""
        return self._match(part, axis).places

    def groups(self, part: CountTensor, axis: int) -> Integers | None:
        """Return the same number for codes that are one here, known or not; None if none are."""
        return self._match(part, axis).groups

    def _match(self, part: CountTensor, axis: int) -> Match:
        """Slices of one tensor share their labels, so the latest match is kept."""
        if part.labels is None or self.codes is None:
            return Match(np.arange(part.shape[axis]))
        labels = part.labels[axis]
        origin = part.origin
        if (latest := self._latest[0]) and latest[0] is labels and latest[1] is origin:
            return latest[2]
        given, places = self._roll_up(labels, origin, part.modes[axis])
        keys = np.where(places >= 0, places, self.size + positions_of(given, given))
        distinct, numbers = np.unique(keys, return_inverse=True)
        places = np.where(places >= 0, places, self._all.positions(given))
        match = Match(places, numbers if len(distinct) < len(keys) else None)
        self._latest[0] = labels, origin, match
        return match

    def _roll_up(self, labels: NDArray, origin: Origin, mode: str) -> tuple[Any, Integers]:
        """Return the labels after the rules that they have not had yet, and their places."""
        applied = (origin.rollups or {}).get(mode, ())
        system = None if has_map(applied) else self.system or origin.systems.get(mode)
        index = self._matchable if system == self.system else CodeIndex(self._known, system)
        labelled = {code.label: code for code in origin.labelled.get(mode, ())}
        codes = [labelled.get(label, label) for label in texts(labels)]
        given = spell(codes, (), system)
        places = index.matching(given)
        # A prefix may be taken again: the model's codes say if E876 is ICD-9's, or ICD-10's E87.
        prefix = tuple(rule for rule in self.rollup[-1:] if isinstance(rule, int))
        if rules := self.rollup[len(applied) :] or prefix:
            spelled = spell(codes, rules, system)
            check_codes(spelled, rules, system, mode, origin.is_verbatim or bool(applied))
            groups = rolled_up(spelled, rules, system)
            rolled = index.matching(groups)
            others = index.matching(rolled_up(texts(labels), rules, system, icd_9=False))
            rolled = np.where(rolled >= 0, rolled, others)
            # A reader says which rules it has applied. Other codes may have been grouped by hand.
            if origin.rollups is not None or (rolled >= 0).sum() > (places >= 0).sum():
                given = groups
                places = rolled
        if not (system or origin.is_verbatim or self._has_both_spellings):
            unknown = np.compress((places < 0) & (self._all.positions(given) < 0), given).tolist()
            refuse_other_points(unknown, texts(self._known), f"{mode}, with the model's codes,")
        return given, places

    def check_columns(self, places: Integers) -> None:
        """Refuse a wide frame that has a column for too few of these codes."""
        needed = (self.shareable() if self.ignores_rare else self).labels != np.array(None)
        absent = needed & ~np.isin(np.arange(self.size), places)
        if 2 * absent.sum() > needed.sum():
            raise ValueError(
                f"X lacks {absent.sum():,} of the {needed.sum():,} columns that the model was "
                f"fitted on, such as {self.labels[absent][:5].tolist()}. If no patient has those "
                "codes, add them as columns of zeros."
            )

    @cached_property
    def _latest(self) -> list[tuple[NDArray, Any, Match] | None]:
        return [None]

    @cached_property
    def _all(self) -> CodeIndex:
        return CodeIndex(self.labels)

    @cached_property
    def _known(self) -> NDArray:
        """A fitted model must match as the loaded one will, so without the codes it ignores."""
        return self.shareable().labels if self.ignores_rare else self.labels

    @cached_property
    def _has_both_spellings(self) -> bool:
        """Whether some of the codes have a point and others lack one, so that it may matter."""
        return len({"." in code for code in filter(ICD_SHAPE.fullmatch, texts(self._known))}) > 1

    @cached_property
    def _matchable(self) -> CodeIndex:
        return CodeIndex(self._known, self.system)


@dataclass(frozen=True, eq=False)
class Vocabulary(Value):
    """The name of the patients' mode, and each part's code modes."""

    patient: str
    parts: tuple[tuple[CodeMode, ...], ...]
    count_columns: tuple[str | None, ...]  # by part, as in `Origin.count`
    unknown_share: float  # of a new patient's events, how many may be expected to be unknown

    @classmethod
    def of(cls, X: CountTensor) -> Self:
        def code_mode(part: CountTensor, axis: int) -> CodeMode:
            name = part.modes[axis]
            codes = None if part.labels is None else part.labels[axis]
            rollup = (part.origin.rollups or {}).get(name, ())
            system = part.origin.systems.get(name)
            return CodeMode(name, part.shape[axis], codes, rollup, system=system)

        return cls(
            X.modes[0],
            tuple(tuple(code_mode(part, axis) for axis in range(1, part.ndim)) for part in X.parts),
            tuple(part.origin.count for part in X.parts),
            max(part.origin.dropped_share for part in X.parts),
        )

    @property
    def code_modes(self) -> list[CodeMode]:
        return [mode for part in self.parts for mode in part]

    @property
    def modes(self) -> tuple[str, ...]:
        """The names of the first part's modes, which are those that a task can label."""
        return (self.patient, *(mode.name for mode in self.parts[0]))

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(tuple(mode.size for mode in part) for part in self.parts))

    def with_code_modes(self, modes: Sequence[CodeMode]) -> Self:
        remaining = iter(modes)
        return replace(self, parts=tuple(tuple(next(remaining) for _ in p) for p in self.parts))

    def mode_number(self, mode: int | str) -> int:
        """Return the position of one of `modes` that is given by name or position."""
        if mode in self.modes:
            return self.modes.index(mode)
        if isinstance(mode, int | np.integer) and 0 <= mode < len(self.modes):
            return int(mode)
        raise ValueError(f"There is no mode {mode!r}; the modes are {self.modes}.")

    def find(self, code: Any) -> tuple[int, int]:
        """Return a code's mode among `code_modes`, and its place there. It may be (mode, code)."""
        modes = dict(enumerate(self.code_modes))
        if isinstance(code, tuple | list) and len(code) == 2:
            name, code = code
            names = [mode.name for mode in self.code_modes]
            name = name if name in names else self.modes[self.mode_number(name)]
            modes = {number: mode for number, mode in modes.items() if mode.name == name}
        places = {n: int(matching_codes([code], m.labels, m.system)[0]) for n, m in modes.items()}
        found = [(number, place) for number, place in places.items() if place >= 0]
        if not found:
            raise ValueError(f"The code {code!r} is not in the tensor.")
        if len(found) > 1:
            names = [modes[number].name for number, _ in found]
            raise ValueError(f"The code {code!r} is in each of {names}; give it as (mode, code).")
        return found[0]

    def aligned(self, X: CountTensor, keep: int | None = None) -> CountTensor:
        """Return X over these codes, without events of other codes. Mode `keep` stays as it is."""
        orders = [len(modes) + 1 for modes in self.parts]
        if X.ndim != orders[0]:
            raise ValueError(f"X has {X.ndim} modes, but the model was fitted on {orders[0]}.")
        if [part.ndim for part in X.parts] != orders:
            sides = [[mode.name for mode in modes] for modes in self.parts[1:]]
            raise ValueError(f"X needs a side matrix for each of {sides}, and no other.")
        given = X.all_modes
        names = [self.patient, *(mode.name for mode in self.code_modes)]
        if any(name in names and name != known for name, known in zip(given, names, strict=True)):
            raise ValueError(f"X has the modes {given}, but they must be in the order {names}.")
        kept = [keep, *[None] * len(X.parts)]
        return joined_parts(list(map(_aligned, X.parts, self.parts, kept)))

    def groups(self, X: CountTensor) -> list[Integers | None]:
        axes = [(part, axis) for part in X.parts for axis in range(1, part.ndim)]
        return [mode.groups(*axis) for mode, axis in zip(self.code_modes, axes, strict=True)]

    def unknown_codes(self, X: CountTensor, usable: Sequence[Mask]) -> Counter[str]:
        """Count the entries of each code of X that is not among the `usable` ones."""
        axes = [(part, axis) for part in X.parts for axis in range(1, part.ndim)]
        unknown = Counter[str]()
        for (part, axis), mode, is_usable in zip(axes, self.code_modes, usable, strict=True):
            entries = np.bincount(part.codes[:, axis - 1], minlength=part.shape[axis])
            for i in np.flatnonzero(
                entries * ~np.append(is_usable, False)[mode.places(part, axis)]
            ):
                code = i if part.labels is None else part.labels[axis][i]
                unknown[f"{mode.name} {text_of(code)!r}"] = int(entries[i])
        return unknown


def _aligned(part: CountTensor, modes: Sequence[CodeMode], keep: int | None) -> CountTensor:
    places, labels = [], []
    for axis, mode in enumerate(modes, 1):
        size, by_label = part.shape[axis], part.labels is not None and mode.codes is not None
        if not by_label and size != mode.size and axis != keep:
            raise ValueError(
                f"X has {size} features, but tagited is expecting {mode.size} features as input, "
                f"in mode {mode.name!r}. Give both tensors the same shape, or labels to match "
                "their codes by."
            )
        places.append(np.arange(size) if axis == keep else mode.places(part, axis))
        labels.append(np.arange(size) if axis == keep else mode.labels)
        if by_label and part.origin.is_wide and axis != keep:
            mode.check_columns(places[-1])
    is_unmoved = all(map(np.array_equal, places, (np.arange(len(each)) for each in labels)))
    return part if is_unmoved else part.recoded(places, labels)
