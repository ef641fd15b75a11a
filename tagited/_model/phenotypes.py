"""Phenotypes for people: the paper's Table 4."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._tensor import matching_codes, texts
from .vocabulary import CodeMode

SMALLEST_GROUP = 11  # a count of patients from 1 to 10 is never stored or shown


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


def leading_codes(
    mode: CodeMode, factor: NDArray, events: NDArray, descriptions: Mapping[Any, Any], top: int
) -> list[list[Code]]:
    """Return each phenotype's heaviest codes, from a (codes, rank) factor and (rank,) events."""
    own = descriptions.get(mode.name)
    given = own if isinstance(own, Mapping) else descriptions
    described, places = [*texts(list(given.values())), ""], matching_codes(mode.labels, list(given))
    overall = np.maximum((factor * events).sum(axis=1) / (events.sum() or 1), 1e-300)
    labels = mode.labels.tolist()
    return [
        [
            Code(labels[i], described[places[i]], float(column[i]), float(column[i] / overall[i]))
            for i in np.argsort(-column, kind="stable")[:top]
            if column[i] > 0
        ]
        for column in (factor * (events > 0)).T
    ]
