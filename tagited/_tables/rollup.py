"""Roll-ups: plain data that says how each mode's codes are grouped."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import TableError
from .icd import GROUPERS, ICD_9, check_systems, load_groups, split_code, standardise
from .joins import matching_codes, refuse_other_points
from .keys import Labelled, cleaned, text_of, texts

# The length of a prefix, or a map from code to group in which None leaves the code out.
Rule = int | Mapping[str, str | None]
RollUp = Mapping[str, Rule]

# An ICD-9 category has three characters, but an E-code's has four. ICD-10 spells some of its own
# codes alike, so where no system is stated only the mode's other codes can tell which these are.
_CATEGORY_LENGTH = 3
_E_CODE = re.compile(r"[Ee](0[0-2][0-9]|030|[89][0-9][0-9])")
_ONLY_ICD_9 = re.compile(r"[0-9]{3}|[Ee]9[0-9][0-9]")
_ONLY_ICD_10 = re.compile(r"(?![Ee][089][0-9][0-9])[A-UW-Za-uw-z][0-9][0-9A-Za-z]")
CODE_SHAPE = r"(?:[A-Za-z]\d|\d\d)[0-9A-Za-z]+(?:\.\w*)?"
_TWO_CODES = re.compile(rf"""^\W*{CODE_SHAPE}[,;|/+\s'"]+{CODE_SHAPE}""")
SEVERAL_CODES = "looks like several codes. Name the mark between them in `split`"


@dataclass(frozen=True)
class Grouping:
    """How one mode's codes are spelled and grouped."""

    mode: str
    system: str | None = None
    rules: tuple[Rule, ...] = ()  # to apply now: none or one
    earlier: tuple[Rule, ...] = ()  # that the codes have had

    def find_groups(self, codes: Collection[str | Labelled], verbatim: bool) -> list[str]:
        """Return the group of each of all the mode's codes, or "" to leave it out."""
        # The groups of a map are not the system's codes, however they are spelled.
        system = None if has_map(self.earlier) else self.system
        spelled = spell(codes, self.rules, system)
        check_codes(spelled, self.rules, system, self.mode, verbatim)
        is_icd_9 = any(map(_ONLY_ICD_9.match, spelled)) or not any(map(_ONLY_ICD_10.match, spelled))
        groups = rolled_up(spelled, self.rules, system, is_icd_9)
        if not (system or verbatim):
            by_code = dict(zip(spelled, groups, strict=True))
            dotted = {
                code.replace(".", "").upper(): code for code in sorted(by_code) if "." in code
            }
            torn = [c for c in sorted(by_code) if by_code[c] != by_code[dotted.get(c.upper(), c)]]
            refuse_other_points(torn, dotted.values(), self.mode)
        return groups

    def find_unlisted(self, codes: Sequence[str | Labelled]) -> list[int]:
        """Return the positions of the codes that a map does not have."""
        if not self.rules or isinstance(rule := self.rules[0], int):
            return []
        places = matching_codes(spell(codes, self.rules, self.system), list(rule), self.system)
        return [i for i, place in enumerate(places) if place < 0]

    def trim(self, kept: Any) -> tuple[Rule, ...]:
        return trimmed([*self.earlier, *self.rules], kept, self.system)


def plan_groupings(
    modes: Sequence[str],
    rollup: Mapping[str, Any] | None,
    systems: Mapping[str, str] | None,
    earlier: Mapping[str, tuple[Rule, ...]],
) -> dict[str, Grouping]:
    """Check the roll-up and the systems that a user gave. AHRQ's groupers imply their system."""
    rollup = dict(rollup or {})
    systems = check_systems(systems, modes)
    for mode, rule in rollup.items():
        if isinstance(rule, str) and (system := GROUPERS.get(rule.upper())):
            if systems.setdefault(mode, system) != system:
                raise ValueError(f"{rule} groups {system}, but {mode!r} is {systems[mode]}.")
            rollup[mode] = load_groups(system)
    rules = {mode: (rule,) for mode, rule in checked_rollup(rollup, modes).items()}
    return {
        mode: Grouping(mode, systems.get(mode), rules.get(mode, ()), earlier.get(mode, ()))
        for mode in modes
    }


def checked_rollup(rollup: Mapping[str, Any] | None, code_modes: Sequence[str]) -> RollUp:
    """Return the roll-up with its codes cleaned as a table's cells are."""
    checked: dict[str, Rule] = {}
    for mode, rule in (rollup or {}).items():
        if mode not in code_modes:
            raise ValueError(f"The roll-up names {mode!r}, but the code modes are {[*code_modes]}.")
        if isinstance(rule, Mapping):
            checked[mode] = {
                cleaned(text_of(code)): cleaned(text_of(group)) or None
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
    return any(isinstance(rule, Mapping) for rule in rules)


def spell(codes: Collection[Any], rules: Sequence[Rule], system: str | None) -> list[str]:
    """Return the codes as the first rule takes them."""
    rule = rules[0] if rules else None
    spelled = []
    for code in codes:
        if isinstance(code, Labelled):
            # Stata's `encode` keeps a code as the label. Any other label only describes the number.
            is_described = not re.fullmatch(CODE_SHAPE, code.label)
            if isinstance(rule, Mapping) and not system:
                is_described = code.label not in rule and text_of(code.number) in rule
            code = code.number if is_described and (rule or system) else code.label
        spelled.append(standardise(text_of(code), system) if system else text_of(code))
    return spelled


def check_codes(
    codes: list[str], rules: Sequence[Rule], system: str | None, mode: str, verbatim: bool = False
) -> None:
    """Refuse the codes that the first rule would misread."""
    if verbatim or not rules:
        return
    unlisted = codes
    if isinstance(rules[0], Mapping):
        places = matching_codes(codes, list(rules[0]), system)
        unlisted = [code for code, place in zip(codes, places, strict=True) if place < 0]
        refuse_other_points([] if system else unlisted, rules[0], f"{mode}, with its code map,")
    if listing := next(filter(_TWO_CODES.match, unlisted), None):
        raise TableError(f"{mode} {listing!r} {SEVERAL_CODES}, or else set `verbatim`.")


def rolled_up(
    codes: Any, rules: Sequence[Rule], system: str | None = None, icd_9: bool = True
) -> list[str]:
    """Return each code's group after the rules in turn, or "". A code not in a map stays."""
    groups = texts(codes)
    for rule in rules:
        if isinstance(rule, int):
            groups = [_cut(code, rule, system, icd_9) for code in groups]
        else:
            listed = list(rule.values())
            places = matching_codes(groups, list(rule), system).tolist()
            groups = [
                code if place < 0 else listed[place] or ""
                for code, place in zip(groups, places, strict=True)
            ]
            system = None
    return groups


def _cut(code: str, length: int, system: str | None, icd_9: bool) -> str:
    """In a stated system, neither the point nor ICD-9's E counts towards the length."""
    if system and (parts := split_code(code, system)):
        prefix = "".join(parts)[: length + (system == ICD_9 and parts[0][0] == "E")]
        return standardise(prefix, system) if length >= _CATEGORY_LENGTH else prefix
    is_e_code = icd_9 and length == _CATEGORY_LENGTH and _E_CODE.match(code)
    return code[: length + bool(is_e_code)].rstrip()


def trimmed(rules: Sequence[Rule], kept: Any, system: str | None = None) -> tuple[Rule, ...]:
    """Return rules that send the same codes to the `kept` groups, and name no other group."""
    result = list(rules)
    for step, rule in enumerate(rules):
        if isinstance(rule, Mapping):
            codes = sorted(rule)
            groups = [rule[code] for code in codes]
            later = rules[step + 1 :]
            arrives = matching_codes(rolled_up(groups, later), kept) >= 0
            # A code that is spelled like a kept group, but belongs to another, must not join it.
            would_arrive = matching_codes(rolled_up(codes, later), kept, system) >= 0
            result[step] = {
                code: groups[i] if arrives[i] else None
                for i, code in enumerate(codes)
                if arrives[i] or would_arrive[i]
            }
    return tuple(result)
