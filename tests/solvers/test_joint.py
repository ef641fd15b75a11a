import numpy as np
import pytest
from cohorts import labelled
from sklearn.metrics import roc_auc_score

from tagited import PoissonCP, TaGiTeD, TaGiTeDClassifier
from tagited._solvers import Settings
from tagited._solvers.paper import joint
from tagited.datasets import planted_cohort

TASKS = {
    "log": {"class": "log"},
    "hinge": {"class": "hinge"},
    "quadratic": {"value": "quadratic"},
    "mixed": {"class": "hinge", "value": "quadratic"},
}


@pytest.mark.parametrize("solver", ["auto", "mu"])
@pytest.mark.parametrize("guidance", [1e-3, 1, 1e4])
@pytest.mark.parametrize("tasks", TASKS)
def test_every_proposed_step_lowers_the_objective(tasks, guidance, solver, monkeypatch):
    """A step that rises would be refused, and would leave the objective as it was."""
    sweeps = []
    measure_objective = joint.measure_objective
    monkeypatch.setattr(
        joint, "measure_objective", lambda *a: sweeps.append(a[1]) or measure_objective(*a)
    )
    monkeypatch.setattr(Settings, "least_gain", -np.inf)
    X, classes, values = labelled()
    settings = {"solver": solver, "max_iter": 8, "max_inner_iter": 3, "random_state": 0}
    model = TaGiTeD(4, tasks=TASKS[tasks], method="joint", guidance=guidance, **settings)
    model.fit(X, {"class": classes, "value": values}, labeled=np.arange(len(X)) % 4 > 0)
    assert len(sweeps) == len(model.objective_history_) == 8
    assert (np.diff(model.objective_history_) < 0).all()
    assert all((state.shards.blocks[0].loadings > 0).all() for state in sweeps)
    assert all((factor >= 0).all() for factor in model.factors_)


def test_the_predicting_head_cannot_use_what_the_rows_memorised():
    X, classes, _ = labelled()
    shuffled = np.random.default_rng(0).permutation(classes)
    settings = {"method": "joint", "guidance": 100, "max_iter": 20, "random_state": 0}
    model = TaGiTeDClassifier(4, **settings).fit(X, shuffled)
    label_term = model.history_[-1].objective - model.history_[-1].poisson
    assert label_term < 0.1 * 100 * np.log(2)
    assert roc_auc_score(shuffled, model.decision_function(X)) < 0.7


def test_a_strength_means_the_same_at_any_cohort_size():
    """The label term's share of the objective stays put when every patient is there twice."""
    cohort = planted_cohort(500)
    start = [np.empty((0, 10)), *PoissonCP().fit(cohort.X).factors_[1:]]
    model = TaGiTeDClassifier(method="joint", guidance=0.3, init=start, max_iter=2)
    twice = np.tile(np.arange(500), 2)
    ends = [model.fit(cohort.X[r], cohort.y_binary[r]).history_[-1] for r in (twice[:500], twice)]
    assert ends[0].poisson == pytest.approx(ends[1].poisson, abs=0.005)
