"""Daily basket counts, which give a period's effective length: its baskets / the baseline baskets per day.

The length is measured in training and forecast at inference. So a closure or a spike in the training data
does not bias the probabilities, and they scale with the shop's growth.
"""

from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array, compute_offsets
from basketlab.data.baskets import Baskets

TIME_CONSTANT_DAYS = 60  # the age at which a purchase has weight 1/e
BASELINE_WEEKS = 5
# The baskets added per day, so that low counts give an effective length near the calendar length.
DAILY_PSEUDO_COUNT = 4


class Traffic(NamedTuple):
    """Basket counts, with one row for each day since `first_day`."""

    first_day: int
    cumulative_count: Array  # the number of baskets before the row's day
    baseline: Array  # [row, 7]: the expected basket counts on the row's day and the next six
    decayed_count: Array  # the number of baskets before the row's day, with exponential decay

    @classmethod
    def from_baskets(cls, baskets: Baskets) -> Traffic:
        """Return the counts of `baskets`. A weekday's baseline is its trimmed mean over BASELINE_WEEKS."""
        daily = np.bincount((baskets.day - baskets.day[0]) * baskets.dated).astype(float)
        padded = np.append(np.full(7 * BASELINE_WEEKS, np.nan), daily)
        weeks = np.sort([padded[7 * k : 7 * k + len(daily)] for k in range(1, BASELINE_WEEKS + 1)], axis=0)
        means = np.where(np.isnan(weeks[-1]), np.nanmean(weeks, axis=0), weeks[1:-1].mean(axis=0))
        baseline = np.lib.stride_tricks.sliding_window_view(np.append(np.full(7, daily[0]), means), 7)
        kernel = np.append(0, np.exp(-np.arange(1, 8 * TIME_CONSTANT_DAYS) / TIME_CONSTANT_DAYS))
        decayed_count = np.convolve(daily, kernel)[: len(daily) + 1]
        return cls(int(baskets.day[0]), compute_offsets(daily.astype(int)), baseline.copy(), decayed_count)

    def compute_exposure_days(self, cutoff: Array) -> Array:
        """Return the decayed basket count before each day in `cutoff`, in baseline days."""
        rows = self._get_rows(cutoff)
        return self.decayed_count[rows] / (self.baseline[rows].mean(axis=1) + 0.1)

    def measure_length(self, cutoff: Array, day: Array, days: Array) -> Array:
        """Return the effective length of past periods of `days` from `day`, by the baseline at `cutoff`."""
        count = self.cumulative_count[self._get_rows(day + days)] - self.cumulative_count[self._get_rows(day)]
        return _compute_length(count, days, self.baseline[self._get_rows(cutoff)])

    def forecast_length(self, cutoff: Array, day: Array, days: int) -> Array:
        """Return the effective length of periods of `days` from `day`, forecast from before `cutoff`.

        The baseline is scaled by any increase in the last 14 days. A decrease is ignored, because it is more
        often a holiday or missing data than a trend.
        """
        baseline = self.baseline[self._get_rows(cutoff)]
        weekday_offset = (np.arange(7) - (day - cutoff)[:, None]) % 7
        occurrences = days // 7 + (weekday_offset < days % 7)
        observed = np.diff(self.cumulative_count[self._get_rows(cutoff[:, None] + np.arange(-14, 1))])
        expected = np.tile(baseline, 2)
        ratio = (observed + DAILY_PSEUDO_COUNT) / (expected + DAILY_PSEUDO_COUNT)
        # The shop is closed on that weekday.
        ratio[(expected == 0) & expected.any(axis=1, keepdims=True)] = np.nan
        growth = np.maximum(np.nanmedian(ratio, axis=1), 1)  # the median is robust to a short spike
        return _compute_length(growth * (occurrences * baseline).sum(axis=1), days, baseline)

    def _get_rows(self, day: Array) -> Array:
        return np.clip(day - self.first_day, 0, len(self.cumulative_count) - 1)


def _compute_length(basket_count: Array, days: Array | int, baseline: Array) -> Array:
    return (basket_count + days * DAILY_PSEUDO_COUNT) / (baseline.mean(axis=1) + DAILY_PSEUDO_COUNT)
