import zipfile
from pathlib import Path

import numpy as np
import pytest
from cohorts import labelled
from sklearn.base import clone

from tagited import CountTensor, PoissonCP, TaGiTeD, TaGiTeDClassifier, TaGiTeDRegressor, Task, load

PLAIN, Y, VALUES = labelled()
IDS = [f"secret{i:03d}" for i in range(len(PLAIN))]
LABELS = [IDS, [f"d{i}" for i in range(12)], np.arange(100, 115)]
NAMED = CountTensor(PLAIN.coords, PLAIN.counts, labels=LABELS, modes=["id", "diagnosis", "drug"])
RICH = NAMED.with_covariates(
    {"age": VALUES**2, "note": [*IDS[:100], *["none"] * 200], "sex": ["F", "M"] * 150}
).with_side(np.arange(1200).reshape(300, 4) % 3)
QUICK = {"n_components": 4, "max_iter": 2, "random_state": 0}
TASKS = {"stay": Task("hinge", class_weights={0: 1, 1: 2}), "cost": "quadratic", "d": Task(mode=1)}
OUTCOMES = {"stay": Y, "cost": VALUES, "d": ["a", "b", "c"] * 4}
CASES = {
    "started": (PoissonCP(init=[np.ones((n, 4)) for n in PLAIN.shape], **QUICK), NAMED, None),
    "unlabelled": (TaGiTeDRegressor(dtype=np.float32, **QUICK), PLAIN, VALUES),
    "classes": (TaGiTeDClassifier(**QUICK), NAMED, np.array(["no", "yes"])[Y]),
    "everything": (
        TaGiTeD(tasks=TASKS, guidance=1, min_weight=0.02, seeds={"s": ["d1"]}, **QUICK),
        RICH,
        OUTCOMES,
    ),
}


@pytest.fixture(params=CASES, scope="module")
def saved(request, tmp_path_factory):
    model, X, y = CASES[request.param]
    model = clone(model).fit(X, y)
    path = tmp_path_factory.mktemp("saved") / "model"
    model.metadata_["mine"] = {"a": [1, "é"]}
    model.save(path)
    return model, X, path


def test_a_loaded_model_is_whole(saved):
    model, X, path = saved
    loaded = load(path)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - {"init", "dtype", "_training_loadings", "model_"}:
        np.testing.assert_equal(vars(loaded)[name], vars(model)[name], err_msg=name)
    np.testing.assert_equal(loaded.code_factors_, model.code_factors_)
    assert list(map(str, loaded.phenotypes())) == list(map(str, model.phenotypes()))
    for method in {"transform", "predict", "decision_function"} & set(dir(model)):
        np.testing.assert_equal(getattr(loaded, method)(X), getattr(model, method)(X))


def test_the_file_holds_no_patient(saved):
    _, X, path = saved
    with zipfile.ZipFile(path) as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
    with np.load(path, allow_pickle=False) as arrays:
        assert all(len(X) not in array.shape for array in arrays.values())
    assert load(path).init is None


def test_balanced_weights_do_not_reveal_a_small_class(tmp_path):
    model = TaGiTeDClassifier(class_weights="balanced", **QUICK).fit(PLAIN, np.arange(300) < 7)
    model.save(tmp_path / "model")
    with np.load(tmp_path / "model") as arrays:
        assert str(300 / 14)[:6].encode() not in arrays["header"].tobytes()


def test_a_failed_save_keeps_the_earlier_file(saved, monkeypatch):
    model, _, path = saved
    before = path.read_bytes()

    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_format_1_still_opens():
    """The file is the case "everything", as the first release saved it."""
    model = load(Path(__file__).with_name("format_1.npz"))
    np.testing.assert_allclose(model.predict(RICH[:3])["cost"], model.metadata_["cost"], atol=1e-3)
    assert model.tasks == TASKS


def test_format_2_still_opens():
    """The file is that release's default, with repeats="once", a time to event and a cost."""
    model = load(Path(__file__).with_name("format_2.npz"))
    np.testing.assert_allclose(model.predict(RICH[:3])["cost"], model.metadata_["cost"], rtol=1e-9)
    np.testing.assert_allclose(model.predict_risk(RICH[:3])[:, 0], model.metadata_["risk"], 1e-9)
    assert [each.effects["cost"] for each in model.phenotypes()] == model.metadata_["effects"]
    assert model.factors_[1].all()


def test_format_1_without_a_side_matrix_scores_as_the_release_that_wrote_it_did():
    events = {"id": ["a", "a", "b"], "dx": ["D1", "D6", "D17"], "rx": ["M2", "M5", "M13"]}
    X = CountTensor.from_frame(events, ["id", "dx", "rx"])
    X = X.with_covariates({"age": [50, 65], "sex": ["f", "m"]})
    unsupervised = load(Path(__file__).with_name("format_1_unsupervised.npz"))
    np.testing.assert_allclose(unsupervised.transform(X), [[0, 1, 1, 0], [1, 0, 0, 0]], atol=1e-6)
    hinge = load(Path(__file__).with_name("format_1_hinge.npz"))
    np.testing.assert_allclose(hinge.decision_function(X), [-0.837285484064, -1.475185963445])
