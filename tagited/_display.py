"""Results for display: as a data frame, as a table of text or HTML, and as a plot."""

import textwrap
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from ._checks import requires_extra

MAX_SHOWN = 20
LABEL_WIDTH = 44  # letters, so that the bars keep over half of the figure
RED = "#b3402a"
BLUE = "#2166ac"


def make_frame(header: Sequence[str], rows: Any, index: Any = None) -> Any:
    """Return a pandas frame. pandas is optional, and so is imported only here."""
    import pandas as pd

    return pd.DataFrame(rows, columns=list(header), index=index)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Return rows of cells in aligned columns, with a rule under the first."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def html_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Return the first rows as a table for a notebook, and say how many more there are."""

    def format_row(tag: str, cells: Sequence[Any]) -> str:
        texts = (
            format_number(float(cell)) if isinstance(cell, float | np.floating) else str(cell)
            for cell in cells
        )
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    header_row = format_row("th", header)
    body = "".join(format_row("td", row) for row in rows[:MAX_SHOWN])
    rest = f"<p>and {len(rows) - MAX_SHOWN:,} more</p>" if len(rows) > MAX_SHOWN else ""
    # Jupyter would typeset what stands between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{header_row}{body}</table>{rest}'


def ensure_axes(axes: Any, **figure_options: Any) -> Any:
    """Return the given axes or, for None, those of a new pyplot figure with these options."""
    if axes is not None:
        return axes
    with requires_extra("report"):
        import matplotlib.pyplot as plt
    return plt.subplots(layout="constrained", **figure_options)[1]


def bar_plot(names: Sequence[str], values: Sequence[float], xlabel: str, axes: Any) -> Any:
    """Draw the values that are largest in either direction, the largest on top."""
    order = sorted(range(len(values)), key=lambda i: abs(values[i]))[-MAX_SHOWN:]
    lengths = [values[i] for i in order]
    tick_labels = [
        textwrap.fill(names[i], LABEL_WIDTH, max_lines=2, placeholder=" …") for i in order
    ]
    axes = ensure_axes(axes, figsize=(8, 1 + 0.32 * len(order)))
    axes.barh(range(len(order)), lengths, color=[RED if x > 0 else BLUE for x in lengths])
    axes.set_yticks(range(len(order)), tick_labels, parse_math=False, fontsize=8, linespacing=1)
    axes.set_xlabel(xlabel, parse_math=False)
    axes.margins(y=0.01)
    return axes


def format_number(value: float, sign: str = "") -> str:
    """Return three significant digits or, at 100 and above, the whole number. `sign` may be "+"."""
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"
