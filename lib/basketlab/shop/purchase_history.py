"""Each customer's purchases before a query's day, and whether an item is due for repurchase."""

from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array, compute_offsets, concatenate_ranges
from basketlab.data.baskets import Baskets
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.queries import LATEST_DAY, Queries

RECENT_BASKET_COUNT = 5
_DUE_INTERVAL_FRACTION = 0.9  # the fraction of its minimum interval after which a regular purchase is due


def resolve_query_days(baskets: Baskets, queries: Queries) -> Array:
    """Return the day of each of `queries`, with LATEST_DAY replaced by the day after `baskets` end."""
    return np.where(queries.day == LATEST_DAY, baskets.day[-1] + 1, queries.day)


def has_sales(baskets: Baskets, customers: Array) -> Array:
    """Return whether each index in `customers` has a basket in `baskets`; False for an unknown one, -1."""
    indptr = baskets.visits[0]
    return (customers >= 0) & (indptr[customers + 1] > indptr[customers])


def find_customers_with_sales(baskets: Baskets) -> Array:
    """Return the indices of the customers in `baskets`, except those whose sales were all reversed.

    `extend` preserves indices, so `baskets.customers` keeps an id whose sales were cancelled or returned.
    """
    return np.flatnonzero(np.diff(baskets.visits[0])).astype(np.int32)


class PurchaseStatistics(NamedTuple):
    """One entry per (query, item) pair, computed from the baskets before the query's day."""

    basket_count: Array  # the number of the customer's baskets
    purchase_count: Array  # the number of the customer's baskets that contain the item
    recent_count: Array  # the number of the last RECENT_BASKET_COUNT baskets that contain the item
    days_since_last: Array  # the days since the item's last purchase; 0 if it was never bought
    # The days between purchases. Both are 0 unless the purchases are regular: on three or more days, with
    # the maximum interval at most twice the minimum.
    min_interval: Array
    max_interval: Array


class PurchaseHistory:
    """An index of the lines of `baskets` for the customers of `queries`, by customer, item and time."""

    def __init__(self, baskets: Baskets, queries: Queries) -> None:
        self._item_count = len(baskets.items)
        self._query_day = resolve_query_days(baskets, queries)
        # A "row" is an index among the distinct customers of the queries.
        customers, self._query_row = np.unique(queries.customer, return_inverse=True)
        indptr, indices = baskets.visits
        visit_counts = np.where(customers >= 0, indptr[customers + 1] - indptr[customers], 0)
        visit_offsets = compute_offsets(visit_counts)
        visit_basket = indices[concatenate_ranges(indptr[customers], visit_counts)]
        visit_row = np.repeat(np.arange(len(customers)), visit_counts)
        visit_keys = visit_row * len(baskets) + visit_basket
        query_keys = self._query_row * len(baskets) + np.searchsorted(baskets.day, self._query_day)
        self._basket_counts = np.searchsorted(visit_keys, query_keys) - visit_offsets[self._query_row]

        # A line's key encodes its row, its item and the customer's visit number.
        self._stride = visit_counts.max(initial=0) + 1
        sizes = baskets.sizes[visit_basket]
        line_visit = np.repeat(np.arange(len(visit_basket)), sizes)
        line_row = visit_row[line_visit]
        line_item = baskets.item[concatenate_ranges(baskets.indptr[visit_basket], sizes)]
        keys = (line_row * self._item_count + line_item) * self._stride + line_visit - visit_offsets[line_row]
        order = np.argsort(keys)
        self._keys = keys[order]
        self._line_day = baskets.day[visit_basket][line_visit[order]]

    def build_item_matrix(self, due_within: int | None = None) -> CSRMatrix:
        """Return the binary query-by-item matrix of the purchases before each query's day.

        If `due_within` is given, omit the regular purchases that are not due within `due_within` days.
        """
        pairs = np.unique(self._keys // self._stride)
        start = np.searchsorted(pairs, self._query_row * self._item_count)
        sizes = np.searchsorted(pairs, (self._query_row + 1) * self._item_count) - start
        query = np.repeat(np.arange(len(sizes)), sizes)
        item = pairs[concatenate_ranges(start, sizes)] % self._item_count
        statistics = self.compute_statistics(query, item)
        mask = statistics.purchase_count > 0
        if due_within is not None:
            elapsed_days = statistics.days_since_last + due_within - 1
            mask &= elapsed_days >= _DUE_INTERVAL_FRACTION * statistics.min_interval
        indptr = compute_offsets(np.bincount(query[mask], minlength=len(sizes)))
        return CSRMatrix(indptr, item[mask].astype(np.uint32), np.ones(indptr[-1], np.float32))

    def compute_statistics(self, query: Array, item: Array) -> PurchaseStatistics:
        """Return the statistics of each pair of indices (`query[i]`, `item[i]`)."""
        basket_count = self._basket_counts[query]
        base_key = (self._query_row[query] * self._item_count + item) * self._stride
        start = np.searchsorted(self._keys, base_key)
        recent_start = np.searchsorted(self._keys, base_key + (basket_count - RECENT_BASKET_COUNT).clip(0))
        stop = np.searchsorted(self._keys, base_key + basket_count)
        count = stop - start
        days_since_last = np.zeros(len(query), np.int64)
        days_since_last[count > 0] = self._query_day[query[count > 0]] - self._line_day[stop[count > 0] - 1]

        repeat_count = np.maximum(count - 1, 0)
        lines = concatenate_ranges(start + 1, repeat_count)
        intervals = self._line_day[lines] - self._line_day[lines - 1]
        pair = np.repeat(np.arange(len(query)), repeat_count)[intervals > 0]
        intervals = intervals[intervals > 0]
        minimum = np.full(len(query), 2**31)
        maximum = np.zeros(len(query), np.int64)
        np.minimum.at(minimum, pair, intervals)
        np.maximum.at(maximum, pair, intervals)
        is_regular = (np.bincount(pair, minlength=len(query)) >= 2) & (maximum <= 2 * minimum)
        recent_count = stop - recent_start
        return PurchaseStatistics(
            basket_count, count, recent_count, days_since_last, minimum * is_regular, maximum * is_regular
        )
