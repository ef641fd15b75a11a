"""A report's numbers in words, for the terminal and the page alike."""

from collections.abc import Sequence

import numpy as np

from .._display import format_number
from .._estimators import Supervised
from .._metrics import Interval
from .._model import Code, Effect, Output
from .._small_groups import WITHHELD, format_count, format_percent, format_rounded, is_small
from ._accuracy import UNEDITED, Accuracy
from ._cards import Card
from ._findings import Findings

MAX_PRINTED_PHENOTYPES = 12
MAX_PRINTED_CODES = 4
# What a card shows of each mode of a dense phenotype.
MAX_SHOWN_CODES = 6
MIN_SHOWN_WEIGHT = 0.01
MAX_SHOWN_RATIO = 1_000_000
MIN_PASSING_SHARE = 0.9  # of a card's weight, for it to pass without remark

FAILING_CODES = "Listed codes that do not co-occur with their card in held-out patients"
NO_PHENOTYPES = "No codes occur together beyond chance, and none predicts by itself."
UNTESTED = {
    "single code": "A single code, which adds to any card that also lists it",
    "not found again": "It did not reappear in the second model, fitted on fewer patients",
    "too few": "Too few held-out patients to test whether its codes co-occur",
}
REPEATS = {
    "once": "repeats count once",
    "damped": "repeats are damped",
    "all": "all repeats count",
}


def get_effect(card: Card, output: Output) -> Effect:
    """Return a typical member's effect, or else that of one standard deviation.

    A task on codes has no members, and nor has a model that an earlier release fitted.
    """
    phenotype = card.phenotype
    if _has_member_effect(card, output):
        return phenotype.member_effects[output.name]
    return Effect(phenotype.effects[output.name], *phenotype.intervals[output.name])


def get_effect_unit(card: Card, output: Output) -> str:
    """Return the suffix for what `get_effect` gives, which is empty for a typical member's."""
    return "" if _has_member_effect(card, output) else " per SD"


def _has_member_effect(card: Card, output: Output) -> bool:
    return not np.isnan(card.phenotype.member_effects[output.name].value)


def format_effect(output: Output, change: float) -> str:
    """Return a change in a score in the outcome's terms, such as "odds ×1.25" or "+3.2"."""
    text = _format_change(output, change)
    if output.is_class:
        return f"odds {text}"
    return f"hazard {text}" if output.is_risk else text


def format_effect_interval(output: Output, ends: Sequence[float]) -> str:
    """Return an effect's (low, high) in the outcome's terms, or "" if it has no interval."""
    return "" if np.isnan(ends[0]) else " to ".join(_format_change(output, end) for end in ends)


def _format_change(output: Output, change: float) -> str:
    """Return a change in a score as a difference, or as a ratio if the score is a logarithm."""
    if output.task.loss == "quadratic" and not output.task.is_logged:
        return format_number(change, "+")
    if change > np.log(MAX_SHOWN_RATIO):
        return f"over ×{MAX_SHOWN_RATIO:,}"
    return f"×{np.exp(change):,.2f}"


def format_estimate(value: float) -> str:
    return format_number(value) if abs(value) >= 10 else f"{value:z.3f}"


def format_gain(gain: Interval) -> str:
    """Return a gain with its interval, such as "+0.012 (-0.003 to +0.027)"."""
    return "{:+z.3f} ({:+z.3f} to {:+z.3f})".format(*gain)


def format_crude(output: Output, value: float) -> str:
    """Return an unadjusted rate or mean in the outcome's units."""
    if np.isnan(value):
        return WITHHELD
    if output.is_risk:
        return f"{value:.1%}" if value < 0.1 else format_percent(value)
    return format_number(np.expm1(value) if output.task.is_logged else value)


def format_members(report: Findings, card: Card) -> str:
    """Return the number of a card's members, rounded if the other patients are 1 to 10."""
    total = report.n_patients
    n_members = card.n_members
    return (
        format_rounded(n_members, total) if is_small(total - n_members) else format_count(n_members)
    )


def name_metric(metric: str, output: Output) -> str:
    """Return a metric's name for display, which differs only for R²."""
    return metric.replace("R2", "R² on log1p" if output.task.is_logged else "R²")


def name_output(output: Output) -> str:
    """Return an output's title and, for a time to event, its horizon."""
    horizon = output.task.horizon
    return output.title if horizon is None else f"{output.title} by time {horizon:,g}"


def describe_edits(accuracy: Accuracy) -> str:
    """Say how the user's definitions change the held-out accuracy."""
    metric = name_metric(accuracy.performance.metric, accuracy.output)
    return (
        f"Against the phenotypes that the data alone gives, the definitions change the held-out "
        f"{metric} by {format_gain(accuracy.gains[UNEDITED])}."
    )


