"""The HTML page. Every count of patients reaches it through `_privacy`."""

from itertools import groupby
from pathlib import PurePath
from typing import Any

import jinja2
import numpy as np

from .._estimators import Supervised
from .._model import SMALLEST_GROUP, Endpoint
from .._tensor import is_missing
from ..evaluation import EVERYONE, Validation
from . import _plots, _privacy, _wording
from ._cards import CODES_PER_CHART, Card
from ._findings import Findings

LEADING_SHARE, FEWEST_LEADING, MOST_LEADING = 0.9, 6, 12  # of the phenotypes' squared effects
Facts = list[tuple[str, str]]


def render(report: Findings) -> str:
    model, head, cards = report.model, report.model.model_.head, _wording.sorted_cards(report)
    effects, (names, others) = np.abs(head.effects).max(axis=1), head.other_effects
    squares = np.sort(head.effects[0] ** 2)[::-1].cumsum()
    n_leading = squares.searchsorted(LEADING_SHARE * squares[-1]) + 1
    return _rendered(
        "page.html",
        title=report.title,
        report=report,
        model=model,
        outputs=report.outputs,
        cards=list(map(_card, cards)),
        n_leading=np.clip(n_leading, FEWEST_LEADING, MOST_LEADING)
        if len(cards) > MOST_LEADING
        else len(cards),
        largest_effects=np.maximum(effects, 1e-6),
        cohort=_cohort(report),
        outcomes={outcome.name: _outcome(report, outcome) for outcome in head.endpoints},
        covariates=list(
            zip(names, others.T, head.intervals.swapaxes(0, 1)[len(cards) :], strict=True)
        ),
        account=_account(report),
        settings=_settings(model),
        is_weighted=any(endpoint.is_weighted for endpoint in head.endpoints),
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
    environment.globals |= {"plots": _plots, "privacy": _privacy, "wording": _wording}
    return environment.get_template(template).render(smallest_group=SMALLEST_GROUP, **context)


def _card(card: Card) -> dict[str, Any]:
    phenotype = card.phenotype
    return {
        "name": phenotype.name,
        "heading": phenotype.title or "Withheld: too few patients",
        "share": _privacy.percent(phenotype.share),
        "prevalence": _privacy.percent(phenotype.prevalence),
        "trust": _wording.trust(card),
        "effects": list(phenotype.effects.values()),
        "intervals": list(phenotype.intervals.values()),
        "charts": {m: _wording.leading(own, CODES_PER_CHART) for m, own in phenotype.codes.items()},
        "members": card.members,
        "mode_shares": {
            m: _privacy.percent(s) for m, s in phenotype.mode_shares.items() if 0 < s < 0.995
        },
    }


def _cohort(report: Findings) -> Facts:
    X, vocabulary = report.X, report.model.model_.vocabulary
    events = X.all_events
    facts = [("Patients", _privacy.exact(len(X))), ("Events", _privacy.exact(events.sum()))]
    if n_eventless := int((events == 0).sum()):
        without, _ = _privacy.partition([n_eventless, len(X) - n_eventless])
        facts.append(("Patients with no event", without))
    return facts + [(f"Codes of {mode.name}", f"{mode.size:,}") for mode in vocabulary.code_modes]


def _outcome(report: Findings, outcome: Endpoint) -> Facts:
    column = report.y[outcome.name]
    unknown = is_missing(column)
    if outcome.baseline:
        n_events = int((outcome.outputs[0].truth(column) > 0).sum())
        groups = [
            ("with the event", n_events),
            ("without, while followed", int((~unknown).sum()) - n_events),
        ]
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
    texts = _privacy.partition([size for _, size in groups])
    return [(name, text) for (name, _), text in zip(groups, texts, strict=True)]


def _account(report: Findings) -> list[tuple[str, Facts]]:
    """Its counts add up in many ways, so all of them are rounded."""
    sources, total = [], len(report.X)
    steps = report.account.steps if report.account else ()
    for source, own in groupby(steps, lambda step: step.source):
        facts = []
        for step in own:
            count = "" if step.count is None else _privacy.rounded(step.count, total)
            text = f"{step.unit} {step.what}" if count else step.what
            if step.patients:
                text += f" ({_privacy.rounded(step.patients, total)} patients left with no event)"
            facts.append((count, text))
        sources.append((PurePath(source).name, facts))
    return sources


def _settings(model: Supervised) -> Facts:
    losses = dict.fromkeys(outcome.loss for outcome in model.model_.head.endpoints)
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
    if model.seeds:
        facts.append(("Grown from given codes", ", ".join(map(str, model.seeds))))
    if isinstance(model.random_state, int):
        facts.append(("Random seed", str(model.random_state)))
    return facts
