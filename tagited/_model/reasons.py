"""What raises a patient's score most, in words for the ward."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from .._tables import to_text
from .covariates import covariate_columns
from .phenotypes import list_phenotypes
from .scoring import Scoring
from .vocabulary import CodeMode, Descriptions

VOLUME = "volume"
CODES_PER_REASON = 4
LEAST_DENSE_WEIGHT = 0.01  # a dense phenotype has every code, so its light ones are no reason
# What the codes of a mode are called, by a word in its name.
NOUNS = {
    "diag|dx|icd|condition|problem": ("diagnosis", "diagnoses"),
    "medic|drug|rx|prescription": ("medicine", "medicines"),
    "proc": ("procedure", "procedures"),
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
    """Return for each patient the terms that raise their score most."""
    model = scoring.model
    k = model.head.find_output(output)
    if model.head.outputs[k].task.is_on_codes:
        raise ValueError("Reasons are given for patients, but this output is for codes.")
    names = [*model.names, VOLUME, *model.head.other_columns[len(model.head.volume_steps) :]]
    patients, columns, values = _rank_terms(_compute_contributions(scoring, k), top)
    wording = _Wording(scoring, descriptions)
    reasons: list[list[Reason]] = [[] for _ in range(len(scoring.X))]
    for patient, column, value in zip(patients, columns, values, strict=True):
        codes = list[str]()
        if column < model.rank:
            text, codes = wording.describe_phenotype(patient, column)
        elif column == model.rank:
            text = wording.describe_volume(patient)
        else:
            text = wording.describe_covariate(patient, names[column])
        if text:
            reason = Reason(names[column], value, codes)
            reason.text = text
            reasons[patient].append(reason)
    return reasons


def _compute_contributions(scoring: Scoring, k: int) -> csr_array:
    """Return (patients, terms): the phenotypes, all of volume as one term, and the covariates."""
    head = scoring.model.head
    sparse, dense = scoring.features
    terms = dense * head.coef[k, sparse.n_codes :]
    rank = scoring.model.rank
    n_volume = len(head.volume_steps)
    n_dense = rank - sparse.n_codes  # of the phenotypes: none or all
    phenotypes, volume, covariates = np.hsplit(terms, [n_dense, n_dense + n_volume])
    average = head.volume_means @ head.coef[k, rank : rank + n_volume]
    others = np.column_stack([phenotypes, volume.sum(axis=1) - average, covariates])
    return hstack([sparse.matrix.multiply(head.coef[k, : sparse.n_codes]), others], format="csr")


def _rank_terms(contributions: csr_array, top: int) -> list[list]:
    """Return the row, the column and the value of each row's largest positive terms, in order."""
    terms = contributions.maximum(0).tocoo()
    terms.eliminate_zeros()
    order = np.lexsort((-terms.data, terms.row))
    rank_in_row = np.arange(len(order)) - terms.row.searchsorted(terms.row)
    order = order[rank_in_row < top]
    return [array[order].tolist() for array in (terms.row, terms.col, terms.data)]


class _Wording:
    """Puts the terms of some patients' scores into words."""

    def __init__(self, scoring: Scoring, descriptions: Descriptions) -> None:
        self.scoring = scoring
        model = scoring.model
        modes = model.vocabulary.code_modes
        self.nouns = {mode.name: _find_nouns(mode) for mode in modes}
        self.phenotypes = list_phenotypes(model, descriptions, model.vocabulary.starts[-1])
        self.headings = [phenotype.heading for phenotype in self.phenotypes]
        numbers = {code: number for number, code in enumerate(model.vocabulary.all_codes)}
        # For each phenotype, {the number of each of its codes: (mode, Code)}.
        self.cards = [
            {
                numbers[mode, code.code]: (mode, code)
                for mode, codes in phenotype.codes.items()
                for code in codes
                if model.sparse or code.weight >= LEAST_DENSE_WEIGHT
            }
            for phenotype in self.phenotypes
        ]
        covariates = model.head.covariates
        numeric = [covariate for covariate in covariates if covariate.categories is None]
        names = [covariate.name for covariate in numeric]
        self.numeric_columns = dict(zip(names, covariate_columns(numeric, scoring.X), strict=True))

    def describe_phenotype(self, patient: int, phenotype: int) -> tuple[str, list[str]]:
        """Return the words, and the patient's codes on the card.

        A drug may be given for many things. So the card is named only for a patient who has one
        of its diagnoses, or else two of its codes and one of each mode.
        """
        totals = self.scoring.code_totals
        patient_codes = set(
            totals.indices[totals.indptr[patient] : totals.indptr[patient + 1]].tolist()
        )
        card = self.cards[phenotype]
        found = [card[number] for number in card if number in patient_codes]
        modes = {mode for mode, _ in found}
        has_diagnosis = any(self.nouns[mode][0] == "diagnosis" for mode in modes)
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
        for nouns, count in zip(self.nouns.values(), self.scoring.sizes[patient, 1:], strict=True):
            counts[nouns] += int(count)
        *firsts, last = (f"{n} {one if n == 1 else many}" for (one, many), n in counts.items())
        return " and ".join(filter(None, [", ".join(firsts), last]))

    def describe_covariate(self, patient: int, name: str) -> str:
        if name not in self.numeric_columns:
            return name.replace("=", ": ", 1)
        value = self.numeric_columns[name][patient]
        return f"{name}: {value if isinstance(value, str) else format(value, '.6g')}"


def _find_nouns(mode: CodeMode) -> tuple[str, str]:
    """Return the singular and the plural. A stated system is one of diagnoses."""
    name = "diagnosis" if mode.system else mode.name.lower()
    matching = (nouns for words, nouns in NOUNS.items() if re.search(words, name))
    kind = "" if name == "code" else f"{mode.name} "
    return next(matching, (f"{kind}code", f"{kind}codes"))
