"""Features from the candidate's category, at four levels from coarse (0) to fine (3).

A level groups items by a prefix of their category code or id: category codes are usually hierarchical, and a
barcode's prefix identifies the manufacturer. If the codes are arbitrary, the trees ignore these features.
"""

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.kernels.queries import Queries
from basketlab.kernels.threads import jit_no_alloc
from basketlab.ranker.features.inputs import MISSING_RECENCY, Batch, Features, Histories, Lines

LEVEL_COUNT = 4
MAX_BASKETS = 50  # the maximum number of baskets read from the customer's history
BASKET_DECAY = 0.97
MAX_CODE_LENGTH = 1000


def compute_category_features(batch: Batch) -> Features:
    """Return the frequency of each candidate's categories in the cart and history of its query in `batch`."""
    inputs = batch.inputs
    cart_count, history_count, days_since = totals = np.zeros((3, LEVEL_COUNT, *batch.item.shape), np.float32)
    history_lines = np.zeros((len(batch.item), 1), np.float32)
    scratch = np.zeros((3, len(inputs.category_share)), np.float32)
    _sum_categories(
        inputs.lines,
        batch.histories,
        inputs.category,
        scratch,
        batch.queries,
        batch.item,
        totals,
        history_lines,
    )
    share = np.moveaxis(inputs.category_share.take(inputs.category.take(batch.item, axis=0)), 2, 0)
    cart_size = np.diff(batch.queries.indptr)[:, None].astype(np.float32)
    lifts = {
        # The observed / expected number of cart items in the candidate's category.
        "cart_lift": (cart_count + 0.1) / (cart_size * share + 0.1),
        # The observed / expected number of history lines in the category, with exponential decay.
        "history_lift": (history_count + 0.3) / (history_lines * share + 0.3),
    }
    return {
        f"category{k}_{name}": values[k] for name, values in lifts.items() for k in range(LEVEL_COUNT)
    } | {
        # The fraction of the cart in the candidate's coarsest category.
        "category0_in_cart": cart_count[0] / (cart_size + 1),
        # The days since the customer's last purchase in the category, at levels 1 and 2.
        "category1_days_since": days_since[1],
        "category2_days_since": days_since[2],
    }


def choose_prefix_lengths(baskets: Baskets) -> Array:
    """Return, for each level, the length of the code prefix that defines a category in `baskets`."""
    lengths = []
    for codes, exponent in _get_level_codes(baskets):
        distinct = codes.drop_duplicates()
        counts = [distinct.str[:length].nunique() for length in range(1, 16)]
        nearest = np.abs(np.log(counts) - exponent * np.log(len(distinct))).argmin()
        lengths.append(MAX_CODE_LENGTH if exponent == 1 else nearest + 1)
    return np.array(lengths)


def encode_categories(baskets: Baskets, prefix_lengths: Array) -> Array:
    """Return [item, level]: category indices for `baskets` by `prefix_lengths`, unique across levels."""
    levels = zip(_get_level_codes(baskets), prefix_lengths.tolist(), strict=True)
    indices = np.column_stack([pd.factorize(codes.str[:length])[0] for (codes, _), length in levels])
    return (indices * LEVEL_COUNT + np.arange(LEVEL_COUNT)).astype(np.uint32)


def _get_level_codes(baskets: Baskets) -> list[tuple[pd.Series, float]]:
    """Return (codes, exponent) for each level: n distinct codes should give n^exponent categories."""
    ids = baskets.items.to_series()
    if "category" not in baskets.catalogue:
        return [(ids, exponent) for exponent in (0.2, 0.4, 0.68, 0.82)]
    categories = baskets.catalogue["category"].fillna(ids)
    return [(categories, 0.4), (categories, 0.7), (categories, 1), (ids, 0.88)]


@jit_no_alloc
def _sum_categories(
    lines: Lines,
    histories: Histories,
    category: Array,
    scratch: Array,
    queries: Queries,
    candidates: Array,
    out: Array,
    history_lines: Array,
) -> None:
    indptr = lines.indptr
    cart_count, history_count, days_since = scratch[0], scratch[1], scratch[2]
    for q in range(len(candidates)):
        for item in candidates[q]:  # only the candidates' categories are read, so only they are reset
            for level in range(LEVEL_COUNT):
                k = category[item, level]
                cart_count[k] = 0
                history_count[k] = 0
                days_since[k] = MISSING_RECENCY
        for item in queries.item[queries.indptr[q] : queries.indptr[q + 1]]:
            for level in range(LEVEL_COUNT):
                cart_count[category[item, level]] += 1
        weight = np.float32(1)
        for basket in histories.basket[histories.start[q] : histories.stop[q]][:MAX_BASKETS]:
            age = np.float32(queries.day[q] - lines.day[basket])
            for line in range(indptr[basket], indptr[basket + 1]):
                history_lines[q, 0] += weight
                for level in range(LEVEL_COUNT):
                    k = category[lines.item[line], level]
                    history_count[k] += weight
                    days_since[k] = min(days_since[k], age)
            weight *= np.float32(BASKET_DECAY)
        for level in range(LEVEL_COUNT):
            for c, item in enumerate(candidates[q]):
                k = category[item, level]
                out[0, level, q, c] = cart_count[k]
                out[1, level, q, c] = history_count[k]
                out[2, level, q, c] = days_since[k]
