"""The HTML page. Every count of patients reaches it through `_small_groups`."""

from collections import defaultdict
from itertools import groupby
from pathlib import PurePath
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from .. import _small_groups
from .._estimators import Supervised
from .._model import FittedTask
from .._small_groups import count_persons, format_count, format_partition, format_rounded
from .._survival import is_competing, is_event
from .._tables import known_values
from ..evaluation import Validation
from . import _plots, _wording
from ._findings import Findings

Facts = list[tuple[str, str]]  # the rows of a table of two columns


def render_report(report: Findings) -> str:
    """Return the report's page."""
    head = report.model.model_.head
    cards = _wording.sort_cards(report)
    leading = [card for card in cards if card.is_leading]
    families = defaultdict(list)
    for card in leading:
        families[card.family].append(card)
    largest_effects = []  # by output: what the longest bar stands for
    for output in report.outputs:
        sizes = [abs(_wording.get_effect(card, output).value) for card in leading]
        largest_effects.append(max(sizes, default=0) or 1)
    names, effects = head.other_effects
    intervals = head.intervals[:, report.model.n_components_ :].swapaxes(0, 1)  # by effect
    terms = list(zip(names, effects.T, intervals, strict=True))
    n_volume_terms = len(head.volume_steps)
    one_row_each = np.unique(report.X._persons)  # as in the table of characteristics
    outcomes = {}
    for task in head.tasks:
        column = report.y[task.name]
        outcomes[task.name] = _describe_outcome(
            task, column if task.is_on_codes else column[one_row_each]
        )
    return _render(
        "page.html",
        title=report.title,
        report=report,
        model=report.model,
        outputs=report.outputs,
        leading=leading,
        families=[family for family in families.values() if len(family) > 1],
        unrelated=[family[0] for family in families.values() if len(family) == 1],
        rest=[card for card in cards if not card.is_leading],
        anchors={card.phenotype.name: f"card-{number}" for number, card in enumerate(cards, 1)},
        largest_effects=largest_effects,
        cohort=_describe_cohort(report),
        outcomes=outcomes,
        volume=terms[:n_volume_terms],
        covariates=terms[n_volume_terms:],
        account=_describe_account(report),
        settings=_describe_settings(report.model),
        is_weighted=any(task.is_weighted for task in head.tasks),
    )


def render_validation(validation: Validation, title: str) -> str:
    return _render("validation.html", title=title, validation=validation)


def _render(template: str, **context: Any) -> str:
    """Fill a template of this folder. All text is escaped, and an unknown name is an error."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(plots=_plots, privacy=_small_groups, wording=_wording)
    return environment.get_template(template).render(context)


def _describe_cohort(report: Findings) -> dict[str, str]:
    """Return the numbers of patients, events and codes."""
    events = report.X.all_events
    n_patients = report.n_patients
    facts = {"Patients": format_count(n_patients), "Events": format_count(events.sum())}
    n_empty = n_patients - count_persons(report.X._persons[events > 0])
    if n_empty:
        facts["Patients with no event"] = format_partition([n_empty, n_patients - n_empty])[0]
    for mode in report.model.model_.vocabulary.code_modes:
        facts[f"Codes of {mode.name}"] = f"{mode.size:,}"
    return facts


def _describe_outcome(task: FittedTask, column: NDArray) -> Facts:
    """Return the sizes of the groups into which an outcome divides its rows."""
    values = known_values(column)
    n_known = len(values)
    if task.is_survival:
        names = ["with the event"]
        sizes: list[Any] = [np.sum(is_event(values))]
        if n_competing := is_competing(values).sum():
            names.append("with a competing event first")
            sizes.append(n_competing)
        names.append("without, while followed")
        sizes.append(n_known - sum(sizes))
    elif task.classes is None:
        names = ["known"]
        sizes = [n_known]
    else:
        names = list(task.spellings)
        sizes = [np.sum(values == label) for label in task.classes]
        if len(names) == 2:
            names[1] += " (the positive class)"
    if n_known < len(column):
        names.append("not known")
        sizes.append(len(column) - n_known)
    return list(zip(names, format_partition(sizes), strict=True))


def _describe_account(report: Findings) -> list[tuple[str, Facts]]:
    """Return what reading did to each table. The counts add up in many ways, so all are rounded."""
    sources = []
    total = report.n_patients
    all_steps = report.account.steps if report.account else ()
    for source, steps in groupby(all_steps, lambda step: step.source):
        facts = []
        for step in steps:
            count = "" if step.count is None else format_rounded(step.count, total)
            text = f"{step.unit} {step.what}" if count else step.what
            if step.patients:
                text += f" ({format_rounded(step.patients, total)} patients left with no event)"
            facts.append((count, text))
        sources.append((PurePath(source).name, facts))
    return sources


def _describe_settings(model: Supervised) -> dict[str, Any]:
    """Return the main settings, and any others that were set."""
    losses = dict.fromkeys(task.loss for task in model.model_.head.tasks)
    facts = {
        "Phenotypes": len(model.weights_),
        "Method": model.method,
        "Counting": _wording.describe_counting(model),
        "Loss": ", ".join(losses),
        "Guidance by the outcome": _wording.describe_guidance(model),
    }
    if np.any(model.min_weight):
        facts["Least weight of a code"] = ", ".join(map(str, np.ravel(model.min_weight)))
    if model.distinctness:
        facts["Distinctness"] = f"{model.distinctness:g}"
    if n_defined := model.model_.record.n_defined:
        facts["Phenotypes with given codes"] = n_defined
    if model.seeds:
        facts["Grown from given codes"] = ", ".join(map(str, model.seeds))
    if isinstance(model.random_state, int | np.integer):
        facts["Random seed"] = model.random_state
    return facts
