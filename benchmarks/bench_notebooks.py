"""The notebooks that reproduce the papers, and the explorer."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import basketlab as bl
from basketlab.explorer import Explorer
from harness import ROOT, Measurement, Result, measure_call, measure_command


def measure_notebooks() -> Iterator[Result]:
    bl.datasets.tafeng()  # excludes the download from the timing
    runner = sys.executable, ROOT / "tools/run_notebook.py"
    with tempfile.TemporaryDirectory() as directory:
        runs = [
            measure_command(*runner, path, Path(directory, path.name), f"out={directory}")
            for path in sorted(ROOT.glob("notebooks/0[1-6]*.ipynb"))
        ]
    for task, subset in (("notebooks 01 to 05", runs[:5]), ("notebooks 01 to 06, `make papers`", runs)):
        total = Measurement(sum(run.seconds for run in subset), max(run.peak_mb or 0 for run in subset))
        yield Result(task, "Ta-Feng", total, interface="notebook")


def measure_explorer() -> Iterator[Result]:
    baskets = bl.datasets.tafeng()
    explorer = Explorer([bl.model(spec).fit(baskets) for spec in ("ranker:trees=0", "ease", "history")])
    explorer.customer.value = baskets.customers[0]
    redraw = measure_call(partial(explorer.set_cart, list(baskets.items[:5])))
    task = "explorer: three lists with reasons"
    yield Result(task, "Ta-Feng", redraw, note="ranker without trees", interface="notebook")


BENCHMARKS = (measure_notebooks, measure_explorer)
