"""The figure of the bipartite customer-item graph."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from basketlab.plots.style import PALETTE, escape_label, get_axes


def plot_network(units: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Return `ax` with the bipartite graph of the customer-by-item table `units`, which labels the edges."""
    ax = get_axes(ax)
    customer_x, item_x = (np.linspace(0, 1, 2 * count + 1)[1::2] for count in units.shape)
    label_box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for row, column in zip(*np.nonzero(units.to_numpy()), strict=True):
        weight = units.iat[row, column]
        color = PALETTE[row % len(PALETTE)]
        ax.plot([customer_x[row], item_x[column]], [1, 0], color=color, linewidth=0.6 + np.log1p(weight))
        offset = 0.12 + 0.05 * (column % 2)  # a fraction of the edge length, staggered to avoid overlaps
        label_x = customer_x[row] + offset * (item_x[column] - customer_x[row])
        ax.text(label_x, 1 - offset, f"{weight:g}", ha="center", va="center", bbox=label_box, fontsize=9)
    layers = [(customer_x, 1, units.index, "round"), (item_x, 0, units.columns, "square")]
    for node_x, y, names, shape in layers:
        node_box = {"boxstyle": f"{shape},pad=0.5", "facecolor": "white", "edgecolor": "#333333"}
        for x, name in zip(node_x, names, strict=True):
            ax.text(x, y, escape_label(name), ha="center", va="center", bbox=node_box, fontsize=9)
    ax.set(xticks=[], yticks=[0, 1], yticklabels=["items", "customers"], xlim=(0, 1), ylim=(-0.12, 1.12))
    ax.grid(False)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax
