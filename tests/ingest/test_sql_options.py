"""The options `where`, `query`, `products` and `day_zero`, and `inspect`."""

import json
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import basketlab as bl
from basket_builders import list_basket_contents

SALES = (
    "basket,item,Sold on,Price,code,note\n"
    '1,007,25/03/2024,"1,50",12,\n'
    '2,7,26/03/2024,"10,00",13,x\n'
    '3,+44,01/04/2024,"9,00",120,\n'
    'Total,,,"20,50",,\n'
)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text(SALES)


def update_model(baskets, text, name="new.csv", **options):
    bl.model("pop").fit(baskets).save("model.npz")
    Path(name).write_text(text.replace("; ", "\n"))
    model = bl.load("model.npz")
    return model.update(bl.read(name, like=model.baskets, **options)).baskets


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("Price > 5", {"7", "+44"}),
        ("\"Sold on\" >= '2024-03-26'", {"7", "+44"}),
        ("item = '007'", {"007"}),
        ("note IS NULL", {"007", "+44"}),
        ("code LIKE '12%' AND price < 5", {"007"}),
        ("code <> 'POST' AND \"Sold on\" < '2024-04-01' -- comment", {"007", "7"}),
    ],
)
def test_where_compares_typed_values(where, expected):
    assert set(bl.read("sales.csv", where=where).items) == expected


def test_query_preserves_ids():
    baskets = bl.read(
        "sales.csv", query='SELECT basket, item, "Sold on" AS time, 2 * Price AS revenue FROM sales'
    )
    assert (list(baskets.items), list(baskets.revenue)) == (["+44", "007", "7"], [3, 20, 18])


def test_query_joins_named_frames_and_duckdb_tables():
    tables = {
        "orders": pd.DataFrame({"id": [1], "customer": "a"}),
        "lines": pd.DataFrame({"basket": [1], "item": "tea"}),
    }
    with duckdb.connect("shop.duckdb") as connection:
        for name, frame in tables.items():
            connection.from_df(frame).create(name)
    for source in (tables, "shop.duckdb"):
        baskets = bl.read(source, query="SELECT * FROM lines JOIN orders ON id = basket")
        assert (list_basket_contents(baskets), list(baskets.customers)) == ([{"tea": 1}], ["a"])


@pytest.mark.parametrize(
    "options",
    [
        {"query": "SELECT * FROM read_csv('other.csv')"},
        {"query": "SELECT * FROM 'other.csv'"},
        {"query": "COPY sales TO 'copy.csv'"},
        {"query": "SET enable_external_access = true; SELECT * FROM 'other.csv'"},
        {"where": "item IN (SELECT item FROM read_csv('other.csv'))"},
        {"where": "true); COPY input TO 'copy.csv'; SELECT (1"},
    ],
)
def test_sql_accesses_no_other_file(options):
    Path("other.csv").write_text("basket,item\n1,7\n")
    with pytest.raises(bl.InputError, match=r"only the input tables|one SELECT|does not exist"):
        bl.read("sales.csv", **options)
    assert not Path("copy.csv").exists()


def test_invalid_sql_error_lists_headers():
    with pytest.raises(bl.InputError, match=r"`where`.*colour.*'Sold on'"):
        bl.read("sales.csv", where="colour = 'red'")


def test_model_reapplies_where_and_day_zero():
    Path("a.csv").write_text("customer,item,day,shop\na,tea,0,N\nb,jam,1,S\n")
    baskets = bl.read("a.csv", where="shop = 'N'", day_zero="2024-01-01")
    new = "customer,item,day,shop; a,oil,2,N; b,ham,2,S"
    assert list(update_model(baskets, new).get_basket_ids()) == ["a@2024-01-01", "a@2024-01-03"]
    assert len(update_model(baskets, new, where="")) == 3


def test_model_reapplies_query_to_renamed_file():
    baskets = bl.read("sales.csv", query="SELECT basket, upper(note) AS item FROM sales")
    assert list(update_model(baskets, "basket,note; 9,y", "april.csv").items) == ["X", "Y"]


