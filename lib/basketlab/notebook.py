"""Notebook helpers: the plot style, saving figures and tables, and conclusions tied to parameters."""

import os
from collections.abc import Mapping
from inspect import cleandoc
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from basketlab.data import split
from basketlab.data.baskets import Baskets
from basketlab.errors import InputError, require
from basketlab.files import format_csv, write_atomically
from basketlab.plots.style import STYLE

COMMON_PARAMETERS: dict[str, Any] = {
    "level": None,
    "columns": None,
    "date_format": None,
    "where": None,
    "query": None,
    "products": None,
    "day_zero": None,
    "read_options": {},
    "seed": 0,
}  # the reference values
TRACKED_DIRECTORY = Path("../figures")  # relative to notebooks/, the kernel's working directory
UNTRACKED_DIRECTORY = Path("../output")


class Outputs:
    """Saves a notebook's figures and tables as "`prefix`_name", and shows its conclusions.

    `variables` is the notebook's `globals()`. `reference_parameters` has the values that the conclusions
    describe, beside COMMON_PARAMETERS. Other values disable the conclusions and writing to figures/.
    """

    def __init__(
        self, prefix: str, variables: Mapping[str, Any], reference_parameters: Mapping[str, Any]
    ) -> None:
        self.prefix = prefix
        self._variables = variables
        common = {name: value for name, value in COMMON_PARAMETERS.items() if name in variables}
        self.reference_parameters = common | dict(reference_parameters)
        self._is_reference = True
        if not self.is_reference:
            print(f"Figures and tables go to {self.directory}.")
        plt.style.use(STYLE)
        pd.set_option("display.width", 200, "display.max_columns", 40, "display.max_rows", 100)
        pd.set_option("display.max_colwidth", 100)

    @property
    def is_reference(self) -> bool:
        """Whether the parameters have always had their reference values; in JupyterLab they may change."""
        # Compared by repr, because == is element-wise for an array or a DataFrame.
        references = self.reference_parameters.items()
        changed = [name for name, value in references if repr(self._variables[name]) != repr(value)]
        if changed and self._is_reference:
            print(f"The written conclusions are left out, because you changed: {', '.join(changed)}.")
            self._is_reference = False
        return self._is_reference

    @property
    def directory(self) -> Path:
        """The parameter `out`, else figures/ (or BASKETLAB_FIGURES) for the reference run, else output/."""
        out = self._variables["out"]
        if self.is_reference:
            return Path(out or os.environ.get("BASKETLAB_FIGURES", TRACKED_DIRECTORY)).expanduser()
        directory = Path(out or UNTRACKED_DIRECTORY).expanduser()
        require(
            not directory.resolve().is_relative_to(TRACKED_DIRECTORY.resolve()),
            "figures/ holds the results for the default data and parameters. Set `out` to another directory.",
        )
        return directory

    def show_conclusion(self, markdown: str) -> None:
        """Display `markdown`, which describes the reference run's results, in that run only."""
        if self.is_reference:
            display(Markdown(cleandoc(markdown)))

    def save_table(self, name: str, table: pd.DataFrame, decimals: int = 2) -> pd.DataFrame:
        """Save and return `table` as `name`, rounded to `decimals` for reproducibility across CPUs."""
        rounded = table.round(decimals)
        flat = rounded.reset_index(drop=not any(rounded.index.names))
        flat.columns = [" ".join(map(str, c)).strip() if isinstance(c, tuple) else c for c in flat.columns]
        with write_atomically(self.directory / f"{self.prefix}_{name}.csv") as path:
            path.write_text(format_csv(flat), encoding="utf-8")
        return rounded

    def save_figure(self, name: str, plot: Axes | Figure) -> None:
        """Save the figure of `plot` as `name`, and show it."""
        figure = plot.get_figure(root=True)
        assert figure is not None
        with write_atomically(self.directory / f"{self.prefix}_{name}.png") as path:
            figure.savefig(path, metadata={"Software": None})
        plt.show()


def format_timings(values: pd.Series, unit: str = "s") -> pd.Series:
    """Return `values` as fixed-width text with their `unit`, which is the pattern that nbval masks."""
    return values.map(lambda value: f"{value:8.2f} {unit}")


def make_thesis_split(baskets: Baskets) -> split.Split:
    """Return the last-basket split of `baskets`, or the calendar split if they allow none."""
    try:
        return split.last_basket(baskets)
    except InputError:
        print("These sales allow no last-basket split, so the calendar split stands in for it.")
        return split.calendar(baskets)
