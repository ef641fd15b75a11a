"""Labels on a code mode, and the loadings of its codes."""

import numpy as np
import pandas as pd
import pytest
from cohorts import demo, labelled
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tagited import CountTensor, PoissonCP, TaGiTeDRegressor


@pytest.mark.parametrize("index_is_named", [True, False])
@pytest.mark.parametrize("n_lacking", [0, 5])
def test_labels_are_joined_to_the_codes_by_their_index(index_is_named, n_lacking):
    X = demo(400).X
    values = np.log1p(np.bincount(X.coords[:, 1], minlength=X.shape[1]))
    index = pd.Index(X.labels[1], name=X.modes[1] if index_is_named else None)
    shuffled = pd.Series(values, index).iloc[n_lacking:].sample(frac=1, random_state=0)
    estimator = TaGiTeDRegressor(4, mode=1, guidance=0, random_state=0)
    by_index = clone(estimator).fit(X, shuffled)
    by_position = clone(estimator).fit(X, values, labeled=np.arange(len(values)) >= n_lacking)
    assert np.corrcoef(by_index.predict(X), values)[0, 1] > 0.5
    assert_array_equal(by_index.predict(X), by_position.predict(X))


@pytest.mark.filterwarnings("ignore::tagited.UnknownCodesWarning")
@pytest.mark.parametrize("estimator", [PoissonCP(3), TaGiTeDRegressor(3)], ids=["dense", "sparse"])
def test_a_new_code_without_a_label_gets_the_loadings_of_a_known_code_that_it_copies(estimator):
    X = labelled()[0]
    y = labelled()[2]
    n_known = X.shape[1]
    copied = np.bincount(X.coords[:, 1]).argmax()
    is_copied = X.coords[:, 1] == copied
    copies = X.coords[is_copied]
    copies[:, 1] = n_known
    wider = CountTensor(
        np.r_[X.coords, copies],
        np.r_[X.counts, X.counts[is_copied]],
        (len(X), n_known + 2, X.shape[2]),
    )
    model = clone(estimator).fit(X, y)
    expected = model.transform(X, mode=1)
    loadings = model.transform(wider, mode=1)
    assert expected[copied].sum() > 0
    assert_allclose(loadings[:n_known], expected)
    assert_allclose(loadings[n_known], expected[copied])
    assert not loadings[n_known + 1].any()
