"""Help in choosing a rank: held-out likelihood, held-out accuracy and stability."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment
from sklearn import config_context

from .._estimators.decomposition import Decomposition
from .._estimators.parameters import check_number
from .._files import Writer
from .._progress import Progress
from .._tensor import CountTensor, as_tensor
from ._methods import scores_of, tensor_model
from ._metrics import METRICS, accuracy
from ._tables import aligned, csv_writer, text_writer, write_folder
from ._task import MIN_PATIENTS, Kind, Task, checked_ranks, split_rows

RANKS = (5, 10, 15, 25, 50)
N_SEEDS = 3
ENTRIES_PER_BATCH = 1 << 21


class RankSummary(NamedTuple):
    """Means and standard deviations over seeds; for stability, over pairs of seeds."""

    rank: int
    log_likelihood: float
    log_likelihood_sd: float
    accuracy: float | None
    accuracy_sd: float | None
    stability: float
    stability_sd: float


@dataclass(frozen=True, eq=False, repr=False)
class RankComparison:
    """What `compare_ranks` returns. `metric` names the accuracy, and is None without labels."""

    rows: list[RankSummary]
    metric: str | None
    n_seeds: int

    def write(self, folder: str | PathLike[str]) -> None:
        """Write ranks.txt, ranks.csv and ranks.png."""
        write_folder(folder, self.writers())

    def writers(self) -> dict[str, Writer]:
        """Return, by name, the function that writes each file."""
        from . import _figures

        figure = _figures.rank_panels([row.rank for row in self.rows], self._columns())
        return {
            "ranks.txt": text_writer(self),
            "ranks.csv": csv_writer(RankSummary._fields, self.rows),
            "ranks.png": _figures.writer(figure),
        }

    def __str__(self) -> str:
        columns = self._columns()
        body = [
            [str(row.rank), *("{:.3f} ± {:.3f}".format(*own[i]) for own in columns.values())]
            for i, row in enumerate(self.rows)
        ]
        note = f"Mean ± standard deviation over {self.n_seeds} seeds. Higher is better throughout."
        return f"{aligned([['K', *columns], *body])}\n{note}"

    def _columns(self) -> dict[str, NDArray]:
        """Return a mean and a standard deviation per rank, by title."""
        titles = {
            "log_likelihood": "Held-out log-likelihood per event",
            "accuracy": f"Held-out {self.metric}",
            "stability": "Stability across seeds",
        }
        return {
            title: np.array([[getattr(r, name), getattr(r, f"{name}_sd")] for r in self.rows])
            for name, title in titles.items()
            if self.metric or name != "accuracy"
        }


@config_context(transform_output="default")
def compare_ranks(
    X: Any,
    y: ArrayLike | None = None,
    kind: Kind | None = None,
    *,
    ranks: Sequence[int] = RANKS,
    n_seeds: int = N_SEEDS,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> RankComparison:
    """Fit each rank from several seeds: a supervised model or, without `y`, `PoissonCP`.

    Models are fitted on the validation part of `evaluate`'s split and scored on its training part,
    so its test part stays unseen. The parameters are those of `evaluate`.
    """
    ranks = checked_ranks(ranks)
    check_number("n_seeds", n_seeds, 2, 1000, Integral)
    task = None if y is None else Task.of(X, y, kind)
    if task is None:
        X, method = as_tensor(X), "CP-APR"
        check_number("The number of patients", len(X), MIN_PATIENTS)
        fit, held, _ = split_rows(np.arange(len(X)), X.persons, None, seed)
    else:
        X, method = task.X, "TaGiTeD-Log" if task.classifies else "TaGiTeD-Quad"
        fit, held, _ = task.split(seed)
    X_fit, X_held = X[fit], X[held]
    shown, hidden = _halves(X_held, X_fit, np.random.default_rng(seed))

    rows = []
    with Progress("comparing ranks", len(ranks) * n_seeds, progress) as bar:
        for rank in ranks:
            likelihoods, accuracies, factors = [], [], []
            for own_seed in range(seed, seed + n_seeds):
                bar.advance(note=f"K = {rank}")
                model = tensor_model(method, rank, options | {"random_state": own_seed})
                model.fit(X_fit, None if task is None else task.y[fit])
                likelihoods.append(_completion(model, shown, hidden))
                factors.append(model.factors_[1:])
                if task is not None:
                    accuracies.append(accuracy(task.kind, task.y[held], scores_of(model, X_held)))
            matches = [factor_match(*pair) for pair in combinations(factors, 2)]
            summaries = map(_mean_and_sd, (likelihoods, accuracies, matches))
            rows.append(RankSummary(rank, *(value for pair in summaries for value in pair)))
    return RankComparison(rows, None if task is None else next(iter(METRICS[task.kind])), n_seeds)


def factor_match(first: Sequence[NDArray], second: Sequence[NDArray]) -> float:
    """Pair the phenotypes of two models, and return the mean product of their modes' cosines."""
    cosines = [
        (a / np.linalg.norm(a, axis=0)).T @ (b / np.linalg.norm(b, axis=0))
        for a, b in zip(first, second, strict=True)
    ]
    similarity = np.prod(cosines, axis=0)
    return float(similarity[linear_sum_assignment(similarity, maximize=True)].mean())


def _halves(
    X: CountTensor, trained: CountTensor, rng: np.random.Generator
) -> tuple[CountTensor, CountTensor]:
    """Hide a random half of the nonzeros, of those whose codes a model can know.

    Scored on the very events that it was fitted to, a patient's row gains from every rise in rank.
    """
    hidden = rng.random(X.nnz) < 0.5
    for mode, size in enumerate(X.shape[1:]):
        hidden &= (np.bincount(trained.codes[:, mode], minlength=size) > 0)[X.codes[:, mode]]
    if not hidden.any():
        raise ValueError("The held-out patients have too few events with codes that others have.")
    shown, rest = (CountTensor(X.coords[own], X.counts[own], X.shape) for own in (~hidden, hidden))
    return shown if X.side is None else shown.with_side(X.side), rest


def _completion(model: Decomposition, shown: CountTensor, hidden: CountTensor) -> float:
    """Return the mean log-probability of the hidden events' codes, given the shown events."""
    mixes = model.transform(shown) + model.projection_prior_
    if model.side_weights_ is not None:
        mixes *= model.weights_ / np.maximum(model.weights_ + model.side_weights_, 1e-300)
    factors, coords = [mixes / mixes.sum(axis=1, keepdims=True), *model.factors_[1:]], hidden.coords
    total, batch = 0.0, ENTRIES_PER_BATCH // mixes.shape[1]
    for start in range(0, hidden.nnz, batch):
        entries = slice(start, start + batch)
        terms = [factor[rows] for factor, rows in zip(factors, coords[entries].T, strict=True)]
        probabilities = np.maximum(np.prod(terms, axis=0).sum(axis=1), np.finfo(float).tiny)
        total += hidden.counts[entries] @ np.log(probabilities)
    return float(total / hidden.counts.sum())


def _mean_and_sd(values: Sequence[float]) -> tuple[Any, Any]:
    return (float(np.mean(values)), float(np.std(values))) if values else (None, None)
