"""The sales rules: receipts, walk-ins, cancellations, returns, fees and names."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import basketlab as bl
from basket_builders import list_basket_contents
from basketlab.ingest.sales import read_carts

CASES_DIRECTORY = Path(__file__).parent / "cases" / "sales"


@pytest.mark.parametrize(
    ("name", "expected", "revenue"),
    [
        ("fees_names_returns.csv", [{"B7": 2}, {"B7": 1}, {"P9": 2}], 24.3),
        ("shopify_cancelled.csv", [{"J1": 1, "T1": 2}], 9),
        ("woocommerce.csv", [{"MUG1": 1, "TEA1": 3}, {"JAM1": 2}, {"OIL1": 1}], 30),
        ("woocommerce_no_sku.csv", [{"Milk": 6}, {"Eggs": 2, "Milk": 1}], 22.5),
        ("square.csv", [{"OM-1": 2, "Rye loaf": 1}, {"Bun": 4, "Rye loaf": 1}, {"Bun": 1, "OM-1": 1}], 17.1),
        ("item_quantity.csv", [{"MUG1": 1, "TEA1": 3}, {"TEA1": 1}], None),
        ("price_is_line_total.tsv", [{"Wrap": 1}, {"Wrap": 2}, {"Juice": 1, "Wrap": 3}], 38),
        ("kilos.xlsx", [{"a": pytest.approx(1.234)}, {"a": 2}], 8.085),
        ("weighed.csv", [{"2112345002873": 1}] * 3, None),
        ("two_unicode_forms.csv", [{"Café": 1}, {"Café": 1, "tea": 1}], None),
    ],
)
def test_common_exports_need_no_options(name, expected, revenue):
    baskets = bl.read(CASES_DIRECTORY / name)
    assert list_basket_contents(baskets) == expected
    assert revenue is None or baskets.revenue.sum() == pytest.approx(revenue)


def test_summary_reports_dropped_rows():
    baskets = bl.read(CASES_DIRECTORY / "fees_names_returns.csv")
    assert list(baskets.catalogue["name"]) == ["Jute bag", "Postage stamp album"]
    assert baskets.set_aside == {"stock correction": 1, "not a product": 2, "return": 2}
    assert baskets.summary["not products"] == "NONE, POSTAGE"
    assert "Gross Sales" in bl.read(CASES_DIRECTORY / "square.csv").summary["columns not used"]
    assert "is proportional" in bl.read(CASES_DIRECTORY / "price_is_line_total.tsv").notes[1]
    assert bl.read(CASES_DIRECTORY / "woocommerce.csv").set_aside == {"quantity of 0": 1}


@pytest.mark.parametrize(
    ("name", "rule", "compute_statistic", "expected"),
    [
        ("receipts_restart_daily.csv", "receipts", len, 2),
        ("walk_in_account.csv", "walk-ins", lambda baskets: len(baskets.customers), 102),
        ("shopify_cancelled.csv", "cancelled", len, 2),
        ("fees_names_returns.csv", "returns", lambda baskets: baskets.units.sum(), 10),
        ("fees_names_returns.csv", "fees", lambda baskets: len(baskets.items), 4),
        ("fees_names_returns.csv", "stock-corrections", lambda baskets: baskets.units.sum(), 45),
        ("fees_names_returns.csv", "stock-corrections,names", lambda baskets: len(baskets.items), 2),
        ("weighed.csv", "barcodes", lambda baskets: len(baskets.items), 3),
        ("price_is_line_total.tsv", "line-totals", lambda baskets: baskets.revenue.sum(), 86),
    ],
)
def test_each_rule_can_be_disabled(name, rule, compute_statistic, expected):
    assert compute_statistic(bl.read(CASES_DIRECTORY / name, rules_off=rule)) == expected


@pytest.mark.parametrize("name", ["receipts_per_store.csv", "receipts_restart_daily.csv"])
def test_receipt_id_is_scoped_to_store_and_day(name):
    baskets = bl.read(CASES_DIRECTORY / name)
    assert (list(baskets.sizes), sorted(baskets.get_basket_ids())) == ([2, 2, 2, 2], ["1", "1", "2", "2"])


def test_receipt_id_is_split_by_till_and_time_gap(read_csv_text):
    baskets = read_csv_text(
        "receipt,till,time,item; 1,A,2024-03-01 09:00,tea; 1,A,2024-03-01 09:50,jam; "
        "1,B,2024-03-01 09:00,oil; 1,A,2024-03-01 15:00,ham"
    )
    assert list_basket_contents(baskets) == [{"jam": 1, "tea": 1}, {"oil": 1}, {"ham": 1}]


def test_shelf_location_is_not_store(read_csv_text):
    baskets = read_csv_text("receipt,customer,item,Location; 1,a,tea,A1; 1,a,jam,B2; 2,b,tea,A1; 2,b,oil,C1")
    assert (len(baskets), baskets.unused_columns) == (2, ("Location",))


def test_walk_in_account_is_anonymized_except_in_carts():
    rows = pd.read_csv(CASES_DIRECTORY / "walk_in_account.csv", dtype=str)
    for account in ("0", "4711"):
        baskets = bl.read(rows.replace({"customer_id": {"0": account}}))
        assert (len(baskets.customers), (baskets.customer < 0).sum()) == (101, 160)
        assert repr(account) in baskets.notes[0]
    assert "0" in bl.read(rows, keep="0").customers
    assert "0" in read_carts(rows, baskets).customers
    assert "0" in bl.read(rows[rows["customer_id"] != "0"].replace({"customer_id": {"16": "0"}})).customers


def test_daily_customer_is_not_walk_in():
    days = pd.date_range("2024-01-01", periods=60)
    customers = ["regular"] * 60 + [f"c{number}" for number in range(60)]
    rows = pd.DataFrame({"basket": range(120), "customer": customers, "time": [*days, *days], "item": "tea"})
    assert "regular" in bl.read(rows).customers


@pytest.mark.parametrize(
    ("header", "first_status", "second_status", "expected_line_count"),
    [
        ("Status", "Cancelled", "", 0),
        ("Order Status", "wc-failed", "wc-failed", 0),
        ("payment_status", "VOIDED", "", 0),
        ("Cancelled at", "2024-03-02", "", 0),
        ("is_cancelled", "false", "false", 2),
        ("Financial Status", "partially_refunded", "", 2),
        ("Status", "void", "ok", 1),
        ("Status", "", "void", 1),
        ("Voided", "Y", "", 1),
    ],
)
def test_cancelled_orders_and_voided_lines_are_dropped(
    read_csv_text, header, first_status, second_status, expected_line_count
):
    baskets = read_csv_text(f"basket,item,{header}; 1,tea,{first_status}; 1,jam,{second_status}; 2,oil,")
    assert len(baskets.item) - 1 == expected_line_count


@pytest.mark.parametrize(
    "name",
    [
        *[
            "POSTAGE",
            "DOTCOM POSTAGE",
            "Next Day Carriage",
            "Shipping & Handling",
            "Delivery fee",
            "Tip",
            "P&P",
        ],
        *["Bank Charges", "AMAZON FEE", "CRUK Commission", "Discount (10%)", "10% discount", "Manual", "?"],
        *["Adjust bad debt", "Dotcomgiftshop Gift Voucher £20.00", "Service charge 12.5%", "Custom Amount"],
        *["Engraving", "High Resolution Image"],
    ],
)
def test_fees_are_not_products(read_csv_text, name):
    assert list(read_csv_text(f"basket,sku,item name; 1,7,Tea; 1,8,{name}").items) == ["7"]


def test_products_with_fee_substrings_are_retained(read_csv_text):
    names = ["Tea bags", "PG Tips", "Toffee", "Coffee", "Asparagus tips", "Carriage clock", "Manual juicer"]
    names += ["Discount cola", "Packing tape", "Post it notes", "USB fast charge", "Delivery van toy"]
    assert len(read_csv_text("basket,item; " + "; ".join(f"1,{name}" for name in names)).items) == len(names)


def test_saved_model_reapplies_not_products_and_keep(run_cli, tmp_path):
    header = "basket,sku,item name,date\n"
    (tmp_path / "a.csv").write_text(
        header
        + "".join(
            f"1,{product},2024-03-01\n" for product in ("T,Tea", "B,Carrier bag", "S,Samples", "P,Postage")
        )
    )
    (tmp_path / "b.csv").write_text(
        header + "".join(f"2,{product},2024-03-02\n" for product in ("B,Carrier bag", "S,Samples", "P,"))
    )
    flags = "--not-products", "carrier BAG", "--keep", "S"
    run_cli("fit", tmp_path / "a.csv", "--model", "pop", "--out", tmp_path / "model", *flags)
    run_cli("update", tmp_path / "model", tmp_path / "b.csv")
    assert list_basket_contents(bl.load(tmp_path / "model").baskets) == [{"S": 1, "T": 1}, {"S": 1}]


def test_item_name_is_most_frequent_value(read_csv_text):
    text = "basket,sku,description,category; 1,7,mailout,x; 2,7,Jute bag,y; 3,7,Jute bag,y"
    assert read_csv_text(text).catalogue.loc["7"].tolist() == ["Jute bag", "y"]
    baskets = read_csv_text(text + "; 4,7,mailout,x; 5,7,Jute bag,y", rules_off="names")
    assert baskets.catalogue.loc["7", "name"] == "mailout"


def test_barcodes_merge_only_with_equal_names_and_case_variants_add_note(read_csv_text):
    with_names = read_csv_text("basket,EAN,description; 1,2112345003450,Gouda; 2,2112345004129,Edam")
    without_names = read_csv_text("basket,EAN; 1,2112345003450; 2,2112345004129; 3,ab; 4,AB")
    assert (len(with_names.items), len(without_names.items)) == (2, 4)
    assert "in-store barcodes" in " ".join(without_names.notes) and "'AB', 'ab'" in " ".join(
        without_names.notes
    )


def test_query_ids_are_normalized_like_file_ids(capsys):
    frame = pd.read_csv(CASES_DIRECTORY / "blank_customer.csv")
    model = bl.model("history").fit(bl.read(frame))
    recommendations = model.recommend_many([*frame["CustomerID"].dropna().unique(), 9], n=1)
    assert recommendations[["customer", "item"]].values.tolist()[:2] == [["301", "TEA1"], ["302", "JAM1"]]
    assert "1 of 3" in capsys.readouterr().err
    for name, cart in (("two_unicode_forms.csv", " Cafe\u0301"), ("weighed.csv", "2112345009999")):
        model = bl.model("pop").fit(bl.read(CASES_DIRECTORY / name))
        assert len(model.recommend(cart=[cart])) == len(model.baskets.items) - 1


def test_unknown_time_or_quantity_header_is_inferred_or_rejected(read_csv_text):
    baskets = bl.read(CASES_DIRECTORY / "order_timestamp.csv")
    assert (baskets.dated, list(baskets.ids), len(baskets.customers)) == (True, ["f3", "b7", "d1", "a9"], 2)
    baskets = read_csv_text("basket,item,Wann,Menge; 1,tea,25.03.2024,3")
    assert (baskets.dated, list_basket_contents(baskets)) == (True, [{"tea": 3}])
    with pytest.raises(bl.InputError, match="time=delivered_on"):
        read_csv_text("basket,item,delivered_on; 1,tea,2024-03-01")
    text = "basket,item,k; " + "; ".join(f"{row // 3},i{row},{[1, 1, 3, 1, 2][row % 5]}" for row in range(30))
    with pytest.raises(bl.InputError, match="quantity=k"):
        read_csv_text(text)
    assert read_csv_text(text, columns="quantity=k").units.sum() == 48
    assert read_csv_text(text, columns="quantity=").units.sum() == 30


def test_future_sales_are_dropped(read_csv_text):
    days = [date.today() + timedelta(offset) for offset in (0, 3, 9000, 900_000)]
    text = "customer,item,time; " + "; ".join(f"a,tea,{day}" for day in days)
    assert read_csv_text(text).set_aside == {"dated after tomorrow": 3}
    assert len(read_csv_text(text, rules_off="future")) == 4


def test_encoding_option(tmp_path):
    (tmp_path / "sales.csv").write_bytes("basket,item\n1,Masło\n".encode("cp1250"))
    assert list(bl.read(tmp_path / "sales.csv", encoding="cp1250").items) == ["Masło"]
    with pytest.raises(bl.InputError, match="Unknown `encoding`"):
        bl.read(tmp_path / "sales.csv", encoding="polish")


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([-3, -1, 1, 2, 4])), max_size=9))
def test_returns_cancel_units_last_in_first_out(events):
    rows = [(customer, "tea", f"2024-03-0{day}", units) for day, (customer, units) in enumerate(events, 1)]
    stacks = {"a": [], "b": []}
    for customer, _, day, units in rows:
        stack = stacks[customer]
        stacks[customer] = stack + [day] * units if units > 0 else stack[:units]
    frame = pd.DataFrame([*rows, ("c", "jam", "2024-03-20", 1)], columns=["customer", "item", "time", "qty"])
    lines = bl.read(frame).to_frame()[:-1]
    unit_days = np.repeat(lines["time"].dt.strftime("%F"), lines["quantity"].astype(int))
    assert list(unit_days) == sorted(stacks["a"] + stacks["b"])


def test_category_level_return_cancels_same_product(read_csv_text):
    text = "customer,item,category,time,qty; a,p,x,2024-03-01,1; a,q,x,2024-03-02,1; a,p,x,2024-03-03,-1"
    assert list(read_csv_text(text, level="category").get_basket_ids()) == ["a@2024-03-02"]


def test_splits_ignore_returns_after_cut(read_csv_text):
    last_basket = "; ".join(f"a,{item},2024-03-05,1" for item in "wxyz")
    first_basket = last_basket.replace("03-05", "03-01")
    baskets = read_csv_text(
        f"customer,item,time,qty; {first_basket}; a,v,2024-03-01,1; a,v,2024-03-02,-1; "
        f"{last_basket}; a,w,2024-03-09,-2"
    )
    assert list(baskets.items) == list("xyz")
    for train, test in (bl.split.calendar(baskets, "2024-03-03"), bl.split.last_basket(baskets)):
        assert list(train.items) == list(test.items) == list("wxyz")


@pytest.mark.parametrize("header", ["sales_outlet_id", "CafeName", "Location", "POS terminal"])
def test_store_or_till_column_separates_receipts(read_csv_text, header):
    assert len(read_csv_text(f"receipt,{header},item,date; 1,A,tea,2024-03-01; 1,B,jam,2024-03-01")) == 2
