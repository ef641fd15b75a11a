"""Phenotypes for people: the paper's Table 4."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from .._display import bar_plot, frame_of, html_table
from .._tensor import matching_codes, texts
from .._types import Mask
from .vocabulary import CodeMode

SMALLEST_GROUP = 11  # a count of patients from 1 to 10 is never stored or shown
TITLE_SHARE = 0.5  # of its mode's heaviest code, which a code in a title must weigh


class Code(NamedTuple):
    """`weight` is the code's share of the phenotype's events, `lift` that over its share of all."""

    code: Any
    description: str
    weight: float
    lift: float


class Effect(NamedTuple):
    """A change in a score, and its 95% interval. What is not known is NaN."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Phenotype:
    """One component.

    Attributes
    ----------
    share : its part of all the phenotypes' events
    prevalence : the part of training patients who have it; NaN if that would reveal 1 to 10
    member_effects : by output, the change in the score for a typical member, against none
    effects, intervals : the same for one standard deviation, which is what it adds to a cohort
    mode_shares : the part of its events that have a code of each mode
    counts_repeats : whether it is a single code, of which every repeat counts
    """

    name: str
    share: float
    prevalence: float
    effects: dict[str, float]
    codes: dict[str, list[Code]]
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    mode_shares: dict[str, float] = field(default_factory=dict)
    member_effects: dict[str, Effect] = field(default_factory=dict)
    counts_repeats: bool = False

    @property
    def title(self) -> str:
        """Two of the codes that most of its patients have: those that are rarest elsewhere."""
        weighed = [
            (self.mode_shares.get(mode, 1) * code.weight, mode, code)
            for mode, codes in self.codes.items()
            for code in codes
            if code.weight >= TITLE_SHARE * max(each.weight for each in codes)
        ]
        heaviest = max((weight for weight, _, _ in weighed), default=0)
        common = [each for each in weighed if each[0] >= TITLE_SHARE**2 * heaviest]
        common.sort(key=lambda each: -each[0] * np.log(each[2].lift))
        # The second comes from another mode if it can, such as the drug for a diagnosis.
        seconds = sorted(common[1:], key=lambda each: each[1] == common[0][1])
        marks = sorted(common[:1] + seconds[:1], key=lambda each: list(self.codes).index(each[1]))
        title = " · ".join(code.description or str(code.code) for _, _, code in marks)
        return f"{title}, repeated" if self.counts_repeats and title else title

    @property
    def shown_effects(self) -> dict[str, float]:
        """By output, a typical member's effect, or NaN."""
        return {output: effect.value for output, effect in self.member_effects.items()}

    def __str__(self) -> str:
        facts = [f"{self.share:.1%} of events"]
        if not np.isnan(self.prevalence):
            facts.append(f"{self.prevalence:.1%} of patients")
        for output, effect in self.shown_effects.items():
            if np.isnan(effect):
                facts.append(f"effect on {output} {self.effects[output]:+.3g} per SD")
            else:
                facts.append(f"a member's effect on {output} {effect:+.3g}")
        lines = [f"{self.name}: {', '.join(facts)}"]
        for mode, codes in self.codes.items():
            texts = [f"{code.description or code.code} {code.weight:.0%}" for code in codes]
            lines += [f"  {mode}: {', '.join(texts)}"] if texts else []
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
        header = ["phenotype", "mode", *Code._fields, "share", "prevalence"]
        yield [*header, *_effect_columns(outputs or self._outputs)]
        for phenotype in self:
            facts = [phenotype.share, phenotype.prevalence, *_effect_cells(phenotype)]
            for mode, codes in phenotype.codes.items():
                yield from (
                    [phenotype.name, mode, *c, *facts] for c in codes if c.weight >= least_weight
                )

    def plot(self, output: str | None = None, axes: Any = None) -> Any:
        """Draw the largest effects on an output, by default the first; without one, the shares."""
        names, output = [each.title for each in self], output or next(iter(self._outputs), None)
        if output is None:
            return bar_plot(names, [each.share for each in self], "Share of events", axes)
        effects = [each.effects[output] for each in self]
        return bar_plot(names, effects, f"Effect on {output}, per SD", axes)

    @property
    def _outputs(self) -> list[str]:
        return list(self[0].effects) if self else []

    def _repr_html_(self) -> str:
        header = ["", "marked by", "share", "prevalence", *_effect_columns(self._outputs)]
        rows = [
            [p.name, p.title, p.share, p.prevalence, *_effect_cells(p)] for p in by_effect(self)
        ]
        return html_table(header, rows)


def _effect_columns(outputs: Sequence[str]) -> list[str]:
    return [f"{kind} on {output}" for kind in ("effect", "member's effect") for output in outputs]


def _effect_cells(phenotype: Phenotype) -> list[float]:
    return [*phenotype.effects.values(), *phenotype.shown_effects.values()]


def by_effect(phenotypes: Iterable[Phenotype]) -> list[Phenotype]:
    """Sort by the size of the effect on the first output, in either direction."""
    return sorted(phenotypes, key=lambda each: -abs(next(iter(each.effects.values()), each.share)))


def leading_codes(
    mode: CodeMode,
    factor: csc_array,
    has_events: Mask,
    overall: NDArray,
    descriptions: Mapping[Any, Any],
    top: int,
) -> list[list[Code]]:
    """Return each phenotype's heaviest codes, from a (codes, rank) factor and the codes' shares."""
    own = descriptions.get(mode.name)
    given = own if isinstance(own, Mapping) else descriptions
    described = [*texts(list(given.values())), ""]
    places = matching_codes(mode.labels, list(given), mode.system)
    if (places < 0).all():
        described, places = mode.find_names(), np.arange(mode.size)
    overall = np.maximum(overall, 1e-300)
    labels = mode.labels.tolist()

    def leading(r: int) -> list[Code]:
        entries = slice(factor.indptr[r], factor.indptr[r + 1])
        order = np.argsort(-factor.data[entries], kind="stable")[: top * has_events[r]]
        rows, weights = factor.indices[entries][order], factor.data[entries][order]
        facts = zip(
            rows.tolist(), weights.tolist(), (weights / overall[rows]).tolist(), strict=True
        )
        return [Code(labels[i], described[places[i]], weight, lift) for i, weight, lift in facts]

    return list(map(leading, range(factor.shape[1])))
