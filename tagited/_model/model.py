"""The fitted model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._blocks import Blocks, Local
from .._checks import check_choice
from .._tensor import CountTensor, joined_parts
from .counting import Counting, volume_of
from .covariates import Covariate, covariate_columns, encode_covariates, is_far_above
from .explanations import Explanation, Reason, leading_reasons
from .layout import Layout, project, project_codes, split_scale, with_unit_columns
from .outputs import Head, features_of
from .phenotypes import Phenotype, Phenotypes, leading_codes
from .vocabulary import UnknownCodesWarning, Value, Vocabulary

MAX_CODE_ENTRIES = 10**8  # rank × codes
MAX_PATIENT_ENTRIES = 2 * 10**9  # rank × patients, in one process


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
    objectives: NDArray[np.float64]  # the last stage's
    guidance: float
    trials: list[Trial]
    n_patients: int | None  # None in a file of format 1

    @property
    def converged(self) -> bool:
        return all(stop == "tolerance" for _, stop in self.stops[-1:])


class Batch(NamedTuple):
    """New patients, as `Model.read` gives them."""

    tensor: CountTensor  # over the model's codes
    volume: NDArray[np.float64]  # (patients, terms); without any unless it is read for the head

    def rows(self, rows: Any) -> "Batch":
        return Batch(self.tensor[rows], self.volume[rows])


@dataclass(frozen=True, eq=False)
class Model(Value):
    """Phenotypes, and a head that predicts from them. It holds nothing about any one patient."""

    vocabulary: Vocabulary
    counting: Counting
    factors: Sequence[NDArray[np.float64]]  # by code mode, (codes, rank); columns sum to one
    weights: NDArray[np.float64]  # (`layout`'s parts, rank): training events; 0 if empty
    code_shares: Sequence[NDArray[np.float64]]  # by code mode: of the training events, as counted
    names: list[str]
    prevalence: NDArray[np.float64]  # (rank,)
    dominated: NDArray[np.bool_]  # (rank,): which phenotypes are mostly one patient
    prior: float  # events added to each loading in the projection
    head: Head
    record: FitRecord
    dtype: str = "float64"
    n_threads: int | None = None

    @cached_property
    def stack(self) -> NDArray[np.float64]:
        shares = split_scale(self.weights)[1]
        return self.layout.stacked(list(self.factors), shares) * self.weights.any(axis=0)

    @cached_property
    def usable(self) -> list[NDArray[np.bool_]]:
        """By code mode, the codes that some phenotype can produce."""
        return [np.asarray(self.stack[span].any(axis=1)) for span in self.layout.spans]

    @cached_property
    def layout(self) -> Layout:
        """That of the evidence, in which crossed modes are parts of their own."""
        return self.counting.layout(self.vocabulary.layout)

    @property
    def part_weights(self) -> NDArray[np.float64]:
        """(parts, rank): the weights, for the parts of the records."""
        firsts = np.unique(self.counting.owners(self.vocabulary.layout), return_index=True)[1]
        return np.add.reduceat(self.weights, firsts)

    @cached_property
    def _padded_stack(self) -> NDArray:
        return kernels.padded(self.stack, self.dtype)

    @cached_property
    def _as_given(self) -> Self:
        """These phenotypes as a model of the counts themselves."""
        return replace(self, counting=Counting(), weights=self.part_weights)

    def read(
        self, tensors: Blocks[CountTensor], for_head: bool, warn: bool = True
    ) -> Blocks[Batch]:
        """Return a batch of new patients over the model's codes, unless it cannot be read."""
        batches, (unread, strangers) = tensors.step(_align_and_count, self, for_head)
        for covariate, counts in zip(self.head.covariates, strangers, strict=False):
            covariate.check(*counts)
        n_patients, total_share, n_ignored, n_events = unread
        expected = self.vocabulary.unknown_share if self.weights.any() else 1
        if is_far_above(total_share, n_patients, expected):
            unknown = tensors.sum(_unknown_codes, self).most_common(5)
            raise ValueError(
                f"On average {total_share / n_patients:.0%} of a patient's events have a code that "
                f"the model does not know, where its training data would explain {expected:.0%}. "
                f"The commonest are {', '.join(code for code, _ in unknown)}. Check the coding "
                "system and the roll-up."
            )
        if n_ignored and warn:
            message = f"{n_ignored:,.10g} of {n_events:,.10g} events have a code that the model"
            warnings.warn(
                f"{message} does not know, and are in no phenotype.", UnknownCodesWarning, 5
            )
        return batches

    def project(self, aligned: CountTensor) -> NDArray[np.float64]:
        """Return (patients, rank): the events by phenotype, as counted."""
        check_size(len(self.names), n_patients=len(aligned))
        if not self.counting.is_as_given:  # a code that is in no phenotype shares with no other
            n_threads = kernels.thread_count(self.n_threads, aligned.nnz)
            aligned = self.counting.evidence(aligned.restricted(self.usable), n_threads)
        rows = self.layout.rows(aligned)
        return project(rows, self._padded_stack, len(self.names), self.prior, self.n_threads)

    def features(self, batch: Batch) -> NDArray[np.float64]:
        """Return what the head reads, but for the constant."""
        others = np.hstack([batch.volume, encode_covariates(self.head.covariates, batch.tensor)])
        return features_of(self.project(batch.tensor), others)[:, :-1]

    def features_in(self, X: CountTensor, mode: int = 0, check: bool = True) -> NDArray[np.float64]:
        """Return the `features` of each of X's patients, or of its codes in a mode."""
        if mode == 0:
            # Unchecked, for rows that are known to be like the training ones.
            return self.features(
                self._read(X, True) if check else _align_and_count(X, self, True)[0]
            )
        events = self._code_loadings(X, mode)
        return features_of(events, np.zeros((len(events), len(self.head.other_columns))))[:, :-1]

    def loadings(self, X: CountTensor, mode: int = 0) -> NDArray[np.float64]:
        """Return the events by phenotype of each of X's patients, or of its codes in a mode."""
        return self._code_loadings(X, mode) if mode else self.project(self._read(X, False).tensor)

    def scores(self, X: CountTensor, check: bool = True) -> dict[str, NDArray[np.float64]]:
        """Return, by endpoint, (rows, outputs): the log-odds or the predicted values."""
        endpoints = self.head.endpoints
        features = {mode: self.features_in(X, mode, check) for mode in {e.mode for e in endpoints}}
        return {e.name: self.head.scores(e, features[e.mode]) for e in endpoints}

    def expectations(
        self, X: CountTensor, check: bool = True
    ) -> dict[tuple[str, Any], NDArray[np.float64]]:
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
        names = [each.name for each in self.head.outputs]
        output = names[0] if output is None and len(names) == 1 else output
        check_choice("output", output, names)
        k = names.index(str(output))
        contributions = self.features_in(X, self.head.outputs[k].endpoint.mode) * self.head.coef[k]
        columns = self.names + self.head.other_columns
        explanation = Explanation(contributions, float(self.head.intercept[k]), columns)
        mode = self.head.outputs[k].endpoint.mode
        explanation.ids = np.arange(len(contributions)) if X.labels is None else X.labels[mode]
        return explanation

    def reasons(self, X: CountTensor, output: str | None, top: int) -> list[list[Reason]]:
        """Return each patient's leading phenotypes and covariates. Volume is no reason to give."""
        explanation, rank = self.explain(X, output), len(self.names)
        if any(each.endpoint.mode for each in self.head.outputs if output in (None, each.name)):
            raise ValueError("Reasons are given for patients, but this output is for codes.")
        columns = np.r_[:rank, rank + len(self.head.volume_columns) : len(explanation.names)]
        aligned = self.vocabulary.aligned(X)
        rates = np.vstack([self.stack[s] for s in self.layout.spans])
        labels = [code for mode in self.vocabulary.code_modes for code in mode.labels.tolist()]
        return leading_reasons(
            explanation, columns, aligned, rates, self.project(aligned), labels, top
        )

    def renamed(self, names: Mapping[str, str]) -> Self:
        for old in names:
            check_choice("A phenotype to rename", old, self.names)
        new = [str(names.get(name, name)).strip() for name in self.names]
        if len({*new, *self.head.other_columns, ""}) < len(new) + len(self.head.other_columns) + 1:
            raise ValueError("Each phenotype needs a name of its own.")
        return replace(self, names=new)

    def known_events(self, X: CountTensor) -> NDArray[np.float64]:
        return self.vocabulary.aligned(X).restricted(self.usable).all_events

    def log_likelihood(self, X: CountTensor) -> float:
        """Return Σ x log m − m per known event, with each patient's own loadings."""
        X = self._read(X, False, warn=False).tensor.restricted(self.usable)
        loadings, n_events = self._as_given.project(X), _n_known_events(X)
        return float((self._log_rates(X, loadings) - np.einsum("pr->p", loadings).sum()) / n_events)

    def held_back_likelihood(self, X: CountTensor) -> float:
        """Return the mean log-probability of an event's codes, given the patient's other events.

        Each patient's events fall into two halves, and each half is predicted from the other.
        """
        X = self._read(X, False, warn=False).tensor.restricted(self.usable)
        first, second = map(joined_parts, zip(*map(_halves, X.parts), strict=True))
        total = 0.0
        for shown, hidden in ((first, second), (second, first)):
            mixes = (self._as_given.project(shown) + self.prior) * self.weights.any(axis=0)
            total += self._log_rates(hidden, mixes / mixes.sum(axis=1, keepdims=True))
        return total / _n_known_events(X)

    def phenotypes(self, descriptions: Mapping[Any, Any], top: int) -> Phenotypes:
        weights = self.weights[self.layout.part_of_mode]
        modes = zip(
            self.vocabulary.code_modes, self.factors, weights, self.code_shares, strict=True
        )
        codes = {
            mode.name: leading_codes(mode, factor * (own > 0), overall, descriptions, top)
            for mode, factor, own, overall in modes
        }
        events = self.weights.sum(axis=0)
        shares, splits = events / (events.sum() or 1), weights / np.maximum(events, 1e-300)
        effects = list(zip(self.head.outputs, self.head.effects.tolist(), strict=True))
        ranges = list(zip(self.head.outputs, self.head.intervals.tolist(), strict=True))
        return Phenotypes(
            Phenotype(
                name,
                float(shares[r]),
                float(self.prevalence[r]),
                {output.name: values[r] for output, values in effects},
                {mode: lists[r] for mode, lists in codes.items()},
                {output.name: tuple(values[r]) for output, values in ranges},
                dict(zip(codes, splits[:, r].tolist(), strict=True)),
            )
            for r, name in enumerate(self.names)
        )

    def shareable(self) -> Self:
        """Return the model that a file may hold: no rare code, and no one patient's phenotype."""
        factors, weights = list(self.factors), self.weights * ~self.dominated
        parts = self.layout.part_of_mode
        for n, (mode, part) in enumerate(zip(self.vocabulary.code_modes, parts, strict=True)):
            kept = factors[n] * ~mode.unsaved[:, None] * ~self.dominated
            if not np.array_equal(kept, factors[n]):
                factors[n] = with_unit_columns(kept, kept @ weights[part])
                weights[part] *= kept.sum(axis=0)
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
            prevalence=np.where(self.dominated, 0, self.prevalence),
            dominated=np.zeros_like(self.dominated),
        )

    def with_endpoint(self, name: str, **fields: Any) -> Self:
        """Return this model with more known about one endpoint, such as its `class_names`."""
        endpoints = [replace(e, **fields) if e.name == name else e for e in self.head.endpoints]
        return replace(self, head=replace(self.head, endpoints=endpoints))

    def _read(self, X: CountTensor, for_head: bool, warn: bool = True) -> Batch:
        return self.read(Local(X), for_head, warn).only("Scoring")

    def _code_loadings(self, X: CountTensor, mode: int) -> NDArray[np.float64]:
        """Project the patients by the known codes, then all of X's codes by the patients."""
        own, known, size = self.vocabulary.aligned(X, keep=mode), X, len(self.factors[mode - 1])
        if X.labels is None and X.shape[mode] != size:  # the codes past the model's are new
            inside, shape = X.codes[:, mode - 1] < size, (len(X), *self.layout.shapes[0])
            first = CountTensor(X.coords[inside], X.counts[inside], shape)
            known = joined_parts([first, *X.parts[1:]])
        patients = self.project(self.vocabulary.aligned(known))
        if not patients.any():
            return np.zeros((own.shape[mode], len(self.names)))
        others = [patients, *self.factors[: mode - 1], *self.factors[mode : X.ndim - 1]]
        events = project_codes(own, mode, others, self.prior, self.dtype, self.n_threads)
        # A code's events grow with the cohort; the head knows them at the training cohort's size.
        return events * (sum(part.sum() for part in self.weights) / patients.sum())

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


