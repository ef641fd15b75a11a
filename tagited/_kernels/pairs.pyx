"""Sums over the pairs of codes that share a row."""

import numpy as np

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from tagited._kernels.piece cimport Piece, concatenate
from tagited._kernels.row cimport Entries, entries_of


def cooccurrence(by_row, by_code, int64_t[::1] lengths, const int64_t[::1] bounds, int n_threads):
    """Return the codes and values of some rows of TᵀT, above its diagonal, and store their lengths.

    `by_row` is T, with each row's codes in order and positive values. `by_code` is Tᵀ.
    """
    cdef Entries rows = entries_of(by_row, 0), columns = entries_of(by_code, 0)
    cdef vector[Piece] pieces = vector[Piece](bounds.shape[0] - 1)
    cdef Py_ssize_t block, n_codes = by_row.n_codes
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        cooccurrence_block(
            rows, columns, n_codes, lengths, pieces[block], bounds[block], bounds[block + 1]
        )
    return concatenate(pieces, np.empty)


cdef int cooccurrence_block(
    Entries rows,
    Entries columns,
    Py_ssize_t n_codes,
    int64_t[::1] lengths,
    Piece& piece,
    Py_ssize_t start,
    Py_ssize_t stop,
) except -1 nogil:
    cdef vector[double] sums
    cdef vector[int32_t] partners
    cdef Py_ssize_t code, k, j, n_partners
    cdef int32_t partner
    cdef double value
    sums.resize(n_codes)
    partners.resize(n_codes + 1)
    for code in range(start, stop):
        n_partners = 0
        for k in range(columns.indptr[code], columns.indptr[code + 1]):
            value = columns.counts[k]
            j = rows.indptr[columns.codes[k] + 1] - 1
            while rows.codes[j] > code:  # the row has `code` itself, so this ends within it
                partner = rows.codes[j]
                partners[n_partners] = partner
                n_partners += sums[partner] == 0
                sums[partner] += value * rows.counts[j]
                j -= 1
        for k in range(n_partners):
            piece.append(partners[k], sums[partners[k]])
            sums[partners[k]] = 0
        lengths[code] = n_partners
    return 0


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
