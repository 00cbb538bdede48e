"""Replay of a purchase history as a shopping-list log. Purchases are observed; other rows are imputed."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from basketlab import progress
from basketlab.data.arrays import Array, remap_indices
from basketlab.data.baskets import Baskets
from basketlab.data.dates import SECONDS_PER_DAY
from basketlab.errors import require, require_choice
from basketlab.lists.chain import DELETED, PURCHASED, TO_BUY
from basketlab.lists.log import OFFERED
from basketlab.lists.results import Benchmark, benchmark
from basketlab.lists.simulation import build_log_frame
from basketlab.lists.verdict import add_reversed_pairs
from basketlab.model_selection.daily import iter_daily_periods
from basketlab.models.base import Model
from basketlab.models.interactions import InteractionMatrices

_SUMMARY_COLUMNS = [
    *("offers", "hit_rate", "p_bought", "purchases_per_offer"),
    *("km_deleted", "km_low", "km_high", "p_deleted", "caution"),
]


@dataclass(frozen=True)
class Replay:
    """The result of `replay`: several models' offers to the same customers, and the subsequent sales.

    `carts`: each customer's first basket after the cut, at which the offers are made.
    `test`: all of those customers' baskets after the cut.
    `offers`: one row per recommender, user and item. `kind` is "repeat" if the user had bought the item, and
        otherwise "new". `hit` is 1 if the item is in the user's next basket, and NaN if there is none.
    """

    carts: Baskets
    test: Baskets
    offers: pd.DataFrame

    @property
    def end(self) -> pd.Timestamp:
        """The time of the last sale."""
        return pd.Timestamp(self.test.time[-1], unit="s", tz="UTC")

    def log(self, k: int, kind: str | None = None) -> pd.DataFrame:
        """Return the list log that results if every offer (of one `kind`) is accepted.

        An item is deleted after `k` consecutive visits without a purchase. A bought item is relisted at the
        next visit. Each recommender has a separate `parallel_list`, so two can offer a user the same item.
        """
        require(k >= 1, f"`k`={k} is out of range; expected at least 1 visit.")
        offers = self._select_offers(kind)
        customer, item = _get_offer_indices(self.test, offers)
        offsets, visit_basket = self.test.visits
        day = self.test.time / SECONDS_PER_DAY
        basket_items = InteractionMatrices(self.test).by_basket()
        active_indices = np.arange(len(offers))
        visit = offsets[customer]
        last_visit = offsets[customer + 1] - 1
        events = [(active_indices, day[visit_basket[visit]], state) for state in (OFFERED, TO_BUY)]
        is_bought = np.zeros(len(offers), bool)
        miss_count = np.zeros(len(offers), int)
        while len(
            active_indices := active_indices[
                (miss_count[active_indices] < k) & (visit[active_indices] < last_visit[active_indices])
            ]
        ):
            visit[active_indices] += 1
            basket = visit_basket[visit[active_indices]]
            is_relisted = is_bought[active_indices]
            is_bought[active_indices] = _has_entries(basket_items, basket, item[active_indices])
            miss_count[active_indices] = np.where(
                is_bought[active_indices], 0, miss_count[active_indices] + 1
            )
            masks = {
                TO_BUY: is_relisted,
                PURCHASED: is_bought[active_indices],
                DELETED: miss_count[active_indices] >= k,
            }
            events += [(active_indices[mask], day[basket[mask]], state) for state, mask in masks.items()]
        labels = {name: offers[name].array for name in ("user", "item", "recommender")}
        log = build_log_frame(
            events, pd.Timestamp(0, tz="UTC"), **labels, parallel_list=labels["recommender"]
        )
        return log.assign(observed=log["state"] == "purchased")

    def benchmark(self, k: int, days: float = 30, kind: str | None = None) -> Benchmark:
        """Return the benchmark at `days` of the log for `k` and `kind`, observed until the last sale."""
        return benchmark(self.log(k, kind), end=self.end, days=days)

    def summary(self, k: int, days: float = 30, kind: str | None = None) -> pd.DataFrame:
        """Return each recommender's observed `hit_rate` beside its benchmark for `k`, `days` and `kind`."""
        summary = self.benchmark(k, days, kind).summary
        hit_rate = self._select_offers(kind).groupby("recommender")["hit"].mean()
        summary["hit_rate"] = hit_rate.reindex(summary["recommender"]).to_numpy()
        return summary.set_index("recommender")[_SUMMARY_COLUMNS]

    def against(self, control: str, k: int, days: float = 30) -> pd.DataFrame:
        """Return the proportion deleted of `control` minus each other's for `k` and `days`, largest first."""
        require_choice("`control`", control, self.offers["recommender"].cat.categories)
        pairs = add_reversed_pairs(self.benchmark(k, days).differences)
        gains = pairs[pairs["first"] == control].set_index("second").rename_axis("recommender")
        return gains[["difference", "low", "high"]].sort_values("difference", ascending=False, kind="stable")

    def _select_offers(self, kind: str | None) -> pd.DataFrame:
        if kind is None:
            return self.offers
        require_choice("`kind`", kind, ("repeat", "new"))
        return self.offers[self.offers["kind"] == kind]


