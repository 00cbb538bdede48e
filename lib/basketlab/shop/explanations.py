"""Explanations of recommendations: statistics of the sales, which `format_explanations` renders as text.

Explanations are independent of the model's scores, so they hold for any model. An item may have none.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from basketlab.data.arrays import Array
from basketlab.data.dates import DAYS_PER_WEEK
from basketlab.kernels.queries import Queries
from basketlab.models.base import Model
from basketlab.shop.association_rules import get_association_rules
from basketlab.shop.product_names import get_display_names
from basketlab.shop.purchase_history import RECENT_BASKET_COUNT, PurchaseHistory, resolve_query_days

TEMPLATES = {
    "last_basket": "in the last basket",
    "recent_baskets": "in {count} of the last {total} baskets",
    "earlier_baskets": "in {count} of {total} earlier baskets",
    "fixed_gap": "bought every {count} {days}",
    "regular_gap": "bought every {count} to {total} days",
    "last_bought": "last bought {count} {days} ago",
    "goes_with": "goes with {item}{suffix}",
    "trending": "selling at {ratio:.1f} times its usual rate in the last 7 days",
    "best_seller": "a best seller",
    "top_of_week": "among the {total} most bought in the last 7 days",
}
_BEST_SELLER_FRACTION = 0.1
_MAX_BEST_SELLERS = 50
_MIN_TREND_RATIO = 1.5
_TREND_SIGNIFICANCE_LEVEL = 0.001
_MIN_BASELINE_DAYS = 14
_MIN_BASELINE_BASKETS = 5


class Explanation(NamedTuple):
    """One statistic that supports an item. `TEMPLATES[kind]` shows which fields it uses."""

    kind: str
    count: int = 0  # type: ignore[assignment]
    total: int = 0
    ratio: float = 0.0
    item: str | None = None  # the id of the cart item in a "goes_with" explanation


def format_explanations(
    explanations: Iterable[Explanation], get_name: Callable[[str], str], suffix: str = " in the cart"
) -> str:
    """Return one item's `explanations` as text. `get_name` maps an id to a name, which `suffix` follows."""
    return "; ".join(
        TEMPLATES[kind].format(
            count=count,
            total=total,
            ratio=ratio,
            item=item and get_name(item),
            suffix=suffix,
            days="day" if count == 1 else "days",
        )
        for kind, count, total, ratio, item in explanations
    )


def build_reason_column(model: Model, queries: Queries, lists: Array, **options: bool) -> Any:
    """Return `explain_recommendations(model, queries, lists, **options)` as an array of text."""
    get_name = get_display_names(model.baskets.catalogue).get
    per_item = explain_recommendations(model, queries, lists, **options)
    return pd.array([format_explanations(explanations, get_name) for explanations in per_item], dtype="str")


def explain_recommendations(
    model: Model,
    queries: Queries,
    lists: Array,
    include_timing: bool = False,
    include_popularity: bool = True,
) -> list[list[Explanation]]:
    """Return the explanations of each item of `lists`, which has a row per query and is padded with -1.

    They describe the history and the cart of `queries`, if `model` uses them. `include_timing` adds purchase
    intervals and recency, and `include_popularity` adds sales statistics for otherwise unexplained items.
    """
    baskets = model.baskets
    query, rank = np.nonzero(lists >= 0)
    item = lists[query, rank].astype(np.int64)
    explanations: list[list[Explanation]] = [[] for _ in item]
    if (model.uses_customer or include_timing) and (queries.customer >= 0).any():
        statistics = PurchaseHistory(baskets, queries).compute_statistics(query, item)
        entries = np.flatnonzero(statistics.purchase_count)
        for entry, values in zip(entries.tolist(), np.array(statistics).T[entries].tolist(), strict=True):
            explanations[entry].append(_explain_frequency(*values[:3]))
            if include_timing and baskets.dated:
                explanations[entry] += _explain_timing(*values[3:])
    if model.uses_cart and len(queries.item):
        rules = get_association_rules(model).iter_best_rules(queries.take(query), item)
        for entry, cart_item, count, lift in rules:
            cart_item_id = baskets.items[cart_item]
            explanations[entry].append(Explanation("goes_with", count, ratio=lift, item=cart_item_id))

    unexplained_indices = np.flatnonzero([include_popularity and not entry for entry in explanations])
    days = resolve_query_days(baskets, queries)[query[unexplained_indices]]
    for day in np.unique(days):
        entries = unexplained_indices[days == day]
        for entry, popularity in zip(entries, _explain_popularity(model, item[entries], day), strict=True):
            explanations[entry] = popularity
    return explanations


