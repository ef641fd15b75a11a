"""The kernels of the default method against their twins, on any number of threads."""

import numpy as np
import pytest
import scipy.sparse
import twins
from numpy.testing import assert_allclose, assert_array_equal

from tagited import _kernels as kernels
from tagited._kernels import Rows, SparseTable

PASSES = {"n_passes": 4, "step": 0.7, "least_share": 0.05}


def random_matrix(rng, shape, density):
    return scipy.sparse.csr_array((rng.random(shape) < density) * (rng.random(shape) + 0.1))


def draw_parts(draw_case, seed, orders, lengths):
    """Return parts, in which some codes are unknown, and a table for them."""
    rng = np.random.default_rng(seed)
    parts = []
    n_codes = 0
    for order in orders:
        rows = draw_case(seed + order, 1, order, lengths).rows
        places = np.where(rng.random(rows.n_codes) < 0.1, -1, n_codes + np.arange(rows.n_codes))
        parts.append((rows, places.astype(np.int32)))
        n_codes += rows.n_codes
    lifts = random_matrix(rng, (n_codes, 9), 0.4)
    return parts, SparseTable(Rows.from_sparse(lifts), rng.random(9) + 0.01, **PASSES)


@pytest.mark.parametrize("orders", [(2,), (3,), (4,), (2, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_assignment(draw_case, seed, orders):
    lengths = [0, 1, 2, 3, 0, 9, 40]
    parts, table = draw_parts(draw_case, seed, orders, lengths)
    lifts = table.lifts.matrix.toarray()
    expected = []
    for p in range(len(lengths)):
        cells = [
            (places[rows.offsets + rows.codes[j]], rows.counts[j])
            for rows, places in parts
            for j in range(rows.indptr[p], rows.indptr[p + 1])
        ]
        expected.append(twins.assign(cells, lifts, table.priors, **PASSES))
    loadings, by_entry = map(np.array, zip(*expected, strict=True))
    shown = kernels.sparse_loadings(parts, table, 7, 1).matrix
    assert shown.has_sorted_indices
    assert_allclose(shown.toarray(), loadings[:, :7], atol=1e-11)
    assert_allclose(kernels.entry_events(parts, table, 1), by_entry.sum(axis=0)[lifts > 0], 1e-11)


@pytest.mark.parametrize("shape", [(0, 3), (5, 1), (200, 30)])
def test_products(shape):
    rng = np.random.default_rng(0)
    matrix = random_matrix(rng, shape, 0.3)
    other = random_matrix(rng, (shape[0], 4), 0.5)
    rows = Rows.from_sparse(matrix)
    dense = matrix.toarray()
    by_code = rng.normal(size=shape[1])
    by_row = rng.normal(size=shape[0])
    assert_allclose(kernels.matvec(rows, by_code, 2), dense @ by_code)
    assert_allclose(kernels.rmatvec(rows, by_row, 2), by_row @ dense)
    assert_allclose(kernels.rmatvec(rows, by_row, 2, is_squared=True), by_row @ dense**2)
    assert_allclose(kernels.mirror(kernels.gram(rows, by_row, 3)), dense.T * by_row @ dense)

    pattern = random_matrix(rng, (shape[1], 4), 0.6)
    sampled = kernels.sampled_gram(
        Rows.from_sparse(pattern), rows, Rows.from_sparse(other), by_row, 2
    )
    assert_allclose(sampled, (dense.T * by_row @ other.toarray())[pattern.nonzero()])
    left = rng.random((shape[1], 5))
    right = rng.random((4, 5))
    sampled = kernels.sampled_product(Rows.from_sparse(pattern), left, right, 2)
    assert_allclose(sampled, (left @ right.T)[pattern.nonzero()])

    stripe = range(shape[1] // 3, shape[1])
    pairs = kernels.cooccurrence(
        [kernels.PairIndex.from_rows(Rows.from_sparse(half)) for half in (matrix[:9], matrix[9:])],
        stripe,
        2,
    )
    assert_allclose(pairs.matrix.toarray(), np.triu(dense.T @ dense, 1)[stripe])


@pytest.mark.parametrize("most_risk_gap", [0.5, 100])
@pytest.mark.parametrize("seed", range(4))
def test_merging(seed, most_risk_gap):
    rng = np.random.default_rng(seed)
    profiles = rng.random((16, 3)) + 1
    truth = rng.integers(4, size=16)
    lifts = (truth == truth[:, None]) * rng.uniform(2, 6, (16, 16)) + (rng.random((16, 16)) < 0.2)
    excess = np.triu(lifts * (profiles @ profiles.T), 1)
    arguments = profiles, rng.normal(size=(16, 2)), rng.uniform(0.5, 2, (16, 2))
    rule = {"least_gain": 5, "least_lift": 1.5, "misfit_weight": 2, "most_risk_gap": most_risk_gap}
    rows = Rows.from_sparse(scipy.sparse.csr_array(excess + excess.T))
    clusters = kernels.merge_codes(rows, *arguments, rule)
    assert clusters.tolist() == twins.merge_codes(excess + excess.T, *arguments, **rule)
    assert 3 <= len(set(clusters)) < 14


def test_any_number_of_threads_gives_the_same_bits(draw_case):
    parts, table = draw_parts(draw_case, 0, (2, 3), [7, 30, 0, 12] * 800)
    matrix = random_matrix(np.random.default_rng(0), (3200, 40), 0.3)
    rows = Rows.from_sparse(matrix)
    weights = np.random.default_rng(1).random(3200)
    pattern = Rows.from_sparse(matrix[:40])

    def results(n_threads):
        return [
            kernels.sparse_loadings(parts, table, 9, n_threads).matrix.toarray(),
            kernels.entry_events(parts, table, n_threads),
            kernels.rmatvec(rows, weights, n_threads),
            kernels.gram(rows, weights, n_threads),
            kernels.sampled_gram(pattern, rows, rows, weights, n_threads),
            kernels.cooccurrence(
                [kernels.PairIndex.from_rows(rows)], range(40), n_threads
            ).matrix.toarray(),
        ]

    assert len(rows.bounds) > 4
    for one, several in zip(results(1), results(3), strict=True):
        assert_array_equal(one, several)
