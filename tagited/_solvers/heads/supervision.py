"""A fit's tasks and covariates: from labels to responses, and from coefficients to a head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._blocks import Blocks
from ..._checks import check_choice
from ..._model import (
    LOSSES,
    ColumnStats,
    Counting,
    Covariate,
    Head,
    Vocabulary,
    encode_covariates,
    learn_covariates,
    list_contrasts,
    summarise_covariates,
)
from ..._tables import is_missing, known_values
from ..._tensor import PATIENT_MODE, CountTensor
from ..._types import Floats, Integers
from ..core.records import Records
from .design import LossTerm, Response
from .head import OutputHead
from .ridge import RidgePrior
from .survival import FollowUp
from .tasks import Task, TaskEncoder

NORMAL_QUANTILE = 1.96
MAX_VALUE = 1e50  # its square, summed over any cohort, is still a float


class CodeTask(NamedTuple):
    """The labels of one code mode."""

    mode: int
    terms: list[LossTerm]
    response: Response
    tensor: CountTensor  # with the rare codes too, which are projected like new ones


@dataclass(frozen=True)
class Supervision:
    """All that a fit is to predict, and the covariates that help. Unsupervised, it is empty."""

    encoders: Sequence[TaskEncoder] = ()
    covariates: Sequence[Covariate] = ()
    mean_weight: float | None = None  # of `sample_weight`, if any, which is divided by it
    volume_steps: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    code_tasks: Sequence[CodeTask] = ()

    @classmethod
    def learn(
        cls, records: Blocks[Records], vocabulary: Vocabulary, tasks: Mapping[str, Task]
    ) -> Self:
        """Find the classes, the scales and the covariates' encoding, from sums over the blocks."""
        if not tasks:
            return cls()
        modes = {name: vocabulary.mode_number(task.mode) for name, task in tasks.items()}
        labels, columns, (n_weighted, total_weight) = records.sum(_summarise_block, tasks, modes)
        encoders = [
            TaskEncoder.learn(name, task, modes[name], *labels[name])
            for name, task in tasks.items()
        ]
        covariates = learn_covariates(columns) if PATIENT_MODE in modes.values() else []
        mean_weight = total_weight / n_weighted if n_weighted else None
        supervision = cls(encoders, covariates, mean_weight)
        code_tasks = []
        for mode in sorted(set(modes.values()) - {PATIENT_MODE}):
            X, outcomes, _ = records.get_only("A task on a code mode")
            response = supervision._encode_mode(mode, outcomes, np.arange(X.shape[mode]))
            code_tasks.append(CodeTask(mode, supervision.terms(mode), response, X))
        return replace(supervision, code_tasks=code_tasks)

    def with_volume(self, counting: Counting, vocabulary: Vocabulary) -> Self:
        """Return this supervision with the terms of volume that a way of counting gives."""
        return replace(self, volume_steps=counting.volume_steps(vocabulary))

    @property
    def has_tasks(self) -> bool:
        return bool(self.encoders)

    @property
    def penalty_groups(self) -> Integers:
        """A number for each column after the phenotypes. Those with the same one share a ridge."""
        sizes = [len(self.volume_steps), *(len(each.columns) for each in self.covariates)]
        return np.repeat(np.arange(len(sizes)), sizes)

    def make_prior(self, rank: int) -> RidgePrior:
        """Return the prior of a head whose `rank` phenotypes all share the ridge of group 0."""
        return RidgePrior(np.append(np.zeros(rank, np.intp), 1 + self.penalty_groups))

    @property
    def contrasts(self) -> Floats:
        """The effects to report of volume and the covariates, as weights on their columns."""
        return list_contrasts(self.volume_steps, self.covariates)[1]

    def terms(self, mode: int) -> list[LossTerm]:
        """Return the loss term of each output of the tasks on one mode."""
        n_tasks = len(self.encoders)
        return [term for encoder in self._list_encoders(mode) for term in encoder.terms(n_tasks)]

    def volume_and_covariates(self, X: CountTensor, volume: NDArray) -> Floats:
        """Return the features after the phenotypes: the terms of volume, and the covariates."""
        return np.hstack([volume, encode_covariates(self.covariates, X)])

    def make_response(self, records: Records) -> Response:
        """Return a block's encoded labels, with the patients' weights."""
        response = self._encode_mode(PATIENT_MODE, records.outcomes, records.tensor._persons)
        if records.weights is None or self.mean_weight is None:
            return response
        scales = records.weights[:, None] / self.mean_weight
        return replace(response, weights=response.weights * scales)

    def build_head(
        self,
        heads: Mapping[int, Sequence[OutputHead]],
        order: NDArray,
        member_features: NDArray,
        quantiles: NDArray | float = NORMAL_QUANTILE,
    ) -> Head:
        """Join each mode's heads, in the outcomes' units and with the phenotypes in `order`.

        `member_features` has the mean feature of each phenotype's members. A phenotype's interval
        reaches as many standard errors each way as its quantile.
        """
        rank = len(order)
        contrasts = self.contrasts
        remaining = {mode: iter(outputs) for mode, outputs in heads.items()}
        outputs = []  # each one's encoder and head
        fitted_tasks = []
        for encoder in self.encoders:
            task_heads = list(islice(remaining[encoder.task.mode], len(encoder.task.outputs)))
            outputs += [(encoder, head) for head in task_heads]
            fitted_tasks.append(encoder.fitted(task_heads[0].loss))

        # A head's `coef` has the phenotypes, volume, the covariates and the intercept. Its `errors`
        # have the phenotypes and the contrasts.
        coef = np.zeros((len(outputs), rank + contrasts.shape[1]))
        intercept = np.zeros(len(outputs))
        effects = np.zeros((len(outputs), rank))
        member_levels = np.full((len(outputs), rank), np.nan)
        intervals = np.full((len(outputs), rank + len(contrasts), 2), np.nan)
        volume_means = np.zeros(len(self.volume_steps))
        for k, (encoder, head) in enumerate(outputs):
            shift, factor = encoder.score_units
            columns = np.append(order, np.arange(rank, len(head.coef) - 1))
            coef[k, : len(columns)] = factor * head.coef[columns]
            intercept[k] = shift + factor * head.coef[-1]
            deviations = np.sqrt(head.moments.variances[order])
            effects[k] = coef[k, :rank] * deviations
            if encoder.task.is_on_codes:  # codes have no volume, members or intervals
                continue
            volume_means = head.moments.means[rank:][: len(volume_means)]
            member_levels[k] = member_features[order] / np.where(deviations, deviations, np.nan)
            centres = np.append(effects[k], contrasts @ coef[k, rank:])
            phenotype_radii = (quantiles * head.standard_errors[:rank])[order] * deviations
            radii = np.append(phenotype_radii, NORMAL_QUANTILE * head.standard_errors[rank:])
            intervals[k] = centres[:, None] + factor * np.outer(radii, [-1, 1])
        return Head(
            fitted_tasks,
            self.volume_steps,
            self.covariates,
            coef,
            intercept,
            effects,
            intervals,
            member_levels,
            volume_means,
            has_patient_weights=self.mean_weight is not None,
        )

    def _list_encoders(self, mode: int) -> list[TaskEncoder]:
        return [encoder for encoder in self.encoders if encoder.task.mode == mode]

    def _encode_mode(
        self, mode: int, outcomes: Mapping[str, NDArray], persons: NDArray
    ) -> Response:
        """Return the response of the tasks on one mode, with their outputs side by side."""
        columns = [each.encode(outcomes[each.task.name]) for each in self._list_encoders(mode)]
        nothing = np.empty((len(persons), 0))
        values = np.hstack([nothing, *(values for values, _ in columns)])
        weights = np.hstack([nothing, *(weights for _, weights in columns)])
        # In Fortran order, since one output's column is read at a time.
        return Response(np.asfortranarray(values), np.asfortranarray(weights), persons)