def replay(
    models: Mapping[str, Model],
    test: Baskets,
    n: int = 5,
    customers: int = 5000,
    seed: int = 0,
    *,
    within: int = 30,
    daily: bool = True,
) -> Replay:
    """Return the `n` offers of each of the fitted `models` to customers at their first visit in `test`.

    `customers`: the maximum size of the sample, drawn with `seed` from those also in the training data.
    `within`: the prediction period for which the models rank items, in days.
    `daily`: update copies of all models after each day. Otherwise all are frozen at the cut.
    """
    require(models, "`models` is empty; expected at least one fitted model.")
    train = next(iter(models.values())).baskets
    require(test.dated, "A replay needs dates, but the baskets in `test` have only an order.")
    require(
        all(model.baskets.time[-1] < test.time[0] for model in models.values()),
        "The training data of `models` overlaps `test` in time. Fit on the first part of a calendar split.",
    )
    eligible_customers = np.flatnonzero(train.customers.get_indexer(test.customers) >= 0)
    require(len(eligible_customers), "No customer in `test` is in the training data of `models`.")
    sampled_customers = np.random.default_rng(seed).permutation(eligible_customers)[:customers]
    sample = test.select(np.isin(test.customer, sampled_customers))
    offsets, visit_basket = sample.visits
    carts = sample.select(visit_basket[offsets[:-1]])
    with progress.suppress_output():
        offers = _make_offers(models, carts, test, n, within, daily)

    is_repeat = _has_entries(InteractionMatrices(train).sum_by_customer(), *_get_offer_indices(train, offers))
    customer, item = _get_offer_indices(sample, offers)
    has_next_visit = np.diff(offsets)[customer] > 1
    next_basket = visit_basket[offsets[customer] + has_next_visit]
    is_hit = _has_entries(InteractionMatrices(sample).by_basket(), next_basket, item)
    offers["kind"] = np.where(is_repeat, "repeat", "new")
    offers["hit"] = np.where(has_next_visit, is_hit, np.nan)
    return Replay(carts, sample, offers)


def _make_offers(
    models: Mapping[str, Model], carts: Baskets, sales: Baskets, n: int, within: int, daily: bool
) -> pd.DataFrame:
    """Return each model's top `n` for each of `carts`. A day's `sales` update a model only after that day."""
    copies = {name: copy(model) for name, model in models.items()}
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in models}
    periods = iter_daily_periods(list(copies.values()), sales, "Replaying") if daily else [(0, len(sales))]
    for start, stop in periods:
        is_in_period = (sales.day[start] <= carts.day) & (carts.day <= sales.day[stop - 1])
        if is_in_period.any():
            for name, model in copies.items():
                recommendations = model.recommend_carts(carts.select(is_in_period), n, within=within)
                tables[name].append(recommendations.assign(recommender=name))
        if sales.day[stop - 1] >= carts.day[-1]:
            break
    offers = pd.concat(chain(*tables.values()), ignore_index=True).rename(columns={"customer": "user"})
    return offers[["recommender", "user", "item"]].astype("category")


def _has_entries(matrix: sparse.csr_array, rows: Array, columns: Array) -> Array:
    """Return whether each `matrix[rows, columns]` is nonzero. A column of -1 gives False."""
    return (matrix[rows, columns] != 0) & (columns >= 0) if len(rows) else np.zeros(0, bool)


def _get_offer_indices(baskets: Baskets, offers: pd.DataFrame) -> tuple[Array, Array]:
    """Return the customer and item indices of `offers` in `baskets`; -1 for an unknown id."""
    user = offers["user"].array
    item = offers["item"].array
    customer = remap_indices(user.codes, user.categories, baskets.customers)
    return customer, remap_indices(item.codes, item.categories, baskets.items)
