"""`basketlab.read` on hand-computed cases: column roles, ids and the grouping of rows into baskets."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basket_builders import list_basket_contents
from basketlab.ingest.sales import read_carts


def test_rows_are_grouped_by_customer_and_day(read_csv_text):
    baskets = read_csv_text(
        "customer,item,time,quantity; b,milk,2024-03-01 18:00,1; b,milk,2024-03-01 09:00,2; "
        "a,tea,2024-03-01 09:00,1; b,eggs,2024-03-01 09:00,; b,tea,2024-03-02 00:00,1"
    )
    assert list_basket_contents(baskets) == [{"tea": 1}, {"eggs": 1, "milk": 3}, {"tea": 1}]
    assert list(baskets.get_basket_ids()) == ["a@2024-03-01", "b@2024-03-01", "b@2024-03-02"]
    assert baskets.time[1] == pd.Timestamp("2024-03-01 09:00").timestamp()


def test_array_dtypes(read_csv_text):
    baskets = read_csv_text("customer,item,time,revenue; a,tea,2024-03-01,2")
    arrays = (baskets.customer, baskets.time, baskets.indptr, baskets.item, baskets.units, baskets.revenue)
    expected = ["int32", "int64", "int64", "int32", "float32", "float32"]
    assert [str(values.dtype) for values in arrays] == expected


def test_ids_are_preserved_and_sorted_as_text(read_csv_text):
    baskets = read_csv_text("basket,item; 1,7; 1,07; 1,007; 1,NA; 1,10; 1,1e5; 1,=SUM(A1); 1, 7 ")
    assert list(baskets.items) == ["007", "07", "10", "1e5", "7", "=SUM(A1)", "NA"]


def test_float_ids_lose_zero_fraction(read_csv_text):
    assert list(read_csv_text("basket,customer,item; 1,17850.0,a; 2,,a").customers) == ["17850"]
    assert list(read_csv_text("basket,item; 1,1.0; 1,1.5").items) == ["1.0", "1.5"]
    frame = pd.DataFrame({"basket": [1, 2], "customer": [17850, np.nan], "item": 4710199010372.0})
    assert (list(bl.read(frame).customers), list(bl.read(frame).items)) == (["17850"], ["4710199010372"])


def test_ids_in_scientific_notation_are_rejected(read_csv_text):
    with pytest.raises(bl.InputError, match=r"a.csv, row 3: the item id 4.7102E\+12 has been rounded"):
        read_csv_text("basket,item; 1,55; 1,4.7102E+12")


def test_dropped_rows_are_counted_logged_and_leave_no_ids(read_csv_text, capsys):
    baskets = read_csv_text(
        "customer,item,time,qty; a,tea,2024-03-01,1; b,jam,2024-03-01,-1; b,jam,2024-03-01,0; "
        ",oil,2024-03-01,1; c,,2024-03-01,1; d,ham,,1; ,,,; Total,,,3"
    )
    assert baskets.set_aside == {
        "quantity of 0": 1,
        "return": 1,
        "no customer and no basket id": 1,
        "no item": 1,
        "no time": 1,
        "totals": 1,
    }
    assert (baskets.rows_read, list(baskets.items), list(baskets.customers)) == (7, ["tea"], ["a"])
    captured = capsys.readouterr()
    assert "quantity=qty" in captured.err and "1 row: quantity of 0" in captured.err
    assert captured.out == ""


def test_receipt_without_customer_is_anonymous_basket(read_csv_text):
    baskets = read_csv_text(
        "basket,customer,item,time; 1,,tea,2024-03-01; 2,NULL,tea,2024-03-01; 3,17,jam,2024-03-01; "
        ",17,oil,2024-03-02"
    )
    assert list(baskets.customer) == [-1, -1, 0, 0]
    assert list(baskets.ids) == ["1", "2", "3", "17@2024-03-02"]


def test_customer_named_nan_is_not_missing(read_csv_text):
    assert list(read_csv_text("basket,customer,item; 1,Nan,tea; 2,Bob,tea").customers) == ["Bob", "Nan"]


def test_receipt_may_span_midnight(read_csv_text):
    baskets = read_csv_text("basket,customer,item,time; 1,a,tea,2024-03-01 23:59; 1,a,jam,2024-03-02 00:01")
    assert list_basket_contents(baskets) == [{"jam": 1, "tea": 1}]


def test_reused_receipt_id_does_not_merge_baskets(read_csv_text):
    baskets = read_csv_text(
        "receipt,customer,item,time; 1,a,tea,2024-03-01; 1,b,jam,2024-03-01; "
        "2,,oil,2024-03-02; 2,,ham,2024-03-09"
    )
    assert list_basket_contents(baskets) == [{"tea": 1}, {"jam": 1}, {"oil": 1}, {"ham": 1}]
    assert baskets.adjusted == {"receipt numbers used again": 2}


def test_attribute_ties_resolve_to_earliest_sale(read_csv_text):
    baskets = read_csv_text(
        "customer,item,time,category,name,age; a,1,2024-03-03,aaa,Late,20; a,1,2024-03-02,tea,,30; "
        "a,1,2024-03-01,,Early,; b,2,2024-03-01,,,"
    )
    assert baskets.catalogue.loc["1"].to_dict() == {"name": "Early", "category": "tea"}
    assert baskets.profiles["age"].fillna("?").to_dict() == {"a": "30", "b": "?"}


def test_category_level_uses_category_of_each_line(read_csv_text):
    baskets = read_csv_text("basket,item,category,name; 1,p,x,P; 1,q,x,Q; 2,p,y,P; 2,r,,R", level="category")
    assert list_basket_contents(baskets) == [{"x": 2}, {"y": 1}]
    assert (list(baskets.catalogue), baskets.set_aside) == ([], {"no category": 1})


def test_unit_prices_become_line_totals_and_blank_is_nan(read_csv_text):
    baskets = read_csv_text("basket,item,quantity,unit_price,unit_cost; 1,a,3,2.5,2; 1,a,1,2,2; 1,b,1,,1")
    np.testing.assert_array_equal(baskets.revenue, [9.5, np.nan])
    np.testing.assert_array_equal(baskets.cost, [8, 1])


def test_order_column_defines_sequence(read_csv_text):
    baskets = read_csv_text("order_id,user_id,order_number,product_id; 7,u,10,tea; 9,u,2,jam")
    assert (baskets.dated, list(baskets.time), list(baskets.ids)) == (False, [2, 10], ["9", "7"])


def test_order_column_is_basket_id_when_dates_exist(read_csv_text):
    baskets = read_csv_text("Order,customer,item,date; #1,a,tea,2024-03-01; #2,a,jam,2024-03-01")
    assert list(baskets.ids) == ["#1", "#2"]


def test_undated_basket_ids_use_natural_sort(read_csv_text):
    baskets = read_csv_text("basket,item; A10,tea; A9,jam; A9-2,oil")
    assert (list(baskets.ids), baskets.dated) == (["A9", "A9-2", "A10"], False)
    assert "order of their ids" in baskets.notes[0]


def test_utc_offset_preserves_local_day(read_csv_text):
    text = "customer,item,time\na,tea,2024-03-01T23:30:00-08:00"
    frame = pd.read_csv(io.StringIO(text), parse_dates=["time"])
    assert (
        list(read_csv_text(text).get_basket_ids())
        == list(bl.read(frame).get_basket_ids())
        == ["a@2024-03-01"]
    )


def test_shopify_order_fields_are_forward_filled(read_csv_text):
    baskets = read_csv_text(
        "Name,Email,Paid at,Total,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,Id; "
        "#1001,a@example.com,2024-03-02 10:00:00 -0500,9,2024-03-01 22:00:00 -0500,2,Tea,3.00,T1,55; "
        "#1001,,,,,1,Total,3.00,,; #1002,,,4,2024-03-02 09:00:00 -0500,1,Tea,4.00,T1,56"
    )
    assert list_basket_contents(baskets) == [{"T1": 2, "Total": 1}, {"T1": 1}]
    assert (list(baskets.ids), list(baskets.customer)) == (["#1001", "#1002"], [0, -1])
    assert list(baskets.revenue) == [6, 3, 4]


@pytest.mark.parametrize(
    ("header", "roles"),
    [
        (
            "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country",
            "basket,item,name,quantity,time,unit_price,customer,region",
        ),
        ("Member_number,Date,itemDescription", "customer,time,item"),
        ("USER ID,product_id,Order-ID", "customer,item,basket"),
        (
            "household_id,basket_id,product_id,quantity,sales_value,transaction_timestamp",
            "customer,basket,item,quantity,revenue,time",
        ),
        (
            "TRANSACTION_DT,CUSTOMER_ID,AGE_GROUP,PIN_CODE,PRODUCT_SUBCLASS,PRODUCT_ID,AMOUNT,ASSET,SALES_PRICE",
            "time,customer,age,region,category,item,quantity,cost,revenue",
        ),
    ],
)
def test_common_headers_are_detected(read_csv_text, header, roles):
    row = ",".join("2024-03-01" if role == "time" else "1" for role in roles.split(","))
    assert read_csv_text(f"{header}; {row}").columns == dict(
        zip(roles.split(","), header.split(","), strict=True)
    )


def test_ambiguous_role_requires_columns_option(read_csv_text):
    text = "customer_id,user_id,item,date; a,b,tea,2024-03-01"
    with pytest.raises(bl.InputError, match=r"'customer_id' or 'user_id'.*columns=.customer="):
        read_csv_text(text)
    assert list(read_csv_text(text, columns="customer=USER_ID").customers) == ["b"]
    assert list(read_csv_text(text, columns={"customer": "customer_id"}).customers) == ["a"]


def test_fractional_amount_is_not_quantity(read_csv_text):
    with pytest.raises(bl.InputError, match=r"columns=.revenue=Amount"):
        read_csv_text("basket,item,Amount; 1,tea,2.49")
    assert list(read_csv_text("basket,item,Amount; 1,tea,2.5", columns="revenue=Amount").units) == [1]


def test_rows_in_two_files_are_deduplicated(read_csv_text):
    header = "customer,item,time; "
    duplicate_rows = "a,tea,2024-03-01; a,tea,2024-03-01; "
    baskets = read_csv_text(
        header + duplicate_rows + "b,jam,2024-03-01", header + duplicate_rows + "a,oil,2024-03-01"
    )
    assert list_basket_contents(baskets) == [{"oil": 1, "tea": 2}, {"jam": 1}]
    assert baskets.adjusted == {"lines repeated by a later file": 1}


def test_date_format_is_inferred_across_files(read_csv_text):
    baskets = read_csv_text("customer,item,time; a,tea,02/03/2024", "customer,item,time; a,tea,13/03/2024")
    assert list(baskets.get_basket_ids()) == ["a@2024-03-02", "a@2024-03-13"]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["basket,item"], {}, "a.csv has no sales"),
        (["basket,item,qty; 1,tea,-1"], {}, r"no sales.*1 \(return\)"),
        (["who,item,date; a,tea,2024-03-01"], {}, "no customer.*columns=.customer=HEADER.*'who'"),
        (["customer,item; a,tea"], {}, "no time"),
        (["basket,item; 1,tea"], {"level": "category"}, "no category column"),
        (["basket,item; 1,tea"], {"level": "aisle"}, "Unknown level"),
        (["basket,item; 1,tea"], {"columns": "itme=item"}, "Unknown role"),
        (["basket,item; 1,tea"], {"columns": "item=SKU"}, "no column 'SKU'"),
        (["basket,item; 1,tea"], {"columns": "item"}, "Write role=Header"),
        (["basket,item; 1,tea", "basket,item,qty; 2,tea,1"], {}, "Only one of.*quantity"),
    ],
)
def test_invalid_input_error_names_cause(read_csv_text, files, options, message):
    with pytest.raises(bl.InputError, match=message):
        read_csv_text(*files, **options)


def test_read_does_not_import_numba(tmp_path):
    (tmp_path / "cart.csv").write_text("basket,item\n1,tea\n")
    script = "import sys, basketlab; basketlab.read('cart.csv'); print({'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "set()"


def test_name_is_item_id_fallback(read_csv_text):
    assert read_csv_text("BillNo,Itemname; 1,Tea").columns == {"item": "Itemname", "basket": "BillNo"}
    assert read_csv_text("basket,SKU,Name,Product name; 1,7,Bob,Tea").catalogue.loc["7", "name"] == "Tea"


def test_error_lists_all_missing_columns(read_csv_text):
    with pytest.raises(bl.InputError, match=r"columns=.item=HEADER,customer=HEADER,time=HEADER"):
        read_csv_text("Kunde,Artikel,Datum; 1,2,3")


def test_totals_row_with_text_is_dropped(read_csv_text):
    baskets = read_csv_text("item,receipt,qty; tea,1,2; 1 item,Total,2")
    assert (list_basket_contents(baskets), baskets.set_aside) == ([{"tea": 2}], {"totals": 1})


def test_missing_customer_column_adds_note(read_csv_text):
    assert "customer=HEADER" in read_csv_text("basket,Card,item,date; 1,77,tea,2024-03-01").notes[0]


def test_like_reuses_columns_and_level(read_csv_text):
    header = "Kunde,Gruppe,Tag,Time,Amount; "
    columns = "customer=Kunde,category=Gruppe,time=Tag,revenue=Amount"
    earlier = read_csv_text(header + "a,tea,2024-03-01,09:00,2.5", columns=columns, level="category")
    new = read_csv_text(header + "a,jam,2024-03-02,09:00,3", like=earlier)
    assert (new.columns, new.level, list_basket_contents(new)) == (earlier.columns, "category", [{"jam": 1}])
    assert list(read_csv_text("customer,category,time; b,jam,2024-03-02", like=earlier).customers) == ["b"]


@pytest.mark.parametrize("header", ["basket,item", "order,item"])
@pytest.mark.parametrize("prefix", ["", "#"])
def test_undated_new_sales_are_appended_and_deduplicated(read_csv_text, header, prefix):
    earlier = read_csv_text(f"{header}; {prefix}8,tea; {prefix}9,jam")
    new = read_csv_text(f"{header}; {prefix}9,jam; {prefix}10,oil", like=earlier)
    assert list_basket_contents(earlier.extend(new)) == [{"tea": 1}, {"jam": 1}, {"oil": 1}]


@pytest.mark.parametrize(
    ("table", "customers", "expected"),
    [
        ({"item": [7, 8]}, [], [{"7": 1, "8": 1}]),
        ({"customer": ["a", "b", "a"], "item": [7, 7, 8]}, ["a", "b"], [{"7": 1, "8": 1}, {"7": 1}]),
        ({"basket": [1], "item": [7]}, [], [{"7": 1}]),
    ],
)
def test_carts_need_only_items_and_follow_last_sale(read_csv_text, table, customers, expected):
    sales = read_csv_text("basket,item; 1,7; 2,8")
    carts = read_carts(pd.DataFrame(table), sales)
    assert (list(carts.customers), list_basket_contents(carts), carts.notes) == (customers, expected, ())
    assert carts.time.min() > sales.time.max()


@pytest.mark.parametrize(
    ("earlier_date", "options", "expected_day"),
    [
        ("31/03/2024", {}, "2024-04-01"),
        ("03/31/2024", {}, "2024-01-04"),
        ("1/3/24", {"date_format": "D/M/YY"}, "2024-04-01"),
    ],
)
def test_like_resolves_ambiguous_date_format(read_csv_text, capsys, earlier_date, options, expected_day):
    earlier = read_csv_text(f"customer,item,time; a,tea,{earlier_date}", **options)
    new = read_csv_text("customer,item,time; a,tea,01/04/2024", like=earlier)
    assert list(new.get_basket_ids()) == [f"a@{expected_day}"]
    assert f"dates as {earlier.date_format}" in capsys.readouterr().err


def test_like_neither_overrides_unambiguous_dates_nor_guesses_format(read_csv_text):
    header = "customer,item,time; a,tea,"
    day_first = read_csv_text(header + "31/03/2024")
    assert list(read_csv_text(header + "04/13/2024", like=day_first).get_basket_ids()) == ["a@2024-04-13"]
    with pytest.raises(bl.InputError, match="date_format"):
        read_csv_text(header + "01/04/2024", like=read_csv_text(header + "2024-03-31"))
