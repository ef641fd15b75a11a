"""A cohort whose tensor, labels and covariates stay on the workers, as a `Cohort` in each block."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import pandas as pd
from distributed import Future

from .._model import Vocabulary
from .._tables import (
    Kind,
    LabelFormat,
    TableError,
    as_text_list,
    clean_texts,
    find_columns,
    is_named,
    read_keys,
)
from .._tensor import describe_size
from ..io import (
    Cohort,
    Lookup,
    RowFilter,
    Scan,
    Table,
    find_covariate_categories,
    find_format_columns,
    find_label_formats,
)
from ._blocks import map_blocks, run_on_blocks, sum_blocks
from ._shuffle import as_dask_table, build_blocks, drop_rows, list_columns, shuffle, split_by_block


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
        The kernel threads that each block may use.
    """

    blocks: list[Future]
    vocabulary: Vocabulary
    n_patients: int
    nnz: int
    left_out: dict[str, float]
    n_threads: int
    targets: dict[str, int] = field(default_factory=dict)
    formats: dict[str, LabelFormat] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_patients, *self.vocabulary.layout.shapes[0])

    @property
    def modes(self) -> tuple[str, ...]:
        return self.vocabulary.modes

    def with_labels(
        self,
        table: Any,
        targets: str | Sequence[str],
        *,
        patient: str | None = None,
        kind: Kind | None = None,
        positive: str | None = None,
    ) -> Self:
        """Return this cohort with outcomes, read and joined as by `Cohort.with_labels`."""
        names = as_text_list(targets)
        table = as_dask_table(table, "labels")
        columns = names + find_format_columns(names, list_columns(table.source))
        lookups = self._read_lookups(table, columns, patient, "labels")
        formats = run_on_blocks(
            lookups,
            lambda blocks: find_label_formats(blocks, names, kind, positive, "The table of labels"),
        )
        blocks = map_blocks(Cohort._join_labels, self.blocks, lookups, formats=formats)
        n_patients, n_labelled = sum_blocks(_count_patients, blocks)
        return replace(
            self,
            blocks=blocks,
            n_patients=n_patients,
            targets=n_labelled,
            formats=self.formats | formats,
        )

    def with_covariates(
        self,
        table: Any,
        columns: str | Sequence[str],
        *,
        patient: str | None = None,
        text: str | Sequence[str] = (),
        numeric: str | Sequence[str] = (),
    ) -> Self:
        """Return this cohort with covariates, as `Cohort.with_covariates` does."""
        names = as_text_list(columns)
        table = as_dask_table(table, "covariates")
        format_columns = find_format_columns(names, list_columns(table.source))
        text = as_text_list(text) + list_columns(table.source.select_dtypes("category"))
        lookups = self._read_lookups(table, names + format_columns, patient, "covariates")
        categories = run_on_blocks(
            lookups,
            lambda blocks: find_covariate_categories(blocks, names, text, as_text_list(numeric)),
        )
        blocks = map_blocks(Cohort._join_covariates, self.blocks, lookups, categories=categories)
        sum_blocks(_count_patients, blocks)  # so that any error is raised now
        return replace(self, blocks=blocks)

    def __repr__(self) -> str:
        size = describe_size(self.shape, self.modes, self.nnz)
        if other_modes := self.vocabulary.code_modes[len(self.shape) - 1 :]:
            size += "; and " + ", ".join(mode.name for mode in other_modes)
        return f"<ClusterCohort: {size}, {len(self.blocks)} blocks>"

    def _read_lookups(
        self, table: Table, columns: list[str], patient: str | None, role: str
    ) -> list[Future]:
        """Return a `Lookup` for each block, with the table's rows for that block's patients.

        `role` is "labels" or "covariates", for messages.
        """
        patient = patient or self.modes[0]
        if not columns or is_named(patient, columns):
            raise ValueError(f"Name the columns of the {role}, without the id, not {columns}.")
        columns = [patient, *columns]
        client = self.blocks[0].client
        n_blocks = len(self.blocks)
        template = drop_rows(table)
        split = partial(_split_rows, patient=patient, n_blocks=n_blocks)
        pieces = shuffle(client, table, Scan(template, columns, role).wanted, split, n_blocks)
        read = partial(_make_lookup, template=template, columns=columns, role=role)
        lookups = build_blocks(client, read, pieces)
        row_filter, n_shared = sum_blocks(_summarise_join, self.blocks, lookups)
        row_filter.check(f"The table of {role}")
        if not n_shared:
            raise TableError(f"The table of {role} shares no patient with the cohort.")
        return lookups


def _split_rows(partition: Table, patient: str, n_blocks: int) -> list[pd.DataFrame]:
    """Return a partition's rows for each block."""
    rows = partition.source
    position = find_columns([patient], list_columns(rows), "The table")[patient]
    ids, _ = read_keys(clean_texts(rows.iloc[:, position].tolist()), "", "id")
    return split_by_block(rows, ids, n_blocks)


def _make_lookup(
    pieces: list[pd.DataFrame], template: Table, columns: list[str], role: str
) -> Lookup:
    """Read one block's rows with the options of `template`, keyed by the first of the columns."""
    table = replace(template, source=pd.concat(pieces, ignore_index=True))
    return Lookup(Scan(table, columns, f"{role} block's"), columns[0])


def _summarise_join(block: Cohort, lookup: Lookup) -> tuple[RowFilter, int]:
    """Return what `where` and `without` found, and how many of the block's patients have a row."""
    return lookup.scan.row_filter, int((lookup.find(block.ids) >= 0).sum())


def _count_patients(block: Cohort) -> tuple[int, dict[str, int]]:
    """Return the number of patients, and for each outcome that of the labelled ones."""
    return len(block.X), {name: int(target.labeled.sum()) for name, target in block.targets.items()}
