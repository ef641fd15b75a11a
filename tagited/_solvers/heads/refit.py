"""Heads on phenotypes that are fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks, Local
from ..._kernels import Rows, one_blas_thread, thread_count
from ..._model import Model, score_checked
from ..._tensor import PATIENT_MODE
from ..core.assembly import PhenotypeStats, summarise
from ..core.records import Records
from .design import Design, LossTerm, Response
from .head import OutputHead, finish_head
from .ridge import RidgePrior, fit_ridge
from .similarity import similarity_precision
from .supervision import CodeTask, Supervision
from .tasks import Task


def fit_heads(
    designs: Blocks[Design], terms: Sequence[LossTerm], prior: RidgePrior, contrasts: NDArray
) -> list[OutputHead]:
    """Fit each output's ridge model, and calibrate it."""
    heads = []
    for k, term in enumerate(terms):
        posterior = fit_ridge(designs, k, term.loss.probabilistic, prior)
        heads.append(finish_head(designs, k, term, posterior, contrasts))
    return heads


def fit_code_heads(events: NDArray, task: CodeTask) -> list[OutputHead]:
    """Fit the tasks on a code mode, to its (codes, rank) events."""
    designs = make_code_design(events, task.response)
    return fit_heads(
        designs, task.terms, RidgePrior.shared(events.shape[1]), contrasts=np.empty((0, 0))
    )


def make_code_design(events: NDArray, response: Response) -> Blocks[Design]:
    """Return the design of a task on codes, from their (codes, rank) events."""
    return Local(Design.from_dense(np.log1p(events), response))


@one_blas_thread
def refit_head(model: Model, records: Records, tasks: Mapping[str, Task]) -> Model:
    """Return the model with a head for these patients. Its covariates are those that they have."""
    if any(task.is_on_codes for task in model.head.tasks):
        raise ValueError("Only a head that predicts for patients can be refitted.")
    X = records.tensor
    supervision = Supervision.learn(Local(records), model.vocabulary, tasks)
    supervision = supervision.with_volume(model.counting, model.vocabulary)
    head = replace(model.head, covariates=supervision.covariates)
    # Drift is expected: it is the usual reason for a refit.
    scoring = score_checked(replace(model, head=head, allow_drift=True), X)
    loadings = scoring.loadings
    features = scoring.features
    n_threads = thread_count(model.n_threads, X.nnz)
    designs = Local(Design.from_features(features, supervision.make_response(records), n_threads))
    prior = supervision.make_prior(model.rank)
    if isinstance(loadings, Rows):
        prior = prior._replace(similarity=similarity_precision(Local(loadings)))
    heads = fit_heads(designs, supervision.terms(PATIENT_MODE), prior, supervision.contrasts)
    stats = PhenotypeStats(*summarise(loadings, features, X._persons))
    head = supervision.build_head(
        {PATIENT_MODE: heads}, np.arange(model.rank), stats.member_features
    )
    return replace(model, head=replace(head, length_power=model.head.length_power))
