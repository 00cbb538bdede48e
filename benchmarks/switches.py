"""Observed switches between products, for evaluating substitutes and fitting their weights.

Run this file to refit `shop.substitutes.WEIGHTS`. It uses only the training period of each data set.
"""

import numpy as np
import pandas as pd
from scipy import optimize

import basketlab as bl
from basketlab.data.baskets import Baskets
from basketlab.shop.substitutes import WEIGHTS, SubstituteIndex

MAX_SWITCH_COUNT = 8000


def find_switches(train: Baskets, test: Baskets) -> pd.DataFrame:
    """Return the switches from `item` to `substitute`, both indices of `train.items`.

    `item` is in a customer's last purchase of a category in `train`, and `substitute` is in their first
    purchase of that category in `test`, which does not contain `item`.
    """
    keys = ["customer", "category"]

    def select_lines(baskets: Baskets, aggregation: str) -> pd.DataFrame:
        lines = baskets.to_frame().assign(basket_index=baskets.line_basket).dropna(subset=keys)
        lines = lines[lines["basket_index"] == lines.groupby(keys)["basket_index"].transform(aggregation)]
        return lines[keys].assign(item=train.items.get_indexer(lines["item"]))

    last_lines = select_lines(train, "max")
    next_lines = select_lines(test, "min").rename(columns={"item": "substitute"})
    pairs = last_lines.merge(next_lines, on=keys)
    groups = pairs.assign(is_same=pairs["item"] == pairs["substitute"]).groupby([*keys, "item"])
    is_repurchased = groups["is_same"].transform("any")
    return pairs[~is_repurchased & (pairs["substitute"] >= 0)].reset_index(drop=True)


def fit_weights(baskets: Baskets, seed: int = 0) -> pd.Series:
    """Return the coefficients of a conditional logit of the chosen substitute, on the validation period."""
    train, validation = bl.split.calendar(bl.split.calendar(baskets).train)
    switches = find_switches(train, validation)
    switches = switches.sample(min(len(switches), MAX_SWITCH_COUNT), random_state=seed)
    pairs = SubstituteIndex(train.catalogue, train).compute_features(np.unique(switches["item"]))
    pair_index = pd.MultiIndex.from_frame(pairs[["item", "related"]])
    counts = switches.groupby(["item", "substitute"]).size().reindex(pair_index, fill_value=0).to_numpy()
    features = pairs[list(WEIGHTS)].to_numpy()
    item = pd.factorize(pairs["item"])[0]
    item_totals = np.bincount(item, counts)

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(features @ weights)
        probability = odds / np.bincount(item, odds)[item]
        loss = -counts @ np.log(probability) / counts.sum()
        gradient = (probability * item_totals[item] - counts) @ features / counts.sum()
        return loss, gradient

    result = optimize.minimize(compute_loss_and_gradient, np.zeros(len(WEIGHTS)), jac=True)
    return pd.Series(result.x, list(WEIGHTS))


if __name__ == "__main__":
    datasets = {name: bl.datasets.load(name, "product") for name in ("tafeng", "completejourney")}
    print(pd.DataFrame({name: fit_weights(baskets) for name, baskets in datasets.items()}).round(2))
