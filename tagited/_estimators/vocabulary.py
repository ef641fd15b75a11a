"""The codes that a model knows, and lining up new tensors with them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._solvers.layout import Layout
from .._tensor import CountTensor, positions_of


class UnknownCodesWarning(UserWarning):
    """Some events have a code that the model was not fitted with, and are ignored."""


@dataclass(frozen=True)
class Vocabulary:
    """The modes' names, the patient's first, and the codes of the others.

    A side matrix counts as one more code mode, the last. Codes are None if they have no labels.
    """

    modes: tuple[str, ...]
    sizes: tuple[int, ...]
    codes: tuple[NDArray | None, ...]
    has_side: bool = False

    @classmethod
    def of(cls, X: CountTensor) -> Self:
        modes, sizes, codes = X.modes, X.shape[1:], _code_labels(X)
        if X.side is not None:
            modes, sizes = modes + X.side.modes[1:], sizes + X.side.shape[1:]
            codes = codes + _code_labels(X.side)
        return cls(modes, sizes, codes, X.side is not None)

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
        found = {mode: positions_of([code], self.names(mode))[0] for mode in modes if mode}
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
            side = self._matched(X.side, range(self.order, self.order + 1), owner, None)
            aligned = aligned.with_side(
                CountTensor(side.coords, side.counts, side.shape, modes=side.modes)
            )
        return aligned

    def _matched(self, X: CountTensor, modes: range, owner: str, keep: int | None) -> CountTensor:
        if X.labels is not None and self.codes[modes[0] - 1] is not None:
            own = dict(zip(modes, X.labels[1:], strict=True))
            wanted = [own[mode] if mode == keep else self.names(mode) for mode in modes]
            same = all(map(np.array_equal, own.values(), wanted))
            return X if same else X.with_codes(wanted)
        for mode, size in zip(modes, X.shape[1:], strict=True):
            if mode != keep and size != self.sizes[mode - 1]:
                raise ValueError(
                    f"X has {size} features, but {owner} is expecting {self.sizes[mode - 1]} "
                    f"features as input, in mode {self.modes[mode]!r}. Give both tensors the same "
                    "shape, or labels to match their codes by."
                )
        return X


def _code_labels(X: CountTensor) -> tuple[NDArray | None, ...]:
    return (None,) * (X.ndim - 1) if X.labels is None else X.labels[1:]
