"""Applying a model to some patients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from .. import _kernels as kernels
from .._kernels import Rows
from .._tables import pad
from .._tensor import (
    PATIENT_MODE,
    CountTensor,
    compute_margins,
    join_parts,
    merge_unpaired,
    recode,
    restrict,
    split_by_part,
    stack_margins,
)
from .._types import Floats
from .counting import keep_known, length_scales, record_sizes
from .covariates import encode_covariates
from .head import Features
from .layout import project, project_codes
from .model import Alignment, Model, check_size
from .sparse import number_parts, project_codes_sparsely

# A patient is a member of a phenotype from this loading. Dense phenotypes all take a little of a
# long record, so their loading must also be this share of the patient's events.
MEMBER_EVENTS = 0.5
DENSE_MEMBER_SHARE = 0.1

Loadings = Rows | Floats  # (patients, rank): sparse if the phenotypes are
Expectations = dict[tuple[str, Any], Floats]  # by `Output.key`


@dataclass(frozen=True, eq=False)
class Scoring:
    """A model and a tensor. Each step from the codes to the scores is taken once, when needed.

    Four tensors follow from `X`, each from the one before: `_merged`, `tensor`, `known`, `aligned`.
    A `Match` has the two maps between them: `moves` gives `tensor`, and `places` gives `aligned`.
    """

    model: Model
    X: CountTensor

    @cached_property
    def n_threads(self) -> int:
        return kernels.thread_count(self.model.n_threads, self.X.nnz)

    @cached_property
    def _merged(self) -> CountTensor:
        """The events that the model reads. A sparse one also uses those missing a linked code."""
        return merge_unpaired(self.X) if self.model.sparse else self.X

    @cached_property
    def alignment(self) -> Alignment:
        return self.model.align(self._merged)

    @cached_property
    def tensor(self) -> CountTensor:
        """The events that the model reads, with their codes in its order. Unknown codes stay."""
        parts = list(self._merged.parts)
        for n, matches in enumerate(split_by_part(self.X, self.alignment.matches)):
            moves, labels, _, is_identity = zip(*matches, strict=True)
            if not all(is_identity):
                parts[n] = recode(parts[n], moves, labels)
        return join_parts(parts)

    @cached_property
    def known(self) -> CountTensor:
        """The events whose codes the fit knew."""
        return restrict(self.tensor, self.alignment.is_usable)

    @cached_property
    def aligned(self) -> CountTensor:
        """The known events, with their codes numbered as in the model."""
        places = split_by_part(self.X, (match.places for match in self.alignment.matches))
        labels = split_by_part(self.X, (mode.labels for mode in self.model.vocabulary.code_modes))
        parts = map(recode, self.known.parts, places, labels)
        return join_parts([part._with(_unpaired=None, _has_blanks=False) for part in parts])

    @cached_property
    def margins(self) -> list[CountTensor]:
        """By code mode, each patient's total for each code of `tensor`."""
        return compute_margins(self.tensor, self.n_threads)

    @cached_property
    def code_totals(self) -> csr_array:
        """(patients, codes): the totals of the codes that the fit knew, by the model's numbers."""
        totals = stack_margins(keep_known(self.margins, self.alignment.is_usable))
        numbers = np.concatenate(self.alignment.numbers).take(totals.indices)
        shape = len(self.X), self.model.vocabulary.n_codes
        return csr_array((totals.data, numbers, totals.indptr), shape)

    @cached_property
    def sizes(self) -> Floats:
        """The `record_sizes` of the codes that count towards volume."""
        if self.model.counting.volume != "known":
            return record_sizes(self.X, self.margins)
        if self.model.sparse:
            return record_sizes(self.X, keep_known(self.margins, self.alignment.is_usable))
        return record_sizes(self.known)

    @cached_property
    def loadings(self) -> Loadings:
        """Each patient's events by phenotype, as counted."""
        model = self.model
        if model.sparse:
            counted = model.counting.count(self.tensor, self.margins)
            cells = number_parts(counted.parts, self.alignment.numbers)
            totals = number_parts(self.margins, self.alignment.numbers)
            return model.sparse.project(cells, totals, self.n_threads)
        check_size(model.rank, n_patients=len(self.X))
        counted = model.counting.count(self.aligned, compute_margins(self.aligned, self.n_threads))
        rows = model.layout.rows(counted)
        rows = rows.with_counts(np.ascontiguousarray(rows.counts))
        return project(rows, model.padded_stack, model.rank, model.prior, model.n_threads)

    @cached_property
    def features(self) -> Features:
        """What the head reads of each patient."""
        head = self.model.head
        volume = self.model.counting.volume_terms(self.sizes)
        others = np.hstack([volume, encode_covariates(head.covariates, self.X)])
        return Features.from_loadings(
            self.loadings, others, length_scales(self.sizes, head.length_power)
        )

    def get_features(self, mode: int) -> Features:
        """Return what the head reads of each patient, or of each of X's codes in a mode."""
        if mode == PATIENT_MODE:
            return self.features
        events = project_mode(self.model, self.X, mode)
        n_others = len(self.model.head.other_columns)  # codes have no volume or covariates
        return Features.from_loadings(events, np.zeros((len(events), n_others)))

    def count_events_beyond(self, kept: CountTensor) -> float:
        """Return how many events of `tensor` are not in `kept`, a subset such as `known`."""
        events = self.tensor.all_events
        lost = events - kept.all_events
        return float(lost[lost > 1e-12 * events].sum())  # more than rounding error

    @cached_property
    def scores(self) -> dict[str, Floats]:
        """By task, (rows, outputs): the log-odds, the log hazards or the linear predictions."""
        head = self.model.head
        features = {mode: self.get_features(mode) for mode in {task.mode for task in head.tasks}}
        return {task.name: head.scores(task, features[task.mode]) for task in head.tasks}

    @cached_property
    def expectations(self) -> Expectations:
        """By output, each row's probability or predicted value."""
        found = Expectations()
        for task in self.model.head.tasks:
            found |= task.expectations_by_key(self.scores[task.name])
        return found


