"""The inputs and the output of ranking, in a model's item and customer indices."""

from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array, compute_offsets, concatenate_ranges, remap_indices
from basketlab.data.baskets import Baskets
from basketlab.kernels.csr import EMPTY_MATRIX, CSRMatrix

LATEST_DAY = np.iinfo(np.int64).max  # the sentinel for the day after the model's last sale


class Queries(NamedTuple):
    """Query q is for `customer[q]` (-1: unknown) on `day[q]`, with the cart `item[indptr[q]:indptr[q+1]]`."""

    customer: Array  # int32
    day: Array  # int64
    indptr: Array  # int64
    item: Array  # int32

    @classmethod
    def from_baskets(cls, carts: Baskets, train: Baskets) -> Queries:
        """Return one query for each basket of `carts`, in the indices of `train`, without unknown items."""
        item = remap_indices(carts.item, carts.items, train.items)
        customer = remap_indices(carts.customer, carts.customers, train.customers)
        day = carts.day if carts.dated == train.dated else np.full(len(carts), LATEST_DAY)
        return cls(customer, day.astype(np.int64), carts.indptr, item).filter_cart_items(item >= 0)

    @classmethod
    def from_customers(cls, customer: Array, day: Array | int = LATEST_DAY) -> Queries:
        """Return one query with an empty cart for each index in `customer`, on `day`."""
        days = np.full(len(customer), day, np.int64)
        return cls(customer, days, np.zeros(len(customer) + 1, np.int64), np.empty(0, np.int32))

    @classmethod
    def from_cart(cls, customer: int, items: Array, day: int = LATEST_DAY) -> Queries:
        """Return one query for the index `customer` on `day`, with the distinct known indices in `items`."""
        cart = np.unique(items[items >= 0]).astype(np.int32)
        return cls(np.array([customer], np.int32), np.array([day], np.int64), np.array([0, len(cart)]), cart)

    @property
    def size(self) -> int:
        """The number of queries."""
        return len(self.customer)

    @property
    def carts(self) -> CSRMatrix:
        """The binary query-by-item matrix."""
        return CSRMatrix(self.indptr, self.item.view(np.uint32), np.ones(len(self.item), np.float32))

    def take(self, indices: Array) -> Queries:
        """Return the queries at `indices`."""
        sizes = self.indptr[indices + 1] - self.indptr[indices]
        items = self.item[concatenate_ranges(self.indptr[indices], sizes)]
        return Queries(self.customer[indices], self.day[indices], compute_offsets(sizes), items)

    def filter_cart_items(self, mask: Array) -> Queries:
        """Return the queries with only the entries of `item` where `mask` is true."""
        return self._replace(indptr=compute_offsets(mask)[self.indptr], item=self.item[mask])


class HoldoutMasks(NamedTuple):
    """Query q is ranked once for each row of `hidden[indptr[q]:indptr[q + 1]]`, without those cart items."""

    indptr: Array  # int64
    hidden: Array  # int32, three items per mask, padded with -1
    depth: Array  # int8; if not 0, the caller only tests whether a hidden item is in the top `depth`

    @classmethod
    def from_indptr(cls, indptr: Array) -> HoldoutMasks:
        """Return masks that hide nothing, grouped into queries by `indptr`."""
        return cls(indptr, np.full((indptr[-1], 3), -1, np.int32), np.zeros(indptr[-1], np.int8))

    @classmethod
    def create_empty(cls, query_count: int) -> HoldoutMasks:
        """Return one mask that hides nothing for each of `query_count` queries."""
        return cls.from_indptr(np.arange(query_count + 1))

    def apply(self, queries: Queries) -> Queries:
        """Return one of `queries` for each mask, without the mask's hidden items."""
        repeated = queries.take(np.repeat(np.arange(queries.size), np.diff(self.indptr)))
        hidden = np.repeat(self.hidden, np.diff(repeated.indptr), axis=0)
        return repeated.filter_cart_items((hidden != repeated.item[:, None]).all(axis=1))


class CandidateFilter(NamedTuple):
    """The items that each list may hold.

    List i may hold item j if `item_values[j] <= limit[i]`, row i of `blocked` lacks j, and row i of `only`
    has j. An empty field imposes no condition. The rows of `only` are sorted.
    """

    item_values: Array = np.empty(0)
    limit: Array = np.empty(0)
    blocked: CSRMatrix = EMPTY_MATRIX
    only: CSRMatrix = EMPTY_MATRIX
    include_discontinued: bool = False

    def take(self, indices: Array) -> CandidateFilter:
        """Return the filter for the lists at `indices`."""
        return self._replace(
            limit=self.limit[indices] if len(self.limit) else self.limit,
            blocked=self.blocked.take(indices) if len(self.blocked.indptr) > 1 else EMPTY_MATRIX,
            only=self.only.take(indices) if len(self.only.indptr) > 1 else EMPTY_MATRIX,
        )


NO_FILTER = CandidateFilter()


class Ranking(NamedTuple):
    """One list of items per row, in descending order of `score` and padded with -1."""

    item: Array  # int32
    score: Array  # float64

    @classmethod
    def create_empty(cls, list_count: int, n: int) -> Ranking:
        """Return `list_count` empty lists of length `n`."""
        return cls(np.full((list_count, n), -1, np.int32), np.zeros((list_count, n)))
