"""Files that hold a whole basket in each row."""

import json
from pathlib import Path

import pandas as pd
import pytest

import basketlab as bl
from basket_builders import list_basket_contents

CASES_DIRECTORY = Path(__file__).parent / "cases" / "sales"


@pytest.mark.parametrize(
    ("file_name", "basket_count", "customer_count", "item_count", "line_count"),
    [
        ("basket_per_line.csv", 5, 0, 5, 12),
        ("basket_per_line.dat", 4, 0, 5, 10),
        ("one_hot.csv", 4, 0, 4, 9),
        ("item_columns.csv", 4, 0, 4, 8),
        ("nested.json", 4, 2, 4, 7),
        ("basket_in_one_cell.csv", 4, 3, 3, 8),
    ],
)
def test_layout_is_detected(file_name, basket_count, customer_count, item_count, line_count):
    summary = bl.read(CASES_DIRECTORY / file_name).summary
    assert list(summary[:4]) == [basket_count, customer_count, item_count, line_count]


@pytest.mark.parametrize(
    "text",
    [
        'basket,item; 1,"Tea,Mug"; 2,"Mug,Jam,Tea"; 3,Jam',
        'basket,Items; 1,"Tea, Mug"; 2,"Mug, Jam, Tea"; 3,Jam',
        "basket,product; 1,Tea|Mug; 2,Mug|Jam|Tea; 3,Jam",
        '"Tea,Mug"; "Mug,Jam,Tea"; Jam',
        "Tea,Mug,; Mug,Jam,Tea; Jam,,",
        ",Tea,Mug,Jam; 0,True,True,False; 1,True,True,True; 2,False,False,True",
        "TID,Tea,Mug,Jam; a1,t,t,?; a2,t,t,t; a3,?,?,t",
        "Receipt,Product 1,Product 2,Product 3; 1,Tea,Mug,; 2,Mug,Jam,Tea; 3,Jam,,",
        "0,1,2; Tea,Mug,; Mug,Jam,Tea; Jam,,",
        '[["Tea","Mug"],["Mug","Jam","Tea"],["Jam"]]',
        '{"a":["Tea","Mug"],"b":["Mug","Jam","Tea"],"c":["Jam"]}',
        '{"id":1,"items":["Tea","Mug"]}; {"id":2,"items":["Mug","Jam","Tea"]}; {"id":3,"items":["Jam"]}',
    ],
)
def test_equivalent_layouts_give_equal_baskets(read_csv_text, text):
    assert [set(basket) for basket in list_basket_contents(read_csv_text(text))] == [
        {"Tea", "Mug"},
        {"Mug", "Jam", "Tea"},
        {"Jam"},
    ]


def test_json_orders_with_nested_line_records(read_csv_text):
    order = {"order_id": 1, "customer": {"id": 7}, "date": "2024-03-01", "lines": [{"sku": "T", "qty": 2}]}
    baskets = read_csv_text(json.dumps({"orders": [order]}))
    assert (list_basket_contents(baskets), list(baskets.customers), baskets.dated) == (
        [{"T": 2}],
        ["7"],
        True,
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["['Tea', 'Nuts, salted']", "['Nuts, salted', 'Tea']"],
        ["Tea,Nuts, salted", "Nuts, salted,Tea"],
        ["Tea, Nuts, salted", "Nuts, salted, Tea"],
        ["Tea|Nuts, salted", "Nuts, salted|Tea"],
        ["Tea", "Nuts, salted"],
    ],
)
def test_item_name_with_comma_is_not_split(cells):
    assert list(bl.read(pd.DataFrame({"basket": [1, 2], "item": cells})).items) == ["Nuts, salted", "Tea"]


def test_headerless_file_requires_columns_or_layout(read_csv_text):
    path = CASES_DIRECTORY / "no_header.txt"
    with pytest.raises(bl.InputError, match=r"by position.*layout=.lines"):
        bl.read(path)
    baskets = bl.read(path, columns="customer=1,basket=2,item=3,time=4")
    assert list_basket_contents(baskets) == [{"5": 1, "6": 1}, {"5": 1}, {"6": 1}]
    assert list_basket_contents(read_csv_text("3,9,7,1704500000", like=baskets)) == [{"7": 1}]
    assert list_basket_contents(read_csv_text("tea,jam; oil,ham", layout="lines")) == [
        {"jam": 1, "tea": 1},
        {"ham": 1, "oil": 1},
    ]
    assert len(read_csv_text("Wer,Was,Wann; a,tea,2024-03-01", columns="customer=1,item=2,time=3")) == 1


@pytest.mark.parametrize(
    "text",
    [
        "Receipt,Item,Qty,Item 2,Qty 2; 1,Tea,2,Jam,1; 2,Mug,1,,",
        'basket,Items; 1,"2 x Tea, 1 x Jam"; 2,1 x Mug',
        'basket,Items; 1,"Tea x2, Jam x1"; 2,Mug x1',
        '{"basket":[1,1,2],"item":["Tea","Jam","Mug"],"qty":[2,1,1]}',
        '{"columns":["basket","item","qty"],"data":[[1,"Tea",2],[1,"Jam",1],[2,"Mug",1]]}',
    ],
)
def test_layouts_with_quantities_give_equal_baskets(read_csv_text, text):
    assert list_basket_contents(read_csv_text(text)) == [{"Jam": 1, "Tea": 2}, {"Mug": 1}]


def test_update_keeps_layout_that_few_rows_do_not_show(read_csv_text):
    lists = read_csv_text('basket,item; 1,"Tea,Jam"; 2,"Jam,Tea"')
    assert list(read_csv_text('basket,item; 3,"Tea,Milk"', like=lists).items) == ["Milk", "Tea"]
    rows = read_csv_text("basket,item; 1,4 x Cola; 1,Jam")
    assert list(read_csv_text("basket,item; 2,4 x Cola", like=rows).items) == ["4 x Cola"]


def test_one_hot_layout_without_item_columns_is_rejected(read_csv_text):
    with pytest.raises(bl.InputError, match="no column of an item's flags"):
        read_csv_text("customer,date; A,2024-01-01", layout="one-hot")


def test_json_keys_columns_and_data_need_not_be_header_and_rows(read_csv_text):
    records = read_csv_text('{"columns":["basket","item"],"data":[{"basket":1,"item":"Tea"}]}')
    assert list_basket_contents(records) == [{"Tea": 1}]
    with pytest.raises(bl.InputError, match="neither records nor lists"):
        read_csv_text('{"columns":1,"data":2}')
