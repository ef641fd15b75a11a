"""A report's numbers in words, for the terminal and the page alike."""

from collections.abc import Sequence

import numpy as np

from .._estimators import Supervised
from .._model import Code, Output, by_effect
from ._cards import Card
from ._findings import Findings
from ._privacy import percent

PRINTED_PHENOTYPES, PRINTED_CODES = 12, 4
LEAST_SHOWN_WEIGHT = 0.01


def number(value: float, sign: str = "") -> str:
    """Return three digits, or all the whole ones."""
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


def effect(output: Output, change: float) -> str:
    """Put a change in a score in the outcome's own terms."""
    kind = "odds " if output.is_class else "hazard " if output.is_risk else ""
    return kind + _bare_effect(output, change)


def effect_interval(output: Output, ends: Sequence[float]) -> str:
    return "" if np.isnan(ends[0]) else " to ".join(_bare_effect(output, end) for end in ends)


def _bare_effect(output: Output, change: float) -> str:
    is_sum = output.endpoint.loss == "quadratic" and not output.endpoint.is_logged
    return number(change, "+") if is_sum else f"×{np.exp(min(change, 20)):,.2f}"


def figure(value: float) -> str:
    return number(value) if abs(value) >= 10 else f"{value:z.3f}"


def metric(name: str, output: Output) -> str:
    return name.replace("R2", "R² on log1p" if output.endpoint.is_logged else "R²")


def title(output: Output) -> str:
    horizon = output.endpoint.horizon
    return output.title if horizon is None else f"{output.title} by time {horizon:,g}"


def trust(card: Card) -> str:
    halves = ("neither half", "one half", "both halves")[card.n_halves]
    coherence = "" if np.isnan(card.coherence) else f"coherence {card.coherence:.2f}, "
    return f"{coherence}found in {halves}"


def counting(model: Supervised) -> str:
    repeats = {
        "once": "repeats count once",
        "damped": "repeats are damped",
        "all": "all repeats count",
    }
    pairs = {"linked": "", "crossed": "; pairs were merely crossed, so each mode counts by itself"}
    return repeats[model.repeats_] + pairs[model.pairs_]


def label(code: Code) -> str:
    return code.description or str(code.code)


def leading(codes: list[Code], n: int) -> list[Code]:
    return [code for code in codes[:n] if code.weight >= LEAST_SHOWN_WEIGHT]


def sorted_cards(report: Findings) -> list[Card]:
    cards = {card.phenotype.name: card for card in report.cards}
    return [cards[phenotype.name] for phenotype in by_effect(report.phenotypes)]


def convergence(model: Supervised) -> str:
    if model.converged_:
        return "The fit converged."
    return f"The fit did not converge: it stopped at the limit of {model.max_iter:,} iterations."


def guidance(model: Supervised) -> str:
    chosen = ", chosen automatically" if model.guidance == "auto" else ""
    return f"{model.guidance_:.3g}{chosen}"


def summary(report: Findings) -> str:
    model, lines = report.model, []
    lines.append(f"{convergence(model)} Guidance: {guidance(model)}. Counting: {counting(model)}.")
    for accuracy in report.accuracy:
        output = accuracy.output
        if accuracy.why_not:
            lines += ["", f"Accuracy for {output.title} could not be measured: {accuracy.why_not}."]
            continue
        name = metric(next(iter(accuracy.by_model.values())).metric, output)
        source = "cross-validated" if accuracy.is_cross_validated else "from a second fit"
        rows = f"{accuracy.n_held_out:,} {'codes' if output.endpoint.mode else 'patients'}"
        lines += ["", f"Held-out {name} for {output.title} ({rows}, {source}):"]
        for name, performance in accuracy.by_model.items():
            low, high = performance.interval
            lines.append(f"  {name:<28} {performance.score:.3f}  (95%: {low:.3f} to {high:.3f})")

    shown = sorted_cards(report)[:PRINTED_PHENOTYPES]
    lines += [
        "",
        f"Top {len(shown)} of {len(model.weights_)} phenotypes, by effect per standard deviation:",
    ]
    for card in shown:
        phenotype = card.phenotype
        facts = [f"{percent(phenotype.share)} of events", trust(card)]
        for output, change in zip(report.outputs, phenotype.effects.values(), strict=True):
            facts.append(f"{output.title}: {effect(output, change)}")
        lines.append(f"  {phenotype.name} ({'; '.join(facts)})")
        for mode, codes in phenotype.codes.items():
            texts = [f"{label(code)} {code.weight:.0%}" for code in leading(codes, PRINTED_CODES)]
            lines.append(f"    {mode}: {', '.join(texts) or 'withheld: too few patients'}")
    return "\n".join(lines)
