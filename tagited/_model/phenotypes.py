"""Phenotypes for people: the paper's Table 4."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._display import bar_plot, frame_of, html_table
from .._tensor import matching_codes, texts
from .icd import icd_names
from .vocabulary import CodeMode

SMALLEST_GROUP = 11  # a count of patients from 1 to 10 is never stored or shown
FAINT_MARK = 0.1  # beside a phenotype's strongest mark, one this much weaker stays out of its title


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
    the change in log-odds or in the predicted value for one standard deviation of the phenotype,
    and `intervals` its 95% interval, from the phenotypes before they saw the labels.
    `mode_shares` is the part of its events that have a code of each mode.
    """

    name: str
    share: float
    prevalence: float
    effects: dict[str, float]
    codes: dict[str, list[Code]]
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    mode_shares: dict[str, float] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """The code of each mode that marks it most: one that is heavy here, and rare elsewhere."""
        marks = [
            max((self._strength(mode, code), code.description or str(code.code)) for code in own)
            for mode, own in self.codes.items()
            if own
        ]
        best = max(marks, default=(0, ""))[0]
        return " · ".join(name for mark, name in marks if mark >= min(FAINT_MARK * best, best))

    def _strength(self, mode: str, code: Code) -> float:
        """The code's term in the divergence of this phenotype's events from everyone's."""
        return self.mode_shares.get(mode, 1) * code.weight * float(np.log(code.lift))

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


class Phenotypes(list[Phenotype]):
    """A model's phenotypes, in its own order."""

    def to_frame(self) -> Any:
        """Return a row for each code of each phenotype."""
        header, *rows = self.rows()
        return frame_of(header, rows)

    def rows(
        self, least_weight: float = 0, outputs: Sequence[str] | None = None
    ) -> Iterator[list[Any]]:
        header = [
            "phenotype",
            "mode",
            "code",
            "description",
            "weight",
            "lift",
            "share",
            "prevalence",
        ]
        yield [*header, *(f"effect on {output}" for output in outputs or self[0].effects)]
        for phenotype in self:
            facts = [phenotype.share, phenotype.prevalence, *phenotype.effects.values()]
            for mode, codes in phenotype.codes.items():
                yield from (
                    [phenotype.name, mode, *c, *facts] for c in codes if c.weight >= least_weight
                )

    def plot(self, output: str | None = None, axes: Any = None) -> Any:
        """Draw the largest effects on an output, by default the first; without one, the shares."""
        names, output = [each.title for each in self], output or next(iter(self[0].effects), None)
        if output is None:
            return bar_plot(names, [each.share for each in self], "Share of events", axes)
        return bar_plot(names, [each.effects[output] for each in self], f"Effect on {output}", axes)

    def _repr_html_(self) -> str:
        header = [
            "",
            "marked by",
            "share",
            "prevalence",
            *(f"effect on {o}" for o in self[0].effects),
        ]
        rows = [
            [p.name, p.title, p.share, p.prevalence, *p.effects.values()] for p in by_effect(self)
        ]
        return html_table(header, rows)


def by_effect(phenotypes: Iterable[Phenotype]) -> list[Phenotype]:
    """Sort by the size of the effect on the first output, in either direction."""
    return sorted(phenotypes, key=lambda each: -abs(next(iter(each.effects.values()), each.share)))


def leading_codes(
    mode: CodeMode, factor: NDArray, overall: NDArray, descriptions: Mapping[Any, Any], top: int
) -> list[list[Code]]:
    """Return each phenotype's heaviest codes, from a (codes, rank) factor and the codes' shares."""
    own = descriptions.get(mode.name)
    given = own if isinstance(own, Mapping) else descriptions
    described, places = [*texts(list(given.values())), ""], matching_codes(mode.labels, list(given))
    if (places < 0).all():
        described, places = icd_names(texts(mode.labels), mode.name), np.arange(mode.size)
    overall = np.maximum(overall, 1e-300)
    labels = mode.labels.tolist()

    def leading(column: NDArray) -> list[Code]:
        used = np.flatnonzero(column > 0)
        rows = used[np.argsort(-column[used], kind="stable")[:top]]
        facts = (own.tolist() for own in (rows, column[rows], column[rows] / overall[rows]))
        return [Code(labels[i], described[places[i]], *own) for i, *own in zip(*facts, strict=True)]

    return list(map(leading, factor.T))
