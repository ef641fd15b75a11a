"""Roll-ups: plain data that says how each mode's codes are grouped."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from .._types import Mask
from .errors import TableError
from .icd import GROUPERS, ICD_9, check_systems, load_groups, split_code, standardise
from .joins import match_codes, refuse_dotted_and_undotted, remove_point
from .keys import Labelled, clean_text, to_text, to_texts

# The length of a prefix, or a map from code to group in which None leaves the code out.
Rule = int | Mapping[str, str | None]
RollUp = Mapping[str, Rule]

# An ICD-9 category has three characters, but an E-code's has four. ICD-10 spells some of its own
# codes alike, so where no system is stated only the mode's other codes can tell which these are.
_CATEGORY_LENGTH = 3
_E_CODE = re.compile(r"[Ee](0[0-2][0-9]|030|[89][0-9][0-9])")
_ONLY_ICD_9 = re.compile(r"[0-9]{3}|[Ee]9[0-9][0-9]")
_ONLY_ICD_10 = re.compile(r"(?![Ee][089][0-9][0-9])[A-UW-Za-uw-z][0-9][0-9A-Za-z]")
# Roughly what a clinical code looks like: a letter and a digit, or two digits, and then more.
CODE_SHAPE = r"(?:[A-Za-z]\d|\d\d)[0-9A-Za-z]+(?:\.\w*)?"
_TWO_CODES = re.compile(rf"""^\W*{CODE_SHAPE}[,;|/+\s'"]+{CODE_SHAPE}""")
SEVERAL_CODES = "looks like several codes. Name the mark between them in `split`"


@dataclass(frozen=True)
class Grouping:
    """How one mode's codes are spelled and grouped."""

    mode: str
    system: str | None = None
    rules: tuple[Rule, ...] = ()  # to apply now: one, or none
    applied_rules: tuple[Rule, ...] = ()  # that the codes have been through already
    known_groups: Mapping[str, str] | None = None  # by code, if a cluster's client found them

    def find_groups(self, codes: Collection[str | Labelled], verbatim: bool) -> list[str]:
        """Return each code's group, or "" to leave it out. `codes` must be all the mode's.

        `verbatim` skips the checks for lists of codes, and for two spellings of one code.
        """
        if self.known_groups is not None:
            return [self.known_groups[str(code)] for code in codes]
        # The groups of a map are not the system's codes, however they are spelled.
        system = None if has_map(self.applied_rules) else self.system
        code_texts = to_code_texts(codes, self.rules, system)
        check_codes(code_texts, self.rules, system, self.mode, verbatim)
        has_icd_9 = any(map(_ONLY_ICD_9.match, code_texts))
        may_be_icd_9 = has_icd_9 or not any(map(_ONLY_ICD_10.match, code_texts))
        groups = apply_rules(code_texts, self.rules, system, icd_9=may_be_icd_9)
        if not (system or verbatim):
            _refuse_parted_spellings(dict(zip(code_texts, groups, strict=True)), self.mode)
        return groups

    def find_unlisted(self, codes: Sequence[str | Labelled]) -> list[int]:
        """Return the positions of the codes that the rule lacks, if it is a map."""
        if not has_map(self.rules):
            return []
        code_texts = to_code_texts(codes, self.rules, self.system)
        return np.flatnonzero(match_codes(code_texts, self.rules[0], self.system) < 0).tolist()

    def trim(self, kept: Any) -> tuple[Rule, ...]:
        """Return all the rules, earlier ones first, with only what leads to the kept groups."""
        return trim_rules([*self.applied_rules, *self.rules], kept, self.system)


def plan_groupings(
    modes: Sequence[str],
    rollup: Mapping[str, Any] | None,
    systems: Mapping[str, str] | None,
    earlier: Mapping[str, tuple[Rule, ...]],
) -> dict[str, Grouping]:
    """Check a user's roll-up and systems, and return each mode's `Grouping`.

    `earlier` has, by mode, the rules that the codes have been through already.
    """
    rollup = dict(rollup or {})
    systems = check_systems(systems, modes)
    for mode, rule in rollup.items():
        if isinstance(rule, str) and rule.upper() in GROUPERS:
            system = GROUPERS[rule.upper()]  # which AHRQ's grouper implies
            if systems.setdefault(mode, system) != system:
                raise ValueError(f"{rule} groups {system}, but {mode!r} is {systems[mode]}.")
            rollup[mode] = load_groups(system)
    rules = {mode: (rule,) for mode, rule in check_rollup(rollup, modes).items()}
    return {
        mode: Grouping(mode, systems.get(mode), rules.get(mode, ()), earlier.get(mode, ()))
        for mode in modes
    }


def check_rollup(rollup: Mapping[str, Any] | None, code_modes: Sequence[str]) -> RollUp:
    """Return the roll-up with its codes cleaned as a table's cells are."""
    checked: dict[str, Rule] = {}
    for mode, rule in (rollup or {}).items():
        if mode not in code_modes:
            raise ValueError(f"The roll-up names {mode!r}, but the code modes are {[*code_modes]}.")
        if isinstance(rule, Mapping):
            checked[mode] = {
                clean_text(to_text(code)): clean_text(to_text(group)) or None
                for code, group in rule.items()
            }
        elif isinstance(rule, int) and not isinstance(rule, bool) and rule > 0:
            checked[mode] = rule
        else:
            raise ValueError(
                f"The roll-up of {mode!r} must be a prefix length, a code map, 'CCS' or 'CCSR', "
                f"not {rule!r}."
            )
    return checked


def has_map(rules: Sequence[Rule]) -> bool:
    """Whether some rule is a code map, and not the length of a prefix."""
    return any(isinstance(rule, Mapping) for rule in rules)


def _refuse_parted_spellings(groups: dict[str, str], mode: str) -> None:
    """Refuse I110 beside I11.0, unless `groups` sends both to one group."""
    codes = sorted(groups)
    dotted = {remove_point(code): code for code in codes if "." in code}
    parted = [code for code in codes if groups[code] != groups[dotted.get(code.upper(), code)]]
    refuse_dotted_and_undotted(parted, dotted.values(), mode)


def to_code_texts(codes: Collection[Any], rules: Sequence[Rule], system: str | None) -> list[str]:
    """Return the codes as text, in the spelling that the first rule and the system expect."""
    rule = rules[0] if rules else None
    code_texts = [
        to_text(_choose_number_or_label(code, rule, system) if isinstance(code, Labelled) else code)
        for code in codes
    ]
    return [standardise(code, system) for code in code_texts] if system else code_texts


def _choose_number_or_label(cell: Labelled, rule: Rule | None, system: str | None) -> float | str:
    """Return whichever part of a labelled cell is its code."""
    if not (rule or system):
        return cell.label
    if isinstance(rule, Mapping) and not system:
        is_label = cell.label in rule or to_text(cell.number) not in rule
    else:
        # Stata's `encode` keeps a code as the label. Any other label only describes the number.
        is_label = bool(re.fullmatch(CODE_SHAPE, cell.label))
    return cell.label if is_label else cell.number


def check_codes(
    codes: list[str], rules: Sequence[Rule], system: str | None, mode: str, verbatim: bool = False
) -> None:
    """Refuse the codes that the first rule would misread: lists, and misspellings of its keys."""
    if verbatim or not rules:
        return
    rule = rules[0]
    if isinstance(rule, Mapping):
        codes = list(compress(codes, match_codes(codes, rule, system) < 0))  # those it lacks
        if not system:
            refuse_dotted_and_undotted(codes, rule, f"{mode}, with its code map,")
    for code in codes:
        if _TWO_CODES.match(code):
            raise TableError(f"{mode} {code!r} {SEVERAL_CODES}, or else set `verbatim`.")


def apply_rules(
    codes: Any, rules: Sequence[Rule], system: str | None = None, icd_9: bool = True
) -> list[str]:
    """Apply the rules in turn, and return each code's group, or "" if it is left out.

    A code that a map lacks stays as it is. Without a system, `icd_9` says whether a code such as
    E876 is ICD-9's E-code.
    """
    groups = to_texts(codes)
    for rule in rules:
        if isinstance(rule, int):
            groups = [_take_prefix(code, rule, system, icd_9) for code in groups]
        else:
            targets = list(rule.values())
            for i, position in enumerate(match_codes(groups, rule, system).tolist()):
                if position >= 0:
                    groups[i] = targets[position] or ""
            system = None  # the groups of a map are not the system's codes
    return groups


def _take_prefix(code: str, length: int, system: str | None, icd_9: bool) -> str:
    """Return a code's prefix. In a stated system, neither the point nor ICD-9's E is counted."""
    if system and (pieces := split_code(code, system)):
        bare = "".join(pieces)
        is_e_code = system == ICD_9 and bare[0] == "E"
        prefix = bare[: length + is_e_code]
        return standardise(prefix, system) if length >= _CATEGORY_LENGTH else prefix
    if icd_9 and length == _CATEGORY_LENGTH and _E_CODE.match(code):
        length += 1
    return code[:length].rstrip()


def trim_rules(rules: Sequence[Rule], kept: Any, system: str | None = None) -> tuple[Rule, ...]:
    """Return rules that send the same codes to the `kept` groups, and name no other group.

    A saved model then names no rare code. A code that a map lacks passes through as it is. So if a
    dropped code would then fall into a kept group, it is mapped to None instead.
    """
    trimmed = list(rules)
    for step, rule in enumerate(rules):
        if isinstance(rule, Mapping):
            codes = sorted(rule)
            groups = [rule[code] for code in codes]
            later_rules = rules[step + 1 :]
            is_kept = _lead_to(kept, groups, later_rules, None)
            would_fall_in = _lead_to(kept, codes, later_rules, system)
            trimmed[step] = {
                code: groups[i] if is_kept[i] else None
                for i, code in enumerate(codes)
                if is_kept[i] or would_fall_in[i]
            }
    return tuple(trimmed)


def _lead_to(kept: Any, codes: list, rules: Sequence[Rule], system: str | None) -> Mask:
    """Return which codes the rules send to a kept group, with E876 read as of either ICD."""
    readings = {tuple(apply_rules(codes, rules, icd_9=icd_9)) for icd_9 in (True, False)}
    return np.any([match_codes(groups, kept, system) >= 0 for groups in readings], axis=0)
