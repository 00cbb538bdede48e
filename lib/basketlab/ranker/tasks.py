"""The ranker's three prediction tasks, and their point-in-time training queries."""

from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array, compute_offsets, concatenate_ranges
from basketlab.data.baskets import Baskets
from basketlab.kernels.queries import Queries
from basketlab.ranker.features.traffic import Traffic

THIS_BASKET = "this basket"
NEXT_BASKET = "next basket"
WITHIN = "within"

# Upper limits on the training set, which bound the time and memory of a fit for any length of history.
MAX_HIDDEN_LINES = 480_000
MAX_HIDDEN_LINES_PER_BASKET = 32
MAX_NEXT_BASKET_LINES = 140_000
MAX_WITHIN_QUERIES = 40_000
TRAINING_WINDOW_DAYS = 120
MIN_TRAINING_BASKETS = 20_000  # the minimum basket count; the training window is extended to reach it

MIN_HISTORY_DAYS = 14  # the minimum history for WITHIN; a shorter one underestimates probabilities
CUSTOMER_DROPOUT = 0.03  # the fraction of queries whose customer is masked
STALE_FRACTION = 0.2  # the fraction of queries whose `cutoff` is sampled from earlier days
PERIOD_DAYS = np.array([1, 3, 7, 7, 14, 14, 30, 30, 60])


class TrainingQueries(NamedTuple):
    """Historical queries with their target items."""

    queries: Queries
    targets: Queries  # each query's target items, stored as its cart
    cutoff: Array  # the first day whose sales the query must not read
    days: Array  # the period's effective length (see traffic.py); 0 for a single-basket task
    shopper: Array  # the index from `Baskets.get_shopper_indices`, even if the query's customer is masked
    target_count: Array  # the number of targets; for a period, an estimate that is independent of the targets
    sampling_rate: Array  # the fraction of the targets to train on

    def take(self, indices: Array) -> TrainingQueries:
        """Return the training queries at `indices`."""
        queries, targets, *arrays = self
        return TrainingQueries(queries.take(indices), targets.take(indices), *(a[indices] for a in arrays))


def build_training_queries(baskets: Baskets, seed: int, include_within: bool) -> dict[str, TrainingQueries]:
    """Return queries from `baskets` by task, sampled with `seed`.

    WITHIN needs `include_within`, dates, and MIN_HISTORY_DAYS of sales with customers.
    """
    rng = np.random.default_rng(seed)
    window_start = np.searchsorted(baskets.day, baskets.day[-1] - TRAINING_WINDOW_DAYS)
    start = max(min(window_start, len(baskets) - MIN_TRAINING_BASKETS), 0)
    indices = np.arange(start * baskets.dated, len(baskets))
    queries_by_task = {
        THIS_BASKET: build_this_basket_queries(baskets, indices, rng),
        NEXT_BASKET: build_next_basket_queries(baskets, indices, rng),
    }
    history_days = baskets.day[-1] + 1 - baskets.day[baskets.customer >= 0]
    if include_within and baskets.dated and (history_days >= MIN_HISTORY_DAYS).any():
        queries_by_task[WITHIN] = build_within_queries(baskets, baskets.day[indices[0]], rng)
    return queries_by_task


