"""Backtests of buy-again lists and audiences on the sales after a model's training period."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from basketlab.data.baskets import Baskets, require_baskets
from basketlab.evaluation.bootstrap import Bootstrap
from basketlab.models.base import Model
from basketlab.shop.filters import normalize_ids
from basketlab.shop.purchase_history import find_customers_with_sales

CONTACT_PERCENTAGES = (1, 2, 5, 10, 20, 30, 50, 75, 100)


def find_test_purchases(train: Baskets, test: Baskets, days: int) -> pd.DataFrame:
    """Return the distinct `customer` and `item` ids in `test` up to `days` days after the end of `train`."""
    require_baskets("test", test)
    lines = test.select(test.day <= train.day[-1] + days).to_frame()
    return lines.loc[lines["customer"].isin(train.customers), ["customer", "item"]].drop_duplicates()


def compute_email_precision(
    models: Mapping[str, Model], test: Baskets, days: int = 7, n: int = 5
) -> pd.DataFrame:
    """Return the percentage of each model's top `n` buy-again items that `test` contains within `days`.

    The `models` must share their training data. `lead` is the first model's precision minus each other
    one's, with a 95% bootstrap interval over customers.
    """
    train = next(iter(models.values())).baskets
    purchases = find_test_purchases(train, test, days).assign(hit=100.0)
    per_customer = {}
    for name, model in models.items():
        lists = model.recommend_many("all", n, again_only=True, within=days)
        hits = lists.merge(purchases, how="left")["hit"].fillna(0).groupby(lists["customer"])
        # The mean of this metric is weighted by `size`, so every recommended item has equal weight.
        metrics = pd.DataFrame({"macro_hr_loo": hits.mean(), "size": hits.size()})
        per_customer[name] = metrics.reindex(train.customers).fillna(0)
    bootstrap = Bootstrap(per_customer, np.arange(len(train.customers)), "macro_hr_loo")
    leads = bootstrap.compute_leads(next(iter(models))).set_index("over")[["lead", "low", "high"]]
    return bootstrap.estimate.to_frame("precision").join(leads)


def compute_gain_curves(
    model: Model, test: Baskets, items: Iterable[str], days: int = 7, seed: int = 0
) -> pd.DataFrame:
    """Return the cumulative gains of the audiences of `items`, for their buyers in `test` within `days`.

    Each row is the percentage of buyers among a top percentage of customers, for `model` and for a baseline
    that ranks by past purchase count and breaks ties at random with `seed`.
    """
    train = model.baskets
    customers = find_customers_with_sales(train)
    count = len(customers)
    rng = np.random.default_rng(seed)
    purchases = find_test_purchases(train, test, days)
    past_counts = model.purchases.sum_by_customer()[customers]
    model_hits = np.zeros(count)
    baseline_hits = np.zeros(count)
    for item in normalize_ids(items, train.items):
        is_buyer = train.customers.isin(purchases.loc[purchases["item"] == item, "customer"])
        audience = model.audience(item, count, within=days)
        model_hits += is_buyer[train.customers.get_indexer(audience["customer"])]
        past_count = past_counts[:, train.items.get_loc(item)].toarray()
        baseline_hits += is_buyer[customers[np.argsort(rng.random(count) - past_count)]]
    gains = pd.DataFrame({"by chance of buying": model_hits, "bought it before": baseline_hits}).cumsum()
    rows = [max(count * percentage // 100, 1) - 1 for percentage in CONTACT_PERCENTAGES]
    curves = 100 * gains.iloc[rows] / gains.iloc[-1]
    return curves.set_axis(pd.Index(CONTACT_PERCENTAGES, name="contacted"))
