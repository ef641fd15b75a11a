"""The codes that a model knows, and where a new tensor's codes stand among them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, chain, compress, islice
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._small_groups import SMALLEST_GROUP
from .._tables import (
    ICD_SHAPE,
    CodeIndex,
    Rule,
    apply_rules,
    check_codes,
    find_names,
    find_positions,
    has_map,
    looks_like_ahrq_group,
    match_codes,
    refuse_dotted_and_undotted,
    to_code_texts,
    to_texts,
    trim_rules,
)
from .._tensor import BLANK, Origin, Storage, code_axes, split_by_part
from .._types import Integers, Mask
from .layout import Layout

# From code to text, or from each mode's name to such a mapping.
Descriptions = Mapping[Any, Any] | None


class FrozenValue:
    """A base for frozen dataclasses, whose cached properties are then not pickled."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class Match(NamedTuple):
    """How to renumber one mode of a tensor: into the model's order, with synonyms merged.

    Unknown codes are kept, and go after the others if any code moves. In this order a patient's
    sums do not depend on which other patients are in the batch.
    """

    moves: Integers  # each given code's new position
    labels: NDArray  # by new position
    places: Integers  # by new position: among the model's codes, or -1
    is_identity: bool  # whether `moves` is the identity


@dataclass(frozen=True, eq=False)
class CodeMode(FrozenValue):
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
        """The codes or, if they have no labels, their positions."""
        return np.arange(self.size) if self.codes is None else self.codes

    @property
    def unsaved(self) -> Mask:
        """Which codes a file may not hold. Without a label, a row gives nothing away."""
        return np.zeros(self.size, bool) if self.codes is None or self.rare is None else self.rare

    def shareable(self) -> Self:
        """Return this mode without the names of its rare codes."""
        if self.codes is None:
            return replace(self, rare=None, ignores_rare=False)
        codes = np.where(self.unsaved, np.array(None), self.codes)
        rollup = trim_rules(self.rollup, codes[~self.unsaved], self.system)
        return type(self)(self.name, self.size, codes, rollup, system=self.system)

    def describe(self, descriptions: Descriptions) -> list[str]:
        """Return each code's description, or "". If no code has one, a stated system names them."""
        # Either level may be a pandas series, which is no `Mapping`.
        descriptions = {} if descriptions is None else dict(descriptions)
        if hasattr(descriptions.get(self.name), "keys"):
            descriptions = dict(descriptions[self.name])
        places = match_codes(self.labels, list(descriptions), self.system)
        if self.system is None or (places >= 0).any():
            return np.array([*to_texts(descriptions.values()), ""], object)[places].tolist()
        # The groups of a user's map may be spelled like codes, and mean something else.
        maps = [rule for rule in self.rollup if isinstance(rule, Mapping)]
        groups = {group for rule in maps for code, group in rule.items() if group != code}
        unnamed = {group for group in groups if group and not looks_like_ahrq_group(group)}
        return find_names(["" if c in unnamed else c for c in to_texts(self.labels)], self.system)

    def match(self, part: Storage, axis: int) -> Match:
        """Match one axis of a tensor: by label if both have labels, and else by position."""
        labels = part._get_labels(axis)
        if part.labels is None or self.codes is None:
            if len(labels) != self.size:
                raise ValueError(
                    f"X has {len(labels)} features, but tagited is expecting {self.size} features "
                    f"as input, in mode {self.name!r}. Give both tensors the same shape, or labels "
                    "to match their codes by."
                )
            return Match(np.arange(self.size), labels, np.arange(self.size), is_identity=True)
        groups, places = self.roll_up(labels, part._origin, part.modes[axis])
        is_known = places >= 0
        # Sort by position in the model. An unknown group goes after those, by its first code.
        keys = np.where(is_known, places, self.size + find_positions(groups, groups))
        _, firsts, moves = np.unique(keys, return_index=True, return_inverse=True)
        places = np.where(is_known, places, self._index_with_rare.positions(groups))
        if part._origin.is_wide:
            self._check_columns(places)
        is_in_order = (np.diff(keys[is_known]) > 0).all()
        has_synonyms = len(firsts) < len(keys)
        if is_in_order and not has_synonyms:
            return Match(np.arange(len(keys)), labels, places, is_identity=True)
        return Match(moves, labels[firsts], places[firsts], is_identity=False)

    def roll_up(self, labels: Any, origin: Origin, mode: str) -> tuple[list[str], Integers]:
        """Apply the model's roll-up to some labels, less the rules that their reader has applied.

        Return their groups, and the position of each among the model's codes, or -1.
        """
        applied = (origin.rollups or {}).get(mode, ())
        system = None if has_map(applied) else self.system or origin.systems.get(mode)
        index = self._index if system == self.system else CodeIndex(self.known_labels, system)
        labelled = {code.label: code for code in origin.labelled.get(mode, ())}
        codes = [labelled.get(label, label) for label in to_texts(labels)]
        given = to_code_texts(codes, (), system)
        places = index.matching(given)
        # A last rule that cuts codes to a prefix is applied even if the reader has applied it.
        # Only the model's codes tell whether E876 is ICD-9's, or belongs in ICD-10's E87.
        prefix = tuple(rule for rule in self.rollup[-1:] if isinstance(rule, int))
        rules = self.rollup[len(applied) :] or prefix
        if rules:
            as_text = to_code_texts(codes, rules, system)
            check_codes(as_text, rules, system, mode, origin.is_verbatim or bool(applied))
            groups = apply_rules(as_text, rules, system)
            rolled = index.matching(groups)
            as_icd_10 = index.matching(apply_rules(labels, rules, system, icd_9=False))
            rolled = np.where(rolled >= 0, rolled, as_icd_10)
            # A reader records which rules it has applied. Without that record the user may have
            # grouped the codes already, so the groups are taken only if more of them match.
            if origin.rollups is not None or (rolled >= 0).sum() > (places >= 0).sum():
                given = groups
                places = rolled
        if not (system or origin.is_verbatim or self._has_both_spellings):
            unknown = compress(given, (places < 0) & (self._index_with_rare.positions(given) < 0))
            known = to_texts(self.known_labels)
            refuse_dotted_and_undotted(unknown, known, f"{mode}, with the model's codes,")
        is_excluded = [group == BLANK for group in given]  # by a code map
        return given, np.where(is_excluded, -1, places)

    @cached_property
    def known_labels(self) -> NDArray:
        """The labels, with None for each that the fit ignored, as a loaded model has them."""
        return self.shareable().labels if self.ignores_rare else self.labels

    @cached_property
    def _index(self) -> CodeIndex:
        return CodeIndex(self.known_labels, self.system)

    @cached_property
    def _index_with_rare(self) -> CodeIndex:
        return CodeIndex(self.labels)

    @cached_property
    def _has_both_spellings(self) -> bool:
        """Whether some of the codes have a point and others lack one, so that it may matter."""
        codes = filter(ICD_SHAPE.fullmatch, to_texts(self.known_labels))
        return len({"." in code for code in codes}) > 1

    def _check_columns(self, places: Integers) -> None:
        """Refuse a wide frame whose columns, at `places`, lack over half of the known codes."""
        needed = self.known_labels != np.array(None)
        absent = needed & ~np.isin(np.arange(self.size), places)
        if 2 * absent.sum() > needed.sum():
            raise ValueError(
                f"X lacks {absent.sum():,} of the {needed.sum():,} columns that the model was "
                f"fitted on, such as {self.labels[absent][:5].tolist()}. If no patient has those "
                "codes, add them as columns of zeros."
            )


