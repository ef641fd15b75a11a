"""Clusters of codes that co-occur, by `merge.hpp`."""

from libc.stdint cimport int32_t

from tagited._kernels.row cimport Entries, entries_of


cdef extern from "merge.hpp" nogil:
    cdef struct MergeRule:
        double least_gain
        double least_lift
        double misfit_weight
        double most_risk_gap

    cdef struct Sums:
        double* profiles
        double* weighted_risks
        double* precisions
        double* sizes
        int n_strata
        int n_outputs

    cdef cppclass Merger:
        void run(Entries excess, int32_t n_codes, Sums, MergeRule, int32_t* clusters) except +


def merge(
    excess,
    double[:, ::1] profiles,
    double[:, ::1] weighted_risks,
    double[:, ::1] precisions,
    double[::1] sizes,
    dict rule,
    int32_t[::1] clusters,
):
    """Store for each code the first code of its group. The other arrays are overwritten."""
    cdef Entries entries = entries_of(excess, 0)
    cdef MergeRule c_rule = rule
    cdef Sums sums = Sums(
        &profiles[0, 0],
        &weighted_risks[0, 0],
        &precisions[0, 0],
        &sizes[0],
        profiles.shape[1],
        precisions.shape[1],
    )
    cdef Merger merger
    with nogil:
        merger.run(entries, clusters.shape[0], sums, c_rule, &clusters[0])
