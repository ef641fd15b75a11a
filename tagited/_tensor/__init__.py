"""The sparse count tensor, the ways into it, and the rules for keys that all of them share."""

from ._columns import (
    column_values,
    find_columns,
    is_missing,
    is_row_number,
    named_columns,
    shorten,
    taken,
    with_named_index,
)
from ._count_tensor import MANY_PATIENTS, CountTensor, Origin, as_tensor, joined_parts
from ._entries import MAX_COUNT
from ._joins import (
    CodeIndex,
    MissingColumnError,
    Roster,
    TableError,
    check_shared,
    checked_labels,
    likeness,
    matching_codes,
    matching_ids,
    positions_of,
)
from ._keys import (
    BLANKS,
    EMPTY,
    FILLERS,
    HEADER,
    LOST_DIGITS,
    LOST_DIGITS_ADVICE,
    NOT_AVAILABLE,
    NUMBER,
    TOTAL,
    UNMAPPED,
    Role,
    cleaned,
    name_key,
    read_keys,
    sort_order,
    sorted_keys,
    text_of,
    texts,
)
from ._rollup import RollUp, Rule, checked_rollup, rolled_up, settled, trimmed
from ._tally import Entries, Tally, merge, select
