"""Erasing customers, and customers with no sales left."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import basketlab as bl
from basketlab.app.model_files import ModelFile
from basketlab.data.baskets import Baskets
from basketlab.errors import InputError
from basketlab.model_selection.backtests import compute_gain_curves
from basketlab.model_selection.calibration import collect_outcomes
from basketlab.models.registry import list_families

CASES_DIRECTORY = Path(__file__).parents[1] / "ingest" / "cases" / "update"
ANN, BOB = "ann@example.org", "bob@example.org"


def load_learned_arrays(model, path):
    """Return the arrays that `model` saves to `path`, without the JSON entries."""
    model.save(path)
    with np.load(path) as stored:
        return {key: stored[key] for key in stored if key != "basketlab_model" and not key.endswith("text")}


def save_bytes(model, path):
    model.save(path)
    return path.read_bytes()


def fit_history(sales, **read_options):
    return bl.model("history").fit(bl.read(sales, **read_options))


def add_walk_in_sales(sales):
    """Return `sales` with five receipts a day for the account "TILL-7"."""
    times = sales["time"].drop_duplicates().repeat(5).to_numpy()
    walk_ins = {"basket": [f"w{i}" for i in range(len(times))], "customer": "TILL-7", "time": times}
    return pd.concat([sales, pd.DataFrame(walk_ins | {"item": "milk"})])


@pytest.fixture
def cancelled_model():
    """A model in which Ann's only sale is cancelled."""
    model = fit_history(CASES_DIRECTORY / "erase_a.csv")
    return model.update(bl.read(CASES_DIRECTORY / "erase_b.csv", like=model.baskets))


@pytest.mark.parametrize("family", list_families())
def test_erase_equals_fit_without_customers(family, sales, tmp_path):
    sales = sales.assign(customer="card-" + sales["customer"], quantity=1, age=30)
    sales["region"] = "region-" + sales["customer"]
    sales.loc[0, "item"] = "unique item"
    returns = sales.groupby("customer").tail(1).head(5).assign(quantity=-1, basket="return")
    sales = pd.concat([sales, returns])
    erased_ids = ["card-c00", "card-c41"]
    spec = "ranker:trees=3" if family == "ranker" else family
    bl.model(spec).fit(bl.read(sales)).save(tmp_path / "model")

    model = bl.load(tmp_path / "model").erase(erased_ids)

    expected = bl.model(spec).fit(bl.read(sales[~sales["customer"].isin(erased_ids)]))
    assert model.baskets.fingerprint() == expected.baskets.fingerprint()
    assert_frame_equal(model.recommend_many("all", 3), expected.recommend_many("all", 3))
    np.testing.assert_equal(*(load_learned_arrays(each, tmp_path / "model") for each in (model, expected)))
    content = save_bytes(model, tmp_path / "model")
    assert b"card-c01" in content
    assert [text for text in (*erased_ids, "unique item") if text.encode() in content] == []


def test_erase_removes_customer_with_only_cancelled_receipts(cancelled_model, tmp_path):
    paths = [CASES_DIRECTORY / "erase_a.csv", CASES_DIRECTORY / "erase_b.csv"]
    for model in (cancelled_model, fit_history(paths)):
        content = save_bytes(model.erase(ANN), tmp_path / "model")

        assert [text for text in (ANN, "AB1 2CD", "25-34") if text.encode() in content] == []
        assert model.baskets.customers.tolist() == [BOB]


@pytest.mark.parametrize("keep", [[], ["TILL-7"]])
def test_erase_removes_walk_in_account(sales, weekly_baskets, tmp_path, keep):
    model = fit_history(add_walk_in_sales(sales), keep=[*keep, "milk"])
    assert ("TILL-7" in model.baskets.customers) == bool(keep)

    assert b"TILL-7" not in save_bytes(model.erase("TILL-7"), tmp_path / "model")
    assert model.baskets.fingerprint() == weekly_baskets.fingerprint()
    assert model.baskets.options.keep == ("milk",)


def test_erase_keeps_note_on_other_account(sales):
    model = fit_history(add_walk_in_sales(sales)).erase("c00")

    assert ["TILL-7" in note for note in model.baskets.notes] == [True]


def test_erase_removes_id_stored_only_in_notes_or_rules(sales, tmp_path):
    baskets = bl.read(add_walk_in_sales(sales), keep=["card-9"]).select()
    model = bl.model("pop").fit(baskets).erase(["TILL-7", "card-9"])

    content = save_bytes(model, tmp_path / "model")
    assert b"TILL-7" not in content and b"card-9" not in content


def test_erase_removes_note_with_truncated_id(sales, tmp_path):
    ids = {"c00": "a" * 50, "c01": "A" * 50}
    model = fit_history(sales.replace({"customer": ids}))
    assert "a" * 40 in model.baskets.notes[0]

    assert b"a" * 40 not in save_bytes(model.erase(ids["c00"]), tmp_path / "model")


