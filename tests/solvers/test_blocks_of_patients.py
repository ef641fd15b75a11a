"""A large cohort is fitted in blocks, which must change nothing but the rounding."""

import numpy as np
import pytest
from cohorts import similarities
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from tagited import PoissonCP, TaGiTeDClassifier
from tagited._blocks import Local
from tagited._kernels import _dispatch
from tagited._model.vocabulary import Vocabulary
from tagited._solvers import Records
from tagited._solvers.core import records
from tagited._solvers.heads.supervision import Supervision
from tagited._solvers.sparse import discovery
from tagited._solvers.sparse.training import read_training
from tagited.datasets import demo_cohort


def use_small_blocks(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_NONZEROS", 1500)
    monkeypatch.setattr(records, "DENSE_BLOCK_FACTOR", 1)
    monkeypatch.setattr(records, "BLOCK_NONZEROS_PER_CODE", 0)


@pytest.mark.parametrize("kind", [PoissonCP, TaGiTeDClassifier])
def test_blocks_give_the_same_model(kind, monkeypatch):
    demo = demo_cohort(1500)
    model = kind(5, random_state=0, dtype=np.float64)
    whole = model.fit(demo.X, demo.y_binary).factors_, getattr(model, "coef_", 0)
    use_small_blocks(monkeypatch)
    assert (
        len(records.cut_into_blocks(Local(Records(demo.X, {})), PoissonCP()._settings()).blocks) > 2
    )
    model.fit(demo.X, demo.y_binary)
    for ours, expected in zip(model.factors_, whole[0], strict=True):
        assert_allclose(ours, expected, atol=1e-8)
    assert_allclose(getattr(model, "coef_", 0), whole[1], atol=1e-6)


def test_a_person_stays_in_one_block_and_no_entry_is_copied(monkeypatch):
    use_small_blocks(monkeypatch)
    rows = np.arange(1500).reshape(-1, 50).repeat(2, axis=0).ravel()
    X = demo_cohort(1500).X[rows]
    blocks = records.cut_into_blocks(
        Local(Records(X, {"y": rows}, rows * 2.0)), PoissonCP()._settings()
    ).blocks
    assert len(blocks) > 2
    assert sum(len(set(block.tensor.ids)) for block in blocks) == 1500
    assert np.concatenate([block.outcomes["y"] for block in blocks]).tolist() == rows.tolist()
    assert all(np.shares_memory(block.tensor.counts, X.counts) for block in blocks)


def test_threads_share_out_the_blocks_and_change_no_bit(monkeypatch):
    use_small_blocks(monkeypatch)
    demo = demo_cohort(1500)
    one, three = (TaGiTeDClassifier(n_threads=n).fit(demo.X, demo.y_binary) for n in (1, 3))
    assert one.model_.factors[0].nnz
    assert_array_equal(one.coef_, three.coef_)
    assert_array_equal(np.vstack(one.factors_), np.vstack(three.factors_))


def test_a_sampled_search_finds_the_same_cards_in_any_blocks_and_order(monkeypatch):
    demo = demo_cohort(3000)
    full = TaGiTeDClassifier(guidance=0).fit(demo.X, demo.y_binary)
    monkeypatch.setattr(discovery, "SEARCH_CELLS", demo.X.nnz // 5)
    monkeypatch.setattr(discovery, "SEARCH_CELLS_PER_CODE", 0)
    sampled = TaGiTeDClassifier(guidance=0).fit(demo.X, demo.y_binary)
    assert not np.array_equal(sampled.factors_[1], full.factors_[1])
    assert similarities(sampled.factors_, full.factors_).max(axis=0).min() > 0.98

    use_small_blocks(monkeypatch)
    reversed_ = TaGiTeDClassifier(guidance=0).fit(demo.X[::-1], demo.y_binary[::-1])
    assert_allclose(reversed_.factors_[1], sampled.factors_[1], atol=1e-8)


def test_blocks_and_their_kernels_keep_within_one_limit_on_threads(monkeypatch):
    use_small_blocks(monkeypatch)
    monkeypatch.setattr(_dispatch, "NONZEROS_PER_THREAD", 1)
    demo = demo_cohort(1500)
    settings = TaGiTeDClassifier()._settings()
    with threadpool_limits(2, "openmp"):
        blocks = records.cut_into_blocks(Local(Records(demo.X, {})), settings)
        training = read_training(blocks, Vocabulary.from_tensor(demo.X), Supervision(), settings)
    assert blocks.n_threads * training.blocks.blocks[0].n_threads <= 2
