"""The fitted model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, hstack, vstack

from .. import _kernels as kernels
from .._blocks import Blocks, Local
from .._checks import check_choice
from .._kernels import Rows
from .._tensor import CountTensor, joined_parts
from .._types import Floats, Integers, Mask
from .counting import Counting, length_scales, record_sizes
from .covariates import Covariate, covariate_columns, encode_covariates, held_values
from .drift import DriftWarning, Novelty
from .explanations import Explanation, Reason, leading_reasons
from .layout import Layout, project, project_codes, split_scale, with_unit_columns
from .outputs import Features, Head
from .phenotypes import Effect, Phenotype, Phenotypes, leading_codes
from .sparse import SparseProjection, parts_with_places, project_codes_sparsely
from .vocabulary import UnknownCodesWarning, Value, Vocabulary

MAX_CODE_ENTRIES = 10**8  # rank × codes, of dense phenotypes
MAX_PATIENT_ENTRIES = 2 * 10**9  # rank × patients, of dense loadings in one process
# A member of a phenotype owes it half an event. Dense phenotypes all take a little of a long
# record, so there it must also be this share of the patient's events.
MEMBER_EVENTS, DENSE_MEMBER_SHARE = 0.5, 0.1


class Iteration(NamedTuple):
    """One outer iteration. The objective and its Poisson term, Σ m − x log m, are per event."""

    stage: str
    objective: float
    poisson: float
    seconds: float


class Trial(NamedTuple):
    """A candidate strength, its held-out loss relative to a constant's, and its cost per event."""

    strength: float
    validation_loss: float
    likelihood_cost: float


class FitRecord(NamedTuple):
    """How the fit went."""

    history: list[Iteration]
    stops: list[tuple[str, str]]  # each stage, and why it stopped
    objectives: Floats  # the last stage's
    guidance: float
    trials: list[Trial]
    n_patients: int | None  # None in a file of format 1

    @property
    def converged(self) -> bool:
        return all(stop == "tolerance" for _, stop in self.stops[-1:])


class Batch(NamedTuple):
    """New patients, as `Model.read` gives them."""

    tensor: CountTensor  # as given
    sizes: Floats  # as `record_sizes` gives them, if the head needs them

    def rows(self, rows: Any) -> "Batch":
        return Batch(self.tensor[rows], self.sizes[rows])


