"""Recommendations for customers and carts, and audiences."""

import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import basketlab as bl
from basket_builders import random_baskets


def test_batch_logs_unknown_id_counts(sample_baskets, capsys):
    model = bl.model("history").fit(sample_baskets)
    carts = pd.DataFrame(
        {"customer": ["C001", "X", "X"], "item": ["P002", "P002", "Y"], "time": "2024-05-01"}
    )

    model.recommend_many(["C001", "X", "X", "Z"])
    model.recommend_carts(bl.read(carts))

    stderr = capsys.readouterr().err
    assert "Unknown customers, 2 of 3" in stderr
    assert "Unknown customers, 1 of 2" in stderr and "Unknown items in the carts, 1 of 2" in stderr


@pytest.mark.parametrize("spec", ["history", "cos", "user", "ranker:trees=0"])
def test_again_only_returns_due_items_from_history(spec, sales, weekly_baskets):
    model = bl.model(spec).fit(weekly_baskets)
    purchases = set(zip(sales["customer"], sales["item"], strict=True))

    def get_recommended_pairs(**options):
        table = model.recommend_many("all", n=100, again_only=True, **options)
        return set(zip(table["customer"], table["item"], strict=True))

    due = get_recommended_pairs(within=7)
    assert get_recommended_pairs() == purchases and due < purchases
    # c03 bought soap in weeks 1, 5 and 9, and c00 in weeks 0, 4 and 8. The query is in week 10.
    assert ("c03", "soap") not in due and ("c03", "milk") in due
    assert ("c00", "soap") in get_recommended_pairs(within=7, at="2024-03-25")


def test_customer_table_sets_query_date_per_row(run_cli, model_path, sales, tmp_path):
    (tmp_path / "customers.csv").write_text("customer,time\nc00,2024-01-02\nc00,2024-01-01\nnobody,\nc01,\n")
    arguments = "--again-only", "-n", 100, "--format", "json"

    code, stdout, stderr = run_cli(
        "recommend", model_path, "--customers", tmp_path / "customers.csv", *arguments
    )

    table = pd.DataFrame(json.loads(stdout)).groupby("customer")["item"].agg(sorted)
    assert code == 0 and "Unknown customers, 1 of 3" in stderr
    assert table["c00"] == sorted(sales.loc[sales["basket"] == "0-0", "item"])
    assert table["c01"] == sorted(set(sales.loc[sales["customer"] == "c01", "item"]))


def test_batch_size_does_not_change_result(weekly_baskets, monkeypatch):
    model = bl.model("history").fit(weekly_baskets)
    options = {"again_only": True, "within": 7, "explain": True}
    full_table = model.recommend_many("all", **options)
    monkeypatch.setattr("basketlab.shop.recommendations._MAX_QUERIES_PER_BATCH", 9)

    pd.testing.assert_frame_equal(model.recommend_many("all", **options), full_table)
    assert model.recommend_many([], **options).empty


@pytest.mark.parametrize(("cap", "max_categories"), [(1, 32), (2, 32), (1, 0)])
def test_category_cap_preserves_order_of_full_ranking(sample_baskets, monkeypatch, cap, max_categories):
    monkeypatch.setattr("basketlab.shop.category_cap._MAX_SEPARATE_CATEGORIES", max_categories)
    model = bl.model("user").fit(sample_baskets)
    n = 14
    full_table = model.recommend_many("all", n=1000, exclude=["P002"])
    category = full_table["item"].map(sample_baskets.catalogue["category"])
    expected = full_table.groupby(["customer", category]).head(cap).groupby("customer").head(n)

    table = model.recommend_many("all", n=n, exclude=["P002"], per_category=cap)

    assert table[["customer", "item"]].values.tolist() == expected[["customer", "item"]].values.tolist()


@pytest.mark.parametrize("spec", ["pop", "ranker:trees=0"])
def test_audience_is_sorted_by_plausible_probability(spec, sales, weekly_baskets):
    model = bl.model(spec).fit(weekly_baskets)
    buyers = set(sales.loc[sales["item"] == "craze", "customer"])

    table = model.audience("pasta", within=7)

    assert table["rank"].tolist() == list(range(1, 71)) and table["chance"].is_monotonic_decreasing
    assert 0.1 < table["chance"].mean() < 0.3  # one visit per week, with purchase probability 0.2
    assert set(model.audience("craze", again_only=True)["customer"]) == buyers
    assert set(model.audience("craze", new_only=True)["customer"]) == set(sales["customer"]) - buyers
    assert model.audience("pasta", 1, exclude=table["customer"][:1])["customer"][0] == table["customer"][1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("recommend --customers all --at 03/04/2024", "--at"),
        ("recommend --customers all --within 0", "within"),
        ("recommend --customers all --again-only --new-only", "--again-only"),
        ("recommend --customers all --customer c01", "--customers"),
        ("recommend --customers absent.csv", "absent.csv"),
        ("recommend --again-only", "customer"),
        ("related --kind together --per-category 1", "category"),
        ("audience --item P999", "P999"),
    ],
)
def test_invalid_input_prints_one_message_and_no_output(run_cli, model_path, arguments, expected):
    command, *options = arguments.split()

    code, stdout, stderr = run_cli(command, model_path, *options, "--format", "json")

    assert (code, stdout) == (2, "") and expected in stderr and len(stderr.splitlines()) == 1


@settings(max_examples=15, deadline=None, derandomize=True)
@given(random_baskets, st.integers(1, 12))
def test_all_list_kinds_satisfy_invariants_on_random_baskets(baskets, day):
    model = bl.model("history").fit(baskets)
    at = f"2024-01-{day:02}"
    lines = baskets.to_frame()
    history = lines[lines["time"] < at].drop_duplicates(["customer", "item"])

    repeat_items = model.recommend_many("all", again_only=True, at=at, explain=True)
    new_items = model.recommend_many("all", new_only=True, at=at, explain=True)

    assert sorted(repeat_items["customer"] + repeat_items["item"]) == sorted(
        history["customer"] + history["item"]
    )
    assert len(repeat_items) + len(new_items) == len(baskets.customers) * len(baskets.items)
    assert (model.related("together")["lift"] > 1).all()
    assert model.related("instead").query("item == related").empty
    assert model.audience(baskets.items[0])["chance"].between(0, 1).all()
