"""The audience of an item: the customers with the highest probability of buying it in a given period."""

from typing import Any

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.data.arrays import Array, iter_batches
from basketlab.data.baskets import Baskets
from basketlab.errors import require
from basketlab.kernels.queries import Queries
from basketlab.models.base import Model
from basketlab.shop.explanations import build_reason_column
from basketlab.shop.filters import RecommendationOptions, find_id_indices, find_known_items, normalize_ids
from basketlab.shop.probability import predict_probabilities
from basketlab.shop.purchase_history import PurchaseHistory, has_sales, resolve_query_days

DEFAULT_WITHIN_DAYS = 7
_MAX_CUSTOMERS_PER_BATCH = 50_000
# The decay and the prior strengths of `estimate_probabilities_from_rates`.
_HALF_LIFE_DAYS = 60
_PRIOR_DAYS = 30
_PRIOR_VISITS = 10


def build_audience(model: Model, item: str, n: int, **keywords: Any) -> pd.DataFrame:
    """Return the `n` customers with the highest probability of buying `item` under `model`.

    `keywords` are those of `RecommendationOptions`, except that `exclude` holds customer ids.
    """
    options = RecommendationOptions.from_keywords(n, keywords)
    baskets = model.baskets
    days = options.within or DEFAULT_WITHIN_DAYS
    require(len(baskets.customers), "An audience requires a model fitted on sales with a customer column.")
    require(baskets.dated, "An audience requires a model fitted on sales with dates.")
    require(not options.per_category, "`per_category` does not apply to an audience. Omit it.")
    with progress.suppress_output():
        indices = find_known_items(baskets, [item], "requested")
    require(len(indices), f"`item`={item!r} is unknown; expected an item id of the model's sales.")
    item_index = indices[0]
    queries = Queries.from_customers(np.arange(len(baskets.customers), dtype=np.int32), options.day)

    # The last entry is for unknown ids, whose index is -1.
    is_eligible = np.append(has_sales(baskets, queries.customer), False)
    excluded_ids = normalize_ids(options.exclude, baskets.customers)
    is_eligible[find_id_indices(excluded_ids, baskets.customers, "customers to exclude")] = False
    if options.only is not None and item_index not in find_known_items(baskets, options.only, "in stock"):
        progress.log_message(f"Item {item!r} is out of stock, so it has no audience.")
        is_eligible[:] = False
    probability = np.zeros(queries.size)
    for customers in iter_batches(queries.size, _MAX_CUSTOMERS_PER_BATCH):
        batch = queries.take(customers)
        items = np.full(batch.size, item_index)
        if options.new_only or options.again_only:
            statistics = PurchaseHistory(baskets, batch).compute_statistics(np.arange(batch.size), items)
            is_eligible[customers] &= (statistics.purchase_count > 0) == options.again_only
        if (predictions := predict_probabilities(model, batch, days, items[:, None])) is not None:
            probability[customers] = predictions[:, 0]
    if predictions is None:
        day = resolve_query_days(baskets, queries)[0]
        probability = estimate_probabilities_from_rates(baskets, item_index, day, days)

    eligible = np.flatnonzero(is_eligible[:-1])
    audience = eligible[np.argsort(-probability[eligible], kind="stable")[: options.n]]
    table = {
        "rank": np.arange(len(audience)) + 1,
        "customer": baskets.customers.array.take(audience),
        "chance": probability[audience],
    }
    if options.explain:
        lists = np.full((len(audience), 1), item_index)
        table["reason"] = build_reason_column(
            model, queries.take(audience), lists, include_timing=True, include_popularity=False
        )
    return pd.DataFrame(table)


def estimate_probabilities_from_rates(baskets: Baskets, item: int, day: int, days: int) -> Array:
    """Return each customer's probability of buying `item` within `days` of `day`, as a Poisson process.

    P = 1 - exp(-days * visits per day * fraction of visits with the item). Both rates are estimated from
    the `baskets` before `day` with exponential decay, and shrunk towards the mean over all customers.
    """
    earlier_basket_indices = np.flatnonzero((baskets.day < day) & (baskets.customer >= 0))
    require(len(earlier_basket_indices), "No customer has a purchase before `at`. Choose a later date.")
    customer_count = len(baskets.customers)
    customer = baskets.customer[earlier_basket_indices]
    age = baskets.day[earlier_basket_indices[-1]] + 1 - baskets.day[earlier_basket_indices]
    weight = 0.5 ** (age / _HALF_LIFE_DAYS)
    has_item = np.isin(earlier_basket_indices, baskets.line_basket[baskets.item == item])
    visits = np.bincount(customer, weight, customer_count)
    purchases = np.bincount(customer, weight * has_item, customer_count)
    tenure_days = np.zeros(customer_count)
    np.maximum.at(tenure_days, customer, age)
    first_visit_weight = 0.5 ** (tenure_days / _HALF_LIFE_DAYS)
    exposure = (1 - first_visit_weight) * _HALF_LIFE_DAYS / np.log(2)
    # The exposure starts at the first visit, so that visit is not counted as an event.
    repeat_visits = np.maximum(visits - first_visit_weight, 0)
    mean_rate = (repeat_visits.sum() + 1) / (exposure.sum() + _PRIOR_DAYS)  # smoothed, so never 0
    visit_rate = (repeat_visits + _PRIOR_DAYS * mean_rate) / (exposure + _PRIOR_DAYS)
    item_fraction = (purchases + _PRIOR_VISITS * purchases.sum() / visits.sum()) / (visits + _PRIOR_VISITS)
    return -np.expm1(-days * visit_rate * item_fraction)
