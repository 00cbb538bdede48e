"""Unknown values and doubtful rows are questions; refunds and discounts change only their own lines."""

import pandas as pd
import pytest

import basketlab as bl
from basket_builders import list_basket_contents

FINNISH = "basket,customer,item,qty,Tyyppi; 1,a,tea,3,Myynti; 2,b,jam,1,Myynti; "
FINNISH += "3,a,tea,-1,Palautus; 4,b,oil,1,Tarjous"
HEADER = "basket,customer,item,time,qty,status; "
RECEIPT = HEADER + "1,a,tea,2024-03-01,1,paid; 1,a,jam,2024-03-01,2,paid"


def test_unknown_values_are_listed_with_python_option(read_csv_text):
    with pytest.raises(bl.InputError, match=r"'Myynti' \(2 rows\)") as error:
        read_csv_text(FINNISH)
    assert '`values="Myynti=sale,Tarjous=neither,Palautus=return"`' in str(error.value)
    baskets = read_csv_text(FINNISH, values="Myynti=sale,Palautus=return,Tarjous=neither")
    assert list_basket_contents(baskets) == [{"tea": 2}, {"jam": 1}]
    assert len(read_csv_text(FINNISH, like=baskets)) == 2


def test_where_defines_only_values_seen_so_far(read_csv_text):
    baskets = read_csv_text(FINNISH, where="Tyyppi <> 'Tarjous'")
    assert list_basket_contents(baskets) == [{"tea": 2}, {"jam": 1}]
    with pytest.raises(bl.InputError, match=r"sale: 'Hukka' \(1 row\)\."):
        read_csv_text(FINNISH + "; 5,b,ham,1,Hukka", like=baskets)


def test_unknown_value_after_sample_is_question():
    frame = pd.DataFrame({"basket": range(2000), "item": "tea", "Cancelled": ["no"] * 1999 + ["maybe"]})
    with pytest.raises(bl.InputError, match="'maybe'"):
        bl.read(frame)


@pytest.mark.parametrize(
    "column", ["Order Type,Dine in,Lunch", "Type,Drink,Spread", "State,CA,NY", "Customer type,new,returning"]
)
def test_descriptive_column_is_not_status(read_csv_text, column):
    header, *values = column.split(",")
    rows = "; ".join(f"{row},{['tea', 'jam'][row % 2]},{values[row % 2]}" for row in range(6))
    assert len(read_csv_text(f"basket,item,{header}; {rows}")) == 6


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1,a,jam,2024-03-01,1,Refunded", [{"jam": 1, "tea": 1}]),
        ("1,a,jam,2024-03-09,2,Refunded", [{"tea": 1}]),
        ("1,a,tea,2024-03-01,1,paid; 1,a,jam,2024-03-01,2,refunded", [{"tea": 1}]),
        ("1,a,jam,2024-03-01,-1,Void", [{"jam": 1, "tea": 1}]),
        ("2,a,jam,2024-03-09,2,Refunded", [{"jam": 2, "tea": 1}]),
        ("2,a,jam,2024-03-05,2,paid; 1,a,jam,2024-03-09,-2,paid", [{"tea": 1}, {"jam": 2}]),
    ],
)
def test_refund_takes_back_only_own_lines(read_csv_text, rows, expected):
    earlier = read_csv_text(RECEIPT)
    updated = earlier.extend(read_csv_text(HEADER + rows, like=earlier))
    updated_twice = updated.extend(read_csv_text(HEADER + rows, like=updated))
    for baskets in (updated, updated_twice, read_csv_text(RECEIPT, HEADER + rows)):
        assert list_basket_contents(baskets) == expected


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [("merge", {"jam": 1, "tea": 1}), ("replace", {"jam": 1}), ("add", {"jam": 3, "tea": 1})],
)
def test_partial_receipt_requires_overlap_option(read_csv_text, overlap, expected):
    files = RECEIPT, HEADER + "1,a,jam,2024-03-01,1,paid"
    with pytest.raises(bl.InputError, match=f'`overlap="{overlap}"`'):
        read_csv_text(*files)
    assert list_basket_contents(read_csv_text(*files, overlap=overlap)) == [expected]


def test_new_rows_correct_earlier_line_totals(read_csv_text):
    header = "basket,item,qty,price; "
    earlier = read_csv_text(header + "1,tea,2,6")
    assert list(earlier.extend(read_csv_text(header + "2,tea,1,3", like=earlier)).revenue) == [6, 3]


def test_negative_amount_without_quantity_is_discount_if_smaller(read_csv_text):
    baskets = read_csv_text("basket,item,revenue; 1,tea,3; 1,tea,-0.5; 1,jam,2; 1,jam,-2")
    assert (list_basket_contents(baskets), list(baskets.revenue)) == ([{"tea": 1}], [2.5])


def test_ambiguous_fee_name_depends_on_category(read_csv_text):
    text = "basket,sku,name,category; 1,A,Tips,{}; 1,B,Steak,Beef; 1,C,Tea,Drinks"
    assert [len(read_csv_text(text.format(category)).items) for category in ("Beef", "")] == [3, 2]


def test_items_without_quantity_are_question(read_csv_text):
    text = "basket,item,qty,revenue; 1,te,1,2; 1,KONTANT,,5"
    with pytest.raises(bl.InputError, match=r'not_products=\["KONTANT"\]'):
        read_csv_text(text)
    assert [len(read_csv_text(text, **{name: ["KONTANT"]}).items) for name in ("not_products", "keep")] == [
        1,
        2,
    ]


