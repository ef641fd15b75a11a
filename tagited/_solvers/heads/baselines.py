"""What a report compares the phenotypes with: a model on all raw codes, and one on none."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._blocks import Local
from ..._kernels import Rows, one_blas_thread, thread_count
from ..._model import LENGTH_POWER, Counting, Features, Vocabulary, length_scales, record_sizes
from ..._types import Floats
from ..core.records import Records
from .code_ridge import fit_code_ridge
from .design import Design
from .ridge import Posterior, Prior, fit_ridge
from .survival import refit_baseline
from .tasks import Encoding, Task

Expectations = dict[tuple[str, Any], Floats]  # by `Output.key`

FIRST_RIDGE = 100  # in patients with a code
RIDGE_ROUNDS, BASELINE_ROUNDS = 4, 3


@one_blas_thread
def predict_baselines(
    records: Records, requests: Mapping[str, Task], n_threads: int | None
) -> tuple[Expectations, Expectations]:
    """Predict for every patient, labelled or not: from all raw codes, and from no code at all.

    Both models have volume and the covariates. The first is a ridge on which codes a patient has.
    """
    X = records.tensor
    n_threads = thread_count(n_threads, X.nnz)
    vocabulary, counting = Vocabulary.of(X), Counting(volume="all", has_roots=True)
    encoding = Encoding.learn(Local(records), vocabulary, requests).with_volume(
        counting, vocabulary
    )
    sizes = record_sizes(X, n_threads)
    others = encoding.other_features(X, counting.volume_terms(sizes))
    bare = Design.of_dense(others, encoding.patient_targets(records), n_threads)
    totals = X.all_code_totals(n_threads)
    presence = Rows.of_sparse(totals[:, np.unique(totals.indices)].sign())
    scaled = presence.scaled(length_scales(sizes, LENGTH_POWER))
    with_codes = Design.of(Features(scaled, others), bare.targets, n_threads)

    fits: tuple[list, list] = [], []
    for k, term in enumerate(encoding.terms(0)):
        base = fit_ridge(Local(bare), k, term.loss.probabilistic, Prior(encoding.other_groups))
        full = _add_codes(with_codes, k, base)
        for fit, design, posterior in zip(fits, (with_codes, bare), (full, base), strict=True):
            loss = posterior.loss
            for _ in range(BASELINE_ROUNDS):
                loss = refit_baseline(Local(design), k, loss, posterior.coef)
            fit.append((loss, design.times(posterior.coef)))
    return encoding.expectations(fits[0]), encoding.expectations(fits[1])


def _add_codes(design: Design, k: int, base: Posterior) -> Posterior:
    """Choose the ridge as `fit_ridge` does, with each code's freedom taken by itself."""
    n_codes = design.sparse.n_codes
    coef = np.append(np.zeros(n_codes), base.coef)
    ridge = FIRST_RIDGE * base.mean_curvature * np.mean(design.sparse.counts**2)
    for _ in range(RIDGE_ROUNDS):
        coef, information = fit_code_ridge(Local(design), k, base, ridge, coef)
        freedom = (information / (information + ridge)).sum()
        ridge = base.dispersion * freedom / max(coef[:n_codes] @ coef[:n_codes], 1e-100)
    return base._replace(coef=coef)
