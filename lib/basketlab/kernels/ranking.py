"""The routine that scores, filters and ranks items."""

from typing import Any, NamedTuple

import numpy as np

from basketlab.data.arrays import Array
from basketlab.errors import require
from basketlab.kernels.csr import EMPTY_MATRIX, CSRMatrix, add_row, get_entry
from basketlab.kernels.queries import CandidateFilter, HoldoutMasks, Queries, Ranking
from basketlab.kernels.threads import jit, jit_no_alloc, run_in_chunks
from basketlab.kernels.top_k import copy_array, fill_array, select_top_k, sort_by_score

_EARLY_EXIT_ITEMS = 6  # the number of a basket's top items that are compared with a mask's hidden items


class ScoreTerms(NamedTuple):
    """score[q] = weights[q] @ basis + the sum of similarity[i] for i in the cart + prior_weight * prior[q]

    Each term is optional. `weights` is sparse; `basis` and `similarity` may be dense. The first term stays
    factorised, because the product is dense. If only the prior applies to a query, its weight is 1.
    """

    weights: Any = EMPTY_MATRIX  # a matrix with one row per query
    basis: Any = EMPTY_MATRIX  # a matrix with one column per item
    similarity: Any = EMPTY_MATRIX  # an item-by-item matrix
    prior_weight: float = 0.0
    prior: Any = None  # (float64 rows of item scores, each query's row); by default the popularity


def rank_items(
    terms: ScoreTerms,
    popularity: Array,
    discontinued: tuple[Array, Array],
    queries: Queries,
    masks: HoldoutMasks,
    n: int,
    item_filter: CandidateFilter,
) -> Ranking:
    """Return the top `n` items by `terms` for each of the `masks` of `queries`, excluding the cart's items.

    `item_filter` and `discontinued` (see `Model.get_discontinued`) exclude more. A cart's similarity rows
    are summed once, and each mask subtracts its hidden items' rows; rows are float32 and sums float64, so
    no rounding error leaks a hidden item. A mask with a `depth` gets an empty list once it is a certain miss.
    """
    width = max(getattr(matrix, "shape", (0,))[-1] for matrix in (terms.basis, terms.similarity))
    require(width <= len(popularity), f"The model scores {width:,} items, but has {len(popularity):,}.")
    terms = ScoreTerms(
        CSRMatrix.from_matrix(terms.weights),
        CSRMatrix.from_matrix(terms.basis),
        CSRMatrix.from_matrix(terms.similarity),
        float(terms.prior_weight),
        terms.prior or (popularity[None], np.zeros(queries.size, np.int64)),
    )
    ranking = Ranking.create_empty(len(masks.depth), n)
    run_in_chunks(_rank_queries, queries.size, terms, discontinued, queries, masks, item_filter, ranking)
    return ranking


@jit_no_alloc
def apply_filter(scores: Array, item_filter: CandidateFilter, row: int) -> None:
    """Set to minus infinity the `scores` of the items that `item_filter` excludes from list `row`."""
    item_values, limits, blocked, only, _ = item_filter
    if len(limits):
        limit = limits[row]
        for j in range(len(scores)):
            scores[j] = scores[j] if item_values[j] <= limit else -np.inf
    if len(blocked.indices):
        for p in range(blocked.indptr[row], blocked.indptr[row + 1]):
            scores[blocked.indices[p]] = -np.inf
    if len(only.indptr) > 1:
        gap_start = np.int64(0)
        for p in range(only.indptr[row], only.indptr[row + 1]):
            allowed_item = np.int64(only.indices[p])
            fill_array(scores[gap_start:allowed_item], -np.inf)
            gap_start = allowed_item + 1
        fill_array(scores[gap_start:], -np.inf)


@jit_no_alloc
def _add_similarity_row(total: Array, similarity: CSRMatrix, item: int, sign: float) -> None:
    """Add `sign * similarity[item]` to `total`, except the large diagonal entry, to avoid rounding error."""
    own_score = total[item]
    add_row(total, similarity, item, sign)
    total[item] = own_score


