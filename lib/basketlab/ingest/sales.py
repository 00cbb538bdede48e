"""Reading a shop's export, or a file of carts, into Baskets."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from basketlab import progress
from basketlab.data.baskets import LEVELS, Baskets
from basketlab.errors import InputError, format_count, format_list, require, require_choice
from basketlab.ingest.assembly import UNDATED_NOTE, ReceiptBuilder
from basketlab.ingest.baskets import IngestedBaskets, as_ingested
from basketlab.ingest.columns import RequiredRoles
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.line_values import LineInterpreter
from basketlab.ingest.options import RULES, Assignments, ReadOptions, parse_columns, parse_values
from basketlab.ingest.products import join_products, read_products
from basketlab.ingest.receipt_table import Origin
from basketlab.ingest.sales_columns import SalesColumnFinder
from basketlab.ingest.sources import Source
from basketlab.ingest.statuses import is_status_role
from basketlab.ingest.tables import Table, read_table
from basketlab.ingest.values import clean_ids

_RULES_OFF_FOR_CARTS = tuple(rule for rule in RULES if rule not in ("receipts", "cancelled", "names"))
_EMPTY_FILE_PATTERN = rb'(\xef\xbb\xbf)?\s*(\[\s*\]|\{\s*"\w+":\s*\[\s*\]\s*\})?\s*'
_MALFORMED_REASONS = {"no item", "no category", "no time", "no order", "remark"}


def read(
    source: Source,
    *,
    level: str | None = None,
    columns: Assignments = None,
    date_format: str | None = None,
    like: Baskets | None = None,
    layout: str | None = None,
    encoding: str | None = None,
    where: str | None = None,
    query: str | None = None,
    products: Source | None = None,
    day_zero: Any = None,
    values: Assignments = None,
    rules_off: str | Iterable[str] = (),
    not_products: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    overlap: str | None = None,
    duplicates: str | None = None,
    stray_dates: str | None = None,
) -> IngestedBaskets:
    """Return the sales in `source`: a path or a table, or a list of them. docs/data.md describes each option.

    What was used, set aside and changed is logged, and recorded on the result. `like` is earlier sales of
    the same shop: their options are the defaults, and `source` may then be empty.
    """
    like = None if like is None else as_ingested(like)
    level = level or ("product" if like is None else like.level)
    options = ReadOptions(
        parse_columns(columns),
        date_format,
        day_zero=None if day_zero is None else str(day_zero),
        encoding=encoding,
        layout=layout,
        where=where,
        query=query,
        values=parse_values(values),
        rules_off=tuple(rules_off.replace(",", " ").split() if isinstance(rules_off, str) else rules_off),
        not_products=tuple(clean_ids([not_products] if isinstance(not_products, str) else not_products, ())),
        keep=tuple(clean_ids([keep] if isinstance(keep, str) else keep, ())),
        overlap=overlap,
        duplicates=duplicates,
        stray_dates=stray_dates,
    )
    if like is not None:
        options = replace(options.inherit_from(like.options), date_order=like.date_format)
        if _is_empty_file(source):
            no_sales = replace(like.select(slice(0)), rows_read=0, set_aside={}, adjusted={}, notes=())
            return _log_summary(no_sales, [])
    options = _load_products(products, options)
    required = [("customer", "basket", "order"), ("time", "basket", "order")]
    table = _read_sales_table(source, level, required, options, like)
    lines = LineInterpreter(table, options, like)
    if like is not None:
        _require_same_columns(table, like, options)
    if options.products:
        lines.notes += join_products(table, options.products, require_match=like is None)
    receipts = ReceiptBuilder(lines, level).build_receipts()
    has_new_sequence = UNDATED_NOTE in receipts.notes or Origin.GENERATED_ID in receipts.origin
    if like is not None and not like.dated and has_new_sequence:
        receipts = _continue_sequence(like, receipts)
    notes = list(receipts.notes)
    if "customer" not in table.headers:
        notes.append(
            "No customer column was found, so no basket is personal. Name one with --columns customer=HEADER."
        )
    baskets = replace(receipts, notes=(*notes, *_describe_case_variants(receipts))).apply_sales_rules()
    reasons = baskets.set_aside.keys() - {"totals", "repeated header"}
    if like is None or (reasons and reasons <= _MALFORMED_REASONS):
        _require_sales(baskets, table)
    return _log_summary(baskets, table.notes)


def read_carts(source: Source, like: Baskets, options: ReadOptions | None = None) -> IngestedBaskets:
    """Return the carts in `source`. Without ids or times, a cart is a customer's rows, or else all rows."""
    like, options = as_ingested(like), options or ReadOptions()
    options = replace(
        options,
        date_order=like.date_format,
        day_zero=like.options.day_zero,
        encoding=options.encoding or like.options.encoding,
        products=like.options.products if like.level == "category" else None,
        rules_off=like.options.rules_off + _RULES_OFF_FOR_CARTS,
        duplicates="keep",
        stray_dates="keep",
    )
    table = _read_sales_table(source, like.level, [], options, like)
    columns = table.columns
    if options.products:
        join_products(table, options.products, require_match=False)
    if not columns.keys() & {"basket", "order", "time"}:
        one_cart = EncodedColumn(np.zeros(table.row_count, np.int32), pa.array(["1"]))
        columns["basket"] = columns.get("customer", one_cart)
    if like.level == "product":
        ids = clean_ids(columns["item"].values.to_pylist(), like.items, like.barcodes)
        columns["item"] = EncodedColumn(columns["item"].codes, pa.array(ids, pa.string())).sort_values()
    lines = LineInterpreter(table, options, is_carts=True)
    carts = ReceiptBuilder(lines, like.level).build_receipts().apply_sales_rules()
    if UNDATED_NOTE in carts.notes:  # such a cart follows all known sales
        notes = tuple(note for note in carts.notes if note != UNDATED_NOTE)
        carts = replace(carts, notes=notes, time=carts.time + like.time[-1] + 1)
    _require_sales(carts, table)
    return _log_summary(carts, table.notes)


