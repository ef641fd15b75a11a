"""Frames and series as people have them: with ids, categories and missing values of every kind."""

import numpy as np
import pandas as pd
import pytest
from cohorts import demo, labelled

from tagited import CountTensor, PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, load

PLAIN, Y, VALUES = labelled()
IDS = [f"p{i:03d}" for i in range(300)]
X = CountTensor(
    PLAIN.coords, PLAIN.counts, labels=[IDS, range(250, 262), range(15)], modes=["id", "dx", "rx"]
)
TABLE = pd.DataFrame({"id": IDS, "stay": Y})
SHUFFLED = TABLE.sample(frac=1, random_state=0)
QUICK = {"n_components": 2, "max_iter": 1, "random_state": 0}


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.set_index("id"),
        lambda table: table.set_index("id").stay,
        lambda table: {"stay": table.set_index("id").stay},
        lambda table: table.set_index("id").stay.rename_axis("mrn"),
        lambda table: table.set_index("id").rename_axis(None),
        lambda table: table.set_index(["id", table.index]).stay,
        lambda table: table.rename(columns={"id": "ID"}),
    ],
)
def test_labels_are_joined_by_their_ids_which_are_no_task(form):
    model = TaGiTeDClassifier(guidance=0, **QUICK)
    expected = model.fit(X, Y).coef_
    assert model.fit(X, form(SHUFFLED)).classes_.tolist() == [0, 1]
    np.testing.assert_array_equal(model.coef_, expected)
    general = TaGiTeD(tasks={"stay": "log"}, guidance=0, **QUICK)
    np.testing.assert_array_equal(general.fit(X, form(SHUFFLED)).coef_, expected)


def test_scoring_joins_by_id_too():
    model = TaGiTeDRegressor(guidance=0, **QUICK).fit(X, Y)
    stays = SHUFFLED.set_index("id").stay
    assert model.score(X, stays, sample_weight=stays + 1) == model.score(X, Y, Y + 1)
    with pytest.raises(ValueError, match="no label for some 'id'"):
        model.score(X, stays[1:])


def test_side_frames_and_series_join_by_id():
    for frame in (SHUFFLED, SHUFFLED.set_index("id")):
        np.testing.assert_array_equal(X.with_side(frame).side.events, Y)
    np.testing.assert_array_equal(X.with_covariates(frame.stay).covariates["stay"], Y)


def test_joins_that_cannot_be_right_are_refused():
    strangers = TABLE.assign(id=range(300))
    for join in (X.with_side, X.with_covariates):
        with pytest.raises(ValueError, match="shares no patient"):
            join(strangers)
    with pytest.raises(ValueError, match="no labels"):
        PLAIN[200:].with_covariates({"patient": range(300), "v": range(300)})


def test_a_wide_frame_with_numbers_for_codes_is_matched_by_them():
    wide = pd.DataFrame(X.code_totals()[:, :12].toarray(), columns=X.labels[1])
    model = PoissonCP(**QUICK).fit(wide)
    np.testing.assert_array_equal(model.transform(wide.iloc[:, ::-1]), model.transform(wide))


@pytest.mark.parametrize("dtype", [int, float, object, "category"])
def test_a_code_is_the_same_in_any_column_type(dtype):
    model = PoissonCP(**QUICK).fit(X)
    frame = pd.DataFrame({"id": "a", "dx": pd.Series([250.0, 261.0]).astype(dtype), "rx": 3})
    assert model.known_events(CountTensor.from_frame(frame, X.modes)).tolist() == [2]
    codes = model.phenotypes(pd.Series({250.0: "diabetes"}), top=12)[0].codes["dx"]
    assert [code.code for code in codes if code.description == "diabetes"] == [250]


def test_swapped_modes_are_refused_whatever_the_id_is_called():
    swapped = CountTensor(X.coords, X.counts, labels=X.labels, modes=["person", "rx", "dx"])
    with pytest.raises(ValueError, match="in the order"):
        PoissonCP(**QUICK).fit(X).transform(swapped)


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None, 3], "Int64"),
        np.ma.masked_equal([1, -1, 3], -1),
        [1, pd.NA, 3],
        [1, None, 3],
    ],
)
def test_every_kind_of_missing_value(column):
    np.testing.assert_array_equal(
        X[:3].with_covariates({"v": column}).covariates["v"], [1, np.nan, 3]
    )


def covariate_names(table):
    model = TaGiTeDRegressor(guidance=0, **QUICK).fit(X.with_covariates(table), VALUES)
    return [name for covariate in model.model_.head.covariates for name in covariate.columns]


def test_numbered_categories_are_categories_and_a_rare_flag_is_withheld():
    table = pd.DataFrame({"race": pd.Categorical([1, 9, None] * 100), "rare": np.arange(300) < 10})
    assert covariate_names(table.assign(common=Y)) == ["race=1", "race=9", "race missing", "common"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["<5", *(str(i % 25) for i in range(299))], "'<5' is not a number.*set `text`"),
        (IDS, "no 11 patients share"),
    ],
)
def test_text_that_is_no_category_is_refused(column, message):
    with pytest.raises(ValueError, match=message):
        covariate_names({"v": column})


def test_a_recoded_covariate_is_refused():
    model = TaGiTeDRegressor(guidance=0, **QUICK).fit(
        X.with_covariates({"sex": ["F", "M"] * 150}), Y
    )
    with pytest.raises(ValueError, match="held text in training"):
        model.predict(X.with_covariates({"sex": Y}))


def test_pandas_values_among_the_parameters_are_saved(tmp_path):
    model = PoissonCP(seeds={"s": pd.Series([250])}, **QUICK).fit(X)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").seeds == {"s": [250]}


@pytest.mark.parametrize("has_id_column", [True, False])
def test_weights_without_ids_follow_the_rows_of_a_mapping(has_id_column):
    X = demo(400).X
    y = demo(400).y_binary
    weights = np.random.default_rng(0).uniform(0.1, 5, 400)
    order = np.random.default_rng(1).permutation(400)
    if has_id_column:
        shuffled = {"patient": X.ids[order], "stay": y[order]}
    else:
        shuffled = {"stay": pd.Series(y[order], X.ids[order])}
    expected = TaGiTeDClassifier().fit(X, y, sample_weight=weights)
    model = TaGiTeDClassifier().fit(X, shuffled, sample_weight=weights[order])
    np.testing.assert_allclose(model.coef_, expected.coef_)


def test_a_frame_with_default_column_names_keeps_its_ids(tmp_path):
    rng = np.random.default_rng(0)
    y = pd.Series(rng.integers(0, 2, 300), [f"p{i}" for i in range(300)])
    counts = pd.DataFrame(rng.poisson(1, (300, 6)), y.index)
    counts[0] = 3 * y
    model = TaGiTeDClassifier(min_weight=np.array(0.02))
    model.fit(counts, y.sample(frac=1, random_state=0)).save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    for X in (counts, counts.to_numpy(), counts.reset_index(drop=True)):
        assert loaded.score(X, y.to_numpy()) == 1

    by_position = TaGiTeDClassifier().fit(counts.to_numpy(), y.to_numpy())
    assert by_position.score(counts, y) == 1
