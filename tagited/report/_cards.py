"""How far to trust each phenotype: do its codes meet, and do other patients give it too?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from .._blocks import Local
from .._estimators import Supervised
from .._model import SMALLEST_GROUP, Model, Phenotype, Vocabulary, cosines_by_mode
from .._solvers import Records, carriers_of, fit_model
from .._tensor import CountTensor
from ..evaluation import deal, is_small

CODES_PER_CHART, COHERENT_CODES = 6, 5
ALIKE = 0.8  # the mean cosine, over the modes, at which two phenotypes are the same


@dataclass(frozen=True)
class Card:
    """A phenotype without the codes that only 1 to 10 patients have, and what supports it.

    Attributes
    ----------
    coherence : from −1 to 1
        The weighted mean NPMI of its leading codes: 0 if they meet in patients only by chance.
    n_halves : 0, 1 or 2
        In how many of two disjoint halves of the patients a fit without labels finds it again.
    members : {mode: share}, for its leading codes
        Of the patients who have the phenotype, those who have the code. NaN if either group, or
        the rest, is 1 to 10 patients.
    """

    phenotype: Phenotype
    coherence: float
    n_halves: int
    members: dict[str, list[float]]


def cards_of(
    estimator: Supervised,
    X: CountTensor,
    loadings: NDArray,
    phenotypes: Sequence[Phenotype],
    seed: int,
) -> list[Card]:
    """Return a card for each phenotype, in the model's order. X is over the model's codes."""
    model, carriers = estimator.model_, carriers_of(loadings)
    has = (X.all_code_totals(model.n_threads or 1) > 0).astype(np.float32).tocsc()
    starts = np.cumsum([0, *(mode.size for mode in model.vocabulary.code_modes)])
    places = [
        {code: start + i for i, code in enumerate(mode.labels.tolist())}
        for mode, start in zip(model.vocabulary.code_modes, starts, strict=False)
    ]
    n_halves, cards = _found_in_halves(estimator, X, seed), []
    for r, phenotype in enumerate(phenotypes):
        members, leaders = {}, dict[int, float]()
        for (mode, codes), place in zip(phenotype.codes.items(), places, strict=True):
            counts = (
                has[:, [place[code.code] for code in codes[:CODES_PER_CHART]]].T @ carriers[:, r]
            )
            n = carriers[:, r].sum()
            is_withheld = is_small([counts, n - counts]).any(axis=0) | (n < SMALLEST_GROUP)
            members[mode] = np.where(is_withheld, np.nan, counts / max(n, 1)).tolist()
            leaders |= {place[code.code]: code.weight for code in codes[:COHERENT_CODES]}
        coherent = coherence(has[:, list(leaders)], np.array(list(leaders.values())))
        cards.append(Card(phenotype, coherent, int(n_halves[r]), members))
    return cards


def coherence(has: Any, weights: NDArray) -> float:
    """From (patients, codes) presence. Half a patient is added, so that every pair has a value."""
    if len(weights) < 2:
        return np.nan
    both = ((has.T @ has).toarray() + 0.5) / (has.shape[0] + 1)
    npmi = np.log(both / np.outer(both.diagonal(), both.diagonal())) / -np.log(both)
    return float(np.average(npmi, weights=np.outer(weights, weights) * (1 - np.eye(len(weights)))))


def _found_in_halves(estimator: Supervised, X: CountTensor, seed: int) -> NDArray[np.int_]:
    model, halves = estimator.model_, deal(X.persons, [], (1, 1), seed)
    settings = replace(
        estimator.settings(),
        n_components=len(model.names),
        guidance=0,
        init=None,
        seeds=None,
        solver="auto",
        verbose=False,
    )
    if estimator.settings().fits_evidence:
        settings = replace(settings, repeats=estimator.repeats_, pairs=estimator.pairs_)
    parts = [part for part in (X[halves == half] for half in (0, 1)) if part.all_events.any()]
    fits = (
        fit_model(Local(Records(part, {})), Vocabulary.of(part), {}, settings).model
        for part in parts
    )
    return np.sum([have_partners(model, other) for other in fits], axis=0)


def have_partners(model: Model, other: Model) -> NDArray[np.bool_]:
    cosines = cosines_by_mode(model.factors, other.factors).mean(axis=0)
    cosines, found = cosines * other.weights.any(axis=0), np.zeros(len(cosines), bool)
    ours, theirs = linear_sum_assignment(-cosines)
    found[ours] = cosines[ours, theirs] > ALIKE
    return found
