"""The compiled kernels. They trust their input: they neither validate nor print."""

from ._design import gram, matvec, mirror, rmatvec, sampled_gram
from ._dispatch import binds_threads, describe_build, one_blas_thread, thread_count
from ._margins import distinct_codes, multiplicities, totals_by_code
from ._passes import (
    FLOORS,
    apportion,
    likelihood,
    matmul,
    multiplicative,
    project,
    proximal,
    rmatmul,
)
from ._phenotypes import (
    NumberedRows,
    PairIndex,
    SparseTable,
    cooccurrence,
    entry_events,
    merge_codes,
    sampled_product,
    sparse_loadings,
)
from ._rows import Rows, pad_rank
from ._stacks import TINY, add_and_normalise, divergence
