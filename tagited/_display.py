"""Results in a notebook: as a data frame, as a compact table, and as a plot."""

from collections.abc import Sequence
from html import escape
from typing import Any

from ._checks import requires_extra

SHOWN_ROWS = 20


def frame_of(header: Sequence[str], rows: Any, index: Any = None) -> Any:
    import pandas as pd

    return pd.DataFrame(rows, columns=list(header), index=index)


def html_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows[:SHOWN_ROWS])
    rest = f"<p>and {len(rows) - SHOWN_ROWS:,} more</p>" if len(rows) > SHOWN_ROWS else ""
    # Jupyter would typeset what stands between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{line("th", header)}{body}</table>{rest}'


def axes_or_new(axes: Any) -> Any:
    if axes is not None:
        return axes
    with requires_extra("report"):
        import matplotlib.pyplot as plt
    return plt.subplots(layout="constrained")[1]


def bar_plot(names: Sequence[str], values: Sequence[float], label: str, axes: Any) -> Any:
    """Draw the values that are largest in either direction, the largest on top."""
    order = sorted(range(len(values)), key=lambda i: abs(values[i]))[-SHOWN_ROWS:]
    axes, lengths = axes_or_new(axes), [values[i] for i in order]
    axes.barh(
        range(len(order)), lengths, color=["#b3402a" if x > 0 else "#2166ac" for x in lengths]
    )
    axes.set_yticks(range(len(order)), [names[i] for i in order], parse_math=False)
    axes.set_xlabel(label, parse_math=False)
    return axes
