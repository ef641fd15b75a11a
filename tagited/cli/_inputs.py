"""From a command's files to a labelled cohort."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from .._tables import GROUPERS, check_systems
from .._tensor import CountTensor, name_key
from ..io import Cohort, Flags, Table, ends_of, has_column, read_code_map, read_events
from ._console import note, shows_progress
from ._options import names, value_for


def table(path: str | list[str], args: Namespace, **more: Any) -> Table:
    names = "encoding", "quotes", "decimal", "dayfirst", "missing", "verbatim"
    return Table(path, split=dict(args.split), **{name: vars(args)[name] for name in names} | more)


def patient_table(paths: str | list[str], patient: str, args: Namespace) -> Table:
    """Return a table of patients with its chosen rows. Only the events must have those columns."""
    plain, chosen = table(paths, args), dict[str, dict[str, list[str]]](where={}, without={})
    is_events = plain.sources == args.events
    for option, conditions in chosen.items():
        for column, values in vars(args)[option]:
            if is_events or has_column(plain, column, beside=[patient]):
                conditions.setdefault(column, []).extend(values.split(","))
    is_cut = args.first_rows and (is_events or paths not in args.side)
    return table(paths, args, first_rows=is_cut, **chosen)


def choosing_columns(args: Namespace) -> list[str]:
    """Return the columns that rows are chosen by. Their values may be ids, so no model has them."""
    return [*dict.fromkeys(column for column, _ in [*args.where, *args.without])]


def only_chosen(cohort: Cohort) -> Cohort:
    """One whose rows were all left out must not come back with a label. One who had none may."""
    return replace(cohort, barred=cohort.unchosen)


def table_for(cohort: Cohort, path: str, args: Namespace) -> Table:
    return patient_table(path, cohort.X.modes[0], args)


def with_times(cohort: Cohort, targets: Sequence[str], args: Namespace) -> Cohort:
    for name in targets:
        if column := value_for(name, args.time, targets):
            cohort = cohort.with_times(table_for(cohort, args.labels, args), name, column)
    return cohort


def read_weights(cohort: Cohort, args: Namespace) -> Any:
    if not args.weight:
        return None
    weights = cohort.numbers(table_for(cohort, args.labels, args), args.weight)
    is_unknown = np.isnan(weights)
    if any((is_unknown & target.labeled).any() for target in cohort.targets.values()):
        raise ValueError(f"Some patients have a label, but no {args.weight}.")
    weights[is_unknown] = 0
    return weights


def read_rollup(args: Namespace) -> dict[str, Any]:
    def read_rule(text: str) -> Any:
        if text.upper() in GROUPERS:
            return text
        return int(text) if text.isdecimal() else read_code_map(table(text, args), value="group")

    return {mode: read_rule(rule) for mode, rule in args.rollup}


def systems_of(modes: Sequence[str], args: Namespace) -> dict[str, str]:
    return {mode: system for mode, system in args.systems if mode in modes}


def wide_columns(args: Namespace) -> dict[str, Any]:
    """Return how the columns hold their codes, as plain data that a model can keep."""
    wide = dict[str, dict[str, list[str]]](columns={}, flags={})
    for option, by_mode in wide.items():
        for mode, columns in vars(args)[option]:
            if mode not in [*args.modes[1:], *args.side_code]:
                raise ValueError(f"--{option} names {mode!r}, which is not a code in --modes.")
            by_mode.setdefault(mode, []).extend(names(columns))
    if both := wide["columns"].keys() & wide["flags"].keys():
        raise ValueError(f"{min(both)} cannot have both --columns and --flags.")
    return wide | {name: vars(args)[name] for name in ("yes", "counted", "split", "verbatim")}


def pinned(wide: dict[str, Any], X: CountTensor) -> dict[str, Any]:
    """Spell out the ranges that go by position, as another file may order its columns otherwise."""
    found = {m: names for part in X.parts for m, names in part.origin.columns.items()}
    for option in ("columns", "flags"):
        for mode, given in wide[option].items():
            by_number = option == "columns" and all(len(ends_of(n)) > 1 for n in given if ".." in n)
            if not by_number and mode in found:
                columns = [f"{name}..{name}" if ".." in name else name for name in found[mode]]
                wide = wide | {option: wide[option] | {mode: columns}}
    return wide


def columns_of(modes: Sequence[str], wide: dict[str, Any]) -> dict[str, Any]:
    """Return the `modes` of `read_events`."""
    if len(set(modes)) < len(modes):
        raise ValueError(f"modes must name the patient and then each code once, not {modes!r}.")
    counted = wide.get("counted", True)  # a model that does not say took every number for a count
    flags = {
        m: Flags(names, wide.get("yes"), counted) for m, names in wide.get("flags", {}).items()
    }
    return {mode: (wide.get("columns", {}) | flags).get(mode, mode) for mode in modes}


def load_cohort(args: Namespace) -> Cohort:
    """Return the events with the other parts, the targets and the covariates that were given."""
    check_needs(args, labels="target", target="labels", side="side_code", side_code="side")
    check_needs(args, side_count="side", covariate_columns="covariates", text="covariates")
    check_needs(args, yes="flags", counted="flags", numeric="covariates")
    check_systems(dict(args.systems), [*args.modes[1:], *args.side_code])
    if len(args.side) != len(args.side_code):
        raise ValueError("Give one --side-code for each --side.")
    _refuse_reused_outcomes(args)
    patient, rollup = args.modes[0], read_rollup(args)
    side_rollups = [{m: rollup.pop(m) for m in [mode] if m in rollup} for mode in args.side_code]
    events = patient_table(args.events, patient, args)
    cohort = only_chosen(_events(events, args.modes, args.count, rollup, args))
    for path, mode, side_rollup in zip(args.side, args.side_code, side_rollups, strict=True):
        count = value_for(mode, args.side_count, args.side_code)
        side = _events(table_for(cohort, path, args), [patient, mode], count, side_rollup, args)
        cohort = cohort.with_side(side)
    for options, targets in groupby(args.target or [], lambda name: target_options(name, args)):
        cohort = cohort.with_labels(table_for(cohort, args.labels, args), list(targets), **options)
    if args.covariates:
        covariates = table_for(cohort, args.covariates, args)
        cohort = cohort.with_covariates(
            covariates, args.covariate_columns, text=args.text, numeric=args.numeric
        )
    return cohort


def _refuse_reused_outcomes(args: Namespace) -> None:
    """In another file, a column of the outcome's name may well hold an earlier year's values."""
    single, fed = wide_columns(args)["columns"], list[str]()
    reads = [(args.events, args.modes[1:], args.count)]
    for path, mode in zip(args.side, args.side_code, strict=True):
        reads.append(([path], [mode], value_for(mode, args.side_count, args.side_code)))
    for paths, modes, count in reads:
        if args.labels and Path(args.labels).resolve() in [Path(path).resolve() for path in paths]:
            fed += [count or "", *(name for mode in modes for name in single.get(mode, [mode]))]
    targets = args.target or []
    outcomes = [*targets, *filter(None, (value_for(name, args.time, targets) for name in targets))]
    if reused := [name for name in outcomes if name_key(name) in map(name_key, fed)]:
        raise ValueError(f"An outcome cannot also be a code or a count, but {reused[0]!r} is.")


def _events(
    source: Table, modes: list[str], count: str | None, rollup: dict, args: Namespace
) -> Cohort:
    options = {"rollup": rollup, "min_patients": args.min_patients, "progress": shows_progress()}
    options["systems"] = systems_of(modes, args)
    parts = [[mode] for mode in modes[1:]] if args.unpaired else None
    cohort = read_events(
        source, columns_of(modes, wide_columns(args)), count, parts=parts, **options
    )
    n_read, left_out = cohort.account.steps[0].count or 0, cohort.account.left_out
    if len(modes) > 2 and sum(left_out.get(f"no {mode}", 0) for mode in modes[1:]) > n_read / 2:
        note("Most rows lack one of the codes, and were left out. To keep them, give --unpaired.")
    if cohort.X.origin.count == "":
        option = "--count" if modes is args.modes else "--side-count"
        note(f"Each row counts once. To add up the column count, give {option} count.")
    if empty := [part.modes[1] for part in cohort.X.parts if not part.nnz]:
        causes = "; ".join(left_out) or "nothing"
        raise ValueError(f"{source.sources[0]} has no events of {empty[0]}. Left out: {causes}.")
    return cohort


def target_options(target: str, args: Namespace) -> dict[str, Any]:
    """Return the `kind` and the `positive` class that were given for one outcome."""
    targets = [*(args.target or []), *(column for _, column in vars(args).get("code_target", []))]
    return {key: value_for(target, vars(args)[key], targets) for key in ("kind", "positive")}


def check_needs(args: Namespace, **needs: str) -> None:
    """Refuse an option that would do nothing without another."""
    for option, needed in needs.items():
        if vars(args)[option] and not vars(args)[needed]:
            raise ValueError(f"--{option} needs --{needed}.".replace("_", "-"))
