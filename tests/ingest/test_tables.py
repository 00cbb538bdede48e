"""`read_table`: parsing of values, rows and files."""

import gzip
import os
import threading
import zipfile

import pandas as pd
import pytest

from basketlab.errors import InputError
from basketlab.ingest import csv_files, sources
from basketlab.ingest.columns import Role
from basketlab.ingest.options import ReadOptions, parse_columns
from basketlab.ingest.tables import parse_time, read_table

ROLES = {"item": Role("text"), "time": Role("time", ["date"]), "price": Role("number"), "name": Role("text")}


@pytest.fixture
def parse_table(tmp_path):
    def write_and_read_file(content, utc=False, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ROLES, ["item"], ReadOptions(**options), utc=utc)

    return write_and_read_file


def format_column(role, *values):
    return f"item|{role}\n" + "".join(f"x|{value}\n" for value in values)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-25", "2024-03-25"),
        ("25.3.2024 7:05", "2024-03-25 07:05"),
        ("3/25/2024 12:05:09 AM", "2024-03-25 00:05:09"),
        ("3/25/2024, 1:05 p.m.", "2024-03-25 13:05"),
        ("25-Mar-24", "2024-03-25"),
        ("25MAR2024", "2024-03-25"),
        ("Monday, March 25th, 2024 at 18:00", "2024-03-25 18:00"),
        ("Mon Mar 25 18:00:01 CET 2024", "2024-03-25 18:00:01"),
        ("1 August 2024", "2024-08-01"),
        ("2024/3/4", "2024-03-04"),
        ("20240325", "2024-03-25"),
        ("20240325180001", "2024-03-25 18:00:01"),
        ("45376", "2024-03-25"),
        ("45376,75", "2024-03-25 18:00"),
        ("1711389600", "2024-03-25 18:00"),
        ("1711389600250", "2024-03-25 18:00:00.25"),
        ("2024-03-25T18:00:00.123456789+05:30", "2024-03-25 18:00:00.123457"),
    ],
)
def test_date_formats(parse_table, text, expected):
    assert parse_table(format_column("time", text)).frame["time"][0] == pd.Timestamp(expected)


def test_utc_option_converts_offsets_and_preserves_fractions(parse_table):
    timestamps = ["2024-03-25T01:00:00.5+02:00", "2024-03-24 18:00:00.5 -0500", "2024-03-24 23:00:00.5"]
    for values in (timestamps, timestamps[:1]):
        assert set(parse_table(format_column("time", *values), utc=True).frame["time"]) == {
            pd.Timestamp(timestamps[2])
        }
    with pytest.raises(InputError, match="IST"):
        parse_table(format_column("time", "2024-03-25 01:00 IST"), utc=True)


def test_ambiguous_date_requires_date_format(parse_table):
    text = format_column("time", "3/3/2001", "2/3/2001 10:00")
    with pytest.raises(InputError, match=r"row 3.*2001-03-02 or 2001-02-03.*date_format=.%d/%m/%Y"):
        parse_table(text)
    for date_format in ("%d/%m/%Y", "%d/%m/%Y %H:%M", "DD/MM/YYYY"):
        assert parse_table(text, date_format=date_format).frame["time"][1] == pd.Timestamp("2001-03-02 10:00")


def test_later_batch_resolves_ambiguous_dates(parse_table, monkeypatch):
    monkeypatch.setattr(csv_files, "BLOCK_BYTES", 40)
    table = parse_table(format_column("time", *["2/3/2001"] * 9, "2/13/2001"))
    assert table.frame["time"][0] == pd.Timestamp("2001-02-03")
    assert table.describe_row(9).endswith("row 11")


@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d"])
def test_two_digit_year_position_is_inferred(parse_table, date_format):
    days = pd.date_range("2024-03-01", "2024-03-31")
    assert list(parse_table(format_column("time", *days.strftime(date_format))).frame["time"]) == list(days)


def test_date_and_time_columns_are_joined(parse_table):
    assert parse_table("item,Date,Time\nx,25/03/2024,18:30\n").frame["time"][0] == pd.Timestamp(
        "2024-03-25 18:30"
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.50", "$3", "(2.5)", "1.250"], [1234.5, 3, -2.5, 1.25]),
        (["1.234,50 €", "EUR 3", "2,5-", "1.250"], [1234.5, 3, -2.5, 1250]),
        (["1\u00a0234,5", "1'234", "−0,250", "1e3"], [1234.5, 1234, -0.25, 1000]),
    ],
)
def test_number_formats(parse_table, cells, expected):
    assert list(parse_table(format_column("price", *cells)).frame["price"]) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "table.csv is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81\x8d", "not a table"),
        (b"\x7fELF\0\0\0", "not a table"),
        (b"PK\x03\x04 cut short", "Cannot read"),
        (b"PAR1 cut short", "Cannot read"),
        (b"\x1f\x8b\x08 cut short", "Cannot read"),
        (b"\xd0\xcf\x11\xe0 cut short", "Cannot read"),
        pytest.param("x" * 2**21, "line of over 1 MB", id="long line"),
        ("sku,cost\n1,2\n", "no item column.*'sku', 'cost'"),
        ("item,item\n1,2\n", "Rename one"),
        ("item,name\na,b\nc,d,e\n", "row 3 has 3 cells"),
        ('item,name\na,b\nc,"d\ne,f\n', "row 3: a quote is not closed"),
        ('item,name,other\na,b,"c\nd,e,f\ng,h,"i"\n', "row 2: a quote is not closed"),
        (format_column("price", "1", "1.250"), "row 3: '1.250' in column 'price' could be 1.25 or 1250"),
        (format_column("price", "1.5", "2.5", "1,5"), "row 4: '1,5' .* not a number"),
        (format_column("price", "1 2"), "row 2: .* is not a"),
        (format_column("price", "1e99"), "row 2.*outside"),
        (format_column("time", "13/1/2024", "14/1/2024", "1/13/2024"), "row 4: '1/13/2024' .* not a time"),
        (format_column("time", "2024-02-30"), "row 2: .* is not a"),
        (format_column("time", "2024-02-03", "9999-12-31"), "row 3.*outside 1950 to 2200"),
        (format_column("time", "17"), "day_zero=.*order=time"),
    ],
)
def test_invalid_file_error_names_cause(parse_table, content, message):
    with pytest.raises(InputError, match=message):
        parse_table(content)


