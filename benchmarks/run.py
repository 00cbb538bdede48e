"""Run the benchmarks, and replace their rows in results.csv.

Usage: run.py [AREA ...]. The area `headline` also rewrites the table of docs/performance.md.
"""

import csv
import os
import platform
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import psutil

from basketlab.files import write_atomically
from harness import ROOT, Result, format_duration, run_in_subprocess

AREAS = sorted(path.stem.removeprefix("bench_") for path in ROOT.glob("benchmarks/bench_*.py"))
RESULTS_PATH = ROOT / "benchmarks" / "results.csv"
PAGE_PATH = ROOT / "docs" / "performance.md"
TABLE_PATTERN = re.compile(r"(?<=<!-- headline -->\n).*(?=<!-- /headline -->)", re.DOTALL)
TABLE_COLUMNS = ("task", "interface", "data", "time", "peak MB", "fastest baseline", "speed-up", "note")

Row = dict[str, str]


def describe_machine() -> str:
    """Return the processor, memory, operating system and Python version."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = (line.partition(": ")[2] for line in lines if "model name" in line)
    processor = next(names, platform.processor())
    hardware = f"{os.cpu_count()} cores ({processor}), {psutil.virtual_memory().total / 1e9:.0f} GB"
    return f"{hardware}, {platform.system()}, Python {platform.python_version()}"


def get_revision() -> str:
    """Return the checked-out commit, with "-dirty" if there are uncommitted changes."""
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


def build_row(area: str, result: Result, revision: str) -> Row:
    """Return `result`, of `area` at `revision`, as a row of results.csv."""
    baseline = min(result.baselines, key=lambda name: result.baselines[name].seconds, default="")
    return {
        "area": area,
        "task": result.task,
        "interface": result.interface,
        "data": result.data,
        "seconds": f"{result.measurement.seconds:.4g}",
        "peak_mb": f"{result.measurement.peak_mb:.0f}" if result.measurement.peak_mb else "",
        "baseline": baseline,
        "baseline_seconds": f"{result.baselines[baseline].seconds:.4g}" if baseline else "",
        "note": result.note,
        "machine": describe_machine(),
        "revision": revision,
    }


def write_results(area: str, rows: list[Row]) -> None:
    """Replace the rows of `area` in results.csv with `rows`."""
    with RESULTS_PATH.open(encoding="utf-8", newline="") as file:
        other_rows = [row for row in csv.DictReader(file) if row["area"] != area]
    with write_atomically(RESULTS_PATH) as path, path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(other_rows + rows, key=lambda row: row["area"]))


def format_cells(row: Row) -> list[str]:
    """Return the cells of `row` for TABLE_COLUMNS."""
    seconds = float(row["seconds"])
    memory = f"{int(row['peak_mb']):,}" if row["peak_mb"] else ""
    baseline = speed_up = ""
    if row["baseline"]:
        baseline_seconds = float(row["baseline_seconds"])
        baseline = f"{row['baseline']}, {format_duration(baseline_seconds)}"
        speed_up = f"{baseline_seconds / seconds:.1f}"
    labels = row["task"], row["interface"], row["data"]
    return [*labels, format_duration(seconds), memory, baseline, speed_up, row["note"]]


def write_table(rows: list[Row]) -> None:
    """Replace the table of docs/performance.md with `rows`."""
    table = [TABLE_COLUMNS, ["---"] * len(TABLE_COLUMNS), *map(format_cells, rows)]
    lines = [f"Measured on {rows[0]['machine']}.", "", *(f"| {' | '.join(cells)} |" for cells in table)]
    page = TABLE_PATTERN.sub(lambda _: "\n".join(lines) + "\n\n", PAGE_PATH.read_text(encoding="utf-8"))
    with write_atomically(PAGE_PATH) as path:
        path.write_text(page, encoding="utf-8")


def main(areas: list[str]) -> None:
    """Run each of `areas`, and store its results before the next one starts."""
    if unknown_areas := sorted(set(areas) - set(AREAS)):
        sys.exit(f"Unknown area {unknown_areas[0]!r}. Choose from: {', '.join(AREAS)}.")
    os.environ["BASKETLAB_PROGRESS"] = "0"
    revision = get_revision()
    for area in areas:
        benchmarks = import_module(f"bench_{area}").BENCHMARKS
        results = [result for benchmark in benchmarks for result in run_in_subprocess(benchmark)]
        rows = [build_row(area, result, revision) for result in results]
        write_results(area, rows)
        if area == "headline":
            write_table(rows)


if __name__ == "__main__":
    main(sys.argv[1:] or AREAS)
