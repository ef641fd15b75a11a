"""The fits against their peers and the machine, on two threads, and at the size of claims."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.linalg.blas import saxpy, sgemm
from scipy.sparse.linalg import norm
from sklearn.decomposition import NMF

from tagited import CountTensor, PoissonCP, TaGiTeDClassifier
from tagited import _kernels as kernels
from tagited._kernels._dispatch import compiled
from tagited._model import Layout
from tagited._tensor import as_tensor, stack_margins
from tagited._tensor.operations import compute_margins
from tagited.evaluation import validate
from tagited.report import build_report

from .cohorts import Cohort, labelled, load_cohorts, simulate_claims
from .interfaces import command_seconds
from .tools import RANK, Options, alone, best_time, poisson_loss, table, timed, with_peak

# For each nonzero and component at order 3: two products, a mean and three sums; two rows of the
# table read twice, and two rows of sums read and written.
FLOPS = 11
WORDS = 8
PYTTB_ITERATIONS = 5


def fit(X: CountTensor, y: Any, n_threads: int = 1) -> Any:
    """Fit the default classifier or, without labels, `PoissonCP`."""
    model = PoissonCP(RANK) if y is None else TaGiTeDClassifier()
    return model.set_params(n_threads=n_threads, random_state=0).fit(X, y)


def pyttb_seconds(X: CountTensor) -> float:
    sys.modules["numba"] = None  # pyttb as it comes from pip; numba is not among its dependencies
    import pyttb

    tensor = pyttb.sptensor(X.coords.astype(int), X.counts[:, None].copy(), X.shape)
    start = pyttb.ktensor([np.random.default_rng(0).random((size, RANK)) for size in X.shape])
    return pyttb.cp_apr(tensor, RANK, "mu", init=start, maxiters=PYTTB_ITERATIONS)[2]["totalTime"]


def against_pyttb(small: CountTensor, X: CountTensor, y: np.ndarray) -> list[tuple[str, ...]]:
    multiplicative = PoissonCP(RANK, solver="mu", max_iter=PYTTB_ITERATIONS, random_state=0)
    times = {
        'T: five outer iterations of pyttb\'s MU on "small"': pyttb_seconds(small),
        'The same with `solver="mu"`': best_time(partial(multiplicative.fit, small), 2),
        '`TaGiTeDClassifier` on "big"': best_time(partial(fit, X, y), 2),
        '`PoissonCP` on "big"': best_time(partial(fit, X, None), 2),
    }
    for command, seconds in command_seconds(X, y).items():
        times[f'`tagited {command}` on "big", from CSV'] = seconds
    unit = next(iter(times.values()))
    return [(job, f"{seconds:.2f}", f"T/{unit / seconds:.1f}") for job, seconds in times.items()]


def against_nmf(cohort: Cohort) -> tuple[str, ...]:
    """Fit each patient's totals by code, at rank 20."""
    matrix = stack_margins(compute_margins(cohort.X))
    X = as_tensor(matrix)
    nmf = NMF(20, solver="mu", beta_loss="kullback-leibler", random_state=0)
    their_seconds, loadings = timed(nmf.fit_transform, matrix)
    seconds, model = timed(PoissonCP(20, random_state=0).fit, X)
    gap = poisson_loss(X, model.factors_, model.weights_)
    gap -= poisson_loss(X, [loadings, nmf.components_.T])
    return cohort.name, f"{gap:+.3f}", f"{seconds / their_seconds:.2f}"


def threads(X: CountTensor, y: Any) -> tuple[str, ...]:
    times = []
    for _ in range(3):
        one, first = timed(fit, X, y, 1)
        two, second = timed(fit, X, y, 2)
        with ThreadPoolExecutor(2) as pool:
            times.append((one, two, timed(list, pool.map(fit, [X, X], [y, y]))[0]))
    one, two, pair = np.median(times, axis=0)
    is_same = all(map(np.array_equal, first.factors_, second.factors_))
    gains = f"{one / two:.2f}", f"{2 * one / pair:.2f}"
    return type(first).__name__, *gains, str(is_same), f"{serial_share(X, y):.0%}"


def claims(n_patients: int, n_codes: int, rank: int) -> list[str]:
    counts, y, planted = simulate_claims(n_patients, n_codes, rank)
    X = as_tensor(counts)
    added, (seconds, model) = with_peak(timed, fit, X, y)
    [found] = model.model_.factors
    cosines = (planted @ found).toarray() / np.outer(norm(planted, axis=1), norm(found, axis=0))
    row = [f"{n_patients:,}", f"{X.nnz:,}", f"{seconds:.1f} s", f"{added / X.nnz:.0f}"]
    row += [str((cosines.max(axis=1, initial=0) > least).sum()) for least in (0.8, 0.9)]
    for job in (TaGiTeDClassifier.score, validate, build_report):
        added, (seconds, _) = with_peak(timed, job, model, X, y)
        row.append(f"{seconds:.0f} s, {added / 1e9:.1f} GB")
    return row


def pass_seconds(X: CountTensor, rank: int, dtype: type = np.float32) -> float:
    """Time one pass, which updates every mode, on one thread."""
    rng = np.random.default_rng(0)
    layout = Layout.from_tensor(X)
    factors = kernels.pad_rank(layout.normalise(rng.random((layout.n_codes, rank))), dtype)
    loadings = kernels.pad_rank(np.ones((len(X), rank)), dtype)
    return best_time(partial(kernels.apportion, layout.rows(X), factors, loadings, 0.1, 1))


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


def limits(X: CountTensor) -> list[tuple[str, ...]]:
    """Set the pass against BLAS: a matrix product for FMA, and axpy on 256 kB for the L2 cache."""
    square = np.ones((1000, 1000), np.float32, order="F")
    x, y = np.ones((2, 2**15), np.float32)
    most_flops = 2e9 / best_time(lambda: sgemm(1, square, square))
    most_bytes = 3 * x.nbytes * 2000 / best_time(lambda: [saxpy(x, y) for _ in range(2000)])
    rate = X.nnz * kernels.pad_rank(np.ones((1, RANK)), np.float32).size / pass_seconds(X, RANK)
    pairs = [("GFLOP/s", FLOPS * rate, most_flops), ("GB/s", 4 * WORDS * rate, most_bytes)]
    return [
        (unit, f"{ours / 1e9:.0f}", f"{most / 1e9:.0f}", f"{ours / most:.0%}")
        for unit, ours, most in pairs
    ]


def run(options: Options) -> None:
    small = labelled("small", 30 if options.quick else None)[0]
    X, y = labelled("small", 200) if options.quick else labelled("big")
    table("Against pyttb", "Job | Seconds | In T", alone(against_pyttb, small, X, y))
    header = "Fit | Gain | Of two fits at once | Identical | Outside the kernels"
    table('Two threads on "big"', header, (threads(X, labels) for labels in (y, None)))
    table("A dense pass against the machine", "Unit | Pass | Limit | Share", alone(limits, X))
    rows = (alone(against_nmf, cohort) for cohort in load_cohorts(options.cohorts))
    table("`PoissonCP` against scikit-learn's NMF", "Cohort | Loss above its | Time over its", rows)


def run_claims(options: Options) -> None:
    sizes = [(1000, 500, 10)] if options.quick else [(10**n, 30_000, 500) for n in (5, 6)]
    header = (
        "Patients | Nonzeros | Fit | Bytes added per nonzero | Found, at a cosine of 0.8 | Of 0.9 "
        "| Scoring | `validate` | `build_report`"
    )
    table("Claims-sized records", header, (alone(claims, *size) for size in sizes))
