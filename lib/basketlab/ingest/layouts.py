"""Converting the layouts with one basket per row, and JSON documents, to one row per item."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from basketlab.errors import format_option, require
from basketlab.ingest.columns import SALES_ROLES, ColumnIndices, collect_headers
from basketlab.ingest.conventions import PATTERNS, match_header, normalize_word
from basketlab.ingest.raw_table import RawTable
from basketlab.ingest.times import DATE_PATTERN

LAYOUTS = ("rows", "lines", "one-hot", "columns", "lists")
_ABSENT_FLAGS = {"", "0", "0.0", "false", "f", "no", "n", "?", "na", "nan"}
_PRESENT_FLAGS = {"1", "1.0", "true", "t", "yes", "y", "x"}
_FLAGS = _ABSENT_FLAGS | _PRESENT_FLAGS
_ITEM_HEADER_PATTERN = (
    r"(item|produ[ck]t|produ[ct]to|produit|prodotto|article|artikel|articulo|sku)s?(id|name)?\d+"
)
_LIST_HEADERS = {"items", "products", "articles", "skus", "itemlist", "productlist", "itemids", "productids"}
_LIST_SEPARATORS = "\n|;,"  # in order of precedence
_COUNT = r"-?\d+(?:\.\d+)?"
_COUNTED_ITEM_PATTERNS = (  # "2 x Tea", "Tea x2" and "Tea (2)"
    rf"(?P<quantity>{_COUNT})(?: ?× ?| ?[xX] )(?P<item>.+?)(?:\s*[,;|+\n]\s*(?={_COUNT}(?: ?×| ?[xX] ))|$)",
    rf"(?P<item>.+?) (?:[x×] ?|\()(?P<quantity>{_COUNT})\)?(?:\s*[,;|+\n]\s*|$)",
)


def detect_layout(table: RawTable, indices: ColumnIndices) -> str:
    """Return the layout of the sample of `table`, whose recognised columns are `indices`."""
    if _find_list_column(table, indices) is not None:
        return "lists"
    if len(_find_numbered_columns(table)) > 1:
        return "columns"
    if indices.keys() & {"item", "category"}:
        return "rows"
    unassigned = [index for index in range(1, len(table.header)) if index not in indices.values()]
    cells = Counter(table.sample[unassigned].map(str.lower).to_numpy().ravel())
    has_counts = all(map(str.isdigit, cells)) and cells["0"] > cells.total() / 2
    if len(unassigned) > 1 and cells.keys() - _ABSENT_FLAGS and (cells.keys() <= _FLAGS or has_counts):
        return "one-hot"
    return "lines" if not indices and _is_basket_per_line(table.head) else "rows"


def convert_layout(
    table: RawTable, layout: str, indices: ColumnIndices, field_columns: list[int]
) -> RawTable:
    """Return `table` with one row per item, each with its basket's `field_columns`."""
    if layout == "lines":
        table = replace(table, header_index=-1 if table.first_row_number else 0)
        rows = table.read_ragged_rows() if table.read_ragged_rows else table.read_frame().to_numpy().tolist()
        return _explode_baskets(table, layout, pd.DataFrame(index=range(len(rows))), _parse_lines(rows), True)
    cells = table.read_frame()
    baskets: list[list[Any]]
    if layout == "lists":
        index = _find_list_column(table, indices)
        index = indices.get("item") if index is None else index
        option = format_option("columns", "item=HEADER")
        require(index is not None, f"{table.name}: name the column of lists with {option} instead.")
        field_columns = [other for other in field_columns if other != index]
        baskets = _split_lists(cells[index].tolist())
    elif layout == "columns":
        baskets = _decode_item_columns(table, cells.drop(columns=field_columns))
    else:
        baskets = _decode_one_hot(table, cells.drop(columns=field_columns), has_labels=not field_columns)
        is_total = cells.iloc[:, 0].str.match(PATTERNS["total"], case=False)
        baskets = [[] if total else basket for basket, total in zip(baskets, is_total, strict=True)]
    is_empty = (cells == "").all(axis="columns") | (cells == table.header).all(axis="columns")
    baskets = [[] if empty else basket or [None] for basket, empty in zip(baskets, is_empty, strict=True)]
    fields = cells[field_columns].set_axis([table.header[index] for index in field_columns], axis="columns")
    has_ids = indices.keys() & {"basket", "order"} or {"customer", "time"} <= indices.keys()
    return _explode_baskets(table, layout, fields, baskets, not has_ids)


def has_list_separators(table: RawTable, indices: ColumnIndices) -> bool:
    """Return whether `table` has one row per basket, and a separator in its item column."""
    cells = table.get_sample_values(indices["item"]) if "item" in indices else []
    return _is_basket_per_row(table, indices) and _has_separator(cells)


