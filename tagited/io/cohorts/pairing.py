"""Pairing the rows of two tables, such as diagnoses with medicines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._progress import Progress
from ..._tables import TableError
from ..._tensor import BLANK, Entries, Tally, merge
from ..._types import Floats, Integers
from ..cells import DAY, EventFinder, expand_spans, match_visits, read_visits
from .design import Events, SameVisit, WithinDays
from .tensors import add_events
from .window import WindowReader, pack_keys

MAX_PAIRS = 1_000_000_000
PAIRS_PER_BLOCK = 1 << 21


class KeyedRows(NamedTuple):
    """One table's distinct rows, sorted by patient and key."""

    patients: Integers
    keys: Integers  # a visit's number, or the days before the index date
    codes: list[Integers]  # by mode
    counts: Floats  # of the table's rows


def count_pairs(
    window: WindowReader, tables: Sequence[Events], rule: SameVisit | WithinDays
) -> None:
    """Give `window.builder` one part, which holds the pairs of two tables' rows."""
    builder = window.builder
    modes = builder.modes[1:]
    (left, right), titles = _read_tables(window, tables, rule)
    max_days = rule.days if isinstance(rule, WithinDays) else 0
    n_right_partners = _find_partners(right, left, max_days)[1]
    starts, n_left_partners = _find_partners(left, right, max_days)
    unpaired = n_left_partners == 0, n_right_partners == 0
    del n_right_partners
    tally = Tally(len(builder.modes))
    _add_pairs(tally, left, right, starts, n_left_partners, rule.unit, builder.context.progress)

    # A row without a partner is in no pair. It is set aside, with BLANK for the other's codes.
    by_table = zip(tables, titles, (left, right), unpaired, strict=True)
    for events, title, rows, is_unpaired in by_table:
        patients = rows.patients[is_unpaired]
        codes = [column[is_unpaired] for column in rows.codes]
        counts = rows.counts[is_unpaired]
        builder.account.leave_out(title, "nothing to pair with", counts.sum(), patients)
        columns = {
            mode: builder.numberings[mode].add([BLANK]).repeat(len(counts)) for mode in modes
        }
        columns.update(zip(events.code_columns, codes, strict=True))
        if rule.unit != "pair":
            counts[:] = 1
        tally.add([patients, *columns.values()], counts)
    builder.tallies = {tuple(modes): tally}


def _read_tables(
    window: WindowReader, tables: Sequence[Events], rule: SameVisit | WithinDays
) -> tuple[list[KeyedRows], list[str]]:
    """Return each table's rows, with its codes rolled up, and its title in the account."""
    builder = window.builder
    tallies = []
    titles = []
    visit_ids = []
    for events in tables:
        modes = list(events.code_columns)
        finder = EventFinder(events.code_columns, [modes])
        visit = events.visit if isinstance(rule, SameVisit) else None
        scan = window.open_table(events, finder, visit)
        tally = Tally(2 + len(modes))
        chunk_ids: list[pa.Array] = []
        for rows, patients, times, index_dates in window.read_window(scan, events):
            [found] = finder.read(rows, builder.numberings)
            rows.kept &= ~rows.unpaired
            if visit:  # for now, a visit's number is its position among all the chunks' ids
                keys = rows[visit].indices + sum(map(len, chunk_ids))
                chunk_ids.append(read_visits(rows, visit))
            else:
                rows.leave_out(times.spans > 0, "its date has no day to pair by")
                keys = (index_dates.local // DAY - times.local // DAY).astype(np.int32)
            add_events(tally, rows, [patients, keys], found)
        builder.group_codes(tally, modes, first_axis=2)
        tallies.append(tally)
        titles.append(scan.title)
        visit_ids.append(pa.chunked_array(chunk_ids, pa.large_string()))
        del chunk_ids
    if isinstance(rule, SameVisit):
        _renumber_visits(tallies, visit_ids, scan.name)
    keyed = []
    for tally in tallies:
        patients, keys, *codes, counts = tally.finish()
        keyed.append(KeyedRows(patients, keys, codes, counts))
    return keyed, titles


def _renumber_visits(tallies: list[Tally], visit_ids: list[pa.ChunkedArray], source: str) -> None:
    """Give a visit the same number in both tables. The ids are popped, to free their memory."""
    left = visit_ids.pop(0).combine_chunks().dictionary_encode()
    right = visit_ids.pop().combine_chunks()
    numbers = match_visits(right, left.dictionary, source)
    is_new = numbers < 0
    new = right.filter(is_new).dictionary_encode()
    numbers[is_new] = len(left.dictionary) + new.indices.to_numpy()
    tallies[0].renumber(1, left.indices.to_numpy())
    tallies[1].renumber(1, numbers)


def _find_partners(rows: KeyedRows, other: KeyedRows, max_days: int) -> tuple[Integers, Integers]:
    """Return where each row's partners start in the other table, and how many there are."""
    keys = pack_keys(rows.patients, rows.keys)
    other_keys = pack_keys(other.patients, other.keys)
    starts = other_keys.searchsorted(keys - max_days)
    return starts, other_keys.searchsorted(keys + max_days, side="right") - starts


def _add_pairs(
    tally: Tally,
    left: KeyedRows,
    right: KeyedRows,
    starts: Integers,
    n_partners: Integers,
    unit: str,
    progress: bool,
) -> None:
    """Pair each left row with its partners, in blocks so that memory stays bounded."""
    n_pairs = int(n_partners.sum())
    if n_pairs > MAX_PAIRS:
        raise TableError(
            f"The pairing rule would make {n_pairs:,} pairs, above the limit of "
            f"{MAX_PAIRS:,}. Check the visit ids, roll the codes up, or pair within fewer days."
        )
    cuts = n_partners.cumsum().searchsorted(np.arange(PAIRS_PER_BLOCK, n_pairs, PAIRS_PER_BLOCK))
    with Progress("pairing", n_pairs, progress, " pairs") as bar:
        for block in np.split(np.arange(len(starts), dtype=np.int32), np.unique(cuts)):
            positions, right_rows = expand_spans(starts[block], n_partners[block])
            left_rows = block[positions]
            right_codes = [column[right_rows] for column in right.codes]
            if unit == "day":  # the same medicine on two nearby days counts once
                distinct: Entries = [left_rows, *right_codes, np.ones(len(left_rows))]
                merge(distinct)  # in place
                left_rows, *right_codes, _ = distinct
            if unit == "pair":
                counts = left.counts[left_rows] * right.counts[right_rows]
            else:
                counts = np.ones(len(left_rows))
            left_columns = [column[left_rows] for column in [left.patients, *left.codes]]
            tally.add(left_columns + right_codes, counts)
            bar.advance(len(right_rows))