def _load_products(source: Source | None, options: ReadOptions) -> ReadOptions:
    """Return `options` with the products of `source`, by default those of the earlier file if it exists."""
    if isinstance(source, str) and not source:
        return replace(options, products={})
    inherited = options.products or {}
    if source is None and inherited.get("path") and Path(inherited["path"]).is_file():
        source = inherited["path"]
    if source is None:
        return options
    products = read_products(source, replace(options, columns=inherited.get("columns", {}) | options.columns))
    columns = {role: header for role, header in options.columns.items() if role not in products["columns"]}
    return replace(options, products=products, columns=columns)


def _read_sales_table(
    source: Source, level: str, required: RequiredRoles, options: ReadOptions, like: IngestedBaskets | None
) -> Table:
    require_choice("level", level, LEVELS)
    has_categories = options.products and "category" in options.products["attributes"]
    if level == "product" or options.products:
        required = ["item", *required]
    if level == "category" and not has_categories:
        required = [*required, "category"]
    finder = SalesColumnFinder(options, required, like)
    return read_table(source, finder.roles, required, options, find_columns=finder, is_sales=True)


def _is_empty_file(source: Source) -> bool:
    path = Path(source) if isinstance(source, str | Path) else Path()
    if not path.is_file() or path.stat().st_size >= 100:
        return False
    return bool(re.fullmatch(_EMPTY_FILE_PATTERN, path.read_bytes()))


def _require_sales(baskets: IngestedBaskets, table: Table) -> None:
    reasons = "".join(f" Set aside: {count:,} ({reason})." for reason, count in baskets.set_aside.items())
    remedy = "Run `basketlab inspect` to see how it is read."
    require(len(baskets), f"{table.name} has no sales under its header.{reasons} {remedy}")


