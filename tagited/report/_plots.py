"""The page's plots, as SVG images. No user's text enters them: the captions carry it."""

import base64
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from .._display import format_number
from .._model import Output
from ..evaluation import Performance
from ._accuracy import NO_CODES, RAW_CODES, UNEDITED, UNGUIDED

MUTED = "#5b6773"
# The dashes tell the lines apart in grey print too.
MODEL_LINE: dict[str, Any] = {"color": "#0b6e8a", "linewidth": 2.2, "zorder": 3}
BASELINE_STYLES: dict[str, dict[str, Any]] = {
    UNGUIDED: {"color": "#c77c11", "linewidth": 1.4, "linestyle": "--"},
    RAW_CODES: {"color": "#39424c", "linewidth": 1.4, "linestyle": ":"},
    NO_CODES: {"color": "#98a3ad", "linewidth": 1.1, "linestyle": "-."},
}
BASELINE_STYLES[UNEDITED] = BASELINE_STYLES[UNGUIDED]
LOG_TICKS = np.log1p(np.outer(10.0 ** np.arange(13), [1, 3]).ravel())  # 1, 3, 10, 30 and so on
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tagited",  # the same fit gives the same bytes
    "font.size": 9,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
}


def plot_roc(by_model: Mapping[str, Performance]) -> str:
    """Return each model's ROC curve. Like every plot here, it is a data URI."""
    with _new_axes("False positive rate", "True positive rate") as axes:
        _plot_models(axes, {name: each.roc for name, each in by_model.items()}, clip_on=False)
        _square_with_diagonal(axes, 0, 1, _format_percent)
        axes.legend(loc="lower right")
        return _image(axes)


def plot_calibration(by_model: Mapping[str, Performance], output: Output) -> str:
    """Return each model's actual against predicted values. Logged ones get the outcome's units."""
    is_logged = output.task.is_logged
    quantity = "typical value" if is_logged else "mean"
    if output.is_risk:
        quantity = "risk"
    curves = {name: each.calibration for name, each in by_model.items()}
    values = np.concatenate(list(curves.values()))
    margin = 0.06 * (np.ptp(values) or 1)
    low = values.min() - margin
    high = values.max() + margin
    with _new_axes(f"Predicted {quantity}", f"Actual {quantity}") as axes:
        _plot_models(axes, curves, marker="o", ms=3.5)
        if output.is_risk:
            _square_with_diagonal(axes, 0, high, _format_percent)
        else:
            to_outcome = np.expm1 if is_logged else float
            _square_with_diagonal(
                axes, low, high, lambda value, _: format_number(to_outcome(value))
            )
            ticks = LOG_TICKS[(low < LOG_TICKS) & (high > LOG_TICKS)]
            if is_logged and len(ticks) > 1:
                ticks = ticks[:: 1 + len(ticks) // 6]  # at most six
                axes.set(xticks=ticks, yticks=ticks)
        axes.legend(loc="upper left")
        return _image(axes)


def plot_decision_curve(performance: Performance) -> str:
    """Return the net benefit, by threshold, of acting on the model, on everyone and on no one."""
    assert performance.decision is not None
    thresholds, model, everyone = performance.decision.T
    marker = "o" if len(thresholds) == 1 else ""  # a line of one point would not show
    with _new_axes("Risk at which one would act", "Net benefit per patient") as axes:
        axes.plot(thresholds, model, marker=marker, label="Acting on the model", **MODEL_LINE)
        axes.plot(
            thresholds,
            everyone,
            marker=marker,
            label="Acting on everyone",
            **BASELINE_STYLES[RAW_CODES],
        )
        axes.axhline(0, label="Acting on no one", **BASELINE_STYLES[NO_CODES])
        top = model.max(initial=0.01)
        axes.set_ylim(-0.15 * top, 1.1 * top)
        _set_ticks(axes.xaxis, _format_percent)
        axes.legend(loc="upper right")
        return _image(axes)


def plot_convergence(objectives: NDArray) -> str:
    with _new_axes("Iteration", "Objective per event") as axes:
        axes.plot(np.arange(len(objectives)) + 1, objectives, marker="o", ms=3, **MODEL_LINE)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        return _image(axes)


@contextmanager
def _new_axes(xlabel: str, ylabel: str) -> Iterator[Axes]:
    """Yield axes outside pyplot and the user's style, which are both left as they were."""
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(3.9, 3.3), layout="constrained")
        yield figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _plot_models(axes: Axes, curves: Mapping[str, Any], **style: Any) -> None:
    """Draw each model's curve, (points, 2), in that model's line style."""
    for name, curve in curves.items():
        axes.plot(*curve.T, label=name, **style, **BASELINE_STYLES.get(name, MODEL_LINE))


def _square_with_diagonal(axes: Axes, low: float, high: float, formatter: Any) -> None:
    """Draw y = x, and give both axes the same range and ticks."""
    axes.plot([low, high], [low, high], color="#c9d1d8", linewidth=1, zorder=0)
    axes.set(xlim=(low, high), ylim=(low, high))
    for axis in (axes.xaxis, axes.yaxis):
        _set_ticks(axis, formatter)


def _set_ticks(axis: Axis, formatter: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(formatter)


def _format_percent(share: float, _: int) -> str:
    return f"{100 * share:zg}%"


def _image(axes: Axes) -> str:
    """Return the figure as a data URI."""
    svg = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata={"Date": None}, transparent=True)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
