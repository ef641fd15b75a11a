"""Visit ids. There may be as many as rows, so Arrow handles all but the irregular ones."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._tables import LOST_DIGITS, LOST_DIGITS_ADVICE, Column, match_ids, read_keys
from ..._types import Integers
from .scan import Chunk

# An id that `read_keys` would leave as it is: a positive integer, a word with a digit, or a UUID.
REGULAR_ID = r"^(0*[1-9]\d*|[A-Za-z][\w.:#/-]*\d[\w.:#/-]*|[0-9A-Fa-f-]{32,36})$"
# So many of a chunk's ids go to `read_keys` anyway, to show if a spreadsheet has zeroed their ends.
N_CHECKED = 1000


def read_visits(rows: Chunk, name: str) -> pa.Array:
    """Return the key of each of a column's cells, and leave out the rows without one."""
    column = rows[name]
    keys = _cast_to_text(column)
    is_irregular = ~np.asarray(pc.match_substring_regex(keys, REGULAR_ID))
    is_irregular[:N_CHECKED] = True
    irregular = replace(column, cells=column.cells[is_irregular])
    reasons = np.zeros(len(keys), np.int8)
    cleaned_keys, reasons[is_irregular] = read_keys(irregular.texts, name, "visit")
    column.refuse(reasons == LOST_DIGITS, LOST_DIGITS_ADVICE)
    rows.leave_out((reasons < 0)[column.indices], f"no {name}")
    return pc.replace_with_mask(keys, is_irregular, pa.array(cleaned_keys, keys.type))


def match_visits(keys: pa.Array, known: pa.Array, source: str) -> Integers:
    """Return each key's first position in `known`, or -1, by the rules of `match_ids`."""
    positions = pc.index_in(keys, known).fill_null(-1).to_numpy().copy()
    unmatched = keys.filter(positions < 0)
    if not len(unmatched):
        return positions

    # Only the ids that resemble an unmatched one, as 0098 does 98, need `match_ids`.
    forms = _normalise(unmatched)
    known_forms = _normalise(known)
    if forms.equals(unmatched) and known_forms.equals(known):
        return positions
    is_similar = np.asarray(pc.is_in(known_forms, forms))
    if is_similar.any():
        rows = np.asarray(pc.is_in(_normalise(keys), known_forms.filter(is_similar)))
        ours = keys.filter(rows).dictionary_encode()
        theirs = known.filter(is_similar).unique()
        found = match_ids(ours.dictionary.to_pylist(), theirs.to_pylist(), source, strict=True)
        positions[rows] = np.append(pc.index_in(theirs, known), -1)[found][ours.indices]
    return positions


def _cast_to_text(column: Column) -> pa.Array:
    """Return the cells as Arrow text. Those that then match REGULAR_ID equal their keys."""
    with suppress(pa.ArrowException, OverflowError):  # mixed types, or integers above 64 bits
        cells = pa.array(column.cells)
        is_exact = pa.types.is_string(cells.type) or pa.types.is_integer(cells.type)
        # Arrow gives an exponent to any double that may have lost digits, so it is irregular.
        if is_exact or column.cells.dtype == np.float64:
            return cells.cast(pa.large_string()).fill_null("")
    return pa.array(column.texts, pa.large_string())


def _normalise(keys: pa.Array) -> pa.Array:
    """Return the ids in lower case and without leading zeros, much as `canonical_key` does."""
    return pc.utf8_ltrim(pc.utf8_lower(keys), "0")
