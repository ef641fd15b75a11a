"""The sparse count tensor, and the ways into it."""

from ._convert import as_tensor
from ._count_tensor import CountTensor
from ._frames import column_values, named_columns
from ._labels import checked_labels, positions_of

__all__ = [
    "CountTensor",
    "as_tensor",
    "checked_labels",
    "column_values",
    "named_columns",
    "positions_of",
]
