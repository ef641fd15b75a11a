"""Phenotypes that the user lists: a reviewed phenotypes.csv, or a published list of codes."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._model import CodeMode, Model, Vocabulary, list_phenotypes
from .._small_groups import SMALLEST_GROUP
from .._tables import (
    NUMBER,
    clean_texts,
    column_values,
    find_columns,
    is_named,
    match_codes,
    split_columns,
    to_text,
    to_texts,
)
from .._tensor import Origin
from .._types import Integers, Mask
from .labels import is_table

COLUMNS = "phenotype", "mode", "code"
NAMED_CODES = 30  # in one message
SCIENTIFIC = re.compile(r"\d([.,]\d+)?E\+\d+")  # what a spreadsheet makes of a long number


class Listing(NamedTuple):
    """One row of the definitions."""

    phenotype: str
    mode: str  # "" for any
    code: str
    numbers: list[int]  # of the vocabulary's codes that it stands for


class DefinitionsWarning(UserWarning):
    """Some listed codes are not in the data as they are written."""


def read_definitions(table: Any, vocabulary: Vocabulary) -> list[Listing]:
    """Read a user's table of phenotypes, and find each row's codes in the vocabulary."""
    names = dict[str, str]()  # a phenotype keeps the letter case of its first row
    listings = []
    for name, mode_name, code in zip(*_read_columns(table), strict=True):
        if name:
            listings.append(Listing(names.setdefault(name.casefold(), name), mode_name, code, []))
        elif code:
            raise ValueError(f"In the definitions, the code {code!r} has no phenotype.")
    for mode, start in zip(vocabulary.code_modes, vocabulary.starts, strict=False):
        chosen = [row for row in listings if row.code and is_named(row.mode, ["", mode.name])]
        codes = [listing.code for listing in chosen]
        _check_for_damage(codes, mode)
        matches = _match_codes(codes, mode)
        _warn_of_widening(codes, matches, mode)
        for listing, places in zip(chosen, matches, strict=True):
            if places and listing.numbers:
                raise ValueError(f"The code {listing.code!r} is in several modes: give its mode.")
            listing.numbers.extend(start + place for place in places)
    modes = [mode.name for mode in vocabulary.code_modes]
    absent = {row.mode for row in listings if not is_named(row.mode, ["", *modes])}
    if absent:
        message = f"The definitions name the modes {sorted(absent)}, but the data has {modes}."
        warnings.warn(message, DefinitionsWarning, stacklevel=5)
    if not any(listing.numbers for listing in listings):
        raise ValueError(
            "The definitions have none of the data's codes. Its modes and first codes are "
            f"{ {mode.name: to_texts(mode.labels[:3]) for mode in vocabulary.code_modes} }."
        )
    return listings


def group_codes(listings: list[Listing]) -> dict[str, set[int]]:
    """Return the numbers of each phenotype's codes, with the phenotypes in the table's order."""
    codes = defaultdict(set)
    for listing in listings:
        codes[listing.phenotype].update(listing.numbers)
    return codes


def warn_of_lacking(listings: list[Listing], model: Model) -> None:
    """Warn of the listed codes that the fit could not use."""
    is_usable = np.concatenate(model.usable)
    lacking = [
        f"{code} ({phenotype})"
        for phenotype, _, code, numbers in listings
        if code and not is_usable[numbers].any()
    ]
    if lacking:
        warnings.warn(
            f"The data lacks these listed codes, or fewer than {SMALLEST_GROUP} patients have "
            f"them, so they are left out: {_list_some(lacking)}.",
            DefinitionsWarning,
            stacklevel=5,
        )


def tabulate_definitions(model: Model) -> dict[str, list]:
    """Return the columns that define a model's defined phenotypes. An empty one has a blank row."""
    phenotypes = list_phenotypes(model, None, model.vocabulary.n_codes)[: model.record.n_defined]
    rows = []
    for phenotype in phenotypes:
        pairs = [(mode, to_text(c.code)) for mode, codes in phenotype.codes.items() for c in codes]
        rows += [(phenotype.name, mode, code) for mode, code in pairs or [("", "")]]
    return {name: [row[i] for row in rows] for i, name in enumerate(COLUMNS)}


def _read_columns(table: Any) -> list[list[str]]:
    """Return the text of the phenotypes, the modes and the codes."""
    if not is_table(table):
        from ..io import has_column, read_columns

        names = ["code", "phenotype"]
        if has_column(table, "mode", beside=names):
            names.append("mode")
        table = read_columns(table, names).to_pydict()
    columns = split_columns(table)
    if not is_named("mode", columns):
        columns["mode"] = [""] * len(next(iter(columns.values()), ()))
    places = find_columns(COLUMNS, list(columns), "The table of definitions").values()
    values = list(columns.values())
    return [clean_texts(column_values(values[place])) for place in places]


