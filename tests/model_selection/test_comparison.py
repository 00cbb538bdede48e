"""`compare`: tuning on validation data, and the test results."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import basketlab as bl
from basketlab.data import statistics
from basketlab.evaluation.holdout import build_holdout_table
from basketlab.model_selection.comparison import build_grids
from basketlab.models.registry import get_model_class, list_families


def test_tuning_grids_have_equal_size():
    assert {len(get_model_class(family).grid) for family in list_families()} == {0, 4}


def test_model_selection_is_independent_of_test_data(sample_baskets):
    sales = sample_baskets.to_frame()
    is_test_line = sales["time"] > bl.split.calendar(sample_baskets).train.to_frame()["time"].max()
    sales.loc[is_test_line, "item"] = np.random.default_rng(0).permutation(sales.loc[is_test_line, "item"])
    original = bl.compare(sample_baskets, ["ease", "user", "pop"])
    permuted = bl.compare(bl.read(sales), ["ease", "user", "pop"])

    assert_frame_equal(original.tuning, permuted.tuning)
    assert original.winner.spec == permuted.winner.spec
    assert original.results["whr_loo"][0] > 2 * permuted.results["whr_loo"][0]


@pytest.mark.parametrize(
    ("baskets_per_day", "expected_day_count"), [(100, 20), (300, 20), (400, 14), (800, 7)]
)
def test_large_data_validates_on_last_whole_weeks(baskets_per_day, expected_day_count):
    basket = np.arange(125 * baskets_per_day).repeat(2)
    time = np.datetime64("2024-01-01") + basket // baskets_per_day
    sales = bl.read(pd.DataFrame({"basket": basket, "time": time, "item": np.arange(len(basket)) % 5}))

    splits = bl.compare(sales, ["pop"]).splits

    assert len(np.unique(splits["validation"].test.day)) == expected_day_count
    assert sum(map(len, splits["validation"])) == len(splits["test"].train)


def test_compare_accepts_custom_model(sample_baskets):
    class CustomPopularity(bl.Model):
        def score(self, queries):
            return np.tile(self.purchases.popularity, (queries.size, 1))

    comparison = bl.compare(sample_baskets, [CustomPopularity(), "pop"], split="last")

    assert comparison.results["whr_loo"].nunique() == 1
    assert "too little data to tell" in comparison.verdict


def test_examples_match_winner_hit_rates(sample_baskets):
    comparison = bl.compare(sample_baskets, ["fresh:l2=50", "pop"])
    test = comparison.splits["test"].test
    examples = comparison.examples
    holdout = build_holdout_table(*comparison.splits["test"]).query("hidden_rnd")
    hits = examples.assign(label=test.get_basket_ids()[examples["basket"]]).merge(
        holdout, left_on=["label", "item"], right_on=["basket", "item"]
    )
    hit_rates = comparison.per_basket["fresh:l2=50"]["bhr_rnd"].iloc[examples["basket"].unique()]

    assert set(examples["basket"].value_counts()) == {3}
    assert set(hits["basket_x"]) == set(hit_rates.index[hit_rates > 0]) != set()


def test_small_sample_gives_inconclusive_verdict(sample_baskets):
    comparison = bl.compare(statistics.sample_customers(sample_baskets, 12), ["ease", "pop"])

    assert comparison.verdict.startswith("There is too little")


@pytest.mark.parametrize(("metric", "expected_grid_size"), [("whr_loo", 1), ("bhr_pop", 4)])
def test_discovery_is_tuned_only_for_rare_item_metrics(metric, expected_grid_size):
    assert [len(grid) for grid in build_grids(["ranker", "ease"], metric)] == [expected_grid_size, 4]