def project_mode(model: Model, X: CountTensor, mode: int) -> Floats:
    """Return (codes, rank): the events by phenotype of each of X's codes in one mode.

    The patients are projected by their known codes, and then every code by its patients' loadings.
    """
    scoring = Scoring(model, _with_model_size(model, X, mode)._with(_unpaired=None))
    patients = scoring.loadings
    n_events = as_sparse(patients).sum()
    if not n_events:
        return np.zeros((X.shape[mode], model.rank))
    if isinstance(patients, Rows):
        events = project_codes_sparsely(X, mode, patients)
    else:
        # The other modes are numbered as in the model, and this one stays as it is.
        labels = [code_mode.labels for code_mode in model.vocabulary.parts[0]]
        n_modes = len(labels)  # of codes, in the first part
        places = [match.places[match.moves] for match in scoring.alignment.matches[:n_modes]]
        identity = np.arange(X.shape[mode])
        places[mode - 1] = identity
        labels[mode - 1] = identity
        factors = [patients, *model.dense_factors[:n_modes]]
        tensor = recode(X, places, labels)
        events = project_codes(tensor, mode, factors, model.prior, model.dtype, model.n_threads)
    # A code's events grow with the cohort; the head knows them at the training cohort's size.
    return events * (model.weights.sum() / n_events)


def _with_model_size(model: Model, X: CountTensor, mode: int) -> CountTensor:
    """Give one mode of a tensor without labels the model's size, dropping any codes past it."""
    if X.labels is not None:
        return X
    labels = list(X._code_labels)
    places = list(X._code_labels)
    labels[mode - 1] = np.arange(model.vocabulary.parts[0][mode - 1].size)
    places[mode - 1] = pad(labels[mode - 1], X.shape[mode], -1)
    return recode(X, places, labels)


def as_dense(loadings: Loadings) -> Floats:
    """Return (patients, rank) as an array, or raise if that would be too large."""
    if not isinstance(loadings, Rows):
        return loadings
    rank = loadings.n_codes  # its columns
    check_size(rank, n_patients=len(loadings))
    return loadings.matrix.toarray()


def as_sparse(loadings: Loadings) -> csr_array:
    return loadings.matrix if isinstance(loadings, Rows) else csr_array(loadings)


def membership_thresholds(loadings: Loadings) -> Floats:
    """Return the loading from which each patient is a member of a phenotype."""
    if isinstance(loadings, Rows):
        return np.full(len(loadings), MEMBER_EVENTS)
    return np.maximum(DENSE_MEMBER_SHARE * loadings.sum(axis=1), MEMBER_EVENTS)


def find_members(loadings: Loadings) -> csr_array:
    """Return (patients, rank): who has each phenotype."""
    if isinstance(loadings, Rows):
        return loadings.matrix >= MEMBER_EVENTS
    return csr_array(loadings >= membership_thresholds(loadings)[:, None])
