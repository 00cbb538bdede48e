"""Each feature group against manually derived values, on a shop of five baskets."""

from math import sqrt

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import basketlab as bl
from basketlab.kernels.queries import Queries
from basketlab.models.interactions import InteractionMatrices
from basketlab.ranker.associations import assign_segments, find_top_regions, learn_associations
from basketlab.ranker.embeddings import compute_item_embeddings
from basketlab.ranker.features import FEATURE_GROUPS, compute_features, drop_feature_groups
from basketlab.ranker.features.categories import choose_prefix_lengths, encode_categories
from basketlab.ranker.features.inputs import MISSING_RECENCY, Batch, FeatureInputs
from basketlab.ranker.features.traffic import Traffic
from basketlab.ranker.features.trends import TrendStore

BASKETS = [
    ("A", 1, "milk tea"),
    ("B", 1, "cream tea"),
    ("A", 5, "milk"),
    ("B", 5, "milk tea"),
    ("A", 9, "milk cream"),
]
PRICES = {"milk": 4, "cream": 9, "tea": 1}
CATEGORIES = {"milk": "dairy", "cream": "dairy", "tea": "drinks"}
BASKET_MATRIX = np.array([[name in names for name in ("cream", "milk", "tea")] for _, _, names in BASKETS])
AGE_DAYS = np.array([8, 8, 4, 4, 0])  # each basket's age in days at the last sale
LINE_WEIGHT = np.sqrt(8 / BASKET_MATRIX.sum(axis=1))  # the weight of a line in each basket
# Each item's share of the nine lines, with a pseudo-count of 0.5 per item.
SHARE = np.array([2.5, 4.5, 3.5]) / 10.5


def sum_decayed_lines(decay):
    """Return each item's weighted line count. The days with sales are four days apart."""
    return (LINE_WEIGHT * decay ** (AGE_DAYS / 4)) @ BASKET_MATRIX


def compute_gram(half_life):
    return BASKET_MATRIX.T * (LINE_WEIGHT * 0.5 ** (AGE_DAYS / half_life)) @ BASKET_MATRIX


MILK_LONG_TERM_SHARE = (sum_decayed_lines(0.997)[1] + 0.5) / (sum_decayed_lines(0.997).sum() + 2.5)


def compute_item_features(item, customer="A", cart=("tea",), day=15):
    """Return the features of the candidate `item`, for a query on `day` of January 2024."""
    rows = [
        (customer_id, f"2024-01-0{sale_day}", name, PRICES[name], CATEGORIES[name], f"{customer_id}-town")
        for customer_id, sale_day, names in BASKETS
        for name in names.split()
    ]
    shop = bl.read(pd.DataFrame(rows, columns=["customer", "time", "item", "price", "category", "region"]))
    purchases = InteractionMatrices(shop)
    segments = assign_segments(shop, find_top_regions(shop))
    associations = learn_associations(purchases, np.ones(len(shop), bool), segments)
    category = encode_categories(shop, choose_prefix_lengths(shop))
    inputs = FeatureInputs.from_purchases(purchases, associations, segments, category)
    customer_index = shop.customers.get_indexer([customer])[0]
    queries = Queries.from_cart(customer_index, shop.items.get_indexer(list(cart)), shop.day[0] + day - 1)
    cutoff = np.minimum(queries.day, shop.day[-1] + 1)
    trend = TrendStore(purchases, True).get_snapshot(cutoff)
    blend = np.full((1, 3), 0.25, np.float32)
    candidates = shop.items.get_indexer([item])[None]
    batch = Batch.from_blend(inputs, trend, queries, cutoff, np.array([7.0]), blend, candidates)
    return {name: values.item() for name, values in compute_features(batch).items()}


