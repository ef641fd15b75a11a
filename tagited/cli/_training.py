"""Reading the patients that `fit` and `evaluate` learn from."""

from argparse import Namespace
from itertools import groupby
from typing import Any

from .._tables import check_systems
from .._tensor import CountTensor
from ..io import Cohort, split_column_range
from ._console import note
from ._inputs import Inputs
from ._options import check_requires, given_options, value_for
from ._schema import FileSchema


class TrainingInputs(Inputs):
    """The inputs of a command that learns: their options describe the files."""

    def __init__(self, args: Namespace) -> None:
        check_requires(args, labels="target", target="labels", time="labels", weight="labels")
        check_requires(args, side="side_code", side_code="side", side_count="side")
        check_requires(
            args, covariate_columns="covariates", text="covariates", numeric="covariates"
        )
        check_requires(args, yes="flags", counted="flags")
        if len(args.side) != len(args.side_code):
            raise ValueError("Give one --side-code for each --side.")
        super().__init__(args, args.modes[0])
        self.modes = [*args.modes[1:], *args.side_code]
        check_systems(self.systems, self.modes)
        times = {name: value_for(name, args.time, args.target) for name in args.target}
        self.schema = FileSchema(
            columns=self._list_columns("columns"),
            flags=self._list_columns("flags"),
            chosen_by=self.choosing_columns,
            times={name: column for name, column in times.items() if column},
            **given_options(args, "yes split verbatim missing weight"),
        )
        if args.flags:
            self.schema.counted = args.counted
        if both := self.schema.columns.keys() & self.schema.flags.keys():
            raise ValueError(f"{min(both)} cannot have both --columns and --flags.")

    def read_cohort(self) -> Cohort:
        """Return the events with the other parts, the targets and the covariates."""
        args = self.args
        rollup = self.read_rollup()
        main_rollup = {mode: rule for mode, rule in rollup.items() if mode not in args.side_code}
        cohort = self._read_table(args.events, args.modes[1:], args.count, main_rollup, "--count")
        for path, mode in zip(args.side, args.side_code, strict=True):
            count = value_for(mode, args.side_count, args.side_code)
            rule = {mode: rollup[mode]} if mode in rollup else {}
            cohort = cohort.with_side(self._read_table(path, [mode], count, rule, "--side-count"))
        # Neighbouring targets with the same options are read in one pass over the labels.
        for options, targets in groupby(args.target, self.target_options):
            cohort = cohort.with_labels(self.labels, list(targets), **options)
        if args.covariates:
            table = self.patient_table(args.covariates)
            kinds = given_options(args, "text numeric")
            cohort = cohort.with_covariates(table, args.covariate_columns, **kinds)
        for name, column in self.schema.times.items():
            cohort = cohort.with_times(self.labels, name, column)
        return cohort

    def target_options(self, target: str) -> dict[str, Any]:
        """Return the `kind` and the `positive` class that were given for one outcome."""
        args = vars(self.args)
        targets = [*args["target"], *(column for _, column in args.get("code_target", []))]
        return {key: value_for(target, args[key], targets) for key in ("kind", "positive")}

    def record_columns(self, X: CountTensor) -> None:
        """Note in the schema which columns fed each wide mode of the tensor."""
        schema = self.schema
        for part in X.parts:
            schema.found.update(part._origin.columns)
        for mode, columns in schema.found.items():
            # A range by position is listed in full, as another file may have another order.
            # A name with two points in it is written as the range from itself to itself.
            names = [f"{name}..{name}" if ".." in name else name for name in columns]
            ranges = [name for name in schema.columns.get(mode, [mode]) if ".." in name]
            if mode in schema.flags:
                schema.flags[mode] = names
            elif any(len(split_column_range(name)) == 1 for name in ranges):  # not by number
                schema.columns[mode] = names

    def _list_columns(self, option: str) -> dict[str, list[str]]:
        """Return each mode's columns from --columns or --flags."""
        columns = dict[str, list[str]]()
        for mode, names in vars(self.args)[option]:
            if mode not in self.modes:
                raise ValueError(f"--{option} names {mode!r}, which is not a code in --modes.")
            columns.setdefault(mode, []).extend(names)
        return columns

    def _read_table(
        self,
        paths: Any,
        modes: list[str],
        count: str | None,
        rollup: dict[str, Any],
        count_option: str,
    ) -> Cohort:
        """Read one table of events. `count_option` is how a user names its column of counts."""
        args = self.args
        table = self.patient_table(paths)
        parts = [[mode] for mode in modes] if args.unpaired else None
        cohort = self.read_events(
            table, modes, count, parts=parts, rollup=rollup, min_patients=args.min_patients
        )
        X = cohort.X
        if X._unpaired and X._unpaired.nnz > X.nnz:
            note("Most rows lack one of the codes. If the codes are not linked, give --unpaired.")
        if X._origin.count == "":  # the table has a column "count", which was not asked for
            note(f"Each row counts once. To add up the column count, give {count_option} count.")
        if empty := [part.modes[1] for part in X.parts if not part.nnz]:
            causes = "; ".join(cohort.account.left_out) or "nothing"
            raise ValueError(f"{table.sources[0]} has no events of {empty[0]}. Left out: {causes}.")
        return cohort
