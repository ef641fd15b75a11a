"""The terms that raise each patient's score most, in words for clinicians."""

import re
from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from .._tables import to_text
from .covariates import covariate_columns
from .phenotypes import list_phenotypes
from .scoring import Scoring
from .vocabulary import CodeMode, Descriptions

CODES_PER_REASON = 4
LEAST_DENSE_WEIGHT = 0.01  # a dense phenotype has every code, so its light ones are no reason
# The singular and the plural for a mode's codes, by the first pattern that is found in its name.
# Procedures come first because they too may be "icd" or "medical".
NOUNS = {
    "proc(?!ess)": ("procedure", "procedures"),
    "diag|dx|icd|condition|problem": ("diagnosis", "diagnoses"),
    "medic|drug|rx|prescription": ("medicine", "medicines"),
}


class _Fields(NamedTuple):
    name: str
    contribution: float
    codes: list[str]


class Reason(_Fields):
    """A phenotype, a covariate or volume; what it adds to a score; and the patient's codes on it.

    Its `text`, which printing shows, is for people. A phenotype is compared with not having it,
    and volume and a number with the average training patient's.
    """

    text: str

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Reason: {self.text} ({self.contribution:+.2g})>"


def list_reasons(
    scoring: Scoring, output: str | None, top: int, descriptions: Descriptions
) -> list[list[Reason]]:
    """Return for each patient the `top` terms that raise their score most, the largest first.

    A phenotype that lists none of the patient's codes has no words, and is passed over.
    """
    head = scoring.model.head
    k = head.find_output(output)
    if head.outputs[k].task.is_on_codes:
        raise ValueError("Reasons are given for patients, but this output is for codes.")
    wording = _Wording(scoring, descriptions)
    raising = _compute_contributions(scoring, k).maximum(0).tocoo()
    raising.eliminate_zeros()
    order = np.lexsort((-raising.data, raising.row))
    # A memoryview yields Python's numbers, without the memory of a list.
    entries = (memoryview(array[order]) for array in (raising.row, raising.col, raising.data))
    reasons: list[list[Reason]] = [[] for _ in range(len(scoring.X))]
    for patient, term, contribution in zip(*entries, strict=True):
        if len(reasons[patient]) < top:
            reason = wording.make_reason(patient, term, contribution)
            if reason.text:
                reasons[patient].append(reason)
    return reasons


def _compute_contributions(scoring: Scoring, k: int) -> csr_array:
    """Return (patients, terms): what each term adds to the score of output `k`.

    The terms are the phenotypes, all of volume less its training mean, and the covariates' columns.
    """
    head = scoring.model.head
    rank = scoring.model.rank
    sparse, dense = scoring.features
    sparse_coef, dense_coef = np.split(head.coef[k], [sparse.n_codes])
    volume_start = rank - sparse.n_codes  # in `dense`, which has all of the phenotypes or none
    volume_stop = volume_start + len(head.volume_steps)
    phenotypes, volume, covariates = np.hsplit(dense * dense_coef, [volume_start, volume_stop])
    mean_volume = head.volume_means @ dense_coef[volume_start:volume_stop]
    others = np.column_stack([phenotypes, volume.sum(axis=1) - mean_volume, covariates])
    return hstack([sparse.matrix.multiply(sparse_coef), others], format="csr")


class _Wording:
    """Puts the terms of some patients' scores into words."""

    def __init__(self, scoring: Scoring, descriptions: Descriptions) -> None:
        self.scoring = scoring
        model = scoring.model
        modes = model.vocabulary.code_modes
        self.nouns = {mode.name: _find_nouns(mode) for mode in modes}
        phenotypes = list_phenotypes(model, descriptions, top=model.vocabulary.n_codes)
        self.headings = [phenotype.heading for phenotype in phenotypes]
        numbers = {code: number for number, code in enumerate(model.vocabulary.all_codes)}
        # For each phenotype, {the number of each of its codes: (mode, Code)}, as on its card.
        self.cards = [
            {
                numbers[mode, code.code]: (mode, code)
                for mode, codes in phenotype.codes.items()
                for code in codes
                if model.sparse or code.weight >= LEAST_DENSE_WEIGHT
            }
            for phenotype in phenotypes
        ]
        covariates = model.head.covariates
        columns = covariate_columns(covariates, scoring.X)
        # By the name of a feature, the name of its covariate and each patient's value as given.
        self.covariates = {
            feature: (covariate.name, column)
            for covariate, column in zip(covariates, columns, strict=True)
            for feature in covariate.columns
        }
        self.names = [*model.names, "volume", *chain(*(each.columns for each in covariates))]

    def make_reason(self, patient: int, term: int, contribution: float) -> Reason:
        """Return the reason for one column of `_compute_contributions`. Its text may be empty."""
        name = self.names[term]
        rank = self.scoring.model.rank
        codes = list[str]()
        if term < rank:
            text, codes = self.describe_phenotype(patient, term)
        elif term == rank:
            text = self.describe_volume(patient)
        else:
            text = self.describe_covariate(patient, name)
        reason = Reason(name, contribution, codes)
        reason.text = text
        return reason

    def describe_phenotype(self, patient: int, phenotype: int) -> tuple[str, list[str]]:
        """Return the words, and the patient's codes on the card.

        A drug may be given for many things. So the card is named only for a patient who has one
        of its diagnoses, or else two of its codes and one of each mode.
        """
        totals = self.scoring.code_totals
        start, stop = totals.indptr[patient : patient + 2].tolist()
        patient_codes = set(totals.indices[start:stop].tolist())
        card = self.cards[phenotype]
        found = [card[number] for number in card if number in patient_codes]
        modes = {mode for mode, _ in found}
        has_diagnosis = any("diagnosis" in self.nouns[mode] for mode in modes)
        has_each_mode = len(found) > 1 and modes == {mode for mode, _ in card.values()}
        shown = [code for _, code in found[:CODES_PER_REASON]]
        text = "; ".join(code.label for code in shown)
        if len(card) == 1 and found:
            text = self.headings[phenotype]
        elif has_diagnosis or has_each_mode:
            text = f"{self.headings[phenotype]}: {text}"
        return text, [to_text(code.code) for code in shown]

    def describe_volume(self, patient: int) -> str:
        """Return words such as "14 diagnoses and 11 medicines"."""
        counts = Counter[tuple[str, str]]()
        distinct_codes = self.scoring.sizes[patient, 1:]
        for nouns, count in zip(self.nouns.values(), distinct_codes, strict=True):
            counts[nouns] += int(count)
        *firsts, last = (f"{n} {one if n == 1 else many}" for (one, many), n in counts.items())
        return f"{', '.join(firsts)} and {last}" if firsts else last

    def describe_covariate(self, patient: int, feature: str) -> str:
        """Return words such as "age: 88", "sex: F" or "age missing"."""
        name, column = self.covariates[feature]
        if feature != name:  # a category, or the flag of a missing value
            return feature.replace(f"{name}=", f"{name}: ", 1)
        value = column[patient]
        return f"{name}: {value if isinstance(value, str) else format(value, '.6g')}"


def _find_nouns(mode: CodeMode) -> tuple[str, str]:
    """Return what one and several of a mode's codes are called. Each system codes diagnoses."""
    name = "diagnosis" if mode.system else mode.name.lower()
    matching = (nouns for words, nouns in NOUNS.items() if re.search(words, name))
    kind = "" if name == "code" else f"{mode.name} "
    return next(matching, (f"{kind}code", f"{kind}codes"))
