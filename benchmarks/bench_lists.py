"""The list benchmark against R's msm on the same simulated transitions, and on a large log file."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from basketlab import lists
from basketlab.lists.simulation import START
from harness import BASKETLAB, Measurement, Result, measure_call, measure_command

RATES = {"popular": lists.EXAMPLE_RATES["popular"]}
DAY_COUNT = 180
END = START + pd.Timedelta(days=DAY_COUNT)
ITEMS_PER_USER = 10
PILOT_USER_COUNT = 3000

# msm is initialised with its crude estimate, and timed on a sorted table that is already in memory.
MSM_SCRIPT = """
suppressMessages(library(msm))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1])
allowed <- rbind(c(0, 1, 1), c(1, 0, 1), c(0, 0, 0))
crude_seconds <- Inf
for (i in 1:3) crude_seconds <- min(crude_seconds, system.time(
  crude <- crudeinits.msm(state ~ day, subject, data = data, qmatrix = allowed))[["elapsed"]])
seconds <- system.time(fit <- msm(state ~ day, subject, data = data, qmatrix = crude,
  obstype = as.integer(arguments[2]), control = list(fnscale = nrow(data))))[["elapsed"]]
q <- qmatrix.msm(fit)
transitions <- cbind(c(1, 2, 1, 2), c(2, 1, 3, 3))
cat(sprintf("%.10g", c(seconds, crude_seconds, q$estimates[transitions], q$L[transitions], q$U[transitions])))
"""


def measure_lists() -> Iterator[Result]:
    for row_count, snapshot_days in ((100_000, None), (1_000_000, None), (100_000, 7)):
        yield from _compare_with_msm(row_count, snapshot_days)
    for event_count in (1_000_000, 10_000_000):
        yield measure_log_file(event_count)


def measure_log_file(event_count: int) -> Result:
    """Run `basketlab lists` on a CSV file of about `event_count` events, and check its estimates."""
    pilot = lists.simulate(users=PILOT_USER_COUNT, items=ITEMS_PER_USER, days=DAY_COUNT)
    user_count = round(1.01 * PILOT_USER_COUNT * event_count / len(pilot))
    log = lists.simulate(users=user_count, items=ITEMS_PER_USER, days=DAY_COUNT)
    data = f"{len(log):,} events"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        csv.write_csv(pa.Table.from_pandas(log), path, csv.WriteOptions(quoting_style="none"))
        del log
        run = measure_command(BASKETLAB, "lists", path, "--format", "json", repeats=2)
    for row in json.loads(run.output):
        expected = lists.true_deleted(lists.EXAMPLE_RATES[row["recommender"]], [row["days"]])
        np.testing.assert_allclose([row["p_deleted"], row["km_deleted"]], expected[0], atol=0.01)
    return Result("`lists`, from CSV, with jackknife intervals", data, run, interface="command line")


def _simulate_log(row_count: int, snapshot_days: float | None) -> pd.DataFrame:
    """Return a log with about `row_count` rows, excluding the first of each trajectory."""
    pilot = lists.simulate(RATES, PILOT_USER_COUNT, ITEMS_PER_USER, DAY_COUNT, every=snapshot_days)
    user_count = round(row_count / (len(pilot) / PILOT_USER_COUNT - ITEMS_PER_USER))
    return lists.simulate(RATES, user_count, ITEMS_PER_USER, DAY_COUNT, every=snapshot_days)


def _compare_with_msm(row_count: int, snapshot_days: float | None) -> Iterator[Result]:
    log = _simulate_log(row_count, snapshot_days)
    is_snapshots = snapshot_days is not None
    measurement = measure_call(
        lambda: lists.benchmark(log, end=END, snapshots=is_snapshots, intervals="textbook").rates, 5
    )
    task = "fit list rates with textbook intervals"
    data = f"{row_count:,} {'snapshots' if is_snapshots else 'transitions'}"
    if not _has_msm():
        yield Result(task, data, measurement, note="msm skipped: no Rscript with msm (conda-forge has r-msm)")
        return
    with tempfile.TemporaryDirectory() as directory:
        _build_msm_table(log, is_snapshots).to_csv(Path(directory, "msm.csv"), index=False)
        Path(directory, "fit.R").write_text(MSM_SCRIPT)
        run = measure_command("Rscript", "fit.R", "msm.csv", "1" if is_snapshots else "2", cwd=directory)
    seconds, crude_seconds, *expected = map(float, run.output.split())
    actual = measurement.output[["rate", "low", "high"]].T.to_numpy().ravel()
    np.testing.assert_allclose(actual, expected, rtol=5e-3)
    yield Result(task, data, measurement, {"msm()": Measurement(seconds)})
    if not is_snapshots:
        baselines = {"crudeinits.msm()": Measurement(crude_seconds)}
        yield Result(task, data, measurement, baselines, "crudeinits.msm() gives no intervals")


def _has_msm() -> bool:
    command = ["Rscript", "-e", "library(msm)"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def _build_msm_table(log: pd.DataFrame, is_snapshots: bool) -> pd.DataFrame:
    """Return `log` with integer subjects and states, and a censoring row unless `is_snapshots`."""
    table = pd.DataFrame(
        {
            "subject": log["user"].cat.codes.astype(int) * ITEMS_PER_USER + log["item"].cat.codes,
            "day": (log["time"] - START) / pd.Timedelta(days=1),
            "state": log["state"].cat.codes + 1,
        }
    )
    if not is_snapshots:
        last_rows = table.drop_duplicates("subject", keep="last")
        table = pd.concat([table, last_rows[last_rows["state"] < 3].assign(day=DAY_COUNT)])
    table = table.sort_values("subject", kind="stable")
    table["day"] += table.groupby("subject").cumcount() * 1e-9  # msm rejects two states at one time
    return table[table.duplicated("subject", keep=False)]


BENCHMARKS = (measure_lists,)
