"""The paper's Figures 1 to 5, and the plot for choosing a rank."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from .._checks import requires_extra

with requires_extra("report"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, and a marker each for print.
STYLES = {
    "Vec+FS": ("#999999", "v"),
    "Vec+PCA": ("#56B4E9", "^"),
    "Vec+GMM": ("#009E73", "x"),
    "CP-APR": ("#0072B2", "s"),
    "TaGiTeD-Log": ("#D55E00", "o"),
    "TaGiTeD-Hinge": ("#E69F00", "D"),
    "TaGiTeD-Quad": ("#D55E00", "o"),
    "TaGiTeD-Tweedie": ("#E69F00", "D"),
    "TaGiTeD-Survival": ("#D55E00", "o"),
}
MAX_TICKS = 10

_new_figure = partial(Figure, dpi=130, layout="constrained")


def plot_accuracy(
    points: Sequence[Any], references: Mapping[str, float], metric: str, model: str
) -> Figure:
    """Plot one downstream model's `CurvePoint`s by rank, with a level line for each reference."""
    figure = _new_figure((10, 4))
    validation, test = figure.subplots(1, 2, sharey=True)
    _draw_curves(validation, points, "validation", "Validation folds, which choose K")
    _draw_curves(test, points, "test", "Test set")
    for (name, value), dashes in zip(references.items(), ("--", ":", "-."), strict=True):
        test.axhline(value, color="black", linestyle=dashes, linewidth=1, label=name)
    validation.set_ylabel(metric)
    figure.suptitle(f"{metric} of {model}")
    figure.legend(*test.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def plot_timings(timings: Sequence[Any]) -> Figure:
    """Plot `Timing`s by rank."""
    figure = _new_figure((10, 4))
    titles = {"seconds_per_iteration": "One outer iteration", "seconds": "The whole fit"}
    for axes, (field, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        _draw_curves(axes, timings, field, title)
        axes.set(ylabel="Seconds", ylim=(0, 1.08 * axes.dataLim.ymax))
    figure.suptitle("Time on the training set")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def plot_ranks(ranks: Sequence[int], columns: Mapping[str, NDArray]) -> Figure:
    """Plot a panel for each column, (ranks, 2), of means and standard deviations."""
    figure = _new_figure((3.8 * len(columns), 3.6))
    for number, (title, values) in enumerate(columns.items(), 1):
        axes = figure.add_subplot(1, len(columns), number)
        axes.errorbar(ranks, *values.T, color="#0072B2", marker="o", capsize=3)
        _style_axes(axes, ranks, title)
    axes.set_ylim(0, 1.05)  # the last panel is stability, a mean of cosines
    return figure


def _draw_curves(axes: Axes, records: Sequence[Any], field: str, title: str) -> None:
    """Draw one field of the records against their rank, with a line for each method."""
    for method, (color, marker) in STYLES.items():
        curve = {each.rank: getattr(each, field) for each in records if each.method == method}
        if curve:
            axes.plot([*curve], [*curve.values()], color=color, marker=marker, ms=5, label=method)
    _style_axes(axes, sorted({record.rank for record in records}), title)


def _style_axes(axes: Axes, ranks: Sequence[int], title: str) -> None:
    """Add the title and the grid, and a tick at each rank if their labels would not overlap."""
    axes.set_title(title, fontsize="medium")
    axes.set_xlabel("K")
    if len(ranks) <= MAX_TICKS and ranks[-1] <= 10 * ranks[0]:
        axes.set_xticks(ranks)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