def _is_basket_per_row(table: RawTable, indices: ColumnIndices) -> bool:
    key = indices.get("basket", indices.get("order"))
    return key is None or table.sample[key].is_unique


def _has_separator(cells: list[str]) -> bool:
    return bool(re.search(f"[{_LIST_SEPARATORS}]", "".join(cells)))


def convert_json(name: str, stem: str, document: Any, include_root: bool) -> list[RawTable]:
    """Return the tables of a JSON `document`; with `include_root`, a one-row table of the document too."""
    document = _convert_to_records(document)
    if record_lists := dict(_iter_record_lists(stem, document)):
        has_several = len(record_lists) > 1
        tables = []
        root = {stem: [document]} if include_root else {}
        for key, records in (root | record_lists).items():
            frame = pd.DataFrame([dict(_flatten_record(record)) for record in records], dtype=object)
            label = f"{name} ({key})" if has_several or (include_root and key != stem) else name
            tables.append(replace(RawTable.from_frame(label, frame), sql_name=key, needs_query=has_several))
        return tables
    fields = pd.DataFrame(index=range(len(document)))
    parts = document.values() if isinstance(document, dict) else None
    if parts is not None and all(_is_list_of(list, part) or part == [] for part in parts):
        keys = [(customer, order) for customer in document for order in range(1, len(document[customer]) + 1)]
        fields = pd.DataFrame(keys, columns=["customer", "order"])
        document = [basket for history in document.values() for basket in history]
    elif isinstance(document, dict):
        fields, document = pd.DataFrame({"basket": list(document)}), list(document.values())
    require(_is_list_of(list, document), f"{name} is JSON, but holds neither records nor lists of items.")
    source = replace(RawTable.from_frame(name, pd.DataFrame()), sql_name=stem)
    return [_explode_baskets(source, "rows", fields, document, "basket" not in fields)]


def _convert_to_records(document: Any) -> Any:
    """Return `document` as a list of records if it is one record, a dict of columns, or a header and rows."""

    def count_headers(texts: Iterable[Any]) -> int:
        return len({normalize_word(str(text)) for text in texts} & collect_headers(SALES_ROLES, {}))

    if isinstance(document, dict) and isinstance(document.get("data"), list):
        rows = [document.get("columns"), *document["data"]]
        document = rows if _is_list_of(list, rows) else document
    if isinstance(document, dict):
        if count_headers(key for key, value in document.items() if not isinstance(value, list | dict)) >= 2:
            return [document]
        if count_headers(document) >= 2 and not any(_is_list_of(dict, value) for value in document.values()):
            with suppress(ValueError, TypeError):
                return pd.DataFrame(document, dtype=object).to_dict("records")
    elif _is_list_of(list, document) and count_headers(document[0]) >= 2:
        return [dict(zip(map(str, document[0]), row, strict=False)) for row in document[1:]]
    return document


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _iter_record_lists(key: str, value: Any) -> Iterator[tuple[str, list[Any]]]:
    if _is_list_of(dict, value):
        yield key, value
    elif isinstance(value, dict):
        for child in value.items():
            yield from _iter_record_lists(*child)


def _is_list_of(element_type: type, value: Any) -> bool:
    return isinstance(value, list) and value != [] and all(isinstance(part, element_type) for part in value)


def _explode_baskets(
    source: RawTable, layout: str, fields: pd.DataFrame, baskets: Iterable[list[Any]], generate_ids: bool
) -> RawTable:
    """Return a row for each item of `baskets`, an id or a record, with the `fields` of its basket."""
    entries = [(row, item) for row, basket in enumerate(baskets) for item in basket]
    source_rows = pd.array([row for row, _ in entries], int).to_numpy()
    records = [item if isinstance(item, dict) else {"item": item} for _, item in entries]
    lines = pd.DataFrame(records or {"item": []}, dtype=object)
    lines = lines.dropna(axis="columns", how="all") if records else lines
    # A line's own column takes precedence, except for its id, which would hide the basket's.
    lines = lines.rename(columns={"id": "line.id"}) if "id" in fields else lines
    fields = fields.assign(basket=fields.index + 1) if generate_ids else fields
    fields = fields.drop(columns=lines.columns, errors="ignore").take(source_rows).reset_index(drop=True)
    return replace(
        RawTable.from_frame(source.name, pd.concat([fields, lines], axis="columns")),
        first_row_number=source.first_row_number + source.header_index,
        sql_name=source.sql_name,
        layout=layout,
        has_generated_ids=generate_ids,
        source_rows=source_rows,
    )


