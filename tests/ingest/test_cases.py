"""The small exports in cases/, through the command line. Each question is answered with its own advice."""

import json
import math
import shlex
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import basketlab as bl
from basket_builders import list_basket_contents
from basketlab.ingest.columns import Role
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.tables import read_table

CASES_DIRECTORY = Path(__file__).parent / "cases"
THREE_BASKETS = [{"1": 1, "2": 1}, {"1": 1, "3": 1}, {"2": 1, "3": 1}]
NESTED_BASKETS = [{"JAM": 2, "TEA": 2}, {"TEA": 2}, {"JAM": 2, "MUG": 2}]
CATALOGUE = [["Tea", "Drinks"], ["Jam", "Spreads"], ["Bread", "Bakery"]]


@pytest.fixture(autouse=True)
def change_directory(monkeypatch):
    monkeypatch.chdir(CASES_DIRECTORY)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def fit_case(run_with_advice, model_path):
    """A function that fits on `arguments`, checks for the text `question`, and returns the baskets."""

    def fit_model(arguments, question=None, model="pop"):
        actual = run_with_advice("fit", *shlex.split(arguments), "--model", model, "--out", model_path)
        assert actual is None if question is None else question in actual
        return bl.load(model_path).baskets

    return fit_model


@pytest.mark.parametrize(
    ("arguments", "question", "expected"),
    [
        ("rows/events.csv", None, [{"101": 1}]),
        ("rows/event_log_with_orders.csv", None, [{"12": 1}, {"14": 1}]),
        ("rows/line_types.csv", None, [{"Tea": 1}]),
        ("rows/type_void.csv", "'Transitory' (1 row)", [{"Roll": 2, "Soup": 1}, {"Soup": 1}]),
        ("rows/payment_rows.csv", None, [{"J1": 1, "T1": 2}, {"T1": 1}]),
        ("rows/unpaid.csv", "'Unpaid' (1 row)", [{"Tea": 1}]),
        ("rows/nein.csv", None, [{"Jam": 1}, {"Jam": 1}]),
        (
            "rows/refund_in_german.csv --columns item=Beschreibung,basket=Transaktionsnummer",
            None,
            [{"Kaffee": 2, "Kuchen": 1}],
        ),
        ("rows/refund_row_with_status.csv", None, [{"Tea": 1}]),
        ("rows/markdown.csv", None, [{"P1": 1, "P2": 1}]),
        ("rows/fee_names.csv", None, [{f"P{number}": 1} for number in range(6)]),
        ("rows/tender_rows.csv", None, [{"Milk": 1, "Tea": 1}, {"Jam": 1}]),
        (
            "rows/parent_fields_blank.csv",
            None,
            [{"Jam": 1, "Mug": 1, "Tea": 2}, {"Jam": 3, "Tea": 1}, {"Mug": 1}],
        ),
        ("rows/tab.csv", None, [{"Beer": 1}]),
        ("rows/dst.csv", None, [{"Beer": 2, "Coffee": 2}]),
        ("rows/pasted_twice.csv", "row 7", [{"Jam": 2, "Tea": 1}, {"Tea": 1}, {"Milk": 1}]),
        ("rows/late_row.csv", "2025-03-21", [{"Tea": 1}] * 21),
        ("parsing/excel_wrapped_header.csv", None, [{"Tea": 1}] * 10),
        ("parsing/crlf_title.csv", None, [{"Tea": 1}, {"Jam": 1}]),
        ("parsing/sep.csv", None, [{"Tea": 1}, {"Jam": 1}]),
        ("parsing/stray_quote.tsv", None, [{'"Big bun': 1, "Cola": 2}, {'Pizza 9"': 1}, {"Cola": 1}]),
        ("parsing/hidden_sheet.xlsx", None, [{"Tea": 1}, {"Jam": 1}]),
        ("parsing/error_cells.xlsx", "cell D2", [{"Egg": 4}]),
        ("parsing/uuid_ids.parquet", None, [{"x": 1}, {"y": 1}]),
        (
            "parsing/counts_in_list.csv",
            None,
            [{"Jam": 1, "Tea": 2}, {"Mug": 1, "Tea": 1}, {"Jam": 1}, {"Jam": 2, "Mug": 3}],
        ),
        ("parsing/apostrophe_sales.csv", None, [{"Jam": 1, "Tea": 2}, {"Mug": 1}]),
        ("tables/three_tables.zip", "order_lines", [{"P1": 2, "P2": 1}, {"P1": 1}, {"P3": 1}]),
        (
            "tables/parent_and_child.csv --columns item=sku "
            "--where 'parent_item_id IS NULL AND qty_ordered > qty_refunded'",
            None,
            [{"MUG": 2, "TEE-M": 1}, {"TEE-L": 1}],
        ),
        ("tables/nested_unusual_item.json --columns item=catalog_object_id", None, NESTED_BASKETS),
        ("tables/two_lists.json", "stores", NESTED_BASKETS),
        (
            "tables/time_only_receipts.csv",
            "equal times",
            [{"Bun": 1, "Latte": 1}, {"Bun": 2}, {"Jam": 1, "Loaf": 1}],
        ),
        (
            "vendors/square_variations.csv",
            None,
            [{"Bread": 1, "Milk - Oat": 1, "Milk - Whole": 1}, {"Eggs": 1}, {"Eggs": 1}],
        ),
        ("vendors/shopify_full_header.csv", None, [{"T1": 2}, {"T1": 1}, {"0012345": 1, "J1": 1}, {"T1": 1}]),
    ],
)
def test_case_gives_expected_dated_baskets(fit_case, arguments, question, expected):
    baskets = fit_case(arguments, question)
    assert list_basket_contents(baskets) == expected
    assert baskets.dated


