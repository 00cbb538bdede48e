"""`evaluate`: metrics on hand-computed cases, daily updates, and the absence of leakage."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from pandas.testing import assert_frame_equal

import basketlab as bl
from basket_builders import parse_baskets, random_baskets
from basketlab.evaluation.holdout import build_holdout_table
from basketlab.kernels.queries import HoldoutMasks, Queries

# Popularity is 5 : 4 : 3 : 2 : 1 for items a to e, with a total of 15.
TRAINING_BASKETS = ["A 1 a b c d e", "B 1 a b c d", "C 1 a b c", "D 1 a b", "E 1 a"]


@pytest.fixture(scope="module")
def popularity_model():
    return bl.model("pop").fit(parse_baskets(*TRAINING_BASKETS))


def test_hit_rates_match_hand_computed_values(popularity_model):
    test = parse_baskets("A 2 a b d e", "N 2 a c", "B 2 a", "C 2 x y z e")
    result = bl.evaluate(popularity_model, test).iloc[0]

    # Basket A is a hit: for the cart a, the top three (b c d) include a target. C's x y z are unknown items.
    assert result["bhr_pop"] == 50
    # Leave-one-out hits a twice and b once; d, e and c rank below a more popular item.
    assert result["macro_hr_loo"] == pytest.approx(100 * 3 / 10)
    assert result["whr_loo"] == pytest.approx(
        100 * ((10 + 11) / (10 + 11 + 13 + 14) + 10 / (10 + 12) + 0) / 3
    )
    assert result["item_hr_loo"] == pytest.approx(100 * 2 / 8)
    assert (result["baskets_new"], result["whr_loo_new"]) == (1, pytest.approx(100 * 10 / 22))


def test_next_basket_metrics_match_hand_computed_values(popularity_model):
    result = bl.evaluate(popularity_model, parse_baskets("D 2 b c e"), n=2).iloc[0]

    assert result["next_recall"] == pytest.approx(100 / 3)
    assert result["next_ndcg"] == pytest.approx(100 / np.log2(3) / (1 + 1 / np.log2(3)))
    assert (result["next_recall_repeat"], result["next_recall_novel"]) == (100, 0)
    assert (result["next_precision"], result["next_hit_ratio"]) == (50, 100)
    assert result["next_ndcg_whole"] == pytest.approx(100 / np.log2(3) / (1 + 1 / np.log2(3) + 1 / 2))


def test_precision_and_hit_ratio_skip_baskets_without_holdout(popularity_model):
    result = bl.evaluate(popularity_model, parse_baskets("A 2 a b c d", "B 2 e"), n=4).iloc[0]

    # For any one-item cart, the top four include all three hidden items.
    assert (result["precision"], result["hit_ratio"], result["next_hit_ratio"]) == (75, 100, 50)
    assert (result["baskets_precision"], result["baskets_next_precision"]) == (1, 2)


def test_multiple_list_lengths_equal_separate_runs(sample_baskets):
    train, test = bl.split.calendar(sample_baskets)
    model = bl.model("fresh").fit(train)
    combined = bl.evaluate(model, test, n=[20, 3]).iloc[0]

    for n in (3, 20):
        separate = bl.evaluate(model, test, n=n).iloc[0]["recall":"coverage"]
        assert list(combined[separate.index + f"@{n}"]) == list(separate)


def test_next_basket_metrics_use_unfiltered_test_baskets():
    train, test = bl.split.last_basket(parse_baskets(*TRAINING_BASKETS, "B 2 a", "C 3 e x", "A 4 b c d e x"))
    model = bl.model("pop").fit(train)
    result = bl.evaluate(model, test, n=2).iloc[0]
    per_basket = bl.evaluate(model, test, n=2, per_basket=True)

    assert dict(zip(per_basket["customer"], per_basket["next_recall"], strict=True)) == {
        "A": 20,
        "B": 100,
        "C": 0,
    }
    assert (result["next_recall"], result["baskets_next_recall"], result["baskets_whr_loo"]) == (40, 3, 1)
    assert result["whr_loo"] == bl.evaluate(model, test)["whr_loo"].item()


def test_daily_evaluation_equals_manual_update_loop(sample_baskets):
    train, test = bl.split.calendar(sample_baskets)
    model = bl.model("fresh").fit(train)
    expected = []
    daily = bl.evaluate(model, test, daily=True, n=5, per_basket=True)["next_recall"]
    for day in np.unique(test.day):
        day_baskets = test.select(test.day == day)
        expected += list(bl.evaluate(model, day_baskets, n=5, per_basket=True)["next_recall"])
        model.update(day_baskets)

    assert list(daily) == expected


def test_daily_relearning_equals_refit(sample_baskets):
    train, test = bl.split.calendar(sample_baskets)
    daily = bl.evaluate(bl.model("ease").fit(train), test, daily=True, relearn_days=1, n=5, per_basket=True)
    day = test.day[-1]
    refit = bl.model("ease").fit(sample_baskets.select(sample_baskets.day < day))
    expected = bl.evaluate(refit, test.select(test.day == day), n=5, per_basket=True)

    np.testing.assert_array_equal(daily["macro_hr_loo"][test.day == day], expected["macro_hr_loo"])


def test_update_count_is_bounded_for_long_test_period(sample_baskets):
    class UpdateRecorder(bl.model("pop").__class__):
        def update(self, baskets):
            update_sizes.append(len(baskets))
            return super().update(baskets)

    update_sizes = []
    split = bl.split.calendar(sample_baskets, "2024-01-10")
    (notes,) = bl.sweep([UpdateRecorder()], *split, daily=True)["notes"]

    assert 20 <= len(update_sizes) < 30 < 60 < len(np.unique(split.test.day))
    assert f"{len(update_sizes)} updates" in notes


@settings(max_examples=25, deadline=None, derandomize=True)
@given(random_baskets, random_baskets)
def test_leave_one_out_equals_recommend_loop(train, test):
    assume((test.sizes > 1).any())
    model = bl.model("cos").fit(train)
    carts = [
        (customer, set(lines["item"]))
        for (_, customer), lines in test.to_frame().groupby(["basket", "customer"])
    ]
    hits = [
        list(model.recommend(customer, cart - {item}, n=1)["item"]) == [item]
        for customer, cart in carts
        for item in cart
        if len(cart) > 1
    ]

    assert bl.evaluate(model, test)["macro_hr_loo"].item() == pytest.approx(100 * np.mean(hits))


@pytest.mark.parametrize("spec", ["ranker", "ease", "user"])
def test_ranking_is_independent_of_hidden_items(sample_baskets, spec):
    train, test = bl.split.calendar(sample_baskets)
    model = bl.model(spec).fit(train)
    rankings = []
    test = test.select(test.sizes > 3)
    carts = test.select(lines=~build_holdout_table(train, test)["hidden_rnd"].to_numpy()).to_frame()
    for hidden_item in ("P001", "P144"):
        cart_lines = carts[~carts["item"].isin(["P001", "P144"])]
        hidden_lines = cart_lines.drop_duplicates("basket").assign(item=hidden_item)
        baskets = bl.read(pd.concat([cart_lines, hidden_lines]))
        queries = Queries.from_baskets(baskets, train)
        masks = HoldoutMasks.create_empty(len(baskets))
        masks.hidden[:, 0] = train.items.get_loc(hidden_item)
        rankings.append(model.rank_masked(queries, masks, 10))

    np.testing.assert_array_equal(rankings[0].item, rankings[1].item)
    np.testing.assert_allclose(rankings[0].score, rankings[1].score, rtol=1e-12)


def test_daily_results_are_independent_of_later_sales(sample_baskets):
    train, test = bl.split.calendar(sample_baskets)
    model = bl.model("ranker").fit(train)
    is_first_half = test.day <= np.median(test.day)
    full_results = bl.evaluate(model, test, daily=True, per_basket=True)
    prefix_results = bl.evaluate(model, test.select(is_first_half), daily=True, per_basket=True)
    metrics = ["bhr_pop", "whr_loo"]

    assert_frame_equal(full_results.loc[is_first_half, metrics], prefix_results[metrics])
    assert not full_results[metrics].equals(bl.evaluate(model, test, per_basket=True)[metrics])
    assert model.baskets is train


def test_evaluate_rejects_data_frame(popularity_model):
    with pytest.raises(bl.InputError, match="`test` is a DataFrame; expected Baskets"):
        bl.evaluate(popularity_model, popularity_model.baskets.to_frame())
