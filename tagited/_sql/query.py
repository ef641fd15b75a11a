"""The steps of `Scoring`, in SQL: totals, volume, the projection and the head."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import sqlglot

from .._checks import check_choice
from .._model import (
    MAX_LOG_MEAN,
    NO_CODE,
    SCANTINESS,
    TRUTHS,
    Covariate,
    Head,
    Model,
    truths_to_digits,
)
from .._tables import MAX_COUNT, MISSING, UNKNOWN
from .tables import Tables, add_cells
from .text import CommonTables, double, identifier, literal, literals, table_name


def write_query(model: Model, tables: Tables, dialect: str, with_loadings: bool) -> str:
    """Return one SELECT of the patients' predictions. Like a saved model, it names no rare code."""
    model = model.shareable()
    vocabulary = model.vocabulary
    for is_refused, reason in (
        (not model.sparse, "its phenotypes are dense, and need a solver. Fit the default method"),
        (any(task.is_on_codes for task in model.head.tasks), "it has a task on codes"),
        (any(mode.codes is None for mode in vocabulary.code_modes), "its codes have no labels"),
    ):
        if is_refused:
            raise ValueError(f"The model cannot be written exactly in SQL: {reason}.")
    for mode in tables.columns:
        check_choice("A mode in columns", mode, [vocabulary.patient, *dict(vocabulary.all_codes)])

    ctes = CommonTables(dialect)
    cells = [add_cells(ctes, model, tables, part) for part in range(len(vocabulary.parts))]
    _add_totals(ctes, model, cells)
    _add_loadings(ctes, model, cells)
    _add_scores(ctes, model, tables)
    columns = {vocabulary.patient: "tagited_scores.patient", **_list_predictions(model.head)}
    joins = ""
    if with_loadings and model.rank:
        sums = (f"SUM(CASE phenotype WHEN {r} THEN loading END) AS l{r}" for r in range(model.rank))
        wide = ctes.add(
            "wide", f"SELECT patient, {', '.join(sums)} FROM tagited_loadings GROUP BY patient"
        )
        joins = f"LEFT JOIN {wide} ON {wide}.patient = tagited_scores.patient"
        if taken := columns.keys() & model.names:
            raise ValueError(f"A phenotype is named like the column {min(taken)!r}: rename it.")
        columns |= {name: f"COALESCE(l{r}, 0)" for r, name in enumerate(model.names)}
    selected = ", ".join(f"{value} AS {identifier(name)}" for name, value in columns.items())
    query = f"WITH {', '.join(ctes)} SELECT {selected} FROM tagited_scores {joins}"
    level = sqlglot.ErrorLevel.RAISE
    try:
        return sqlglot.transpile(query, write=dialect, pretty=True, unsupported_level=level)[0]
    except sqlglot.UnsupportedError as error:
        raise ValueError(f"The model cannot be written in {dialect}: {error}") from None


def _add_totals(ctes: CommonTables, model: Model, cells: list[str]) -> None:
    """Add the tables totals (patient, mode, code, events) and sizes (patient, size_0, ...).

    `cells` names each part's table. As in `record_sizes`, size_0 is the number of events, and the
    other sizes are each mode's distinct codes.
    """
    axes = [(n, axis) for n, part in enumerate(model.vocabulary.parts) for axis in range(len(part))]
    ctes.add(
        "totals",
        *(
            f"SELECT patient, {mode} AS mode, code_{axis} AS code, SUM(events) AS events "
            f"FROM {cells[part]} WHERE code_{axis} IS NOT NULL GROUP BY patient, code_{axis}"
            for mode, (part, axis) in enumerate(axes)
        ),
    )
    sums_by_part = defaultdict(list)
    distinct = []
    for mode, (part, _) in enumerate(axes):
        sums_by_part[part].append(f"SUM(CASE mode WHEN {mode} THEN events ELSE 0 END)")
        distinct.append(f"SUM(CASE mode WHEN {mode} THEN 1 ELSE 0 END) AS size_{mode + 1}")
    # A part's events are those of its fullest mode.
    events = " + ".join(f"GREATEST(0, {', '.join(sums)})" for sums in sums_by_part.values())
    known = "WHERE code >= 0" if model.counting.volume == "known" else ""
    ctes.add(
        "sizes",
        f"SELECT patient, {events} AS size_0, {', '.join(distinct)} FROM tagited_totals {known} "
        "GROUP BY patient",
    )


