"""The compiled kernels. They trust their input: they neither validate nor print."""

from ._dispatch import describe_build, thread_count
from ._passes import (
    FLOORS,
    attribute,
    backpropagate,
    excess,
    gram,
    likelihood,
    multiplicative,
    project,
    proximal,
)
from ._rows import Rows, padded
from ._tables import divergence, normalised_sum

__all__ = [
    "FLOORS",
    "Rows",
    "attribute",
    "backpropagate",
    "describe_build",
    "divergence",
    "excess",
    "gram",
    "likelihood",
    "multiplicative",
    "normalised_sum",
    "padded",
    "project",
    "proximal",
    "thread_count",
]
