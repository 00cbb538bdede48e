"""Features from the inner products, from -1 to 1, of item embeddings (see embeddings.py)."""

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.queries import Queries
from basketlab.kernels.threads import jit, jit_no_alloc
from basketlab.kernels.top_k import fill_array
from basketlab.ranker.features.inputs import Batch, Features, Histories, Lines

MAX_HISTORY_LINES = 100


def compute_embedding_features(batch: Batch, times_bought: Array) -> Features:
    """Return the similarity of each candidate in `batch` to the cart and to the history.

    The history similarity is -1 where `times_bought` > 0, because the customer's purchases would inflate it.
    """
    inputs = batch.inputs
    cart, cart_max, history = out = np.zeros((3, *batch.item.shape), np.float32)
    embeddings = inputs.associations.embeddings
    _compute_similarities(embeddings, batch.queries, inputs.lines, batch.histories, batch.item, out)
    return {
        # The mean and maximum similarity to the cart's items.
        "cart_embedding_similarity": cart,
        "cart_embedding_similarity_max": cart_max,
        # The mean similarity to the items of the customer's latest lines.
        "history_embedding_similarity": np.where(times_bought > 0, -1, history),
    }


@jit
def _compute_similarities(
    embeddings: Array, carts: Queries, lines: Lines, histories: Histories, candidates: Array, out: Array
) -> None:
    dimensions = embeddings.shape[1]
    width = candidates.shape[1]
    candidate_matrix = np.empty((dimensions, width), np.float32)  # transposed, to vectorise over candidates
    history_mean = np.empty(dimensions, np.float32)
    similarity = np.empty(width, np.float32)
    for q in range(len(candidates)):
        for c in range(width):
            vector = embeddings[candidates[q, c]]
            for k in range(dimensions):
                candidate_matrix[k, c] = vector[k]

        mean, maximum = out[0, q], out[1, q]
        cart_size = np.float32(carts.indptr[q + 1] - carts.indptr[q])
        for line in range(carts.indptr[q], carts.indptr[q + 1]):
            _multiply_vector_matrix(embeddings[carts.item[line]], candidate_matrix, similarity)
            for c in range(width):
                mean[c] += similarity[c] / cart_size
                maximum[c] = max(maximum[c], similarity[c])

        fill_array(history_mean, np.float32(0))
        line_count = 0
        for basket in histories.basket[histories.start[q] : histories.stop[q]]:
            for line in range(lines.indptr[basket], lines.indptr[basket + 1]):
                vector = embeddings[lines.item[line]]
                for k in range(dimensions):
                    history_mean[k] += vector[k]
                line_count += 1
            if line_count >= MAX_HISTORY_LINES:
                break
        for k in range(dimensions):
            history_mean[k] /= np.float32(max(line_count, 1))
        _multiply_vector_matrix(history_mean, candidate_matrix, out[2, q])


@jit_no_alloc
def _multiply_vector_matrix(vector: Array, matrix: Array, out: Array) -> None:
    """Set `out` = `vector` @ `matrix`, with a fixed order of summation. len(vector) is a multiple of 4."""
    fill_array(out, np.float32(0))
    for k in range(0, len(vector), 4):
        v0, v1, v2, v3 = vector[k], vector[k + 1], vector[k + 2], vector[k + 3]
        for c in range(len(out)):
            out[c] += (
                v0 * matrix[k, c] + v1 * matrix[k + 1, c] + v2 * matrix[k + 2, c] + v3 * matrix[k + 3, c]
            )
