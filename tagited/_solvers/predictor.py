"""The head that predicts: fitted on the true labels, with scores that are calibrated log-odds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .blocks import Blocks
from .head import Design, Output, fit_head, ridges, spreads
from .losses import Hinge, Logistic
from .shard import Labels


def fit_predictor(designs: Blocks[Design], outputs: Sequence[Output]) -> tuple[NDArray, NDArray]:
    """Return the coefficients, a row per output, and each feature's standard deviation."""
    losses = [output.loss for output in outputs]
    coef = fit_head(balanced(designs, outputs), losses, ridges(designs))
    for k, loss in enumerate(losses):
        if isinstance(loss, Hinge):
            margins = designs.map(_margins, coef, k)
            [[slope, shift]] = fit_head(margins, [Logistic()], ridges(margins))
            coef[k] *= slope
            coef[k, -1] += shift
    return coef, spreads(designs)


def balanced(designs: Blocks[Design], outputs: Sequence[Output]) -> Blocks[Design]:
    """Give both classes of each hinge output equal weight.

    With a rare class the hinge is least for a constant score, which ranks nobody.
    """
    hinge = np.array([isinstance(output.loss, Hinge) for output in outputs])
    if not hinge.any():
        return designs
    positive, total = designs.sum(_class_totals)
    rates = np.where(hinge, np.clip(positive / np.maximum(total, 1e-9), 1e-9, 1 - 1e-9), 0.5)
    return designs.map(_reweighted, rates)


def _class_totals(design: Design) -> tuple[NDArray, NDArray]:
    labels = design.labels
    return (labels.weights * labels.targets).sum(axis=0), labels.weights.sum(axis=0)


def _reweighted(design: Design, rates: NDArray) -> Design:
    labels = design.labels
    up, down = labels.targets / (2 * rates), (1 - labels.targets) / (2 * (1 - rates))
    return replace(
        design, labels=Labels(up / (up + down), labels.weights * (up + down), labels.folds)
    )


def _margins(design: Design, coef: NDArray, k: int) -> Design:
    labels = design.labels
    features = np.column_stack([design.scores(coef[[k]]), np.ones(len(labels.folds))])
    return Design(features, Labels(labels.targets[:, [k]], labels.weights[:, [k]], labels.folds))