def _find_numbered_columns(table: RawTable) -> list[int]:
    """Return the columns Item 1, Item 2..., or 0, 1, 2... as pandas names them."""
    header = table.header
    is_range = header[1:] in ([str(number + first) for number in range(len(header) - 1)] for first in (0, 1))
    if is_range and table.header_index >= 0 and header[0] in ("", "0"):
        has_flags = set(table.sample.iloc[:, 1:].map(str.lower).to_numpy().ravel()) <= _FLAGS
        return [] if has_flags else [index for index, text in enumerate(header) if text]
    words = list(map(normalize_word, header))
    numbered = [word for word in words if re.fullmatch(_ITEM_HEADER_PATTERN, word)]
    stems = {word.rstrip("0123456789") for word in numbered}  # the first column may have no number
    return [index for index, word in enumerate(words) if word in numbered or word in stems]


def _decode_item_columns(table: RawTable, cells: pd.DataFrame) -> list[list[Any]]:
    """Return each row's items, with the quantities of Qty 1, Qty 2... if each item column has one."""
    item_columns = _find_numbered_columns(table) or list(cells)
    counts = cells[[index for index in cells if match_header("quantity", table.header[index])]]
    has_counts = counts.shape[1] == len(item_columns)
    baskets: list[list[Any]] = [[] for _ in range(len(cells))]
    for offset, index in enumerate(item_columns):
        quantities = counts.iloc[:, offset].tolist() if has_counts else [None] * len(cells)
        for basket, item, quantity in zip(baskets, cells[index].tolist(), quantities, strict=True):
            if item not in ("", "NA"):
                basket.append({"item": item, "quantity": quantity})
    return baskets


def _is_basket_per_line(head: Sequence[Sequence[str]]) -> bool:
    """Return whether two of these hold: rows differ in length, hold only words, and items change column."""
    rows = [row for row in _parse_lines(head, keep_blanks=True) if any(row)]
    baskets = [list(filter(None, row)) for row in rows]
    has_digit = [bool(re.search(r"\d", "".join(row))) for row in rows]
    has_header = len(rows) > 1 and not has_digit[0] and all(has_digit[1:])
    has_gaps = any(row[: len(basket)] != basket for row, basket in zip(rows, baskets, strict=True))
    if not rows or has_header or has_gaps:
        return False
    column_counts = Counter(cell for _, cell in {entry for basket in baskets for entry in enumerate(basket)})
    lengths = Counter(map(len, baskets))
    is_ragged = lengths[max(lengths)] <= 0.7 * len(baskets)
    has_only_words = all(re.search(r"[^\W\d]{3}", cell) for cell in column_counts)
    return sum([is_ragged, has_only_words, max(column_counts.values()) > 1]) >= 2


def _parse_lines(rows: Sequence[Sequence[str]], keep_blanks: bool = False) -> list[list[Any]]:
    """Return each row's items, without a first column of labels or dates. A wholly quoted line is split."""
    lines = _split_lists(["".join(row) for row in rows]) if max(map(len, rows), default=0) == 1 else rows
    lines = [[str(cell).strip() for cell in line] for line in lines]
    first_cells = [line[0] for line in lines if any(line)]
    other_cells = [cell for line in lines for cell in line[1:] if cell]
    are_dates = all(re.fullmatch(DATE_PATTERN, cell) for cell in first_cells)
    start = 1 if other_cells and (are_dates or _are_row_labels(first_cells, other_cells)) else 0
    return [[cell for cell in line[start:] if cell or keep_blanks] for line in lines]


def _are_row_labels(cells: list[str], items: list[str]) -> bool:
    """Return whether `cells` are one prefix and rising numbers: consecutive ones, if `items` look alike."""
    labels = [label for cell in cells if (label := re.fullmatch(r"(\D*)(\d{1,18})", cell))]
    if len(labels) < max(2, len(cells)) or len({label[1] for label in labels}) > 1:
        return False
    steps = np.diff([int(label[2]) for label in labels])
    if any(map(re.compile(rf"{re.escape(labels[0][1])}\d+").fullmatch, items)):
        return len(labels) >= 10 and bool((steps == 1).all())
    return bool((steps > 0).all())


def _decode_one_hot(table: RawTable, cells: pd.DataFrame, has_labels: bool) -> list[list[Any]]:
    """Return each row's items, from flags or counts. With `has_labels`, a unique first column is no item."""
    is_item = [bool(header) and not re.match(PATTERNS["total"], header.lower()) for header in table.header]
    cells = cells[[index for index in cells if is_item[index]]].map(str.lower)
    require(len(cells.columns), f"{table.name} has no column of an item's flags. Give another `layout`.")
    first = cells.iloc[:, 0][lambda column: column != ""]
    if has_labels and table.header[0] and first.is_unique and not first.isin(_FLAGS).all():
        cells = cells.iloc[:, 1:]
    names, values = [table.header[index] for index in cells], cells.to_numpy()
    baskets: list[list[Any]] = [[] for _ in values]
    for row, column in zip(*np.nonzero(~cells.isin(_ABSENT_FLAGS).to_numpy(bool)), strict=True):
        cell = values[row, column]
        baskets[row].append({"item": names[column], "quantity": "1" if cell in _PRESENT_FLAGS else cell})
    return baskets


