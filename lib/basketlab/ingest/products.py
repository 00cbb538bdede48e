"""The option `products`: a table of names, categories, prices and costs, joined to the sales on the item."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from basketlab.errors import format_list, require
from basketlab.files import resolve_path
from basketlab.ingest import columns
from basketlab.ingest.columns import SALES_ROLES, ColumnIndices, Role
from basketlab.ingest.conventions import normalize_word
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.raw_table import RawTable
from basketlab.ingest.sources import Source
from basketlab.ingest.tables import Table, read_table

_ROLES = {role: SALES_ROLES[role] for role in ("item", "name", "category", "unit_price", "unit_cost")}
_COST_HEADERS = [*_ROLES["unit_cost"].fallbacks, "cost", "costperitem"]
_ROLES["unit_cost"] = replace(_ROLES["unit_cost"], fallbacks=_COST_HEADERS)
_KEY_ROLES = {f"key {number}": _ROLES["item"] for number in range(5)}  # the columns that may hold the id
_LINE_ROLES = {"unit_price": "revenue", "unit_cost": "cost"}


def read_products(source: Source, options: ReadOptions) -> dict[str, Any]:
    """Return the products in `source`, in the form that a model stores as JSON.

    `keys` has each column that may hold the item's id, and `attributes` each other column by role.
    """
    explicit: dict[str, str] = {}

    def find_columns(table: RawTable) -> tuple[RawTable, ColumnIndices]:
        chosen = {role: text for role, text in options.columns.items() if role in _ROLES}
        explicit.update({role: text for role, text in chosen.items() if text in table.header})
        omitted = {role: "" for role, text in chosen.items() if not text}
        attributes = replace(options, columns=explicit | omitted | {"item": ""})
        indices = columns.match_columns(table, _ROLES, attributes)
        columns.require_roles(table, indices, [tuple(_ROLES)[1:]], options)
        id_roles = {"item": _ROLES["item"], "id": Role(headers=["code"])}
        id_headers = columns.collect_headers(id_roles, options.columns) - {"name"}
        named = [index for index, header in enumerate(table.header) if header]
        keys = [index for index in named if normalize_word(table.header[index]) in id_headers]
        excluded = {*keys, *(index for role, index in indices.items() if role != "name")}
        keys += [index for index in named if index not in excluded and table.sample[index].is_unique]
        return table, indices | dict(zip(_KEY_ROLES, keys, strict=False))

    table_options = ReadOptions(encoding=options.encoding, values=options.values)
    table = read_table(source, _ROLES | _KEY_ROLES, [], table_options, find_columns=find_columns)
    lists = table.frame.astype(object).where(table.frame.notna(), None).to_dict("list")
    return {
        "path": str(resolve_path(source)) if isinstance(source, str | os.PathLike) else None,
        "columns": {role: header for role, header in explicit.items() if role != "item"},
        "keys": {table.headers[role]: values for role, values in lists.items() if role not in _ROLES},
        "attributes": {role: values for role, values in lists.items() if role in _ROLES},
    }


def join_products(table: Table, products: dict[str, Any], require_match: bool) -> list[str]:
    """Add the columns of `products` to the sales `table`, and return notes. A sale's own price is kept.

    The key has the header of the sales' item, or else matches the most items: with `require_match`, some.
    """
    item = table.columns["item"]
    ids = pd.Index(item.values, dtype="str")
    rows, best_score = np.full(len(ids), -1, np.int32), (False, 0)
    for header, key in products["keys"].items():
        first_rows = pd.Series(range(len(key)), key)[lambda series: ~series.index.duplicated()]
        matches = first_rows.reindex(ids, fill_value=-1).to_numpy(np.int32)
        score = normalize_word(header) == normalize_word(table.headers["item"]), int((matches >= 0).sum())
        if score[1] and score > best_score:
            rows, best_score = matches, score
    missing = ids[rows < 0]
    examples = format_list(missing, 3)
    require(
        not require_match or len(missing) < max(1, len(ids)),
        f"`products` has none of the items of {table.name}, such as {examples}. "
        "Give a table with these ids, or join the two with `query`.",
    )
    for role, values in products["attributes"].items():
        if role not in _LINE_ROLES:
            texts = EncodedColumn.from_arrow(pa.array(values, pa.string()))
            codes = item.map_to_rows(np.append(texts.codes, np.int32(-1))[rows], -1)
            own = table.columns.get(role, EncodedColumn.from_blanks(len(codes)))
            table.columns[role] = EncodedColumn(codes, texts.values).fill_blanks(own)
        elif not table.columns.keys() & {role, _LINE_ROLES[role]}:
            table.columns[role] = item.map_to_rows(np.array([*values, None], float)[rows], np.nan)
    note = f"{len(missing):,} of {len(ids):,} items are not among the products, such as {examples}."
    return [note] if len(missing) else []
