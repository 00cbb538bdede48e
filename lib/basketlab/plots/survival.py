"""Figures of the shopping-list benchmark. Each function draws on `ax`, or on new axes, and returns them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.ticker import PercentFormatter

from basketlab.errors import require
from basketlab.plots.style import GREY, PALETTE, escape_label, get_axes, get_color

MAX_CURVES = 16
_STATE_STYLES = {  # the paper's state number, the label and the color
    "to_buy": (1, "to be purchased", PALETTE[0]),
    "purchased": (0, "purchased", PALETTE[2]),
    "deleted": (-1, "deleted", PALETTE[5]),
}
_NODE_POSITIONS = {"to_buy": (0.0, 1.7), "purchased": (3.4, 1.7), "deleted": (1.7, 0.0)}
_EDGES = {  # source, target, curvature and label position
    "to_buy_purchased": ("to_buy", "purchased", -0.22, (1.7, 2.22)),
    "purchased_to_buy": ("purchased", "to_buy", -0.22, (1.7, 1.5)),
    "to_buy_deleted": ("to_buy", "deleted", 0.0, (0.4, 0.68)),
    "purchased_deleted": ("purchased", "deleted", 0.0, (3.0, 0.68)),
}
_ESTIMATOR_STYLES = {  # the label, the line format, and the color in a figure of one group
    "p_deleted": ("Markov chain", "--o", PALETTE[5]),
    "p_mixture": ("mixture of chains", ":^", PALETTE[2]),
    "true": ("true", "-", "black"),
}
_MARKERS: dict[str, Any] = {"markevery": 10, "markersize": 5, "markerfacecolor": "white", "linewidth": 1}
_AGE_LABEL = "Days since the item was listed"
_KM_LABEL = "Kaplan-Meier, 95% interval"


def plot_states(rates: pd.Series, ax: Axes | None = None) -> Axes:
    """Draw the paper's figure 1: the state diagram, with `rates` (indexed by transition) on its edges."""
    ax = get_axes(ax)
    nodes = {}
    for state, (number, label, color) in _STATE_STYLES.items():
        position = _NODE_POSITIONS[state]
        nodes[state] = ax.add_patch(Circle(position, 0.55, facecolor=(color, 0.15), edgecolor=color, lw=2))
        ax.text(*position, f"{number}\n{label}".replace("-", "−"), ha="center", va="center")
    for transition, (source, target, curvature, position) in _EDGES.items():
        arrow = FancyArrowPatch(_NODE_POSITIONS[source], _NODE_POSITIONS[target], arrowstyle="-|>")
        arrow.set(patchA=nodes[source], patchB=nodes[target], connectionstyle=f"arc3,rad={curvature}")
        ax.add_patch(arrow).set(color="black", mutation_scale=16)
        ax.text(*position, f"{rates[transition]:.3f} a day", ha="center", va="center")
    ax.set(xlim=(-0.7, 4.1), ylim=(-0.65, 2.45), aspect="equal")
    ax.set_axis_off()
    return ax


def plot_trajectory(trajectory: pd.DataFrame, end_day: float, ax: Axes | None = None) -> Axes:
    """Draw the paper's figure 2: the `state` of one `trajectory` from each `day`, until `end_day`."""
    ax = get_axes(ax, size=(7, 2.6))
    levels, _, colors = zip(*(_STATE_STYLES[state] for state in trajectory["state"]), strict=True)
    days = [*trajectory["day"], end_day]
    ax.step(days, [*levels, levels[-1]], where="post", color="#999999", lw=1)
    ax.hlines(levels, days[:-1], days[1:], colors=list(colors), lw=4, zorder=3)
    tick_labels = [f"{label} ({number})".replace("-", "−") for number, label, _ in _STATE_STYLES.values()]
    ax.set_yticks([1, 0, -1], tick_labels)
    ax.set(xlabel=_AGE_LABEL, xlim=(0, end_day), ylim=(-1.3, 1.3))
    return ax


