"""A command's tables, with the options that say how to read them."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._tables import GROUPERS, Flags, listed
from .._types import Floats
from ..io import Cohort, Table, has_column, read_code_map, read_events
from ._console import shows_progress
from ._options import pick, value_for


class Inputs:
    """`layout` is plain data on how columns hold codes, which a model keeps for later commands."""

    def __init__(self, args: Namespace, patient: str = "", layout: Any = None) -> None:
        self.args = args
        self.patient = patient
        self.layout = layout or {}

    def table(self, paths: str | list[str], **chosen: Any) -> Table:
        args = self.args
        return Table(
            paths,
            missing=[*args.missing, *self.layout.get("missing", [])],
            split=dict([*self.layout.get("split", []), *args.split]),
            verbatim=args.verbatim or self.layout.get("verbatim", False),
            **pick(args, "encoding quotes decimal dayfirst"),
            **chosen,
        )

    def has_column(self, table: Table, column: str | None) -> bool:
        return bool(column and has_column(table, column, beside=[self.patient]))

    def patient_table(self, paths: str | list[str]) -> Table:
        """Return a table of patients, filtered by those of the chosen columns that it has."""
        args = self.args
        is_events = listed(paths) == listed(args.events)
        chosen = {"where": defaultdict(list), "without": defaultdict[str, list](list)}
        for option, conditions in chosen.items():
            for column, values in vars(args)[option]:
                if is_events or self.has_column(self.table(paths), column):
                    conditions[column] += values.split(",")
        first_rows = args.first_rows and (is_events or paths not in args.side)
        return self.table(paths, first_rows=first_rows, **chosen)

    @property
    def labels(self) -> Table:
        return self.patient_table(self.args.labels)

    @property
    def choosing_columns(self) -> list[str]:
        """The columns that rows are chosen by. Their values may be ids, so no model has them."""
        return list(dict([*self.args.where, *self.args.without]))

    def read_events(
        self, table: Table, modes: list[str], count: str | None, **options: Any
    ) -> Cohort:
        """One whose rows were all left out must not come back with a label. One with none may."""
        names = [self.patient, *modes]
        if len(set(names)) < len(names):
            raise ValueError(f"modes must name the patient and then each code once, not {names!r}.")
        columns = describe_columns(self.layout)
        cohort = read_events(
            table,
            {name: columns.get(name, name) for name in names},
            count or None,
            systems={mode: system for mode, system in self.args.systems if mode in modes},
            progress=shows_progress(),
            **options,
        )
        return replace(cohort, barred=cohort.unchosen)

    def read_rollup(self) -> dict[str, Any]:
        rules = dict(self.args.rollup)
        for mode, text in rules.items():
            if text.isdecimal():
                rules[mode] = int(text)
            elif text.upper() not in GROUPERS:
                rules[mode] = read_code_map(self.table(text), value="group")
        return rules

    def read_descriptions(self, modes: list[str]) -> dict[str, dict[str, str]]:
        paths = {mode: value_for(mode, self.args.descriptions, modes) for mode in modes}
        return {mode: read_code_map(self.table(path)) for mode, path in paths.items() if path}

    def read_weights(self, cohort: Cohort) -> Floats | None:
        if not (column := self.args.weight):
            return None
        weights = cohort.numbers(self.labels, column)
        if any(np.isnan(weights[target.labeled]).any() for target in cohort.targets.values()):
            raise ValueError(f"Some patients have a label, but no {column}.")
        return np.nan_to_num(weights)


def describe_columns(layout: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns of each wide mode, as `read_events` takes them."""
    counted = layout.get("counted", True)  # a model that does not say took every number for a count
    flags = layout.get("flags", {}).items()
    return layout.get("columns", {}) | {
        mode: Flags(columns, layout.get("yes"), counted) for mode, columns in flags
    }