@dataclass(frozen=True, eq=False)
class Model(Value):
    """Phenotypes, and a head that predicts from them. It holds nothing about any one patient."""

    vocabulary: Vocabulary
    counting: Counting
    # By code mode, (codes, rank). A column sums to one, or to zero if a phenotype lacks the mode.
    factors: Sequence[csc_array]
    weights: Floats  # (`layout`'s parts, rank): training events; 0 if empty
    code_shares: Sequence[Floats]  # by code mode: of the training events, as counted
    names: list[str]
    prevalence: Floats  # (rank,)
    dominated: Mask  # (rank,): which phenotypes are mostly one patient
    prior: float  # events added to each loading in the projection
    head: Head
    record: FitRecord
    sparse: SparseProjection | None = None  # without one, patients are projected on the factors
    dtype: str = "float64"
    n_threads: int | None = None
    allow_drift: bool = False

    def __post_init__(self) -> None:
        for factor in self.factors:
            factor.sum_duplicates()  # or SciPy would note on first use that it has none
        head = self.head
        for array in (self.weights, self.prevalence, head.coef, head.intercept, head.effects):
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # a copy of an array is writable

    @cached_property
    def dense_factors(self) -> list[Floats]:
        factors = [factor.toarray(order="C") for factor in self.factors]
        for factor in factors:
            factor.flags.writeable = False
        return factors

    @cached_property
    def stack(self) -> Floats:
        shares = split_scale(self.weights)[1]
        return self.layout.stacked(self.dense_factors, shares) * self.weights.any(axis=0)

    @cached_property
    def usable(self) -> list[Mask]:
        """By code mode, the codes that the fit knew."""
        if self.sparse:
            return [shares > 0 for shares in self.code_shares]
        return [np.asarray(self.stack[span].any(axis=1)) for span in self.layout.spans]

    @cached_property
    def layout(self) -> Layout:
        """That of the evidence, in which crossed modes are parts of their own."""
        return self.counting.layout(self.vocabulary.layout)

    @property
    def part_weights(self) -> Floats:
        """(parts, rank): the weights, for the parts of the records."""
        firsts = np.unique(self.counting.owners(self.vocabulary.layout), return_index=True)[1]
        return np.add.reduceat(self.weights, firsts)

    @cached_property
    def _padded_stack(self) -> NDArray:
        return kernels.padded(self.stack, self.dtype)

    @cached_property
    def _as_given(self) -> Self:
        """These phenotypes as a model of the counts themselves."""
        if not self.sparse:
            return replace(self, counting=Counting(), weights=self.part_weights)
        # Sparse phenotypes alone give most cells a rate of zero, so a background joins them.
        factors = [
            csc_array(np.column_stack([with_unit_columns(factor, shares), shares]))
            for factor, shares in zip(self.dense_factors, self.code_shares, strict=True)
        ]
        weights = np.column_stack([self.part_weights, self.part_weights.sum(axis=1) + 1])
        names = [*self.names, "background"]
        return replace(
            self, counting=Counting(), factors=factors, weights=weights, names=names, sparse=None
        )

    def read(
        self, tensors: Blocks[CountTensor], for_head: bool, warn: bool = True
    ) -> Blocks[Batch]:
        """Return a batch of new patients, unless it cannot be read."""
        batches, sums = tensors.step(_read_and_count, self, for_head)
        novelty = Novelty(*sums)
        drifts = self._drifts(tensors, novelty)
        if drifts and not self.allow_drift:
            raise ValueError(
                f"{drifts[0]} If the data is right, set allow_drift=True or give --allow-drift."
            )
        for message in drifts + novelty.held():
            warnings.warn(message, DriftWarning, 5)
        if novelty.n_ignored and warn:
            warnings.warn(
                f"{novelty.n_ignored:,.10g} of {novelty.n_events:,.10g} events have a code that "
                "the model does not know, and are in no phenotype.",
                UnknownCodesWarning,
                5,
            )
        return batches

    def drifts(self, X: CountTensor) -> list[str]:
        """Return the ways in which X is coded otherwise than the training data."""
        novelty = _read_and_count(X, self, True)[1]
        return self._drifts(Local(X), novelty) + novelty.held()

    def project(self, X: CountTensor) -> Rows | Floats:
        """Return (patients, rank): the events by phenotype, as counted; sparse if those are."""
        n_threads = kernels.thread_count(self.n_threads, X.nnz)
        if self.sparse:
            X, places = self._numbered(X)
            margins = [part.margins(n_threads) for part in X.parts]
            cells = parts_with_places(self.counting.evidence(X, n_threads, margins).parts, places)
            totals = parts_with_places([margin for part in margins for margin in part], places)
            return self.sparse.loadings(cells, totals, n_threads)
        return self._project_densely(self.vocabulary.aligned(X))

    def features(self, batch: Batch, loadings: Rows | NDArray | None = None) -> Features:
        """Return what the head reads, but for the constant. Pass any loadings at hand."""
        others = encode_covariates(self.head.covariates, batch.tensor)
        if self.head.volume_steps:
            others = np.hstack([self.counting.volume_terms(batch.sizes), others])
        power = self.head.length_power
        scales = length_scales(batch.sizes, power) if power else None
        loadings = self.project(batch.tensor) if loadings is None else loadings
        return Features.of(loadings, scales, others)

    def features_in(self, X: CountTensor, mode: int = 0, check: bool = True) -> Features:
        """Return the `features` of each of X's patients, or of its codes in a mode."""
        if mode == 0:
            # Unchecked, for rows that are known to be like the training ones.
            batch = self._read(X, True) if check else Batch(X, self._sizes(X, self.known(X)))
            return self.features(batch)
        events = self._code_loadings(X, mode)
        return Features.of(events, None, np.zeros((len(events), len(self.head.other_columns))))

    def loadings(self, X: CountTensor, mode: int = 0) -> Floats:
        """Return the events by phenotype of each of X's patients, or of its codes in a mode."""
        if mode:
            return self._code_loadings(X, mode)
        check_size(len(self.names), n_patients=len(X))
        return as_dense(self.project(self._read(X, False).tensor))

    def scores(self, X: CountTensor, check: bool = True) -> dict[str, Floats]:
        """Return, by endpoint, (rows, outputs): the log-odds or the predicted values."""
        endpoints = self.head.endpoints
        features = {mode: self.features_in(X, mode, check) for mode in {e.mode for e in endpoints}}
        return {e.name: self.head.scores(e, features[e.mode]) for e in endpoints}

    def expectations(self, X: CountTensor, check: bool = True) -> dict[tuple[str, Any], Floats]:
        """Return, by `Output.key`, each row's probability or predicted value."""
        return {
            output.key: column
            for endpoint, scores in zip(
                self.head.endpoints, self.scores(X, check).values(), strict=True
            )
            for output, column in zip(
                endpoint.outputs, endpoint.expectations(scores).T, strict=True
            )
        }

    def explain(self, X: CountTensor, output: str | None) -> Explanation:
        k = self._output_number(output)
        mode = self.head.outputs[k].endpoint.mode
        check_size(len(self.names), n_patients=X.shape[mode])
        contributions = self.features_in(X, mode).toarray()
        contributions *= self.head.coef[k]
        columns = self.names + self.head.other_columns
        explanation = Explanation(contributions, float(self.head.intercept[k]), columns)
        explanation.ids = np.arange(len(contributions)) if X.labels is None else X.labels[mode]
        return explanation

    def reasons(self, X: CountTensor, output: str | None, top: int) -> list[list[Reason]]:
        """Return each patient's leading phenotypes and covariates. Volume is no reason to give."""
        k = self._output_number(output)
        if self.head.outputs[k].endpoint.mode:
            raise ValueError("Reasons are given for patients, but this output is for codes.")
        batch, loadings = self._read(X, True), self.project(X)
        features = self.features(batch, loadings)
        columns = [csr_array(part) for part in (features.sparse.matrix, features.dense)]
        names = self.names + self.head.other_columns
        coef = self.head.coef[k] * ~np.isin(names, list(self.head.volume_steps))
        totals = hstack(self.code_totals(X), format="csr")
        shares = self.weights[self.layout.part_of_mode] / np.maximum(self.weights.sum(0), 1e-300)
        rates = [factor.multiply(share) for factor, share in zip(self.factors, shares, strict=True)]
        labels = [code for mode in self.vocabulary.code_modes for code in mode.labels.tolist()]
        return leading_reasons(
            hstack(columns, format="csr").multiply(coef).tocsr(),
            names,
            totals,
            vstack(rates, format="csr"),
            as_sparse(loadings),
            labels,
            top,
        )

    def code_totals(self, X: CountTensor) -> list[csr_array]:
        """Return, by code mode, each patient's total for each of the model's codes."""
        n_threads = kernels.thread_count(self.n_threads, X.nnz)
        margins = [margin for part in X.parts for margin in part.margins(n_threads)]
        matrices = []
        for margin, places, mode in zip(
            margins, self._places(X), self.vocabulary.code_modes, strict=True
        ):
            known = np.flatnonzero(places >= 0)
            entries = np.ones(len(known)), (known, places[known])
            matrices.append(margin.rows.matrix @ csr_array(entries, (len(places), mode.size)))
        return matrices

    def code_events(self, X: CountTensor) -> list[Floats]:
        """Return, by code mode, each known code's events, counted as for `code_shares`."""
        if not self.sparse:
            known = self.vocabulary.aligned(X).restricted(self.usable)
            parts = self.counting.evidence(known, 1).parts
            return [margin.rows.matrix.sum(axis=0) for part in parts for margin in part.margins()]
        is_once = self.counting.repeats == "once"
        pairs = zip(self.code_totals(X), self.usable, strict=True)
        return [(totals.sign() if is_once else totals).sum(axis=0) * used for totals, used in pairs]

    def renamed(self, names: Mapping[str, str]) -> Self:
        for old in names:
            check_choice("A phenotype to rename", old, self.names)
        new = [str(names.get(name, name)).strip() for name in self.names]
        if len({*new, *self.head.other_columns, ""}) < len(new) + len(self.head.other_columns) + 1:
            raise ValueError("Each phenotype needs a name of its own.")
        return replace(self, names=new)

    def known(self, X: CountTensor) -> CountTensor:
        """Return X, over its own codes, with only the events whose codes the fit knew."""
        pairs = zip(self.usable, self._places(X), strict=True)
        return X.restricted([np.append(usable, False)[places] for usable, places in pairs])

    def log_likelihood(self, X: CountTensor) -> float:
        """Return Σ x log m − m per known event, with each patient's own loadings."""
        X = self._known_and_aligned(X)
        loadings, n_events = self._as_given._project_densely(X), _n_known_events(X)
        return float((self._log_rates(X, loadings) - np.einsum("pr->p", loadings).sum()) / n_events)

    def held_back_likelihood(self, X: CountTensor) -> float:
        """Return the mean log-probability of an event's codes, given the patient's other events.

        Each patient's events fall into two halves, and each half is predicted from the other.
        """
        X, model = self._known_and_aligned(X), self._as_given
        first, second = map(joined_parts, zip(*map(_halves, X.parts), strict=True))
        total = 0.0
        for shown, hidden in ((first, second), (second, first)):
            mixes = (model._project_densely(shown) + self.prior) * model.weights.any(axis=0)
            total += self._log_rates(hidden, mixes / mixes.sum(axis=1, keepdims=True))
        return total / _n_known_events(X)

    def phenotypes(self, descriptions: Mapping[Any, Any], top: int) -> Phenotypes:
        weights = self.weights[self.layout.part_of_mode]
        modes = zip(
            self.vocabulary.code_modes, self.factors, weights, self.code_shares, strict=True
        )
        codes = {
            mode.name: leading_codes(
                mode, factor, (events > 0) | bool(self.sparse), overall, descriptions, top
            )
            for mode, factor, events, overall in modes
        }
        events = self.weights.sum(axis=0)
        shares, splits = events / (events.sum() or 1), weights / np.maximum(events, 1e-300)
        head, outputs = self.head, [output.name for output in self.head.outputs]
        per_sd = np.dstack([head.effects, head.intervals[:, : len(self.names)]])
        per_member = per_sd * head.member_levels[:, :, None]
        counts_repeats = self.sparse.counts_repeats if self.sparse else np.zeros(len(self.names))
        return Phenotypes(
            Phenotype(
                name,
                float(shares[r]),
                float(self.prevalence[r]),
                dict(zip(outputs, per_sd[:, r, 0].tolist(), strict=True)),
                {mode: lists[r] for mode, lists in codes.items()},
                dict(zip(outputs, map(tuple, per_sd[:, r, 1:].tolist()), strict=True)),
                dict(zip(codes, splits[:, r].tolist(), strict=True)),
                dict(zip(outputs, map(Effect._make, per_member[:, r].tolist()), strict=True)),
                bool(counts_repeats[r]),
            )
            for r, name in enumerate(self.names)
        )

    def shareable(self) -> Self:
        """Return the model that a file may hold: no rare code, and no one patient's phenotype."""
        factors, weights = list(self.factors), self.weights * ~self.dominated
        parts = self.layout.part_of_mode
        for n, (mode, part) in enumerate(zip(self.vocabulary.code_modes, parts, strict=True)):
            kept = factors[n].multiply(~mode.unsaved[:, None]).multiply(~self.dominated).tocsc()
            kept.eliminate_zeros()
            if kept.nnz == factors[n].nnz:
                continue
            totals = kept.sum(axis=0)
            if self.sparse:
                factors[n] = kept.multiply(1 / np.maximum(totals, 1e-300)).tocsc()
            else:
                dense = with_unit_columns(kept.toarray(), kept @ weights[part])
                factors[n] = csc_array(dense)
            weights[part] *= totals
        unsaved = np.concatenate([mode.unsaved for mode in self.vocabulary.code_modes])
        modes = [mode.shareable() for mode in self.vocabulary.code_modes]
        return replace(
            self,
            vocabulary=self.vocabulary.with_code_modes(modes),
            factors=factors,
            code_shares=[
                own * ~mode.unsaved
                for mode, own in zip(self.vocabulary.code_modes, self.code_shares, strict=True)
            ],
            weights=weights,
            sparse=self.sparse and self.sparse.without(unsaved),
            prevalence=np.where(self.dominated, 0, self.prevalence),
            dominated=np.zeros_like(self.dominated),
        )

    def with_endpoint(self, name: str, **fields: Any) -> Self:
        """Return this model with more known about one endpoint, such as its `class_names`."""
        endpoints = [replace(e, **fields) if e.name == name else e for e in self.head.endpoints]
        return replace(self, head=replace(self.head, endpoints=endpoints))

    def _read(self, X: CountTensor, for_head: bool, warn: bool = True) -> Batch:
        return self.read(Local(X), for_head, warn).only("Scoring")

    def _sizes(self, X: CountTensor, known: CountTensor) -> Floats:
        """Return the `record_sizes` of the events that count towards volume."""
        if self.counting.volume == "none":
            return np.empty((len(X), 0))
        n_threads = kernels.thread_count(self.n_threads, X.nnz)
        counted = X if self.counting.volume == "all" else known
        return record_sizes(counted, n_threads, self.vocabulary.groups(X))

    def _drifts(self, tensors: Blocks[CountTensor], novelty: Novelty) -> list[str]:
        expected = self.vocabulary.unknown_share if any(map(np.any, self.usable)) else 1
        unknown_codes = partial(tensors.sum, _unknown_codes, self)
        return novelty.drifts(self.head.covariates, expected, unknown_codes)

    def _output_number(self, output: str | None) -> int:
        names = [each.name for each in self.head.outputs]
        output = names[0] if output is None and len(names) == 1 else output
        check_choice("output", output, names)
        return names.index(str(output))

    def _places(self, X: CountTensor) -> list[Integers]:
        """Return, by code mode, where each of X's codes stands among the model's, or -1."""
        self.vocabulary.aligned(X[:0])  # refuses other modes, sizes or columns
        axes = [(part, axis) for part in X.parts for axis in range(1, part.ndim)]
        return [mode.places(*at) for mode, at in zip(self.vocabulary.code_modes, axes, strict=True)]

    def _numbered(self, X: CountTensor) -> tuple[CountTensor, list[NDArray]]:
        """Return X, and by mode each of its codes' number across the model's modes, or -1.

        Codes that are one to the model are merged, and all are put in its order, so that no sum
        depends on the batch. Unknown codes stay, since the other codes of their cells still count.
        """
        modes = iter(zip(self._places(X), self.vocabulary.groups(X), strict=True))
        parts, all_places = [], []
        for part in X.parts:
            moves, places = zip(*(_in_order(*next(modes)) for _ in part.shape[1:]), strict=True)
            if any(move is not None for move in moves):
                pairs = zip(moves, places, strict=True)
                part = part.recoded(
                    [np.arange(len(p)) if m is None else m for m, p in pairs], places
                )
            parts.append(part)
            all_places += places
        starts = accumulate((mode.size for mode in self.vocabulary.code_modes), initial=0)
        pairs = zip(all_places, starts, strict=False)
        return joined_parts(parts), [np.where(at < 0, -1, at + start) for at, start in pairs]

    def _known_and_aligned(self, X: CountTensor) -> CountTensor:
        self._read(X, False, warn=False)
        return self.vocabulary.aligned(X).restricted(self.usable)

    def _project_densely(self, aligned: CountTensor) -> Floats:
        check_size(len(self.names), n_patients=len(aligned))
        if not self.counting.is_as_given:  # a code that is in no phenotype shares with no other
            n_threads = kernels.thread_count(self.n_threads, aligned.nnz)
            aligned = self.counting.evidence(aligned.restricted(self.usable), n_threads)
        rows = self.layout.rows(aligned)
        return project(rows, self._padded_stack, len(self.names), self.prior, self.n_threads)

    def _code_loadings(self, X: CountTensor, mode: int) -> Floats:
        """Project the patients by the known codes, then all of X's codes by the patients."""
        kept = self.vocabulary.aligned(X, keep=mode)
        size, known = self.factors[mode - 1].shape[0], X
        if X.labels is None and X.shape[mode] != size:  # the codes past the model's are new
            inside, shape = X.codes[:, mode - 1] < size, (len(X), *self.vocabulary.layout.shapes[0])
            first = CountTensor(X.coords[inside], X.counts[inside], shape)
            known = joined_parts([first, *X.parts[1:]])
        patients = self.project(known)
        if not (n_events := as_sparse(patients).sum()):
            return np.zeros((kept.shape[mode], len(self.names)))
        if isinstance(patients, Rows):
            events = project_codes_sparsely(X.margins()[mode - 1].rows.matrix, patients)
        else:
            factors = self.dense_factors
            others = [patients, *factors[: mode - 1], *factors[mode : X.ndim - 1]]
            events = project_codes(kept, mode, others, self.prior, self.dtype, self.n_threads)
        # A code's events grow with the cohort; the head knows them at the training cohort's size.
        return events * (self.weights.sum() / n_events)

    def _log_rates(self, X: CountTensor, loadings: NDArray) -> float:
        """Return Σ x log m."""
        rows, stack = self.vocabulary.layout.rows(X), kernels.padded(self._as_given.stack, float)
        n_threads = kernels.thread_count(self.n_threads, len(rows.counts))
        padded = kernels.padded(loadings, np.float64, fill=1)
        return float(kernels.likelihood(rows, stack, padded, n_threads).sum())


