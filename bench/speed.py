"""How the fit scales: threads, patients, rank and order, and what supervision adds."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.linalg.blas import saxpy, sgemm

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier, TaGiTeDRegressor
from tagited import _kernels as kernels
from tagited._kernels._dispatch import compiled
from tagited._model import Layout
from tagited.datasets import planted_tensor
from tagited.report import build_report

from .cohorts import load_cohorts
from .rivals import boosting, slda_seconds
from .tools import RANK, Options, alone, best_time, outcomes_of, table, timed, with_peak

# For each nonzero and component at order 3: two products, a mean and three sums; two rows of the
# table read twice, and two rows of sums read and written.
FLOPS, WORDS = 11, 8
SLDA_SWEEPS = 100


def pass_seconds(X: CountTensor, rank: int, dtype: type = np.float32) -> float:
    """Time one pass, which updates every mode, on one thread."""
    rng, own = np.random.default_rng(0), Layout.of(X)
    factors = kernels.padded(own.normalised(rng.random((own.n_codes, rank))), dtype)
    loadings = kernels.padded(np.ones((len(X), rank)), dtype)
    return best_time(partial(kernels.apportion, own.rows(X), factors, loadings, 0.1, 1))


def fit(X: CountTensor, y: Any, n_threads: int = 1) -> Any:
    """Fit the default: without labels, `PoissonCP`."""
    kind = PoissonCP if y is None else TaGiTeDClassifier
    return kind(RANK, n_threads=n_threads, random_state=0).fit(X, y)


def threads(X: CountTensor, y: Any) -> tuple[str, ...]:
    times, models = [], {}
    for _ in range(3):
        (one, models[1]), (two, models[2]) = timed(fit, X, y, 1), timed(fit, X, y, 2)
        with ThreadPoolExecutor(2) as pool:
            times.append((one, two, timed(list, pool.map(fit, [X, X], [y, y]))[0]))
    one, two, pair = np.median(times, axis=0)
    same = all(map(np.array_equal, models[1].factors_, models[2].factors_))
    ratios = f"{one / two:.2f}", f"{2 * one / pair:.2f}", str(same), f"{serial_share(X, y):.0%}"
    return type(models[1]).__name__, *ratios, f"{timed(models[1].transform, X)[0] / one:.0%}"


def serial_share(X: CountTensor, y: Any) -> float:
    """Return the share of a fit's time that is spent outside the threaded kernels."""
    in_kernels = []

    def clocked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            seconds, result = timed(function, *arguments)
            in_kernels.append(seconds)
            return result

        return call

    with ExitStack() as stack:
        for source in Path(kernels.__file__).parent.glob("baseline/[a-z]*.pyi"):
            module = getattr(compiled, source.stem)
            for name, function in list(vars(module).items()):
                if callable(function) and not name.startswith("_"):
                    stack.enter_context(patch.object(module, name, clocked(function)))
        seconds, _ = timed(fit, X, y)
    return 1 - sum(in_kernels) / seconds


def at_scale(X: CountTensor, y: Any) -> tuple[str, ...]:
    peak, (seconds, model) = with_peak(timed, fit, X, y)
    return type(model).__name__, f"{X.nnz:,}", f"{seconds:.1f} s", f"{peak / X.nnz:.0f}"


def by_rank(X: CountTensor) -> Iterator[list[Any]]:
    extra = np.random.default_rng(0).integers(12, size=X.nnz)
    order_4 = CountTensor(np.column_stack([X.coords, extra]), X.counts)
    order_2 = CountTensor(np.column_stack([X._entry_rows, X.codes[:, 1]]), X.counts)
    for tensor, dtype in [
        (order_2, np.float32),
        (X, np.float32),
        (X, np.float64),
        (order_4, np.float32),
    ]:
        costs = [
            1e9 * pass_seconds(tensor, r, dtype) / (tensor.nnz * r) for r in (5, 10, 50, 100, 200)
        ]
        yield [f"{tensor.ndim}, {dtype.__name__}", *(f"{cost:.2f}" for cost in costs)]


