"""Models that users write, and models that contributors add."""

import sys

import numpy as np
import pytest

import basketlab as bl
from basket_builders import get_scores, make_toy_baskets, parse_baskets
from basketlab import models
from basketlab.model_selection.comparison import list_default_families


@pytest.fixture
def relearn_by_date_only(monkeypatch):
    monkeypatch.setattr("basketlab.shop.update.GROWTH_THRESHOLD", np.inf)
    monkeypatch.setattr("basketlab.shop.update.NEW_ITEM_THRESHOLD", np.inf)


@pytest.fixture
def lift_module(repo_root, tmp_path, monkeypatch):
    """The example model of ARCHITECTURE.md, as models/lift.py."""
    architecture_text = (repo_root / "ARCHITECTURE.md").read_text(encoding="utf-8")
    (tmp_path / "lift.py").write_text(architecture_text.split("```python\n")[1].split("```")[0])
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    yield
    sys.modules.pop("basketlab.models.lift", None)


class FixedSizeModel(bl.Model):
    """A model whose arrays keep their size from `fit`, like those of a wrapped library."""

    def learn(self):
        X = self.purchases.by_basket()
        self.cooccurrence = (X.T @ X).toarray()
        self.history = self.purchases.shares.toarray()


class CartMatrixModel(FixedSizeModel):
    def score(self, queries):
        return self.cart_matrix(queries) @ self.cooccurrence


class ExplicitWidthModel(FixedSizeModel):
    def score(self, queries):
        return queries.carts.to_scipy(len(self.cooccurrence)) @ self.cooccurrence


class CustomerIndexedModel(FixedSizeModel):
    def score(self, queries):
        history = self.history[queries.customer] * (queries.customer >= 0)[:, None]
        return history + queries.carts.to_scipy(len(self.cooccurrence)) @ self.cooccurrence


class FitOverridingModel(CartMatrixModel):
    learn = bl.Model.learn

    def fit(self, baskets):
        FixedSizeModel.learn(super().fit(baskets))
        return self


@pytest.mark.usefixtures("relearn_by_date_only")
@pytest.mark.parametrize(
    "model_class", [FitOverridingModel, CartMatrixModel, ExplicitWidthModel, CustomerIndexedModel]
)
def test_fixed_size_model_ranks_new_items_last_until_refit(model_class):
    model = model_class().fit(make_toy_baskets()).update(parse_baskets("N 2 apple bread cake"))

    scores = get_scores(model, customer="N", cart=["apple", "butter"])

    assert scores == {"bread": 2, "jam": 1, "tea": 1, "cake": -1}
    assert get_scores(model.update(parse_baskets("N 9 apple cake")), cart=["apple"])["cake"] == 2


@pytest.mark.usefixtures("relearn_by_date_only")
def test_model_without_learn_scores_new_items_immediately():
    class HistoryModel(bl.Model):
        def score(self, queries):
            return self.history_matrix(queries).toarray()

    model = HistoryModel().fit(make_toy_baskets()).update(parse_baskets("N 2 apple"))

    assert get_scores(model, customer="N")["apple"] == 1


@pytest.mark.usefixtures("relearn_by_date_only")
def test_exception_in_score_propagates():
    class FaultyModel(bl.Model):
        def score(self, queries):
            return np.ones(2) + np.ones(3)

    with pytest.raises(ValueError, match="broadcast"):
        FaultyModel().fit(make_toy_baskets()).update(parse_baskets("N 2 apple")).recommend()


def test_return_value_of_learn_is_stored():
    class ConstantModel(bl.Model):
        def learn(self):
            return {"row": np.arange(4.0)}

        def score(self, queries):
            return np.tile(self.learned["row"], (queries.size, 1))

    assert list(get_scores(ConstantModel().fit(make_toy_baskets()))) == ["tea", "jam", "butter", "bread"]


@pytest.mark.usefixtures("lift_module")
def test_new_module_registers_model(sample_baskets, tmp_path):
    comparison = bl.compare(sample_baskets, ["lift", "pop"])
    winner = comparison.fit_winner(sample_baskets)
    winner.save(tmp_path / "model")

    assert "lift" in list_default_families()
    assert (winner.family, len(comparison.tuning)) == ("lift", 5)
    assert get_scores(bl.load(tmp_path / "model"), cart=["P002"]) == get_scores(winner, cart=["P002"])


@pytest.mark.usefixtures("lift_module", "relearn_by_date_only")
def test_fitted_size_persists_across_save_and_load(tmp_path):
    new_sales = parse_baskets("N 2 apple bread")
    expected = bl.model("lift").fit(make_toy_baskets())
    expected.save(tmp_path / "model")
    expected.update(new_sales)

    updated = bl.load(tmp_path / "model").update(new_sales)
    updated.save(tmp_path / "model")

    for model in (updated, bl.load(tmp_path / "model")):
        assert get_scores(model, cart=["jam"]) == get_scores(expected, cart=["jam"])
        assert list(get_scores(model, cart=["jam"]))[-1] == "apple"
        assert model.fit_state.fitted_at.customer_count == 3


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_timestamp_sized_scores_keep_their_order(dtype):
    timestamps = 1_700_000_000 + np.array([1, 3, 0, 2], dtype)

    class TimestampModel(bl.Model):
        def score(self, queries):
            return np.broadcast_to(timestamps, (queries.size, 4))

    scores = get_scores(TimestampModel().fit(make_toy_baskets()))

    assert list(scores) == ["butter", "tea", "bread", "jam"]
    assert list(scores.values()) == sorted(timestamps, reverse=True)
