import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basketlab import lists
from basketlab.shop.probability import ProbabilisticModel

# After the cutoff, ann's cart is bread. For milk, her next visits are: hit, miss, hit, miss, miss.
SALES = {
    "ann": {1: "milk bread", 2: "milk", 10: "bread", 12: "milk", 14: "tea", 16: "milk", 18: "tea", 20: "tea"},
    "bob": {1: "tea", 11: "bread"},
    "new": {12: "milk"},
}


@pytest.fixture(scope="module")
def split():
    lines = [
        (customer, f"2024-01-{day:02}", item)
        for customer, visits in SALES.items()
        for day, items in visits.items()
        for item in items.split()
    ]
    return bl.split.calendar(bl.read(pd.DataFrame(lines, columns=["customer", "time", "item"])), "2024-01-05")


@pytest.fixture(scope="module")
def replay(split):
    return lists.replay(
        {name: bl.model(name).fit(split.train) for name in ("pop", "history")}, split.test, n=1
    )


def test_training_customers_get_offers_regardless_of_return(replay):
    assert replay.offers.astype(object).fillna("never").values.tolist() == [
        ["pop", "ann", "milk", "repeat", 1],
        ["pop", "bob", "milk", "new", "never"],
        ["history", "ann", "milk", "repeat", 1],
        ["history", "bob", "tea", "repeat", "never"],
    ]


@pytest.mark.parametrize(
    ("k", "expected_suffix"),
    [(1, "14 deleted"), (2, "16 purchased, 18 to_buy, 20 deleted"), (3, "16 purchased, 18 to_buy")],
)
def test_item_is_deleted_after_k_consecutive_misses(replay, k, expected_suffix):
    rows = replay.log(k).query("user == 'ann' and recommender == 'pop'")

    actual = ", ".join(f"{row.time.day} {row.state}" for row in rows.itertuples())
    assert actual == f"10 offered, 10 to_buy, 12 purchased, 14 to_buy, {expected_suffix}"
    assert set(rows.loc[rows["observed"], "state"]) == {"purchased"}


def test_summary_counts_shared_and_unbought_offers(replay):
    summary = replay.summary(k=2, days=5)

    assert summary[["offers", "hit_rate", "purchases_per_offer"]].values.tolist() == [[2, 1, 0.5]] * 2


def test_identical_offers_give_zero_difference(replay):
    gains = replay.against("pop", k=2, days=10)

    assert gains["difference"].to_dict() == {"history": 0}
    assert gains["low"].item() < 0 < gains["high"].item()


def test_log_filters_by_kind(replay):
    assert replay.log(2, "new")[["user", "recommender"]].drop_duplicates().values.tolist() == [["bob", "pop"]]


def test_model_trained_on_test_period_is_rejected(split):
    with pytest.raises(bl.InputError, match="overlaps `test`"):
        lists.replay({"pop": bl.model("pop").fit(split.train.extend(split.test))}, split.test)


class SpyModel(ProbabilisticModel):
    """Records each query's day, its horizon, and the last day of the training data."""

    has_probabilities = True

    def learn(self):
        self.calls = getattr(self, "calls", [])

    def score(self, queries):
        return np.zeros((queries.size, len(self.baskets.items)))

    def predict_probabilities(self, queries, days, items):
        return np.zeros(items.shape)

    def rank_for_period(self, queries, days, n, item_filter):
        origin = self.baskets.day[0] - 1
        self.calls += [(day - origin, days, self.baskets.day[-1] - origin) for day in queries.day]
        return self.rank(queries, n, item_filter)


@pytest.mark.parametrize(("daily", "last_training_day"), [(True, 10), (False, 2)])
def test_queries_use_within_and_only_earlier_sales(split, daily, last_training_day):
    models = {"spy": SpyModel().fit(split.train), "pop": bl.model("pop").fit(split.train)}
    lists.replay(models, split.test, within=14, daily=daily)

    assert models["spy"].calls == [(10, 14, 2), (11, 14, last_training_day)]
    assert all(model.baskets is split.train for model in models.values())


def test_updates_include_customers_outside_sample():
    lines = [("ann", 1, "milk"), ("ann", 1, "bread"), ("ann", 9, "bread")]
    lines += [(f"new{number}", 8, "tea") for number in range(5)]
    sales = pd.DataFrame(
        [(customer, f"2024-01-0{day}", item) for customer, day, item in lines],
        columns=["customer", "time", "item"],
    )
    train, test = bl.split.calendar(bl.read(sales), "2024-01-05")
    models = {"pop": bl.model("pop").fit(train)}

    assert list(lists.replay(models, test, n=1).offers["item"]) == ["tea"]
    assert list(lists.replay(models, test, n=1, daily=False).offers["item"]) == ["milk"]
