import numpy as np
import pytest

from tagited import _kernels as kernels


@pytest.mark.parametrize("rank", [1, 7, 50])
@pytest.mark.parametrize("edges", [[0, 3], [0, 64, 65, 3000, 3001]])
def test_table_steps_match_numpy_at_any_thread_count(rank, edges):
    first, second = np.random.default_rng(rank).random((2, edges[-1], rank + 1))[:, :, :rank]
    parts = np.split(np.maximum(1.9 * first - 0.9 * second, first / 2), edges[1:-1])
    ours = [
        kernels.add_and_normalise(first, second, np.array(edges), n, (1.9, -0.9), 0.5)
        for n in (1, 3)
    ]
    np.testing.assert_allclose(ours[0], np.vstack([part / part.sum(axis=0) for part in parts]))
    np.testing.assert_array_equal(*ours)

    ours = [kernels.divergence(first, second, n) for n in (1, 3)]
    np.testing.assert_allclose(ours[0], ((first - second) ** 2 / (first + second)).sum(axis=0))
    np.testing.assert_array_equal(*ours)
