"""Roll-ups: plain data that says how each mode's codes are grouped."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ._joins import matching_codes
from ._keys import cleaned, text_of, texts

# The length of a prefix, or a map from code to group in which None leaves the code out.
Rule = int | Mapping[str, str | None]
RollUp = Mapping[str, Rule]

# An ICD-9 category has three characters, but an E-code's has four. ICD-10 spells some of its own
# codes alike, so only the other codes of the mode can tell which these are.
_CATEGORY_LENGTH = 3
_E_CODE = re.compile(r"[Ee](0[0-2][0-9]|030|[89][0-9][0-9])")
_ONLY_ICD_9 = re.compile(r"[0-9]{3}|[Ee]9[0-9][0-9]")
_ONLY_ICD_10 = re.compile(r"[A-UW-Za-uw-z][0-9][0-9A-Za-z]")


def checked_rollup(rollup: Mapping[str, Any] | None, code_modes: Sequence[str]) -> RollUp:
    """Return the roll-up with its codes cleaned as a table's cells are."""
    checked: dict[str, Rule] = {}
    for mode, rule in (rollup or {}).items():
        if mode not in code_modes:
            raise ValueError(f"The roll-up names {mode!r}, but the code modes are {[*code_modes]}.")
        if isinstance(rule, Mapping):
            checked[mode] = {
                cleaned(text_of(c)): cleaned(text_of(g)) or None for c, g in rule.items()
            }
        elif isinstance(rule, int) and not isinstance(rule, bool) and rule > 0:
            checked[mode] = rule
        else:
            raise ValueError(
                f"The roll-up of {mode!r} must be a prefix length or a code map, not {rule!r}."
            )
    return checked


def rolled_up(codes: Any, rules: Sequence[Rule], icd_9: bool = True) -> list[str]:
    """Return each code's group after the rules in turn, or "". A code not in a map stays."""
    groups = texts(codes)
    for rule in rules:
        if isinstance(rule, int):
            has_e_codes = icd_9 and rule == _CATEGORY_LENGTH
            groups = [g[: rule + bool(has_e_codes and _E_CODE.match(g))].rstrip() for g in groups]
        else:
            listed, places = list(rule.values()), matching_codes(groups, list(rule)).tolist()
            groups = [
                (listed[i] or "") if i >= 0 else g for g, i in zip(groups, places, strict=True)
            ]
    return groups


def settled(groups: list[str], rule: Rule | None) -> list[str]:
    """Return all of a mode's groups, with what looked like E-codes cut if the mode is ICD-10."""
    if rule == _CATEGORY_LENGTH:
        n_icd_9, n_icd_10 = (
            sum(map(bool, map(only.fullmatch, groups))) for only in (_ONLY_ICD_9, _ONLY_ICD_10)
        )
        if n_icd_10 > 4 * n_icd_9:  # a stray 999 does not make it a mixture
            return [group[:_CATEGORY_LENGTH] for group in groups]
    return groups


def trimmed(rules: Sequence[Rule], kept: Any) -> tuple[Rule, ...]:
    """Return rules that send the same codes to the `kept` groups, and name no other group."""
    result = list(rules)
    for step, rule in enumerate(rules):
        if isinstance(rule, Mapping):
            codes = sorted(rule)
            groups = [rule[code] for code in codes]
            arrives, would_arrive = (
                matching_codes(rolled_up(keys, rules[step + 1 :]), kept) >= 0
                for keys in (groups, codes)
            )
            # A code that is spelled like a kept group, but belongs to another, must not join it.
            result[step] = {
                code: group if arrives[i] else None
                for i, (code, group) in enumerate(zip(codes, groups, strict=True))
                if arrives[i] or would_arrive[i]
            }
    return tuple(result)