@jit_no_alloc
def _subtract_hidden(score: float, similarity: CSRMatrix, hidden: Array, item: int) -> float:
    """Return the `score` of `item` without the contribution of the `hidden` items."""
    for h in range(3):
        if hidden[h] >= 0 and hidden[h] != item:
            score -= get_entry(similarity, np.int64(hidden[h]), item)
    return score


@jit
def _rank_queries(
    start: int,
    stop: int,
    terms: ScoreTerms,
    discontinued: tuple[Array, Array],
    queries: Queries,
    masks: HoldoutMasks,
    item_filter: CandidateFilter,
    ranking: Ranking,
) -> None:
    weights, basis, similarity, prior_weight, (priors, prior_row) = terms
    width, n = priors.shape[1], ranking.item.shape[1]
    total, masked_total, cart_scores = np.empty(width), np.empty(width), np.empty(width)
    selected, top_items = np.empty(width + 1, np.uint32), np.empty(width + 1, np.uint32)
    buffer = np.empty(4 * len(selected))
    has_similarity = len(similarity.indptr) > 1
    _, limits, blocked, only, _ = item_filter
    has_filter = len(limits) > 0 or len(blocked.indices) > 0 or len(only.indptr) > 1
    for q in range(start, stop):
        cart = queries.item[queries.indptr[q] : queries.indptr[q + 1]]
        has_weights = len(weights.indptr) > 1 and weights.indptr[q + 1] > weights.indptr[q]
        prior = priors[prior_row[q]]
        excluded = discontinued[0][: len(discontinued[0]) * discontinued[1][q]]
        scale = prior_weight if has_weights or has_similarity else 1.0
        for j in range(width):
            total[j] = scale * prior[j]
        if has_weights:
            for p in range(weights.indptr[q], weights.indptr[q + 1]):
                add_row(total, basis, np.int64(weights.indices[p]), np.float64(weights.data[p]))
        for item in excluded:
            total[item] = -np.inf
        for item in cart:
            _add_similarity_row(total, similarity, np.int64(item), 1.0)
        for item in cart:
            cart_scores[item] = total[item]
            total[item] = -np.inf

        top_count = -1
        for m in range(masks.indptr[q], masks.indptr[q + 1]):
            hidden, depth = masks.hidden[m], np.int64(masks.depth[m])
            evidence_count = len(cart) - (hidden[0] >= 0) - (hidden[1] >= 0) - (hidden[2] >= 0)
            if depth and evidence_count and not has_filter:
                if top_count < 0:
                    top_count = select_top_k(total, np.int64(_EARLY_EXIT_ITEMS), -np.inf, top_items, buffer)
                best_hidden = -np.inf
                for item in hidden:
                    if item >= 0:
                        score = _subtract_hidden(cart_scores[item], similarity, hidden, np.int64(item))
                        best_hidden = max(best_hidden, score)
                higher_count = 0
                for r in range(top_count):
                    if higher_count < depth:
                        other = np.int64(top_items[r])
                        higher_count += (
                            _subtract_hidden(total[other], similarity, hidden, other) > best_hidden
                        )
                if higher_count == depth:
                    continue

            scores = total
            if m + 1 < masks.indptr[q + 1]:
                scores = masked_total
                copy_array(scores, total)
            for item in hidden:
                if item >= 0:
                    scores[item] = cart_scores[item]
            for item in hidden:
                if item >= 0:
                    _add_similarity_row(scores, similarity, np.int64(item), -1.0)
            if has_similarity and not has_weights and not evidence_count:
                copy_array(scores, prior)
                for item in excluded:
                    scores[item] = -np.inf
            apply_filter(scores, item_filter, m)
            size = select_top_k(scores, depth if depth else n, -np.inf, selected, buffer)
            sort_by_score(scores, selected, size)
            for r in range(size):
                ranking.item[m, r] = selected[r]
                ranking.score[m, r] = scores[selected[r]]
