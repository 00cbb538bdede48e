"""Candidate generation: the top k items by the blend, a weighted sum of simple models' scores."""

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix, add_row
from basketlab.kernels.queries import CandidateFilter, Queries
from basketlab.kernels.ranking import apply_filter
from basketlab.kernels.threads import jit
from basketlab.kernels.top_k import copy_array, fill_array, select_top_k
from basketlab.ranker.features.inputs import FeatureInputs, Histories, Lines, subsample_carts
from basketlab.ranker.features.trends import TrendSnapshot
from basketlab.ranker.summation import SUM_STRIDE, sum_strided

CANDIDATE_COUNT = 96  # the number of candidates per query for list lengths n <= CANDIDATE_COUNT / 2

# The blend's component models, with their prior weights.
SOURCES = {
    "usual sales": 0.1,  # the item's share of the lines of about a year
    "recent sales": 0.25,  # the item's share of recent lines
    "history": 0.3,  # the item's share of the customer's lines, with HISTORY_DECAY
    "latest baskets": 0.05,  # the item's share of the customer's lines, with LATEST_DECAY
    "ease": 0.5,  # the mean EASE weight from the cart's items to the item, if positive
    "cosine": 0.02,  # the item's mean cosine similarity to the cart's items
}
PRIOR_WEIGHTS = np.array(list(SOURCES.values()))
PRIOR_PSEUDO_COUNT = 10  # the strength of the prior, in purchases per source
HISTORY_DECAY = 0.97  # the decay factor per basket
LATEST_DECAY = 0.7
_LONG_TERM, _RECENT, _HISTORY, _LATEST, _EASE, _COSINE = range(len(SOURCES))


def compute_blend(
    inputs: FeatureInputs, trend: TrendSnapshot, queries: Queries, cutoff: Array, weights: Array
) -> tuple[Array, Array]:
    """Return the sum of the sources times `weights` as [query, item], normalised by row, and the row totals.

    The sum is 0 for the cart items of `queries`, and scaled by the availability in `trend`. Histories come
    from `inputs`, up to each query's `cutoff`.
    """
    weights = weights.astype(np.float32)
    by_day = trend.by_day
    associations = inputs.associations
    popularity = weights[_LONG_TERM] * by_day["long_term_share"] + weights[_RECENT] * by_day["recent_share"]
    blend = np.empty((queries.size, popularity.shape[1]), np.float32)
    totals = np.empty(queries.size)
    _sum_sources(
        (popularity, by_day["availability"], trend.day_index),
        inputs.lines,
        inputs.get_histories(queries.customer, cutoff),
        (associations.basket_cosine, associations.ease, associations.ease_items, inputs.ease_index),
        queries,
        subsample_carts(queries),
        weights,
        blend,
        totals,
    )
    return blend, totals


def fit_blend_weights(target_scores: Array, total_scores: Array) -> Array:
    """Return the weights w that maximise the product of (`target_scores` @ w) / (`total_scores` @ w).

    Both are [purchase, source]: the source's score for the purchased item, and its sum over all items.
    The method is a minorise-maximise iteration, regularised towards PRIOR_WEIGHTS.
    """
    weights = PRIOR_WEIGHTS
    for _ in range(200):
        observed = weights * (target_scores.T @ (1 / (target_scores @ weights)))
        expected = total_scores.T @ (1 / (total_scores @ weights))
        weights = (observed + PRIOR_PSEUDO_COUNT) / (expected + PRIOR_PSEUDO_COUNT / PRIOR_WEIGHTS)
    return weights


def select_candidates(blend: Array, score_weights: Array, item_filter: CandidateFilter, count: int) -> Array:
    """Return [query, candidate]: the top `count` items by `blend` * `score_weights` that pass `item_filter`.

    Each row is sorted by item index and padded with -1.
    """
    items = np.full((len(blend), count), -1, np.int32)
    _select_top_items(blend, score_weights, item_filter, items)
    items.view(np.uint32).sort()
    return items[:, : max((items >= 0).sum(axis=1).max(), 1)].copy()


@jit
def _sum_sources(
    trend: tuple[Array, Array, Array],
    lines: Lines,
    histories: Histories,
    associations: tuple[CSRMatrix, CSRMatrix, Array, Array],
    queries: Queries,
    carts: Queries,
    weights: Array,
    out: Array,
    totals: Array,
) -> None:
    popularity, availabilities, day_index = trend
    cosines, ease, ease_items, ease_index = associations
    indptr = lines.indptr
    ease_scores = np.empty(len(ease_items), np.float32)
    partial_sums = np.empty(SUM_STRIDE, np.float32)
    for q in range(len(out)):
        blend = out[q]
        copy_array(blend, popularity[day_index[q]])

        history = histories.basket[histories.start[q] : histories.stop[q]]
        for source, decay in ((_HISTORY, HISTORY_DECAY), (_LATEST, LATEST_DECAY)):
            line_count = 8.0  # a pseudo-count, which downweights a very short history
            weight = 1.0
            for basket in history:
                line_count += weight * (indptr[basket + 1] - indptr[basket])
                weight *= decay
            weight = weights[source] / line_count
            for basket in history:
                for line in range(indptr[basket], indptr[basket + 1]):
                    blend[lines.item[line]] += weight
                weight *= decay

        cart = carts.item[carts.indptr[q] : carts.indptr[q + 1]]
        if len(cart):
            fill_array(ease_scores, np.float32(0))
            for item in cart:
                add_row(blend, cosines, np.int64(item), np.float32(weights[_COSINE] / len(cart)))
                row = np.int64(ease_index[item])
                if row >= 0:
                    add_row(ease_scores, ease, row, np.float32(weights[_EASE] / len(cart)))
            for index in range(len(ease_items)):
                blend[ease_items[index]] += max(ease_scores[index], np.float32(0))

        for line in range(queries.indptr[q], queries.indptr[q + 1]):
            blend[queries.item[line]] = 0
        availability = availabilities[day_index[q]]
        for item in range(len(blend)):
            blend[item] *= availability[item]
        totals[q] = sum_strided(blend, partial_sums)
        scale = np.float32(1 / max(totals[q], 1e-30))
        for item in range(len(blend)):
            blend[item] *= scale


@jit
def _select_top_items(blend: Array, score_weights: Array, item_filter: CandidateFilter, out: Array) -> None:
    scores = np.empty(len(score_weights), np.float32)
    top_items = np.empty(len(scores) + 1, np.uint32)
    scratch = np.empty(4 * len(top_items), np.float32)
    for q in range(len(blend)):
        for item in range(len(score_weights)):
            scores[item] = blend[q, item] * score_weights[item]
        apply_filter(scores, item_filter, q)
        for c in range(select_top_k(scores, out.shape[1], np.float32(0), top_items, scratch)):
            out[q, c] = top_items[c]
