"""Seeded problems, and fixtures that run a test on every build of a kernel."""

from dataclasses import dataclass

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tagited._kernels import Rows, _dispatch, _rows
from tagited._kernels._rows import pad_rank

# Between them, every length of a chunk and several chunks, at 2, 4 and 8 lanes.
RANKS = [1, 2, 3, 5, 7, 9, 13, 17, 23, 27, 31, 37, 45, 50, 57, 113, 211]


@dataclass
class Case:
    """A problem in float64, whose entries float32 holds exactly."""

    rows: Rows
    stack: np.ndarray
    loadings: np.ndarray
    rng: np.random.Generator

    @property
    def rank(self):
        return self.stack.shape[1]

    def arguments(self, dtype):
        return self.rows, pad_rank(self.stack, dtype), pad_rank(self.loadings, dtype, fill=1)


def draw(seed, rank, order, lengths):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 30, order - 1)
    indptr = np.cumsum([0, *lengths], dtype=np.int64)
    codes = rng.integers(sizes, size=(indptr[-1], order - 1), dtype=np.int32)
    counts = rng.integers(1, 20, indptr[-1]) / 2
    rows = Rows(indptr, codes, counts, np.cumsum([0, *sizes[:-1]], dtype=np.int64), sizes.sum())
    for array in (indptr, codes, counts):
        array.flags.writeable = False
    stack = np.vstack([rng.dirichlet([0.5] * size, rank).T + 1e-4 for size in sizes])
    loadings = rng.gamma(1, 3, (len(lengths), rank)) + 1e-3
    return Case(rows, *(np.float64(np.float32(matrix)) for matrix in (stack, loadings)), rng)


SHAPES = {
    **{
        f"rank {rank}": (rank, 2 + place % 4, [0, 1, 2, 3, 0, 0, 4, 5, 9, 33, 127, 128, 129, 0])
        for place, rank in enumerate(RANKS)
    },
    **{f"order {order}": (11, order, [7, 0, 300, 1]) for order in (2, 3, 4, 5)},
    "no nonzeros": (5, 3, [0, 0, 0]),
    "a row beyond the cache": (3, 3, [2, 9_000, 0, 5]),
    "a wide row beyond the cache": (211, 4, [400, 3]),
    # At this width the cache holds 248 nonzeros in float64 and 504 in float32.
    "rows that just fill the cache": (128, 3, [247, 248, 249, 503, 504, 505]),
}


@pytest.fixture(params=SHAPES)
def case(request):
    return draw(list(SHAPES).index(request.param), *SHAPES[request.param])


@pytest.fixture
def draw_case():
    return draw


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(params=_dispatch.INSTRUCTION_SETS, autouse=True)
def instruction_set(request, monkeypatch):
    monkeypatch.setattr(_dispatch, "instruction_set", request.param)


@pytest.fixture(autouse=True)
def arrays_without_slack(monkeypatch):
    """Room for alignment would hide a small overrun from AddressSanitizer."""
    monkeypatch.setattr(_rows, "CACHE_LINE_BYTES", 1)


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """On a busy machine, threads make the twins' small solves a hundred times slower."""
    with threadpool_limits(1, "blas"):
        yield