def plot_occupancy(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the paper's figure 3: the state probabilities over time in `curve`, one group of `curves()`."""
    ax = get_axes(ax, size=(8, 4))
    columns = "to_buy", "purchased", "p_deleted"
    for column, (_, label, color) in zip(columns, _STATE_STYLES.values(), strict=True):
        ax.plot(curve["days"], curve[column], color=color, label=label, lw=2)
    ax.fill_between(curve["days"], curve["low"], curve["high"], color=color, alpha=0.15, lw=0)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return _format_curve_axes(ax, "State probability", curve)


def plot_deleted(curves: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each group's Kaplan-Meier curve and interval in `curves`, with the chain's P(deleted).

    The columns `p_mixture` and `true` are drawn if present. Color encodes the group or, if there is only one,
    the estimator.
    """
    ax = get_axes(ax, size=(8, 4))
    groups = list(_iter_groups(curves, list(curves.columns[: curves.columns.get_loc("days")])))
    is_grouped = len(groups) > 1
    styles = {column: style for column, style in _ESTIMATOR_STYLES.items() if column in curves}
    handles = []
    for name, group_color, curve in groups:
        handles += ax.plot(curve["days"], curve["km_deleted"], color=group_color, label=name)
        ax.fill_between(curve["days"], curve["km_low"], curve["km_high"], color=group_color, alpha=0.18, lw=0)
        for column, (_, line_format, estimator_color) in styles.items():
            color = group_color if is_grouped else estimator_color
            ax.plot(curve["days"], curve[column], line_format, color=color, **_MARKERS)
    if is_grouped:
        handles += ax.plot([], [], color=GREY, label=_KM_LABEL)
    elif handles:
        handles[0].set_label(f"{groups[0][0]}: {_KM_LABEL}")
    for label, line_format, color in styles.values():
        handles += ax.plot([], [], line_format, color=GREY if is_grouped else color, label=label, **_MARKERS)
    ax.legend(handles, [str(line.get_label()) for line in handles], loc="upper left", bbox_to_anchor=(1, 1))
    return _format_curve_axes(ax, "Proportion deleted", curves)


def plot_agreement(table: pd.DataFrame, x: str, xlabel: str, ax: Axes | None = None) -> Axes:
    """Draw each recommender's `km_deleted` in `table` against the column `x`, labelled `xlabel`."""
    ax = get_axes(ax)
    for name, color, row in _iter_groups(table, ["recommender"]):
        y = row["km_deleted"]
        margins = [y - row["km_low"], row["km_high"] - y]
        ax.errorbar(row[x], y, margins, fmt="o", color=color, label=name, mec="white", markersize=8)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlabel=xlabel, ylabel="Proportion deleted (95% interval)")
    return ax


def plot_months(table: pd.DataFrame, by: str, ax: Axes | None = None) -> Axes:
    """Draw `km_deleted` in `table` by `month` of listing, with one line per value of the column `by`."""
    ax = get_axes(ax, size=(8, 4))
    for name, color, rows in _iter_groups(table, [by]):
        ax.plot(rows["month"], rows["km_deleted"], "o-", color=color, label=name)
        ax.fill_between(rows["month"], rows["km_low"], rows["km_high"], color=color, alpha=0.18, lw=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    handles = sorted(ax.lines, key=lambda line: -np.asarray(line.get_ydata())[-1])
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1))
    ylabel = f"Deleted within {table['days'].iloc[0]:g} days (95% interval)"
    ax.set(xlabel="Month in which the item was listed", ylabel=ylabel, ylim=(0, None))
    return ax


def _iter_groups(table: pd.DataFrame, by: list[str]) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the label, color and rows of each group of `table` by the columns `by`."""
    groups = table.groupby(by, sort=False) if by else [(("all",), table)]
    require(len(groups) <= MAX_CURVES, f"A figure holds at most {MAX_CURVES} groups. Filter the table.")
    for index, (key, rows) in enumerate(groups):
        name = ", ".join(key)
        yield escape_label(name), get_color(name, index), rows


def _format_curve_axes(ax: Axes, ylabel: str, curves: pd.DataFrame) -> Axes:
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=_AGE_LABEL, ylabel=ylabel, xlim=(0, max(curves["days"], default=1)), ylim=(0, 1))
    return ax
