"""What phenotypes are compared with: a ridge model on all raw codes, and one on none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._blocks import Local
from ..._kernels import Rows, one_blas_thread, thread_count
from ..._model import (
    LENGTH_POWER,
    PATIENT_MODE,
    Counting,
    Expectations,
    Features,
    Loss,
    Vocabulary,
    length_scales,
    record_sizes,
)
from ..._tensor import CountTensor, margins, merge_unpaired, stack_margins
from ..._types import Floats, Integers
from ..core.privacy import count_patients
from ..core.records import Records
from .code_ridge import fit_code_ridge
from .design import Design
from .ridge import Posterior, Prior, fit_ridge
from .supervision import Supervision
from .survival import refit_baseline
from .tasks import Task

FIRST_RIDGE = 100  # in patients with a code
RIDGE_ROUNDS = 4
HAZARD_ROUNDS = 3
COUNTING = Counting(volume="all", has_roots=True)


@dataclass(frozen=True)
class CodeBaseline:
    """A linear model on volume, the covariates and some codes, which it knows by position."""

    supervision: Supervision
    codes: Integers
    losses: Sequence[Loss] = ()  # by output
    coef: Sequence[Floats] = ()

    @classmethod
    @one_blas_thread
    def fit(
        cls, records: Records, tasks: Mapping[str, Task], with_codes: bool, n_threads: int | None
    ) -> Self:
        X = records.tensor
        vocabulary = Vocabulary.of(X)
        supervision = Supervision.learn(Local(records), vocabulary, tasks)
        codes = np.empty(0, int)
        if with_codes:
            codes = np.flatnonzero(np.concatenate(count_patients(X)))
        model = cls(supervision.with_volume(COUNTING, vocabulary), codes)
        features = model.features(X)
        response = supervision.patient_targets(records)
        n_threads = thread_count(n_threads, X.nnz)
        design = Design.of(features, response, n_threads)
        bare = Local(Design.of_dense(features.dense, response, n_threads))
        losses = []
        coefs = []
        for k, term in enumerate(supervision.terms(PATIENT_MODE)):
            base = fit_ridge(
                bare, k, term.loss.probabilistic, Prior(model.supervision.penalty_groups)
            )
            coefs.append(_add_codes(design, k, base) if len(codes) else base.coef)
            loss = base.loss
            for _ in range(HAZARD_ROUNDS):
                loss = refit_baseline(Local(design), k, loss, coefs[-1])
            losses.append(loss)
        return replace(model, losses=losses, coef=coefs)

    def features(self, X: CountTensor) -> Features:
        """Which codes each patient has, scaled down in a long record; volume; and covariates."""
        matrices = margins(merge_unpaired(X))
        sizes = record_sizes(X, matrices)
        totals = stack_margins(matrices, X)
        presence = Rows.of_sparse(totals[:, self.codes].sign())
        others = self.supervision.dense_features(X, COUNTING.volume_terms(sizes))
        return Features(presence.scaled(length_scales(sizes, LENGTH_POWER)), others)

    def predict(self, X: CountTensor) -> Expectations:
        features = self.features(X)
        scores = np.column_stack([features.times(coef[:-1]) + coef[-1] for coef in self.coef])
        found = Expectations()
        first = 0
        for encoder in self.supervision.encoders:
            task = encoder.fitted(self.losses[first])
            shift, factor = encoder.score_units
            last = first + len(task.outputs)
            found |= task.expectations_by_key(shift + factor * scores[:, first:last])
            first = last
        return found


def _add_codes(design: Design, k: int, base: Posterior) -> Floats:
    """Choose the ridge as `fit_ridge` does, with each code's degrees of freedom taken by itself."""
    n_codes = design.sparse.n_codes
    coef = np.append(np.zeros(n_codes), base.coef)
    ridge = FIRST_RIDGE * base.mean_curvature * np.mean(design.sparse.counts**2)
    for _ in range(RIDGE_ROUNDS):
        coef, information = fit_code_ridge(Local(design), k, base, ridge, coef)
        freedom = (information / (information + ridge)).sum()
        ridge = base.dispersion * freedom / max(coef[:n_codes] @ coef[:n_codes], 1e-100)
    return coef