def assert_features(actual, **expected):
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_history_features():
    slow_weight_sum = 1 + 0.97 + 0.97**2
    fast_weight_sum = 1 + 0.7 + 0.7**2
    overlap = 0.97**2 / 2  # only the oldest basket, of size 2, contains tea
    assert_features(
        compute_item_features("milk"),
        times_bought=3,
        share_of_visits=slow_weight_sum / (slow_weight_sum + 1),
        share_of_last_visits=fast_weight_sum / (fast_weight_sum + 0.5),
        share_of_similar_visits=overlap / (overlap + 0.3),
        baskets_since=0,
        days_since=6,
        own_gap=4,
        overdue=6 / 4,
        overdue_for_item=6 / (4 + 1),
        customer_mean_units=1,
        history_lift=3 / (5 + 10) / MILK_LONG_TERM_SHARE,
        lines_per_day=(5 + 2) / (9 + 30),
        history_popularity=np.log(SHARE[[1, 2, 1, 1, 0]]).mean(),
        visits=3,
        days_since_visit=6,
        customer_basket_size=5 / 3,
        repeat_share=(2 + 1) / (5 + 10),
        cart_repeat_share=1.3 / 2,
    )


def test_history_excludes_query_day_and_is_empty_for_unknown_customer():
    assert_features(compute_item_features("milk", day=9), times_bought=2, days_since=4, visits=2)
    assert_features(
        compute_item_features("milk", customer="unknown"),
        times_bought=0,
        days_since=MISSING_RECENCY,
        overdue=-1,
    )


def solve_ease_for_milk(gram):
    inverse = np.linalg.inv(gram)
    return (-inverse[:, 1] / inverse[1, 1])[[0, 2]]


def test_cart_features():
    # The prior counts the windows of four consecutive ids that contain both items.
    id_prior = np.array([[4, 3, 2], [3, 4, 3], [2, 3, 4]]) / 4
    recent_gram, long_term_gram, cosine_gram = map(compute_gram, (30, 365, 60))
    ease = solve_ease_for_milk(recent_gram + 1.5 * id_prior + np.diag(5 + 0.2 * recent_gram.diagonal()))
    long_term_ease = solve_ease_for_milk(
        long_term_gram + (5 + 0.1 * long_term_gram.diagonal().mean()) * np.eye(3)
    )
    squared_norms = cosine_gram.diagonal() + 10
    cosine = (cosine_gram[:, 1] / np.sqrt(squared_norms * squared_norms[1]))[[0, 2]]
    assert_features(
        compute_item_features("milk", cart=["cream", "tea"]),
        ease=ease.mean(),
        ease_sum=ease.sum(),
        ease_max=ease.max(),
        ease_lift=ease.mean() / MILK_LONG_TERM_SHARE,
        long_term_ease=long_term_ease.mean(),
        long_term_ease_max=long_term_ease.max(),
        cosine=cosine.mean(),
        cosine_max=cosine.max(),
        confidence_max=cosine_gram[2, 1] / squared_norms[2],
        cart_size=2,
        cart_popularity=np.log(SHARE[[0, 2]]).mean(),
    )
    assert_features(
        compute_item_features("tea", cart=["cream", "milk"]),
        inverse_id_distance=1 / 2 + 1,
        inverse_id_distance_max=1,
    )


def test_customer_cosine_similarity_is_masked_for_purchased_items():
    # Before day 5, A has milk and tea. The rows are square roots of counts, each with three non-zeros.
    rows = np.sqrt([[1, 3, 1], [1, 1, 2]]) * (8 / 3) ** 0.25
    gram = rows.T @ rows
    cosine = gram[0] / np.sqrt((gram.diagonal() + 10) * (gram[0, 0] + 10))
    assert_features(compute_item_features("cream", day=5), customer_cosine_similarity=cosine[1:].mean())
    assert_features(compute_item_features("milk"), customer_cosine_similarity=-1)


def test_neighbour_vote():
    # Three baskets of size 2 contain the cart. Milk is in two of them, aged 9 and 5 days.
    old, new = (1 / (2 + 2) * 30 / (30 + np.array([9, 5]))) ** 2
    assert_features(compute_item_features("milk"), neighbour_vote=(old + new) / (2 * old + new + 0.001))


