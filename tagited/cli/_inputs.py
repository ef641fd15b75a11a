"""A command's tables, with the options that say how to read them."""

from argparse import Namespace
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from .._tables import GROUPERS, as_text_list
from .._types import Floats
from ..io import Cohort, Table, has_column, read_code_map, read_events
from ._console import shows_progress
from ._options import given_options, value_for
from ._schema import FileSchema


class Inputs:
    """Reads the tables that a command's arguments name.

    `patient` is the id's column, and `schema` says how the files hold their data.
    """

    def __init__(
        self, args: Namespace, patient: str = "", schema: FileSchema | None = None
    ) -> None:
        self.args = args
        self.patient = patient
        self.schema = schema or FileSchema()
        self.systems = dict(args.systems)

    def table(self, paths: str | list[str], **filters: Any) -> Table:
        """Return files as a `Table`, with the command's options and the model's."""
        args = self.args
        return Table(
            paths,
            missing=args.missing + self.schema.missing,
            split=dict(self.schema.split + args.split),
            verbatim=args.verbatim or self.schema.verbatim,
            **given_options(args, "encoding quotes decimal dayfirst"),
            **filters,
        )

    def has_column(self, table: Table, column: str | None) -> bool:
        """Return whether a table of patients has the column. None and "" name no column."""
        return bool(column and has_column(table, column, beside=[self.patient]))

    def patient_table(self, paths: str | list[str]) -> Table:
        """Return a table of patients, with the filters of --where, --without and --first-rows.

        The events take every filter, and another table only those whose column it has. A --side
        table keeps all of a patient's rows despite --first-rows.
        """
        args = self.args
        is_events = as_text_list(paths) == as_text_list(args.events)

        def parse_filter(assignments: list[tuple[str, str]]) -> dict[str, list[str]]:
            conditions = defaultdict[str, list](list)
            for column, values in assignments:
                if is_events or self.has_column(self.table(paths), column):
                    conditions[column] += values.split(",")
            return conditions

        return self.table(
            paths,
            where=parse_filter(args.where),
            without=parse_filter(args.without),
            first_rows=args.first_rows and (is_events or paths not in args.side),
        )

    @property
    def labels(self) -> Table:
        return self.patient_table(self.args.labels)

    @property
    def choosing_columns(self) -> list[str]:
        """The columns of --where and --without, each once."""
        return list(dict(self.args.where + self.args.without))

    def read_events(
        self, table: Table, modes: list[str], count: str | None, **options: Any
    ) -> Cohort:
        """Read some code modes into a cohort, adding up the column `count` if there is one.

        No later join adds a patient whose rows were all filtered out.
        """
        names = [self.patient, *modes]
        if len(set(names)) < len(names):
            raise ValueError(f"modes must name the patient and then each code once, not {names!r}.")
        columns = self.schema.wide_modes
        cohort = read_events(
            table,
            {name: columns.get(name, name) for name in names},
            count or None,
            systems={mode: system for mode, system in self.systems.items() if mode in modes},
            progress=shows_progress(),
            **options,
        )
        return replace(cohort, barred=cohort.unchosen)

    def read_rollup(self) -> dict[str, Any]:
        """Return each mode's rule from --rollup: a prefix length, a grouper or a code map."""
        rules = dict(self.args.rollup)
        for mode, text in rules.items():
            if text.isdecimal():
                rules[mode] = int(text)
            elif text.upper() not in GROUPERS:
                rules[mode] = read_code_map(self.table(text), value="group")
        return rules

    def read_descriptions(self, modes: list[str]) -> dict[str, dict[str, str]]:
        """Return {mode: {code: description}} for the modes that --descriptions covers."""
        paths = {mode: value_for(mode, self.args.descriptions, modes) for mode in modes}
        return {mode: read_code_map(self.table(path)) for mode, path in paths.items() if path}

    def read_weights(self, cohort: Cohort) -> Floats | None:
        """Return each patient's weight, or 0 for an unlabelled one who has none.

        The column is that of --weight, or else the model's if the labels have it.
        """
        column = self.args.weight
        if column is None and cohort.targets and self.has_column(self.labels, self.schema.weight):
            column = self.schema.weight
        if not column:
            return None
        weights = cohort._read_numbers(self.labels, column)
        if any(np.isnan(weights[target.labeled]).any() for target in cohort.targets.values()):
            raise ValueError(f"Some patients have a label, but no {column}.")
        return np.nan_to_num(weights)