def _require_same_columns(table: Table, like: IngestedBaskets, options: ReadOptions) -> None:
    """Raise InputError if a column of the earlier sales seems renamed, or now holds other ids."""
    new_headers = [header for header in table.unused_headers if header not in like.unused_columns]
    present = {*table.headers, *options.columns}
    for role, header in like.columns.items():
        is_first_status = is_status_role(role) and " " not in role
        is_essential = is_first_status or role in ("customer", "basket", "store", "quantity")
        if is_essential and role not in present and new_headers:
            renamed, omitted = (options.format_columns(**{role: text}) for text in (new_headers[0], ""))
            raise InputError(
                f"{table.name} has no column {header!r}, which held the {role} so far, but has "
                f"{format_list(new_headers)}. Give {renamed} if it was renamed, or {omitted} if this file "
                f"has no {role}."
            )
    price_header = table.headers.get("unit_price")
    if (
        price_header
        and "revenue" in like.columns
        and "unit_price" not in like.options.columns | options.columns
    ):
        choices = " or ".join(
            options.format_columns(**{role: price_header}) for role in ("revenue", "unit_price")
        )
        require(
            "unit" in price_header.lower(),
            f"{table.name} has {price_header!r} in place of the line totals {like.columns['revenue']!r}. "
            f"Give {choices} to say whether it is per line or per unit.",
        )
    for role, known_ids in (("customer", like.customers), ("item", like.items)):
        old, new = like.columns.get(role), table.headers.get(role)
        if old and new and new not in (old, like.options.columns.get(role)) and role not in options.columns:
            ids = pd.Index(table.columns[role].values, dtype="str")
            are_names = role == "item" and ids.isin(like.catalogue.get("name", [])).any()
            is_unverifiable = (len(ids) < 5 and not are_names) or (role, like.level) == ("item", "category")
            require(
                is_unverifiable or ids.isin(known_ids).any(),
                f"{table.name} has its {role}s under {new!r}, not {old!r}, and none of these ids is known. "
                f"Export the same column, or give {options.format_columns(**{role: new})} if all are new.",
            )


def _continue_sequence(earlier: IngestedBaskets, new: IngestedBaskets) -> IngestedBaskets:
    """Return the undated `new` baskets after the `earlier` ones. A receipt in both keeps its position."""
    positions = pd.Series(earlier.time, earlier.get_basket_ids()).groupby(level=0).first()
    positions = positions.reindex(new.get_basket_ids()).bfill()
    is_new = positions.isna().to_numpy() | (new.origin == Origin.GENERATED_ID)
    return replace(new, time=np.where(is_new, new.time + earlier.time[-1] + 1, positions).astype(np.int64))


def _describe_case_variants(baskets: IngestedBaskets) -> Iterator[str]:
    for role, ids in (("Item", baskets.items), ("Customer", baskets.customers)):
        lowercase = ids.str.lower()
        if baskets.level == "product" and not lowercase.equals(ids):
            variants = sorted(ids[lowercase.duplicated(keep=False)], key=str.lower)
            examples = f"{len(variants):,}, such as {format_list(variants, 4)}"
            if variants:
                yield f"{role} ids that differ only in case are kept apart: {examples}"


def _log_summary(baskets: IngestedBaskets, logged_notes: list[str]) -> IngestedBaskets:
    columns = ", ".join(f"{role}={header}" for role, header in baskets.columns.items())
    dates = f"; dates as {baskets.date_format}" if baskets.date_format else ""
    sizes = f"{format_count(baskets.rows_read, 'row')} into {format_count(len(baskets), 'basket')}"
    layout = "" if baskets.layout == "rows" else f"; layout: {baskets.layout}"
    messages = [f"Read {sizes}, with {columns}{dates}{layout}"]
    if len(baskets.sources) + len(logged_notes) > 1:
        messages.append(f"Tables read: {', '.join(baskets.sources)}")
    if baskets.unused_columns:
        messages.append(f"Columns not used: {format_list(baskets.unused_columns)}")
    for reason, count in baskets.set_aside.items():
        messages.append(f"Set aside {format_count(count, 'row')}: {reason}")
    if baskets.set_aside:
        messages.append(f"Kept {format_count(baskets.rows_kept, 'row')}")
    if names := format_list(dict.fromkeys(baskets.not_products.values())):
        messages.append(f"Not products: {names}. To keep one, name it in `keep`.")
    messages += [f"{change.capitalize()}: {count:,}" for change, count in baskets.adjusted.items()]
    for message in (*messages, *(note for note in baskets.notes if note not in logged_notes)):
        progress.log_message(message)
    return baskets