def _match_codes(codes: list[str], mode: CodeMode) -> list[list[int]]:
    """Return the places of each code or pattern. A full code finds its group in a roll-up."""
    places = match_codes(codes, mode.labels, mode.system)
    unmatched = np.flatnonzero(places < 0)
    full = [i for i in unmatched if "*" not in codes[i]]
    places[full] = _find_groups([codes[i] for i in full], mode, verbatim=mode.system is not None)
    found = [[place] if place >= 0 else [] for place in places.tolist()]
    patterns = [i for i in unmatched if "*" in codes[i]]
    if not patterns:
        return found

    # A pattern is for the codes of the records: under a map, its keys and the codes that it lacks.
    maps = [rule for rule in mode.rollup if isinstance(rule, Mapping)]
    groups = {group for rule in maps for group in rule.values()}
    labels = to_texts(mode.labels)
    raw_codes = [*(maps[0] if maps else ()), *(label for label in labels if label not in groups)]
    raw_places = _find_groups(raw_codes, mode)
    for i in patterns:
        pattern = codes[i]
        matches = raw_places[_match_pattern(pattern, raw_codes, mode) & (raw_places >= 0)]
        if not len(matches):  # it may be for the groups
            matches = np.flatnonzero(_match_pattern(pattern, labels, mode))
        if not len(matches):  # or longer than a prefix
            matches = _find_groups([pattern.rstrip("*.")], mode)
        found[i] = sorted(set(matches.tolist()) - {-1})
    return found


def _find_groups(codes: list[str], mode: CodeMode, verbatim: bool = True) -> Integers:
    """Return the position of each code's group among the mode's codes, or -1.

    Unless `verbatim`, lists of codes and other spellings of known codes are refused.
    """
    _, places = mode.roll_up(codes, Origin(rollups={}, is_verbatim=verbatim), mode.name)
    return places


def _match_pattern(pattern: str, codes: list[str], mode: CodeMode) -> Mask:
    """Return which codes match a pattern with *. In a stated system, decimal points are ignored."""
    ignored = "." if mode.system else ""
    regex = re.compile(re.escape(pattern.replace(ignored, "")).replace(r"\*", ".*"), re.IGNORECASE)
    return np.array([bool(regex.fullmatch(code.replace(ignored, ""))) for code in codes], bool)


def _warn_of_widening(codes: list[str], matches: list[list[int]], mode: CodeMode) -> None:
    """Name the listed codes that a roll-up has made into something broader."""
    if not mode.rollup:
        return
    widened = []
    for code, places in zip(codes, matches, strict=True):
        groups = to_texts(mode.labels[places])
        if not _match_pattern(code, groups, mode).all():
            widened.append(f"{code} ({', '.join(groups[:3])})")
    if widened:
        message = f"{mode.name} is rolled up, so each of these codes stands for its whole group"
        warnings.warn(f"{message}: {_list_some(widened)}.", DefinitionsWarning, stacklevel=6)


def _check_for_damage(codes: list[str], mode: CodeMode) -> None:
    """Refuse codes that a spreadsheet took for numbers: 038.9 as 38.9, or 250.10 as 250.1.

    Only warn if the mode's stated system settles what each of them was.
    """
    labels = set(to_texts(mode.labels))
    sources = defaultdict(list)  # the labels that turn into each number
    for label in sorted(filter(NUMBER.fullmatch, labels)):
        sources[to_text(float(label))].append(label)
    originals = {code: sources[code.replace(",", ".")] for code in codes if code not in labels}
    damaged = [code for code in originals if originals[code] or SCIENTIFIC.fullmatch(code)]
    if not damaged:
        return
    guesses = [f"{code} ({' or '.join(originals[code]) or 'digits lost'})" for code in damaged]
    named = _list_some(guesses)
    message = f"A spreadsheet seems to have taken these codes of {mode.name} for numbers: {named}."
    is_ambiguous = any(len(sources[code]) > 1 for code in codes)
    is_recoverable = mode.system and (match_codes(damaged, mode.labels, mode.system) >= 0).all()
    if is_ambiguous or not is_recoverable:
        raise ValueError(
            f"{message} Others may have turned into different codes. Open the file with its column "
            "of codes as text. For all the codes that start alike, write a * after the start."
        )
    warnings.warn(
        f"{message} In {mode.system} each can be only one code.", DefinitionsWarning, stacklevel=6
    )


def _list_some(items: list[str]) -> str:
    """Join the first few items for a message."""
    rest = f", and {len(items) - NAMED_CODES:,} more" if len(items) > NAMED_CODES else ""
    return ", ".join(items[:NAMED_CODES]) + rest
