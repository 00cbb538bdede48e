"""Reading a stock list: which items may be suggested."""

import re

import numpy as np

from basketlab import progress
from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.errors import InputError, format_list
from basketlab.ingest import conventions
from basketlab.ingest.baskets import as_ingested
from basketlab.ingest.columns import SALES_ROLES, ColumnIndices, Role, match_columns, require_roles
from basketlab.ingest.conventions import CONVENTIONS, PATTERNS, expand_words, match_header, normalize_word
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.products import join_products
from basketlab.ingest.raw_table import RawTable
from basketlab.ingest.sources import Source
from basketlab.ingest.tables import Table, read_table
from basketlab.ingest.values import clean_ids, parse_numbers

_WORDS = {key: expand_words(words) for key, words in CONVENTIONS["stock"].items()}
_YES_WORDS, _NO_WORDS = [*conventions.YES_WORDS, *_WORDS["yes"]], [*conventions.NO_WORDS, *_WORDS["no"]]


def read_stock(source: Source, like: Baskets, options: ReadOptions) -> list[str]:
    """Return the ids in `source`, as in the sales `like`, that have at least one row in stock."""
    like = as_ingested(like)
    id_role = "item" if like.level == "product" else "category"
    roles = {role: SALES_ROLES[role] for role in ("item", id_role, "name")}
    roles["item"] = roles["item"].prefer_header(like.columns.get("item", "item"))
    roles["stock"] = Role(fallbacks=_WORDS["headers"])

    def find_columns(table: RawTable) -> tuple[RawTable, ColumnIndices]:
        indices = match_columns(table, roles, options)
        require_roles(table, indices, [tuple(dict.fromkeys([id_role, "item"]))], options)
        unassigned = [index for index in range(len(table.header)) if index not in indices.values()]
        candidates = [table.header[index] for index in unassigned if _may_be_stock(table, index)]
        if candidates and "stock" not in {*indices, *options.columns}:
            chosen, omitted = (options.format_columns(stock=header) for header in (candidates[0], ""))
            remedy = f"Give {chosen} if so, or {omitted} if all these items are in stock."
            raise InputError(f"{table.name}: the stock may be in {format_list(candidates)}. {remedy}")
        return table, indices

    table = read_table(source, roles, [], options, find_columns=find_columns)
    if id_role not in table.columns and like.options.products:
        join_products(table, like.options.products, require_match=False)
    column = table.columns[id_role if id_role in table.columns else "item"]
    names = table.columns.get("name") if id_role == "item" else None
    ids = (column if names is None else column.fill_blanks(names)).decode()  # a name replaces a blank SKU
    is_available = _find_available_rows(table) if "stock" in table.columns else np.ones(len(ids), bool)
    headers = ", ".join(f"{role}={header}" for role, header in table.headers.items())
    progress.log_message(f"{is_available.sum():,} of {len(ids):,} rows are in stock, with {headers}")
    is_available &= ids.notna()
    items = np.array(clean_ids(ids[is_available], like.items, like.barcodes), object)
    if names is None or "name" not in like.catalogue or not like.barcodes:
        return list(dict.fromkeys(items))
    # An in-store barcode stands for another one only if their names agree.
    expected = like.catalogue["name"].reindex(items).str.casefold()
    actual = names.decode()[is_available].str.casefold()
    is_valid = (items == ids[is_available]) | actual.isna() | (expected.array == actual.array)
    return list(dict.fromkeys(np.where(is_valid, items, ids[is_available])))


def _may_be_stock(table: RawTable, index: int) -> bool:
    cells, header = table.get_sample_values(index), table.header[index]
    is_level = "0" in cells and all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in cells)
    texts = [cell for cell in cells if not re.match(PATTERNS["missing"], cell.lower())]
    is_flag = any(re.match(r"[^\W\d]", text) and normalize_word(text) in _NO_WORDS for text in texts)
    is_named = match_header("quantity", header) or match_header("stock", header)
    return bool(cells) and (is_named or is_level or is_flag)


def _find_available_rows(table: Table) -> Array:
    """Return the rows with a level above 0 or a yes. A blank counts too, unless the others are ticks."""
    stock, header = table.columns["stock"], table.headers["stock"]
    level = np.fmax.reduce(list(parse_numbers(stock.values).values()))  # only its sign matters
    is_missing = stock.match_values(f"{PATTERNS['missing']}|not tracked")
    words = np.array([normalize_word(text) for text in stock.values.to_pylist()], object)
    is_word = np.isnan(level) & ~is_missing
    is_yes = (level > 0) | (is_word & np.isin(words, _YES_WORDS))
    is_no = (level <= 0) | (is_word & np.isin(words, _NO_WORDS))
    if (is_unknown := ~(is_yes | is_no | is_missing)).any():
        row = int(stock.map_to_rows(is_unknown).argmax())
        raise InputError(
            f"{table.describe_row(row)}: is {stock.decode()[row][:40]!r} in column {header!r} in stock? "
            'Write a number, yes or no, or name another column with `columns="stock=HEADER"` instead.'
        )
    if re.search("outofstock|soldout", normalize_word(header)):
        return ~stock.map_to_rows(is_yes)
    return stock.map_to_rows(is_yes) if len(words) and (words == "x").all() else ~stock.map_to_rows(is_no)
