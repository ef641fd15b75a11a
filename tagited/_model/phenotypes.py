"""A model's phenotypes as lists of described codes, for printing, tables and plots."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._checks import check_choice
from .._display import bar_plot, html_table, make_frame
from .._tables import to_shares
from .._types import Floats
from .model import Model
from .vocabulary import Descriptions

# A code in a title weighs at least this share of its mode's heaviest code, and at least the square
# of this share of the heaviest code in any mode.
TITLE_SHARE = 0.5


class Code(NamedTuple):
    """One code of a phenotype.

    `weight` is its share of the phenotype's events in its mode. `lift` is that weight divided by
    its share of the whole cohort's events.
    """

    code: Any
    description: str
    weight: float
    lift: float

    @property
    def label(self) -> str:
        return self.description or str(self.code)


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
    share : its fraction of all the phenotypes' events
    prevalence : the fraction of training patients who have it; NaN if that would reveal 1 to 10
    codes : by mode, the heaviest first
    member_effects : by output, the change in the score for a typical member, against none
    effects, intervals : the same for one standard deviation, which is what it adds to a cohort
    mode_shares : the fraction of its events that have a code of each mode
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
        """Two of its heaviest codes: by weight × log(lift), and from two modes if it can."""
        weights = {
            (mode, code): self.mode_shares.get(mode, 1) * code.weight
            for mode, codes in self.codes.items()
            for code in codes
            if code.weight >= TITLE_SHARE * codes[0].weight
        }
        if not weights:
            return ""
        least_weight = TITLE_SHARE**2 * max(weights.values())
        # A code's merit is its term in the Kullback–Leibler divergence from the whole cohort.
        merits = {
            (mode, code): weight * np.log(code.lift)
            for (mode, code), weight in weights.items()
            if weight >= least_weight
        }
        first, *others = sorted(merits, key=merits.__getitem__, reverse=True)
        first_mode, _ = first
        of_other_modes = [(mode, code) for mode, code in others if mode != first_mode]
        chosen = [first, *of_other_modes, *others][:2]
        title = " · ".join(  # in the order of the modes
            code.label for name in self.codes for mode, code in chosen if mode == name
        )
        return f"{title}, repeated" if self.counts_repeats else title

    @property
    def has_given_name(self) -> bool:
        return not re.fullmatch(r"phenotype \d+", self.name)

    @property
    def heading(self) -> str:
        """The name that it was given, or else its title."""
        return self.name if self.has_given_name else self.title or self.name

    def __str__(self) -> str:
        facts = [f"{self.share:.1%} of events"]
        if not np.isnan(self.prevalence):
            facts.append(f"{self.prevalence:.1%} of patients")
        for output, effect in self.member_effects.items():
            if np.isnan(effect.value):
                facts.append(f"effect on {output} {self.effects[output]:+.3g} per SD")
            else:
                facts.append(f"a member's effect on {output} {effect.value:+.3g}")
        lines = [f"{self.name}: {', '.join(facts)}"]
        for mode, codes in self.codes.items():
            texts = [f"{code.label} {code.weight:.0%}" for code in codes]
            if texts:
                lines.append(f"  {mode}: {', '.join(texts)}")
        return "\n".join(lines)


class Phenotypes(list[Phenotype]):
    """A model's phenotypes, in its own order."""

    def to_frame(self) -> Any:
        """Return a row for each code of each phenotype."""
        header, *rows = self.rows()
        return make_frame(header, rows)

    def rows(
        self, least_weight: float = 0, outputs: Sequence[str] | None = None
    ) -> Iterator[list[Any]]:
        """Yield a header, and a row for each code that weighs at least `least_weight`.

        `outputs` are names for the header to use in place of the outputs' own.
        """
        header = ["phenotype", "mode", *Code._fields, "share", "prevalence"]
        yield [*header, *_effect_columns(outputs or self._outputs)]
        for phenotype in self:
            facts = [phenotype.share, phenotype.prevalence, *_effect_cells(phenotype)]
            for mode, codes in phenotype.codes.items():
                for code in codes:
                    if code.weight >= least_weight:
                        yield [phenotype.name, mode, *code, *facts]

    def plot(self, output: str | None = None, axes: Any = None) -> Any:
        """Draw the largest effects on an output, by default the first; without one, the shares."""
        names = [each.heading for each in self]
        output = output or next(iter(self._outputs), None)
        if output is None:
            return bar_plot(names, [each.share for each in self], "Share of events", axes)
        check_choice("output", output, self._outputs)
        effects = [each.effects[output] for each in self]
        return bar_plot(names, effects, f"Effect on {output}, per SD", axes)

    @property
    def _outputs(self) -> list[str]:
        return list(self[0].effects) if self else []

    def _repr_html_(self) -> str:
        header = ["", "marked by", "share", "prevalence", *_effect_columns(self._outputs)]
        ranked = sorted(self, key=_importance, reverse=True)
        rows = [[p.name, p.title, p.share, p.prevalence, *_effect_cells(p)] for p in ranked]
        return html_table(header, rows)