@pytest.mark.parametrize(("new_products", "expected"), [(None, "Jam"), ("id,name\n8,Plum jam\n", "Plum jam")])
def test_model_reapplies_products(new_products, expected):
    Path("products.csv").write_text("id,name,category,price,cost\n7,Tea,Drinks,2,1\n8,Jam,Spreads,3,2\n")
    Path("a.csv").write_text("basket,product_id,qty\n1,7,2\n")
    baskets = bl.read("a.csv", products="products.csv")
    assert (list(baskets.revenue), list(baskets.cost)) == ([4], [2])
    assert list(bl.read("a.csv", products="products.csv", level="category").items) == ["Drinks"]
    Path("products.csv").write_text(new_products) if new_products else Path("products.csv").unlink()
    assert update_model(baskets, "basket,product_id,qty; 2,8,1").catalogue.loc["8", "name"] == expected


def test_products_without_matching_item_are_rejected():
    with pytest.raises(bl.InputError, match="has none of the items"):
        bl.read("sales.csv", products=pd.DataFrame({"sku": ["other"], "name": ["Tea"]}))


def test_inspect_lists_columns_values_and_counts(run_cli):
    exit_code, stdout, _ = run_cli(
        "inspect", Path(__file__).parent / "cases/rows/events.csv", "--format", "json"
    )
    records = {(row["section"], row["name"], row["meaning"], row["count"]) for row in json.loads(stdout)}
    expected = {
        ("column", "product_id", "item", 7),
        ("value", "event_type", "neither", 3),
        ("summary", "rows kept", None, 1),
    }
    assert exit_code == 0 and expected <= records


def test_inspect_shows_columns_despite_question(run_cli):
    path = Path(__file__).parent / "cases/tables/three_tables.zip"
    exit_code, stdout, stderr = run_cli("inspect", path)
    assert exit_code == 2 and "order_date" in stdout and "--query" in stderr
    assert list(bl.inspect(path)["section"].unique()) == ["column", "question"]


def test_day_first_date_literal_is_rejected():
    with pytest.raises(bl.InputError, match="ambiguous date"):
        bl.read("sales.csv", where="\"Sold on\" >= '26/03/24'")


def test_where_sees_fields_of_basket_on_continuation_rows(read_csv_text):
    text = "basket,channel,item; 1,web,tea; 1,,jam; 2,shop,oil; 2,,ham"
    assert list(read_csv_text(text, where="channel = 'web'").items) == ["jam", "tea"]


def test_join_compares_ids_as_text(read_csv_text):
    baskets = read_csv_text("basket,sku; 1,7", "sku,name; 7,Tea; 07,Milk", query="FROM a JOIN b USING (sku)")
    assert (list(baskets.units), list(baskets.catalogue["name"])) == ([1], ["Tea"])


def test_products_are_joined_on_shared_header(read_csv_text):
    products = pd.DataFrame({"id": [2, 1], "sku": [1, 2], "name": ["Tea", "Jam"]})
    assert list(read_csv_text("basket,sku; 1,1; 1,2", products=products).catalogue["name"]) == ["Tea", "Jam"]


def test_suggested_query_joins_keys_with_different_names(run_with_advice):
    Path("head.csv").write_text("id,customer,date\n1,a,2024-03-01\n")
    Path("lines.csv").write_text("order_id,sku\n1,tea\n1,jam\n")
    assert "RENAME" in run_with_advice("fit", "head.csv", "lines.csv", "--model", "pop", "--out", "model.npz")
    assert list(bl.load("model.npz").baskets.customers) == ["a"]


def test_day_zero_requires_time_column(read_csv_text):
    assert read_csv_text("basket,item,day_number; 1,tea,3", day_zero="2024-01-01").dated
    with pytest.raises(bl.InputError, match="no time column"):
        read_csv_text("basket,item; 1,tea", day_zero="2024-01-01")
