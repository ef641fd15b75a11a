"""From a warehouse's table to each patient's cells, with their codes numbered as in the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

from .._model import CodeMode, Model
from .._tables import (
    ICD_9,
    MARKS,
    UNKNOWN,
    CodeIndex,
    Flags,
    as_text_list,
    canonical_key,
    is_concept_column,
    split_code,
    to_texts,
)
from .text import CommonTables, double, identifier, literal, literals, table_name

BLANKS = " \t\r\n\N{NO-BREAK SPACE}"
# ICD-9's external causes of injury, whose category has four characters where others have three.
ICD_9_CAUSES = [f"E{number:03}" for number in (*range(31), *range(800, 1000))]


@dataclass(frozen=True)
class Tables:
    """The arguments of `to_sql` that describe the tables."""

    table: str
    covariate_table: str | None
    columns: Mapping[str, Any]
    count: str | None
    missing: Sequence[str]

    def column(self, name: str) -> str:
        """Return the quoted column of a mode that has only one."""
        return identifier(self.columns.get(name, name))

    def text(self, column: str, empty: Iterable[str]) -> str:
        """Return the SQL of a column's trimmed text: NULL if that is in `empty` or `missing`."""
        text = f"TRIM(CAST({identifier(column)} AS TEXT), {literal(BLANKS)})"
        return (
            f"CASE WHEN {text} NOT IN {literals(sorted({*empty, *self.missing}))} THEN {text} END"
        )

    def list_code_columns(self, mode: str) -> list[tuple[str, str]]:
        """Return the SQL of (code, count) for each column that feeds a mode."""
        given = self.columns.get(mode, mode)
        if isinstance(given, Flags):
            return [
                (literal(name), self._read_flag(name, given))
                for name in as_text_list(given.columns)
            ]
        names = as_text_list(given)
        empty = {"", r"\N"} if len(names) == 1 else UNKNOWN  # NA is missing only in dx1, dx2, …
        return [
            (self.text(name, {*UNKNOWN, "0"} if is_concept_column(name) else empty), "1")
            for name in names
        ]

    def _read_flag(self, column: str, flags: Flags) -> str:
        """Return the SQL of how many events a flag's cell stands for."""
        yes = compress(MARKS, MARKS.values()) if flags.yes is None else as_text_list(flags.yes)
        spellings = list(map(canonical_key, yes))
        text = f"LOWER({self.text(column, UNKNOWN)})"
        is_yes = f"{text} IN {literals(spellings)}"
        if whole_numbers := [f"{mark}." for mark in spellings if mark.lstrip("-").isdecimal()]:
            is_yes += f" OR RTRIM({text}, '0') IN {literals(whole_numbers)}"  # 1.0 and 1.00
        count = double(text) if flags.counted and flags.yes is None else 0
        return f"CASE WHEN {is_yes} THEN 1 WHEN {text} IN {literals(MARKS)} THEN 0 ELSE {count} END"


def add_cells(ctes: CommonTables, model: Model, tables: Tables, part: int) -> str:
    """Add the table (patient, code_0, ..., events) of one part, and return its name.

    A code is its number in the model: negative if it is unknown, and NULL if the row lacks it.
    """
    vocabulary = model.vocabulary
    modes = vocabulary.parts[part]
    code_columns = [tables.list_code_columns(mode.name) for mode in modes]
    has_flags = any(isinstance(tables.columns.get(mode.name), Flags) for mode in modes)
    if len(modes) > 1 and (has_flags or max(map(len, code_columns)) > 1):
        raise ValueError(
            "SQL cannot link several columns of one mode, or flags, to another mode's."
        )
    count = vocabulary.count_columns[part] if tables.count is None else tables.count
    if count is None and not vocabulary.counts_rows[part]:
        count = "count"  # the training tensor had counts, but came from no table
    selects = []
    for row in product(*code_columns):
        raw_codes, multipliers = zip(*row, strict=True)
        codes = ", ".join(f"{code} AS raw_{axis}" for axis, code in enumerate(raw_codes))
        events = " * ".join([double(identifier(count) if count else 1), *multipliers])
        selects.append(
            f"SELECT {tables.column(vocabulary.patient)} AS patient, {codes}, {events} AS events "
            f"FROM {table_name(tables.table)}"
        )
    rows = ctes.add(f"rows_{part}", *selects)
    numbers = []
    joins = []
    for axis, mode in enumerate(modes):
        distinct = f"SELECT DISTINCT raw_{axis} AS raw FROM {rows}"
        numbering = _add_numbers(ctes, model, mode, distinct)
        numbers.append(f"mode_{axis}.number")
        joins.append(f"LEFT JOIN {numbering} AS mode_{axis} ON mode_{axis}.raw = raw_{axis}")
    codes = ", ".join(f"{number} AS code_{axis}" for axis, number in enumerate(numbers))
    return ctes.add(
        f"cells_{part}",
        f"SELECT patient, {codes}, SUM(events) AS events FROM {rows} {' '.join(joins)} "
        f"WHERE events > 0 GROUP BY patient, {', '.join(numbers)}",
    )