def _summarise_block(
    records: Records, tasks: Mapping[str, Task], modes: Mapping[str, int]
) -> tuple[dict[str, tuple[ColumnStats, FollowUp]], dict[str, ColumnStats], tuple[int, float]]:
    """Return the statistics of each outcome and covariate, and the weights' number and sum."""
    X = records.tensor
    labels = {}
    weights = np.ones(len(X)) if records.weights is None else records.weights
    for name, task in tasks.items():
        column = records.outcomes[name]
        size = X.shape[modes[name]]
        if len(column) != size:
            raise ValueError(
                f"Inconsistent numbers of samples: {name} has {len(column)} labels, but X has "
                f"{size} rows in mode {X.modes[modes[name]]!r}."
            )
        check_choice("loss", task.loss, LOSSES)
        loss = LOSSES[task.loss]
        is_of_patients = modes[name] == PATIENT_MODE
        follow_up = FollowUp.from_times(np.empty(0), np.empty(0))
        if loss.has_times and is_of_patients:
            is_known = ~is_missing(column) & (weights > 0)
            times = np.ma.getdata(column)[is_known]
            follow_up = FollowUp.from_times(times, X._person_shares[is_known])
            # For these statistics, take a competing event as censored: −ti becomes −t.
            column = np.where(is_missing(column), np.nan, np.real(column) + np.imag(column))
        _check_labels(name, column, loss.has_classes)
        row_weights = records.weights if is_of_patients else None
        labels[name] = ColumnStats.from_column(column, loss.has_classes, row_weights), follow_up
    n_weighted = 0 if records.weights is None else int(np.count_nonzero(weights))
    return labels, summarise_covariates(X), (n_weighted, float(weights.sum()))


def _check_labels(name: str, column: NDArray, has_classes: bool) -> None:
    """Refuse labels that are text where numbers are needed, complex, too large or not classes."""
    known = known_values(column)
    if column.dtype == object and len(known) and not has_classes:
        raise ValueError(f"{name} must hold numbers, but holds the text {known[0]!r}.")
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} holds it.")
    if column.dtype.kind != "f":
        return
    if np.isinf(known).any():
        raise ValueError(f"{name} contains infinity, in row {np.isinf(column).argmax()}.")
    if (np.abs(known) > MAX_VALUE).any():
        raise ValueError(f"{name} has a value beyond ±{MAX_VALUE:g}: rescale it.")
    if has_classes and (known % 1).any():
        raise ValueError(f"Unknown label type: {name} is continuous, but classes are needed.")
