"""A damaged model file gives a clear error or a model that works, and never a crash."""

import copy
import io
import json
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest

from tagited import CountTensor, TaGiTeD, UnknownCodesWarning, load

ODD_VALUES = [None, True, -1, 0, 2, 10**30, 0.5, float("nan"), "", "x", [], [[1], "a"], {}]
ARRAY_DAMAGE = {
    "negative": lambda a: -a - 1,
    "NaN": lambda a: a * np.nan,
    "infinite": lambda a: np.full_like(a, np.inf),
    "huge": lambda a: a * 1e99,
    "zero": lambda a: a * 0,
    "short": lambda a: a[:-1],
    "long": lambda a: np.concatenate([a, 0 * a]),
    "empty": lambda a: a[:0],
    "transposed": lambda a: a.T,
    "by column": np.asfortranarray,
    "nested": lambda a: a[None],
    "float32": lambda a: a.astype(np.float32),
    "swapped bytes": lambda a: a.astype(">f8"),
    "text": lambda a: a.astype(str),
    "pickled": lambda a: a.astype(object),
}


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    dense = rng.poisson(1, (60, 4, 3))
    labels = [np.arange(60), list("abcd"), list("xyz")]
    X = CountTensor(np.argwhere(dense), dense[dense > 0], labels=labels)
    covariates = {"age": rng.normal(size=60), "sex": rng.choice(["f", "m"], 60)}
    return X.with_covariates(covariates).with_side(rng.poisson(1, (60, 2)))


@pytest.fixture(scope="module")
def saved(X, tmp_path_factory):
    """A file with every part that a model can have."""
    y = {"stay": np.resize(["no", "yes", "icu"], len(X)), "cost": X.events}
    model = TaGiTeD(2, tasks={"stay": "log", "cost": "quadratic"}, max_iter=1, random_state=0)
    path = tmp_path_factory.mktemp("models") / "model.npz"
    model.fit(X, y).save(path)
    return path


@pytest.fixture
def arrays(saved):
    with np.load(saved) as archive:
        return dict(archive)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "damaged.npz"


def is_refused(path, X):
    """Load and use a model. Only a ValueError may stop that, and results must be finite."""
    try:
        model = load(path)
    except ValueError as error:
        if "is not a valid tagited model" not in str(error):
            raise
        return True
    assert all(str(phenotype) for phenotype in model.phenotypes())
    with warnings.catch_warnings(action="ignore", category=UnknownCodesWarning):
        try:
            results = [model.transform(X), *model.decision_function(X).values()]
        except ValueError:  # a renamed covariate, say, which X then lacks
            return False
        assert list(map(len, model.predict(X).values())) == list(map(len, results[1:]))
    assert all(np.isfinite(result).all() for result in results)
    return False


def places(value, place=()):
    """Yield the path to each part of a JSON value; the first items stand for a whole list."""
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    for key in list(keys)[: 2 if place[:1] in (("history",), ("trials",)) else None]:
        yield (*place, key)
        yield from places(value[key], (*place, key))


def with_header(arrays, header):
    return arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}


def test_flipped_bytes_are_refused_or_harmless(saved, path, X):
    rng = np.random.default_rng(0)
    whole = saved.read_bytes()
    expected = load(saved).transform(X)
    for _ in range(200):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.integers(len(data), size=rng.integers(1, 4))] ^= np.uint8(rng.integers(1, 256))
        path.write_bytes(data)
        assert is_refused(path, X) or (load(path).transform(X) == expected).all()


def test_a_file_cut_short_is_refused(saved, path, X):
    whole = saved.read_bytes()
    for length in [0, 1, 4, *range(30, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert is_refused(path, X)


def test_odd_values_anywhere_in_the_header(arrays, path, X):
    header = json.loads(arrays["header"].tobytes())
    rng = np.random.default_rng(0)
    refusals = []
    for *parents, key in places(header):
        for choice in rng.choice(len(ODD_VALUES) + 1, 3, replace=False):
            damaged = part = copy.deepcopy(header)
            for parent in parents:
                part = part[parent]
            if choice == len(ODD_VALUES):
                del part[key]
            else:
                part[key] = ODD_VALUES[choice]
            np.savez(path, **with_header(arrays, damaged))
            refusals.append(is_refused(path, X))
    assert any(refusals)
    assert not all(refusals)


@pytest.mark.parametrize("part", ["outcomes", "covariates"])
def test_a_name_that_is_not_text_is_refused(arrays, path, X, part):
    header = json.loads(arrays["header"].tobytes())
    header[part][0]["name"] = []
    np.savez(path, **with_header(arrays, header))
    assert is_refused(path, X)


@pytest.mark.parametrize("damage", ARRAY_DAMAGE)
def test_damaged_arrays(arrays, path, X, damage):
    for name, array in arrays.items():
        np.savez(path, **arrays | {name: ARRAY_DAMAGE[damage](array * 1.0)})
        is_fatal = damage in ("nested", "text", "pickled") or (damage == "infinite" and array.size)
        assert is_refused(path, X) or not is_fatal, name


def test_a_missing_array_is_refused(arrays, path, X):
    for name in arrays:
        np.savez(path, **{key: array for key, array in arrays.items() if key != name})
        assert is_refused(path, X), name


def test_a_newer_format_is_named(arrays, path):
    np.savez(path, **with_header(arrays, json.loads(arrays["header"].tobytes()) | {"format": 99}))
    with pytest.raises(ValueError, match="format is version 99"):
        load(path)


def with_member(saved, path, name, shape, n_megabytes, **fields):
    """Copy a model, with one array of zeros in its place, whose zip entry claims `fields`."""
    start = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(start, description)
    with (
        zipfile.ZipFile(saved) as source,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for other in set(source.namelist()) - {name}:
            target.writestr(other, source.read(other))
        target.writestr(name, start.getvalue() + bytes(n_megabytes << 20))
        for field, value in fields.items():
            setattr(target.getinfo(name), field, value)
    return path


LOAD_UNDER_A_CAP = """
import resource, sys, tagited
tagited.load  # its imports come before the cap
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**24, resource.RLIM_INFINITY))
for path in sys.argv[1:]:
    try:
        print(type(tagited.load(path)).__name__)
    except (ValueError, MemoryError) as error:
        print("out of memory" if isinstance(error, MemoryError) else error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_oversized_files_are_refused_before_they_are_unpacked(saved, tmp_path):
    files = [
        ("above the limit", "factor_1.npy", (2**28, 2), 32, {"file_size": 2**32}),
        ("above the limit", "header.npy", (2**26,), 32, {"file_size": 2**29}),
        ("factor_1 is float64 of shape", "factor_1.npy", (2**21, 2), 32, {}),
        ("weights is float64 of shape", "weights.npy", (2**22,), 32, {}),
        ("cut short", "objective_history.npy", (2**40,), 0, {}),
        ("CRC", "objective_history.npy", (2**22,), 32, {"file_size": 200}),
        ("compressed", "weights.npy", (2,), 0, {"compress_type": zipfile.ZIP_BZIP2}),
        ("out of memory", "objective_history.npy", (2**22,), 32, {}),  # large, but valid
    ]
    paths = [
        with_member(saved, tmp_path / f"{number}.npz", *member, **fields)
        for number, (_, *member, fields) in enumerate(files)
    ]
    command = [sys.executable, "-c", LOAD_UNDER_A_CAP, saved, *paths]
    intact, *lines = subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()
    assert intact == "TaGiTeD"
    for (message, *_), line in zip(files, lines, strict=True):
        assert message in line
