"""Each model's formula on a hand-computed case, and against a NumPy reference on random baskets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import basketlab as bl
from basket_builders import get_scores, make_toy_baskets, parse_baskets, random_baskets
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.matmul import sparse_matmul_top_k
from basketlab.models import user_cf

hypothesis_settings = settings(max_examples=20, deadline=None, derandomize=True)


@pytest.mark.parametrize(
    ("spec", "query", "expected"),
    [
        ("pop", {}, {"bread": 3 / 8, "butter": 2 / 8, "jam": 2 / 8, "tea": 1 / 8}),
        ("history", {"customer": "B"}, {"bread": 0.5, "jam": 0.5, "butter": 0, "tea": 0}),
        ("cos", {"cart": ["butter"]}, {"bread": 5**0.5 / 3, "tea": 5**-0.5, "jam": 0.2}),
        ("cp:alpha=1", {"cart": ["butter"]}, {"bread": 1 / 8, "tea": 1 / 8, "jam": 1 / 16}),
        ("bn:alpha=1", {"cart": ["butter"]}, {"bread": 1 / 4, "tea": 1 / 4, "jam": 1 / 8}),
        ("bn:alpha=1,direction=printed", {"cart": ["butter"]}, {"bread": 3 / 8, "jam": 1 / 8, "tea": 1 / 8}),
        ("rp3beta:beta=1", {"cart": ["tea"]}, {"butter": 1 / 8, "jam": 1 / 8, "bread": 1 / 12}),
        ("user:k=2", {"customer": "A", "cart": ["butter", "tea"]}, {"bread": 0.5 + 2**-2.5, "jam": 2**-2.5}),
        (
            "user:k=1,include_self=false",
            {"customer": "A", "cart": ["bread", "butter", "tea"]},
            {"jam": 2**-2.5},
        ),
    ],
)
def test_scores_match_hand_computed_values(spec, query, expected):
    assert get_scores(bl.model(spec).fit(make_toy_baskets()), **query) == pytest.approx(expected, abs=1e-6)


def test_tifu_decays_baskets_and_groups():
    baskets = parse_baskets("A 1 a", "A 2 b", "A 3 c", "A 4 d", "B 1 e")
    model = bl.model("tifu:k=1,alpha=0.8,groups=2,basket_decay=0.5,group_decay=0.1").fit(baskets)

    expected = {"d": 0.8 / 4, "c": 0.8 / 8, "b": 0.08 / 4, "a": 0.08 / 8, "e": 0.2}
    assert get_scores(model, customer="A") == pytest.approx(expected)


def test_recent_decays_per_sales_day_and_ignores_later_days():
    baskets = parse_baskets("A 1 a", "B 1 a", "C 1 a", "A 5 b", "A 9 c")
    model = bl.model("recent:half_life=1").fit(baskets)

    assert get_scores(model) == pytest.approx({"c": 4 / 9, "a": 3 / 9, "b": 2 / 9})
    last_day_scores = model.recommend_carts(parse_baskets("N 9 x"))["score"]
    assert list(last_day_scores) == pytest.approx([3 / 5, 2 / 5, 0], abs=1e-8)


@hypothesis_settings
@given(random_baskets)
def test_fresh_sums_decayed_ease_history_and_trend(baskets):
    M, _ = compute_reference_matrices(baskets)
    age = (np.unique(baskets.day) > baskets.day[:, None]).sum(axis=1)
    X = np.zeros((len(baskets), len(baskets.items)))
    X[baskets.line_basket, baskets.item] = 1
    P = np.linalg.inv(X.T @ np.diag(0.5 ** (age / 3)) @ X + 2 * np.eye(len(baskets.items)))
    recent_counts = 0.5**age @ X
    expected = -P[0] / P.diagonal() + 0.3 * M[0] + 0.7 * recent_counts / recent_counts.sum()

    spec = "fresh:l2=2,half_life=3,trend_half_life=1,history=0.3,trend=0.7"
    assert_scores(spec, baskets, expected, [0], customer=baskets.customers[0])


def test_segment_recommends_popular_items_of_segment():
    large_baskets = [f"L{index} 1 a b c d e f" for index in range(3)]
    model = bl.model("segment:k=2").fit(parse_baskets(*large_baskets, "S1 1 x", "S2 1 y"))

    assert list(model.recommend("S1", n=2)["item"]) == ["x", "y"]
    assert list(model.recommend("L1", n=2)["item"]) == ["a", "b"]


def compute_reference_matrices(baskets):
    """Return M, and the similarity matrix of each item model for `baskets`, with alpha=0.6 and l2=2."""
    lines = baskets.to_frame()
    L = np.log1p(lines.pivot_table("quantity", "customer", "item", "sum", fill_value=0).to_numpy(float))
    M = L / L.sum(axis=1, keepdims=True)
    buyer_counts = (L > 0).sum(axis=0)
    normalized = M / np.linalg.norm(M, axis=0)
    cp = (L > 0).T @ M / np.outer(buyer_counts, buyer_counts**0.6)
    np.fill_diagonal(cp, 1)
    bn = (L / L.sum(axis=1, keepdims=True) ** 0.6).T @ (L / L.sum(axis=0) ** 0.6)
    X = pd.crosstab(lines["basket"], lines["item"]).to_numpy()
    inverse = np.linalg.inv(X.T @ X + 2 * np.eye(len(buyer_counts)))
    return M, {"cos": normalized.T @ normalized, "cp": cp, "bn": bn, "ease": -inverse / inverse.diagonal()}


def assert_scores(spec, baskets, expected, cart, **query):
    actual = get_scores(bl.model(spec).fit(baskets), cart=baskets.items[cart], **query)
    assert actual == pytest.approx(
        pd.Series(expected, baskets.items).drop(baskets.items[cart]).to_dict(), abs=2e-6
    )


@hypothesis_settings
@given(random_baskets, st.integers(1, 3))
def test_item_models_sum_similarity_rows_of_cart(baskets, cart_size):
    cart = np.arange(len(baskets.items))[:cart_size]
    _, similarities = compute_reference_matrices(baskets)
    for spec in ("cos", "cp:alpha=0.6", "bn:alpha=0.6", "ease:l2=2"):
        assert_scores(spec, baskets, similarities[spec.partition(":")[0]][cart].sum(axis=0), cart)


@hypothesis_settings
@given(random_baskets, st.sampled_from(["cos", "cp", "bn"]), st.sampled_from([0.1, 0.5, 0.9]))
def test_walks_match_closed_form(baskets, base, d):
    cart = np.arange(len(baskets.items))[:2]
    M, similarities = compute_reference_matrices(baskets)
    dP = d * similarities[base] / similarities[base].sum(axis=1, keepdims=True)
    inverse = np.linalg.inv(np.eye(len(dP)) - dP)
    options = f"base={base},alpha=0.6,d={d}"

    assert_scores(f"rw:{options}", baskets, M[0] @ dP @ inverse, cart, customer=baskets.customers[0])
    assert_scores(f"rw:{options},personal=false", baskets, (dP @ inverse).mean(axis=0), cart)
    assert_scores(f"bsrw:{options}", baskets, (1 - d) * inverse[cart].sum(axis=0), cart)
    assert_scores(f"bsrw8:{options}", baskets, (1 - d) * inverse[cart].mean(axis=0), cart)


@pytest.mark.parametrize("d", [0.1, 0.6, 0.9])
def test_sparse_walk_approximates_exact_inverse(d, monkeypatch):
    exact = get_scores(bl.model(f"bsrw:d={d}").fit(make_toy_baskets()), cart=["tea"])
    monkeypatch.setattr("basketlab.models.item_cf.MAX_DENSE_ITEMS", 0)
    monkeypatch.delattr("scipy.linalg.inv")

    approximate = get_scores(bl.model(f"bsrw:d={d}").fit(make_toy_baskets()), cart=["tea"])

    assert approximate == pytest.approx(exact, abs=1e-3)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 700), st.integers(1, 80), st.sampled_from([0.01, 0.1, 0.9]))
def test_sparse_matmul_top_k_matches_dense_with_ties_by_index(seed, column_count, k, density):
    rng = np.random.default_rng(seed)
    left, right = (
        rng.integers(1, 4, shape) * (rng.random(shape) < density) for shape in ((6, 9), (9, column_count))
    )
    expected = left @ right
    np.put_along_axis(expected, np.argsort(-expected, axis=1, kind="stable")[:, k:], 0, axis=1)

    actual = sparse_matmul_top_k(
        CSRMatrix.from_matrix(sparse.csr_array(left)),
        CSRMatrix.from_matrix(sparse.csr_array(right)),
        column_count,
        k,
    )

    np.testing.assert_array_equal(actual.to_scipy(column_count).toarray(), expected)


@pytest.mark.parametrize("offset", [None, np.array([0.1, 0.9, 0.1, 5.0])])
def test_approximate_neighbours_are_limited_to_top_buyers(monkeypatch, offset):
    monkeypatch.setattr(user_cf, "MAX_EXACT_CUSTOMERS", 3)
    monkeypatch.setattr(user_cf, "MAX_BUYERS_PER_ITEM", 2)
    vectors = sparse.csr_array([[1.0, 0], [2, 0], [3, 0], [0, 1]])

    index = user_cf.NeighbourIndex(vectors, offset)
    actual = index.find_nearest(np.array([0, 3, 0]), 4).to_scipy(4).toarray()

    dot_products = np.array([[0, 2, 3, 0], [0, 0, 0, 1], [0, 2, 3, 0]])
    expected = dot_products + (dot_products > 0) * (0 if offset is None else offset)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
