"""The data structures from which features are computed."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array, compute_offsets, concatenate_ranges
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.queries import Queries
from basketlab.kernels.threads import jit_no_alloc
from basketlab.models.interactions import InteractionMatrices
from basketlab.ranker.associations import Associations
from basketlab.ranker.features.traffic import Traffic
from basketlab.ranker.features.trends import TrendSnapshot

Features = dict[str, Array]  # feature name -> an array that broadcasts to [query, candidate]

MAX_HISTORY_BASKETS = 200
MAX_CART_SIZE = 128
MISSING_RECENCY = 9999.0  # the sentinel for the days or baskets since an event that has not occurred


# The compiled loops take small tuples (Lines, Histories), because each array argument adds compile time.
class Lines(NamedTuple):
    """Basket b is from `day[b]`, and contains `item[indptr[b]:indptr[b + 1]]`."""

    day: Array
    indptr: Array
    item: Array
    units: Array


class Histories(NamedTuple):
    """The history of query q is `basket[start[q]:stop[q]]`, newest first."""

    start: Array
    stop: Array
    basket: Array


class FeatureInputs(NamedTuple):
    """The indexed training data, and the associations learned from it."""

    lines: Lines
    item_baskets: CSRMatrix  # an inverted index: each item's baskets, oldest first
    visits: Array  # basket indices by customer, newest first
    visit_keys: Array  # the sort keys of `visits`: customer * basket count + the number of later baskets
    segments: Array  # see `assign_segments`
    category: Array  # see `encode_categories`
    ease_index: Array  # each item's row and column in the EASE matrices, or -1
    category_share: Array  # each category's share of all lines
    id_rank: Array  # each item's rank in id order
    log_share: Array  # the log of each item's share of all lines
    dated: bool
    traffic: Traffic
    associations: Associations

    @classmethod
    def from_purchases(
        cls, purchases: InteractionMatrices, associations: Associations, segments: Array, category: Array
    ) -> FeatureInputs:
        """Return the indexed `purchases` with `segments`, `category`, and `associations` padded to match."""
        baskets = purchases.baskets
        ease_index = np.full(len(baskets.items), -1, np.int32)
        ease_index[associations.ease_items] = np.arange(len(associations.ease_items))
        associations = associations.pad_items(len(baskets.items))
        category_share = np.bincount(category.ravel(), np.repeat(associations.share, category.shape[1]))
        keys = baskets.customer * np.int64(len(baskets)) + np.arange(len(baskets))[::-1]
        visits = np.argsort(keys)
        return cls(
            lines=Lines(baskets.day, baskets.indptr, baskets.item.view(np.uint32), baskets.units),
            item_baskets=CSRMatrix.from_matrix(purchases.by_basket().T),
            visits=visits,
            visit_keys=keys[visits],
            segments=segments,
            category=category,
            ease_index=ease_index,
            category_share=category_share.astype(np.float32),
            id_rank=np.argsort(baskets.items.argsort()).astype(np.float32),
            log_share=np.log(associations.share),
            dated=baskets.dated,
            traffic=Traffic.from_baskets(baskets),
            associations=associations,
        )

    def count_baskets_before(self, cutoff: Array) -> Array:
        """Return the number of baskets before each day in `cutoff`."""
        return np.searchsorted(self.lines.day, cutoff)

    def get_histories(self, customer: Array, cutoff: Array) -> Histories:
        """Return the last MAX_HISTORY_BASKETS of each `customer` before the day `cutoff`; none for -1."""
        end_key = (customer + 1) * np.int64(len(self.visits))
        start, end = np.searchsorted(self.visit_keys, [end_key - self.count_baskets_before(cutoff), end_key])
        stop = np.where(customer >= 0, np.minimum(end, start + MAX_HISTORY_BASKETS), start)
        return Histories(start, stop, self.visits)


class CartLines(NamedTuple):
    """The cart lines of a batch, sorted by item and cutoff so that per-item results can be reused."""

    item: Array
    query: Array
    candidates: Array  # [query, candidate], padded with item 0: unsigned indices are faster in numba


@dataclass(frozen=True)
class Batch:
    """Queries with their candidate items."""

    inputs: FeatureInputs
    snapshot: TrendSnapshot
    queries: Queries  # the queries, with carts subsampled to MAX_CART_SIZE
    cutoff: Array  # the first day whose sales each query must not read
    days: Array  # each query's effective period length (see traffic.py); 0 for a single-basket task
    item: Array  # [query, candidate]: item indices, padded with -1
    blend: Array  # [query, candidate]: the first stage's score

    @classmethod
    def from_blend(
        cls,
        inputs: FeatureInputs,
        snapshot: TrendSnapshot,
        queries: Queries,
        cutoff: Array,
        days: Array,
        blend: Array,
        item: Array,
    ) -> Batch:
        """Return a batch of the candidates `item`, where `blend` is [query, item] over all items."""
        item = np.ascontiguousarray(item, np.int32)
        candidate_blend = np.take_along_axis(blend, item, axis=1) * (item >= 0)
        return cls(inputs, snapshot, subsample_carts(queries), cutoff, days, item, candidate_blend)

    def take(self, rows: Array, columns: Array | None = None) -> Batch:
        """Return the queries at `rows`, with the candidates at `columns[row]`, by default all."""
        index = rows if columns is None else (rows[:, None], columns)
        item, blend = (np.ascontiguousarray(values[index]) for values in (self.item, self.blend))
        snapshot = self.snapshot._replace(day_index=self.snapshot.day_index[rows])
        queries = self.queries.take(rows)
        return Batch(self.inputs, snapshot, queries, self.cutoff[rows], self.days[rows], item, blend)

    @cached_property
    def trend(self) -> Features:
        """The candidates' trend features."""
        return self.snapshot.get_features(self.item, self.queries.day % 7)

    @cached_property
    def histories(self) -> Histories:
        """Each query's history before its cutoff."""
        return self.inputs.get_histories(self.queries.customer, self.cutoff)

    @cached_property
    def cart_lines(self) -> CartLines:
        """The lines of all the carts."""
        item = self.queries.item
        query = np.repeat(np.arange(self.queries.size), np.diff(self.queries.indptr))
        order = np.lexsort((self.cutoff[query], item))
        return CartLines(item[order], query[order], np.maximum(self.item, 0).view(np.uint32))


