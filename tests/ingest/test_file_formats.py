"""The baskets are invariant to file format, CSV dialect and row order."""

import bz2
import csv
import gzip
import lzma
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import basketlab as bl
from basketlab.files import format_csv
from basketlab.ingest import csv_files, sql

SAMPLE_PATH = Path(__file__).parents[2] / "data" / "sample_sales.csv"
SAMPLE_FRAME = pd.read_csv(SAMPLE_PATH, parse_dates=["time"]).iloc[::40]
hypothesis_settings = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def assert_baskets_equal(baskets, expected):
    pd.testing.assert_frame_equal(baskets.to_frame(), expected.to_frame(), check_exact=True)
    assert baskets.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    "compress",
    [gzip.compress, bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", asbytes=True)],
)
def test_compressed_csv(tmp_path, compress):
    (tmp_path / "sales").write_bytes(compress(SAMPLE_FRAME.to_csv(index=False).encode()))
    assert_baskets_equal(bl.read(tmp_path / "sales"), bl.read(SAMPLE_FRAME))


def test_zip_with_several_tables_and_readme(tmp_path):
    with zipfile.ZipFile(tmp_path / "sales.zip", "w") as archive:
        archive.writestr("README.txt", "Sales by month")
        for month, rows in SAMPLE_FRAME.groupby(SAMPLE_FRAME["time"].dt.month):
            archive.writestr(f"{month}.csv", rows.to_csv(index=False))
    assert_baskets_equal(bl.read(tmp_path / "sales.zip"), bl.read(SAMPLE_FRAME))


def test_workbook_with_title_and_multiple_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "sales.xlsx") as writer:
        SAMPLE_FRAME[["item", "name", "category", "unit_price"]].to_excel(
            writer, sheet_name="Products", index=False
        )
        SAMPLE_FRAME[:100].to_excel(writer, sheet_name="Early", index=False, startrow=3, startcol=1)
        writer.sheets["Early"]["A1"] = "Sales"
        SAMPLE_FRAME[100:].to_excel(writer, sheet_name="Late", index=False)
    assert_baskets_equal(bl.read(tmp_path / "sales.xlsx"), bl.read(SAMPLE_FRAME))


@pytest.mark.parametrize("dtype", ["str", "category", "object", None])
def test_parquet_and_frames_accept_any_dtype(tmp_path, dtype):
    frame = SAMPLE_FRAME.astype(dtype) if dtype else SAMPLE_FRAME.convert_dtypes().set_index("basket")
    frame.to_parquet(tmp_path / "sales.parquet")
    assert_baskets_equal(bl.read(frame), bl.read(SAMPLE_FRAME))
    assert_baskets_equal(bl.read(tmp_path / "sales.parquet"), bl.read(SAMPLE_FRAME))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_polars_and_arrow_tables(convert, dtype):
    frame = SAMPLE_FRAME.astype({"item": dtype, "name": dtype}).reset_index(drop=True)
    assert_baskets_equal(bl.read(convert(frame)), bl.read(SAMPLE_FRAME))


def test_batch_size_does_not_change_baskets(monkeypatch):
    expected = bl.read(SAMPLE_PATH, level="category")
    monkeypatch.setattr(csv_files, "BLOCK_BYTES", 100_000)
    assert_baskets_equal(bl.read(SAMPLE_PATH, level="category"), expected)


def test_out_of_memory_raises_input_error(monkeypatch):
    monkeypatch.setattr(sql, "MEMORY_LIMIT", "100kB")
    with pytest.raises(bl.InputError, match=r"Insufficient disk space.*TMPDIR"):
        bl.read(SAMPLE_FRAME)


@hypothesis_settings
@given(
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    decimal=st.sampled_from(".,"),
    date_format=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y 00:00", "%d %B %Y", "%Y%m%d"]),
    format_header=st.sampled_from([str.upper, str.title, " {} ".format]),
    title=st.sampled_from(["", "Sales, 2024\n\n", "sep={0}\n", "{0}{0}\n"]),
    footer=st.sampled_from(["", "\n\n", "Total\n", "{0}{0}{0}\n", "{header}\n"]),
    column_order=st.permutations(list(SAMPLE_FRAME)),
)
def test_csv_dialect_does_not_change_baskets(
    separator, encoding, line_end, quoting, decimal, date_format, format_header, title, footer, column_order
):
    frame = SAMPLE_FRAME[column_order].sample(frac=1, random_state=0).rename(columns=format_header)
    body = frame.to_csv(
        index=False,
        sep=separator,
        quoting=quoting,
        decimal=decimal,
        date_format=date_format,
        lineterminator="\n",
    )
    text = title.format(separator) + body + footer.format(separator, header=body.partition("\n")[0])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sales.csv")
        path.write_text(text, encoding=encoding, newline=line_end)
        assert_baskets_equal(bl.read(path), bl.read(SAMPLE_FRAME))


