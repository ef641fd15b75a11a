"""Help in choosing a rank: held-out likelihood, held-out accuracy and stability."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn import config_context

from .._checks import check_number, check_whole
from .._files import Writer, csv_writer, text_writer, write_folder
from .._model import Scoring, cosines_by_mode, held_back_likelihood
from .._progress import Progress
from .._tensor import as_tensor
from .._types import FilePath
from ._methods import BASELINES, METHODS, fitted, scores_of, tensor_model
from ._results import aligned
from ._study import MIN_PATIENTS, Study, StudyKind, checked_ranks, deal, split_rows

RANKS = (5, 10, 15, 25, 50)
N_SEEDS = 3
KEPT_AND_LEFT = (2, 1)  # a fit has no randomness of its own, so each seed draws other patients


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

    def write(self, folder: FilePath) -> None:
        """Write ranks.txt, ranks.csv and ranks.png."""
        write_folder(folder, self.writers())

    def writers(self) -> dict[str, Writer]:
        """Return, by name, the function that writes each file."""
        from . import _figures

        figure = _figures.rank_panels([row.rank for row in self.rows], self._columns())
        return {
            "ranks.txt": text_writer(self),
            "ranks.csv": csv_writer([RankSummary._fields, *self.rows]),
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
            "stability": "Stability across samples",
        }
        return {
            title: np.array([[getattr(r, name), getattr(r, f"{name}_sd")] for r in self.rows])
            for name, title in titles.items()
            if self.metric or name != "accuracy"
        }


@config_context(transform_output="default")
def compare_ranks(
    X: Any,
    y: Any = None,
    kind: StudyKind | None = None,
    *,
    sample_weight: Any = None,
    ranks: Sequence[int] = RANKS,
    n_seeds: int = N_SEEDS,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> RankComparison:
    """Fit each rank to several samples: a supervised model or, without `y`, `PoissonCP`.

    Models are fitted on two thirds of the validation part of `evaluate`'s split, and scored on its
    training part, so its test part stays unseen. The parameters are those of `evaluate`.
    """
    ranks = checked_ranks(ranks)
    check_whole("n_seeds", n_seeds, 2, 1000)
    study = None if y is None else Study.of(X, y, kind, sample_weight)
    if study is None:
        X = as_tensor(X)
        method = "CP-APR"
        check_number("The number of patients", len(X), MIN_PATIENTS)
        fit, held, _ = split_rows(np.arange(len(X)), X._persons, [], seed)
    else:
        X = study.X
        method = METHODS[study.kind][len(BASELINES)]
        fit, held, _ = study.split(seed)
    X_held = X[held]

    rows = []
    with Progress("comparing ranks", len(ranks) * n_seeds, progress) as bar:
        for rank in ranks:
            likelihoods = []
            accuracies = []
            factors = []
            for own_seed in range(seed, seed + n_seeds):
                bar.advance(note=f"K = {rank}")
                model = tensor_model(method, rank, options | {"random_state": own_seed})
                drawn = fit[deal(X._persons[fit], [], KEPT_AND_LEFT, own_seed) == 0]
                model = fitted(model, X[drawn], study[drawn]) if study else model.fit(X[drawn])
                likelihoods.append(held_back_likelihood(Scoring(model.model_, X_held)))
                factors.append(model.model_.dense_factors)
                if study is not None:
                    accuracies.append(study[held].accuracy(scores_of(model, X_held)))
            matches = [factor_match(*pair) for pair in combinations(factors, 2)]
            summaries = map(_mean_and_sd, (likelihoods, accuracies, matches))
            rows.append(RankSummary(rank, *(value for pair in summaries for value in pair)))
    return RankComparison(rows, None if study is None else next(iter(study.metrics)), n_seeds)


def factor_match(first: Sequence[NDArray], second: Sequence[NDArray]) -> float:
    """Pair the phenotypes of two models, and return the mean product of their modes' cosines."""
    similarity = cosines_by_mode(first, second).prod(axis=0)
    return float(similarity[linear_sum_assignment(similarity, maximize=True)].mean())


def _mean_and_sd(values: Sequence[float]) -> tuple[Any, Any]:
    return (float(np.mean(values)), float(np.std(values))) if values else (None, None)
