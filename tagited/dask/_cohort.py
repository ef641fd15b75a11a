"""A cohort whose tensor, labels and covariates stay on the workers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client, get_client
from numpy.typing import NDArray

from .. import io
from .._estimators.covariates import is_missing
from .._estimators.decomposition import Records
from .._estimators.parameters import check_number
from .._estimators.vocabulary import Vocabulary
from .._tensor import CountTensor, column_values, named_columns, positions_of
from ..io._lookups import check_ids
from ..io._rollup import RollUp
from ..io._table import texts
from ..io._text import as_text, cleaned, name_key, to_numpy
from ._blocks import ClusterBlocks
from ._shuffle import block_numbers, frame_of, labels_of, merged, shuffled


@dataclass(frozen=True, eq=False, repr=False)
class ClusterCohort:
    """What `read_events` returns. The workers hold it for as long as this object lives.

    Attributes
    ----------
    shape, nnz, modes
        As for a CountTensor.
    left_out : dict
        How many rows of events were left out for each cause.
    targets : dict
        For each outcome, how many patients have a known value.
    n_threads : int
        The kernel threads that each block is entitled to.
    """

    blocks: ClusterBlocks[Records]
    vocabulary: Vocabulary
    n_patients: int
    nnz: int
    left_out: dict[str, float]
    targets: dict[str, int]
    n_threads: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_patients, *self.vocabulary.sizes)

    @property
    def modes(self) -> tuple[str, ...]:
        return self.vocabulary.modes

    def with_labels(
        self, table: Any, targets: str | Sequence[str], *, patient: str | None = None
    ) -> Self:
        """Return this cohort with outcomes, joined by patient id.

        A patient with no label stays, unlabelled. One with no events gets an empty row. Values
        keep their type, as the `y` of an estimator's `fit` does.
        """
        blocks, n_patients, known = self._joined(table, texts(targets), patient, "labels")
        return replace(self, blocks=blocks, n_patients=n_patients, targets=self.targets | known)

    def with_covariates(
        self, table: Any, columns: str | Sequence[str], *, patient: str | None = None
    ) -> Self:
        """Return this cohort with covariates, joined by patient id. Call `with_labels` first."""
        if set(map(name_key, texts(columns))) & set(map(name_key, self.targets)):
            raise ValueError(f"An outcome cannot be among the covariates {texts(columns)}.")
        return replace(self, blocks=self._joined(table, texts(columns), patient, "covariates")[0])

    def __repr__(self) -> str:
        sizes = " × ".join(f"{n:,} {name}" for n, name in zip(self.shape, self.modes, strict=True))
        return f"<ClusterCohort: {sizes}, {self.nnz:,} nonzeros, {len(self.blocks.futures)} blocks>"

    def _joined(
        self, table: Any, columns: list[str], patient: str | None, role: str
    ) -> tuple[ClusterBlocks[Records], int, dict[str, int]]:
        patient, n_blocks = patient or self.modes[0], len(self.blocks.futures)
        if not columns or name_key(patient) in map(name_key, columns):
            raise ValueError(f"Name the columns of the {role}, without the id, not {columns}.")
        frame = frame_of(table, [patient, *columns], role)
        split = partial(_split_rows, patient=patient, n_blocks=n_blocks)
        pieces = shuffled(self.blocks.client, frame, split, n_blocks)
        blocks, (n_patients, n_shared, known) = self.blocks.join(_join, pieces, role)
        if not n_shared:
            raise io.TableError(
                f"The table of {role} shares no patient with the cohort. Check that both spell "
                f"{patient} alike."
            )
        return blocks, n_patients, dict(zip(columns, known, strict=True))


def read_events(
    table: Any,
    modes: Sequence[str],
    count: str | None = None,
    *,
    rollup: RollUp | None = None,
    n_blocks: int | None = None,
    client: Client | None = None,
) -> ClusterCohort:
    """Count a table's rows by patient and codes, on the workers.

    Parameters
    ----------
    table : Dask frame, or the path of a Parquet folder that every worker can read
        A patient's rows may be in any partitions.
    modes, count, rollup
        As for `tagited.io.read_events`.
    n_blocks : int, optional
        By default one per worker, which is fastest. More take less memory to build.
    client : Client, optional
        By default the current one.
    """
    if isinstance(modes, str) or len(modes) < 2:
        raise ValueError(f"modes must name the patient and then each code, not {modes!r}.")
    client = client or get_client()
    threads = client.nthreads()
    if not threads:
        raise ValueError("The cluster has no workers yet: call client.wait_for_workers(n) first.")
    n_blocks = len(threads) if n_blocks is None else n_blocks
    check_number("n_blocks", n_blocks, 1, kind=int)

    frame = frame_of(table, [*modes, *([count] if count else [])], "events")
    split = partial(_split_events, modes=modes, count=count, rollup=rollup, n_blocks=n_blocks)
    *pieces, accounts = shuffled(client, frame, split, n_blocks + 1)
    workers = [sorted(threads)[block % len(threads)] for block in range(n_blocks)]
    tensors = ClusterBlocks.spread(client, merged, pieces, workers)
    del pieces  # which the workers may now drop, once they are merged
    n_patients, nnz, found = tensors.sum(_census)
    if not nnz:
        raise io.TableError("The table has no events.")

    codes = tuple(np.array(sorted(own), dtype=object) for own in found)
    return ClusterCohort(
        tensors.map(_records, codes),
        Vocabulary(tuple(modes), tuple(map(len, codes)), codes),
        n_patients,
        nnz,
        left_out=dict(sum(client.gather(accounts), Counter())),
        targets={},
        n_threads=max(min(threads.values()) // math.ceil(n_blocks / len(threads)), 1),
    )


def _split_events(
    rows: pd.DataFrame,
    modes: Sequence[str],
    count: str | None,
    rollup: RollUp | None,
    n_blocks: int,
) -> list:
    """Return a partition's tensor for each block, and then its count of rows left out."""
    try:
        cohort = io.read_events(rows, modes, count, rollup=rollup)
    except io.TableError as error:
        if _ids(rows[modes[0]]).any():
            raise io.TableError(f"In one partition of {error}") from None
        nothing = CountTensor([], [], labels=[np.array([], object)] * len(modes), modes=modes)
        return [*[nothing] * n_blocks, Counter({f"no {modes[0]}": len(rows)})]
    numbers = block_numbers(cohort.ids, n_blocks)
    pieces = [cohort.X[numbers == block] for block in range(n_blocks)]
    return [*pieces, Counter(cohort.account.left_out)]