def check_size(rank: int, n_codes: int = 0, n_patients: int = 0) -> None:
    sizes = {"codes": (n_codes, MAX_CODE_ENTRIES), "patients": (n_patients, MAX_PATIENT_ENTRIES)}
    for name, (size, limit) in sizes.items():
        if size * rank > limit:
            raise ValueError(
                f"{size:,} {name} times rank {rank:,} is above the limit of {limit:,}. Use fewer "
                f"{name} or a lower rank."
            )


def _in_order(places: NDArray, groups: NDArray | None) -> tuple[Any, NDArray]:
    """Return where each code must move, or None if none must, and the places after that."""
    if groups is None:
        known = places[places >= 0]
        if (known[1:] > known[:-1]).all():
            return None, places
        groups = np.argsort(np.argsort(places, kind="stable"))
    return groups, places[np.unique(groups, return_index=True)[1]]


def as_dense(loadings: Rows | NDArray) -> Floats:
    return loadings.matrix.toarray() if isinstance(loadings, Rows) else loadings


def as_sparse(loadings: Rows | NDArray) -> csr_array:
    return loadings.matrix if isinstance(loadings, Rows) else csr_array(loadings)


def members_of(loadings: Rows | NDArray) -> csr_array:
    """Return (patients, rank): who has each phenotype."""
    if isinstance(loadings, Rows):
        return loadings.matrix >= MEMBER_EVENTS
    least = np.maximum(DENSE_MEMBER_SHARE * loadings.sum(axis=1, keepdims=True), MEMBER_EVENTS)
    return csr_array(loadings >= least)


