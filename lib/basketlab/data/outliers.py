"""Detecting a few times that are far from all the others, in sales and in list logs."""

import numpy as np

from basketlab.data.arrays import Array
from basketlab.errors import format_count, format_option, require

MIN_STRAY_GAP_DAYS = 90


def count_late_outliers(days: Array, min_gap_days: float) -> int:
    """Return the length of a short tail of the sorted `days` that follows a long gap, or 0."""
    tail_size = max(min(len(days) // 8, 10), len(days) // 50)
    gaps = np.diff(days)
    inner_gaps = gaps[tail_size : len(gaps) - tail_size]
    # A long gap exceeds five times the largest inner gap, or their sum. It also exceeds `min_gap_days`, and
    # up to 90 days if there are few distinct times.
    gap_limit = min(5 * inner_gaps.max(initial=0), inner_gaps.sum())
    threshold = max(gap_limit, min_gap_days, 90 / (1 + np.count_nonzero(inner_gaps)))
    is_long = gaps[len(gaps) - tail_size :] > threshold
    return tail_size - int(np.argmax(is_long)) if is_long.any() else 0


def find_stray_times(
    times: Array, include_late: bool = True, min_gap_days: int = MIN_STRAY_GAP_DAYS
) -> Array:
    """Return a mask of the datetime64 `times` that are early outliers or, with `include_late`, late ones."""
    days = (times - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    ordered = np.sort(days)
    early_count = count_late_outliers(-ordered[::-1], min_gap_days)
    late_count = count_late_outliers(ordered, min_gap_days) if include_late else 0
    return (days < ordered[early_count]) | (days > ordered[-1 - late_count]) if len(days) else days > 0


def require_stray_choice(stray_dates: str | None, location: str, stray: Array, others: Array) -> None:
    """Raise InputError about the `stray` times, the first at `location`, unless `stray_dates` is set."""
    first, start, end = (time.astype("datetime64[D]") for time in (stray[0], others.min(), others.max()))
    drop, keep = (format_option("stray_dates", choice) for choice in ("drop", "keep"))
    problem = f"{location} is dated {first}, far from the other dates, {start} to {end}"
    remedy = f"Give {drop} if that is a mistake, or {keep} if it is right."
    require(stray_dates, f"{problem}: {format_count(len(stray), 'such row')} in all. {remedy}")
