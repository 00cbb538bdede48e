"""Corrections for files in descending order, overlapping files, and outlier timestamps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.outliers import count_late_outliers, find_stray_times, require_stray_choice
from basketlab.errors import require_choice
from basketlab.lists.loading import Time, parse_end
from basketlab.lists.log import MICROSECONDS_PER_DAY, Log
from basketlab.lists.trajectories import DUPLICATE_REASON, build_trajectories


class ObservationEnd(NamedTuple):
    """The censoring `time`, in the units of `Log.time`, and its `reason` as a clause for the notes."""

    time: int
    reason: str = ""


def clean_log(log: Log, snapshots: bool = False) -> Log:
    """Return `log` with descending files reversed and their overlap removed. `snapshots`: see `benchmark`."""
    if not len(log.time) or not log.columns:  # the app's database is ordered by its sequence numbers
        return log
    file_rows = np.split(np.arange(len(log.time)), np.flatnonzero(np.diff(log.file_index)) + 1)
    is_descending = [_is_descending(log, rows, snapshots) for rows in file_rows]
    if is_descending == [False]:
        return log
    file_rows = [rows[::-1] if flag else rows for rows, flag in zip(file_rows, is_descending, strict=True)]
    file_rows.sort(key=lambda rows: (log.time[rows].min(), log.time[rows].max()))
    log = replace(log.take(np.concatenate(file_rows)), reversed_file_count=sum(is_descending))
    return _remove_overlap(log) if len(file_rows) > 1 else log


def drop_early_outliers(log: Log, stray_dates: str | None) -> Log:
    """Return `log` without a few rows dated long before the others, if `stray_dates` is "drop".

    Such rows would add years of exposure, so they raise InputError if `stray_dates` is None.
    """
    require_choice("`stray_dates`", stray_dates or "drop", ["drop", "keep"])
    times = log.time.astype("datetime64[us]")
    if stray_dates == "keep" or not log.columns or not (is_stray := find_stray_times(times, False)).any():
        return log
    require_stray_choice(stray_dates, "A row of the log", times[is_stray], times[~is_stray])
    set_aside = log.set_aside | {"stray date": int(is_stray.sum())}
    return replace(log.take(np.flatnonzero(~is_stray)), set_aside=set_aside)


def _is_descending(log: Log, rows: Array, snapshots: bool) -> bool:
    """Return whether a file's `rows` with equal times are in reverse order.

    Decreasing times are not sufficient: a stable sort by date keeps the order within a day. So both orders
    are tried. The incorrect order gives invalid rows, such as a deletion before the item's first `to_buy`.
    """
    differences = np.diff(log.time[rows])
    increase_count = (differences > 0).sum()
    decrease_count = (differences < 0).sum()
    if increase_count and not decrease_count:
        return False
    end = int(log.time[rows].max())
    forward_errors, reverse_errors = (
        sum(build_trajectories(log.take(order), end, snapshots, adaptive=True).set_aside.values())
        for order in (rows, rows[::-1])
    )
    if decrease_count > increase_count:
        return reverse_errors <= forward_errors
    return 2 * reverse_errors < forward_errors


def _remove_overlap(log: Log) -> Log:
    """Return the multiset union of the files: with dates only, equal rows in one file are distinct events."""
    rows = pd.DataFrame(dict(enumerate([log.time, log.state, log.recommender.codes, *log.keys])))
    rows["occurrence"] = rows.groupby([*rows.columns, log.file_index], sort=False).cumcount()
    is_duplicate = rows.duplicated().to_numpy()
    if not is_duplicate.any():
        return log
    set_aside = log.set_aside | {DUPLICATE_REASON: int(is_duplicate.sum())}
    return replace(log.take(np.flatnonzero(~is_duplicate)), set_aside=set_aside)


def find_observation_end(log: Log, end: Time | None = None, date_format: str | None = None) -> ObservationEnd:
    """Return `end` in `date_format`, else `log.observed_until`, else the last time that is no outlier."""
    if end is not None:
        return ObservationEnd(parse_end(end, date_format).value // 1000)
    if log.observed_until is not None:
        return ObservationEnd(log.observed_until, ", when the app last ran")
    if not len(log.time):
        return ObservationEnd(0)
    time = np.sort(log.time)
    # If such a tail set the end of observation, every other item would count as surviving the gap.
    if not (outlier_count := count_late_outliers(time / MICROSECONDS_PER_DAY, min_gap_days=7)):
        return ObservationEnd(int(time[-1]), ", the log's last time; `end` gives another")
    last_time = int(time[-outlier_count - 1])
    gap_days = (time[-outlier_count] - last_time) / MICROSECONDS_PER_DAY
    rows = "1 row" if outlier_count == 1 else f"{outlier_count:,} rows"
    reason = f", leaving out {rows} dated after a silence of {gap_days:,.0f} days; `end` gives another end"
    return ObservationEnd(last_time, reason)