def _add_loadings(ctes: CommonTables, model: Model, cells: list[str]) -> None:
    """Add the table loadings (patient, phenotype, loading), as `SparseProjection` computes it.

    A cell's `share` for a phenotype is how many of its events go to that phenotype.
    """
    projection = model.sparse
    assert projection
    lifts = projection.lifts.tocoo()
    entries = zip(*lifts.coords, lifts.data, projection.priors[lifts.col], strict=True)
    ctes.add_values("lifts", entries, listed=0, phenotype=0, lift=0.0, prior=0.0)
    choices = ctes.add("choices", *_list_choices(model, cells))

    by_cell = "OVER (PARTITION BY patient, part, cell)"
    counted = ctes.add("counted", f"SELECT *, COUNT(*) {by_cell} AS n_choices FROM {choices}")
    # A cell with one choice is settled, and only adds to the prior of the others.
    settled = ctes.add(
        "settled",
        f"SELECT patient, phenotype, SUM(events) AS share FROM {counted} WHERE n_choices = 1 "
        "GROUP BY patient, phenotype",
    )
    shares = ctes.add(
        "shares",
        "SELECT patient, part, cell, phenotype, lift, prior + COALESCE(share, 0) AS prior, events, "
        f"{double(0)} AS share FROM {counted} LEFT JOIN {settled} USING (patient, phenotype) "
        "WHERE n_choices > 1",
    )
    kept = "patient, part, cell, phenotype, lift, prior, events"
    others = "SUM(share) OVER (PARTITION BY patient, phenotype) - share"
    # Each pass is (odds, step): it moves a cell's shares that far towards their odds. The first
    # starts from the priors, and the last cuts the slight shares.
    passes = [("lift * prior", 1.0)]
    passes += [(f"lift * ({others} + prior)", projection.step)] * (projection.n_passes - 1)
    passes.append((f"GREATEST(share - {projection.least_share} * MAX(share) {by_cell}, 0)", 1))
    for number, (odds, step) in enumerate(passes):
        table = ctes.add(f"odds_{number}", f"SELECT {kept}, share, {odds} AS odds FROM {shares}")
        moved = f"share + {step} * (events * odds / SUM(odds) {by_cell} - share)"
        shares = ctes.add(f"shares_{number}", f"SELECT {kept}, {moved} AS share FROM {table}")

    lone = np.flatnonzero(projection.lone_codes != NO_CODE)
    ceilings = np.where(projection.counts_repeats, MAX_COUNT, 1)
    entries = zip(projection.lone_codes[lone], lone, ceilings[lone], strict=True)
    lone_codes = ctes.add_values("lone", entries, listed=0, phenotype=-1, most=0.0)
    ctes.add(
        "loadings",
        f"SELECT patient, phenotype, SUM(share) AS loading FROM (SELECT patient, phenotype, share "
        f"FROM {shares} UNION ALL SELECT * FROM {settled}) AS all_shares "
        f"WHERE phenotype < {model.rank} GROUP BY patient, phenotype",
        f"SELECT patient, phenotype, LEAST(events, most) FROM tagited_totals "
        f"JOIN {lone_codes} ON listed = code WHERE phenotype >= 0",
    )


