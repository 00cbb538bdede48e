"""The interaction matrices that are the models' input."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from basketlab.data.arrays import Array, compute_offsets
from basketlab.data.baskets import Baskets
from basketlab.kernels.csr import CSRMatrix

_UNDATED_DAY_COUNT = 100  # the number of pseudo-days, with equal basket counts, for undated sales
# The minimum selling days and expected sales since an item's last sale for it to count as discontinued.
_MIN_DAYS_UNSOLD = 14
_MIN_EXPECTED_SALES = 10


class InteractionMatrices:
    """Matrices of `baskets`, computed on first use. Each anonymous basket is a customer row at the end.

    The built-in models of a sweep share one instance, and its `memoize` cache. With `ranking_only`,
    the models are discarded after ranking, so they may skip fitting purchase probabilities.
    """

    def __init__(self, baskets: Baskets, ranking_only: bool = False) -> None:
        self.baskets = baskets
        self.ranking_only = ranking_only
        self.memo: dict[str, tuple[object, Any]] = {}

    def memoize[T](self, name: str, key: object, compute: Callable[[], T]) -> T:
        """Return `compute()`, or the last result under `name` if its `key` is equal. Only one is kept."""
        entry = self.memo.get(name)
        if entry is None or entry[0] != key:
            entry = self.memo[name] = key, compute()
        return entry[1]

    def by_basket(self, values: Array | None = None) -> sparse.csr_array:
        """Return the basket-by-item matrix of each line's `values`, by default 1."""
        baskets = self.baskets
        values = np.ones(len(baskets.item), np.float32) if values is None else values
        indptr = baskets.indptr.astype(np.int32 if len(values) < 2**31 else np.int64)
        return sparse.csr_array((values, baskets.item, indptr), (len(baskets), len(baskets.items)))

    def sum_by_customer(self, values: Array | None = None, weights: Array | None = None) -> sparse.csr_array:
        """Return the sum of each customer's rows of `by_basket(values)`, times the baskets' `weights`."""
        shopper = self.baskets.get_shopper_indices()
        weights = np.ones(len(shopper), np.float32) if weights is None else weights
        shape = max(len(self.baskets.customers), shopper.max(initial=-1) + 1), len(shopper)
        membership = sparse.csc_array((weights, shopper, np.arange(len(shopper) + 1, dtype=np.int32)), shape)
        return membership.tocsr() @ self.by_basket(values)

    @cached_property
    def log_units(self) -> sparse.csr_array:
        """L = log(1 + units bought), customers by items."""
        units = self.sum_by_customer(self.baskets.units)
        return replace_data(units, np.log1p(units.data, dtype=np.float64))

    @cached_property
    def shares(self) -> sparse.csr_array:
        """M: L with rows that sum to 1."""
        return scale_matrix(self.log_units, rows=invert_totals(self.log_units.sum(axis=1)))

    @cached_property
    def shares_csr(self) -> CSRMatrix:
        """M, for the compiled routines."""
        return CSRMatrix.from_matrix(self.shares)

    @cached_property
    def popularity(self) -> Array:
        """Each item's column sum of L, divided by the sum of L."""
        totals = self.log_units.sum(axis=0)
        return totals / totals.sum()

    @cached_property
    def selling_day(self) -> Array:
        """Each basket's day, counted from 0 over the days that have a sale."""
        day = self.baskets.day
        if not self.baskets.dated:
            day = np.searchsorted(day, day) * _UNDATED_DAY_COUNT // len(day)
        return np.append(0, np.cumsum(np.diff(day) > 0))

    @cached_property
    def daily_counts(self) -> sparse.csr_array:
        """Selling days by items: the number of baskets that hold the item."""
        membership = CSRMatrix.from_one_hot(self.selling_day).to_scipy(self.selling_day[-1] + 1)
        return membership.T.tocsr() @ self.by_basket()

    @cached_property
    def discontinued_items(self) -> Array:
        """The indices of the items that have stopped selling, such as Easter eggs in July."""
        if not self.baskets.dated:
            return np.empty(0, np.int64)
        sold_items = np.flatnonzero(~self.baskets.is_unsold)
        counts = self.daily_counts.tocsc()[:, sold_items]
        first_day = counts.indices[counts.indptr[:-1]]
        last_day = counts.indices[counts.indptr[1:] - 1]
        day_count = counts.shape[0]
        baskets_before = compute_offsets(np.bincount(self.selling_day))
        exposure = baskets_before[last_day + 1] - baskets_before[first_day]
        # The smoothing term prevents a high rate from a few sales on one day.
        rate = counts.sum(axis=0) / (exposure + _MIN_DAYS_UNSOLD * len(self.baskets) / day_count)
        expected = rate * (len(self.baskets) - baskets_before[last_day + 1])
        return sold_items[(day_count - 1 - last_day >= _MIN_DAYS_UNSOLD) & (expected >= _MIN_EXPECTED_SALES)]


def invert_totals(totals: Array, power: float = 1) -> Array:
    """Return `totals ** -power`, with 1 for a total of 0, as when all of an item's sales were returned."""
    positive = np.where(totals > 0, totals, 1)
    return 1 / positive if power == 1 else positive**-power


def replace_data(matrix: sparse.csr_array, data: Array) -> sparse.csr_array:
    """Return a matrix with the sparsity pattern of `matrix` and the values `data`."""
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def scale_matrix(
    matrix: sparse.csr_array, rows: Array | None = None, columns: Array | None = None
) -> sparse.csr_array:
    """Return diag(`rows`) @ `matrix` @ diag(`columns`)."""
    data = matrix.data
    if rows is not None:
        data = data * np.repeat(rows, np.diff(matrix.indptr))
    if columns is not None:
        data = data * columns.take(matrix.indices)
    return replace_data(matrix, data)
