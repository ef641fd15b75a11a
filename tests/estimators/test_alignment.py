"""Rows that do not line up: pandas indices that hold ids or row numbers, and repeated patients."""

import numpy as np
import pandas as pd
import pytest
from cohorts import labelled
from numpy.testing import assert_array_equal
from sklearn import config_context

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier
from tagited.evaluation import evaluate
from tagited.report import _accuracy, build_report

PLAIN, Y, VALUES = labelled()
X = CountTensor(PLAIN.coords, PLAIN.counts, labels=[range(1, 301), range(12), range(15)])
QUICK = {"n_components": 2, "max_iter": 1, "guidance": 0, "random_state": 0}
BY_ID = pd.Series(VALUES, range(1, 301)).sample(frac=1, random_state=0)


def covariate(tensor, series):
    return tensor.with_covariates(series.rename("v")).covariates["v"]


@pytest.mark.parametrize("name", [None, "mrn", "patient"])
def test_an_index_of_ids_joins_under_any_name(name):
    series = BY_ID.rename_axis(name)
    assert_array_equal(covariate(X, series), VALUES)
    assert_array_equal(covariate(X[100:], series), VALUES[100:])
    assert_array_equal(covariate(X, series.drop(1)), [np.nan, *VALUES[1:]])
    assert_array_equal(X.with_side((series > 1).astype(int).to_frame("c")).side.events, VALUES > 1)


def test_row_numbers_are_never_ids():
    resorted = pd.DataFrame({"id": BY_ID.index, "v": BY_ID.to_numpy()}).sort_values("id").v
    for series in (pd.Series(VALUES), resorted):
        assert_array_equal(covariate(X, series), VALUES)
        assert_array_equal(covariate(X[200:], series.iloc[200:]), VALUES[200:])
    from_zero = CountTensor(PLAIN.coords, PLAIN.counts, labels=[range(299, -1, -1), *X.labels[1:]])
    assert_array_equal(covariate(from_zero, pd.Series(VALUES)), VALUES)


def test_a_mask_and_the_evaluation_join_by_id_too():
    y = np.median(VALUES) < BY_ID
    model = TaGiTeDClassifier(**QUICK).fit(X, y, labeled=(BY_ID < 3).iloc[::-1])
    assert_array_equal(model.coef_, TaGiTeDClassifier(**QUICK).fit(X, Y, VALUES < 3).coef_)
    options = {"ranks": [2], "n_folds": 2, "methods": ["Vec+FS"], "n_resamples": 5}
    with config_context(transform_output="pandas"):
        assert evaluate(X, BY_ID, **options).scores == evaluate(X, VALUES, **options).scores


def test_a_patient_in_several_rows_is_on_one_side_of_every_split(monkeypatch):
    twice = X[np.tile(np.arange(300), 2)]
    seen = []
    fit = _accuracy.fit_model
    model = TaGiTeDClassifier(**QUICK).fit(twice, np.tile(Y, 2))
    monkeypatch.setattr(
        _accuracy, "fit_model", lambda *a: seen.append(a[0].blocks[0].tensor.ids) or fit(*a)
    )
    build_report(model, twice, np.tile(Y, 2))
    assert np.unique(seen[0], return_counts=True)[1].tolist() == [2] * 225
    parts = evaluate(twice, np.tile(VALUES, 2), ranks=[2], n_folds=2, methods=["Vec+FS"]).split
    assert [len(set(twice.ids[rows])) for rows in parts] == [150, 105, 45]


def test_pandas_output_keeps_the_ids_of_any_mode(tmp_path):
    model = TaGiTeDClassifier(**QUICK).set_output(transform="pandas").fit(X, Y)
    assert model.transform(X[5:]).index.tolist() == list(range(6, 301))
    build_report(model, X, Y).write_loadings(tmp_path / "loadings.csv")
    written = pd.read_csv(tmp_path / "loadings.csv", index_col=[0, 1]).events.unstack(fill_value=0)
    np.testing.assert_allclose(written[model.phenotype_names_], model.transform(X), rtol=1e-5)
    wide = pd.DataFrame(X.code_totals().toarray(), index=range(7, 307)).add_prefix("c")
    model = PoissonCP(2, max_iter=1).set_output(transform="pandas").fit(wide)
    assert model.transform(wide).index.equals(wide.index)
    assert model.transform(wide, mode=1).index.tolist() == wide.columns.tolist()


def test_an_index_that_could_be_ids_or_row_numbers_is_refused():
    from_zero = CountTensor(PLAIN.coords, PLAIN.counts, labels=[range(300), *X.labels[1:]])
    sparse = CountTensor(PLAIN.coords, PLAIN.counts, labels=[range(1000, 1900, 3), *X.labels[1:]])
    for tensor, index in ((from_zero, BY_ID.index - 1), (sparse, range(1003, 1903, 3))):
        with pytest.raises(ValueError, match="ids or row numbers"):
            covariate(tensor, pd.Series(VALUES, np.r_[index[1:], index[0]]))


def test_labels_that_a_splitter_took_by_position_are_refused():
    y = (BY_ID > 1).rename_axis("patient")
    with pytest.raises(ValueError, match="split by position"):
        TaGiTeDClassifier(**QUICK).fit(X[:200], y.iloc[:200])


def test_one_class_in_two_letter_cases_is_refused():
    with pytest.raises(ValueError, match="'yes' in several letter cases"):
        TaGiTeDClassifier(**QUICK).fit(X, ["yes", "Yes", "no"] * 100)


@pytest.mark.parametrize("n_patients", [5, 300])
@pytest.mark.parametrize(
    "index", [[f"MRN-{n}" for n in range(300)], pd.RangeIndex(700, 1000, name="mrn")]
)
def test_an_index_of_other_ids_is_never_taken_by_position(n_patients, index):
    series = pd.Series(VALUES, index, name="v")[:n_patients]
    tensor = X[:n_patients]
    for use in (
        lambda: tensor.with_covariates(series),
        lambda: tensor.with_side(series.abs().to_frame()),
        lambda: TaGiTeDClassifier(**QUICK).fit(tensor, series > 1),
        lambda: TaGiTeDClassifier(**QUICK).fit(tensor, Y[:n_patients], sample_weight=series.abs()),
    ):
        with pytest.raises(ValueError, match=r"shares no id.*reset_index"):
            use()


def test_a_splitters_row_numbers_go_by_position_among_ids_with_gaps():
    ids = np.sort(np.random.default_rng(0).choice(np.arange(1, 400), 300, replace=False))
    tensor = CountTensor(PLAIN.coords, PLAIN.counts, labels=[ids, *X.labels[1:]])
    rows = np.random.default_rng(1).permutation(300)[:200]
    assert_array_equal(covariate(tensor[rows], pd.Series(VALUES).iloc[rows]), VALUES[rows])
    with pytest.raises(ValueError, match="ids or row numbers"):
        covariate(tensor, pd.Series(VALUES, [*ids[1:], 500]))
