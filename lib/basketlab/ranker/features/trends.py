"""Point-in-time features from each item's sales and prices before a cutoff day."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from scipy import sparse

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.threads import THREAD_COUNT, run_in_threads
from basketlab.models.interactions import InteractionMatrices

DAILY_DECAYS = np.array([[0.997], [0.975], [0.88], [0.6], [0.1]])
_YEAR, _MONTH, _WEEK, _SHORT_TERM, _YESTERDAY = range(
    len(DAILY_DECAYS)
)  # the rows of DAILY_DECAYS, named by approximate time scale
SHARE_PSEUDO_COUNT = 300  # the number of lines that smooths a share towards the next longer time scale's
WEEKDAY_PSEUDO_COUNT = 20
MAX_QUERIES_PER_BATCH = 512
MAX_SCORES_PER_BATCH = 4_000_000  # the maximum of query count * item count
MAX_CACHE_SIZE = 3_000_000  # the maximum of cached day count * item count


class TrendSnapshot(NamedTuple):
    """The trend features of all items at the cutoffs of a batch of queries."""

    by_day: dict[str, Array]  # [day, item], except `weekday_lift`: [day, weekday, item]
    day_index: Array  # each query's row in the arrays of `by_day`

    def get_features(self, items: Array, weekday: Array) -> dict[str, Array]:
        """Return the features of `items[query, candidate]`, for queries on `weekday[query]`."""
        item_count = self.by_day["long_term_share"].shape[1]
        index = self.day_index[:, None] * item_count + items
        weekday_index = (7 * self.day_index + weekday)[:, None] * item_count + items
        return {
            name: values.take(weekday_index if values.ndim == 3 else index)
            for name, values in self.by_day.items()
        }


class _RunningTotals:
    """Per-item totals over the first `day_count` selling days."""

    def __init__(self, item_count: int) -> None:
        self.day_count = 0
        # [total, decay, item]: the decayed totals of weighted lines, unweighted lines, priced lines and log
        # prices.
        self.decayed = np.zeros((4, len(DAILY_DECAYS), item_count))
        self.lines_by_weekday = np.zeros((7, item_count), np.float32)
        self.days_on_sale, self.days_unsold = np.zeros((2, item_count))
        self.share_at_last_sale, self.lines_since_sale = np.zeros((2, item_count))

    def add_day(self, sums: Array, weekday: int) -> None:
        self.day_count += 1
        self.lines_by_weekday[weekday] += sums[0]
        self.decayed *= DAILY_DECAYS
        self.decayed += sums[:, None]
        is_sold = sums[0] > 0
        month = self.decayed[0, _MONTH]
        self.days_on_sale += self.decayed[0, _YEAR] > 0
        self.share_at_last_sale[is_sold] = month[is_sold] / month.sum()
        self.lines_since_sale += sums[0].sum()
        self.days_unsold += 1
        self.lines_since_sale[is_sold] = self.days_unsold[is_sold] = 0


def _compute_trend_features(totals: _RunningTotals, use_recency: bool) -> dict[str, Array]:
    lines, unweighted_lines, priced_lines, log_prices = totals.decayed
    shares = [(lines[_YEAR] + 0.5) / (lines[_YEAR].sum() + 0.5 * np.count_nonzero(lines[_YEAR]) + 1)]
    for counts in lines[_MONTH:]:
        shares.append(_smooth_shares(counts, shares[-1]))
    long_term, month, week, short_term, yesterday = shares
    month_log_price = log_prices[_MONTH] / np.maximum(priced_lines[_MONTH], 1e-9)
    price_change = ((log_prices - priced_lines * month_log_price) / (priced_lines + 0.5)).round(6)
    missed_sales = totals.share_at_last_sale * totals.lines_since_sale * use_recency
    observed = totals.lines_by_weekday
    expected = observed.sum(axis=1, keepdims=True) / (observed.sum() + 1) * observed.sum(axis=0)
    features = {
        # The item's share of the lines of about a year, and of recent lines.
        "long_term_share": long_term,
        "recent_share": 0.2 * month + 0.3 * week + 0.5 * short_term if use_recency else long_term,
        # The ratios of the item's shares at two time scales.
        "trend_month": month / long_term,
        "trend_week": week / month,
        "trend_days": short_term / month,
        "trend_yesterday": yesterday / month,
        "trend_acceleration": yesterday / week,
        # The item's unweighted / weighted short-term share: above 1 if the item sells in large baskets.
        "trend_basket_size": _smooth_shares(unweighted_lines[_SHORT_TERM], week) / short_term,
        # The item's observed / expected sales on the query's weekday.
        "weekday_lift": (observed + WEEKDAY_PSEUDO_COUNT) / (expected + WEEKDAY_PSEUDO_COUNT),
        # The item's expected sales since its last sale: `share_at_last_sale` * `lines_since_sale`.
        "missed_sales": missed_sales,
        # 1 for an item that is selling, 0.5 at `missed_sales` = 6 and `days_unsold` = 4, 0.01 at 60 and 40.
        # The slow decline prevents a short stock-out from being treated as a discontinuation.
        "availability": 1 / (1 + np.minimum(missed_sales / 6, totals.days_unsold / 4) ** 2),
        # The selling days since the item's first sale / all selling days.
        "days_on_sale": totals.days_on_sale / (totals.day_count + 1),
        # The item's mean log price over the last few days, and yesterday, minus the monthly mean.
        "price_change": price_change[_SHORT_TERM],
        "price_change_yesterday": price_change[_YESTERDAY],
    }
    return {name: values.astype(np.float32) for name, values in features.items()}


def _smooth_shares(counts: Array, prior: Array) -> Array:
    return (counts + SHARE_PSEUDO_COUNT * prior) / (counts.sum() + SHARE_PSEUDO_COUNT)


class TrendStore:
    """Exponential moving averages of each item's share and price in `purchases`, cached by day.

    A line has weight sqrt(8 / basket size), which limits the influence of bulk orders. Without `use_recency`
    the recent share equals the long-term share. Without dates, the baskets in `basket_mask` (by default all)
    form one day that precedes every query.
    """

    def __init__(
        self, purchases: InteractionMatrices, use_recency: bool, basket_mask: Array | None = None
    ) -> None:
        baskets = purchases.baskets
        self.use_recency = use_recency
        self.dated = baskets.dated
        self.item_count = len(baskets.items)
        self.days, day_index = np.unique(baskets.day * baskets.dated, return_inverse=True)
        if basket_mask is not None:
            day_index = np.where(basket_mask, day_index, -1)
        by_day = CSRMatrix.from_one_hot(day_index).to_scipy(len(self.days)).T.tocsr()
        weights = np.repeat(np.sqrt(8 / baskets.sizes), baskets.sizes)
        has_price = np.zeros(len(weights), bool)
        log_price = np.zeros(len(weights))
        if baskets.revenue is not None:
            has_price = baskets.revenue > 0
            np.log(baskets.revenue / baskets.units, out=log_price, where=has_price, dtype=float)
        sums = [
            by_day @ purchases.by_basket(values) for values in (weights, None, 1.0 * has_price, log_price)
        ]
        self._daily_sums = sparse.hstack(sums, "csr")
        self._totals = _RunningTotals(self.item_count)
        self._cache: dict[int, dict[str, Array]] = {}

    def get_snapshot(self, cutoff: Array) -> TrendSnapshot:
        """Return the features from the sales before each day in `cutoff`."""
        day_counts = np.searchsorted(self.days, cutoff) if self.dated else np.ones(len(cutoff), int)
        distinct, day_index = np.unique(day_counts, return_inverse=True)
        days = [self._get_features(day_count) for day_count in distinct.tolist()]
        if len(days) == 1:  # the common case, which needs no copy
            return TrendSnapshot({name: values[None] for name, values in days[0].items()}, day_index)
        return TrendSnapshot({name: np.stack([day[name] for day in days]) for name in days[0]}, day_index)

    def map_batches[T](self, cutoff: Array, function: Callable[[TrendSnapshot, Array], T]) -> list[T]:
        """Return `function(snapshot, indices)` for batches of queries sorted by `cutoff`, in threads."""
        order = np.argsort(cutoff, kind="stable")
        size = min(MAX_QUERIES_PER_BATCH, MAX_SCORES_PER_BATCH // self.item_count + 1)
        batches = [order[start : start + size] for start in range(0, len(order), size)]
        results = []
        for start in range(0, len(batches), 8 * THREAD_COUNT):  # bounds the number of snapshots in memory
            chunk = batches[start : start + 8 * THREAD_COUNT]
            results += run_in_threads(
                function, [(self.get_snapshot(cutoff[batch]), batch) for batch in chunk]
            )
        return results

    def _get_features(self, day_count: int) -> dict[str, Array]:
        if (features := self._cache.get(day_count)) is None:
            totals = self._totals
            # The totals are copied, because another thread may be reading them.
            totals = deepcopy(totals) if totals.day_count <= day_count else _RunningTotals(self.item_count)
            for day in range(totals.day_count, day_count):
                totals.add_day(self._daily_sums[day : day + 1].toarray().reshape(4, -1), self.days[day] % 7)
            if len(self._cache) * self.item_count > MAX_CACHE_SIZE:
                self._cache.popitem()  # evict the newest entry, because training scans the days cyclically
            self._totals = totals
            self._cache[day_count] = features = _compute_trend_features(totals, self.use_recency)
        return features
