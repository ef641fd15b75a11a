"""Other libraries on the same tensor: time, memory and likelihood. A missing one is skipped."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.figure import Figure
from sklearn.decomposition import NMF

from tagited import CountTensor, PoissonCP
from tagited.datasets import planted_tensor

from .speed import fit, labelled
from .tools import RANK, Options, alone, best_time, poisson_loss, table, timed, with_peak

PYTTB_ITERATIONS = 5
PDNR_LIMIT = 20  # seconds
Curve = list[tuple[float, float]]  # seconds, and the loss per event


def as_pyttb(X: CountTensor) -> tuple[Any, Any]:
    sys.modules["numba"] = None  # pyttb as it comes from pip; numba is not among its dependencies
    import pyttb

    return pyttb, pyttb.sptensor(X.coords.astype(int), X.counts[:, None].copy(), X.shape)


def pyttb_curve(X: CountTensor, algorithm: str, n_iterations: int) -> tuple[float, Curve]:
    """Run one outer iteration at a time, each from the last, with the loss taken off the clock."""
    pyttb, tensor = as_pyttb(X)
    model = pyttb.ktensor([np.random.default_rng(0).random((size, RANK)) for size in X.shape])
    peak, seconds, curve = 0.0, 0.0, []

    def iterate(start: Any) -> Any:
        return pyttb.cp_apr(tensor, RANK, algorithm, init=start, maxiters=1, printitn=0)

    for _ in range(n_iterations):
        memory, (model, _, report) = with_peak(iterate, model)
        peak, seconds = max(peak, memory), seconds + report["totalTime"]
        curve.append((seconds, poisson_loss(X, model.factor_matrices, model.weights)))
    return peak, curve


def genten_curve(X: CountTensor, epochs: list[int]) -> tuple[float, Curve]:
    _, tensor = as_pyttb(X)
    import pygenten

    def solve(n_epochs: int) -> Any:
        settings = {"rank": RANK, "loss_function_type": "poisson", "seed": 1, "printitn": 0}
        return pygenten.gcp_sgd(tensor, maxiters=n_epochs, epoch_iters=20, rate=0.01, **settings)[0]

    runs = [with_peak(timed, solve, n_epochs) for n_epochs in epochs]
    curve = [(seconds, poisson_loss(X, m.factor_matrices, m.weights)) for _, (seconds, m) in runs]
    return max(peak for peak, _ in runs), curve


def nmf_curve(X: CountTensor, iterations: list[int]) -> tuple[float, Curve]:
    matrix, peak, curve = scipy.sparse.csr_array((X.counts, X.coords.T), X.shape), 0.0, []
    for n in iterations:
        model = NMF(
            RANK, solver="mu", beta_loss="kullback-leibler", max_iter=n, tol=0, random_state=0
        )
        memory, (seconds, loadings) = with_peak(timed, model.fit_transform, matrix)
        peak = max(peak, memory)
        curve.append((seconds, poisson_loss(X, [loadings, model.components_.T])))
    return peak, curve


def our_curve(X: CountTensor, solver: str, max_iter: int) -> tuple[float, Curve]:
    model = PoissonCP(RANK, solver=solver, max_iter=max_iter, random_state=0)
    peak, (seconds, _) = with_peak(timed, model.fit, X)
    curve = [(iteration.seconds, iteration.poisson) for iteration in model.history_[:-1]]
    return peak, [*curve, (seconds, poisson_loss(X, model.factors_, model.weights_))]


def run(options: Options) -> None:
    small = planted_tensor("small")
    X = small.X[:100] if options.quick else small.X
    n = 1 if options.quick else PYTTB_ITERATIONS
    runs = {
        "tagited": alone(our_curve, X, "auto", 1000),
        "tagited mu": alone(our_curve, X, "mu", 10 * n),
    }
    if find_spec("pyttb"):
        runs["pyttb MU"] = alone(pyttb_curve, X, "mu", n)
        runs["pyttb PDNR"] = (
            None if options.quick else alone(pyttb_curve, X, "pdnr", 1, limit=PDNR_LIMIT)
        )
    if find_spec("pyttb") and find_spec("pygenten"):
        runs["GenTen GCP"] = alone(genten_curve, X, [1] if options.quick else [1, 4, 16])
    planted = poisson_loss(X, [small.factors[0][: len(X)], *small.factors[1:]])

    # At order 2, a patient's codes are the pairs of a diagnosis and a medicine that occur.
    pairs = np.unique(X.codes, axis=0, return_inverse=True)[1]
    matrix = CountTensor(np.column_stack([X._entry_rows, pairs]), X.counts)
    flat = {
        "tagited": alone(our_curve, matrix, "auto", 1000),
        "scikit-learn NMF": alone(nmf_curve, matrix, [2] if options.quick else [10, 50, 200]),
    }
    best = min(curve[-1][1] for _, curve in flat.values())
    header = "Solver | Seconds | Loss per event above {} | Memory added"
    table(
        'Peers on "small", one thread', header.format("the planted model's"), _rows(runs, planted)
    )
    table("Peers at order 2", header.format("the best"), _rows(flat, best))
    _draw(
        {
            "Order 3: above the planted model": (runs, planted),
            "Order 2: above the best": (flat, best),
        },
        options,
    )
    if "pyttb MU" in runs:
        table("Against pyttb's MU", "Measure | Value", _ratios(runs, n, options))


def _ratios(runs: dict[str, Any], n: int, options: Options) -> Iterator[tuple[str, str]]:
    theirs, ours = (runs[name][1] for name in ("pyttb MU", "tagited mu"))
    unit = theirs[-1][0]
    yield f"T, {n} of its outer iterations", f"{unit:.1f} s"
    # The first iterations run all their inner ones, as pyttb's do; the set-up is on our clock.
    yield 'An outer iteration of `solver="mu"`', f"{unit / ours[n - 1][0]:.0f} times faster"
    yield 'The whole default fit of "small"', f"T/{unit / runs['tagited'][1][-1][0]:.0f}"
    if not options.quick:
        X, y = labelled("big", None)
        for name, labels in {"TaGiTeDClassifier": y, "PoissonCP": None}.items():
            seconds = alone(_fit_seconds, X, labels)
            yield f'`{name}` on "big"', f"T/{unit / seconds:.1f} ({seconds:.1f} s)"


def _fit_seconds(X: CountTensor, y: Any) -> float:
    return best_time(lambda: fit(X, y), 2)


def _rows(runs: dict[str, Any], reference: float) -> Iterator[tuple[str, ...]]:
    for name, result in runs.items():
        if result is None:
            yield name, "not run to the end", "", ""
        else:
            peak, (*_, (seconds, loss)) = result
            yield name, f"{seconds:.2f}", f"{loss - reference:+.3f}", f"{peak / 1e6:.0f} MB"


def _draw(panels: dict[str, tuple[dict[str, Any], float]], options: Options) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (title, (runs, reference)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, result in runs.items():
            if result is not None:
                seconds, losses = np.transpose(result[1])
                axes.plot(seconds, losses - reference, marker="o", markersize=3, label=name)
        axes.set_yscale("symlog", linthresh=0.1)
        axes.set(xscale="log", xlabel="Seconds, one thread", ylabel="Loss per event", title=title)
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    figure.savefig(options.out / "likelihood.png", dpi=100)