def mask_carts(queries: Queries, indices: Array, hidden: Array) -> Queries:
    """Return the `queries` at `indices`, each without its row of `hidden` items.

    Unlike `HoldoutMasks.apply`, this takes one batch of masks: all masks of a basket need quadratic memory.
    """
    indptr = np.zeros(len(indices) + 1, np.int64)
    item = np.empty((queries.indptr[indices + 1] - queries.indptr[indices]).sum(), np.int32)
    _copy_unmasked_items(queries, indices, hidden, indptr, item)
    return Queries(queries.customer[indices], queries.day[indices], indptr, item[: indptr[-1]])


@jit_no_alloc
def _copy_unmasked_items(queries: Queries, indices: Array, hidden: Array, indptr: Array, out: Array) -> None:
    count = 0
    for m, q in enumerate(indices):
        first, second, third = hidden[m]
        for item in queries.item[queries.indptr[q] : queries.indptr[q + 1]]:
            out[count] = item
            count += item != first and item != second and item != third
        indptr[m + 1] = count


def subsample_carts(queries: Queries) -> Queries:
    """Return `queries` with at most MAX_CART_SIZE evenly spaced items per cart, which bounds latency."""
    sizes = np.diff(queries.indptr)
    if sizes.max(initial=0) <= MAX_CART_SIZE:
        return queries
    new_sizes = np.minimum(sizes, MAX_CART_SIZE)
    query = np.repeat(np.arange(len(sizes)), new_sizes)
    offset = concatenate_ranges(np.zeros_like(new_sizes), new_sizes)
    lines = queries.indptr[query] + offset * sizes[query] // new_sizes[query]
    return queries._replace(indptr=compute_offsets(new_sizes), item=queries.item[lines])


@jit_no_alloc
def mark_columns(column: Array, candidates: Array, is_marked: bool) -> None:
    """Set `column[item]` to each item's index in `candidates` if `is_marked`, and otherwise to -1."""
    for c in range(len(candidates)):
        if candidates[c] >= 0:
            column[candidates[c]] = c if is_marked else -1
