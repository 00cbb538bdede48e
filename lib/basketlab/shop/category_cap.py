"""Ranking with a limit on the number of items per category."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array, iter_batches
from basketlab.kernels.queries import CandidateFilter, Queries, Ranking

RankFunction = Callable[[Queries, int, CandidateFilter], Ranking]

_MAX_ENTRIES_PER_BATCH = 2_000_000
_MAX_SEPARATE_CATEGORIES = 32  # the maximum category count for one ranking pass per category


def rank_with_cap(
    rank: RankFunction,
    queries: Queries,
    n: int,
    item_filter: CandidateFilter,
    categories: pd.Series,
    cap: int,
) -> Ranking:
    """Return `rank(queries, n, item_filter)` with at most `cap` items of each of the items' `categories`.

    Items without a category are not limited. An incomplete list is ranked again at four times the depth or,
    if there are few categories and the depth could reach the whole catalogue, once per category.
    """
    category = pd.factorize(categories)[0]
    result = Ranking.create_empty(queries.size, n)
    pending = np.arange(queries.size)
    depth = 4 * n
    by_category = False
    while len(pending):
        depth = min(depth, len(category))
        incomplete = []
        for batch in iter_batches(len(pending), _MAX_ENTRIES_PER_BATCH // depth + 1):
            rows = pending[batch]
            batch_queries = queries.take(rows)
            batch_filter = item_filter.take(rows)
            if by_category:
                ranking = _rank_each_category(rank, batch_queries, n, batch_filter, category, cap)
            else:
                ranking = rank(batch_queries, depth, batch_filter)
            _write_capped_rows(ranking, category, cap, result, rows)
            incomplete.append(rows[(result.item[rows, -1] < 0) & (ranking.item[:, -1] >= 0)])
        if by_category or depth == len(category):
            break
        pending = np.concatenate(incomplete)
        depth *= 4
        by_category = category.max() < _MAX_SEPARATE_CATEGORIES
    return result


def _rank_each_category(
    rank: RankFunction, queries: Queries, n: int, item_filter: CandidateFilter, category: Array, cap: int
) -> Ranking:
    """Return each category's top items, merged by score. `item_filter.limit` must be constant."""
    is_excluded = np.zeros(len(category), bool)
    if len(item_filter.limit):
        is_excluded = item_filter.item_values > item_filter.limit[0]
    rankings = []
    for code in np.unique(category[~is_excluded]):
        item_values = (is_excluded | (category != code)).astype(float)
        category_filter = item_filter._replace(item_values=item_values, limit=np.zeros(queries.size))
        rankings.append(rank(queries, n if code < 0 else min(cap, n), category_filter))
    item = np.hstack([ranking.item for ranking in rankings])
    score = np.hstack([ranking.score for ranking in rankings])
    order = np.lexsort((item, -score, item < 0))
    return Ranking(np.take_along_axis(item, order, 1), np.take_along_axis(score, order, 1))


def _write_capped_rows(ranking: Ranking, category: Array, cap: int, result: Ranking, rows: Array) -> None:
    """Copy `ranking` to the `rows` of `result`, skipping the items after the first `cap` of a category."""
    item = ranking.item
    groups = (category[item] + 1 + (len(category) + 1) * np.arange(len(item))[:, None]).ravel()
    rank_in_category = pd.Series(groups).groupby(groups).cumcount().to_numpy().reshape(item.shape)
    is_selected = (item >= 0) & ((rank_in_category < cap) | (category[item] < 0))
    new_rank = is_selected.cumsum(axis=1) - 1
    row, column = np.nonzero(is_selected & (new_rank < result.item.shape[1]))
    result.item[rows[row], new_rank[row, column]] = item[row, column]
    result.score[rows[row], new_rank[row, column]] = ranking.score[row, column]
