"""The compiled kernels. They trust their input: they neither validate nor print."""

from ._dispatch import describe_build, thread_count
from ._passes import (
    FLOORS,
    apportion,
    backpropagate,
    excess,
    gram,
    likelihood,
    multiplicative,
    project,
    proximal,
)
from ._rows import Rows, padded
from ._stacks import TINY, divergence, normalised_sum
