"""The papers' notebooks run on the core alone, and load a bounded number of its lines."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("run_core_only.py")


def run_core_only(output_directory, numbers):
    command = [sys.executable, SCRIPT, output_directory, *numbers]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("numbers", "max_line_count"),
    [(["01", "02", "03", "04", "05"], 4000), (["06", "06b", "06d"], 3500)],
    ids=["thesis", "lists"],
)
def test_notebooks_run_without_extensions_within_line_limit(tmp_path, numbers, max_line_count):
    process = run_core_only(tmp_path, numbers)

    assert process.returncode == 0, process.stderr
    assert {path.name.partition("_")[0] for path in tmp_path.glob("*.csv")} == set(numbers)
    line_counts = json.loads((tmp_path / "line_counts.json").read_text())
    assert sum(line_counts.values()) <= max_line_count, line_counts


def test_notebook_that_needs_extension_is_blocked(tmp_path):
    process = run_core_only(tmp_path, ["08"])

    assert process.returncode == 1
    assert "is blocked: the core must run without it" in process.stderr