def _find_list_column(table: RawTable, indices: ColumnIndices) -> int | None:
    """Return the column whose cells are whole baskets. Of several, one named like items or lines wins."""
    is_basket_per_row = _is_basket_per_row(table, indices)
    item_headers = collect_headers({"item": SALES_ROLES["item"]}, {})
    candidates = [indices["item"]] if "item" in indices else range(len(table.header))
    for index in sorted(candidates, key=lambda i: not re.search("(?i)item|line|product", table.header[i])):
        header, cells = normalize_word(table.header[index]), table.get_sample_values(index)
        if not header or not cells:
            continue
        is_plural = header in _LIST_HEADERS
        is_bracketed = all(_parse_bracketed_list(cell) is not None for cell in cells)
        may_be_list = is_basket_per_row and (is_plural or header in item_headers or "item" in indices)
        if is_bracketed or ((is_plural or may_be_list) and _split_counted_lists(cells)):
            return index
        if may_be_list and _has_separator(cells) and (is_plural or _has_permuted_parts(cells)):
            return index
    return None


def _has_permuted_parts(cells: list[str]) -> bool:
    """Return whether parts come first in one cell and later in another, unlike those of "Tea, green"."""
    baskets = _split_lists(cells)
    if any(isinstance(item, dict) for basket in baskets for item in basket):  # the parts have counts
        return True
    later_parts = {item for basket in baskets for item in basket[1:]}
    permuted = {basket[0] for basket in baskets if basket} & later_parts
    lists = [basket for basket in baskets if len(basket) > 1]
    return sum(not permuted.isdisjoint(basket) for basket in lists) > 0.3 * max(len(lists), len(cells) / 2)


def _parse_bracketed_list(cell: str) -> list[Any] | None:
    """Return the list that `cell` spells in JSON or Python, or None."""
    if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        with_commas = re.sub(r"'\s+'", "', '", cell)  # NumPy prints none
        for parse, text in ((json.loads, cell), (ast.literal_eval, with_commas)):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(text)
                return list(value) if isinstance(value, list | tuple | set) else None
        if cell[0] != "(" and not re.search(r"[\[\]{}]", cell[1:-1]):
            return _split_lists([cell[1:-1]])[0]
    return None


def _split_counted_lists(cells: Collection[str]) -> list[list[Any]] | None:
    """Return the records in cells such as "2 x Tea, 1 x Jam", or None unless every cell has that form."""
    for pattern in _COUNTED_ITEM_PATTERNS:
        if any(cells) and not any(re.sub(pattern, "", cell) for cell in cells):
            return [[match.groupdict() for match in re.finditer(pattern, cell)] for cell in cells]
    return None


def _split_lists(cells: Collection[str]) -> list[list[Any]]:
    """Return each cell's items. A comma is part of a name if it is quoted, or spaced unlike the separator."""
    if (baskets := _split_counted_lists(cells)) is not None:
        return baskets
    text = "\n".join(cells)
    cell_counts = {mark: sum(mark in cell for cell in cells) for mark in _LIST_SEPARATORS}
    min_count = max(cell_counts.values()) / 2
    separator = next((mark for mark, count in cell_counts.items() if count > min_count), ",")
    inner_comma = r", (?=[a-z])" if not re.search(r"(?m)^[a-z]", text) else "(?!)"
    if separator == "," and re.search(r",[^\s\d]", text):
        inner_comma = ", "
    item_pattern = re.compile(rf' *"([^"]*)"(?= *(?:[{separator}]|$))|((?:{inner_comma}|[^{separator}])+)')

    def split_cell(cell: str) -> list[Any]:
        if (items := _parse_bracketed_list(cell)) is not None:
            return items
        parts = (" ".join("".join(groups).split()) for groups in item_pattern.findall(cell))
        return list(filter(None, parts))

    baskets = list(map(split_cell, cells))
    counted = [[re.fullmatch(_COUNTED_ITEM_PATTERNS[0], str(item)) for item in basket] for basket in baskets]
    if sum(map(any, counted)) <= len(baskets) / 2:  # otherwise only an item of one unit lacks its count
        return baskets
    return [
        [match.groupdict() if match else item for item, match in zip(*pair, strict=True)]
        for pair in zip(baskets, counted, strict=True)
    ]
