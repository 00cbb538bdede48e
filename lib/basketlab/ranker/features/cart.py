"""Features from the learned similarities between a candidate and the cart's items."""

from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix, add_row
from basketlab.kernels.threads import jit, jit_no_alloc
from basketlab.ranker.features.inputs import Batch, CartLines, Features


class _CartTotals(NamedTuple):
    """[query, candidate]: sums and maxima over the cart's items."""

    ease: Array
    ease_max: Array
    long_term_ease: Array
    long_term_ease_max: Array
    cosine: Array
    cosine_max: Array
    cosine_over_norm_max: Array
    inverse_distance: Array
    inverse_distance_max: Array


def compute_cart_features(batch: Batch) -> Features:
    """Return the similarities of each candidate in `batch` to its cart, and the cart's statistics."""
    inputs = batch.inputs
    associations = inputs.associations
    carts = batch.cart_lines
    totals = _CartTotals(*np.zeros((len(_CartTotals._fields), *batch.item.shape), np.float32))
    indices = carts.query, inputs.ease_index[carts.item], inputs.ease_index[batch.item]
    _sum_weights(associations.ease.to_dense(), *indices, totals.ease, totals.ease_max)
    _sum_weights(
        associations.long_term_ease.to_dense(), *indices, totals.long_term_ease, totals.long_term_ease_max
    )
    id_ranks = inputs.id_rank[carts.item], inputs.id_rank[batch.item]
    _sum_inverse_distances(carts.query, *id_ranks, totals.inverse_distance, totals.inverse_distance_max)
    cosine_totals = totals.cosine, totals.cosine_max, totals.cosine_over_norm_max
    _sum_cosines(associations.basket_cosine, associations.column_norm, carts, *cosine_totals)
    sizes = np.diff(batch.queries.indptr)
    query = np.repeat(np.arange(len(sizes)), sizes)
    log_shares = np.bincount(query, inputs.log_share[batch.queries.item], len(sizes))
    divisor = np.maximum(sizes, 1).astype(np.float32)[:, None]
    return {
        # The sum, mean and maximum of the EASE weights from the cart's items to the candidate.
        "ease_sum": totals.ease,
        "ease": totals.ease / divisor,
        "ease_max": totals.ease_max,
        # `ease` / `long_term_share`.
        "ease_lift": totals.ease / divisor / batch.trend["long_term_share"],
        # The mean and maximum of the long-term EASE weights.
        "long_term_ease": totals.long_term_ease / divisor,
        "long_term_ease_max": totals.long_term_ease_max,
        # The mean and maximum cosine similarity to the cart's items, in the basket-item matrix.
        "cosine": totals.cosine / divisor,
        "cosine_max": totals.cosine_max,
        # The maximum confidence of a rule from a cart item to the candidate.
        "confidence_max": totals.cosine_over_norm_max * associations.column_norm[batch.item],
        # The sum and maximum of 1 / (distance to a cart item in id order). Variants often have adjacent ids.
        "inverse_id_distance": totals.inverse_distance,
        "inverse_id_distance_max": totals.inverse_distance_max,
        # The cart's size, and the mean log share of its items.
        "cart_size": sizes[:, None],
        "cart_popularity": log_shares[:, None] / divisor,
    }


@jit_no_alloc
def _sum_weights(
    weights: Array, query: Array, rows: Array, columns: Array, totals: Array, maxima: Array
) -> None:
    """Accumulate the sums and maxima of `weights[rows, columns]` by `query`; an index of -1 has weight 0."""
    for line in range(len(query)):
        if rows[line] >= 0:
            q = query[line]
            row = weights[rows[line]]
            indices, total, maximum = columns[q], totals[q], maxima[q]
            for c in range(len(indices)):
                weight = row[np.uint32(indices[c])] if indices[c] >= 0 else np.float32(0)
                total[c] += weight
                maximum[c] = max(maximum[c], weight)


@jit_no_alloc
def _sum_inverse_distances(
    query: Array, line_ranks: Array, candidate_ranks: Array, totals: Array, maxima: Array
) -> None:
    for line in range(len(query)):
        q = query[line]
        line_rank = line_ranks[line]
        ranks, total, maximum = candidate_ranks[q], totals[q], maxima[q]
        for c in range(len(total)):
            inverse_distance = np.float32(1) / abs(ranks[c] - line_rank)
            total[c] += inverse_distance
            maximum[c] = max(maximum[c], inverse_distance)


@jit
def _sum_cosines(
    cosines: CSRMatrix, norms: Array, carts: CartLines, totals: Array, maxima: Array, scaled_maxima: Array
) -> None:
    dense_row = np.zeros(len(norms), np.float32)
    for line in range(len(carts.query)):
        q = carts.query[line]
        item = np.int64(carts.item[line])
        if not line or item != carts.item[line - 1]:
            if line:  # x - x is exactly 0, so this clears the row
                add_row(dense_row, cosines, np.int64(carts.item[line - 1]), np.float32(-1))
            add_row(dense_row, cosines, item, np.float32(1))
        total, maximum, scaled_maximum = totals[q], maxima[q], scaled_maxima[q]
        norm = norms[item]
        for c in range(len(total)):
            cosine = dense_row[carts.candidates[q, c]]
            total[c] += cosine
            maximum[c] = max(maximum[c], cosine)
            scaled_maximum[c] = max(scaled_maximum[c], cosine / norm)
