"""The compiled kernels. They trust their input: they neither validate nor print."""

from ._dispatch import describe_build, one_blas_thread, thread_count
from ._margins import distinct_codes, margin, multiplicities
from ._passes import (
    FLOORS,
    apportion,
    backpropagate,
    gram,
    leave_out,
    likelihood,
    log_features,
    multiplicative,
    project,
    proximal,
    scores,
    times,
    transposed_times,
)
from ._rows import Rows, padded
from ._stacks import TINY, divergence, normalised_sum
