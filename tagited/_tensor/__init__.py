"""The sparse count tensor, and the rules for its labels that the layers above use with it."""

from .._tables import (
    checked_labels,
    checked_rollup,
    column_values,
    is_missing,
    likeness,
    matching_codes,
    name_key,
    named_columns,
    text_of,
    texts,
)
from ._count_tensor import CountTensor, Origin, as_tensor, joined_parts
from ._leaks import refuse_leaks
from ._tally import Entries, Tally, merge, select
