"""Descriptive statistics and samples of baskets."""

import numpy as np
import pandas as pd
from scipy import sparse

from basketlab.data.arrays import iter_batches
from basketlab.data.baskets import Baskets

_ITEMS_PER_BATCH = 1000


def describe_counts(baskets: Baskets) -> pd.DataFrame:
    """Return the thesis's Table 1 for `baskets`: the minimum, median, mean and maximum of three counts."""
    counts = {
        "units per basket": np.bincount(baskets.line_basket, baskets.units),
        "units per item": np.bincount(baskets.item, baskets.units),
        "baskets per customer": np.diff(baskets.visits[0]),
    }
    aggregates = ["min", "median", "mean", "max"]
    return pd.DataFrame({name: pd.Series(values).agg(aggregates) for name, values in counts.items()}).T


def compute_sparsity(baskets: Baskets) -> float:
    """Return the fraction of item pairs in `baskets` that have no buyer in common."""
    shopper = baskets.get_shopper_indices()[baskets.line_basket]
    purchase_matrix = sparse.csr_array((np.ones(len(shopper), bool), (shopper, baskets.item)))
    buyers = purchase_matrix.T.tocsr()
    pair_count = sum(
        (buyers[batch] @ purchase_matrix).nnz for batch in iter_batches(buyers.shape[0], _ITEMS_PER_BATCH)
    )
    return float(1 - pair_count / len(baskets.items) ** 2)


def sample_customers(baskets: Baskets, count: int, seed: int = 0) -> Baskets:
    """Return all the `baskets` of `count` customers, drawn at random with `seed`."""
    shopper = baskets.get_shopper_indices()
    sampled = np.random.default_rng(seed).permutation(np.unique(shopper))[:count]
    return baskets.select(np.isin(shopper, sampled))


def get_best_sellers(baskets: Baskets, count: int) -> pd.Index:
    """Return the ids of the `count` items with the most units sold in `baskets`."""
    return baskets.items[np.argsort(-np.bincount(baskets.item, baskets.units), kind="stable")[:count]]
