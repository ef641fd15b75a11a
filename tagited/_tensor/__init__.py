"""The sparse count tensor, and the ways into it."""

from ._convert import as_tensor
from ._count_tensor import CountTensor
from ._labels import positions_of

__all__ = ["CountTensor", "as_tensor", "positions_of"]
