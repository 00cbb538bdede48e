"""`basketlab.read`, against the same aggregation in pandas."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import basketlab as bl
from basketlab import progress
from basketlab.data import datasets, synthetic
from harness import Measurement, Result, measure_call, measure_command

TAFENG_TEXT_COLUMNS = {
    "TRANSACTION_DT": "time",
    "CUSTOMER_ID": "customer",
    "PRODUCT_ID": "item",
    "PRODUCT_SUBCLASS": "category",
    "AGE_GROUP": "age",
    "PIN_CODE": "region",
}
TAFENG_NUMERIC_COLUMNS = {"AMOUNT": "quantity", "SALES_PRICE": "revenue", "ASSET": "cost"}

Tables = tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]  # lines, catalogue, profiles


def measure_csv() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tafeng.csv")
        path.write_bytes(datasets.read_tafeng_csv())
        for engine, name in (("c", "pandas, default engine"), ("pyarrow", "pandas, Arrow engine")):
            measurement, baseline = _compare_readers(path, partial(_read_csv, engine=engine), repeats=5)
            note = "pandas is given the dtypes and the date format"
            yield Result("read CSV into baskets", "Ta-Feng", measurement, {name: baseline}, note)


def measure_parquet() -> Iterator[Result]:
    program = sys.executable, "-c", "import sys, basketlab; basketlab.read(sys.argv[1])"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sales.parquet")
        for scale in (1, 10, 100):
            synthetic.write_parquet(path, scale)
            data = f"synthetic, {scale} x Ta-Feng's rows"
            yield Result("read Parquet into baskets, whole process", data, measure_command(*program, path))
            if scale == 10:
                measurement, baseline = _compare_readers(path, _read_parquet, repeats=1)
                yield Result("read Parquet into baskets", data, measurement, {"pandas": baseline})


def _compare_readers(
    path: Path, read_tables: Callable[[Path], Tables], repeats: int
) -> tuple[Measurement, Measurement]:
    """Time `basketlab.read` and `read_tables` on `path`, and assert that their outputs are equal."""
    with progress.suppress_output():
        measurement = measure_call(partial(bl.read, path), repeats, warm_up=False)
    baseline = measure_call(partial(read_tables, path), repeats, warm_up=False)
    baskets = measurement.output
    lines, catalogue, profiles = baseline.output
    assert list(catalogue.index) == list(baskets.items)
    assert list(profiles.index) == list(baskets.customers)
    assert np.array_equal(baskets.items.get_indexer(lines.index.get_level_values("item")), baskets.item)
    assert np.allclose(lines["quantity"], baskets.units)
    assert np.allclose(lines["revenue"], baskets.revenue)
    measurement.output = baseline.output = None
    return measurement, baseline


def _read_csv(path: Path, engine: str) -> Tables:
    # The dtype "category" would not preserve the ids' text, such as leading zeros.
    dtypes = dict.fromkeys(TAFENG_TEXT_COLUMNS, "str") | dict.fromkeys(TAFENG_NUMERIC_COLUMNS, "float32")
    sales = pd.read_csv(path, engine=engine, dtype=dtypes)
    sales = sales.rename(columns=TAFENG_TEXT_COLUMNS | TAFENG_NUMERIC_COLUMNS)
    codes, dates = pd.factorize(sales["time"])
    sales["time"] = pd.to_datetime(dates.astype("str"), format="%m/%d/%Y").take(codes)
    return _aggregate_sales(sales, ["time", "customer"])


def _read_parquet(path: Path) -> Tables:
    sales = pd.read_parquet(path)
    sales["revenue"] = sales.pop("unit_price") * sales["quantity"]
    sales["cost"] = sales.pop("unit_cost") * sales["quantity"]
    return _aggregate_sales(sales, ["time", "customer", "basket"])


def _aggregate_sales(sales: pd.DataFrame, basket_keys: list[str]) -> Tables:
    """Sum `sales` by `basket_keys` and item, and take each item's and customer's first attributes."""
    for column in sales.select_dtypes("category"):
        sales[column] = sales[column].cat.reorder_categories(sales[column].cat.categories.sort_values())
    sales = sales[sales["quantity"] > 0]
    if not sales["time"].is_monotonic_increasing:
        sales = sales.sort_values("time", kind="stable")
    lines = sales.groupby([*basket_keys, "item"], observed=True)[["quantity", "revenue", "cost"]].sum()
    catalogue = sales.groupby("item", observed=True)[sales.columns.intersection(["name", "category"])].first()
    profiles = sales.groupby("customer", observed=True)[["age", "region"]].first()
    return lines, catalogue, profiles


BENCHMARKS = (measure_csv, measure_parquet)