def _align_and_count(
    X: CountTensor, model: Model, for_head: bool
) -> tuple[Batch, tuple[NDArray, list[tuple]]]:
    """Return X over the model's codes, and how much of it is unlike the training data."""
    aligned, events = model.vocabulary.aligned(X), X.all_events
    known, has_events = aligned.restricted(model.usable), events > 0
    unknown_shares = 1 - known.all_events[has_events] / events[has_events]
    ignored = events - aligned.all_events
    n_ignored = ignored[ignored > 1e-12 * events].sum()  # and not just added in another order
    unread = np.array([has_events.sum(), unknown_shares.sum(), n_ignored, events.sum()])
    covariates, volume = model.head.covariates if for_head else (), np.empty((len(X), 0))
    strangers = map(Covariate.strangers, covariates, covariate_columns(covariates, X))
    if for_head and model.counting.volume != "none":
        n_threads = kernels.thread_count(model.n_threads, X.nnz)
        counts_all = model.counting.volume == "all"
        volume = (
            volume_of(X, n_threads, model.vocabulary.groups(X))
            if counts_all
            else volume_of(known, n_threads)
        )
    return Batch(aligned, volume), (unread, list(strangers))


def _unknown_codes(X: CountTensor, model: Model) -> Any:
    return model.vocabulary.unknown_codes(X, model.usable)


def _n_known_events(X: CountTensor) -> float:
    if not any(part.nnz for part in X.parts):
        raise ValueError("X has no event with codes that the model knows.")
    return float(X.all_events.sum())


def _halves(X: CountTensor) -> tuple[CountTensor, CountTensor]:
    """Toss a coin for each event. The coins hash the patient's record, and not the batch."""
    cells = np.ones(X.nnz, np.uint64)
    for codes in X.codes.T:
        cells = _mixed(cells + codes.astype(np.uint64))
    running = np.append(np.uint64(0), np.cumsum(_mixed(cells + X.counts.view(np.uint64))))
    coins = _mixed(cells + np.diff(running[X.indptr])[X.patients])
    n_coins = np.minimum(np.ceil(X.counts), 64)  # past 64 events, their spread is scaled up
    excess = np.bitwise_count(coins >> (64 - n_coins).astype(np.uint64)) - n_coins / 2
    first = X.counts / 2 + excess * np.minimum(X.counts / n_coins, np.sqrt(X.counts / n_coins))
    return X.recounted(first), X.recounted(X.counts - first)


def _mixed(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's hash."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))
