"""Features from the latest baskets that contain the cart's items.

They are computed at query time, so they reflect promotions and new products after one day, whereas the
learned associations can be several days old.
"""

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.queries import Queries
from basketlab.kernels.threads import jit
from basketlab.kernels.top_k import select_top_k
from basketlab.ranker.features.inputs import MAX_CART_SIZE, Batch, CartLines, Features, Lines, mark_columns

# The limits for counting one cart item's co-occurrences.
MAX_PAIR_BASKETS = 60
MAX_PAIR_LINES = 600
MAX_PAIR_BASKET_SIZE = 64  # a co-occurrence in a larger basket is uninformative
# The limits of the nearest-neighbour search.
NEIGHBOUR_COUNT = 50
MAX_BASKETS_PER_ITEM = 120
SEARCH_WINDOW_BASKETS = 100_000


def compute_pair_features(batch: Batch) -> Features:
    """Return the observed and expected co-occurrence of each candidate in `batch` with its cart's items.

    The expected count follows from the candidate's recent share. A basket of n lines has weight 4 / (n + 8),
    because a co-occurrence in a large basket is more often random.
    """
    inputs = batch.inputs
    excess, excess_max, lift_max = np.zeros((3, *batch.item.shape), np.float32)
    share = batch.trend["recent_share"]
    limits = inputs.count_baskets_before(batch.cutoff)
    _count_pairs(
        inputs.lines, inputs.item_baskets, batch.cart_lines, limits, share, excess, excess_max, lift_max
    )
    cart_size = np.diff(batch.queries.indptr).clip(1).astype(np.float32)[:, None]
    return {
        # The mean and maximum over the cart's items of (observed - expected) / (1 + total basket weight).
        "recent_pair_excess": excess / cart_size,
        "recent_pair_excess_max": excess_max,
        # The maximum of (observed + 0.5) / (expected + 0.5).
        "recent_pair_lift_max": lift_max,
    }


def compute_neighbour_features(batch: Batch) -> Features:
    """Return session-based kNN scores for `batch`, from the earlier baskets most similar to each cart.

    Similarity is (rarity-weighted fraction of the cart in the basket)^2 * cart size / (basket size + 2),
    halved at an age of 30 days. A neighbour's vote is its squared similarity.
    """
    inputs = batch.inputs
    vote = np.zeros(batch.item.shape, np.float32)
    cutoffs = batch.cutoff, inputs.count_baskets_before(batch.cutoff), inputs.dated
    _sum_votes(inputs.lines, inputs.item_baskets, inputs.log_share, batch.queries, cutoffs, batch.item, vote)
    return {
        # The fraction of the votes from baskets that contain the candidate.
        "neighbour_vote": vote,
        # `neighbour_vote`, corrected for popularity bias.
        "neighbour_lift": vote / np.sqrt(batch.trend["recent_share"]),
    }


@jit
def _get_latest_baskets(item_baskets: CSRMatrix, item: int, limit: int, count: int) -> Array:
    """Return the last `count` basket indices below `limit` that contain `item`, oldest first."""
    start = low = item_baskets.indptr[item]
    high = item_baskets.indptr[item + 1]
    while low < high:  # np.searchsorted takes a second to compile
        middle = (low + high) // 2
        low, high = (middle + 1, high) if item_baskets.indices[middle] < limit else (low, middle)
    return item_baskets.indices[max(low - count, start) : low]


