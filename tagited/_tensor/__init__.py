"""The sparse count tensor, and the ways into it."""

from ._columns import column_values, index_named, named_columns
from ._convert import as_tensor
from ._count_tensor import CountTensor
from ._labels import checked_labels, positions_of, texts

__all__ = [
    "CountTensor",
    "as_tensor",
    "checked_labels",
    "column_values",
    "index_named",
    "named_columns",
    "positions_of",
    "texts",
]