def test_sorted_duplicates_are_question(sample_baskets):
    frame = sample_baskets.select(slice(50)).to_frame()
    doubled = pd.concat([frame, frame]).sort_values("item")
    with pytest.raises(bl.InputError, match="pasted twice"):
        bl.read(doubled)
    assert bl.read(doubled, duplicates="drop").fingerprint() == bl.read(frame).fingerprint()
    assert bl.read(doubled, duplicates="keep").units.sum() == 2 * frame["quantity"].sum()


@pytest.mark.parametrize("day", ["1900-01-01", "2014-03-01", "2025-03-01"])
def test_stray_date_in_update_is_question(sample_baskets, day):
    new = pd.DataFrame({"customer": ["C001"], "item": "P002", "time": day})
    with pytest.raises(bl.InputError, match=day if day > "1950" else "before 1950"):
        bl.read(new, like=sample_baskets)


@pytest.mark.parametrize(
    ("header", "values", "sale_count"),
    [
        ("Payment Method", "Cash,Credit,Invoice", 3),
        ("Product Status", "Active,Draft,Deleted", 3),
        ("Source", "Web,Search,Store", 3),
        ("Estado", "SP,RJ,MG", 3),
        ("Sale Status", "Completed,Completed,Voided", 2),
        ("Estado del pedido", "Completado,Cancelado,Procesando", 2),
        ("step", "view,cart,purchase", 1),
        ("Type", "Item,Payment,Delivery", 1),
        ("voided_at", ",2024-03-01 10:00,", 2),
        ("Void reason", ",,wrong key", 2),
        ("Was Cancelled", "N,N,Y", 2),
        ("Visitor Type", "New,Return,New", 3),
        ("Sync Status", "Success,Failed,Success", None),
        ("TrxType", "S,S,R", None),
        ("Status zamówienia", "Nowe,Nowe,Anulowane", None),
    ],
)
def test_status_column_is_recognised_by_header_and_values(read_csv_text, header, values, sale_count):
    rows = "; ".join(f"{row},i{row},2024-03-01,{value}" for row, value in enumerate(values.split(",")))
    if sale_count is None:
        with pytest.raises(bl.InputError, match="may or may not mean a sale"):
            read_csv_text(f"basket,item,date,{header}; {rows}")
    else:
        assert len(read_csv_text(f"basket,item,date,{header}; {rows}")) == sale_count


def test_blank_line_status_does_not_follow_first_row(read_csv_text):
    assert list(read_csv_text("basket,item,Line Status; 1,tea,void; 1,jam,").items) == ["jam"]


def test_negative_cancellation_is_return_unless_sale_is_cancelled_too(read_csv_text):
    reversal = "; 3,a,jam,2024-03-03,-2,Storno"
    assert list_basket_contents(read_csv_text(RECEIPT + reversal)) == [{"tea": 1}]
    assert len(read_csv_text(RECEIPT + "; 2,a,jam,2024-03-03,2,Storno" + reversal).item) == 2


def test_cancellation_on_later_day_removes_receipt(read_csv_text):
    cancellation = HEADER + "1,a,tea,2024-03-03,1,cancelled; 1,a,jam,2024-03-03,2,cancelled"
    assert list(read_csv_text(RECEIPT + "; 2,b,oil,2024-03-02,1,paid", cancellation).ids) == ["2"]


@pytest.mark.parametrize(("cell", "units"), [("NA", 1), (".5", 0.5), ("2 Stk", 2)])
def test_quantity_header_is_used_despite_unusual_cell(read_csv_text, cell, units):
    assert list(read_csv_text(f"basket,item,Quantity Ordered; 1,a,{cell}; 1,b,3; 1,c,4").units) == [
        units,
        3,
        4,
    ]


def test_repeated_last_receipt_is_question_but_unit_rows_are_not(read_csv_text):
    receipt = "; 2,tea; 2,jam; 2,oil"
    with pytest.raises(bl.InputError, match="row 6 is the first of 3 rows"):
        read_csv_text("basket,item; 1,tea" + receipt * 2)
    assert read_csv_text("basket,item; 1,tea; 1,tea; 1,jam" + receipt * 2).units.sum() == 9


def test_signed_amount_without_role_is_question(read_csv_text):
    with pytest.raises(bl.InputError, match="revenue may be in 'Kwota'"):
        read_csv_text("basket,item,Kwota; 1,tea,6.00; 2,jam,7.00; 2,jam,-7.00")


def test_fee_name_on_product_id_is_discount(read_csv_text):
    text = "basket,sku,name,qty,revenue; 1,P1,Tea,1,3.00; 1,P1,Discount,1,-0.50"
    assert list(read_csv_text(text).revenue) == [2.5]


def test_price_in_place_of_line_total_is_question(read_csv_text):
    earlier = read_csv_text("basket,item,qty,Line total; 1,tea,1,3")
    with pytest.raises(bl.InputError, match="revenue=Price"):
        read_csv_text("basket,item,qty,Price; 2,tea,3,9", like=earlier)


def test_value_can_be_defined_for_one_column(read_csv_text):
    text = "basket,item,Status,Subscription; 1,tea,Paid,Cancelled; 2,jam,Cancelled,Active"
    with pytest.raises(bl.InputError, match="Subscription:Cancelled=sale"):
        read_csv_text(text)
    assert list(read_csv_text(text, values="Subscription:Cancelled=sale").items) == ["tea"]