def build_traffic(daily_counts):
    """Return the traffic of `daily_counts` baskets from a Monday on, and the day after the last sale."""
    days = np.datetime64("2024-01-01") + np.repeat(np.arange(len(daily_counts)), daily_counts)
    shop = bl.read(pd.DataFrame({"basket": np.arange(len(days)), "time": days, "item": "milk"}))
    return Traffic.from_baskets(shop), shop.day[-1:] + 1


def test_effective_period_length():
    # Six weeks of 10 baskets per day and none on Sundays, with a spike of 100 on the last Monday.
    traffic, sunday = build_traffic(np.tile([10, 10, 10, 10, 10, 10, 0], 6) + 90 * (np.arange(42) == 35))
    daily_baseline = 60 / 7 + 4

    assert traffic.forecast_length(sunday, sunday, 14) == pytest.approx(14)
    assert traffic.forecast_length(sunday, sunday, 1) == pytest.approx(4 / daily_baseline)
    assert traffic.forecast_length(sunday, sunday + 1, 1) == pytest.approx(14 / daily_baseline)
    assert traffic.measure_length(sunday - 6, sunday - 6, 1) == pytest.approx(104 / daily_baseline)


@pytest.mark.parametrize(("recent_count", "expected"), [(28, 7 * (16 * 1.6 + 4) / (16 + 4)), (5, 7)])
def test_forecast_tracks_increase_and_ignores_decrease(recent_count, expected):
    # The trimmed mean of 10, 10, 10, 28 and 28 is 16, so the growth is (28 + 4) / (16 + 4) = 1.6.
    traffic, cutoff = build_traffic([10] * 28 + [recent_count] * 14)

    assert traffic.forecast_length(cutoff, cutoff, 7) == pytest.approx(expected)


def test_forecast_growth_excludes_closed_weekdays():
    # The shop is open on three weekdays, with a growth of 1.6.
    traffic, cutoff = build_traffic(np.outer([10, 10, 10, 10, 28, 28], [0, 0, 0, 0, 1, 1, 1]).ravel())

    expected = (3 * 16 * 1.6 + 7 * 4) / (3 * 16 / 7 + 4)
    assert traffic.forecast_length(cutoff, cutoff, 7) == pytest.approx(expected)


def test_weekday_lift_excludes_query_day():
    lines = LINE_WEIGHT[:, None] * BASKET_MATRIX
    expected = lines[:2].sum() / (lines.sum() + 1) * lines[:, 1].sum()

    # 1 and 15 January are Mondays. 9 January is the only Tuesday with sales.
    assert_features(compute_item_features("milk"), weekday_lift=(LINE_WEIGHT[0] + 20) / (expected + 20))
    assert_features(compute_item_features("milk", day=9), weekday_lift=1)


def test_embedding_features():
    # The rows are customers A and B; the columns are cream, milk and tea.
    counts = np.sqrt([[1, 3, 1], [1, 1, 2]]) * (8 / 3) ** 0.25
    _, values, vectors = np.linalg.svd(counts / np.sqrt((counts**2).sum(axis=0) + 10))
    cream, milk, tea = (values[1] * vectors[1] / (abs(values[1] * vectors[1]) + 0.02)).round(4)

    assert_features(
        compute_item_features("cream", cart=["milk", "tea"], day=5),
        cart_embedding_similarity=cream * (milk + tea) / 2,
        cart_embedding_similarity_max=max(cream * milk, cream * tea),
        history_embedding_similarity=cream * (milk + tea) / 2,
    )
    assert_features(
        compute_item_features("milk"), cart_embedding_similarity=milk * tea, history_embedding_similarity=-1
    )


def test_embeddings_approximate_exact_svd():
    rng = np.random.default_rng(0)
    item_cluster = np.arange(400) % 49
    customer_cluster = rng.integers(49, size=(5000, 1))
    purchases = rng.random((5000, 400)) < np.where(item_cluster == customer_cluster, 0.7, 0.01)
    normalized = purchases / np.linalg.norm(purchases, axis=0)
    _, values, right_vectors = np.linalg.svd(normalized, full_matrices=False)
    expected = right_vectors[1:49].T * values[1:49]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) + 0.02

    embeddings = compute_item_embeddings(sparse.csr_array(normalized))

    np.testing.assert_allclose(embeddings @ embeddings.T, expected @ expected.T, atol=0.01)


