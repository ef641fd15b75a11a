"""The HTML page. Every count of patients reaches it through `_privacy`."""

from importlib.resources import files
from itertools import groupby
from pathlib import PurePath
from typing import Any

import jinja2
import numpy as np

from .._estimators import Supervised
from .._model import SMALLEST_GROUP, Endpoint, Phenotype
from .._tensor import is_missing
from . import _plots, _privacy, _wording
from ._findings import Findings

CODES_PER_CHART = 6
Facts = list[tuple[str, str]]


def render(report: Findings) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source, style = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css")
    )
    model, outputs = report.model, report.outputs
    effects = np.abs(model.model_.head.effects).max(axis=1)
    return environment.from_string(source).render(
        report=report,
        model=model,
        outputs=outputs,
        style=style,
        cards=[_card(phenotype) for phenotype in _wording.by_effect(report.phenotypes)],
        largest_effects=np.where(effects > 0, effects, 1),
        cohort=_cohort(report),
        outcomes={
            outcome.name: _outcome(report, outcome) for outcome in model.model_.head.endpoints
        },
        covariates=_covariates(model),
        account=_account(report),
        settings=_settings(model),
        is_weighted=any(output.endpoint.is_weighted for output in outputs),
        smallest_group=SMALLEST_GROUP,
        plots=_plots,
        privacy=_privacy,
        wording=_wording,
    )


def _card(phenotype: Phenotype) -> dict[str, Any]:
    charts = {m: _wording.leading(codes, CODES_PER_CHART) for m, codes in phenotype.codes.items()}
    firsts = [_wording.label(codes[0]) for codes in charts.values() if codes]
    is_known = not np.isnan(phenotype.prevalence)
    return {
        "name": phenotype.name,
        "heading": " · ".join(firsts) or "Withheld: too few patients",
        "share": _privacy.percent(phenotype.share),
        "prevalence": _privacy.percent(phenotype.prevalence) if is_known else _privacy.WITHHELD,
        "effects": list(phenotype.effects.values()),
        "charts": charts,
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
    if outcome.classes is None:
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


def _covariates(model: Supervised) -> list[tuple[str, list[float]]]:
    names = [f"{name}, per e-fold" for name in model.model_.head.volume_columns]
    for covariate in model.model_.head.covariates:
        names += covariate.columns
        if covariate.categories is None:
            names[-len(covariate.columns)] += f", per {_wording.number(covariate.scale)}"
    columns = model.coef_[:, len(model.phenotype_names_) :].T.tolist()
    return list(zip(names, columns, strict=True))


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
