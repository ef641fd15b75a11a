import numpy as np
import pytest
from cohorts import labelled

from tagited import CountTensor, PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor

X, Y, VALUES = labelled()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components must be a whole number from 1"),
        ({"n_components": 2.5}, "n_components must be a whole number"),
        ({"n_components": 10**6}, "from 1 to 10,000"),
        ({"solver": "als"}, "solver must be one of"),
        ({"loss": "quadratic"}, "loss must be one of"),
        ({"method": "paper"}, "method must be one of"),
        ({"guidance": -1}, "guidance"),
        ({"guidance": np.nan}, "guidance"),
        ({"tol": "small"}, "tol must be a number"),
        ({"max_iter": 0}, "max_iter"),
        ({"dtype": np.int32}, "dtype must be one of"),
        ({"n_threads": 0}, "n_threads"),
        ({"mode": "procedure"}, "no mode 'procedure'"),
        ({"init": [np.ones((3, 10))] * 3}, r"init\[0\] has shape \(3, 10\), not \(300, 10\)"),
        ({"init": [-np.ones((n, 10)) for n in X.shape]}, r"init\[0\] has a negative"),
        ({"init": "random"}, "one per mode"),
        ({"min_weight": [0.1] * 3}, "one for each of 2 code modes"),
        ({"min_weight": 0.1, "solver": "mu"}, 'need solver="auto"'),
        ({"seeds": {"a": ["x"]}}, "'x' is not in the tensor"),
        ({"seeds": {"a": [1]}}, r"give it as \(mode, code\)"),
        ({"class_weights": {"yes": 2}}, "names 'yes'"),
    ],
)
def test_bad_parameters(settings, message):
    with pytest.raises(ValueError, match=message):
        TaGiTeDClassifier(**settings).fit(X, Y)


@pytest.mark.parametrize(
    ("model", "y", "labeled", "message"),
    [
        (TaGiTeDClassifier(), Y * 0, None, "only one class, 0"),
        (TaGiTeDClassifier(), Y, Y == 1, "only one class, 1"),
        (TaGiTeDClassifier(), Y, Y > 1, "no labels"),
        (TaGiTeDClassifier(), Y, Y, "True or False"),
        (TaGiTeDClassifier(), Y, Y[1:] == 1, "299 rows"),
        (TaGiTeDClassifier(), Y[1:], None, "299 labels, but X has 300"),
        (TaGiTeDClassifier(), VALUES, None, "continuous"),
        (TaGiTeDClassifier(), np.arange(300), None, "300 classes"),
        (TaGiTeDRegressor(), np.r_[0, np.nan, VALUES[2:]], None, "row 1.*labeled=mask"),
        (TaGiTeDRegressor(), np.r_[0, np.inf, VALUES[2:]], None, "infinity, in row 1"),
        (TaGiTeDRegressor(), ["high"] * 300, None, "the text 'high'"),
        (TaGiTeD(), Y, None, "tasks must map"),
        (
            TaGiTeD(tasks={"stay": "log"}),
            {"cost": VALUES},
            None,
            r"no column for the tasks \['stay",
        ),
    ],
)
def test_bad_labels(model, y, labeled, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, labeled)


def test_no_events():
    with pytest.raises(ValueError, match="no events"):
        PoissonCP().fit(np.zeros((3, 4, 5)))


def test_rank_times_mode_size_is_limited():
    with pytest.raises(ValueError, match="2,000,000,000 codes times rank 10 is above the limit"):
        PoissonCP().fit(CountTensor([[0, 0]], [1], (1, 2 * 10**9)))
    with pytest.raises(ValueError, match="2,000,000 patients times rank 2,000 is above the limit"):
        PoissonCP(2000).fit(CountTensor([[0, 0]], [1], (2 * 10**6, 1)))


def test_new_tensors_must_fit_the_model():
    named = CountTensor(X.coords, X.counts, X.shape, modes=["id", "diagnosis", "medicine"])
    model = PoissonCP(2, max_iter=1).fit(named)
    swapped = CountTensor(X.coords, X.counts, X.shape, modes=["id", "medicine", "diagnosis"])
    for tensor, message in [
        (np.ones((2, 12)), "X has 2 modes"),
        (np.ones((2, 12, 16)), "16 features.*expecting 15.*'medicine'"),
        (swapped, "in the order"),
        (X.with_side(np.ones((300, 2))), "side matrix"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.transform(tensor)