def test_recent_pair_features():
    features = compute_item_features("milk")
    # Tea is in three baskets of size 2, each with weight 0.4. Two of them contain milk.
    expected = 3 * 0.4 * features["recent_share"]
    assert_features(
        features, recent_pair_excess=(0.8 - expected) / (1 + 1.2), recent_pair_lift_max=1.3 / (expected + 0.5)
    )


def test_category_features():
    dairy_share = SHARE[:2].sum()
    assert_features(
        compute_item_features("cream", customer="B", cart=["milk", "tea"]),
        category2_cart_lift=1.1 / (2 * dairy_share + 0.1),
        category2_history_lift=(1 + 0.97 + 0.3) / (2 * 1.97 * dairy_share + 0.3),
        category2_days_since=10,
    )


def test_trend_features():
    month = (sum_decayed_lines(0.975)[1] + 300 * MILK_LONG_TERM_SHARE) / (
        sum_decayed_lines(0.975).sum() + 300
    )
    week = (sum_decayed_lines(0.88)[1] + 300 * month) / (sum_decayed_lines(0.88).sum() + 300)
    short_term = (sum_decayed_lines(0.6)[1] + 300 * week) / (sum_decayed_lines(0.6).sum() + 300)
    unweighted = 0.6 ** (AGE_DAYS / 4) @ BASKET_MATRIX
    assert_features(
        compute_item_features("milk"),
        trend_basket_size=(unweighted[1] + 300 * week) / (unweighted.sum() + 300) / short_term,
        long_term_share=MILK_LONG_TERM_SHARE,
        trend_month=month / MILK_LONG_TERM_SHARE,
        trend_week=week / month,
        price_change=0,
    )

    # Tea's last sale is on the second day with sales, and the third has two lines.
    lines_at_last_sale = (LINE_WEIGHT * 0.975 ** (AGE_DAYS / 4))[:4] @ BASKET_MATRIX[:4]
    assert_features(
        compute_item_features("tea", cart=[]),
        missed_sales=lines_at_last_sale[2] / lines_at_last_sale.sum() * 2 * LINE_WEIGHT[4],
        days_on_sale=3 / 4,
        availability=1 / (1 + (1 / 4) ** 2),
    )


def test_item_statistics_and_context_features():
    features = compute_item_features("milk")
    assert_features(
        features,
        price=4,
        mean_units=1,
        repurchase_gap=4,
        basket_size=(3 * sqrt(2) + 1) / 4,
        stale_days=5,
        region_lift=(3 + 20) / (5 * 4 / 9 + 20),
        age_lift=1,
        blend_lift=0.25 / features["recent_share"],
    )


EXPECTED_GROUP_MEMBERS = {
    "price": ["price", "price_change", "price_change_yesterday"],
    "age": ["age_lift"],
    "region": ["region_lift"],
    "category": [
        *(f"category{level}_{source}_lift" for level in range(4) for source in ("cart", "history")),
        *("category0_in_cart", "category1_days_since", "category2_days_since"),
    ],
    "weekday": ["weekday", "weekday_lift"],
    "rhythm": [
        *("days_since", "days_since_visit", "category1_days_since", "category2_days_since"),
        *("overdue", "overdue_for_item", "own_gap", "repurchase_gap"),
    ],
    "trend": [
        *("recent_share", "recent_pair_excess", "recent_pair_excess_max", "recent_pair_lift_max"),
        *("trend_month", "trend_week", "trend_days", "trend_yesterday", "trend_acceleration"),
        *("trend_basket_size", "missed_sales", "days_on_sale", "stale_days"),
        *("price_change", "price_change_yesterday"),
    ],
}


@pytest.mark.parametrize("group", FEATURE_GROUPS | EXPECTED_GROUP_MEMBERS)
def test_group_drops_exactly_its_features(group):
    features = compute_item_features("milk")

    remaining = drop_feature_groups(features, [group])

    assert "blend" in remaining
    assert set(features) - set(remaining) == set(EXPECTED_GROUP_MEMBERS[group])
