"""The matplotlib style of all figures, and the colour of each model family."""

from colorsys import hls_to_rgb, rgb_to_hls

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb

# Colours from the Okabe-Ito and Tol palettes, which are both colour-blind safe.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933")
GREY = "#555555"
_MODEL_COLORS = {
    "random": "#BBBBBB",
    "pop": "#777777",
    "history": "#000000",
    "cos": "#0072B2",
    "cp": "#56B4E9",
    "bn": "#009E73",
    "rw": "#E69F00",
    "bsrw": "#CC79A7",
    "user": "#332288",
    "ease": "#882255",
    "rp3beta": "#44AA99",
    "tifu": "#999933",
    "segment": "#DDCC77",
    "recent": "#AA7744",
    "fresh": "#AA4499",
    "ranker": "#D55E00",
}
STYLE = {
    "figure.figsize": (7, 4),
    "figure.dpi": 90,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 160,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.prop_cycle": plt.cycler(color=PALETTE),
    "date.converter": "concise",
    "grid.color": "#EBEBEB",
    "legend.frameon": False,
}


def get_color(spec: str, index: int | None = None) -> str:
    """Return the colour of the family of `spec`; for an unknown family, `PALETTE[index]` or grey."""
    default_color = GREY if index is None else PALETTE[index % len(PALETTE)]
    return _MODEL_COLORS.get(spec.partition(":")[0], default_color)


def make_shades(base_color: str, count: int) -> list[str]:
    """Return `count` shades of `base_color`, from dark to light."""
    if count == 1:
        return [base_color]
    hue, _, saturation = rgb_to_hls(*to_rgb(base_color))
    return [to_hex(hls_to_rgb(hue, lightness, saturation)) for lightness in np.linspace(0.24, 0.72, count)]


def get_axes(ax: Axes | None = None, size: tuple[float, float] | None = None) -> Axes:
    """Return `ax` or, if it is None, the axes of a new figure of `size` in inches."""
    return ax if ax is not None else plt.subplots(figsize=size, layout="constrained")[1]


def escape_label(text: str) -> str:
    """Return `text` with "$" escaped, so that matplotlib does not parse it as mathtext."""
    return text.replace("$", r"\$")