def _list_choices(model: Model, cells: list[str]) -> Iterator[str]:
    """Yield SELECTs of (patient, part, cell, phenotype, prior, events, lift).

    A cell has a row for each phenotype that may explain it: one that has all those of its codes
    that are `listed`, that is, on any card. Its lift is the product of theirs. Linked parts have a
    SELECT each, and the modes that count by themselves share the last, as part -1.
    """
    counted = {"once": double(1), "damped": f"LN(1 + events) / {math.log(2)}", "all": "events"}
    events = counted[model.counting.repeats]
    separate = [-1]  # the modes that count by themselves; -1 keeps the list from being empty
    for part, table in enumerate(cells):
        modes = np.flatnonzero(np.equal(model.vocabulary.layout.part_of_mode, part))
        if len(modes) == 1 or model.counting.splits(part):
            separate += modes.tolist()
            continue
        axes = range(len(modes))
        listed = (
            f"CASE WHEN code_{n} IN (SELECT listed FROM tagited_lifts WHERE lift > 0) "
            f"THEN code_{n} END AS listed_{n}"
            for n in axes
        )
        order = ", ".join(f"code_{n}" for n in axes)
        joins = (
            f"LEFT JOIN tagited_lifts AS l{n} ON l{n}.listed = listed_{n} "
            f"AND l{n}.phenotype = lead.phenotype AND l{n}.lift > 0"
            for n in axes
        )
        yield (
            f"SELECT patient, {part} AS part, cell, lead.phenotype, lead.prior, "
            f"{events} AS events, "
            f"{' * '.join(f'COALESCE(l{n}.lift, 1)' for n in axes)} AS lift "
            f"FROM (SELECT patient, events, {', '.join(listed)}, "
            f"ROW_NUMBER() OVER (PARTITION BY patient ORDER BY {order}) AS cell FROM {table}) AS c "
            "JOIN tagited_lifts AS lead ON lead.lift > 0 "
            f"AND lead.listed = COALESCE({', '.join(f'listed_{n}' for n in axes)}) "
            f"{' '.join(joins)} "
            f"WHERE {' AND '.join(f'(listed_{n} IS NULL OR l{n}.lift > 0)' for n in axes)}"
        )
    yield (
        f"SELECT patient, -1 AS part, code AS cell, phenotype, prior, {events} AS events, lift "
        "FROM tagited_totals JOIN tagited_lifts ON listed = code "
        f"WHERE lift > 0 AND mode IN {literals(separate)}"
    )


def _add_scores(ctes: CommonTables, model: Model, tables: Tables) -> None:
    """Add the table scores (patient, readable, score_0, ...): each output's linear predictor."""
    head = model.head
    outputs = range(len(head.outputs))
    rows = zip(range(model.rank), *head.coef, strict=False)  # the phenotypes' columns come first
    ctes.add_values("coef", rows, numbered=-1, **{f"coef_{k}": 0.0 for k in outputs})
    sums = ", ".join(f"SUM(coef_{k} * LN(1 + loading)) AS effect_{k}" for k in outputs)
    ctes.add(
        "effects",
        f"SELECT patient, {sums} FROM tagited_loadings "
        "JOIN tagited_coef ON numbered = phenotype GROUP BY patient",
    )

    patient = tables.column(model.vocabulary.patient)
    patients = ctes.add(
        "patients",
        f"SELECT DISTINCT {patient} AS patient FROM {table_name(tables.table)} "
        f"WHERE {patient} IS NOT NULL",
    )
    joined = ["tagited_sizes", "tagited_effects"]
    if head.covariates:
        values = (
            f"MAX({tables.text(covariate.name, MISSING if covariate.categories else UNKNOWN)}) "
            f"AS covariate_{n}"
            for n, covariate in enumerate(head.covariates)
        )
        table = table_name(tables.covariate_table or tables.table)
        select = f"SELECT {patient} AS patient, {', '.join(values)} FROM {table} GROUP BY {patient}"
        joined.append(ctes.add("covariates", select))

    # The head's features after the phenotypes: `Counting.volume_terms`, and then the covariates.
    sizes = [double(f"COALESCE(size_{n}, 0)") for n in range(len(model.factors) + 1)]
    features = [f"LN(1 + {size})" for size in sizes]
    features.append(f"{SCANTINESS} / (1 + {sizes[0]})")
    features += [f"SQRT(1 + {size})" for size in sizes[1:]]
    # SQLite would read 69,000 as 69. The factor `readable` makes such a patient's score NULL.
    checks = ["1 = 1"]
    for n, covariate in enumerate(head.covariates):
        features += _encode(covariate, f"covariate_{n}")
        if covariate.categories is None:
            text = f"LOWER(COALESCE(covariate_{n}, ''))"
            checks.append(f"(TRIM({text}, '0123456789.+-e') = '' OR {text} IN ('true', 'false'))")
    scale = f"POWER(1 + {' + '.join(sizes[1:])}, {-head.length_power})"
    scores = [f"CASE WHEN {' AND '.join(checks)} THEN 1 END AS readable"]
    for k in outputs:
        terms = map("{!r} * ({})".format, head.coef[k, model.rank :].tolist(), features)
        total = _add_up([literal(head.intercept[k]), f"{scale} * COALESCE(effect_{k}, 0)", *terms])
        scores.append(f"{total} AS score_{k}")
    joins = (f"LEFT JOIN {table} ON {table}.patient = {patients}.patient" for table in joined)
    ctes.add(
        "scores",
        f"SELECT {patients}.patient, {', '.join(scores)} FROM {patients} {' '.join(joins)}",
    )