def _census(X: CountTensor) -> tuple[int, int, list[Counter]]:
    return len(X), X.nnz, [Counter(codes.tolist()) for codes in labels_of(X)[1:]]


def _records(X: CountTensor, codes: tuple[NDArray, ...]) -> Records:
    same = all(map(np.array_equal, labels_of(X)[1:], codes))
    return Records(X if same else X.with_codes(codes), {})


def _ids(column: pd.Series) -> NDArray:
    """Return ids as the events' are read: clean text, and "" where missing."""
    array = pa.table({"id": column})["id"].combine_chunks()
    return to_numpy(cleaned(as_text(array), from_csv=False))


def _split_rows(rows: pd.DataFrame, patient: str, n_blocks: int) -> list[pd.DataFrame]:
    ids = _ids(rows[patient])
    rows = rows.drop(columns=patient).set_axis(pd.Index(ids, dtype=object))[ids != ""]
    numbers = block_numbers(rows.index.to_numpy(), n_blocks)
    return [rows[numbers == block] for block in range(n_blocks)]


def _join(
    pair: tuple[Records, list[pd.DataFrame]], role: str
) -> tuple[Records, tuple[int, int, list[int]]]:
    (X, outcomes), rows = pair[0], _one_row_each(pd.concat(pair[1]), role)
    ids, keys = labels_of(X)[0], rows.index.to_numpy(object)
    if n_shared := len(set(ids) & set(keys)):
        check_ids(ids, keys, f"The table of {role}")
    known = rows.count().tolist()
    if role == "covariates":
        X = X.with_covariates(named_columns(rows.reindex(ids)))
        return Records(X, outcomes), (len(X), n_shared, known)

    if leaked := set(map(name_key, rows)) & set(map(name_key, X.covariates)):
        raise ValueError(f"An outcome cannot be among the covariates, but {leaked.pop()!r} is.")
    everyone = np.array(sorted({*ids, *keys}), dtype=object)
    old = positions_of(everyone, ids)
    outcomes = {name: _taken(column, old) for name, column in outcomes.items()}
    for name in rows:
        labels = rows[name].dropna()  # so that its type is the same in every block
        outcomes[name] = _taken(column_values(labels), positions_of(everyone, labels.index))
    X = X if len(everyone) == len(ids) else X.reindex(everyone)
    return Records(X, outcomes), (len(X), n_shared, known)


def _one_row_each(rows: pd.DataFrame, role: str) -> pd.DataFrame:
    """Merge the rows of each patient, which must agree. Empty text is a missing value."""
    cells = rows.astype(object)
    rows = rows.mask(cells.isin([""]) | cells.isna())  # Arrow tells NaN from null
    if rows.index.is_unique:
        return rows
    groups = rows.groupby(level=0)
    conflicts = (groups.nunique() > 1).stack()
    if conflicts.any():
        patient, column = conflicts.idxmax()
        raise io.TableError(f"The table of {role} has two values of {column} for {patient!r}.")
    return groups.first()


def _taken(column: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Gather labels, masking row -1. Unlike NaN, a mask leaves whole numbers whole."""
    values = np.zeros(len(rows), column.dtype)
    unknown = np.append(is_missing(column), True)[rows]
    values[~unknown] = np.ma.getdata(column)[rows[~unknown]]
    return np.ma.masked_array(values, unknown)
