"""Complements ("together") and substitutes ("instead")."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import basketlab as bl
from basketlab.shop.association_rules import _compute_fisher_bound
from basketlab.shop.substitutes import SubstituteIndex


def fit_popularity(sales):
    return bl.model("pop").fit(bl.read(sales))


CASES_DIRECTORY = Path(__file__).with_name("cases")


def test_only_planted_pair_is_significant_and_has_exact_statistics(sales):
    pasta_count = sales.loc[sales["item"] == "pasta", "basket"].nunique()

    table = fit_popularity(sales[~sales["item"].isin(["launch", "soap", "craze"])]).related("together")

    assert table[["item", "rank", "related", "baskets", "confidence"]].values.tolist() == [
        ["pasta", 1, "sauce", pasta_count, 1.0],
        ["sauce", 1, "pasta", pasta_count, 1.0],
    ]
    assert table["lift"].tolist() == pytest.approx([700 / pasta_count] * 2)


def test_statistics_and_order_match_dense_reference(sample_baskets, monkeypatch):
    monkeypatch.setattr("basketlab.shop.association_rules._MAX_PAIRS_PER_BATCH", 500)
    incidence = np.zeros((len(sample_baskets), len(sample_baskets.items)))
    incidence[sample_baskets.line_basket, sample_baskets.item] = 1
    counts = incidence.T @ incidence
    weighted = (incidence.T / np.maximum(sample_baskets.sizes - 1, 1)) @ incidence

    table = bl.model("pop").fit(sample_baskets).related("together")

    a = sample_baskets.items.get_indexer(table["item"])
    b = sample_baskets.items.get_indexer(table["related"])
    assert len(table) > 50 and (table["lift"] > 1).all()
    np.testing.assert_array_equal(table["baskets"], counts[a, b])
    np.testing.assert_allclose(table["confidence"], counts[a, b] / counts[a, a])
    np.testing.assert_allclose(
        table["lift"], counts[a, b] * len(sample_baskets) / counts[a, a] / counts[b, b]
    )
    np.testing.assert_allclose(
        table["score"], weighted[a, b] / np.sqrt(weighted[a, a] * weighted[b, b]), 1e-5
    )
    assert table.groupby("item")["score"].is_monotonic_decreasing.all()


def test_large_baskets_create_no_spurious_pairs():
    rng = np.random.default_rng(0)
    sizes = [150] * 20 + [2] * 500
    lines = [(b, f"i{i}") for b, size in enumerate(sizes) for i in rng.choice(200, size, replace=False)]

    assert fit_popularity(pd.DataFrame(lines, columns=["basket", "item"])).related("together").empty


@pytest.mark.parametrize("kind", ["together", "instead"])
def test_filters_apply_before_truncation(sample_baskets, kind):
    model = bl.model("pop").fit(sample_baskets)
    unfiltered = model.related(kind, n=100)
    item = unfiltered["item"].mode()[0]
    best, *remaining = unfiltered.loc[unfiltered["item"] == item, "related"]

    assert model.related(kind, item, n=1, exclude=[best])["related"].tolist() == remaining[:1]
    assert model.related(kind, [item], only=remaining[-1:])["related"].tolist() == remaining[-1:]
    capped = model.related(kind, per_category=1)
    capped["category"] = capped["related"].map(sample_baskets.catalogue["category"])
    assert not capped.duplicated(["item", "category"]).any()
    assert list(model.related(kind, ["unknown"]).columns) == list(unfiltered.columns)


def test_substitutes_are_inferred_from_switches_without_catalogue(sales):
    model = fit_popularity(sales)
    colas = sales[sales["item"].str.contains("cola")].sort_values("time").groupby("customer")["item"]
    switches = ((colas.shift() == "cola") & (colas.shift(0) == "diet cola")).sum()

    table = model.related("instead", ["cola", "pasta"])

    assert table[["item", "related", "switches"]].values.tolist() == [["cola", "diet cola", switches]]


def test_complement_in_same_category_is_not_substitute(sales):
    categories = {"pasta": "Italian", "sauce": "Italian", "other01": "Italian"}
    model = fit_popularity(sales.assign(category=sales["item"].map(categories).fillna("Rest")))

    table = model.related("instead", "pasta")

    assert table["related"].tolist() == ["other01"]


@pytest.mark.parametrize("columns", [["name", "category"], ["name"]])
def test_substitutes_without_sales_match_by_name(columns):
    names = [
        "Whole milk 1 l",
        "Butter",
        "Skimmed milk 1 l",
        "Crème fraîche",
        "CREME FRAICHE light",
        "Milk chocolate bar",
    ]
    catalogue = pd.DataFrame({"name": names, "category": ["Dairy"] * 5 + ["Sweets"]}, index=list("abcdef"))
    substitutes = SubstituteIndex(catalogue[columns])

    assert substitutes.find_substitutes("a", 1) == ["c"] and "b" not in substitutes.find_substitutes("a")
    assert (substitutes.find_substitutes("b"), substitutes.find_substitutes("d")) == ([], ["e"])


def test_related_command_matches_python_method(run_cli, model_path):
    code, stdout, _ = run_cli(
        "related", model_path, "--kind", "together", "--item", "sauce,pasta", "--format", "json"
    )

    expected = bl.load(model_path).related("together", ["sauce", "pasta"])
    assert code == 0 and expected["item"].tolist() == ["sauce", "pasta"]
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(stdout)), expected, check_dtype=False)


@pytest.mark.parametrize("counts", [(3, 3, 3, 11), (8, 20, 30, 1000), (60, 100, 400, 1000)])
def test_fisher_bound_is_tight_upper_bound(counts):
    n_ab, n_a, n_b, N = counts
    exact = stats.hypergeom.sf(n_ab - 1, N, n_a, n_b)

    assert 0.999999 * exact <= _compute_fisher_bound(*counts) <= 1.1 * exact


def test_small_specific_category_yields_substitutes_without_sales():
    catalogue = pd.DataFrame({"name": ["Penne", "Spaghetti"], "category": "Pasta"}, index=["a", "b"])

    assert SubstituteIndex(catalogue).find_substitutes("a") == ["b"]


def test_pair_of_one_customer_is_not_listed():
    frame = pd.read_csv(CASES_DIRECTORY / "one_customer_pair.csv")
    model = bl.model("cos").fit(bl.read(frame))
    assert model.related("together").empty
    assert not model.recommend(cart=["Vodka"], explain=True)["reason"].str.contains("goes with").any()
    # As anonymous baskets, the same purchases count as independent shoppers.
    anonymous = bl.model("pop").fit(bl.read(frame.drop(columns="customer")))
    assert set(anonymous.related("together")["item"]) == {"Pregnancy test", "Vodka"}


def test_ids_that_are_words_serve_as_names():
    model = bl.model("pop").fit(bl.read(CASES_DIRECTORY / "names_as_items.csv"))
    assert list(model.related("instead", "whole milk")["related"]) == ["skimmed milk"]
