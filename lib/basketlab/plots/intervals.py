"""The dot-and-interval chart, for any estimate that has an interval."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from basketlab.plots.style import GREY, escape_label, get_axes, get_color


def plot_intervals(
    table: pd.DataFrame,
    column: str,
    xlabel: str,
    *,
    interval: tuple[str, str] = ("low", "high"),
    baseline: float | None = None,
    ascending: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Return `ax` with a dot at `column` and a line over the `interval` columns for each row of `table`.

    Rows are sorted by `column`, the largest on top unless `ascending`. `baseline` draws a vertical line,
    such as 0 for differences. A column `{column}_frozen` is drawn as crosses. `xlabel` labels the axis.
    """
    ax = get_axes(ax, size=(7, 1.4 + 0.3 * len(table)))
    table = table.sort_values(column, ascending=ascending, kind="stable")
    names = [str(name) for name in table.index]
    y = np.arange(len(table))
    colors = [get_color(name) for name in names]
    ax.hlines(y, table[interval[0]], table[interval[1]], colors, linewidth=2)
    ax.scatter(table[column], y, c=colors, zorder=3)
    if baseline is not None:
        ax.axvline(baseline, color=GREY, linewidth=1)
    if f"{column}_frozen" in table:
        ax.plot([], [], "o-", color=GREY, label="updated daily")
        cross_y = y + 0.3  # the offset prevents the dot from overlapping the cross
        ax.plot(table[f"{column}_frozen"], cross_y, "x", color=GREY, markersize=5, label="frozen at the cut")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    ax.set_yticks(y, map(escape_label, names))
    ax.set(xlabel=xlabel, ylim=(len(table) - 0.4, -0.6))
    return ax