def _add_numbers(ctes: CommonTables, model: Model, mode: CodeMode, distinct: str) -> str:
    """Add the table (raw, number), and return its name.

    Each spelling that the query `distinct` selects is rolled up, and looked up among the model's
    codes. Each unknown code gets a negative number of its own.
    """
    position = model.vocabulary.code_modes.index(mode)
    name = f"mode_{position}"
    numbered = enumerate(to_texts(mode.labels), model.vocabulary.starts[position])
    known = {code: number for number, code in compress(numbered, model.usable[position])}
    system = mode.system
    code = _standardise("raw", system) if system else "raw"
    codes = ctes.add(f"{name}_codes", f"SELECT raw, {code} AS code FROM ({distinct}) AS spellings")
    for step, rule in enumerate(mode.rollup):
        if isinstance(rule, int):
            select = f"SELECT raw, {_cut(rule, system, mode)} AS code FROM {codes}"
        else:
            # A code that the map lacks stays as the model spells it, with its point.
            groups = {code: code for code in known if system and split_code(code, system)}
            groups |= {code: group or "" for code, group in rule.items()}
            lookup = _add_lookup(ctes, f"{name}_map_{step}", groups, system, blank="")
            select = (
                f"SELECT raw, NULLIF(COALESCE(meaning, code), '') AS code FROM {codes} {lookup}"
            )
            system = None  # a map's groups are no ICD codes
        codes = ctes.add(f"{name}_groups_{step}", select)
    lookup = _add_lookup(ctes, f"{name}_known", known, system, blank=-1)
    return ctes.add(
        name,
        "SELECT raw, COALESCE(meaning, -DENSE_RANK() OVER (ORDER BY code)) AS number "
        f"FROM {codes} {lookup} WHERE code IS NOT NULL",
    )


def _add_lookup(
    ctes: CommonTables, name: str, meanings: Mapping[str, Any], system: str | None, blank: Any
) -> str:
    """Add the table (spelling, meaning), and return the clause that joins it on `code`.

    The join ignores letter case, unless that tells codes apart. `blank` has the meanings' type.
    """
    if system:
        meanings = {"".join(split_code(code, system) or code): meanings[code] for code in meanings}
    table = ctes.add_values(name, meanings.items(), spelling="", meaning=blank)
    if len(set(map(str.upper, meanings))) < len(meanings) or CodeIndex(meanings).uses_case:
        return f"LEFT JOIN {table} ON spelling = code"
    return f"LEFT JOIN {table} ON UPPER(spelling) = UPPER(code)"


def _standardise(code: str, system: str) -> str:
    """Return an ICD code in capitals, without its point, and with any zeros that ICD-9's lost."""
    plain = f"UPPER(REPLACE({code}, '.', ''))"
    if system != ICD_9:
        return plain
    zeros = f"CASE STR_POSITION({code} || '.', '.') WHEN 2 THEN '00' WHEN 3 THEN '0' ELSE '' END"
    is_number = f"SUBSTRING({code}, 1, 1) IN {literals('0123456789')}"
    return f"CASE WHEN {is_number} THEN {zeros} ELSE '' END || {plain}"


def _cut(length: int, system: str | None, mode: CodeMode) -> str:
    """Return the SQL of a prefix of `code`. That of an ICD-9 cause of injury is one longer."""
    longer = []
    if system == ICD_9:
        longer = ICD_9_CAUSES
    elif not system and length == 3:  # the model's codes say if E876 is ICD-10's E87
        known = set(map(str.upper, to_texts(mode.labels)))
        longer = [code for code in ICD_9_CAUSES if code in known or code[:3] not in known]
    # The empty string matches no code, and keeps the list after IN from being empty.
    extra = f"CASE WHEN UPPER(SUBSTRING(code, 1, 4)) IN {literals(['', *longer])} THEN 1 ELSE 0 END"
    return f"TRIM(SUBSTRING(code, 1, {length} + {extra}))"