item_ids = st.text("07a,;\"'é<= \n", min_size=1, max_size=3).filter(lambda text: text == text.strip())
sales_rows = st.lists(
    st.tuples(st.sampled_from("abc"), item_ids, st.integers(1, 3), st.integers(-1, 3)), max_size=25
)


@hypothesis_settings
@given(rows=sales_rows)
def test_baskets_equal_reference_aggregation(rows):
    rows = [*rows, ("a", "7", 1, 1)]
    rows = [(customer, item, f"2024-03-0{day}", units) for customer, item, day, units in rows]
    expected = Counter()
    for customer, item, day, units in rows:
        expected[pd.Timestamp(day), customer, item] += max(units, 0)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sales.csv")
        path.write_text(format_csv(pd.DataFrame(rows, columns=["customer", "item", "time", "quantity"])))
        baskets = bl.read(path, rules_off="returns", layout="rows")
    actual = baskets.to_frame()[["time", "customer", "item", "quantity"]].values.tolist()
    assert actual == [[*key, units] for key, units in sorted((+expected).items())]
    assert sum(baskets.set_aside.values()) == sum(units <= 0 for *_, units in rows)


def sample_optional(*values):
    return st.sampled_from([None, *values])


incomplete_rows = st.lists(
    st.fixed_dictionaries(
        {
            "basket": sample_optional("1", "2"),
            "customer": sample_optional("a", "b"),
            "time": st.sampled_from(
                ["2024-03-01 09:00", "2024-03-01 10:00", "2024-03-01 18:00", "2024-03-09 09:00"]
            ),
            "item": sample_optional("x", "y"),
            "name": sample_optional("P", "Q"),
            "age": sample_optional("20", "30"),
            "quantity": sample_optional(-1, 0.1, 0.7),
        }
    ),
    max_size=12,
)


@hypothesis_settings
@given(rows=incomplete_rows, data=st.data())
def test_row_order_does_not_change_baskets(rows, data):
    rows = [*rows, {"basket": "3", "item": "x", "time": "2024-03-05"}]
    baskets = bl.read(pd.DataFrame(rows))
    assert_baskets_equal(bl.read(pd.DataFrame(data.draw(st.permutations(rows)))), baskets)
    assert baskets.sizes.min() > 0 and sorted(baskets.time) == list(baskets.time)
    assert_baskets_equal(baskets.select(), baskets)  # `select` drops unused ids, so none may exist


@hypothesis_settings
@given(st.lists(st.sampled_from([*b'01,;"\n\r\t\0\xe9\xff /-:', *[ord(",")] * 4]), max_size=40))
def test_fuzzed_bytes_give_baskets_or_input_error(fuzz_bytes):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sales.csv")
        path.write_bytes(b"customer,item,time,quantity\na,x,2024-03-01,1\n" + bytes(fuzz_bytes))
        try:
            assert "x" in bl.read(path).items
        except bl.InputError as error:
            assert "sales.csv" in str(error)


def test_merged_cells_apply_to_all_their_rows(tmp_path):
    frame = pd.read_csv(SAMPLE_PATH, nrows=50)
    frame.set_index(["customer", "basket", "item"]).to_excel(tmp_path / "sales.xlsx", merge_cells=True)
    assert_baskets_equal(bl.read(tmp_path / "sales.xlsx"), bl.read(frame))


def test_frames_and_files_can_be_mixed(tmp_path):
    SAMPLE_FRAME[100:].to_csv(tmp_path / "late.csv", index=False)
    assert_baskets_equal(bl.read([SAMPLE_FRAME[:100], tmp_path / "late.csv"]), bl.read(SAMPLE_FRAME))


def test_list_cell_is_one_basket(tmp_path):
    frame = pd.DataFrame({"basket": [1], "item": [["tea", "jam"]]})
    frame.to_parquet(tmp_path / "sales.parquet")
    for source in (frame, tmp_path / "sales.parquet"):
        assert list(bl.read(source).items) == ["jam", "tea"]