@pytest.mark.parametrize(
    ("arguments", "question", "baskets", "customers", "items", "units"),
    [
        ("rows/event_log_with_orders.csv", None, 2, 2, 2, 2),
        ("rows/foreign_quantity.csv --columns item=kode_produk,basket=nomor_struk", "'jumlah'", 10, 0, 5, 85),
        ("parsing/sheets_repeat.xlsx --layout columns", "Mornings", 4, 0, 5, 10),
        ("parsing/numbered_lines.csv", None, 6, 0, 5, 14),
        ("tables/three_tables.zip", "orders", 3, 2, 3, 5),
        ("tables/day_numbers.csv", "counts days", 4, 2, 2, 6),
        ("vendors/woo_analytics_orders.csv", None, 6, 2, 3, 24),
    ],
)
def test_case_gives_expected_counts(fit_case, arguments, question, baskets, customers, items, units):
    actual = fit_case(arguments, question)
    assert (len(actual), len(actual.customers), len(actual.items), actual.units.sum()) == (
        baskets,
        customers,
        items,
        units,
    )


@pytest.mark.parametrize(
    ("path", "question", "revenue"),
    [
        ("rows/markdown.csv", None, 2.5 + 2),
        ("rows/line_total_with_options.csv", "line's total", 165.5),
        ("rows/multibuy_totals.csv", "line's total", 3 + 4.5 + 3 + 4 + 6),
        ("vendors/shopify_full_header.csv", None, 6 + 3 + 3.5 + 3),
    ],
)
def test_case_gives_expected_revenue(fit_case, path, question, revenue):
    assert fit_case(path, question).revenue.sum() == revenue


@pytest.mark.parametrize(
    ("arguments", "question"),
    [
        ("tables/sales.csv --products tables/products.csv", None),
        ("tables/shop.xlsx", "products"),
        ("tables/shop.db", "products"),
    ],
)
def test_products_table_is_joined(fit_case, arguments, question):
    baskets = fit_case(arguments, question)
    assert (list_basket_contents(baskets), baskets.catalogue.values.tolist()) == (THREE_BASKETS, CATALOGUE)


def test_day_zero_gives_dates(fit_case):
    baskets = fit_case("tables/day_numbers.csv --day-zero 2024-01-01")
    assert baskets.to_frame()["time"].dt.day.unique().tolist() == [1, 4, 8, 11]


def test_vendor_placeholders_are_blank(fit_case):
    assert pd.isna(fit_case("vendors/square_variations.csv").catalogue.loc["Bread", "category"])
    baskets = fit_case("vendors/woo_guest_zero.csv")
    assert "0" not in baskets.customers and (baskets.customer < 0).sum() == 30
    assert list(fit_case("vendors/woo_analytics_orders.csv").ids) == list(map(str, range(100, 106)))


def test_hidden_sheet_is_named(fit_case):
    assert "(Old test data): the sheet is hidden" in fit_case("parsing/hidden_sheet.xlsx").notes[0]


def test_uncalculated_formula_is_error_cell():
    with pytest.raises(bl.InputError, match="cell D3"):
        bl.read("parsing/error_cells.xlsx", values="#VALUE!=blank")


def test_missing_column_error_lists_first_row():
    with pytest.raises(bl.InputError, match=r"headers: 'line/order/date'.*'line/uom'"):
        bl.read("parsing/data_row_as_header.csv")


def test_decimal_id_has_no_fraction():
    table = pa.table({"basket": [1], "item": pa.array([Decimal(120)], pa.decimal128(20, 10))})
    assert list(bl.read(table).items) == ["120"]


def test_catalogue_with_stray_quotes_keeps_all_rows():
    table = read_table("parsing/off_quotes.tsv", {"code": Role()}, ["code"], ReadOptions())
    assert len(table.frame) == 7


def test_dropped_late_row_does_not_affect_audience(fit_case, model_path):
    fit_case("rows/late_row.csv", "stray", model="history")
    expected = bl.model("history").fit(bl.read(pd.read_csv("rows/late_row.csv")[:-1])).audience("Tea")
    pd.testing.assert_frame_equal(bl.load(model_path).audience("Tea"), expected)


