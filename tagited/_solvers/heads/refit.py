"""Heads on phenotypes that are fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks, Local
from ..._kernels import Rows, one_blas_thread, thread_count
from ..._model import PATIENT_MODE, Features, Model, read_patients
from ..core.assembly import PhenotypeStats, summarise
from ..core.records import Records
from .design import Design, LossTerm, Response
from .head import OutputHead, finish_head
from .kinship import kinship_precision
from .ridge import Prior, fit_ridge
from .supervision import Supervision
from .tasks import Task


def fit_heads(
    designs: Blocks[Design], terms: Sequence[LossTerm], prior: Prior, contrasts: NDArray
) -> list[OutputHead]:
    return [
        finish_head(
            designs, k, term, fit_ridge(designs, k, term.loss.probabilistic, prior), contrasts
        )
        for k, term in enumerate(terms)
    ]


def fit_code_heads(
    events: NDArray, targets: Response, terms: Sequence[LossTerm]
) -> list[OutputHead]:
    """Fit the tasks on a code mode, to its (codes, rank) events."""
    design = Design.of(Features.of(events, None, events[:, :0]), targets)
    prior = Prior(np.zeros(events.shape[1], np.intp))
    return fit_heads(Local(design), terms, prior, np.empty((0, 0)))


@one_blas_thread
def refit_head(model: Model, records: Records, requests: Mapping[str, Task]) -> Model:
    """Return the model with a head for these patients. Its covariates are those that they have."""
    if any(model.vocabulary.mode_number(task.mode) for task in requests.values()):
        raise ValueError("Only a head that predicts for patients can be refitted.")
    X = records.tensor
    supervision = Supervision.learn(Local(records), model.vocabulary, requests)
    supervision = supervision.with_volume(model.counting, model.vocabulary)
    head = replace(model.head, covariates=supervision.covariates)
    # New patients are why it is refitted.
    scoring = read_patients(replace(model, head=head, allow_drift=True), X)
    loadings = scoring.loadings
    features = scoring.features
    n_threads = thread_count(model.n_threads, X.nnz)
    designs = Local(Design.of(features, supervision.patient_targets(records), n_threads))
    rank = len(model.names)
    prior = Prior(np.append(np.zeros(rank, np.intp), 1 + supervision.penalty_groups))
    if isinstance(loadings, Rows) and rank:
        prior = replace(prior, kinship=kinship_precision(Local(loadings)))
    heads = fit_heads(designs, supervision.terms(PATIENT_MODE), prior, supervision.contrasts)
    levels = PhenotypeStats(*summarise(loadings, features, X._persons)).member_features
    head = supervision.build_head({PATIENT_MODE: heads}, np.arange(rank), levels)
    return replace(model, head=replace(head, length_power=model.head.length_power))
