"""The ranker's training, ranking, calibration, updates and saved state."""

import multiprocessing
from copy import copy
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit

import basketlab as bl
from basket_builders import parse_baskets
from basketlab.data import statistics, synthetic
from basketlab.kernels.queries import HoldoutMasks, Queries
from basketlab.model_selection.calibration import collect_outcomes, compute_calibration
from basketlab.models.interactions import InteractionMatrices
from basketlab.ranker import features, model
from basketlab.ranker.candidates import fit_blend_weights
from basketlab.ranker.features.inputs import MAX_CART_SIZE, subsample_carts
from basketlab.ranker.stages import PERIOD_TERMS, compute_log_odds, fit_period_regression
from basketlab.ranker.tasks import build_this_basket_queries, build_within_queries
from basketlab.ranker.training import Examples, _sample_negatives
from basketlab.ranker.trees import MAX_LEAVES, Forest
from basketlab.shop.update import apply_update

# The feature names in files of format 3. A renamed feature needs an entry in `serialization.FEATURE_KEYS`.
STORED_FEATURE_NAMES = """
    age_lift basket_size baskets_since blend blend_lift cart_likeness cart_likeness_max cart_popularity
    cart_repeat_share cart_size category0_cart_lift category0_history_lift category0_in_cart
    category1_cart_lift category1_days_since category1_history_lift category2_cart_lift category2_days_since
    category2_history_lift category3_cart_lift category3_history_lift confidence_max cosine cosine_max days
    days_on_sale days_since days_since_visit ease ease_lift ease_max ease_sum history_lift history_likeness
    history_popularity id_closeness id_closeness_max lines_a_day long_ease long_ease_max missed_sales
    neighbour_lift neighbour_vote overdue overdue_for_item own_gap own_units price price_change
    price_change_yesterday recent_lines_a_day recent_pair_excess recent_pair_excess_max recent_pair_lift_max
    recent_share region_lift repeat_share repurchase_gap repurchase_rate share_of_last_visits
    share_of_similar_visits share_of_visits stale_days still_sold taste taste_lift times_bought
    trend_acceleration trend_basket_size trend_days trend_month trend_week trend_yesterday usual_share
    usual_size usual_units visits weekday weekday_lift
"""


@pytest.fixture(scope="module")
def split(sample_baskets):
    return bl.split.calendar(sample_baskets)


@pytest.fixture(scope="module")
def ranker(split):
    return bl.model("ranker").fit(split.train)


def test_outperforms_baselines_on_tafeng_sample():
    sample_split = bl.split.calendar(statistics.sample_customers(bl.datasets.tafeng(), 1500))
    specs = ["ranker", "pop", "history", "cos", "ease", "fresh", "user", "tifu"]
    results = bl.sweep(specs, *sample_split, n=10)

    assert (results[["whr_loo", "bhr_rnd"]].idxmax() == 0).all()
    # With an empty cart, the ranker only ties with the best baseline.
    assert results["next_recall"][0] > results["next_recall"].max() - 1


@pytest.mark.parametrize("options", [{}, {"within": 7}])
def test_scores_ignore_sales_from_query_day_onward(ranker, split, options):
    query_day = np.unique(split.test.day)[5]
    with_past = copy(ranker)  # `update` would also relearn the associations
    with_past.set_training_data(split.train.extend(split.test.select(split.test.day < query_day)))
    with_future = copy(ranker)
    with_future.set_training_data(split.train.extend(split.test))
    carts = split.test.select(split.test.day == query_day)

    expected, actual, stale = (
        variant.recommend_carts(carts, **options)[["item", "score"]]
        for variant in (with_past, with_future, ranker)
    )
    assert_frame_equal(actual, expected, check_exact=True)
    assert not expected.equals(stale)


def test_update_refreshes_trends(ranker):
    day = str(np.datetime64(int(ranker.baskets.day[-1]) + 1, "D"))
    last_item = ranker.recommend(n=1000)["item"].iloc[-1]
    spike = pd.DataFrame({"customer": [f"new{i}" for i in range(150)], "item": last_item, "time": day})

    recommendations = copy(ranker).update(bl.read(spike)).recommend(n=5, explain=True).set_index("item")

    assert "times its usual rate" in recommendations.loc[last_item, "reason"]


