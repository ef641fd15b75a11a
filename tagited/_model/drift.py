"""Checking a batch of new patients for codes, units and categories unlike those in training."""

import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

from .._blocks import Blocks, Local
from .._tables import to_texts
from .._tensor import CountTensor, restrict
from .covariates import covariate_columns, exceeds_rate
from .model import Model
from .scoring import Scoring


class DriftWarning(UserWarning):
    """Some patients are unlike those that the model was fitted on."""


class UnknownCodesWarning(UserWarning):
    """Some events have a code that the model was not fitted with."""


class NoveltyCounts(NamedTuple):
    """Counts of unknown codes and of outlying covariates, which add up across blocks."""

    n_patients: int  # with any event
    unknown_shares: float  # Σ over them of the share of their events that have an unknown code
    n_ignored: float  # events with a code that is not in the vocabulary at all
    n_events: float
    outliers: list[tuple[int, int, Counter[str]]]  # by covariate, from `count_outliers`
    n_clipped: list[int]  # by covariate, the rows outside its accepted range


def score_checked(
    model: Model, X: CountTensor, for_head: bool = True, warn: bool = True
) -> Scoring:
    """Return the scoring of new patients, after `check_drift`.

    A head that predicts only for codes is meant to meet new ones, so its input is not checked.
    """
    scoring = Scoring(model, X)
    if not for_head or not all(task.is_on_codes for task in model.head.tasks):
        check_drift(model, Local(scoring), for_head, warn)
    return scoring


def check_drift(model: Model, scorings: Blocks[Scoring], for_head: bool, warn: bool = True) -> None:
    """Refuse a batch that seems coded otherwise than the training data.

    The covariates are checked only `for_head`. With `warn`, unknown codes raise a warning.
    """
    novelty = NoveltyCounts(*scorings.sum(_count_novelty, for_head))
    drifts = _describe_drifts(model, scorings, novelty)
    if drifts and not model.allow_drift:
        raise ValueError(
            f"{drifts[0]} If the data is right, set allow_drift=True or give --allow-drift."
        )
    for message in drifts + _describe_clipping(model, novelty):
        warnings.warn(message, DriftWarning, stacklevel=5)
    if novelty.n_ignored and warn:
        warnings.warn(
            f"{novelty.n_ignored:,.10g} of {novelty.n_events:,.10g} events have a code that "
            "the model does not know, and are in no phenotype.",
            UnknownCodesWarning,
            stacklevel=5,
        )


def list_drifts(scoring: Scoring) -> list[str]:
    """Describe the ways in which a batch is unlike the training data."""
    novelty = _count_novelty(scoring, for_head=True)
    model = scoring.model
    return _describe_drifts(model, Local(scoring), novelty) + _describe_clipping(model, novelty)


def _describe_drifts(model: Model, scorings: Blocks[Scoring], novelty: NoveltyCounts) -> list[str]:
    """Return a message for each sign of other units, categories or codes."""
    drifts = []
    for covariate, counts in zip(model.head.covariates, novelty.outliers, strict=False):
        if drift := covariate.describe_drift(*counts):
            drifts.append(drift)
    expected = model.vocabulary.unknown_share
    is_unlike = exceeds_rate(novelty.unknown_shares, novelty.n_patients, expected)
    knows_codes = any(map(np.any, model.usable))
    if is_unlike and knows_codes:
        commonest = ", ".join(dict(scorings.sum(_count_unknown_codes).most_common(5)))
        drifts.append(
            f"On average {novelty.unknown_shares / novelty.n_patients:.0%} of a patient's events "
            "have a code that the model does not know, where its training data would explain "
            f"{expected:.0%}. The commonest are {commonest}. Check the coding system and the "
            "roll-up."
        )
    return drifts


def _describe_clipping(model: Model, novelty: NoveltyCounts) -> list[str]:
    """Return a message for each covariate that was clipped to its training range."""
    return [
        f"For {count:,} patients, covariate {covariate.name!r} is too far outside its range in "
        "training, and is scored as the nearer end of that range."
        for covariate, count in zip(model.head.covariates, novelty.n_clipped, strict=False)
        if count
    ]


def _count_novelty(scoring: Scoring, for_head: bool) -> NoveltyCounts:
    """Count what is new in one block. Without `for_head`, the lists by covariate are empty."""
    events = scoring.tensor.all_events
    has_events = events > 0
    unknown_shares = 1 - scoring.known.all_events[has_events] / events[has_events]
    n_ignored = 0.0
    if unknown_shares.any():
        is_listed = [numbers >= 0 for numbers in scoring.alignment.numbers]
        n_ignored = scoring.count_events_beyond(restrict(scoring.tensor, is_listed))
    covariates = scoring.model.head.covariates if for_head else ()
    pairs = list(zip(covariates, covariate_columns(covariates, scoring.X), strict=True))
    return NoveltyCounts(
        n_patients=len(unknown_shares),
        unknown_shares=unknown_shares.sum(),
        n_ignored=n_ignored,
        n_events=events.sum(),
        outliers=[covariate.count_outliers(column) for covariate, column in pairs],
        n_clipped=[int(covariate.is_clipped(column).sum()) for covariate, column in pairs],
    )


def _count_unknown_codes(scoring: Scoring) -> Counter[str]:
    """Count the patients who have each code that the fit did not know."""
    patients = Counter[str]()
    for margin, is_usable in zip(scoring.margins, scoring.alignment.is_usable, strict=True):
        codes = margin.codes[~is_usable[margin.codes]]
        patients.update(
            f"{margin.modes[1]} {code!r}" for code in to_texts(margin._code_labels[0][codes])
        )
    return patients
