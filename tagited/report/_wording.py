"""A report's numbers in words, for the terminal and the page alike."""

from collections.abc import Sequence

import numpy as np

from .._display import format_number
from .._estimators import Supervised
from .._metrics import Interval
from .._model import Code, Effect, Output
from .._small_groups import WITHHELD, exact, is_small, percent, rounded
from ._accuracy import UNEDITED, Accuracy
from ._cards import Card
from ._findings import Findings

PRINTED_PHENOTYPES = 12
PRINTED_CODES = 4
DENSE_CODES = 6  # what a card shows of each mode of a dense phenotype
LEAST_DENSE_WEIGHT = 0.01
MEETING_SHARE = 0.9
STRANGERS = "Listed codes that do not meet their card in held-out patients"
NO_PHENOTYPES = "No codes occur together beyond chance, and none predicts by itself."


def effect(output: Output, change: float) -> str:
    """Put a change in a score in the outcome's own terms."""
    kind = "odds " if output.is_class else "hazard " if output.is_risk else ""
    return kind + _bare_effect(output, change)


def effect_interval(output: Output, ends: Sequence[float]) -> str:
    return "" if np.isnan(ends[0]) else " to ".join(_bare_effect(output, end) for end in ends)


def _bare_effect(output: Output, change: float) -> str:
    is_sum = output.task.loss == "quadratic" and not output.task.is_logged
    return format_number(change, "+") if is_sum else f"×{np.exp(min(change, 20)):,.2f}"


def figure(value: float) -> str:
    return format_number(value) if abs(value) >= 10 else f"{value:z.3f}"


def interval(gain: Interval) -> str:
    return "{:+z.3f} ({:+z.3f} to {:+z.3f})".format(*gain)


def cost_of_edits(accuracy: Accuracy) -> str:
    name = metric(accuracy.by_model[UNEDITED].metric, accuracy.output)
    return (
        f"Against the phenotypes that the data alone gives, the definitions change the held-out "
        f"{name} by {interval(accuracy.gains[UNEDITED])}."
    )


def list_strangers(report: Findings) -> list[str]:
    """Name the codes of each defined card that do not meet it."""
    lines = []
    for card in report.cards:
        codes = [
            code.label
            for mode, listed in card.phenotype.codes.items()
            for code in listed
            if card.is_defined and (mode, code.code) in card.meeting.strangers
        ]
        lines += [f"{card.phenotype.heading}: {'; '.join(codes)}"] * bool(codes)
    return lines


def metric(name: str, output: Output) -> str:
    return name.replace("R2", "R² on log1p" if output.task.is_logged else "R²")


def title(output: Output) -> str:
    horizon = output.task.horizon
    return output.title if horizon is None else f"{output.title} by time {horizon:,g}"


def meeting(card: Card) -> str:
    verdict, share, _ = card.meeting
    if verdict == "single code":
        return "A single code, which adds to any card that also lists it"
    if verdict == "not found again":
        return "Not found again without the held-out patients"
    if verdict == "too few":
        return "Too few held-out patients to test whether its codes meet"
    if share >= MEETING_SHARE:
        return "Its codes also meet in held-out patients"
    return f"Only {percent(share)} of it meets in held-out patients"


def crude(output: Output, value: float) -> str:
    if np.isnan(value):
        return WITHHELD
    if output.is_risk:
        return f"{value:.1%}" if value < 0.1 else percent(value)
    return format_number(np.expm1(value) if output.task.is_logged else value)


def member_effect(card: Card, output: Output) -> Effect:
    """A task on codes has no members, and nor has a model that an earlier release fitted."""
    phenotype = card.phenotype
    if np.isnan((found := phenotype.member_effects[output.name]).value):
        return Effect(phenotype.effects[output.name], *phenotype.intervals[output.name])
    return found


def effect_unit(card: Card, output: Output) -> str:
    return " per SD" if np.isnan(card.phenotype.member_effects[output.name].value) else ""


def counting(model: Supervised) -> str:
    repeats = {
        "once": "repeats count once",
        "damped": "repeats are damped",
        "all": "all repeats count",
    }
    pairs = {"linked": "", "crossed": "; pairs were merely crossed, so each mode counts by itself"}
    return repeats[model.repeats_] + pairs[model.pairs_]


def listed_codes(report: Findings, codes: list[Code]) -> list[Code]:
    """A sparse phenotype lists them all."""
    if report.model.model_.sparse:
        return codes
    return [code for code in codes[:DENSE_CODES] if code.weight >= LEAST_DENSE_WEIGHT]


def sorted_cards(report: Findings) -> list[Card]:
    return sorted(report.cards, key=lambda card: -card.importance)


def convergence(model: Supervised) -> str:
    if model.converged_:
        return "The fit converged."
    return f"The fit did not converge: it stopped at the limit of {model.max_iter:,} iterations."


def guidance(model: Supervised) -> str:
    chosen = ", chosen automatically" if model.guidance == "auto" else ""
    return f"{model.guidance_:.3g}{chosen}"


def summary(report: Findings) -> str:
    model = report.model
    lines = []
    lines.append(f"{convergence(model)} Guidance: {guidance(model)}. Counting: {counting(model)}.")
    for accuracy in report.accuracy:
        output = accuracy.output
        if accuracy.why_not:
            lines += ["", f"Accuracy for {output.title} could not be measured: {accuracy.why_not}."]
            continue
        name = metric(next(iter(accuracy.by_model.values())).metric, output)
        source = "cross-validated" if accuracy.is_cross_validated else "from a second fit"
        rows = f"{accuracy.n_held_out:,} {'codes' if output.task.mode else 'patients'}"
        lines += ["", f"Held-out {name} for {output.title} ({rows}, {source}):"]
        for name, performance in accuracy.by_model.items():
            low, high = performance.interval
            line = f"  {name:<28} {performance.score:.3f}  (95%: {low:.3f} to {high:.3f})"
            gain = accuracy.gains.get(name)
            lines.append(f"{line}  gain over it: {interval(gain)}" if gain else line)
        if UNEDITED in accuracy.gains:
            lines.append(cost_of_edits(accuracy))
    if strangers := list_strangers(report):
        lines += ["", f"{STRANGERS}:", *(f"  {line}" for line in strangers)]

    shown = sorted_cards(report)[:PRINTED_PHENOTYPES]
    heading = f"Top {len(shown)} of {len(report.cards)} phenotypes, with a typical member's effect:"
    lines += ["", heading if shown else NO_PHENOTYPES]
    for card in shown:
        facts = [f"{members(report, card)} patients"]
        for output in report.outputs:
            change = effect(output, member_effect(card, output).value)
            facts.append(f"{output.title}: {change}{effect_unit(card, output)}")
        repeats = ", counting repeats" if card.phenotype.counts_repeats else ""
        lines.append(f"  {card.phenotype.name} ({'; '.join(facts)}{repeats})")
        for mode, codes in card.phenotype.codes.items():
            texts = [f"{code.label} {percent(code.weight)}" for code in codes[:PRINTED_CODES]]
            more = [f"and {len(codes) - PRINTED_CODES} more"] * (len(codes) > PRINTED_CODES)
            lines += [f"    {mode}: {', '.join(texts + more)}"] * bool(codes)
    return "\n".join(lines)


def members(report: Findings, card: Card) -> str:
    rest = len(report.X) - card.n_members
    return rounded(card.n_members, len(report.X)) if is_small(rest) else exact(card.n_members)
