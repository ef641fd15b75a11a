"""Help in choosing a rank: held-out likelihood, held-out accuracy and stability."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn import config_context
from sklearn.metrics.pairwise import cosine_similarity

from .._checks import check_number, check_whole
from .._display import text_table
from .._files import Writer, csv_writer, text_writer, write_folder
from .._model import Scoring, held_back_likelihood
from .._progress import Progress
from .._tensor import as_tensor
from .._types import FilePath
from ._methods import SUPERVISED, fit_on, make_tensor_model, predict_scores
from ._study import MIN_PATIENTS, Study, StudyKind, assign_subsets, check_ranks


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

        figure = _figures.plot_ranks([row.rank for row in self.rows], self._columns())
        return {
            "ranks.txt": text_writer(self),
            "ranks.csv": csv_writer([RankSummary._fields, *self.rows]),
            "ranks.png": figure.savefig,
        }

    def __str__(self) -> str:
        columns = self._columns()
        table = [["K", *columns]]
        for i, row in enumerate(self.rows):
            cells = ["{:.3f} ± {:.3f}".format(*column[i]) for column in columns.values()]
            table.append([str(row.rank), *cells])
        note = f"Mean ± standard deviation over {self.n_seeds} seeds. Higher is better throughout."
        return f"{text_table(table)}\n{note}"

    def _columns(self) -> dict[str, NDArray]:
        """Return, by title, an array of shape (ranks, 2): the means and standard deviations."""
        # After the rank, a `RankSummary` is three pairs of a mean and a standard deviation.
        likelihood, accuracy, stability = np.hsplit(np.array(self.rows, float)[:, 1:], 3)
        columns = {"Held-out log-likelihood per event": likelihood}
        if self.metric:
            columns[f"Held-out {self.metric}"] = accuracy
        columns["Stability across samples"] = stability
        return columns


@config_context(transform_output="default")
def compare_ranks(
    X: Any,
    y: Any = None,
    kind: StudyKind | None = None,
    *,
    sample_weight: Any = None,
    ranks: Sequence[int] = (5, 10, 15, 25, 50),
    n_seeds: int = 3,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> RankComparison:
    """Fit each rank to several samples: a supervised model or, without `y`, `PoissonCP`.

    Models are fitted on two thirds of the validation set of `evaluate`'s split, and scored on its
    training set, so its test set stays unseen. The parameters are those of `evaluate`.
    """
    ranks = check_ranks(ranks)
    check_whole("n_seeds", n_seeds, 2, 1000)
    if y is None:
        X = as_tensor(X)
        check_number("The number of patients", len(X), MIN_PATIENTS)
        # PoissonCP ignores this constant outcome, and the split is not stratified by it.
        study = Study(X, np.zeros(len(X)), np.ones(len(X)), "regression", np.arange(len(X)))
        method = "CP-APR"
        metric = None
    else:
        study = Study.from_input(X, y, kind, sample_weight)
        method = SUPERVISED[study.kind][0]
        metric = study.metric
    split = study.split(seed)
    # The samples come from the validation set, so to them the training set is new.
    persons = study.X._persons[split.validation]
    held_out = study[split.training]

    rows = []
    with Progress("comparing ranks", len(ranks) * n_seeds, progress) as bar:
        for rank in ranks:
            likelihoods = []
            accuracies = []
            factors = []
            for sample_seed in range(seed, seed + n_seeds):
                bar.advance(note=f"K = {rank}")
                # Each seed draws another two thirds of the patients.
                subsets = assign_subsets(persons, strata=[], shares=(2, 1), seed=sample_seed)
                sample = study[split.validation[subsets == 0]]
                model = make_tensor_model(method, rank, {"random_state": sample_seed} | options)
                fit_on(model, sample.X, sample)
                likelihoods.append(held_back_likelihood(Scoring(model.model_, held_out.X)))
                # An empty phenotype holds the overall shares, and would match any other empty one.
                is_filled = model.model_.weights.any(axis=0)
                factors.append([factor * is_filled for factor in model.model_.dense_factors])
                if metric:
                    accuracies.append(held_out.measure(predict_scores(model, held_out.X)))
            matches = [factor_match(*pair) for pair in combinations(factors, 2)]
            rows.append(
                RankSummary(
                    rank, *_summarise(likelihoods), *_summarise(accuracies), *_summarise(matches)
                )
            )
    return RankComparison(rows, metric, n_seeds)


def factor_match(first: Sequence[NDArray], second: Sequence[NDArray]) -> float:
    """Pair the phenotypes of two models, and return the mean product of their modes' cosines.

    Each model is a factor, (codes, phenotypes), for each code mode. If one is empty, return NaN.
    """
    if not (first[0].size and second[0].size):
        return np.nan
    cosines = [cosine_similarity(a.T, b.T) for a, b in zip(first, second, strict=True)]
    similarity = np.prod(cosines, axis=0)
    return float(similarity[linear_sum_assignment(similarity, maximize=True)].mean())


def _summarise(values: Sequence[float]) -> tuple[Any, Any]:
    """Return the mean and the standard deviation (NaN of one value), or two Nones if empty."""
    if not values:
        return None, None
    return float(np.mean(values)), float(np.std(values)) if len(values) > 1 else np.nan
