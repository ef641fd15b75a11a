"""The library is a good guest in someone else's process."""

import os
import subprocess
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import joblib
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import tagited
from tagited import CountTensor, PoissonCP, TaGiTeDClassifier, TaGiTeDRegressor
from tagited._kernels import _dispatch, describe_build, thread_count
from tagited._model import Layout
from tagited.datasets import planted_cohort

SETTINGS = {"n_components": 4, "max_iter": 2, "max_inner_iter": 3, "random_state": 0}
MODELS = {
    "auto": PoissonCP(**SETTINGS),
    "mu": PoissonCP(solver="mu", **SETTINGS),
    "projected": TaGiTeDClassifier(guidance=3, **SETTINGS),
    "joint": TaGiTeDRegressor(method="joint", guidance=1, **SETTINGS),
}
# What each script in a new process starts with: a tensor of several blocks.
PRELUDE = """
import os, sys, warnings
warnings.filterwarnings("ignore", "The stage")  # these fits are cut short
import numpy as np
import tagited
from tagited._kernels import describe_build, thread_count
X = tagited.CountTensor(np.random.default_rng(0).integers(40, size=(40_000, 3)), np.ones(40_000))
def fit(**settings):
    model = tagited.PoissonCP(3, max_iter=2, tol=1, random_state=0, **settings)
    return model.fit(X).weights_.tolist()
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
with_openmp = pytest.mark.skipif(describe_build()["openmp"] == "no", reason="needs OpenMP")


@pytest.fixture(scope="module")
def data():
    cohort = planted_cohort(1_100, seed=0)
    coords = cohort.X.coords % [len(cohort.X), 30, 40]  # few codes make for many blocks
    X = CountTensor(coords, cohort.X.counts, (len(cohort.X), 30, 40))
    assert len(Layout.from_tensor(X).rows(X).bounds) > 4
    return X, cohort.y_binary


def results(model, X, y, **settings):
    model = clone(model).set_params(**settings).fit(X, y)
    answers = getattr(model, "predict_proba", getattr(model, "predict", model.transform))(X)
    return np.concatenate([part.ravel() for part in (*model.factors_, answers)])


@pytest.fixture(scope="module")
def expected(data):
    return {name: results(model, *data, n_threads=1) for name, model in MODELS.items()}


@pytest.fixture
def run(tmp_path):
    def run(script, before="", **variables):
        """Return the words that a script prints. It must succeed, in silence on standard error."""
        source = textwrap.dedent(before) + PRELUDE + textwrap.dedent(script)
        result = subprocess.run(
            [sys.executable, "-c", source],
            env=os.environ | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.split()

    return run


@pytest.mark.parametrize("name", MODELS)
def test_one_and_four_threads_give_the_same_bits(data, expected, name):
    assert_array_equal(results(MODELS[name], *data, n_threads=4), expected[name])


def test_python_threads_fit_and_predict_at_once(data, expected):
    shared = clone(MODELS["projected"]).fit(*data)
    with ThreadPoolExecutor(2) as pool:
        fits = pool.map(lambda model: results(model, *data, n_threads=2), MODELS.values())
        predictions = list(pool.map(shared.predict_proba, [data[0]] * 6))
    for name, result in zip(MODELS, fits, strict=True):
        assert_array_equal(result, expected[name])
    assert_array_equal(predictions, [shared.predict_proba(data[0])] * 6)


@linux_only
def test_fit_fork_fit(run):
    script = """
        import signal, warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")  # BLAS's or LLVM's idle threads
        before = fit(n_threads=2)
        if not os.fork():
            signal.alarm(60)
            os._exit(fit(n_threads=2) != before)
        print(os.wait()[1], fit(n_threads=2) == before)
    """
    assert run(script) == ["0", "True"]


@linux_only
@with_openmp
def test_fit_fork_fit_when_the_runtime_is_llvms_under_gccs_name(run, tmp_path):
    runtimes = sorted(Path("/usr/lib").glob("*/libomp.so.5"))
    if not runtimes:
        pytest.skip("needs LLVM's OpenMP runtime")
    (tmp_path / "libgomp.so.1").symlink_to(runtimes[0])
    script = """
        import signal, warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")
        before = fit(n_threads=2)
        if not os.fork():
            signal.alarm(20)
            os._exit(fit(n_threads=2) != before)
        print(os.wait()[1], fit(n_threads=2) == before)
    """
    assert run(script, LD_LIBRARY_PATH=str(tmp_path)) == ["0", "True"]


@with_openmp
def test_pinned_threads_are_all_used(run):
    assert run("print(thread_count())", OMP_PROC_BIND="true", OMP_NUM_THREADS="2") == ["2"]


def test_a_build_without_avx2_kernels_uses_those_that_it_has(run, monkeypatch):
    monkeypatch.delenv("TAGITED_SIMD", raising=False)
    before = """
        import sys
        sys.modules["tagited._kernels.avx2.phi"] = None
    """
    script = 'print(round(sum(fit()), -2), describe_build()["instruction set"])'
    assert run(script, before) == ["40000.0", "baseline"]


@linux_only
@with_openmp
def test_a_fit_starts_only_the_threads_that_are_allowed(run):
    script = """
        from threadpoolctl import threadpool_limits
        idle = len(os.listdir("/proc/self/task"))
        def count(**settings):
            fit(**settings)
            print(len(os.listdir("/proc/self/task")) - idle + 1)

        count()  # OMP_NUM_THREADS
        cpus = os.sched_getaffinity(0)
        with threadpool_limits(4, "openmp"):
            os.sched_setaffinity(0, [min(cpus)])
            count()
            os.sched_setaffinity(0, cpus)
            count(n_threads=1)
            with threadpool_limits(1, "openmp"):
                count()
        count(n_threads=3)
    """
    assert run(script, OMP_NUM_THREADS="1") == ["1", "1", "1", "1", "3"]


@with_openmp
def test_the_default_is_every_processor_within_the_limit():
    with threadpool_limits(512, "openmp"):
        assert thread_count() == thread_count(-1) == joblib.cpu_count()


@linux_only
def test_a_cpu_quota_limits_the_threads(tmp_path, monkeypatch):
    quota = tmp_path / "cpu.max"
    exists = os.path.exists
    builtin_open = open
    quota.write_text("100000 100000\n")

    def redirected(path):
        return quota if path == "/sys/fs/cgroup/cpu.max" else path

    with threadpool_limits(512, "openmp"), monkeypatch.context() as patch:
        patch.setattr("os.path.exists", lambda path: exists(redirected(path)))
        patch.setattr(
            "builtins.open", lambda path, *a, **k: builtin_open(redirected(path), *a, **k)
        )
        assert thread_count() == 1


def test_joblib_workers_share_the_processors(run, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = """
        from joblib import Parallel, cpu_count, delayed
        [(threads, weights)] = Parallel(2)([delayed(lambda: (thread_count(), fit()))()])
        print(threads <= max(cpu_count() // 2, 1), weights == fit())
    """
    assert run(script) == ["True", "True"]


def test_a_processor_without_avx2_never_loads_those_kernels(run, monkeypatch):
    monkeypatch.delenv("TAGITED_SIMD", raising=False)
    before = """
        import sys, types
        sys.modules["tagited._kernels.machine"] = types.SimpleNamespace(
            has_avx2=lambda: False, max_threads=lambda: 1, release_threads=lambda: None,
            binds_threads=lambda: False,
        )
    """
    script = """
        print(round(sum(fit()), -2), describe_build()["instruction set"])
        print([name for name in sys.modules if "_kernels.avx2." in name])
    """
    assert run(script, before) == ["40000.0", "baseline", "[]"]


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_read_only_memory_maps_are_accepted(data, expected, tmp_path, index_type):
    def mapped(name, array):
        np.save(tmp_path / name, array)
        return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

    X, y = data
    order = np.random.default_rng(0).permutation(X.nnz)
    coords = mapped("i", X.coords[order].astype(index_type))
    counts = mapped("x", X.counts[order])
    result = results(MODELS["projected"], CountTensor(coords, counts, X.shape), mapped("y", y))
    assert_array_equal(result, expected["projected"])

    joblib.dump(X, tmp_path / "X")  # as joblib hands a tensor to its workers
    result = results(MODELS["mu"], joblib.load(tmp_path / "X", mmap_mode="r"), y)
    assert_array_equal(result, expected["mu"])


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("name", MODELS)
def test_inputs_are_left_as_they_were(name, index_type):
    rng = np.random.default_rng(0)
    coords = rng.integers(20, size=(2, 300), dtype=index_type)
    counts = rng.poisson(2.0, 300) * 1.0
    y = np.arange(20) % 2 * 1.0
    init = [rng.random((20, 4)), rng.random((20, 4))]
    matrix = scipy.sparse.coo_array((counts, tuple(coords)))
    inputs = [coords, counts, y, *init]
    copies = [array.copy() for array in inputs]
    for X in (matrix, CountTensor(coords.T, counts)):
        results(MODELS[name], X, y, init=init)
    assert matrix.nnz == 300
    for array, copy in zip(inputs, copies, strict=True):
        assert_array_equal(array, copy)
        assert array.flags.writeable


@linux_only
def test_ctrl_c_stops_long_work(run):
    # Neither call would end by itself. Processor time, unlike the clock, ignores a busy machine.
    script = """
        import signal, time
        from tagited import _kernels as kernels
        from tagited._model import Layout

        signal.signal(signal.SIGPROF, signal.default_int_handler)
        def interrupt(work):
            started_at = time.process_time()
            try:
                signal.setitimer(signal.ITIMER_PROF, 0.2)
                work()
            except KeyboardInterrupt:
                print(time.process_time() - started_at - 0.2 < 1)

        before, rng = fit(), np.random.default_rng(0)
        interrupt(lambda: tagited.PoissonCP(30, max_iter=10**9, tol=0, solver="mu").fit(X))
        print(fit() == before)

        # One pass of many seconds, over so many codes that their sums make a single block.
        wide = tagited.CountTensor(rng.integers(20_000, size=(10**6, 3)), np.ones(10**6))
        table, starts = rng.random((40_000, 16)), rng.random((20_000, 16))
        rows = Layout.from_tensor(wide).rows(wide)
        interrupt(lambda: kernels.project(rows, table, starts, 0.1, np.nan, 200, 1))
    """
    assert run(script, OMP_NUM_THREADS="1") == ["True"] * 3


@linux_only
def test_running_out_of_memory_raises_memory_error(run):
    script = """
        import resource
        limits = resource.getrlimit(resource.RLIMIT_AS)
        before = fit(n_threads=2)
        wide = tagited.CountTensor(X.coords, X.counts, (40, 20_000, 20_000))
        start = [np.ones((size, 200), np.float32) for size in wide.shape]
        for megabytes in (8, 24, 48):
            in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (in_use + (megabytes << 20), limits[1]))
            try:
                tagited.PoissonCP(200, init=start, n_threads=2).fit(wide)
            except MemoryError:
                print("MemoryError")
            resource.setrlimit(resource.RLIMIT_AS, limits)
        print(fit(n_threads=2) == before)
    """
    assert run(script) == ["MemoryError"] * 3 + ["True"]


def test_importing_and_fitting_change_no_global_state_and_load_no_extra(run):
    before = """
        import logging, os, random, signal, sys, warnings
        import numpy as np
        import scipy.optimize, scipy.sparse, scipy.special, sklearn.base, sklearn.utils.validation
        from threadpoolctl import ThreadpoolController

        warnings.filterwarnings("ignore", "The stage")
        pools = ThreadpoolController()
        def state():
            return {
                "numpy-seed": repr(np.random.get_state()),
                "python-seed": random.getstate(),
                "denormals": (np.float64(1e-308) / 1e5).tobytes(),
                "rounding": (np.array([1.0, -1.0]) / 10).tobytes(),
                "numpy-settings": (np.geterr(), np.get_printoptions()),
                "thread-pools": pools.info(),
                "environment": dict(os.environ),
                "warnings": list(warnings.filters),
                "logging": (list(logging.root.handlers), logging.root.level),
                "ctrl-c": signal.getsignal(signal.SIGINT),
                "scikit-learn": sklearn.get_config(),
            }
        modules, at_first = set(sys.modules), state()
    """
    script = """
        threads, y = thread_count(), np.arange(40) % 2
        for method in ("projected", "joint"):
            model = tagited.TaGiTeDClassifier(3, method=method, guidance=1, max_iter=2, n_threads=3)
            model.fit(X, y).save("model.npz")
            tagited.load("model.npz").predict(X)
        print(thread_count() == threads, *(k for k, v in state().items() if v != at_first[k]))
        new = {name.split(".")[0] for name in set(sys.modules) - modules}
        print(*new & {"chardet", "dask", "distributed", "jinja2", "matplotlib"})
        print(*new & {"pandas", "polars", "pyarrow", "pyttb", "sparse"})
    """
    assert run(script, before) == ["True"]


@pytest.mark.parametrize("name", MODELS)
def test_nothing_is_printed_unless_asked(data, capfd, name):
    X = data[0][:200]
    y = data[1][:200]
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "The stage")  # these fits are cut short
        results(MODELS[name], X, y)
    assert capfd.readouterr() == ("", "")
    results(MODELS[name], X, y, verbose=True)
    assert [bool(text) for text in capfd.readouterr()] == [False, True]


def test_without_extras_a_fit_works_and_other_features_name_their_remedy(run):
    before = """
        import sys
        class Absent:
            def find_spec(self, name, *_):
                if name in "chardet dask distributed jinja2 matplotlib pandas pyarrow".split():
                    raise ModuleNotFoundError(name=name)
        sys.meta_path.insert(0, Absent())
    """
    script = """
        y = np.arange(40) % 2
        model = tagited.TaGiTeDClassifier(2, guidance=0, max_iter=1).fit(X, y)
        for feature in (
            "import tagited.io",
            "import tagited.dask",
            "import tagited.report; tagited.report.build_report(model, X, y).write_page('a.html')",
        ):
            try:
                exec(feature)
            except ModuleNotFoundError as error:
                print(str(error).split("pip install")[1])
        print(len(model.predict(X)))
    """
    remedies = [f"'tagited[{extra}]'" for extra in ("tables", "dask", "report")]
    assert run(script, before) == [*remedies, "40"]


def test_show_versions_reports_what_is_in_use(capsys, monkeypatch):
    monkeypatch.setattr(_dispatch, "instruction_set", "baseline")
    with threadpool_limits(1):
        tagited.show_versions()
    facts = dict(line.strip().split(": ") for line in capsys.readouterr().out.splitlines())
    assert (facts["instruction set"], facts["threads"]) == ("baseline", "1")
    assert (facts["tagited"], facts["numpy"]) == (tagited.__version__, metadata.version("numpy"))


def test_fits_in_other_threads_hold_blas_to_one_thread_and_let_it_go(run):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import scipy.linalg, threadpoolctl
        from tagited._kernels import one_blas_thread
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas")
        def counts():
            return {pool["num_threads"] for pool in pools.info()}
        before = counts()
        fit(n_threads=1)
        with ThreadPoolExecutor(1) as other:
            other.submit(one_blas_thread.__enter__).result()
        print(counts() <= {1})
        one_blas_thread.__exit__()
        print(counts() == before)
    """
    assert run(script) == ["True", "True"]
