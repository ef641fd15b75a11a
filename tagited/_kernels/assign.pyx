"""Patients' cells, split among sparse phenotypes by `assign.hpp`.

`parts` is a list of (rows, each code's row in the table), and `table` a `SparseTable`.
"""

import numpy as np

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from tagited._kernels.piece cimport Piece, concatenate
from tagited._kernels.row cimport Entries, entries_of


cdef extern from "assign.hpp" nogil:
    cdef struct Part:
        Entries cells
        int64_t count_step
        const int32_t* places

    cdef struct Table:
        Entries lifts
        const double* priors
        int rank
        int n_passes
        double step
        double least_share

    cdef cppclass Assigner:
        void open(Table) except +
        void assign(const vector[Part]& parts, int64_t patient) except +
        void credit(double* sums)
        int64_t write(int n_shown, Piece& piece) except +


def loadings(
    parts, table, int n_shown, int64_t[::1] lengths, const int64_t[::1] bounds, int n_threads
):
    """Store each patient's number of loadings, and return their phenotypes and their events."""
    cdef vector[Part] c_parts = parts_of(parts)
    cdef Table c_table = table_of(table)
    cdef vector[Piece] pieces = vector[Piece](bounds.shape[0] - 1)
    cdef Py_ssize_t block
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        loadings_block(
            c_parts, c_table, n_shown, lengths, pieces[block], bounds[block], bounds[block + 1]
        )
    return concatenate(pieces, np.empty)


cdef int loadings_block(
    const vector[Part]& parts,
    Table table,
    int n_shown,
    int64_t[::1] lengths,
    Piece& piece,
    Py_ssize_t start,
    Py_ssize_t stop,
) except -1 nogil:
    cdef Assigner assigner
    cdef Py_ssize_t p
    assigner.open(table)
    for p in range(start, stop):
        assigner.assign(parts, p)
        lengths[p] = assigner.write(n_shown, piece)
    return 0


def entry_events(
    parts, table, double[:, :, ::1] block_sums, const int64_t[::1] bounds, int n_threads
):
    """Store in each block's sums the events that each entry of the table takes."""
    cdef vector[Part] c_parts = parts_of(parts)
    cdef Table c_table = table_of(table)
    cdef Py_ssize_t block
    for block in prange(bounds.shape[0] - 1, nogil=True, schedule="dynamic", num_threads=n_threads):
        events_block(c_parts, c_table, block_sums[block], bounds[block], bounds[block + 1])


cdef int events_block(
    const vector[Part]& parts, Table table, double[:, ::1] sums, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    cdef Assigner assigner
    cdef Py_ssize_t p
    assigner.open(table)
    memset(&sums[0, 0], 0, sums.shape[0] * sizeof(double))
    for p in range(start, stop):
        assigner.assign(parts, p)
        assigner.credit(&sums[0, 0])
    return 0


cdef vector[Part] parts_of(parts):
    cdef vector[Part] result
    cdef const int32_t[::1] view
    for rows, places in parts:
        view = places
        if view.shape[0]:
            is_shared = not rows.counts.strides[0]
            if is_shared:
                rows = rows.with_counts(rows.counts[:1])
            result.push_back(Part(entries_of(rows, 0), not is_shared, &view[0]))
    return result


cdef Table table_of(table):
    cdef const double[::1] priors = table.priors
    return Table(
        entries_of(table.lifts, 0),
        &priors[0],
        priors.shape[0],
        table.n_passes,
        table.step,
        table.least_share,
    )
