"""The sparse count tensor, and the operations on it that the layers above share."""

from .alignment import match_rows, pop_ids
from .count_tensor import CountTensor, as_tensor, describe_size
from .leaks import refuse_leaks
from .operations import (
    code_axes,
    compute_margin,
    compute_margins,
    drop_unused_codes,
    join_parts,
    keep_entries,
    merge_unpaired,
    narrow,
    recode,
    recount,
    regroup,
    restrict,
    split_by_part,
    split_unpaired,
    stack_margins,
)
from .storage import BLANK, PATIENT_MODE, Origin, Storage, Tensor
from .tally import Entries, Tally, merge, select
