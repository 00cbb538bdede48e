"""Contract tests that every model family must pass."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import basketlab as bl
from basket_builders import parse_baskets
from basketlab.models.registry import list_families
from basketlab.shop.update import get_fit_id

QUERIES = [{"customer": "C001", "cart": ["P002", "P065"]}, {"customer": "C001"}, {"cart": ["P002"]}, {}]


@pytest.fixture(scope="module")
def split(sample_baskets):
    return bl.split.calendar(sample_baskets)


@pytest.fixture(scope="module", params=list_families())
def model(request, split):
    return bl.model(request.param).fit(split.train)


def recommend_items(model, **query):
    return list(model.recommend(**query)["item"])


@pytest.mark.parametrize("query", QUERIES)
def test_top_k_is_prefix_of_full_ranking(model, query):
    full_ranking = model.recommend(n=1000, **query)

    assert sorted(full_ranking["item"]) == sorted(set(model.baskets.items) - set(query.get("cart", [])))
    assert np.isfinite(full_ranking["score"]).all()
    assert full_ranking["score"].is_monotonic_decreasing
    for n in (1, 7, 130):
        assert recommend_items(model, n=n, **query) == list(full_ranking["item"][:n])


def test_unknown_ids_are_logged_and_ignored(model, capsys):
    recommendations = model.recommend("unknown_customer", ["P002", "unknown_item"])
    stderr = capsys.readouterr().err

    assert list(recommendations["item"]) == recommend_items(model, cart=["P002"])
    assert set(recommendations["basis"]) <= {"cart", "popular"}
    assert "unknown_customer" in stderr and "unknown_item" in stderr


def test_filters_return_exactly_n_items(model, split):
    query = QUERIES[0]
    catalogue = model.baskets.catalogue
    top_items = recommend_items(model, n=4, **query)
    purchased_items = set(split.train.to_frame().query("customer == 'C001'")["item"])
    allowed_items = recommend_items(model, n=1000, **query)[-5:]

    assert recommend_items(model, n=3, exclude=top_items[:1], **query) == top_items[1:]
    assert len(set(recommend_items(model, n=10, new_only=True, **query)) - purchased_items) == 10
    assert len(set(recommend_items(model, n=3, only=allowed_items, **query)) & set(allowed_items)) == 3
    assert catalogue.loc[recommend_items(model, n=8, per_category=1, **query), "category"].nunique() == 8


def test_row_order_does_not_change_recommendations(model, split):
    shuffled = bl.read(split.train.to_frame().sample(frac=1, random_state=0))
    refitted = bl.model(model.spec).fit(shuffled)

    assert_frame_equal(refitted.recommend_carts(split.test), model.recommend_carts(split.test))


def test_saved_model_round_trips_and_updates(model, split, tmp_path):
    model.save(tmp_path / "model")
    loaded = bl.load(tmp_path / "model")
    assert_frame_equal(
        loaded.recommend(explain=True, **QUERIES[0]), model.recommend(explain=True, **QUERIES[0])
    )

    loaded.update(parse_baskets("new_customer 31 P002 new_item")).save(tmp_path / "model")
    assert get_fit_id(bl.load(tmp_path / "model")) == get_fit_id(model)
    assert get_fit_id(bl.model(model.spec).fit(split.test)) != get_fit_id(model)
    assert "new_item" in recommend_items(loaded, customer="new_customer", n=1000)
    assert len(recommend_items(loaded, customer="new_customer", cart=["new_item"])) == 10


@pytest.mark.parametrize("family", list_families())
@pytest.mark.parametrize(
    "sales",
    [
        {"customer": ["A"], "item": ["a"], "time": ["2024-01-01"]},
        {"basket": ["1", "1", "2", "3"], "item": ["a", "b", "a", "c"]},
        {"customer": ["A", "A", "B", "A"], "item": ["a", "b", "c", "a"], "order": [1, 1, 1, 2]},
    ],
    ids=["one line", "no customers", "no dates"],
)
def test_fit_accepts_minimal_input(family, sales):
    recommendations = bl.model(family).fit(bl.read(pd.DataFrame(sales))).recommend("A", explain=True)

    assert set(recommendations["item"]) == set(sales["item"])
    assert np.isfinite(recommendations["score"]).all()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cosine", "Unknown model 'cosine'"),
        ("bn:beta=1", "Unknown bn setting 'beta'"),
        ("pop:k=1", "no settings"),
        ("bsrw:d=1", "above 0 and below 1"),
        ("user:k=2.5", "expected an integer"),
        ("cp:alpha=nan", "from 0 to 1"),
        ("ranker:without=colour", "Unknown ranker feature group"),
        ("user:k=1,k=2", "set twice"),
    ],
)
def test_invalid_spec_error_names_cause(spec, message):
    with pytest.raises(bl.InputError, match=message):
        bl.model(spec)


def test_nan_scores_are_rejected(sample_baskets):
    class NanModel(bl.Model):
        def score(self, queries):
            return np.full((queries.size, len(self.baskets.items)), np.nan)

    with pytest.raises(bl.InputError, match="NaN"):
        NanModel().fit(sample_baskets).recommend()


def test_memory_limit_error_reports_required_size():
    baskets = bl.read(pd.DataFrame({"basket": np.arange(400_000) // 4, "item": np.arange(400_000)}))

    with pytest.raises(bl.InputError, match=r"needs about 3,200.0 GB.*Lower items="):
        bl.model("ease:items=400000").fit(baskets)
