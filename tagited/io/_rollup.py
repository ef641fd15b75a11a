"""Roll-ups: plain data that says how each mode's codes are grouped."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from .._tensor import CountTensor
from ._scan import Recode
from ._text import cleaned

# By mode: the length of a prefix, or a map from code to group (None leaves the code out).
RollUp = Mapping[str, int | Mapping[str, str | None]]


def checked_rollup(rollup: RollUp | None, code_modes: Sequence[str]) -> RollUp:
    """Return the roll-up with its codes cleaned as a table's cells are."""
    checked: dict[str, int | Mapping[str, str | None]] = {}
    for mode, rule in (rollup or {}).items():
        if mode not in code_modes:
            raise ValueError(f"The roll-up names {mode!r}, but the code modes are {[*code_modes]}.")
        if isinstance(rule, Mapping):
            codes = _cleaned([str(code) for code in rule])
            groups = _cleaned(["" if group is None else str(group) for group in rule.values()])
            checked[mode] = {code: group or None for code, group in zip(codes, groups, strict=True)}
        elif isinstance(rule, int) and not isinstance(rule, bool) and rule > 0:
            checked[mode] = rule
        else:
            raise ValueError(
                f"The roll-up of {mode!r} must be a prefix length or a code map, not {rule!r}."
            )
    return checked


def recoder(rollup: RollUp, mode: str) -> Recode | None:
    """Return the function from a mode's codes to their groups. A code not in a map stays."""
    rule = rollup.get(mode)
    if rule is None:
        return None
    if isinstance(rule, int):
        return lambda codes: pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(codes, 0, rule))
    return lambda codes: pa.array([rule.get(code, code) for code in codes.to_pylist()], pa.string())


def trim_rollup(rollup: RollUp, X: CountTensor) -> RollUp:
    """Return the part of a roll-up that leads to the codes of `X`, to be saved with a model.

    It sends the same codes to the vocabulary of `X` as the whole did, and names no other group.
    """
    if X.labels is None:
        raise ValueError("The tensor has no labels to trim a roll-up by.")
    trimmed = dict(rollup)
    for mode, rule in rollup.items():
        if isinstance(rule, Mapping):
            kept = set(X.labels[X.modes.index(mode)].tolist())
            # A code that is spelled like a kept group, but belongs to another, must not join it.
            trimmed[mode] = {
                code: group if group in kept else None
                for code, group in sorted(rule.items())
                if group in kept or code in kept
            }
    return trimmed


def _cleaned(texts: list[str]) -> list[str]:
    return cleaned(pa.array(texts, pa.string()), from_csv=False).to_pylist()