def build_this_basket_queries(baskets: Baskets, indices: Array, rng: np.random.Generator) -> TrainingQueries:
    """Return queries that each hide a group of lines, drawn by `rng`, of one of the `baskets` at `indices`.

    Above MAX_HIDDEN_LINES, fewer lines per basket are hidden before whole baskets are dropped, because the
    metrics weight all baskets equally.
    """
    indices = indices[baskets.sizes[indices] > 1]
    limits = np.arange(2, MAX_HIDDEN_LINES_PER_BASKET + 1)
    totals = np.array([np.minimum(baskets.sizes[indices], limit).sum() for limit in limits])
    limit = limits[max(int(np.searchsorted(totals, MAX_HIDDEN_LINES)) - 1, 0)]
    indices = indices[rng.random(len(indices)) * totals[0] < MAX_HIDDEN_LINES]
    sizes = baskets.sizes[indices]
    group_sizes = np.minimum(rng.integers(1, 4, len(indices)), sizes - 1)
    group_counts = -(-np.minimum(sizes, limit) // group_sizes)
    source = np.repeat(np.arange(len(indices)), group_counts)
    full_carts = _shuffle_into_queries(baskets, indices, rng).take(source)
    line_index = concatenate_ranges(np.zeros_like(source), sizes[source])
    hidden_group = np.repeat(concatenate_ranges(np.zeros_like(group_counts), group_counts), sizes[source])
    is_hidden = line_index // np.repeat(group_sizes[source], sizes[source]) == hidden_group
    return _split_targets(baskets, indices[source], full_carts, is_hidden, np.ones(len(source)), rng)


def build_next_basket_queries(baskets: Baskets, indices: Array, rng: np.random.Generator) -> TrainingQueries:
    """Return empty-cart queries whose targets are the `baskets` at `indices`, subsampled by `rng`.

    A line of a large basket has a lower sampling rate, as it has a lower weight in recall.
    """
    sampling_rate = np.minimum(2 / baskets.sizes[indices], 1) ** 0.75
    line_count = (sampling_rate * baskets.sizes[indices]).sum()
    mask = rng.random(len(indices)) * line_count < MAX_NEXT_BASKET_LINES
    full_carts = _shuffle_into_queries(baskets, indices[mask], rng)
    is_hidden = np.ones(len(full_carts.item), bool)
    return _split_targets(baskets, indices[mask], full_carts, is_hidden, sampling_rate[mask], rng)


def build_within_queries(baskets: Baskets, first_day: int, rng: np.random.Generator) -> TrainingQueries:
    """Return queries for a customer's purchases, if any, in a period of `baskets` from `first_day` or later.

    Most are on a day after one of the customer's visits. The others are on a visit, with all or part of its
    basket as the cart. `rng` draws the customer and the day independently of later sales.
    """
    indptr, visits = baskets.visits
    visits = visits[indptr[0] :]
    indptr = indptr - indptr[0]
    customer = baskets.customer[visits]
    visit_day = baskets.day[visits]
    last_day = baskets.day[-1]
    earlier_visits = np.arange(len(visits)) - indptr[customer]
    weights = 1 / np.sqrt(earlier_visits + 1)  # so that frequent customers do not dominate the sample
    count = min(MAX_WITHIN_QUERIES, 10 * len(visits))
    visit = rng.choice(len(visits), 3 * count, p=weights / weights.sum())
    days = np.minimum(rng.choice(PERIOD_DAYS, len(visit)), max((last_day - first_day) // 2, 1))
    has_cart = rng.random(len(visit)) < 0.25
    day = np.where(has_cart, visit_day[visit], rng.integers(first_day, last_day + 1, len(visit)))
    cutoff = _sample_cutoffs(baskets, day, rng)
    is_valid = (has_cart | (visit_day[visit] < cutoff)) & (day >= first_day) & (day + days - 1 <= last_day)
    visit, days, has_cart, day, cutoff = (a[is_valid][:count] for a in (visit, days, has_cart, day, cutoff))

    full_carts = _shuffle_into_queries(baskets, visits[visit], rng)._replace(day=day)
    # A partial cart simulates an incomplete shopping list, whose customer is often unknown.
    is_partial = has_cart & (rng.random(len(visit)) < 0.3)
    full_carts.customer[is_partial & (rng.random(len(visit)) < 0.7)] = -1
    sizes = np.diff(full_carts.indptr)
    cart_sizes = np.where(is_partial, rng.integers(1, sizes + 1), sizes * has_cart)
    line_index = concatenate_ranges(np.zeros_like(sizes), sizes)
    queries = full_carts.filter_cart_items(line_index < np.repeat(cart_sizes, sizes))

    length = Traffic.from_baskets(baskets).measure_length(cutoff, day, days)
    offsets = compute_offsets(baskets.sizes[visits])
    lines_per_day = (offsets[visit] - offsets[indptr[customer[visit]]] + 8) / (day - baskets.day[0] + 30)
    target_count = np.maximum(lines_per_day * length, 0.6)
    sampling_rate = np.minimum(3 / target_count, 1)
    targets = _find_period_targets(baskets, queries, customer[visit], days)
    return TrainingQueries(queries, targets, cutoff, length, customer[visit], target_count, sampling_rate)


def _find_period_targets(baskets: Baskets, queries: Queries, customer: Array, days: Array) -> Queries:
    """Return the distinct items outside the cart that `customer` bought in `days` from the query's day."""
    visits = baskets.visits[1]
    item_count = len(baskets.items)
    keys = baskets.customer[visits] * np.int64(2**32) + baskets.day[visits]
    start, stop = np.searchsorted(keys, customer * np.int64(2**32) + [queries.day, queries.day + days])
    basket = visits[concatenate_ranges(start, stop - start)]
    query = np.repeat(np.repeat(np.arange(queries.size), stop - start), baskets.sizes[basket])
    item = baskets.item[concatenate_ranges(baskets.indptr[basket], baskets.sizes[basket])]
    pairs = query * item_count + item
    cart_pairs = np.repeat(np.arange(queries.size), np.diff(queries.indptr)) * item_count + queries.item
    pairs.sort()
    pairs = pairs[(np.diff(pairs, prepend=-1) > 0) & ~np.isin(pairs, cart_pairs)]
    indptr = np.searchsorted(pairs, np.arange(queries.size + 1) * item_count)
    return queries._replace(indptr=indptr, item=(pairs % item_count).astype(np.int32))


def _shuffle_into_queries(baskets: Baskets, indices: Array, rng: np.random.Generator) -> Queries:
    """Return the baskets at `indices` as carts, with shuffled lines and CUSTOMER_DROPOUT applied."""
    sizes = baskets.sizes[indices]
    query = np.repeat(np.arange(len(indices)), sizes)
    order = np.argsort(query + rng.random(len(query)), kind="stable")
    item = baskets.item[concatenate_ranges(baskets.indptr[indices], sizes)[order]]
    customer = np.where(rng.random(len(indices)) < CUSTOMER_DROPOUT, -1, baskets.customer[indices])
    return Queries(customer.astype(np.int32), baskets.day[indices], compute_offsets(sizes), item)


def _split_targets(
    baskets: Baskets,
    indices: Array,
    full_carts: Queries,
    is_hidden: Array,
    sampling_rate: Array,
    rng: np.random.Generator,
) -> TrainingQueries:
    targets = full_carts.filter_cart_items(is_hidden)
    return TrainingQueries(
        queries=full_carts.filter_cart_items(~is_hidden),
        targets=targets,
        cutoff=_sample_cutoffs(baskets, full_carts.day, rng),
        days=np.zeros(full_carts.size, int),
        shopper=baskets.get_shopper_indices()[indices],
        target_count=np.diff(targets.indptr),
        sampling_rate=sampling_rate,
    )


def _sample_cutoffs(baskets: Baskets, day: Array, rng: np.random.Generator) -> Array:
    """Return `day`, minus a random lag for STALE_FRACTION of the queries, to train on stale features too."""
    max_lag = np.minimum((day - baskets.day[0]) // 2, 90) * baskets.dated
    is_stale = rng.random(len(day)) < STALE_FRACTION
    return day - is_stale * (rng.random(len(day)) ** 2 * (max_lag + 1)).astype(int)