def _effect_columns(outputs: Sequence[str]) -> list[str]:
    """Return the headings of `_effect_cells`."""
    return [f"{kind} on {output}" for kind in ("effect", "member's effect") for output in outputs]


def _effect_cells(phenotype: Phenotype) -> list[float]:
    """Return the effect on each output per standard deviation, and then each for a member."""
    for_member = (effect.value for effect in phenotype.member_effects.values())
    return [*phenotype.effects.values(), *for_member]


def _importance(phenotype: Phenotype) -> float:
    """Return the size of the effect on the first output or, without outputs, the share."""
    return abs(next(iter(phenotype.effects.values()), phenotype.share))


def list_phenotypes(model: Model, descriptions: Descriptions, top: int) -> Phenotypes:
    """Return each phenotype with its `top` codes in each mode."""
    modes = [mode.name for mode in model.vocabulary.code_modes]
    codes = {name: _list_codes(model, mode, descriptions, top) for mode, name in enumerate(modes)}
    shares = to_shares(model.weights.sum(axis=0))
    mode_shares = to_shares(model.weights)[model.layout.part_of_mode]
    head = model.head
    per_sd = np.dstack([head.effects, head.intervals[:, : model.rank]])  # (outputs, rank, `Effect`)
    per_member = per_sd * head.member_levels[:, :, None]

    def by_output(rows: Floats) -> dict[str, Effect]:
        return {output.name: Effect(*rows[k].tolist()) for k, output in enumerate(head.outputs)}

    phenotypes = Phenotypes()
    for r, name in enumerate(model.names):
        effects = by_output(per_sd[:, r]).items()
        phenotype = Phenotype(
            name,
            share=float(shares[r]),
            prevalence=float(model.prevalence[r]),
            effects={output: effect.value for output, effect in effects},
            codes={mode: codes[mode][r] for mode in modes},
            intervals={output: (effect.low, effect.high) for output, effect in effects},
            mode_shares=dict(zip(modes, mode_shares[:, r].tolist(), strict=True)),
            member_effects=by_output(per_member[:, r]),
            counts_repeats=bool(model.sparse and model.sparse.counts_repeats[r]),
        )
        phenotypes.append(phenotype)
    return phenotypes


def _list_codes(model: Model, mode: int, descriptions: Descriptions, top: int) -> list[list[Code]]:
    """Return each phenotype's `top` heaviest codes in one mode."""
    code_mode = model.vocabulary.code_modes[mode]
    labels = code_mode.labels.tolist()
    texts = code_mode.describe(descriptions)
    overall = np.maximum(model.code_shares[mode], 1e-300).tolist()
    # A dense phenotype without events has a column all the same, which only fills its place.
    is_listed = (model.weights[model.layout.part_of_mode[mode]] > 0) | bool(model.sparse)
    factor = model.factors[mode]
    found = []
    for r, (start, stop) in enumerate(pairwise(factor.indptr)):
        n_listed = top if is_listed[r] else 0
        order = start + np.argsort(-factor.data[start:stop], kind="stable")[:n_listed]
        entries = zip(factor.indices[order].tolist(), factor.data[order].tolist(), strict=True)
        found.append([Code(labels[i], texts[i], w, lift=w / overall[i]) for i, w in entries])
    return found
