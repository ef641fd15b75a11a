"""The HTML page. Every count of patients reaches it through `_small_groups`."""

from itertools import groupby
from pathlib import PurePath
from typing import Any

import jinja2
import numpy as np

from .. import _small_groups
from .._estimators import Supervised
from .._model import FittedTask
from .._small_groups import SMALLEST_GROUP, exact, partition, rounded
from .._survival import is_competing
from .._tables import is_missing
from ..evaluation import EVERYONE, Validation
from . import _plots, _wording
from ._cards import Card
from ._findings import Findings

Facts = list[tuple[str, str]]


def render(report: Findings) -> str:
    model = report.model
    head = report.model.model_.head
    cards = _wording.sorted_cards(report)
    leading = [card for card in cards if card.family is not None]
    families: dict[int | None, list[Card]] = {}
    for card in leading:
        families.setdefault(card.family, []).append(card)
    names, others = head.other_effects
    largest_effects = [
        max((abs(_wording.member_effect(card, output).value) for card in leading), default=0) or 1
        for output in report.outputs
    ]
    return _rendered(
        "page.html",
        title=report.title,
        report=report,
        model=model,
        outputs=report.outputs,
        leading=leading,
        families=[family for family in families.values() if len(family) > 1],
        unrelated=[family[0] for family in families.values() if len(family) == 1],
        rest=cards[len(leading) :],
        anchors={card.phenotype.name: f"card-{number}" for number, card in enumerate(cards, 1)},
        largest_effects=largest_effects,
        cohort=_cohort(report),
        outcomes={outcome.name: _outcome(report, outcome) for outcome in head.tasks},
        covariates=list(
            zip(names, others.T, head.intervals.swapaxes(0, 1)[len(cards) :], strict=True)
        ),
        account=_account(report),
        settings=_list_settings(model),
        is_weighted=any(task.is_weighted for task in head.tasks),
    )


def render_validation(validation: Validation, title: str) -> str:
    return _rendered("validation.html", title=title, validation=validation, everyone=EVERYONE)


def _rendered(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"plots": _plots, "privacy": _small_groups, "wording": _wording}
    return environment.get_template(template).render(smallest_group=SMALLEST_GROUP, **context)


def _cohort(report: Findings) -> Facts:
    X = report.X
    vocabulary = report.model.model_.vocabulary
    events = X.all_events
    facts = [("Patients", exact(len(X))), ("Events", exact(events.sum()))]
    if n_eventless := int((events == 0).sum()):
        without, _ = partition([n_eventless, len(X) - n_eventless])
        facts.append(("Patients with no event", without))
    return facts + [(f"Codes of {mode.name}", f"{mode.size:,}") for mode in vocabulary.code_modes]


def _outcome(report: Findings, outcome: FittedTask) -> Facts:
    column = report.y[outcome.name]
    unknown = is_missing(column)
    if outcome.baseline:
        times = outcome.outputs[0].truth(column)[~unknown]
        n_events = int((times.real > 0).sum())
        n_competing = int(is_competing(times).sum())
        groups = [("with the event", n_events)]
        if n_competing:
            groups.append(("with a competing event first", n_competing))
        groups.append(("without, while followed", len(times) - n_events - n_competing))
    elif outcome.classes is None:
        groups = [("known", int((~unknown).sum()))]
    else:
        sizes = [
            int(((np.ma.getdata(column) == label) & ~unknown).sum()) for label in outcome.classes
        ]
        names = list(outcome.spellings)
        if len(names) == 2:
            names[1] += " (the positive class)"
        groups = list(zip(names, sizes, strict=True))
    if unknown.any():
        groups.append(("not known", int(unknown.sum())))
    texts = partition([size for _, size in groups])
    return [(name, text) for (name, _), text in zip(groups, texts, strict=True)]


def _account(report: Findings) -> list[tuple[str, Facts]]:
    """Its counts add up in many ways, so all of them are rounded."""
    sources = []
    total = len(report.X)
    steps = report.account.steps if report.account else ()
    for source, own in groupby(steps, lambda step: step.source):
        facts = []
        for step in own:
            count = "" if step.count is None else rounded(step.count, total)
            text = f"{step.unit} {step.what}" if count else step.what
            if step.patients:
                text += f" ({rounded(step.patients, total)} patients left with no event)"
            facts.append((count, text))
        sources.append((PurePath(source).name, facts))
    return sources


def _list_settings(model: Supervised) -> Facts:
    losses = dict.fromkeys(outcome.loss for outcome in model.model_.head.tasks)
    facts = [
        ("Phenotypes", str(len(model.weights_))),
        ("Method", model.method),
        ("Counting", _wording.counting(model)),
        ("Loss", ", ".join(losses)),
        ("Guidance by the outcome", _wording.guidance(model)),
    ]
    if np.any(model.min_weight):
        facts.append(("Least weight of a code", ", ".join(map(str, np.ravel(model.min_weight)))))
    if model.distinctness:
        facts.append(("Distinctness", f"{model.distinctness:g}"))
    if n_defined := model.model_.record.n_defined:
        facts.append(("Phenotypes with given codes", str(n_defined)))
    if model.seeds:
        facts.append(("Grown from given codes", ", ".join(map(str, model.seeds))))
    if isinstance(model.random_state, int):
        facts.append(("Random seed", str(model.random_state)))
    return facts
