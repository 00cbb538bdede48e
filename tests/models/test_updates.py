"""The relearning schedule of `update`, and discontinued items."""

from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import basketlab as bl
from basketlab.models.registry import list_families
from basketlab.shop.update import IncrementalModel, get_fit_id

BASELINE_FAMILIES = [name for name in list_families() if name != "ranker"]


def make_sales(start, stop, items="bread butter jam", customer_count=10):
    """Return baskets in which every customer buys `items` on each day of 2024 from `start` to `stop`."""
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(range(start, stop), "D")
    rows = [(f"C{c}", day, item) for day in days for c in range(customer_count) for item in items.split()]
    return bl.read(pd.DataFrame(rows, columns=["customer", "time", "item"]))


class CallRecordingModel(IncrementalModel):
    refit_interval_weeks = 4
    calls = ()

    def learn(self):
        self.calls += ("fit",)

    def learn_partially(self):
        self.calls += ("partial",)


def test_partial_fit_every_three_days_and_full_fit_every_four_weeks():
    model, relearn_days = CallRecordingModel().fit(make_sales(0, 100)), []
    for day in range(1, 32):
        if "Nothing else" not in model.update(make_sales(99 + day, 100 + day)).last_update:
            relearn_days.append(day)

    assert relearn_days == list(range(3, 31, 3))
    assert model.calls == ("fit", *["partial"] * 9, "fit")


@pytest.mark.parametrize(
    "new_sales", [make_sales(100, 101, "jam novelty"), make_sales(100, 101, customer_count=110)]
)
def test_new_items_or_growth_trigger_partial_fit(new_sales):
    assert CallRecordingModel().fit(make_sales(0, 100)).update(new_sales).calls == ("fit", "partial")


def test_schedule_persists_across_save_and_load(tmp_path):
    bl.model("cos").fit(make_sales(0, 100)).save(tmp_path / "model")
    was_refitted = []
    for day in range(100, 104):
        model = bl.load(tmp_path / "model").update(make_sales(day, day + 1))
        model.save(tmp_path / "model")
        was_refitted.append(model.last_update.startswith("Refitted"))

    assert was_refitted == [False, False, True, False]


def test_format_1_model_is_refitted_on_first_update():
    model = bl.load(Path(__file__).with_name("version1") / "ease.npz")

    assert model.update(model.baskets.select([-1])).last_update.startswith("Refitted")


def test_failed_update_leaves_model_unchanged(monkeypatch):
    model = CallRecordingModel().fit(initial_sales := make_sales(0, 100))
    monkeypatch.setattr(CallRecordingModel, "learn_partially", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.update(make_sales(100, 108))

    assert model.baskets is initial_sales


@pytest.mark.parametrize("family", BASELINE_FAMILIES)
def test_large_update_equals_refit(sample_baskets, family):
    train, test = bl.split.calendar(sample_baskets)
    updated, refit = bl.model(family).fit(train).update(test), bl.model(family).fit(sample_baskets)
    query = {"customer": "C001", "cart": ["P002"]}

    assert_frame_equal(updated.recommend(**query), refit.recommend(**query), rtol=1e-4)


@pytest.mark.parametrize("family", BASELINE_FAMILIES)
def test_discontinued_item_is_excluded(family):
    model = bl.model(family).fit(make_sales(0, 30, "bread butter egg")).update(make_sales(30, 35))
    assert "egg" in set(model.recommend("C1", ["bread"])["item"])

    model.update(make_sales(35, 50))
    assert set(model.recommend("C1", ["bread"])["item"]) == {"butter", "jam"}
    assert "egg" not in set(model.recommend()["item"])
    assert "egg" in set(model.recommend(only=["egg", "jam"])["item"])
    assert "egg" in set(model.recommend_carts(make_sales(20, 21, "bread"))["item"])

    assert "egg" in set(model.update(make_sales(50, 51, "egg", customer_count=1)).recommend()["item"])


def test_discontinued_item_is_kept_if_test_overlaps_training():
    model = bl.model("pop").fit(make_sales(0, 30, "bread butter egg").extend(make_sales(30, 50)))
    overlapping, later = (make_sales(start, 52, "egg", customer_count=1) for start in (49, 50))

    assert bl.evaluate(model, overlapping, n=10)["next_recall"].item() == 100
    assert bl.evaluate(model, later, n=10)["next_recall"].item() == 0


def test_low_rate_item_is_not_discontinued():
    baskets = (
        make_sales(0, 100).extend(make_sales(10, 11, "saffron", 1)).extend(make_sales(50, 51, "saffron", 1))
    )

    assert "saffron" in set(bl.model("pop").fit(baskets).recommend()["item"])


def test_fit_resets_last_update():
    model = bl.model("pop").fit(make_sales(0, 10)).update(make_sales(10, 11))
    assert model.last_update

    assert model.fit(make_sales(0, 10)).last_update == ""


@pytest.mark.parametrize("method", ["fit", "update"])
@pytest.mark.parametrize("data", [make_sales(10, 11).to_frame(), "sales.csv", None])
def test_fit_and_update_require_baskets(method, data):
    model = bl.model("pop").fit(make_sales(0, 10))

    with pytest.raises(bl.InputError, match=f"is a {type(data).__name__}; expected Baskets.*basketlab.read"):
        getattr(model, method)(data)


@pytest.mark.parametrize("column", ["quantity", "revenue"])
def test_fit_id_depends_on_line_values(column):
    lines = make_sales(0, 3).to_frame()

    fit_ids = [
        get_fit_id(bl.model("pop").fit(bl.read(lines.assign(**{column: value})))) for value in (1, 1, 2)
    ]

    assert fit_ids[0] == fit_ids[1] != fit_ids[2]