def limits(X: CountTensor) -> list[tuple[str, ...]]:
    """Set the pass against BLAS: a matrix product for FMA, and axpy on 256 kB for the L2 cache."""
    square, (x, y) = np.ones((1000, 1000), np.float32, order="F"), np.ones((2, 2**15), np.float32)
    most_flops = 2e9 / best_time(lambda: sgemm(1, square, square))
    most_bytes = 3 * x.nbytes * 2000 / best_time(lambda: [saxpy(x, y) for _ in range(2000)])
    rate = X.nnz * kernels.padded(np.ones((1, RANK)), np.float32).size / pass_seconds(X, RANK)
    pairs = [("GFLOP/s", FLOPS * rate, most_flops), ("GB/s", 4 * WORDS * rate, most_bytes)]
    return [
        (unit, f"{ours / 1e9:.0f}", f"{most / 1e9:.0f}", f"{ours / most:.0%}")
        for unit, ours, most in pairs
    ]


def joint_iterations(name: str, n_patients: int | None) -> Iterator[tuple[str, ...]]:
    planted = planted_tensor(name)
    X, (classes, values) = planted.X[:n_patients], outcomes_of(planted.factors[0][:n_patients])
    start = [np.random.default_rng(0).random((size, RANK)) for size in X.shape]
    for solver in ("mu", "auto"):
        shared = {
            "solver": solver,
            "init": start,
            "max_iter": 3,
            "tol": 0,
            "dtype": np.float64,
            "n_threads": 1,
        }
        joint = {"method": "joint", "guidance": 0.3, **shared}
        fits = [
            PoissonCP(RANK, **shared).fit(X),
            TaGiTeDClassifier(RANK, **joint).fit(X, classes),
            TaGiTeDClassifier(RANK, loss="hinge", **joint).fit(X, classes),
            TaGiTeDRegressor(RANK, **joint).fit(X, values),
        ]
        plain, *others = (np.diff([i.seconds for i in model.history_]).min() for model in fits)
        yield solver, f"{plain:.2f} s", *(f"{seconds / plain:.2f}" for seconds in others)


def supervised_fit(
    name: str, X: CountTensor, classes: np.ndarray, n_sweeps: int
) -> tuple[str, ...]:
    seconds, model = timed(TaGiTeDClassifier(n_threads=1, random_state=0).fit, X, classes)
    booster, features = boosting(X, True)
    theirs = (
        timed(booster.fit, features, classes)[0],
        slda_seconds(X, classes, model.n_components_, n_sweeps),
    )
    report = timed(build_report, model, X, classes)[0]
    return name, f"{seconds:.1f} s", *(f"{other / seconds:.1f}" for other in (*theirs, report))


def labelled(name: str, n_patients: int | None, scale: int = 1) -> tuple[CountTensor, np.ndarray]:
    planted = planted_tensor(name, scale=scale)
    return planted.X[:n_patients], outcomes_of(planted.factors[0][:n_patients])[0]


def run(options: Options) -> None:
    name, n = ("small", 200) if options.quick else ("big", None)
    X, y = labelled(name, n)
    header = "Fit | Gain | Of two fits at once | Identical | Serial share | `transform`, of the fit"
    table(f'Two threads on "{name}"', header, (threads(X, each) for each in (y, None)))
    sizes = [(X, y)] if options.quick else [(X, y), labelled(name, None, 10)]
    rows = (alone(at_scale, tensor, each) for tensor, own in sizes for each in (own, None))
    table("Size, one thread", "Fit | Nonzeros | Time | Bytes added per nonzero", rows)
    header = "Order | Rank 5 | 10 | 50 | 100 | 200"
    table("Nanoseconds per nonzero and component in a pass", header, by_rank(X))
    table("The pass against the machine's limits", "Unit | Pass | Limit | Share", alone(limits, X))


def run_supervised(options: Options) -> None:
    dense, big, n = ("small", "small", 200) if options.quick else ("dense", "big", None)
    header = "Solver | Unsupervised | Log, times that | Hinge | Quadratic"
    table(
        f'An outer iteration of the joint method on "{dense}"', header, joint_iterations(dense, n)
    )
    cases = [(big, *labelled(big, n))]
    cases += [
        (c.name, c.X, c.classes) for c in load_cohorts(options.cohorts) if c.name == "meps_large"
    ]
    header = "Tensor | Our fit | Boosting, times that | sLDA | Our report"
    rows = (alone(supervised_fit, *case, 2 if options.quick else SLDA_SWEEPS) for case in cases)
    table("A default supervised fit, one thread", header, rows)
