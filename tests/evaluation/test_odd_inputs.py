"""Legal but unusual inputs to a validation, an evaluation and a report."""

import re

import numpy as np
import pytest
from cohorts import demo

from tagited import TaGiTeDClassifier, TaGiTeDSurvival
from tagited._small_groups import format_percent
from tagited.evaluation import boosted_code_model, evaluate, validate
from tagited.evaluation._raw_codes import _measure_volume
from tagited.io import read_events
from tagited.report import build_report

X = demo(600).X
Y = demo(600).y_binary
ROWS = np.append(np.zeros(30, int), np.arange(1, 600))  # patient 0 has 30 rows
IS_FIRST_PATIENT = ROWS == 0


@pytest.fixture(scope="module")
def model():
    return TaGiTeDClassifier().fit(X, Y)


def make_times(times):
    return np.rec.fromarrays([Y.astype(bool), times], names="event,time")


def test_a_patient_with_many_rows_is_counted_once_and_never_singled_out(model):
    groups = np.where(IS_FIRST_PATIENT, "private", "ward")
    validation = validate(model, X[ROWS], Y[ROWS], groups=groups, others={"flag": IS_FIRST_PATIENT})
    assert validation.n_patients == validation.assessments[0].n_labelled == 600
    assert "private" not in str(validation)
    assert "AUC of flag" not in str(validation)


def test_one_patients_many_rows_do_not_hold_up_the_horizon():
    times = np.random.default_rng(0).uniform(1, 100, 600)
    model = TaGiTeDSurvival(horizon=500).fit(X, make_times(7 * times))
    times[0] = 600
    [assessment] = validate(model, X[ROWS], make_times(times)[ROWS]).assessments
    assert assessment.output.task.horizon == np.floor(np.sort(times)[-22])
    assert assessment.why_unmeasurable == ""


@pytest.mark.parametrize("n_copies", [3, 6, 7, 10])
def test_eleven_patients_are_enough_however_many_rows_they_have(model, n_copies):
    rows = np.append(np.flatnonzero(Y)[:11], np.flatnonzero(Y == 0)[:11]).repeat(n_copies)
    assert validate(model, X[rows], Y[rows]).assessments[0].why_unmeasurable == ""


def test_the_page_counts_a_class_by_patients(tmp_path):
    y = np.where(IS_FIRST_PATIENT, 2, Y[ROWS])
    report = build_report(TaGiTeDClassifier().fit(X[ROWS], y), X[ROWS], y)
    report.write_page(tmp_path / "page.html")
    facts = dict(
        re.findall("<dt>(.*?)</dt><dd>(.*?)<", (tmp_path / "page.html").read_text("utf-8"))
    )
    assert (facts["Patients"], facts["2"]) == ("600", "fewer than 11")
    assert report.accuracy[0].n_held_out == 150


def test_an_evaluation_needs_enough_patients_and_not_rows():
    with pytest.raises(ValueError, match="20 patients of each class, not 1"):
        evaluate(X[ROWS], IS_FIRST_PATIENT)
    with pytest.raises(ValueError, match="not 91 and 2"):
        evaluate(X[ROWS[:120]], Y[ROWS[:120]])


def test_cp_apr_ignores_the_options_of_the_supervised_models():
    options = {"ranks": [2], "n_folds": 2, "methods": ["CP-APR"], "max_iter": 300}
    y = demo(600).y_continuous
    assert evaluate(X, y, repeats="all", **options).curves == evaluate(X, y, **options).curves


def test_boosted_hazards_allow_a_weight_of_zero_for_the_latest_patient():
    times = np.random.default_rng(0).uniform(1, 100, 600)
    model = boosted_code_model("survival")
    model.fit(X, make_times(times), poissonhazards__sample_weight=1.0 * (times < times.max()))
    assert np.isfinite(model.predict(X)).all()


def test_a_share_above_zero_never_reads_as_zero():
    assert format_percent(11 / 2200) == "<1%"


def test_the_boosted_models_volume_counts_a_row_that_lacks_one_of_its_codes(tmp_path):
    (tmp_path / "events.csv").write_text("id,dx,rx\np,a,x\np,b,\n", "utf-8")
    cohort = read_events(tmp_path / "events.csv", ["id", "dx", "rx"])
    assert _measure_volume(cohort.X).tolist() == [[2, 2, 1]]  # events, diagnoses and medicines
