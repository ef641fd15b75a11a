"""Phenotypes for people: the paper's Table 4."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._tensor import matching_codes, texts
from .privacy import SMALLEST_GROUP

if TYPE_CHECKING:
    from .model import Model

CARRIER_SHARE = 0.1


class Code(NamedTuple):
    """`weight` is the code's share of the phenotype's events, `lift` that over its share of all."""

    code: Any
    description: str
    weight: float
    lift: float


@dataclass(frozen=True)
class Phenotype:
    """One component.

    `share` is its part of all events, and `prevalence` the part of training patients who owe it a
    tenth of theirs (NaN if that would reveal a group of 1 to 10). `effects` gives, for each output,
    the change in log-odds or in the predicted value for one standard deviation of the phenotype.
    """

    name: str
    share: float
    prevalence: float
    effects: dict[str, float]
    codes: dict[str, list[Code]]

    def __str__(self) -> str:
        facts = [f"{self.share:.1%} of events"]
        if not np.isnan(self.prevalence):
            facts.append(f"{self.prevalence:.1%} of patients")
        facts += [f"effect on {output} {effect:+.3g}" for output, effect in self.effects.items()]
        lines = [f"{self.name}: {', '.join(facts)}"]
        for mode, codes in self.codes.items():
            texts = (f"{code.description or code.code} {code.weight:.0%}" for code in codes)
            lines.append(f"  {mode}: {', '.join(texts)}")
        return "\n".join(lines)


def count_carriers(events: NDArray, unit: float) -> NDArray:
    """Count the patients who owe each phenotype half an event and a tenth of their events."""
    least = np.maximum(CARRIER_SHARE * events.sum(axis=1, keepdims=True), unit / 2)
    return (events >= least).sum(axis=0)


def prevalence(carriers: NDArray, n_patients: int) -> NDArray[np.float64]:
    groups = np.array([carriers, n_patients - carriers])
    too_small = ((groups > 0) & (groups < SMALLEST_GROUP)).any(axis=0)
    return np.where(too_small, np.nan, carriers / n_patients)


def describe(
    model: "Model",
    effects: dict[str, NDArray],
    descriptions: Mapping[Any, Any],
    top: int,
) -> list[Phenotype]:
    vocabulary, by_mode = model.vocabulary_, {}
    parts = [(factor, model.weights_) for factor in model.factors_[1:]]
    if model.side_factor_ is not None and model.side_weights_ is not None:
        parts.append((model.side_factor_, model.side_weights_))
    for mode, (factor, weights) in enumerate(parts, start=1):
        own = descriptions.get(vocabulary.modes[mode])
        given = own if isinstance(own, Mapping) else descriptions
        listed = [*texts(list(given.values())), ""]
        described = [listed[i] for i in matching_codes(vocabulary.names(mode), list(given))]
        frequencies = np.maximum((factor * weights).sum(axis=1) / (weights.sum() or 1), 1e-300)
        names = vocabulary.names(mode).tolist()
        by_mode[vocabulary.modes[mode]] = [
            [
                Code(
                    names[i],
                    described[i],
                    float(column[i]),
                    float(column[i] / frequencies[i]),
                )
                for i in np.argsort(-column, kind="stable")[:top]
                if column[i] > 0 and weight > 0
            ]
            for column, weight in zip(factor.T, weights, strict=True)
        ]
    return [
        Phenotype(
            name,
            float(model.weights_[r] / (model.weights_.sum() or 1)),
            float(model.prevalence_[r]),
            {output: float(values[r]) for output, values in effects.items()},
            {mode: codes[r] for mode, codes in by_mode.items()},
        )
        for r, name in enumerate(model.phenotype_names_)
    ]
