"""A large cohort is fitted in blocks, which must change nothing but the rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tagited import PoissonCP, TaGiTeDClassifier
from tagited._blocks import Local
from tagited._solvers import Records
from tagited._solvers.core import records
from tagited.datasets import demo_cohort


def use_small_blocks(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_NONZEROS", 1500)
    monkeypatch.setattr(records, "DENSE_BLOCK_FACTOR", 1)
    monkeypatch.setattr(records, "BLOCK_NONZEROS_PER_CODE", 0)


@pytest.mark.parametrize("kind", [PoissonCP, TaGiTeDClassifier])
def test_blocks_give_the_same_model(kind, monkeypatch):
    demo, model = demo_cohort(1500), kind(5, random_state=0, dtype=np.float64)
    whole = model.fit(demo.X, demo.y_binary).factors_, getattr(model, "coef_", 0)
    use_small_blocks(monkeypatch)
    assert len(records.in_blocks(Local(Records(demo.X, {})), PoissonCP()._settings()).blocks) > 2
    model.fit(demo.X, demo.y_binary)
    for ours, expected in zip(model.factors_, whole[0], strict=True):
        assert_allclose(ours, expected, atol=1e-8)
    assert_allclose(getattr(model, "coef_", 0), whole[1], atol=1e-6)


def test_a_person_stays_in_one_block_and_no_entry_is_copied(monkeypatch):
    use_small_blocks(monkeypatch)
    rows = np.arange(1500).reshape(-1, 50).repeat(2, axis=0).ravel()
    X = demo_cohort(1500).X[rows]
    blocks = records.in_blocks(
        Local(Records(X, {"y": rows}, rows * 2.0)), PoissonCP()._settings()
    ).blocks
    assert len(blocks) > 2
    assert sum(len(set(block.tensor.ids)) for block in blocks) == 1500
    assert np.concatenate([block.outcomes["y"] for block in blocks]).tolist() == rows.tolist()
    assert all(np.shares_memory(block.tensor.counts, X.counts) for block in blocks)