def test_training_targets_are_independent_of_popularity(sample_baskets):
    training = build_this_basket_queries(
        sample_baskets, np.arange(len(sample_baskets)), np.random.default_rng(0)
    )
    counts = np.bincount(sample_baskets.item)
    carts, targets = (part.carts.to_scipy(len(counts)) for part in (training.queries, training.targets))

    assert counts[training.targets.item].mean() == pytest.approx(counts[sample_baskets.item].mean(), rel=0.03)
    assert carts.multiply(targets).nnz == 0
    assert carts.sum(axis=1).min() > 0
    assert (training.cutoff <= training.queries.day).all()


def test_period_targets_are_customer_purchases_outside_cart():
    # A three-day history limits each period to one day.
    shop = parse_baskets("A 1 a b", "A 2 b c", "B 1 a", "B 3 d")
    basket_items = map(set, np.split(shop.item, shop.indptr[1:-1]))
    purchases = dict(zip(zip(shop.customer, shop.day, strict=True), basket_items, strict=True))

    training = build_within_queries(shop, shop.day[0], np.random.default_rng(0))

    carts, targets = (np.split(part.item, part.indptr[1:-1]) for part in (training.queries, training.targets))
    assert {bool(len(target)) for target in targets} == {True, False}
    for customer, day, cart, target in zip(
        training.shopper, training.queries.day, carts, targets, strict=True
    ):
        assert set(target) == purchases.get((customer, day), set()) - set(cart)


def test_blend_recovers_mixture_weights():
    rng = np.random.default_rng(0)
    sources = rng.dirichlet(np.full(50, 0.1), 6)
    expected = np.array([0.4, 0.05, 0.05, 0.3, 0.1, 0.1])
    items = rng.choice(50, 20_000, p=expected @ sources)

    weights = fit_blend_weights(sources.T[items], np.ones((len(items), 6)))

    np.testing.assert_allclose(weights / weights.sum(), expected, atol=0.02)


def test_period_regression_converges_for_subgroup_far_from_prior():
    rng = np.random.default_rng(0)
    row_count = 50_000
    names = ["blend", "days", "lines_per_day", "recent_lines_per_day", "long_term_share", "availability"]
    inputs = {
        name: rng.lognormal(-1, 1, row_count) for name in [*names, "shop_days", "times_bought", "cart_size"]
    }
    inputs["visits"] = rng.integers(1, 9, row_count) * (np.arange(row_count) >= 2000)
    inputs["blend"][:2000] /= 1000
    true_coefficients = np.array(
        [7.0 if term == "is_unknown_customer" else prior for term, (prior, _) in PERIOD_TERMS.items()]
    )
    expected = expit(compute_log_odds(true_coefficients, inputs))
    label = rng.random(row_count) < expected

    coefficients = fit_period_regression(Examples(inputs, label, np.zeros(row_count), np.arange(row_count)))

    actual = expit(compute_log_odds(coefficients, inputs))
    assert actual[:2000].mean() == pytest.approx(expected[:2000].mean(), rel=0.15)


def test_seed_determines_model(split):
    first, same_seed, other_seed = (
        bl.model(f"ranker:trees=5,seed={seed}").fit(split.train).recommend("C001", ["P002"])
        for seed in (0, 0, 1)
    )

    assert_frame_equal(first, same_seed, check_exact=True)
    assert not first.equals(other_seed)


@pytest.mark.parametrize("options", [{}, {"cart": ["P002"]}, {"within": 7}])
def test_scores_are_independent_of_filters(ranker, options):
    unfiltered = ranker.recommend("C001", n=1000, **options).set_index("item")["score"]

    for filters in (
        {"only": unfiltered.index[-1:]},
        {"exclude": unfiltered.index[:3]},
        {"new_only": True},
        {"again_only": True},
    ):
        filtered = ranker.recommend("C001", n=3, **options, **filters).set_index("item")["score"]
        assert list(filtered) == pytest.approx(list(unfiltered[filtered.index]), rel=1e-6)


def test_probabilities_are_calibrated_on_holdout():
    train, test = bl.split.calendar(synthetic.shop(customers=2500, days=100))

    table = compute_calibration(collect_outcomes(bl.model("ranker:trees=20").fit(train), test, days=14))

    assert table["ratio"].between(0.75, 1.25).all()
    assert table["bought"].is_monotonic_increasing


@pytest.mark.parametrize(("days", "has_probabilities"), [(13, False), (14, True)])
def test_probabilities_require_14_days_of_sales(sample_baskets, days, has_probabilities):
    train = sample_baskets.select(sample_baskets.day < sample_baskets.day[0] + days)
    ranker = bl.model("ranker:trees=0").fit(train)

    assert ("chance" in ranker.recommend(within=7)) == has_probabilities
    assert any("gives no chance" in note for note in ranker.notes) != has_probabilities


