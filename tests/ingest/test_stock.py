"""Parsing of the stock file of `recommend --in-stock`."""

import json
from pathlib import Path

import pytest

CASES_DIRECTORY = Path(__file__).parent / "cases"


@pytest.fixture
def recommend_in_stock(run_cli, tmp_path):
    """A function that returns the items recommended with the stock file `text`, or stderr on failure."""
    run_cli(
        "fit", CASES_DIRECTORY / "sales" / "woocommerce.csv", "--model", "pop", "--out", tmp_path / "model"
    )

    def run_recommend(text, *flags):
        (tmp_path / "stock.csv").write_text(text.replace("; ", "\n"))
        arguments = "recommend", tmp_path / "model", "--in-stock", tmp_path / "stock.csv", "--format", "json"
        exit_code, stdout, stderr = run_cli(*arguments, *flags)
        return stderr if exit_code else sorted(row["item"] for row in json.loads(stdout))

    return run_recommend


@pytest.mark.parametrize(
    "header", ["on_hand", "stock", "Available", "in_stock", "Stock Level", "Variant Inventory Qty"]
)
def test_zero_stock_level_excludes_item(recommend_in_stock, header):
    assert recommend_in_stock(
        (CASES_DIRECTORY / "stock" / "on_hand.csv").read_text().replace("on_hand", header)
    ) == ["MUG1"]


@pytest.mark.parametrize(
    "text",
    [
        "sku,in_stock; TEA1,no; MUG1,Yes",
        "sku,Sold out; TEA1,TRUE; MUG1,FALSE",
        "SKU,Stock status; TEA1,outofstock; MUG1,instock",
        "Variant SKU,Variant Inventory Tracker,Variant Inventory Qty; TEA1,shopify,-2; MUG1,shopify,1",
        "sku,warehouse,stock; TEA1,A,0; MUG1,A,0; MUG1,B,3",
        "sku,price; MUG1,2.50",
    ],
)
def test_stock_value_formats(recommend_in_stock, text):
    assert recommend_in_stock(text) == ["MUG1"]


def test_ambiguous_stock_column_requires_columns_option(recommend_in_stock):
    text = "sku,Saldo; TEA1,0; MUG1,4"
    assert "--columns stock=Saldo" in recommend_in_stock(text)
    assert recommend_in_stock(text, "--columns", "stock=Saldo") == ["MUG1"]
    assert recommend_in_stock(text, "--columns", "stock=") == ["MUG1", "TEA1"]
    assert "row 2" in recommend_in_stock("sku,stock; TEA1,ask Bob")