@pytest.mark.parametrize(
    ("sales", "stock", "model", "expected"),
    [
        ("rows/barcodes.csv", "rows/barcodes_stock.csv", "cos", {"2000000000039"}),
        (
            "vendors/shop_orders.csv",
            "vendors/shopify_products_stock.csv",
            "pop",
            {"10012", "R1", "Jam - Plum", "Jam - Fig", "E1"},
        ),
    ],
)
def test_stock_file_selects_items(fit_case, run_cli, model_path, sales, stock, model, expected):
    fit_case(sales, model=model)
    _, stdout, _ = run_cli("recommend", model_path, "--in-stock", stock, "--format", "json")
    assert {row["item"] for row in json.loads(stdout)} == expected


def test_csv_output_is_valid_input(fit_case, run_cli, model_path, tmp_path):
    baskets = fit_case("rows/phones.csv", model="history")
    (tmp_path / "audience.csv").write_text(
        run_cli("audience", model_path, "--item", "Tea", "--format", "csv")[1]
    )
    _, stdout, _ = run_cli(
        "recommend", model_path, "--customers", tmp_path / "audience.csv", "--format", "json"
    )
    assert "'+447700900001" in (tmp_path / "audience.csv").read_text()
    assert {row["customer"] for row in json.loads(stdout)} <= set(baskets.customers)
    assert {row["basis"] for row in json.loads(stdout)} == {"history"}


def test_exported_splits_preserve_ids(sample_baskets, tmp_path):
    frame = sample_baskets.to_frame().assign(
        customer=lambda frame: frame["customer"].str.replace("C", "+4477")
    )
    comparison = bl.compare(bl.read(frame), ["pop"])
    comparison.export_splits(tmp_path)
    train = comparison.splits["test"][0]
    assert list(bl.read(tmp_path / "test_train.csv").customers) == list(train.customers)


def test_walk_in_note_advises_working_option(fit_case, run_cli, parse_advice, model_path):
    stderr = run_cli("fit", "rows/walk_in_with_comma.csv", "--model", "pop", "--out", model_path)[2]
    assert "Alder, Ltd" not in bl.load(model_path).baskets.customers
    assert (
        "Alder, Ltd"
        in fit_case(f"rows/walk_in_with_comma.csv {shlex.join(parse_advice(stderr)[0])}").customers
    )


@pytest.mark.parametrize(
    ("first", "second", "question", "expected"),
    [
        ("refund_a", "refund_b_status", None, [{"Milk": 1, "Tea": 1}, {"Tea": 1}]),
        ("refund_a", "refund_b_positive", "'Refund reason'", [{"Milk": 1, "Tea": 1}, {"Tea": 1}]),
        ("refund_a", "refund_b_negative", None, [{"Milk": 1, "Tea": 1}, {"Tea": 1}]),
        ("falsch_a", "falsch_b", None, [{"Tea": 1}, {"Jam": 1}, {"Eggs": 1}]),
        ("totals_a", "totals_b", None, [{"Tea": 1}, {"Tea": 2}, {"Tea": 4}]),
        ("erase_a", "erase_b", None, [{"Tea": 1}, {"Jam": 1}]),
    ],
)
def test_update_gives_expected_baskets(
    fit_case, run_with_advice, model_path, first, second, question, expected
):
    fit_case(f"update/{first}.csv")
    actual = run_with_advice("update", model_path, f"update/{second}.csv")
    assert actual is None if question is None else question in actual
    baskets = bl.load(model_path).baskets
    assert list_basket_contents(baskets) == expected
    assert first != "totals_a" or list(baskets.revenue) == [3, 6, 12]


def test_update_reads_wrapped_header(fit_case, run_cli, model_path):
    fit_case("parsing/sep.csv")
    assert run_cli("update", model_path, "parsing/excel_wrapped_header.csv")[0] == 0
    assert len(bl.load(model_path).baskets.item) == 2 + 10


def test_cancelled_customer_leaves_no_attributes(fit_case, run_cli, model_path):
    fit_case("update/erase_a.csv", model="history")
    run_cli("update", model_path, "update/erase_b.csv")
    assert b"AB1 2CD" not in model_path.read_bytes() and b"25-34" not in model_path.read_bytes()
    assert set(bl.load(model_path).recommend_many("all")["customer"]) == {"bob@example.org"}


def test_partial_cancellation_leaves_model_unchanged(fit_case, run_cli, model_path):
    fit_case("update/refund_a.csv")
    content = model_path.read_bytes()
    exit_code, _, stderr = run_cli("update", model_path, "update/cancel_all_b.csv")
    assert (exit_code, stderr.count("basketlab:"), model_path.read_bytes()) == (2, 1, content)


def test_early_row_in_list_log_is_question(run_cli, parse_advice):
    arguments = "lists", "../../lists/cases/early_log.csv", "--days", "7", "--format", "json"
    exit_code, _, stderr = run_cli(*arguments)
    assert exit_code == 2 and "1970-01-01" in stderr
    (row,) = json.loads(run_cli(*arguments, *parse_advice(stderr)[0])[1])
    assert row["p_deleted"] == pytest.approx(1 - math.exp(-7 * 5 / 50))  # five deletions in 50 days at risk
