"""The codes that a model knows, and lining up new tensors with them."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._solvers.layout import Layout
from .._tensor import CountTensor, Rule, matching_codes, positions_of, rolled_up, text_of, trimmed


class UnknownCodesWarning(UserWarning):
    """Some events have a code that the model was not fitted with, and are ignored."""


@dataclass(frozen=True)
class Vocabulary:
    """The modes' names, the patient's first, and the codes of the others.

    A side matrix counts as one more code mode, the last. Codes are None if they have no labels,
    and in a loaded model each rare code is None.
    """

    modes: tuple[str, ...]
    sizes: tuple[int, ...]
    codes: tuple[NDArray | None, ...]
    has_side: bool
    rollups: tuple[tuple[Rule, ...], ...]  # by code mode, the rules that made its codes
    unknown_share: float  # of a new patient's events, how many may be expected to be unknown
    rare: tuple[NDArray[np.bool_], ...] = ()  # by code mode, which fewer than 11 patients have
    ignores_rare: bool = False  # whether the fit left those out

    @classmethod
    def of(cls, X: CountTensor) -> Self:
        parts = [X] if X.side is None else [X, X.side]
        return cls(
            modes=(X.modes[0], *(mode for part in parts for mode in part.modes[1:])),
            sizes=tuple(size for part in parts for size in part.shape[1:]),
            codes=tuple(codes for part in parts for codes in _code_labels(part)),
            has_side=X.side is not None,
            rollups=tuple(rules or () for part in parts for rules in _rollups(part)),
            unknown_share=max(part.origin.dropped_share for part in parts),
        )

    @property
    def order(self) -> int:
        return len(self.modes) - self.has_side

    @property
    def layout(self) -> Layout:
        return Layout(self.sizes[: self.order - 1], self.sizes[-1] if self.has_side else 0)

    def names(self, mode: int) -> NDArray:
        """Return a code mode's labels, or its positions if it has none."""
        codes = self.codes[mode - 1]
        return np.arange(self.sizes[mode - 1]) if codes is None else codes

    def without_rare_names(self) -> Self:
        """Return the vocabulary that a file may hold."""
        codes, rollups = list(self.codes), list(self.rollups)
        for i, rare in enumerate(self.rare):
            if (names := codes[i]) is not None:
                codes[i] = np.where(rare, np.array(None), names)
                rollups[i] = trimmed(rollups[i], names[~rare])
        return replace(
            self, codes=tuple(codes), rollups=tuple(rollups), rare=(), ignores_rare=False
        )

    def mode_number(self, mode: int | str) -> int:
        """Return the position of a tensor mode that is given by name or position."""
        modes = self.modes[: self.order]
        if mode in modes:
            return modes.index(mode)
        if isinstance(mode, int | np.integer) and 0 <= mode < self.order:
            return int(mode)
        raise ValueError(f"There is no mode {mode!r}; the modes are {modes}.")

    def row_of(self, code: Any) -> int:
        """Return the table's row for a code, or for a (mode, code) pair."""
        modes = range(1, len(self.modes))
        if isinstance(code, tuple | list) and len(code) == 2:
            mode, code = code
            number = self.modes.index(mode) if mode in self.modes else self.mode_number(mode)
            modes = range(number, number + 1)
        found = {mode: matching_codes([code], self.names(mode))[0] for mode in modes if mode}
        found = {mode: position for mode, position in found.items() if position >= 0}
        if not found:
            raise ValueError(f"The code {code!r} is not in the tensor.")
        if len(found) > 1:
            names = [self.modes[mode] for mode in found]
            raise ValueError(f"The code {code!r} is in each of {names}; give it as (mode, code).")
        [(mode, position)] = found.items()
        return self.layout.spans[mode - 1].start + int(position)

    def aligned(self, X: CountTensor, owner: str, keep: int | None = None) -> CountTensor:
        """Return X over these codes, without events of other codes. Mode `keep` stays as it is."""
        if X.ndim != self.order:
            raise ValueError(f"X has {X.ndim} modes, but {owner} was fitted on {self.order}.")
        if any(
            name in self.modes and name != own
            for name, own in zip(X.modes, self.modes, strict=False)
        ):
            raise ValueError(
                f"X has the modes {X.modes}, but they must be in the order {self.modes}."
            )
        if (X.side is not None) != self.has_side:
            raise ValueError(
                f"Either both X and {owner}'s training data have a side matrix, or neither."
            )
        aligned = self._matched(X, range(1, self.order), owner, keep)
        if X.side is not None:
            aligned = copy.copy(aligned)
            aligned.side = self._matched(X.side, range(self.order, self.order + 1), owner, None)
        return aligned

    def unknown_codes(self, X: CountTensor, usable: Sequence[NDArray[np.bool_]]) -> Counter[str]:
        """Count the entries of each code of X that is not among the `usable` ones."""
        parts, unknown = [X] if X.side is None else [X, X.side], Counter[str]()
        code_modes = [(part, own) for part in parts for own in range(1, part.ndim)]
        for mode, (part, own) in enumerate(code_modes, 1):
            names = places = np.arange(part.shape[own])
            if part.labels is not None and self.codes[mode - 1] is not None:
                names, places = part.labels[own], self._places(part, own, mode)
            entries = np.bincount(part.codes[:, own - 1], minlength=len(names))
            for i in np.flatnonzero(entries * ~np.append(usable[mode - 1], False)[places]):
                unknown[f"{self.modes[mode]} {text_of(names[i])!r}"] = int(entries[i])
        return unknown

    def _places(self, X: CountTensor, own: int, mode: int) -> NDArray[np.intp]:
        """Return where each code of X's mode `own` stands among those of `mode`, or -1."""
        assert X.labels is not None
        given, names, done = X.labels[own], self.names(mode), _rollups(X)[own - 1]
        # A loaded model must match as the fitted one does, so rare codes may not get in the way.
        known = np.where(self.rare[mode - 1], np.array(None), names) if self.ignores_rare else names
        places, rules = matching_codes(given, known), self.rollups[mode - 1][len(done or ()) :]
        # The model's own codes say whether E876 is an ICD-9 category, or ICD-10's E87.
        rules = rules or tuple(r for r in self.rollups[mode - 1][-1:] if isinstance(r, int))
        if rules:
            groups = [rolled_up(given, rules, icd_9) for icd_9 in (True, False)]
            first, second = (matching_codes(each, known) for each in groups)
            rolled = np.where(first >= 0, first, second)
            # A reader says which rules it has applied. Other codes may have been grouped by hand.
            if done is not None or (rolled >= 0).sum() > (places >= 0).sum():
                given, places = np.array(groups[0], object), rolled
        return np.where(places >= 0, places, positions_of(given, names))

    def _matched(self, X: CountTensor, modes: range, owner: str, keep: int | None) -> CountTensor:
        if X.labels is not None and self.codes[modes[0] - 1] is not None:
            labels = [X.labels[mode] if mode == keep else self.names(mode) for mode in modes]
            places = [
                np.arange(X.shape[own]) if mode == keep else self._places(X, own, mode)
                for own, mode in enumerate(modes, 1)
            ]
            if X.origin.is_wide and keep is None:
                self._check_columns(places[0], modes[0], owner)
            unmoved = (np.arange(len(names)) for names in labels)
            return X if all(map(np.array_equal, places, unmoved)) else X.recoded(places, labels)
        for mode, size in zip(modes, X.shape[1:], strict=True):
            if mode != keep and size != self.sizes[mode - 1]:
                raise ValueError(
                    f"X has {size} features, but {owner} is expecting {self.sizes[mode - 1]} "
                    f"features as input, in mode {self.modes[mode]!r}. Give both tensors the same "
                    "shape, or labels to match their codes by."
                )
        return X

    def _check_columns(self, places: NDArray[np.intp], mode: int, owner: str) -> None:
        names = self.names(mode)
        needed = ~self.rare[mode - 1] if self.ignores_rare else names != np.array(None)
        absent = needed & ~np.isin(np.arange(len(names)), places)
        if 2 * absent.sum() > needed.sum():
            raise ValueError(
                f"X lacks {absent.sum():,} of the {needed.sum():,} columns that {owner} was fitted "
                f"on, such as {names[absent][:5].tolist()}. If no patient has those codes, add "
                "them as columns of zeros."
            )


def all_events(X: CountTensor) -> NDArray[np.float64]:
    return X.events if X.side is None else X.events + X.side.events


def restricted(X: CountTensor, usable: Sequence[NDArray[np.bool_]]) -> CountTensor:
    """Return X with only the events whose codes are all usable, by a mask for each code mode."""
    if all(mask.all() for mask in usable):
        return X
    masks = zip(usable, X.codes.T, strict=False)
    tensor = X.recounted(X.counts * np.all([mask[codes] for mask, codes in masks], axis=0))
    tensor.side = None if X.side is None else restricted(X.side, usable[-1:])
    return tensor


def _rollups(X: CountTensor) -> list[tuple[Rule, ...] | None]:
    rollups = X.origin.rollups
    return [None if rollups is None else rollups.get(mode, ()) for mode in X.modes[1:]]


def _code_labels(X: CountTensor) -> tuple[NDArray | None, ...]:
    return (None,) * (X.ndim - 1) if X.labels is None else X.labels[1:]
