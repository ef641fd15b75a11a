"""The head that predicts: fitted on label-free projections, with scores that are log-odds."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._blocks import Blocks
from .head import Design, Output, fit_head, rates_of, ridges, total_losses
from .losses import Hinge, Logistic
from .shard import Labels

# Guided phenotypes have seen the training labels, so a head fitted on those alone is overconfident
# and leans on their noise. The guide's predictions are calibrated, and take most of the weight.
LABEL_SHARE = 0.1


def fit_predictor(designs: Blocks[Design], outputs: Sequence[Output]) -> NDArray:
    """Return the coefficients, with a row per output."""
    losses = [output.loss for output in outputs]
    coef = fit_head(designs.map(_balanced, rates_of(outputs)), losses, ridges(designs))
    for k, loss in enumerate(losses):
        if isinstance(loss, Hinge):  # Platt's scaling turns margins into log-odds
            margins = designs.map(_margins, coef, k)
            [[slope, shift]] = fit_head(margins, [Logistic()], ridges(margins))
            coef[k] *= slope
            coef[k, -1] += shift
    return coef


def validation_losses(
    fitted_on: Blocks[Design], judged_on: Blocks[Design], outputs: Sequence[Output]
) -> NDArray:
    """Return each output's loss on fold 0, for a head fitted on the other folds."""
    coef = fit_predictor(fitted_on.map(_only, Labels.training), outputs)
    losses = [output.loss.guide for output in outputs]
    return judged_on.map(_only, Labels.validation).sum(total_losses, losses, coef)


def blended(design: Design, validating: bool) -> Design:
    """Return the design with labels that mix the true ones and the guide's, if there is a guide."""
    if design.shard is None or not design.shard.guides:
        return design
    true, guide = design.labels, design.shard.guides[0 if validating else 1]
    share = LABEL_SHARE * true.weights
    weights = share + (1 - LABEL_SHARE) * guide.weights
    targets = guide.targets + share / weights * (true.targets - guide.targets)
    return replace(design, labels=Labels(targets, weights, true.folds))


def _only(design: Design, part: Callable[[Labels], Labels]) -> Design:
    return replace(design, labels=part(design.labels))


def _balanced(design: Design, rates: NDArray) -> Design:
    return replace(design, labels=design.labels.balanced(rates))


def _margins(design: Design, coef: NDArray, k: int) -> Design:
    features = np.column_stack([design.scores(coef[[k]]), np.ones(len(design.features))])
    return Design(features, design.labels.output(k))