def test_erase_normalizes_ids_of_plain_baskets():
    lines = pd.DataFrame({"customer": ["301", "302", "303"], "time": "2024-01-01", "item": "tea"})
    model = bl.model("pop").fit(Baskets.from_frame(lines)).erase([301.0, " 302 ", 302])

    assert model.baskets.customers.tolist() == ["303"]
    assert "Erased 2 customers" in model.last_update


@pytest.mark.parametrize("family", list_families())
def test_erase_of_last_customer_keeps_anonymous_sales(family):
    sales = pd.read_csv(CASES_DIRECTORY / "erase_a.csv").replace({BOB: None})
    model = bl.model(family).fit(bl.read(sales)).erase(ANN)

    assert (len(model.baskets), len(model.baskets.customers), len(model.recommend())) == (2, 0, 2)


@pytest.mark.parametrize(
    ("customers", "message"),
    [("nobody", "No id in --customer is in the model"), ("", "is empty"), (f"{ANN},{BOB}", "leave no sales")],
)
def test_failed_erase_leaves_model_unchanged(run_cli, cancelled_model, tmp_path, customers, message):
    content = save_bytes(cancelled_model, tmp_path / "model")
    exit_code, _, stderr = run_cli("erase", tmp_path / "model", "--customer", customers)

    assert exit_code == 2 and message in stderr and stderr.count("\n") == 1
    assert (tmp_path / "model").read_bytes() == content


def test_erasing_all_sales_leaves_model_object_unchanged(cancelled_model):
    baskets = cancelled_model.baskets
    with pytest.raises(InputError, match="leave no sales"):
        cancelled_model.erase(BOB)

    assert cancelled_model.baskets is baskets


def test_erase_command_reports_unknown_id_and_app_reloads_result(run_cli, weekly_baskets, tmp_path):
    bl.model("history").fit(weekly_baskets).save(path := tmp_path / "model")
    (tmp_path / ".0123abcd.model").write_bytes(path.read_bytes())  # left by a killed write
    model_file = ModelFile(path)
    model_file.load_model()

    exit_code, _, stderr = run_cli("erase", path, "--customer", "c00,typo", "--customer", "c01")

    assert exit_code == 0 and "ignored: typo" in stderr and "Erased 2 customers" in stderr
    assert model_file.load_model().baskets.customers.equals(weekly_baskets.customers[2:])
    assert list(tmp_path.iterdir()) == [path]
    model_file.close()


def test_customer_with_cancelled_sales_is_in_no_list(cancelled_model):
    assert cancelled_model.audience("Tea")["customer"].tolist() == [BOB]
    assert set(cancelled_model.recommend_many("all")["customer"]) == {BOB}
    assert set(cancelled_model.recommend(ANN)["basis"]) == {"popular"}
    assert cancelled_model.recommend(ANN, again_only=True).empty


@pytest.mark.parametrize("family", list_families())
def test_customer_with_returned_sales_is_in_no_list(family, sales):
    train, test = bl.split.calendar(bl.read(sales.assign(quantity=1)))
    returns = train.to_frame().query("customer == 'c03'").assign(quantity=-1, basket="return")
    returns["time"] = train.to_frame()["time"].max()
    model = bl.model("ranker:trees=0" if family == "ranker" else family).fit(train)
    model.update(bl.read(returns, like=train))

    expected = set(train.customers) - {"c03"}
    assert set(model.audience("milk")["customer"]) == expected
    assert set(model.recommend_many("all", 1)["customer"]) == expected
    assert set(collect_outcomes(model, test, 7)["customer"]) == expected
    assert compute_gain_curves(model, test, ["milk"]).loc[100].tolist() == [100, 100]


def test_report_examples_omit_customers_with_returned_sales(sales):
    sales = sales.assign(quantity=1)
    returns = sales[sales["customer"] >= "c35"].assign(quantity=-1, basket="return", time=sales["time"].max())
    comparison = bl.compare(bl.read(pd.concat([sales, returns])), ["pop"])

    customers = comparison.splits["test"].test.get_customer_ids()
    assert customers[comparison.examples["basket"]].max() < "c35" < customers.max()


def test_update_that_cancels_all_sales_is_rejected(run_cli, tmp_path):
    content = save_bytes(fit_history(CASES_DIRECTORY / "refund_a.csv"), tmp_path / "model")
    arguments = tmp_path / "model", CASES_DIRECTORY / "cancel_all_b.csv", "--overlap", "replace"
    exit_code, _, stderr = run_cli("update", *arguments)

    assert exit_code == 2 and "cancel or return all" in stderr
    assert (tmp_path / "model").read_bytes() == content
