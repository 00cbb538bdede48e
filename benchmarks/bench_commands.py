"""The most common commands, each timed as a whole process.

Set BASKETLAB_SALES to the path of an export to also run `compare` on that export.
"""

import os
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import basketlab as bl
from basketlab.data import synthetic
from harness import BASKETLAB, ROOT, Result, measure_command

SAMPLE_PATH = ROOT / "data" / "sample_sales.csv"


def measure_sample() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        empty_cache_env = os.environ | {"NUMBA_CACHE_DIR": directory}
        task = "first `evaluate` of `ranker`, with compilation"
        yield _measure_subcommand(task, "sample", "evaluate", SAMPLE_PATH, env=empty_cache_env)
        # The faster run excludes the compilation of the other models' kernels.
        arguments = "compare", SAMPLE_PATH, "--out", Path(directory, "report")
        yield _measure_subcommand("`compare`", "sample", *arguments, repeats=2)


def measure_large_data() -> Iterator[Result]:
    bl.datasets.tafeng()  # excludes the download from the timing
    with tempfile.TemporaryDirectory() as directory:
        measure = partial(_measure_subcommand, cwd=directory)
        yield measure("`fit` of `ranker`", "Ta-Feng", "fit", "tafeng", "--out", "tafeng.npz")
        if sales_path := os.environ.get("BASKETLAB_SALES"):
            export = Path(sales_path).resolve()
            yield measure("`compare`", export.name, "compare", export, "--out", "export")

        export, day_paths = _write_synthetic_sales(Path(directory))
        data = "synthetic, a million rows"
        yield measure("`compare`", data, "compare", export, "--out", "synthetic")
        model_path = Path(directory, "synthetic", "model.npz")
        data += f", `{bl.load(model_path).spec}`"
        recommend = "recommend", model_path
        first_day = bl.read(day_paths[0])
        query = "--customer", first_day.customers[0], "--cart", ",".join(first_day.items[:3])
        yield measure("`recommend`, one cart", data, *recommend, *query, repeats=3)
        yield measure("`recommend`, a day's carts", data, *recommend, "--carts", day_paths[0], repeats=2)
        yield measure("`update` with a day's sales", data, "update", model_path, day_paths[0])
        yield measure("`update` that relearns the similarities", data, "update", model_path, *day_paths[1:])
        email_options = "--customers", "all", "--again-only", "--within", "7", "--format", "csv"
        yield measure("a weekly e-mail for every customer", data, *recommend, *email_options)


def _measure_subcommand(task: str, data: str, *arguments: str | Path, **options: Any) -> Result:
    return Result(task, data, measure_command(BASKETLAB, *arguments, **options), interface="command line")


def _write_synthetic_sales(directory: Path) -> tuple[Path, list[Path]]:
    """Write an export, and three later days that are copies of its last day. Return their paths."""
    export = directory / "million.parquet"
    synthetic.write_parquet(export, times=1.25)
    sales = bl.read(export)
    lines = sales.select(sales.day == sales.day[-1]).to_frame()
    day_paths = [directory / f"day{offset}.csv" for offset in (1, 2, 3)]
    for offset, path in enumerate(day_paths, 1):
        times = lines["time"] + timedelta(days=offset)
        lines.assign(time=times, basket=lines["basket"] + f"+{offset}").to_csv(path, index=False)
    return export, day_paths


BENCHMARKS = (measure_sample, measure_large_data)
