"""Every row of a generated file is kept or set aside, for the reason that the generator gave it."""

import csv
import io
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import basketlab as bl
from basketlab.ingest import csv_files

HEADER = ["receipt", "customer", "item", "date", "qty", "type", "note"]
# Each reason's changes to a valid sale.
CHANGES = {
    "sale": {},
    "no item": {"item": ""},
    "no time": {"date": ""},
    "quantity of 0": {"qty": "0"},
    "return": {"qty": "-1"},
    "not a product": {"item": "Postage"},
    "cancelled": {"type": "Void"},
    "not a sale": {"type": "view"},
    "no customer and no basket id": {"receipt": "", "customer": ""},
    "dated after tomorrow": {"date": "2199-01-01"},
    "excluded by the filter": {"customer": "staff"},
    "repeated header": dict(zip(HEADER, HEADER, strict=True)),
    "totals": dict.fromkeys(HEADER, "") | {"receipt": "Total", "qty": "9"},
    "remark": dict.fromkeys(HEADER, "") | {"note": "checked"},
    "empty": dict.fromkeys(HEADER, ""),
}


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(list(CHANGES)),
            st.sampled_from(["", "two\nlines", 'a 9" pie', "a,b;c", "crlf\r\nnote"]),
            st.sampled_from(["\n", "\r\n"]),
            st.booleans(),
        ),
        max_size=20,
    ),
    separator=st.sampled_from(",;\t|"),
    title=st.sampled_from(["", "Sales\n\n", '"Two\nlines"\r\n']),
)
def test_rows_read_equal_rows_kept_plus_set_aside(rows, separator, title):
    rows = [("sale", "", "\n", False), *rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerow(HEADER)
    for number, (reason, note, line_end, is_trimmed) in enumerate(rows):
        sale = dict(zip(HEADER, [number, f"c{number}", "tea", "2024-03-01", 2, "Sale", note], strict=True))
        cells = list((sale | CHANGES[reason]).values())
        while is_trimmed and cells and cells[-1] == "":
            cells.pop()
        csv.writer(text, delimiter=separator, lineterminator=line_end).writerow(cells)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sales.csv")
        path.write_text(title + text.getvalue(), newline="")
        baskets = bl.read(path, where="customer IS DISTINCT FROM 'staff'")
    expected = Counter(reason for reason, *_ in rows if reason != "empty")
    assert baskets.rows_read == expected.total()
    assert baskets.rows_kept == len(baskets.item) == expected.pop("sale")
    assert baskets.set_aside == expected


def test_parser_that_loses_rows_raises_error(read_csv_text, monkeypatch):
    monkeypatch.setattr(csv_files._CsvFile, "line_count", 9)
    with pytest.raises(bl.InputError, match="has 9 rows, but 3 were parsed"):
        read_csv_text("basket,item; 1,tea; 2,jam")


@pytest.mark.parametrize(
    "text", ['basket,item,qty; 1,"tea,1; 2,jam,1; 3,pie 9",1', 'basket,item,qty; 1,"tea,1']
)
def test_stray_quote_in_csv_names_row(read_csv_text, text):
    with pytest.raises(bl.InputError, match="row 2: a quote is not closed"):
        read_csv_text(text)


def test_summary_adds_up_after_update(read_csv_text):
    header = "basket,customer,item,date,qty; "
    earlier = read_csv_text(header + "1,a,tea,2024-03-01,1; 1,a,tea,2024-03-01,2; 1,a,Postage,2024-03-01,1")
    summary = earlier.extend(
        read_csv_text(header + "2,a,jam,2024-03-02,1; 2,a,,2024-03-02,1", like=earlier)
    ).summary
    assert (summary["rows read"], summary["rows kept"], summary.filter(like="set aside").sum()) == (5, 3, 2)
    assert (summary["lines"], summary["kept rows without a line of their own"]) == (2, 1)


def test_update_without_any_readable_row_raises_error(read_csv_text):
    earlier = read_csv_text("basket,item,date; 1,tea,2024-03-01")
    with pytest.raises(bl.InputError, match=r"1 \(no item\)"):
        read_csv_text("basket,item,date; 2,,2024-03-02", like=earlier)


def test_multiline_cell_with_separators_is_one_row(read_csv_text):
    assert read_csv_text('basket,item,address; 1,tea,"Flat 2; High St, Leeds, UK"; 1,jam,').rows_read == 2


def test_sheet_named_returns_holds_returns(read_csv_text):
    sales = pd.DataFrame({"customer": "a", "item": ["tea", "jam"], "date": "2024-03-01"})
    assert list(bl.read({"Sales": sales, "Returns": sales[:1]}).items) == ["jam"]
