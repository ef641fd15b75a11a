"""What phenotypes are compared with: a ridge model on all raw codes, and one on none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Local
from ..._kernels import Rows, one_blas_thread, thread_count
from ..._model import (
    LENGTH_POWER,
    Counting,
    Expectations,
    Features,
    Loss,
    Vocabulary,
    length_scales,
    record_sizes,
)
from ..._tensor import PATIENT_MODE, CountTensor, compute_margins, merge_unpaired, stack_margins
from ..._types import Floats, Integers
from ..core.records import Records
from .code_ridge import fit_code_ridge
from .design import Design
from .ridge import Posterior, RidgePrior, fit_ridge
from .supervision import Supervision
from .survival import refit_baseline
from .tasks import Task

FIRST_RIDGE = 100  # at first, the prior on a code's effect is worth so many patients with it
RIDGE_ROUNDS = 4
HAZARD_ROUNDS = 3
COUNTING = Counting(volume="all", has_roots=True)


class LinearModel(NamedTuple):
    """One output's coefficients, of the codes, the dense features and the constant."""

    coef: Floats
    loss: Loss  # with its baseline hazard, if it has one


@dataclass(frozen=True)
class CodeBaselines:
    """Two models on volume and the covariates, of which one also reads every code, by position."""

    supervision: Supervision
    codes: Integers  # those with training events, numbered with the modes side by side
    # Each of these two has a model for each output.
    with_codes: Sequence[LinearModel] = ()
    without_codes: Sequence[LinearModel] = ()

    @classmethod
    @one_blas_thread
    def fit(cls, records: Records, tasks: Mapping[str, Task], n_threads: int | None) -> Self:
        """Fit both models to these patients."""
        X = records.tensor
        vocabulary = Vocabulary.from_tensor(X)
        supervision = Supervision.learn(Local(records), vocabulary, tasks)
        supervision = supervision.with_volume(COUNTING, vocabulary)
        margins = compute_margins(merge_unpaired(X))
        seen_codes = np.flatnonzero(np.bincount(stack_margins(margins, X).indices))
        unfitted = cls(supervision, seen_codes)
        features = unfitted._make_features(X, margins)
        response = supervision.make_response(records)
        design = Design.from_features(features, response, thread_count(n_threads, X.nnz))
        dense_design = Local(Design.from_dense(features.dense, response, design.n_threads))
        with_codes = []
        without_codes = []
        for k, term in enumerate(supervision.terms(PATIENT_MODE)):
            prior = RidgePrior(supervision.penalty_groups)
            base = fit_ridge(dense_design, k, term.loss.probabilistic, prior)
            base_coef = np.append(np.zeros(len(seen_codes)), base.coef)
            coef = _add_codes(design, k, base, base_coef) if len(seen_codes) else base_coef
            with_codes.append(_fit_hazard(design, k, base.loss, coef))
            without_codes.append(_fit_hazard(design, k, base.loss, base_coef))
        return replace(unfitted, with_codes=with_codes, without_codes=without_codes)

    def predict(self, X: CountTensor) -> tuple[Expectations, Expectations]:
        """Return the predictions with the codes, and those without."""
        features = self._make_features(X, compute_margins(merge_unpaired(X)))
        return self._predict(features, self.with_codes), self._predict(features, self.without_codes)

    def _make_features(self, X: CountTensor, margins: list[CountTensor]) -> Features:
        """Return which codes each patient has, scaled by record length; volume; and covariates."""
        sizes = record_sizes(X, margins)
        presence = Rows.from_sparse(stack_margins(margins, X)[:, self.codes].sign())
        dense = self.supervision.volume_and_covariates(X, COUNTING.volume_terms(sizes))
        return Features(presence.scale_rows(length_scales(sizes, LENGTH_POWER)), dense)

    def _predict(self, features: Features, models: Sequence[LinearModel]) -> Expectations:
        """Return each task's expected labels, from a model for each output."""
        remaining = iter(models)
        expectations = Expectations()
        for encoder in self.supervision.encoders:
            coefs, losses = zip(*islice(remaining, len(encoder.task.outputs)), strict=True)
            scores = np.column_stack([features.matvec(coef[:-1]) + coef[-1] for coef in coefs])
            shift, factor = encoder.score_units
            expectations |= encoder.fitted(losses[0]).expectations_by_key(shift + factor * scores)
        return expectations


def _fit_hazard(design: Design, k: int, loss: Loss, coef: NDArray) -> LinearModel:
    """Return a model with these coefficients and, for a time to event, its baseline hazard."""
    for _ in range(HAZARD_ROUNDS):
        loss = refit_baseline(Local(design), k, loss, coef)
    return LinearModel(coef, loss)


def _add_codes(design: Design, k: int, base: Posterior, coef: NDArray) -> Floats:
    """Fit the codes too. The ridge gets MacKay's updates, from the diagonal of the Hessian."""
    n_codes = design.sparse.n_codes
    ridge = FIRST_RIDGE * base.mean_curvature * np.mean(design.sparse.counts**2)
    for _ in range(RIDGE_ROUNDS):
        coef, information = fit_code_ridge(Local(design), k, base, ridge, coef)
        freedom = (information / (information + ridge)).sum()
        ridge = base.dispersion * freedom / max(coef[:n_codes] @ coef[:n_codes], 1e-100)
    return coef
