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
from ._accuracy import GUIDED, NO_CODES, RAW_CODES, UNEDITED, UNGUIDED

MUTED = "#5b6773"
# The dashes tell the lines apart in grey print too.
LINES: dict[str, dict[str, Any]] = {
    GUIDED: {"color": "#0b6e8a", "linewidth": 2.2, "zorder": 3},
    UNGUIDED: {"color": "#c77c11", "linewidth": 1.4, "linestyle": "--"},
    UNEDITED: {"color": "#c77c11", "linewidth": 1.4, "linestyle": "--"},
    RAW_CODES: {"color": "#39424c", "linewidth": 1.4, "linestyle": ":"},
    NO_CODES: {"color": "#98a3ad", "linewidth": 1.1, "linestyle": "-."},
}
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


def roc(by_model: Mapping[str, Performance]) -> str:
    with _axes("False positive rate", "True positive rate") as axes:
        for name, performance in by_model.items():
            assert performance.roc is not None
            axes.plot(
                *performance.roc.T, label=name, clip_on=False, **LINES.get(name, LINES[GUIDED])
            )
        _add_diagonal(axes, 0, 1, _percent)
        axes.legend(loc="lower right")
        return _image(axes)


def calibration(by_model: Mapping[str, Performance], output: Output) -> str:
    what = "risk" if output.is_risk else "typical value" if output.task.is_logged else "mean"
    with _axes(f"Predicted {what}", f"Actual {what}") as axes:
        for name, performance in by_model.items():
            axes.plot(
                *performance.calibration.T,
                marker="o",
                ms=3.5,
                label=name,
                **LINES.get(name, LINES[GUIDED]),
            )
        values = np.concatenate([performance.calibration for performance in by_model.values()])
        margin = 0.06 * (np.ptp(values) or 1)
        low = values.min() - margin
        high = values.max() + margin
        if output.is_risk:
            _add_diagonal(axes, 0, high, _percent)
        else:
            unscaled = np.expm1 if output.task.is_logged else float
            _add_diagonal(axes, low, high, lambda value, _: format_number(unscaled(value)))
            rounds = np.log1p(np.outer(10.0 ** np.arange(13), [1, 3]).ravel())
            if output.task.is_logged and len(ticks := rounds[(low < rounds) & (rounds < high)]) > 1:
                ticks = ticks[:: 1 + len(ticks) // 6]
                axes.set(xticks=ticks, yticks=ticks)
        axes.legend(loc="upper left")
        return _image(axes)


def decision(performance: Performance) -> str:
    assert performance.decision is not None
    with _axes("Risk at which one would act", "Net benefit per patient") as axes:
        thresholds, ours, everyone = performance.decision.T
        dots = "o" if len(thresholds) == 1 else ""  # a small cohort's line would not show
        axes.plot(thresholds, ours, marker=dots, label="Acting on the model", **LINES[GUIDED])
        axes.plot(thresholds, everyone, marker=dots, label="Acting on everyone", **LINES[RAW_CODES])
        axes.axhline(0, label="Acting on no one", **LINES[NO_CODES])
        top = ours.max(initial=0.01)
        axes.set_ylim(-0.15 * top, 1.1 * top)
        _set_ticks(axes.xaxis, _percent)
        axes.legend(loc="upper right")
        return _image(axes)


def convergence(objectives: NDArray) -> str:
    with _axes("Iteration", "Objective per event") as axes:
        axes.plot(np.arange(len(objectives)) + 1, objectives, marker="o", ms=3, **LINES[GUIDED])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        return _image(axes)


@contextmanager
def _axes(xlabel: str, ylabel: str) -> Iterator[Axes]:
    """A figure outside pyplot and the user's style, which are both left as they were."""
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(3.9, 3.3), layout="constrained")
        yield figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _add_diagonal(axes: Axes, low: float, high: float, formatter: Any) -> None:
    axes.plot([low, high], [low, high], color="#c9d1d8", linewidth=1, zorder=0)
    axes.set(xlim=(low, high), ylim=(low, high))
    for axis in (axes.xaxis, axes.yaxis):
        _set_ticks(axis, formatter)


def _set_ticks(axis: Axis, formatter: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(formatter)


def _percent(share: float, _: int) -> str:
    return f"{100 * share:zg}%"


def _image(axes: Axes) -> str:
    svg = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata={"Date": None}, transparent=True)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