def _explain_frequency(basket_count: int, purchase_count: int, recent_count: int) -> Explanation:
    if basket_count == 1:
        return Explanation("last_basket", 1, 1)
    if recent_count:
        return Explanation("recent_baskets", recent_count, min(basket_count, RECENT_BASKET_COUNT))
    return Explanation("earlier_baskets", purchase_count, basket_count)


def _explain_timing(days_since_last: int, min_interval: int, max_interval: int) -> list[Explanation]:
    recency = Explanation("last_bought", days_since_last)
    if not min_interval:
        return [recency]
    kind = "fixed_gap" if min_interval == max_interval else "regular_gap"
    return [Explanation(kind, min_interval, max_interval), recency]


def _explain_popularity(model: Model, items: Array, day: int) -> list[list[Explanation]]:
    """Return the first of "trending", "best_seller" and "top_of_week" that applies to each of `items`."""
    baskets = model.baskets
    k = int(np.clip(_BEST_SELLER_FRACTION * len(baskets.items), 1, _MAX_BEST_SELLERS))
    is_best_seller = _is_in_top_k(get_association_rules(model).support, k)[items]
    is_top_of_week = np.zeros(len(items), bool)
    trend = np.zeros(len(items))
    if baskets.dated and baskets.day[0] + DAYS_PER_WEEK <= day <= baskets.day[-1] + 1:
        start, stop = baskets.indptr[np.searchsorted(baskets.day, [day - DAYS_PER_WEEK, day])]
        week_counts = np.bincount(baskets.item[start:stop], minlength=len(baskets.items))
        is_top_of_week = _is_in_top_k(week_counts, k)[items]
        trend = _compute_trend_ratios(model, items, week_counts[items], day)

    def explain_item(ratio: float, is_top_overall: bool, is_top_recently: bool) -> list[Explanation]:
        if ratio:
            return [Explanation("trending", ratio=ratio)]
        if is_top_overall:
            return [Explanation("best_seller", total=k)]
        return [Explanation("top_of_week", total=k)] if is_top_recently else []

    columns = trend.tolist(), is_best_seller.tolist(), is_top_of_week.tolist()
    return list(map(explain_item, *columns, strict=True))


def _is_in_top_k(counts: Array, k: int) -> Array:
    """Return whether each of `counts` exceeds 1 and is among the `k` largest under any tie-breaking."""
    return counts > max(np.partition(counts, -k - 1)[-k - 1] if k < len(counts) else 0, 1)


def _compute_trend_ratios(model: Model, items: Array, week_counts: Array, day: int) -> Array:
    """Return the sales rate of `items` in the week before `day` over their baseline; 0 if not significant.

    Rates are in baskets per selling day. The baseline runs from the item's first sale to that week.
    """
    baskets = model.baskets
    rules = get_association_rules(model)
    counts = rules.count_baskets_before(items, int(np.searchsorted(baskets.day, day - DAYS_PER_WEEK)))
    week_start, week_stop = np.searchsorted(rules.selling_days, [day - DAYS_PER_WEEK, day])
    week_days = week_stop - week_start
    days = week_start - np.searchsorted(rules.selling_days, baskets.day[rules.find_first_baskets(items)])
    is_testable = (days >= _MIN_BASELINE_DAYS) & (counts >= _MIN_BASELINE_BASKETS) & (week_counts > 0)
    counts, days, week_counts = (values[is_testable] for values in (counts, days, week_counts))
    ratio = week_counts / week_days / (counts / days)
    p_value = special.bdtrc(week_counts - 1, week_counts + counts, week_days / (week_days + days))
    trend = np.zeros(len(items))
    trend[is_testable] = ratio * ((ratio >= _MIN_TREND_RATIO) & (p_value < _TREND_SIGNIFICANCE_LEVEL))
    return trend