def _encode(covariate: Covariate, text: str) -> list[str]:
    """Return the SQL of the features of `Covariate.encode`, from the text column `text`."""
    if covariate.categories is None:
        value = double(
            f"CASE LOWER({text}) WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {text} END"
        )
        value = f"COALESCE({value}, {covariate.mean})"
        least, most = covariate.accepted_range
        low, high = covariate.training_range
        outside = f"WHEN {value} < {least} THEN {low} WHEN {value} > {most} THEN {high}"
        features = [f"(CASE {outside} ELSE {value} END - {covariate.mean}) / {covariate.scale}"]
    else:
        features = []
        for category in truths_to_digits(covariate.categories):
            spellings = [category, *(word for word in TRUTHS if TRUTHS[word] == category)]
            if category.removeprefix("-").isdecimal():  # as a column of floats spells it
                spellings.append(f"{category}.0")
            options = ", ".join(f"UPPER({literal(spelling)})" for spelling in spellings)
            features.append(f"CASE WHEN UPPER({text}) IN ({options}) THEN 1 ELSE 0 END")
    if covariate.flags_missing:
        features.append(f"CASE WHEN {text} IS NULL THEN 1 ELSE 0 END")
    return features


def _list_predictions(head: Head) -> dict[str, str]:
    """Return the SQL of `FittedTask.expectations`, by the name of its column."""
    # PostgreSQL refuses an exponential that overflows or underflows.
    exponentials = [
        f"EXP(LEAST(GREATEST(score_{k}, {-MAX_LOG_MEAN}), {MAX_LOG_MEAN}))"
        for k in range(len(head.outputs))
    ]
    sigmoids = [f"{exp} / (1 + {exp})" for exp in exponentials]
    columns = {}
    for k, output in enumerate(head.outputs):
        task = output.task
        value = f"score_{k}" if task.loss == "quadratic" else exponentials[k]
        if task.baseline is not None:  # a time to event: the risk by the horizon
            value = f"1 - EXP(-LEAST({value} * {task.baseline.at(task.horizon or 0)}, 700))"
        elif len(task.outputs) > 1:  # several classes, each against the rest
            rivals = [sigmoids[j] for j, other in enumerate(head.outputs) if other.task is task]
            value = f"{sigmoids[k]} / {_add_up(rivals)}"
        elif task.classes:
            value = sigmoids[k]
        columns["score" if len(head.outputs) == 1 else f"score: {output.name}"] = value
        if task.is_logged:
            columns[f"typical({task.name})"] = f"GREATEST({exponentials[k]} - 1, 0)"
    return {name: f"readable * ({value})" for name, value in columns.items()}


def _add_up(terms: list[str]) -> str:
    """Add in a balanced tree, as SQLite limits the depth of an expression."""
    half = len(terms) // 2
    return f"({_add_up(terms[:half])} + {_add_up(terms[half:])})" if half else terms[0]
