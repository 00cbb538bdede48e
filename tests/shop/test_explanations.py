"""The text of every explanation is verified against the sales."""

import re

import pandas as pd
import pytest

import basketlab as bl
from basketlab.models.registry import list_families
from basketlab.shop.explanations import TEMPLATES

WEEK = pd.Timedelta(days=7)


def verify_explanation(reason, sales, customer, cart, item, day):
    """Assert that `reason` agrees with `sales`, and return its kind."""
    earlier = sales[sales["time"] < day]
    history = earlier[earlier["customer"] == customer].sort_values("time")
    has_item = (history["item"] == item).groupby(history["basket"], sort=False).any().tolist()
    dates = history.loc[history["item"] == item, "time"].drop_duplicates()
    intervals = dates.diff().dropna().dt.days
    week_counts = earlier.loc[earlier["time"] >= day - WEEK, "item"].value_counts()

    def parse_numbers(pattern):
        match = re.fullmatch(pattern, reason)
        return match and [float(number) for number in match.groups()]

    if reason == "in the last basket":
        assert has_item[-1]
        return "last_basket"
    if values := parse_numbers(r"in (\d+) of the last (\d+) baskets"):
        assert values == [sum(has_item[-5:]), len(has_item[-5:])]
        return "recent_baskets"
    if values := parse_numbers(r"in (\d+) of (\d+) earlier baskets"):
        assert values == [sum(has_item), len(has_item)]
        return "earlier_baskets"
    if values := parse_numbers(r"bought every (\d+) days?"):
        assert len(intervals) > 1 and set(intervals) == set(values)
        return "fixed_gap"
    if values := parse_numbers(r"bought every (\d+) to (\d+) days"):
        assert values == [intervals.min(), intervals.max()]
        return "regular_gap"
    if values := parse_numbers(r"last bought (\d+) days? ago"):
        assert values == [(day - dates.max()).days]
        return "last_bought"
    if match := re.fullmatch("goes with (.+) in the cart", reason):
        a, b = (set(sales.loc[sales["item"] == item_id, "basket"]) for item_id in (item, match[1]))
        assert match[1] in cart and len(a & b) >= 3
        assert len(a & b) * sales["basket"].nunique() / len(a) / len(b) > 1
        return "goes_with"
    if values := parse_numbers(r"selling at ([\d.]+) times its usual rate in the last 7 days"):
        sale_times = earlier.loc[(earlier["item"] == item) & (earlier["time"] < day - WEEK), "time"]
        baseline_rate = len(sale_times) / (day - WEEK - sale_times.min()).days
        assert values[0] == pytest.approx(week_counts[item] / 7 / baseline_rate, abs=0.051)
        return "trending"
    if values := parse_numbers(r"among the (\d+) most bought in the last 7 days"):
        assert (week_counts >= week_counts[item]).sum() <= values[0]
        return "top_of_week"
    assert reason == "a best seller"
    support = sales["item"].value_counts()
    assert (support >= support[item]).sum() <= len(support) / 10
    return "best_seller"


def collect_verified_kinds(model, sales):
    kinds = set()
    for customer, cart, at, again_only in [
        ("c01", ["pasta", "other03"], "2024-03-11", False),
        ("c02", [], "2024-03-11", True),
        ("c03", ["milk"], "2024-01-09", False),
        (None, ["sauce"], "2024-03-11", False),
        (None, [], "2024-03-04", False),
    ]:
        table = model.recommend(customer, cart, 100, at=at, again_only=again_only, explain=True)
        for item, text in zip(table["item"], table["reason"], strict=True):
            for reason in filter(None, text.split("; ")):
                kinds.add(verify_explanation(reason, sales, customer, cart, item, pd.Timestamp(at)))
    return kinds


@pytest.mark.parametrize("name", list_families())
def test_explanations_match_sales_for_every_model(name, sales, weekly_baskets):
    model = bl.model("ranker:trees=0" if name == "ranker" else name).fit(weekly_baskets)

    assert {"trending", "best_seller", "last_bought"} <= collect_verified_kinds(model, sales)


def test_queries_cover_every_explanation_kind(sales, weekly_baskets):
    kinds = collect_verified_kinds(bl.model("history").fit(weekly_baskets), sales)
    kinds |= collect_verified_kinds(bl.model("cos").fit(weekly_baskets), sales)

    assert kinds == set(TEMPLATES)


def test_constant_rate_launch_is_not_trending_and_rare_item_has_no_explanation(weekly_baskets):
    reasons = bl.model("pop").fit(weekly_baskets).recommend(n=100, explain=True).set_index("item")["reason"]

    assert "usual rate" not in reasons["launch"] and reasons.iloc[-1] == ""
    assert reasons["craze"].startswith("selling at") and reasons["milk"] == "a best seller"
