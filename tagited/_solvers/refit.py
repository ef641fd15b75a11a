"""Heads without a factorisation: on a model's fixed phenotypes, or on the raw codes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._blocks import Local
from .._kernels import one_blas_thread
from .._model import Counting, Layout, Model, Vocabulary
from .guide import fit_guide
from .patients import Patients
from .privacy import patients_by_code
from .problem import Settings
from .records import Records, with_volume
from .shard import started
from .tasks import Encoding, Task

Expectations = dict[tuple[str, Any], NDArray[np.float64]]  # by `Output.key`


@one_blas_thread
def refit_head(
    model: Model, records: Records, requests: Mapping[str, Task], settings: Settings
) -> Model:
    """Return the model with a head for these patients. Its covariates are those that they have."""
    if any(model.vocabulary.mode_number(task.mode) for task in requests.values()):
        raise ValueError("Only a head that predicts for patients can be refitted.")
    bare = replace(model, head=replace(model.head, covariates=[]))
    batch = bare.read(Local(records.tensor), for_head=True).only("Refitting")
    records = records._replace(tensor=batch.tensor, volume=batch.volume)
    encoding = Encoding.learn(Local(records), model.vocabulary, requests, settings.generator())
    encoding, rank = replace(encoding, volume_columns=model.head.volume_columns), len(model.names)
    shard = encoding.shard(records, model.vocabulary.layout, Counting(), settings.n_threads)
    shard = shard.with_loadings(model.project(batch.tensor), np.float64)
    patients = Patients(Local(shard), encoding, rank, 0).with_fitted_baselines()
    head = patients.head()
    encoding = patients.with_baselines(head.coef).encoding
    return replace(model, head=encoding.head({0: head}, np.arange(rank), patients.intervals()))


@one_blas_thread
def rivals(
    records: Records, requests: Mapping[str, Task], settings: Settings
) -> tuple[Expectations, Expectations]:
    """Predict for every patient, labelled or not: from all raw codes, and from no code at all.

    Both models have volume and the covariates. The first is a ridge on which codes a patient has.
    """
    records = with_volume(records, settings.n_threads)
    used = [own > 0 for own in patients_by_code(records.tensor, settings.n_threads)]
    records = records._replace(tensor=records.tensor.narrowed(used))
    vocabulary, counting = Vocabulary.of(records.tensor), Counting("once", volume="all")
    encoding = Encoding.learn(Local(records), vocabulary, requests, settings.generator())
    encoding = replace(encoding, volume_columns=counting.volume_columns(vocabulary))
    shard = encoding.shard(records, Layout.of(records.tensor), counting, settings.n_threads)
    patients = Patients(
        Local(started(shard, 0, np.float32)), encoding, 0, 0
    ).with_fitted_baselines()
    head = patients.head()
    guide = fit_guide(patients.shards, 0, 0, patients.terms, head.ridge[:, :-1])
    guided = guide.shards.only("A baseline")
    assert guided.guide is not None
    with np.errstate(divide="ignore"):
        links = [
            term.loss.link(own)
            for term, own in zip(patients.terms, guided.guide.values.T, strict=True)
        ]

    def expectations(scores: NDArray) -> Expectations:
        sums = patients.encoding.hazard_sums(guided.outcomes, guided.targets.multiples, scores)
        return patients.encoding.with_baselines(sums).expectations(scores)

    bare = patients.designs.only("A baseline").scores(head.coef)
    return expectations(np.column_stack(links).clip(-1e6, 1e6)), expectations(bare)
