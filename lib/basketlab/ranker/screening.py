"""An early exit for evaluation: scoring a few candidates often proves that a hidden item is not a hit."""

from collections.abc import Callable

import numpy as np

from basketlab.data.arrays import Array
from basketlab.ranker.features.inputs import Batch

SCREENING_SIZE = 8  # the number of candidates scored: the hidden items, then the top items by blend


def find_possible_hits(batch: Batch, hidden: Array, depth: Array, score: Callable[[Batch], Array]) -> Array:
    """Return False for each query of `batch` whose `hidden` items cannot be in the top `depth` by `score`.

    The test is exact, because a candidate's score is independent of the others. See `HoldoutMasks`.
    """
    is_hidden = batch.item >= 0
    is_hidden &= np.logical_or.reduce([batch.item == item[:, None] for item in hidden.T])
    is_possible = depth == 0
    rows = np.flatnonzero(~is_possible & is_hidden.any(axis=1))
    if len(rows):
        columns = np.argsort(np.where(is_hidden[rows], -np.inf, -batch.blend[rows]))[:, :SCREENING_SIZE]
        scores = score(batch.take(rows, columns))
        hidden_max = np.where(is_hidden[rows[:, None], columns], scores, -np.inf).max(axis=1, keepdims=True)
        is_possible[rows] = (scores > hidden_max).sum(axis=1) < depth[rows]
    return is_possible
