"""Each row's nonzeros, added up by their code in one mode.

`tallies` is (threads, codes) of zeros, and is left so. Work follows the nonzeros, not the codes.
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t
from libcpp.algorithm cimport sort


def multiplicities(
    const int64_t[::1] indptr,
    const int32_t[:] codes,
    int64_t[::1] distinct,
    double[::1] products,
    double[:, ::1] tallies,
    const int64_t[::1] bounds,
):
    """Count each row's codes, and multiply `products`, if any, by the nonzeros with each code."""
    cdef Py_ssize_t block, p, j, n
    cdef double* tally
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=tallies.shape[0]
    ):
        tally = &tallies[threadid(), 0]
        for p in range(bounds[block], bounds[block + 1]):
            n = 0
            for j in range(indptr[p], indptr[p + 1]):
                n = n + (tally[codes[j]] == 0)
                tally[codes[j]] += 1
            distinct[p] = n
            for j in range(indptr[p], indptr[p + 1] if products.shape[0] else 0):
                products[j] *= tally[codes[j]]
            for j in range(indptr[p], indptr[p + 1]):
                tally[codes[j]] = 0


def totals(
    const int64_t[::1] indptr,
    const int32_t[:] codes,
    const double[::1] counts,
    const int64_t[::1] starts,
    int32_t[::1] out_codes,
    double[::1] out_totals,
    double[:, ::1] tallies,
    const int64_t[::1] bounds,
):
    """Store each row's codes, in order, and their totals, from its place in `starts` on."""
    cdef Py_ssize_t block, p, j, place
    cdef double* tally
    cdef int32_t* found = &out_codes[0]
    for block in prange(
        bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=tallies.shape[0]
    ):
        tally = &tallies[threadid(), 0]
        for p in range(bounds[block], bounds[block + 1]):
            place = starts[p]
            for j in range(indptr[p], indptr[p + 1]):
                if tally[codes[j]] == 0:  # counts are positive
                    out_codes[place] = codes[j]
                    place = place + 1
                tally[codes[j]] += counts[j]
            sort(found + starts[p], found + place)
            for j in range(starts[p], place):
                out_totals[j] = tally[out_codes[j]]
                tally[out_codes[j]] = 0
