"""The held-out lines of each test basket. They depend on the data and the seed, never on the model."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array, remap_indices
from basketlab.data.baskets import Baskets
from basketlab.models.interactions import InteractionMatrices

HOLDOUT_SIZE = 3


class Targets(NamedTuple):
    """`rarest` and `random` hold three line indices per basket, or -1 if it has fewer than four lines."""

    popularity: Array  # the training popularity of each test line's item; 0 if unseen
    rarest: Array
    random: Array


def select_targets(train: InteractionMatrices, test: Baskets, seed: int) -> Targets:
    """Return each `test` basket's lines that are least popular in `train`, and random ones by `seed`."""
    train_indices = remap_indices(np.arange(len(test.items)), test.items, train.baskets.items)
    popularity = np.append(train.popularity, 0)[train_indices]
    popularity_rank = np.argsort(np.argsort(popularity, kind="stable"))
    random_keys = np.random.default_rng(seed).integers(2**30, size=len(test.item))
    rarest = _select_smallest(popularity_rank[test.item], test)
    return Targets(popularity[test.item], rarest, _select_smallest(random_keys, test))


def build_holdout_table(train: Baskets, test: Baskets, seed: int = 0) -> pd.DataFrame:
    """Return each line of `test`, and whether bHR(pop) and bHR(rnd) hide it, given `train` and `seed`."""
    targets = select_targets(InteractionMatrices(train), test, seed)
    table = test.to_frame()[["basket", "customer", "item"]]
    table["hidden_pop"] = table.index.isin(targets.rarest.ravel())
    table["hidden_rnd"] = table.index.isin(targets.random.ravel())
    return table


def _select_smallest(keys: Array, test: Baskets) -> Array:
    """Return the three lines with the smallest `keys` in each basket."""
    packed = keys << 32 | np.arange(len(keys))
    lines = np.empty((len(test), HOLDOUT_SIZE), np.int64)
    for rank in range(HOLDOUT_SIZE):
        lines[:, rank] = np.minimum.reduceat(packed, test.indptr[:-1]) & 0xFFFFFFFF
        packed[lines[:, rank]] |= 1 << 62
    lines[test.sizes <= HOLDOUT_SIZE] = -1
    return lines
