"""Run notebooks on the sample sales with every extension blocked, and report the library's loaded lines.

Usage: run_core_only.py OUTPUT_DIRECTORY NUMBER... Run this script in a new process, with no prior imports.
"""

import json
import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXTENSIONS = ("ingest", "shop", "ranker", "model_selection", "cluster", "report", "app", "cli", "explorer")
BLOCKED_MODULES = {"duckdb", "lightgbm", *(f"basketlab.{name}" for name in EXTENSIONS)}
OVERRIDES = {
    "alphas": [0.7],
    "customers": 50,
    "dampings": [0.5],
    "items": 40,
    "ks": [3],
    "runs": 5,
    "users": 200,
}


class BlockingFinder:
    """A meta-path finder that raises for BLOCKED_MODULES, and therefore for their submodules."""

    def find_spec(self, name, path=None, target=None):
        if name in BLOCKED_MODULES:
            raise ModuleNotFoundError(f"{name} is blocked: the core must run without it.", name=name)


def replace_tafeng_with_sample():
    import pandas as pd

    from basketlab.data import datasets
    from basketlab.data.baskets import Baskets

    lines = pd.read_csv(ROOT / "data" / "sample_sales.csv")
    datasets.tafeng = lambda level: Baskets.from_frame(lines, level)


def execute_notebook(number, output_directory):
    (path,) = Path().glob(f"{number}_*.ipynb")
    namespace = {}
    for index, cell in enumerate(json.loads(path.read_bytes())["cells"]):
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), f"{path.name}, cell {index}", "exec"), namespace)
        if "parameters" in cell["metadata"].get("tags", []):
            namespace |= {name: value for name, value in OVERRIDES.items() if name in namespace}
            namespace["out"] = str(output_directory)


def count_loaded_lines():
    modules = {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "basketlab"}
    return {name: len(Path(module.__file__).read_bytes().splitlines()) for name, module in modules.items()}


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).resolve()
    os.chdir(ROOT / "notebooks")
    os.environ["MPLBACKEND"] = "agg"
    sys.meta_path.insert(0, BlockingFinder())
    for number in sys.argv[2:]:
        if not number.startswith("06"):  # the list notebooks do not import `datasets`
            replace_tafeng_with_sample()
        execute_notebook(number, output_directory)
    (output_directory / "line_counts.json").write_text(json.dumps(count_loaded_lines()))
