"""Legal but unusual tensors and tables, which must be read rightly or else refused."""

import numpy as np
import pandas as pd
import pytest
from cohorts import labelled
from numpy.testing import assert_array_equal

from tagited import CountTensor, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, TaGiTeDSurvival, Task
from tagited.io import Flags, TableError, read_events

PLAIN, Y, VALUES = labelled()
IDS = np.arange(1, 301)
X = CountTensor(PLAIN.coords, PLAIN.counts, labels=[IDS, range(12), range(15)])
QUICK = {"n_components": 2, "guidance": 0}
SIDE = pd.DataFrame(np.random.default_rng(0).poisson(1, (300, 2)), columns=["scan", "stay"])


def read_outcome(values, **options):
    ids = list(range(len(values)))
    cohort = read_events({"id": ids, "dx": ["a"] * len(ids)}, ["id", "dx"])
    return cohort.with_labels({"id": ids, "y": values}, ["y"], **options).targets["y"]


def test_a_tensor_does_not_change_with_the_callers_coordinates():
    coords = np.array([[0, 1], [1, 0]], np.int32).T
    tensor = CountTensor(coords, [1, 2])
    coords[:] = 99
    assert tensor.coords.tolist() == [[0, 1], [1, 0]]


def test_rows_of_an_unlabelled_tensor_with_a_labelled_side_can_be_fitted():
    selected = PLAIN.with_side(SIDE)[:200]
    direct = PLAIN[:200].with_side(SIDE[:200])
    assert_array_equal(
        TaGiTeDClassifier(**QUICK).fit(selected, Y[:200]).coef_,
        TaGiTeDClassifier(**QUICK).fit(direct, Y[:200]).coef_,
    )


def test_a_replaced_part_keeps_its_place():
    drugs = CountTensor([[0, 0]], [1], (300, 1), modes=["patient", "drug"])
    tensor = X.with_side(SIDE).with_side(drugs)
    replaced = tensor.with_side(2 * SIDE)
    assert replaced.all_modes == tensor.all_modes
    assert_array_equal(replaced.side.events, 2 * tensor.side.events)


def test_reindex_refuses_a_patient_with_several_rows():
    with pytest.raises(ValueError, match="several rows for one id"):
        X[[0, 0, 1]].reindex([1, 2])


def test_an_outcome_is_refused_among_the_columns_of_a_side_frame():
    with pytest.raises(TableError, match="columns of side, but 'stay' is"):
        TaGiTeDClassifier(**QUICK).fit(X.with_side(SIDE), pd.Series(Y, name="stay"))


@pytest.mark.parametrize("as_mapping", [False, True])
def test_weights_and_a_mask_from_the_frame_of_labels_follow_its_column_of_ids(as_mapping):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.1, 3, 300)
    is_labelled = rng.random(300) < 0.8
    frame = pd.DataFrame({"patient": IDS, "y": Y, "weight": weights, "known": is_labelled})
    frame = frame[IDS % 7 > 0]  # which leaves row numbers that look like ids
    y = dict(frame[["patient", "y"]]) if as_mapping else frame[["patient", "y"]]
    by_series = TaGiTeDClassifier(**QUICK).fit(X, y, frame.known, frame.weight)
    by_arrays = TaGiTeDClassifier(**QUICK).fit(
        X, y, frame.known.to_numpy(), frame.weight.to_numpy()
    )
    assert_array_equal(by_series.coef_, by_arrays.coef_)


def test_one_weight_serves_labels_that_lack_some_patients():
    y = pd.DataFrame({"patient": IDS, "y": Y})[:250]
    np.testing.assert_allclose(
        TaGiTeDClassifier(**QUICK).fit(X, y, sample_weight=2).coef_,
        TaGiTeDClassifier(**QUICK).fit(X, y).coef_,
    )


def test_score_finds_several_outcomes_by_name():
    y = pd.DataFrame({"a": VALUES, "b": 100 - VALUES})
    model = TaGiTeDRegressor(**QUICK).fit(X, y)
    assert model.score(X, y[["b", "a"]]) == model.score(X, y) > 0


def test_plain_numbers_are_never_a_time_to_event():
    times = np.random.default_rng(0).uniform(1, 100, 300)
    pairs = np.rec.fromarrays([Y == 1, times], names="event,time")
    with pytest.raises(ValueError, match="age must be a structured array"):
        TaGiTeDSurvival(**QUICK).fit(X, pd.DataFrame({"event": Y, "time": times, "age": times}))
    with pytest.raises(ValueError, match="b must be a structured array"):
        TaGiTeD(tasks={"a": "survival", "b": "survival"}, **QUICK).fit(X, {"a": pairs, "b": times})


def test_the_positive_class_is_the_one_named_and_not_its_synonym():
    target = read_outcome(["F", "N", "X"] * 2, positive="N")
    assert target.positive == "N"
    assert target.values.tolist() == [0, 1, 0] * 2


def test_a_negative_whole_number_is_one_key_with_or_without_a_point():
    target = read_outcome(["-1.0", "-1", "0.0", "1.0"], kind="multiclass")
    assert target.classes == ("-1", "0", "1")
    assert target.values.tolist() == ["-1", "-1", "0", "1"]
    table = {"id": ["a", "b", "c"], "flu": ["-1", "-1.0", "0"]}
    cohort = read_events(table, {"patient": "id", "dx": Flags(["flu"], yes=-1)})
    assert cohort.X.reindex(["a", "b", "c"]).events.tolist() == [1, 1, 0]


def test_a_positive_class_that_no_patient_has_is_refused():
    model = TaGiTeD(tasks={"stay": Task("log", positive="died")})
    with pytest.raises(ValueError, match="no class 'died'"):
        model.fit(np.ones((40, 3)), {"stay": ["yes", "no"] * 20})


def test_two_unnamed_parts_cannot_be_added_at_once():
    X = CountTensor([[0, 0], [1, 1]], [1, 1])
    with pytest.raises(ValueError, match="name their modes"):
        X.with_side(X.with_side(np.ones((2, 3))))