def test_refit_on_shared_matrices_retains_probabilities(sample_baskets):
    train = sample_baskets.select(slice(600))
    ranker = bl.model("ranker:trees=0").fit(train)

    apply_update(ranker, InteractionMatrices(train.extend(sample_baskets.select(slice(600, None)))))

    assert ranker.last_update.startswith("Refitted")
    assert ranker.has_probabilities


def test_probability_is_monotonic_in_period_length(ranker, split):
    with_carts = Queries.from_baskets(split.test, split.train)
    items = np.tile(np.arange(len(split.train.items)), (with_carts.size, 1))

    for queries in (with_carts, Queries.from_customers(with_carts.customer)):
        probabilities = np.array(
            [ranker.predict_probabilities(queries, days, items) for days in (1, 2, 7, 30, 3650)]
        )
        assert 0 <= probabilities.min() < probabilities.max() <= 1
        assert (np.diff(probabilities, axis=0) >= -1e-6).all()


def test_within_without_customers_omits_chance_column():
    sales = pd.DataFrame(
        {"basket": [1, 1, 2], "item": list("aba"), "time": ["2024-01-01"] * 2 + ["2024-01-05"]}
    )

    recommendations = bl.model("ranker").fit(bl.read(sales)).recommend(within=7)

    assert list(recommendations["item"]) == ["a", "b"]
    assert "chance" not in recommendations


def test_matches_popularity_baseline_on_random_data():
    rng = np.random.default_rng(0)
    share = 1 / np.arange(3, 63)
    customer, day = (np.repeat(rng.integers(high, size=2500), 4) for high in (300, 60))
    item = rng.choice(60, len(day), p=share / share.sum())
    sales = pd.DataFrame({"customer": customer, "time": np.datetime64("2024-01-01") + day, "item": item})
    train, test = bl.split.calendar(bl.read(sales))

    ranker = bl.model("ranker").fit(train)
    results = bl.sweep([ranker, "pop"], train, test, n=10)[["recall", "next_recall"]]

    assert (results.iloc[0] > 0.96 * results.iloc[1]).all()
    weights = ranker.blend_weights["next basket"]
    assert weights.iloc[:2].sum() > 3 * weights.iloc[2:4].sum()


def test_update_relearns_associations_within_week_and_trees_after_four(sample_baskets):
    cut = sample_baskets.day[-1] - 28
    ranker = bl.model("ranker:trees=3").fit(sample_baskets.select(sample_baskets.day <= cut))
    links = ranker.links
    stages = ranker.stages

    ranker.update(sample_baskets.select((sample_baskets.day > cut) & (sample_baskets.day <= cut + 7)))
    assert ranker.links is not links
    assert ranker.stages is stages

    ranker.update(sample_baskets.select(sample_baskets.day > cut + 7))
    assert_frame_equal(
        ranker.recommend("C001"), bl.model("ranker:trees=3").fit(ranker.baskets).recommend("C001")
    )


def test_update_recommends_new_item_by_cooccurrence(ranker):
    day = str(np.datetime64(int(ranker.baskets.day[-1]) + 3, "D"))
    sales = pd.DataFrame(
        [(f"new{i}", day, item) for i in range(12) for item in ("P100", "novelty")],
        columns=["customer", "time", "item"],
    )

    updated = copy(ranker).update(bl.read(sales))

    assert "novelty" in list(updated.recommend(cart=["P100"], n=5)["item"])


def test_discontinued_item_has_low_probability():
    with_eggs = [f"C{i} {day} egg bread" for i in range(20) for day in (1, 2, 3)]
    without_eggs = [f"C{i} {day} bread milk" for i in range(20) for day in range(4, 31)]
    ranker = bl.model("ranker").fit(parse_baskets(*with_eggs, *without_eggs))

    probabilities = ranker.trace("C1", within=7)["probability"]

    assert probabilities["egg"] < 0.05 < 0.8 < probabilities["milk"]
    assert "egg" not in list(ranker.recommend("C1")["item"])


def test_oversized_cart_is_subsampled_but_fully_excluded(ranker):
    cart = list(ranker.baskets.items[3:])
    line_count = 2 + 2 * MAX_CART_SIZE
    queries = Queries(np.zeros(2), np.zeros(2), np.array([0, 2, line_count]), np.arange(line_count))

    assert len(cart) > MAX_CART_SIZE
    assert set(ranker.recommend(cart=cart)["item"]) == set(ranker.baskets.items[:3])
    assert list(subsample_carts(queries).item) == [0, 1, *range(2, line_count, 2)]


