"""A report's numbers in words, for the terminal and the page alike."""

import numpy as np

from .._estimators import Supervised
from .._model import Code, Output, Phenotype
from ._findings import Findings
from ._privacy import percent

PRINTED_PHENOTYPES, PRINTED_CODES = 12, 4
LEAST_SHOWN_WEIGHT = 0.01


def number(value: float, sign: str = "") -> str:
    """Return three digits, or all the whole ones."""
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


def effect(output: Output, change: float) -> str:
    """Put a change in a score in the outcome's own terms."""
    if output.is_class or output.endpoint.is_logged:
        return f"{'odds ' * output.is_class}×{np.exp(min(change, 20)):,.2f}"
    return number(change, "+")


def label(code: Code) -> str:
    return code.description or str(code.code)


def leading(codes: list[Code], n: int) -> list[Code]:
    return [code for code in codes[:n] if code.weight >= LEAST_SHOWN_WEIGHT]


def by_effect(phenotypes: list[Phenotype]) -> list[Phenotype]:
    """Sort from the phenotype that raises the first output most to the one that lowers it most."""
    return sorted(phenotypes, key=lambda phenotype: -next(iter(phenotype.effects.values())))


def convergence(model: Supervised) -> str:
    if model.converged_:
        return "The fit converged."
    return f"The fit did not converge: it stopped at the limit of {model.max_iter:,} iterations."


def guidance(model: Supervised) -> str:
    chosen = ", chosen automatically" if model.guidance == "auto" else ""
    return f"{model.guidance_:.3g}{chosen}"


def summary(report: Findings) -> str:
    model, lines = report.model, []
    lines.append(f"{convergence(model)} Guidance: {guidance(model)}.")
    for accuracy in report.accuracy:
        output = accuracy.output
        if accuracy.why_not:
            lines += ["", f"Accuracy for {output.title} could not be measured: {accuracy.why_not}."]
            continue
        metric = "AUC" if output.is_class else "R² on log1p" if output.endpoint.is_logged else "R²"
        rows = f"{accuracy.n_held_out:,} {'codes' if output.endpoint.mode else 'patients'}"
        lines += ["", f"Held-out {metric} for {output.title} ({rows}, from a second fit):"]
        for name, performance in accuracy.by_model.items():
            low, high = performance.interval
            lines.append(f"  {name:<24} {performance.score:.3f}  (95%: {low:.3f} to {high:.3f})")

    shown = by_effect(report.phenotypes)[:PRINTED_PHENOTYPES]
    lines += [
        "",
        f"Top {len(shown)} of {len(model.weights_)} phenotypes, by effect per standard deviation:",
    ]
    for phenotype in shown:
        facts = [f"{percent(phenotype.share)} of events"]
        for output, change in zip(report.outputs, phenotype.effects.values(), strict=True):
            facts.append(f"{output.title}: {effect(output, change)}")
        lines.append(f"  {phenotype.name} ({'; '.join(facts)})")
        for mode, codes in phenotype.codes.items():
            texts = [f"{label(code)} {code.weight:.0%}" for code in leading(codes, PRINTED_CODES)]
            lines.append(f"    {mode}: {', '.join(texts) or 'withheld: too few patients'}")
    return "\n".join(lines)
