"""Reading the patients that `fit` and `evaluate` learn from."""

import copy
from argparse import Namespace
from itertools import groupby
from typing import Any

from .._tables import check_systems
from .._tensor import CountTensor
from ..io import Cohort, split_column_range
from ._console import note
from ._inputs import Inputs
from ._options import check_needs, names, pick, value_for


class TrainingInputs(Inputs):
    def __init__(self, args: Namespace) -> None:
        check_needs(args, labels="target", target="labels", time="labels", weight="labels")
        check_needs(args, side="side_code", side_code="side", side_count="side")
        check_needs(args, covariate_columns="covariates", text="covariates", numeric="covariates")
        check_needs(args, yes="flags", counted="flags")
        if len(args.side) != len(args.side_code):
            raise ValueError("Give one --side-code for each --side.")
        super().__init__(args, args.modes[0])
        self.modes = [*args.modes[1:], *args.side_code]
        check_systems(dict(args.systems), self.modes)
        self.layout = {option: self._list_columns(option) for option in ("columns", "flags")}
        if both := self.layout["columns"].keys() & self.layout["flags"].keys():
            raise ValueError(f"{min(both)} cannot have both --columns and --flags.")
        self.layout |= pick(args, "yes counted split verbatim missing")
        times = {name: value_for(name, args.time, args.target) for name in args.target}
        self.times = {name: column for name, column in times.items() if column}

    def read_cohort(self) -> Cohort:
        """Return the events with the other parts, the targets and the covariates."""
        args = self.args
        rollup = self.read_rollup()
        main_rollup = {mode: rule for mode, rule in rollup.items() if mode not in args.side_code}
        cohort = self._read_part(args.events, args.modes[1:], "count", args.count, main_rollup)
        for path, mode in zip(args.side, args.side_code, strict=True):
            count = value_for(mode, args.side_count, args.side_code)
            rule = {mode: rollup[mode]} if mode in rollup else {}
            cohort = cohort.with_side(self._read_part(path, [mode], "side-count", count, rule))
        for options, targets in groupby(args.target, self.target_options):
            cohort = cohort.with_labels(self.labels, list(targets), **options)
        if args.covariates:
            table = self.patient_table(args.covariates)
            cohort = cohort.with_covariates(
                table, args.covariate_columns, **pick(args, "text numeric")
            )
        for name, column in self.times.items():
            cohort = cohort.with_times(self.labels, name, column)
        return cohort

    def target_options(self, target: str) -> dict[str, Any]:
        """Return the `kind` and the `positive` class that were given for one outcome."""
        args = vars(self.args)
        targets = [*args["target"], *(column for _, column in args.get("code_target", []))]
        return {key: value_for(target, args[key], targets) for key in ("kind", "positive")}

    def describe_layout(self, X: CountTensor) -> dict[str, Any]:
        """Return what later commands must know to read such files."""
        found = {mode: names for part in X.parts for mode, names in part._origin.columns.items()}
        layout = copy.deepcopy(self.layout)
        for mode, columns in found.items():
            by_mode = layout["flags" if mode in layout["flags"] else "columns"]
            # A range that goes by position is spelled out: another file may have another order.
            ranges = [
                split_column_range(name) for name in by_mode.get(mode, [mode]) if ".." in name
            ]
            if mode in layout["flags"] or min(map(len, ranges), default=2) < 2:
                by_mode[mode] = [f"{name}..{name}" if ".." in name else name for name in columns]
        return layout | {
            "found": found,
            "chosen by": self.choosing_columns,
            "weight": self.args.weight,
            "times": self.times,
        }

    def _list_columns(self, option: str) -> dict[str, list[str]]:
        columns = dict[str, list[str]]()
        for mode, text in vars(self.args)[option]:
            if mode not in self.modes:
                raise ValueError(f"--{option} names {mode!r}, which is not a code in --modes.")
            columns.setdefault(mode, []).extend(names(text))
        return columns

    def _read_part(
        self, paths: Any, modes: list[str], option: str, count: str | None, rollup: dict[str, Any]
    ) -> Cohort:
        args = self.args
        table = self.patient_table(paths)
        parts = [[mode] for mode in modes] if args.unpaired else None
        cohort = self.read_events(
            table, modes, count, parts=parts, rollup=rollup, min_patients=args.min_patients
        )
        X = cohort.X
        if X._unpaired and X._unpaired.nnz > X.nnz:
            note("Most rows lack one of the codes. If the codes are not linked, give --unpaired.")
        if X._origin.count == "":
            note(f"Each row counts once. To add up the column count, give --{option} count.")
        if empty := [part.modes[1] for part in X.parts if not part.nnz]:
            causes = "; ".join(cohort.account.left_out) or "nothing"
            raise ValueError(f"{table.sources[0]} has no events of {empty[0]}. Left out: {causes}.")
        return cohort