def test_missing_file_and_directory_are_rejected(tmp_path):
    for path, message in ((tmp_path / "no.csv", "does not exist"), (tmp_path, "is a directory")):
        with pytest.raises(InputError, match=message):
            read_table(path, ROLES, ["item"], ReadOptions())


def test_oversized_archive_is_rejected_before_extraction(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 10)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "item\n" + "x\n" * 10)
    with pytest.raises(InputError, match="unpacks to over"):
        read_table(tmp_path / "a.zip", ROLES, ["item"], ReadOptions())


def test_decompression_bomb_is_rejected_early(parse_table, monkeypatch):
    monkeypatch.setattr(sources, "MIN_LIMIT_BYTES", 1 << 20)
    with pytest.raises(InputError, match="unpacks to over 1 MB"):
        parse_table(gzip.compress(b"item\n" + b"x\n" * 2**21))


def test_row_order_and_row_numbers_are_preserved(parse_table):
    table = parse_table('Stock list\n\nitem,name\nb,"two\nlines"\n\nitem,name\na\n')
    assert table.frame.astype(object).fillna("").values.tolist() == [["b", "two\nlines"], ["a", ""]]
    assert list(table.frame["item"].cat.categories) == ["a", "b"]
    assert [table.describe_row(index).split(", ")[-1] for index in (0, 1)] == ["row 4", "row 7"]
    assert (table.set_aside, table.parts[0].rows_read) == ({"repeated header": 1}, 3)


def test_header_only_file_is_empty_table(parse_table):
    frame = parse_table("item,time,price\n").frame
    assert len(frame) == 0
    assert [str(dtype) for dtype in frame.dtypes] == ["category", "datetime64[us]", "float64"]


def test_single_column_file_is_table(parse_table):
    assert list(parse_table("item\n007\n\nTotal\n").frame["item"]) == ["007", "Total"]


def test_unquoted_tsv_preserves_quote_characters(parse_table):
    frame = parse_table('item\tname\n1\t"Best tea\n2\t12" pizza"\n3\tjam\n').frame
    assert list(frame["name"]) == ['"Best tea', '12" pizza"', "jam"]


@pytest.mark.parametrize("name", ["帆焙祸彻" * 5, "40 ℃, 23 µm", "é"])
def test_utf8_is_detected(parse_table, name):
    assert parse_table(f"item|name\n1|{name}\n").frame["name"][0] == name


def test_cp1252_is_detected_from_last_row(parse_table):
    content = ("item\n" + "milk\n" * 100_000 + "pâté\n").encode("cp1252")
    assert parse_table(content).frame["item"].iloc[-1] == "pâté"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["item\ntea\n"], daemon=True).start()
    assert list(read_table(pipe, ROLES, ["item"], ReadOptions()).frame["item"]) == ["tea"]


def test_parse_columns_accepts_commas_and_empty_headers():
    assert parse_columns("item=Size, in g, Time = Day,cost=") == {
        "item": "Size, in g",
        "time": "Day",
        "cost": "",
    }


def test_parse_time_matches_table_parser():
    assert parse_time("2024-03-01T01:00+02:00", "`end`", utc=True) == pd.Timestamp("2024-02-29 23:00")
    for text in ("2/3/2024", "soon", ""):
        with pytest.raises(InputError, match=f"`end` '{text}'"):
            parse_time(text, "`end`")


def test_suggested_date_format_parses_two_digit_years(parse_table):
    text = format_column("time", "25/03/24")
    with pytest.raises(InputError, match=r"%d/%m/%Y.* or .*%y/%m/%d"):
        parse_table(text)
    for date_format, expected in (("%d/%m/%Y", "2024-03-25"), ("%y/%m/%d", "2025-03-24")):
        assert parse_table(text, date_format=date_format).frame["time"][0] == pd.Timestamp(expected)


def test_zero_date_is_missing(parse_table):
    frame = parse_table(format_column("time", "0000-00-00 00:00:00", "2024-03-25")).frame
    assert list(frame["time"].isna()) == [True, False]


@pytest.mark.parametrize("source", [None, {"item": [1]}])
def test_unsupported_source_type_is_rejected(source):
    with pytest.raises(InputError, match="Give a path, a pandas or polars DataFrame"):
        read_table(source, ROLES, ["item"], ReadOptions())


def test_error_cell_is_located_under_header_with_plus_sign(parse_table):
    with pytest.raises(InputError, match=r"cell B2 in column 'Net \+ VAT'"):
        parse_table("item,Net + VAT\ntea,#REF!\n", columns={"price": "Net + VAT"})


@pytest.mark.parametrize(("index", "letters"), [(25, "Z"), (26, "AA"), (701, "ZZ"), (702, "AAA")])
def test_error_cell_has_spreadsheet_column_letters(parse_table, index, letters):
    with pytest.raises(InputError, match=f"cell {letters}2 in column 'price'"):
        parse_table(f"item{',' * index}price\ntea{',' * index}#REF!\n")