@dataclass(frozen=True, eq=False)
class Vocabulary(FrozenValue):
    """The name of the patients' mode, and each part's code modes."""

    patient: str
    parts: tuple[tuple[CodeMode, ...], ...]
    count_columns: tuple[str | None, ...]  # by part, as in `Origin`
    counts_rows: tuple[bool, ...]  # likewise
    unknown_share: float  # the expected share of a new patient's events that have an unknown code

    @classmethod
    def from_tensor(cls, X: Storage) -> Self:
        modes = [
            CodeMode(
                part.modes[axis],
                part.shape[axis],
                part.labels[axis] if part.labels else None,
                (part._origin.rollups or {}).get(part.modes[axis], ()),
                system=part._origin.systems.get(part.modes[axis]),
            )
            for part, axis in code_axes(X)
        ]
        origins = [part._origin for part in X.parts]
        return cls(
            X.modes[0],
            tuple(map(tuple, split_by_part(X, modes))),
            tuple(origin.count for origin in origins),
            tuple(origin.counts_rows for origin in origins),
            max(origin.dropped_share for origin in origins),
        )

    @cached_property
    def code_modes(self) -> list[CodeMode]:
        return list(chain(*self.parts))

    @property
    def ignores_rare(self) -> bool:
        """Whether the fit leaves out what could identify a patient. All modes agree on that."""
        return self.code_modes[0].ignores_rare

    @property
    def protects_patients(self) -> bool:
        """False only for a small array without labels, of which nothing is withheld."""
        return self.code_modes[0].rare is not None

    @property
    def min_patients(self) -> int:
        """How many patients a code needs for the fit to use it."""
        return SMALLEST_GROUP if self.ignores_rare else 1

    @property
    def modes(self) -> tuple[str, ...]:
        """The names of the first part's modes, which are those that a task can label."""
        return (self.patient, *(mode.name for mode in self.parts[0]))

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(tuple(mode.size for mode in part) for part in self.parts))

    @cached_property
    def starts(self) -> list[int]:
        """Each mode's first number when the codes of all modes are numbered, and then the total."""
        return [0, *accumulate(mode.size for mode in self.code_modes)]

    @property
    def n_codes(self) -> int:
        return self.starts[-1]

    @property
    def all_codes(self) -> list[tuple[str, Any]]:
        """The mode and the label of each code, by that number."""
        return [(mode.name, code) for mode in self.code_modes for code in mode.labels.tolist()]

    @property
    def volume(self) -> Literal["all", "known"]:
        """Which codes can count towards volume. A saved map no longer groups the unknown ones."""
        has_maps = any(has_map(mode.rollup) for mode in self.code_modes)
        return "known" if self.unknown_share or has_maps else "all"

    def map_modes(self, function: Callable[..., CodeMode], *arguments: Iterable[Any]) -> Self:
        """Replace each code mode by `function(mode, *items)`, with an item from each argument."""
        modes = map(function, self.code_modes, *arguments)
        return replace(self, parts=tuple(tuple(islice(modes, len(part))) for part in self.parts))

    def mode_number(self, mode: int | str) -> int:
        """Return the position of one of `modes` that is given by name or position."""
        if mode in self.modes:
            return self.modes.index(mode)
        if isinstance(mode, int | np.integer) and 0 <= mode < len(self.modes):
            return int(mode)
        raise ValueError(f"There is no mode {mode!r}; the modes are {self.modes}.")

    def find(self, code: Any) -> int:
        """Return a code's number among `all_codes`. It may be given as (mode, code)."""
        names = [mode.name for mode in self.code_modes]
        if isinstance(code, tuple | list) and len(code) == 2:
            name, code = code
            names = [name if name in names else self.modes[self.mode_number(name)]]
        found = {}
        for mode, start in zip(self.code_modes, self.starts, strict=False):
            [place] = match_codes([code], mode.labels, mode.system).tolist()
            if place >= 0 and mode.name in names:
                found[mode.name] = start + place
        if not found:
            raise ValueError(f"The code {code!r} is not in the tensor.")
        if len(found) > 1:
            raise ValueError(
                f"The code {code!r} is in each of {[*found]}; give it as (mode, code)."
            )
        [number] = found.values()
        return number

    def match(self, X: Storage) -> list[Match]:
        """Return a `Match` for each code mode. X must have this vocabulary's parts and modes."""
        orders = [len(modes) + 1 for modes in self.parts]
        if X.ndim != orders[0]:
            raise ValueError(f"X has {X.ndim} modes, but the model was fitted on {orders[0]}.")
        if [part.ndim for part in X.parts] != orders:
            sides = [[mode.name for mode in modes] for modes in self.parts[1:]]
            raise ValueError(f"X needs a side matrix for each of {sides}, and no other.")
        names = [self.patient, *(mode.name for mode in self.code_modes)]
        if any(name in names and name != names[i] for i, name in enumerate(X.all_modes)):
            raise ValueError(
                f"X has the modes {X.all_modes}, but they must be in the order {names}."
            )
        return [mode.match(*axis) for mode, axis in zip(self.code_modes, code_axes(X), strict=True)]
