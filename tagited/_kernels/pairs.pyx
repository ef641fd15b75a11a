"""Sums over the pairs of codes that share a row."""

import numpy as np

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.vector cimport vector

from tagited._kernels.piece cimport Piece, concatenate
from tagited._kernels.row cimport Entries, entries_of


cdef extern from * nogil:
    """
    #ifdef __GNUC__
    #define prefetch __builtin_prefetch
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void* address)


cdef enum:
    AHEAD = 6  # a code's rows are far apart in memory, so they are fetched this many early


cdef struct Index:  # the arrays of a `PairIndex`
    const int32_t* codes
    const float* values
    const int64_t* starts
    const uint32_t* positions


def cooccurrence(indexes, int64_t[::1] lengths, const int64_t[::1] bounds, int n_threads):
    """Return the codes and values of some rows of TᵀT above its diagonal, and store their lengths.

    T is the indexed matrices, one below another.
    """
    cdef vector[Index] c_indexes
    cdef vector[Piece] pieces = vector[Piece](bounds.shape[0] - 1)
    cdef Py_ssize_t block
    for index in indexes:
        if len(index.codes):
            c_indexes.push_back(index_of(index.codes, index.values, index.starts, index.positions))
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        cooccurrence_block(c_indexes, lengths, pieces[block], bounds[block], bounds[block + 1])
    return concatenate(pieces, np.empty)


cdef Index index_of(
    const int32_t[::1] codes,
    const float[::1] values,
    const int64_t[::1] starts,
    const uint32_t[::1] positions,
):
    return Index(&codes[0], &values[0], &starts[0], &positions[0])


cdef int cooccurrence_block(
    const vector[Index]& indexes,
    int64_t[::1] lengths,
    Piece& piece,
    Py_ssize_t start,
    Py_ssize_t stop,
) except -1 nogil:
    cdef vector[double] sums
    cdef vector[int32_t] partners
    cdef Py_ssize_t code, k, n_partners
    cdef size_t i
    sums.resize(lengths.shape[0])
    partners.resize(lengths.shape[0] + 1)
    for code in range(start, stop):
        n_partners = 0
        for i in range(indexes.size()):
            n_partners = add_pairs(indexes[i], code, sums.data(), partners.data(), n_partners)
        for k in range(n_partners):
            piece.append(partners[k], sums[partners[k]])
            sums[partners[k]] = 0
        lengths[code] = n_partners
    return 0


cdef inline Py_ssize_t add_pairs(
    Index index, Py_ssize_t code, double* sums, int32_t* partners, Py_ssize_t n_partners
) noexcept nogil:
    """Add a code's products with the later codes of its rows. Append those that are new."""
    cdef Py_ssize_t k, j, stop = index.starts[code + 1]
    cdef int32_t partner
    cdef double value
    for k in range(index.starts[code], stop):
        j = index.positions[min(k + AHEAD, stop - 1)]
        prefetch(index.codes + j)
        prefetch(index.values + j)
        j = index.positions[k]
        value = index.values[j]
        while index.codes[j] >= 0:
            j += 1
            partner = max(index.codes[j], ~index.codes[j])
            partners[n_partners] = partner
            n_partners += sums[partner] == 0
            sums[partner] += value * index.values[j]
    return n_partners


def sampled_product(
    pattern,
    const double[:, ::1] left,
    const double[:, ::1] right,
    double[::1] out,
    int n_threads,
):
    """Store left rightᵀ at the nonzeros of a pattern."""
    cdef Entries rows = entries_of(pattern, 0)
    cdef Py_ssize_t i, j, s
    cdef double total
    for i in prange(left.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        for j in range(rows.indptr[i], rows.indptr[i + 1]):
            total = 0
            for s in range(left.shape[1]):
                total = total + left[i, s] * right[rows.codes[j], s]
            out[j] = total