@pytest.mark.parametrize("version", ["version1", "version2"])
def test_load_refits_old_format_without_modifying_file(capsys, tmp_path, version):
    path = Path(__file__).parents[1] / "models" / version / "ranker.npz"
    content = path.read_bytes()

    loaded = bl.load(path)
    assert "`update` or `save` stores the result" in capsys.readouterr().err
    loaded.save(tmp_path / "model")

    expected = bl.model(loaded.spec).fit(loaded.baskets).recommend("C002", ["P002"])
    assert_frame_equal(bl.load(tmp_path / "model").recommend("C002", ["P002"]), expected)
    assert "older basketlab" not in capsys.readouterr().err
    assert path.read_bytes() == content


@pytest.mark.parametrize("key", ["head", "norm", "vectors", "this basket.feature", "next basket.weights"])
def test_load_rejects_inconsistent_array_shape(ranker, tmp_path, key):
    ranker.save(tmp_path / "model.npz")
    arrays = dict(np.load(tmp_path / "model.npz"))
    np.savez(tmp_path / "changed.npz", **arrays | {f"array.{key}": arrays[f"array.{key}"][1:]})

    with pytest.raises(bl.InputError, match="damaged"):
        bl.load(tmp_path / "changed.npz")


def test_saved_trees_use_format_3_feature_names(ranker):
    state = ranker.export_state()

    names = {name for task in ranker.stages for name in state[f"{task}.feature_names"].tolist()}

    assert names == set(STORED_FEATURE_NAMES.split())


def test_discovery_lowers_popularity_and_margin_raises_margins(ranker, split):
    def compute_top_mean(values, **settings):
        ranking = ranker.tilted(**settings).rank(Queries.from_baskets(split.test, split.train), 5)
        return values[ranking.item].mean()

    default, medium, high = (compute_top_mean(ranker.popularity, discovery=value) for value in (0, 0.5, 1))
    assert default > medium > high
    assert compute_top_mean(ranker.margins) < compute_top_mean(ranker.margins, margin=1)


def test_tilted_retains_omitted_settings(ranker):
    by_margin = ranker.tilted(margin=1)
    by_both = by_margin.tilted(discovery=0.5)

    assert (by_both.discovery, by_both.margin) == (0.5, 1)
    assert by_both.tilted(margin=0).spec == "ranker:discovery=0.5"
    assert by_both.tilted().settings == by_both.settings
    assert (by_margin.discovery, ranker.margin) == (0, 0)


@pytest.mark.parametrize(
    ("customer", "cart"), [("7", "301"), (7, [301]), (7.0, [301.0]), (" 7 ", [" 301", "301", "999"])]
)
def test_trace_normalizes_ids(customer, cart):
    ranker = bl.model("ranker").fit(parse_baskets("7 1 301 302", "7 2 303", "8 2 301 303"))

    candidates = ranker.trace(customer, cart)

    assert (candidates[["visits", "cart_size"]] == [2, 1]).all(axis=None)
    assert set(candidates.index) == set(ranker.recommend(customer, cart)["item"]) == {"302", "303"}
    assert_frame_equal(candidates, ranker.trace("7", ["301"]), check_exact=True)


def test_trace_logs_and_ignores_unknown_ids(ranker, capsys):
    candidates = ranker.trace("missing customer", ["missing item"])

    log = capsys.readouterr().err
    assert "missing customer" in log
    assert "missing item" in log
    assert_frame_equal(candidates, ranker.trace(), check_exact=True)


def test_notes_name_missing_columns(ranker):
    minimal = bl.model("ranker").fit(parse_baskets("A 1 a b", "B 2 a c"))

    assert "column" not in " ".join(ranker.notes)
    assert all(
        f"No {column} column" in " ".join(minimal.notes) for column in ("price", "age", "region", "category")
    )
    with pytest.raises(bl.InputError, match="price and a cost"):
        minimal.tilted(margin=1)