@jit
def _count_pairs(
    lines: Lines,
    item_baskets: CSRMatrix,
    carts: CartLines,
    limits: Array,
    shares: Array,
    excesses: Array,
    excess_maxima: Array,
    lift_maxima: Array,
) -> None:
    indptr = lines.indptr
    counts = np.zeros(len(item_baskets.indptr) - 1, np.float32)
    nonzero_items = np.empty(MAX_PAIR_LINES + MAX_PAIR_BASKET_SIZE, np.uint32)
    line_count = 0
    total_weight = np.float32(1)
    other_lines = np.float32(0)
    pseudo_count = np.float32(0.5)
    for line, q in enumerate(carts.query):
        item = np.int64(carts.item[line])
        if not line or item != carts.item[line - 1] or limits[q] != limits[carts.query[line - 1]]:
            for index in range(line_count):
                counts[nonzero_items[index]] = 0
            line_count = 0
            total_weight = np.float32(1)
            other_lines = np.float32(0)
            for basket in _get_latest_baskets(item_baskets, item, limits[q], np.int64(MAX_PAIR_BASKETS))[
                ::-1
            ]:
                size = indptr[basket + 1] - indptr[basket]
                if size <= MAX_PAIR_BASKET_SIZE and line_count < MAX_PAIR_LINES:
                    weight = np.float32(4 / (size + 8))
                    total_weight += weight
                    other_lines += weight * np.float32(size - 1)
                    for other_item in lines.item[indptr[basket] : indptr[basket + 1]]:
                        counts[other_item] += weight
                        nonzero_items[line_count] = other_item
                        line_count += 1
        for c in range(shares.shape[1]):
            observed = counts[carts.candidates[q, c]]
            expected = other_lines * shares[q, c]
            excess = (observed - expected) / total_weight
            lift = (observed + pseudo_count) / (expected + pseudo_count)
            excesses[q, c] += excess
            excess_maxima[q, c] = max(excess_maxima[q, c], excess)
            lift_maxima[q, c] = max(lift_maxima[q, c], lift)


@jit
def _sum_votes(
    lines: Lines,
    item_baskets: CSRMatrix,
    log_share: Array,
    queries: Queries,
    cutoffs: tuple[Array, Array, bool],
    candidates: Array,
    out: Array,
) -> None:
    cutoff, limits, dated = cutoffs
    indptr = lines.indptr
    column = np.full(len(log_share), -1, np.int32)
    overlap = np.zeros(min(len(lines.day), SEARCH_WINDOW_BASKETS), np.float32)  # indexed by lag, in baskets
    capacity = MAX_CART_SIZE * MAX_BASKETS_PER_ITEM + 1
    matches = np.empty(capacity, np.int64)
    similarity = np.empty(capacity, np.float32)
    top_indices = np.empty(capacity, np.uint32)
    scratch = np.empty(4 * capacity, np.float32)
    for q in range(len(candidates)):
        cart = queries.item[queries.indptr[q] : queries.indptr[q + 1]]
        limit = limits[q]
        match_count = 0
        total_rarity = 0.0
        for item in cart:
            rarity = max(-log_share[item] - 3, 0.5)
            total_rarity += rarity
            for basket in _get_latest_baskets(
                item_baskets, np.int64(item), limit, np.int64(MAX_BASKETS_PER_ITEM)
            ):
                lag = np.uint64(limit - 1 - basket)
                if lag < len(overlap):
                    matches[match_count] = basket
                    match_count += overlap[lag] == 0
                    overlap[lag] += rarity
        if not match_count:
            continue
        for m in range(match_count):
            basket = matches[m]
            age = (cutoff[q] - lines.day[basket]) * dated
            size = indptr[basket + 1] - indptr[basket]
            coverage = overlap[limit - 1 - basket] / total_rarity
            similarity[m] = coverage * coverage * len(cart) * 30 / ((size + 2) * (30 + age))
            overlap[limit - 1 - basket] = 0
        k = select_top_k(
            similarity[:match_count], np.int64(NEIGHBOUR_COUNT), np.float32(0), top_indices, scratch
        )
        neighbours = top_indices[:k]
        total_votes = 1e-3  # shrinks the score of a few dissimilar neighbours towards 0
        for m in neighbours:
            total_votes += similarity[m] ** 2
        mark_columns(column, candidates[q], True)
        for m in neighbours:
            vote = np.float32(similarity[m] ** 2 / total_votes)
            for line in range(np.uint64(indptr[matches[m]]), np.uint64(indptr[matches[m] + 1])):
                c = column[lines.item[line]]
                if c >= 0:
                    out[q, c] += vote
        mark_columns(column, candidates[q], False)
