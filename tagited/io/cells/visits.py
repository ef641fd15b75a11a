"""Visit ids. There may be as many as rows, so Arrow handles them, and Python only the odd ones."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._tables import LOST_DIGITS, LOST_DIGITS_ADVICE, matching_ids, read_keys, texts
from ..._types import Integers
from .scan import Chunk

# An id that `read_keys` would leave as it is: a number, or a token that starts like none.
PLAIN = r"^([1-9]\d*|0+[1-9]\d*|[A-Za-z][\w.:#/-]*\d[\w.:#/-]*|[0-9A-Fa-f-]{32,36})$"
N_CHECKED = 1000  # of a chunk's ids, which show if a spreadsheet has zeroed the long ones


def read_visits(rows: Chunk, name: str) -> pa.Array:
    """Return the key of each of a column's cells, and leave out the rows without one."""
    column = rows[name]
    cells = column.cells
    keys = pa.array(cells if cells.dtype.kind in "iu" else texts(cells)).cast(pa.large_string())
    is_odd = ~pc.match_substring_regex(keys, PLAIN).to_numpy(zero_copy_only=False)
    is_odd[:N_CHECKED] = True
    reasons = np.zeros(len(keys), int)
    odd_keys, reasons[is_odd] = read_keys(replace(column, cells=cells[is_odd]).texts, name, "visit")
    column.refuse(reasons == LOST_DIGITS, LOST_DIGITS_ADVICE)
    rows.leave_out((reasons < 0)[column.indices], f"no {name}")
    return pc.replace_with_mask(keys, is_odd, pa.array(odd_keys, keys.type))


def match_visits(keys: pa.Array, known: pa.Array, source: str) -> Integers:
    """Return where each key first stands among the known, or -1. `matching_ids` has the rules."""
    places = pc.index_in(keys, known).fill_null(-1).to_numpy().copy()
    unmatched = keys.filter(places < 0)
    forms = _loosen(unmatched)
    known_forms = _loosen(known)
    if forms.equals(unmatched) and known_forms.equals(known):
        return places
    twins = pc.is_in(known_forms, forms).to_numpy(zero_copy_only=False)
    if twins.any():
        rows = pc.is_in(_loosen(keys), known_forms.filter(twins)).to_numpy(zero_copy_only=False)
        ours = keys.filter(rows).dictionary_encode()
        theirs = known.filter(twins).unique()
        found = matching_ids(ours.dictionary.to_pylist(), theirs.to_pylist(), source, strict=True)
        places[rows] = np.append(pc.index_in(theirs, known), -1)[found][ours.indices]
    return places


def _loosen(keys: pa.Array) -> pa.Array:
    """Return what the spellings of an id have in common, much as `likeness` does."""
    return pc.utf8_ltrim(pc.utf8_lower(keys), "0")