def test_reasons_cite_history_and_cart():
    history = [f"A {day} milk" for day in (1, 3, 4, 5, 6)] + ["A 2 salt"]
    other_baskets = [f"B{i} 1 pasta sauce" for i in range(30)] + [
        f"C{i} 1 x{i % 9} y{i % 7}" for i in range(200)
    ]
    ranker = bl.model("ranker").fit(parse_baskets(*history, *other_baskets))

    reasons = ranker.recommend("A", ["pasta"], explain=True).set_index("item")["reason"]

    assert reasons["milk"] == "in 4 of the last 5 baskets"
    assert reasons["sauce"] == "goes with pasta in the cart"


def test_forest_predictions_match_lightgbm():
    rng = np.random.default_rng(0)
    table = rng.integers(0, 40, (30, 5, 50)).astype(np.float32) / 7
    rows = table.transpose(0, 2, 1).reshape(-1, 5)
    columns = np.array([0, 2, 3])
    dataset = lightgbm.Dataset(rows[:, columns], np.sin(rows[:, 0] * rows[:, 2]) + rows[:, 3])
    booster = lightgbm.train({"num_leaves": MAX_LEAVES, "verbosity": -1}, dataset, 15)
    forest = Forest.from_lightgbm(booster.dump_model()["tree_info"], ["a", "c", "d"])

    predictions = forest.predict(dict(zip("abcde", table.transpose(1, 0, 2), strict=True)))

    np.testing.assert_allclose(predictions.ravel(), booster.predict(rows[:, columns]), atol=1e-5)


def test_loaded_ranker_resolves_features_by_name(ranker, tmp_path, monkeypatch):
    ranker.save(tmp_path / "model")
    expected = ranker.recommend("C002", ["P002"])

    def compute_reordered_features(batch):
        original = features.compute_features(batch)
        return {"new": original["blend"]} | dict(reversed(original.items()))

    monkeypatch.setattr(model, "compute_features", compute_reordered_features)
    assert_frame_equal(bl.load(tmp_path / "model").recommend("C002", ["P002"]), expected)

    monkeypatch.setattr(model, "compute_features", lambda batch: batch.trend | {"blend": batch.blend})
    with pytest.raises(bl.InputError, match="no longer exist"):
        bl.load(tmp_path / "model").recommend("C002", ["P002"])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fit_succeeds_in_forked_child_after_parent_fit(ranker, split):
    child = multiprocessing.get_context("fork").Process(
        target=bl.model("ranker:trees=3").fit, args=[split.train]
    )
    child.start()
    child.join(300)
    child.kill()

    assert child.exitcode == 0


def test_rank_masked_equals_rank_of_masked_carts(ranker, split):
    queries = Queries.from_baskets(split.test, split.train)
    masks = HoldoutMasks.from_indptr(2 * np.arange(queries.size + 1))
    masks.hidden[::2, 0] = masks.hidden[1::2, 2] = queries.item[queries.indptr[:-1]]
    masks.hidden[1::2, 1] = np.where(np.diff(queries.indptr) > 1, queries.item[queries.indptr[1:] - 1], -1)

    np.testing.assert_array_equal(ranker.rank_masked(queries, masks, 5), ranker.rank(masks.apply(queries), 5))


@pytest.mark.parametrize("settings", [{}, {"discovery": 0.7}])
def test_screening_preserves_hits(ranker, split, settings, monkeypatch):
    def evaluate_hits():
        return bl.evaluate(ranker.tilted(**settings), split.test, per_basket=True)

    screened = evaluate_hits()
    monkeypatch.setattr(model, "find_possible_hits", lambda batch, *_: np.ones(batch.queries.size, bool))

    assert_frame_equal(screened, evaluate_hits(), check_exact=True)


def test_negative_sampling_matches_inclusion_probabilities():
    rng = np.random.default_rng(0)
    query_count = 20_000
    item_count = 300
    blend = np.tile(rng.dirichlet(np.full(item_count, 0.1)), (query_count, 1)).astype(np.float32)
    thresholds = np.full(query_count, 0.01, np.float32)
    negative_counts = np.full(query_count, 20, np.float32)
    expected = np.minimum(20 * blend[0] * np.sqrt(np.minimum(blend[0] / 0.01, 1)), 1)

    pairs = _sample_negatives(blend, thresholds, negative_counts, rng.random(query_count))

    assert expected.max() == 1
    frequencies = np.bincount(pairs % item_count, minlength=item_count) / query_count
    np.testing.assert_allclose(frequencies, expected, atol=0.015)


def test_within_score_equals_probability_by_default(ranker):
    recommendations = ranker.recommend("C001", n=50, within=7)

    assert list(recommendations["score"]) == pytest.approx(list(recommendations["chance"]))
