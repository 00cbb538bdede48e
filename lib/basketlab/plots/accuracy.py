"""Figures of hit rates."""

from collections.abc import Callable, Sequence
from itertools import cycle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from basketlab.evaluation.metrics import LABELS
from basketlab.plots.intervals import plot_intervals
from basketlab.plots.style import escape_label, get_axes, get_color, make_shades

MARKERS = "os^Dv<>P"
THESIS_METRICS = ("bhr_pop", "bhr_rnd", "whr_loo")


def format_metric_label(metric: str) -> str:
    """Return the axis label of `metric`, in percent."""
    return f"{LABELS.get(metric, metric)} (%)"


def plot_metric_bars(
    results: pd.DataFrame, metrics: Sequence[str] = THESIS_METRICS, baselines: pd.DataFrame | None = None
) -> Figure:
    """Return a figure with a panel for each of `metrics`, and a bar for each model (row) of `results`.

    Each panel is sorted by its metric. Each row of `baselines` is drawn as a vertical line.
    """
    panel_width = 2.7 + 0.07 * max(map(len, results.index))  # in inches, with the longest tick label
    figsize = panel_width * len(metrics), 1.2 + 0.28 * len(results)
    figure, panels = plt.subplots(1, len(metrics), figsize=figsize, squeeze=False)
    for ax, metric in zip(panels[0], metrics, strict=True):
        values = results[metric].sort_values(ascending=False, kind="stable")
        y = np.arange(len(values))
        bars = ax.barh(y, values, color=[get_color(spec) for spec in values.index])
        label_box = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        ax.bar_label(bars, fmt="%.1f", padding=3, fontsize=9, bbox=label_box)
        _draw_baselines(ax.axvline, baselines, metric)
        ax.set_yticks(y, map(escape_label, values.index), fontsize=9)
        ax.set(xlabel=format_metric_label(metric), xmargin=0.22, ylim=(len(values) - 0.4, -0.6))
        ax.grid(False, axis="y")
        ax.locator_params("x", nbins=4)
    _add_legend_below(figure)
    return figure


def plot_metric_curves(
    results: pd.DataFrame,
    x: str,
    by: str,
    xlabel: str,
    metrics: Sequence[str] = THESIS_METRICS,
    baselines: pd.DataFrame | None = None,
    log: bool = False,
) -> Figure:
    """Return a figure of each of `metrics` against column `x` of `results`, one curve per value of `by`.

    Curves of one model (the column `model`) get different shades of its colour, and different markers. Each
    row of `baselines` is a horizontal line. The x axis has the label `xlabel`, and is logarithmic if `log`.
    """
    figure, panels = plt.subplots(1, len(metrics), figsize=(1 + 3.2 * len(metrics), 4), squeeze=False)
    colors = results.groupby(by, sort=False)["model"].first().map(get_color)
    colors = colors.groupby(colors).transform(lambda group: make_shades(group.name, len(group)))
    for ax, metric in zip(panels[0], metrics, strict=True):
        for (name, color), marker in zip(colors.items(), cycle(MARKERS)):
            curve = results[results[by] == name].sort_values(x)
            label = escape_label(str(name))
            ax.plot(curve[x], curve[metric], color=color, marker=marker, markersize=5, label=label)
        _draw_baselines(ax.axhline, baselines, metric)
        ax.set(xlabel=xlabel, ylabel=format_metric_label(metric), xscale="log" if log else "linear")
        if log:
            ax.xaxis.set_major_formatter("{x:,.0f}")
    _add_legend_below(figure)
    return figure


def plot_metric_intervals(results: pd.DataFrame, metric: str, ax: Axes | None = None) -> Axes:
    """Return `ax` with each model's `metric` and its interval from `results`, on an axis from 0."""
    ax = plot_intervals(results, metric, f"{format_metric_label(metric)}, with 95% interval", ax=ax)
    ax.set_xlim(left=0)
    return ax


def plot_trade_off(points: pd.DataFrame, x: str, y: str, model: str, ax: Axes | None = None) -> Axes:
    """Return `ax` with metric `y` against `x` of `points`, in the colour of `model`, labelled by index."""
    ax = get_axes(ax)
    points = points.sort_index()
    ax.plot(points[x], points[y], "o-", color=get_color(model))
    for setting, point in points.iterrows():
        ax.annotate(f"{setting:g}", (point[x], point[y]), xytext=(5, 5), textcoords="offset points")
    ax.set(xlabel=format_metric_label(x), ylabel=format_metric_label(y), xmargin=0.1, ymargin=0.12)
    return ax


def _draw_baselines(draw_line: Callable[..., object], baselines: pd.DataFrame | None, metric: str) -> None:
    if baselines is not None:
        for (name, row), style in zip(baselines.iterrows(), cycle(["--", ":", "-."])):
            draw_line(row[metric], color=get_color(str(name)), linestyle=style, linewidth=1.2, label=name)


def _add_legend_below(figure: Figure) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        column_count = len(handles) if len(handles) <= 5 else 4
        figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