def describe_cooccurrence(card: Card) -> str:
    verdict, share, failing_codes = card.cooccurrence
    if verdict in UNTESTED:
        return UNTESTED[verdict]
    if share >= MIN_PASSING_SHARE:
        return f"Its {'main ' if failing_codes else ''}codes also co-occur in held-out patients"
    if share == 0:
        return "Its codes do not co-occur in held-out patients"
    return f"Codes with only {format_percent(share)} of its weight co-occur in held-out patients"


def describe_counting(model: Supervised) -> str:
    text = REPEATS[model.repeats_]
    if model.pairs_ == "crossed":
        text += "; pairs were merely crossed, so each mode counts by itself"
    return text


def describe_convergence(model: Supervised) -> str:
    if model.converged_:
        return "The fit converged."
    return f"The fit did not converge: it stopped at the limit of {model.max_iter:,} iterations."


def describe_guidance(model: Supervised) -> str:
    suffix = ", chosen automatically" if model.guidance == "auto" else ""
    return f"{model.guidance_:.3g}{suffix}"


def list_failing_codes(report: Findings) -> list[str]:
    """Return a line for each defined card that has codes which fail the held-out test."""
    lines = []
    for card in report.cards:
        labels = [
            f"{code.code} ({code.description})" if code.description else code.label
            for mode, codes in card.phenotype.codes.items()
            for code in codes
            if (mode, code.code) in card.cooccurrence.failing_codes
        ]
        if labels and card.is_defined:
            lines.append(f"{card.phenotype.name}: {'; '.join(labels)}")
    return lines


def select_codes(report: Findings, codes: list[Code]) -> list[Code]:
    """Return those of one mode's codes that a card shows: all, or a dense phenotype's heaviest."""
    if report.model.model_.sparse:
        return codes
    return [code for code in codes[:MAX_SHOWN_CODES] if code.weight >= MIN_SHOWN_WEIGHT]


def sort_cards(report: Findings) -> list[Card]:
    """Return the cards, the most important first."""
    return sorted(report.cards, key=lambda card: -card.importance)


def summarise(report: Findings) -> str:
    """Return the report as text for a terminal."""
    model = report.model
    paragraphs = [
        f"{describe_convergence(model)} Guidance: {describe_guidance(model)}. "
        f"Counting: {describe_counting(model)}."
    ]
    paragraphs += map(_summarise_accuracy, report.accuracy)
    if failing_codes := list_failing_codes(report):
        paragraphs.append("\n  ".join([f"{FAILING_CODES}:", *failing_codes]))
    paragraphs.append(_summarise_cards(report))
    return "\n\n".join(paragraphs)


def _summarise_accuracy(accuracy: Accuracy) -> str:
    """Return a line for each model's held-out score, or the reason why there is none."""
    output = accuracy.output
    if accuracy.why_unmeasurable:
        return f"Accuracy for {output.title} could not be measured: {accuracy.why_unmeasurable}."
    metric = name_metric(accuracy.performance.metric, output)
    unit = "codes" if output.task.is_on_codes else "patients"
    source = "cross-validated" if accuracy.is_cross_validated else "from a second fit"
    lines = [f"Held-out {metric} for {output.title} ({accuracy.n_held_out:,} {unit}, {source}):"]
    for name, performance in accuracy.by_model.items():
        low, high = performance.interval
        line = f"  {name:<28} {performance.score:.3f}  (95%: {low:.3f} to {high:.3f})"
        if name in accuracy.gains:
            line += f"  gain over it: {format_gain(accuracy.gains[name])}"
        lines.append(line)
    if UNEDITED in accuracy.gains:
        lines.append(describe_edits(accuracy))
    return "\n".join(lines)


def _summarise_cards(report: Findings) -> str:
    """Return the most important cards, each with its effects and its heaviest codes."""
    shown = sort_cards(report)[:MAX_PRINTED_PHENOTYPES]
    if not shown:
        return NO_PHENOTYPES
    lines = [f"Top {len(shown)} of {len(report.cards)} phenotypes, with a typical member's effect:"]
    for card in shown:
        facts = f"{format_members(report, card)} patients"
        for output in report.outputs:
            effect = format_effect(output, get_effect(card, output).value)
            facts += f"; {output.title}: {effect}{get_effect_unit(card, output)}"
        if card.phenotype.counts_repeats:
            facts += ", counting repeats"
        lines.append(f"  {card.phenotype.name} ({facts})")
        for mode, codes in card.phenotype.codes.items():
            texts = [
                f"{code.label} {format_percent(code.weight)}" for code in codes[:MAX_PRINTED_CODES]
            ]
            if len(codes) > MAX_PRINTED_CODES:
                texts.append(f"and {len(codes) - MAX_PRINTED_CODES} more")
            if texts:
                lines.append(f"    {mode}: {', '.join(texts)}")
    return "\n".join(lines)