def _read_and_count(X: CountTensor, model: Model, for_head: bool) -> tuple[Batch, Novelty]:
    """Return X as a batch, and how much of it is unlike the training data."""
    events, known = X.all_events, model.known(X)
    has_events = events > 0
    unknown_shares = 1 - known.all_events[has_events] / events[has_events]
    ignored = events - X.restricted([places >= 0 for places in model._places(X)]).all_events
    covariates = model.head.covariates if for_head else ()
    novelty = Novelty(
        has_events.sum(),
        unknown_shares.sum(),
        ignored[ignored > 1e-12 * events].sum(),  # and not just added in another order
        events.sum(),
        list(map(Covariate.strangers, covariates, covariate_columns(covariates, X))),
        {name: int(rows.sum()) for name, rows in held_values(covariates, X).items()},
    )
    sizes = model._sizes(X, known) if for_head else np.empty((len(X), 0))
    return Batch(X, sizes), novelty


def _unknown_codes(X: CountTensor, model: Model) -> Any:
    return model.vocabulary.unknown_codes(X, model.usable)


def _n_known_events(X: CountTensor) -> float:
    if not any(part.nnz for part in X.parts):
        raise ValueError("X has no event with codes that the model knows.")
    return float(X.all_events.sum())


def _halves(X: CountTensor) -> tuple[CountTensor, CountTensor]:
    """Toss a coin for each event. The coins hash the patient's record, and not the batch."""
    cells: Integers = np.ones(X.nnz, np.uint64)
    for codes in X.codes.T:
        cells = mix_bits(cells + codes.astype(np.uint64))
    running = np.append(np.uint64(0), np.cumsum(mix_bits(cells + X.counts.view(np.uint64))))
    coins = mix_bits(cells + np.diff(running[X.indptr])[X.patients])
    n_coins = np.minimum(np.ceil(X.counts), 64)  # past 64 events, their spread is scaled up
    excess = np.bitwise_count(coins >> (64 - n_coins).astype(np.uint64)) - n_coins / 2
    first = X.counts / 2 + excess * np.minimum(X.counts / n_coins, np.sqrt(X.counts / n_coins))
    return X.recounted(first), X.recounted(X.counts - first)


def mix_bits(keys: Integers) -> Integers:
    """SplitMix64's hash."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))
