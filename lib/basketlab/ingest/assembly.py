"""From a table of sales rows to receipts. Every row is kept, or counted with the reason for dropping it."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from basketlab.data.arrays import Array, compute_offsets
from basketlab.data.baskets import LINE_VALUES
from basketlab.data.outliers import MIN_STRAY_GAP_DAYS, find_stray_times, require_stray_choice
from basketlab.errors import InputError, format_list, format_option, require
from basketlab.ingest import fees, receipts, times
from basketlab.ingest.anomalies import find_repeated_rows
from basketlab.ingest.baskets import IngestedBaskets
from basketlab.ingest.conventions import PATTERNS
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.line_values import LineInterpreter
from basketlab.ingest.overlap import InputFile, reconcile_files, require_same_ids
from basketlab.ingest.receipt_table import Origin, sum_duplicate_lines
from basketlab.ingest.receipts import CANCELLED, FEE, NO_TIME, REASONS, REPEATED, RETURN, SALE, STRAY, RowKind
from basketlab.ingest.sales_rules import PRODUCT_SEPARATOR
from basketlab.ingest.sql import connect_duckdb
from basketlab.ingest.statuses import Rows

UNDATED_NOTE = "There are no dates, so baskets are taken in the order of their ids."
MAX_PAUSE_DAYS = 180  # the longest gap before an update that is not a question
_KEY_NAMES = {"item": "item", "customer": "customer", "basket": "id", "store": "store", "till": "till"}


class ReceiptBuilder:
    """Builds the receipts of the table of `lines`, whose columns it removes to free their memory."""

    def __init__(self, lines: LineInterpreter, level: str) -> None:
        self.lines, self.level = lines, level
        self.table, self.options = lines.table, lines.options
        self.columns, self.like, self.notes = self.table.columns, lines.like, lines.notes
        self.dated = "time" in self.columns

    def build_receipts(self) -> IngestedBaskets:
        """Return the receipts, before the sales rules that need the whole history."""
        self._clean_ids()
        self._compare_file_ids()
        blanks = EncodedColumn.from_blanks(self.table.row_count)
        item, name, category = (self.columns.get(role, blanks) for role in ("item", "name", "category"))
        is_fee = self.lines.find_fees(item, name, category)
        if self.level == "category":
            self._qualify_categories()
        rows = self._build_keys()
        rows |= self.lines.compute_values(rows, item) | {"is_fee": is_fee}
        with connect_duckdb() as connection:
            receipt, outcome, headers = receipts.group_rows(connection, rows, self.options, self.dated)
            self._mark_repeated_rows(rows, receipt, outcome, headers)
            self._mark_stray_dates(receipt, outcome, headers)
            not_products = fees.collect_fee_names(item, name, outcome == FEE)
            del item, name, category
            customer, time = headers["owner"].to_numpy(np.int32), rows.pop("time")
            catalogue = self._build_attributes(connection, "item", rows["item"], time, outcome)
            profiles = self._build_attributes(connection, "customer", customer[receipt], time, outcome)
            del time
        lines = {key: rows.pop(key) for key in ("item", *LINE_VALUES, "kind") if key in rows}
        ids, stores = self._decode_receipt_labels(headers)
        rows.clear()
        self.columns.clear()
        sizes, lines = self._sum_lines(lines, receipt, outcome, len(headers))
        is_used = sizes > 0
        headers = headers[is_used]
        sources, file_index = [part.source for part in self.table.parts], headers["file"].to_numpy()
        origin = np.where(headers["id"] >= 0, Origin.RECEIPT, Origin.TIMESTAMP).astype(np.int8)
        origin[headers["kind"] == RowKind.REVERSAL] = Origin.REVERSAL
        origin[np.array([source.has_generated_ids for source in sources])[file_index]] = Origin.GENERATED_ID
        result = IngestedBaskets(
            catalogue,
            profiles,
            customer[is_used],
            headers["start"].to_numpy(np.int64),
            compute_offsets(sizes[is_used]),
            **lines,
            ids=None if ids is None else ids[is_used],
            stores=None if stores is None else stores[is_used],
            origin=origin,
            dated=self.dated,
            level=self.level,
            sources=tuple(PurePath(source.name).name for source in sources),
            columns=self.table.headers,
            unused_columns=tuple(self.table.unused_headers),
            **self._count_rows(outcome),
            not_products=not_products,
            notes=(*self.notes, *self.table.notes),
            date_format=self.table.date_order,
            layout=sources[0].layout,
            options=self.lines.options,
            value_counts=self.lines.value_counts,
        )
        if result.revenue is not None and (has_discount := (result.revenue < 0) & (result.units >= 0)).any():
            # A discount is at most its line's amount. One without a line is dropped.
            result.revenue[has_discount] = 0
            is_line = ~(has_discount & (result.units == 0))
            file_index = file_index[np.add.reduceat(is_line, result.indptr[:-1]) > 0]
            result = result.select(lines=is_line)
        files = [InputFile(part.source.name, part.source_index) for part in self.table.parts]
        result, overlap = reconcile_files(result.select(), file_index, files, self.options.overlap)
        adjusted = {"receipt numbers used again": _count_reused_ids(headers), **overlap}
        return replace(result, adjusted={change: count for change, count in adjusted.items() if count})

    def _clean_ids(self) -> None:
        """Fill blank SKUs with names, and blank the words for "no customer"."""
        item, name, customer = map(self.columns.get, ("item", "name", "customer"))
        if item and name and "sku" in self.table.headers["item"].lower() and item.is_blank.any():
            self.columns["item"] = item.fill_blanks(name)
        if customer and (is_guest := customer.match_values(PATTERNS["guest"])).any():
            words = customer.values.filter(is_guest).to_pylist()
            if (is_guest | customer.match_values(r"[\d@]")).all():
                self.columns["customer"] = customer.mask_values(is_guest)
                self.notes.append(f"{format_list(words)} in the customer column counts as no customer.")
            else:
                option = format_option("values", ",".join(f"{word}=blank" for word in words))
                remedy = f"Give {option} if it means no customer."
                self.notes.append(f"{format_list(words)} counts as a customer's id. {remedy}")

    def _compare_file_ids(self) -> None:
        parts = self.table.parts
        offsets = np.cumsum([part.row_count for part in parts[:-1]])
        for role in ("item", "customer"):
            if role in self.columns and len(parts) > 1:
                ids, seen = self.columns[role], np.empty(0, np.int32)
                for part, codes in zip(parts, map(pd.unique, np.split(ids.codes, offsets)), strict=True):
                    old_ids, new_ids = ids.decode(seen).dropna(), ids.decode(codes).dropna()
                    require_same_ids(role, old_ids, new_ids, part.source.name)
                    seen = np.union1d(seen, codes)

    def _qualify_categories(self) -> None:
        """Replace each item by its category and product, so that a return still finds its own product."""
        category, product = self.columns.pop("category"), self.columns.get("item")
        self.columns.pop("name", None)
        if product is not None:
            width = len(product.values) + 1
            codes, pairs = pd.factorize(category.codes.astype(np.int64) * width + product.codes + 1)
            product_ids = product.decode(pairs % width - 1).fillna("")
            ids = category.decode(pairs // width) + PRODUCT_SEPARATOR + product_ids
            category = EncodedColumn(codes.astype(np.int32), pa.array(ids, pa.string()))
            category = category.mask_values(ids.isna()).sort_values()
        self.columns["item"] = category

    def _build_keys(self) -> Rows:
        """Return the columns that identify a row's item and receipt."""
        rows = {name: self.columns[role].codes for role, name in _KEY_NAMES.items() if role in self.columns}
        rows["time"] = self._compute_times()
        rows |= {"file": self.table.file_index} if len(self.table.parts) > 1 else {}
        rows |= {} if self.table.utc_offsets is None else {"utc_offset": self.table.utc_offsets}
        # Many exports write a receipt's time and store only on its first row.
        keys = [rows[key] for key in ("file", "id") if key in rows]
        for name, blank in {"utc_offset": 0, "time": NO_TIME, "store": -1, "till": -1}.items():
            if "id" in rows and name in rows:
                is_blank = rows["time"] == NO_TIME if name == "utc_offset" else rows[name] == blank
                if is_blank.any():
                    values = pd.Series(pd.arrays.IntegerArray(rows[name], is_blank))
                    filled = values.groupby(keys).ffill().groupby(keys).bfill().fillna(blank)
                    rows[name] = np.where(rows["id"] >= 0, filled.to_numpy(rows[name].dtype), rows[name])
        return rows

    def _compute_times(self) -> Array:
        """Return seconds or, without dates, a sequence: the order column, or the ids' natural order."""
        if self.dated:
            time = self.columns.pop("time")
            if (is_early := time < times.MIN_TIME).sum() > len(time) / 8:
                location = self.table.describe_row(is_early.argmax())
                raise InputError(f"{location} is dated before 1950. Correct it.")
            return np.where(np.isnat(time), NO_TIME, time.view(np.int64) // 1_000_000)
        order = self.columns["order" if "order" in self.columns else "basket"]
        if "order" in self.columns and order.match_values(r"^\d{1,9}$").all():
            time = order.map_to_rows(order.values.cast(pa.int64()).to_numpy(), NO_TIME)
        else:
            self.notes.append(UNDATED_NOTE)
            padded = pc.replace_substring_regex(order.values, r"\d+", "0" * 23 + r"\0")  # A9 sorts before A10
            ranks = pc.rank(pc.replace_substring_regex(padded, r"0*(\d{24})", r"\1"), tiebreaker="first")
            time = order.map_to_rows(ranks.to_numpy().astype(np.int64) - 1, NO_TIME)
        if all(part.source.has_generated_ids for part in self.table.parts):  # each file's ids start at 1
            time += self.table.file_index * (time.max(initial=0) + 1)
        return time

    def _mark_repeated_rows(self, rows: Rows, receipt: Array, outcome: Array, headers: pd.DataFrame) -> None:
        if self.options.duplicates == "keep":
            return
        columns = [rows[name] for name in ("item", "time", "units", "revenue") if name in rows] + [outcome]
        has_seam = "repeated header" in self.table.set_aside
        repeated = find_repeated_rows(receipt, headers["id"].to_numpy() >= 0, columns, has_seam)
        repeated = repeated[outcome[repeated] >= CANCELLED]
        if len(repeated) and not self.options.duplicates:
            drop, keep = (format_option("duplicates", choice) for choice in ("drop", "keep"))
            raise InputError(
                f"{self.table.describe_row(repeated[0])} is the first of {len(repeated):,} rows that repeat "
                f"whole receipts of the same file. Give {drop} if they were pasted twice, or {keep} if they "
                "are further sales."
            )
        outcome[repeated] = REPEATED

    def _mark_stray_dates(self, receipt: Array, outcome: Array, headers: pd.DataFrame) -> None:
        """Mark the receipts whose dates are far from all others, including those of the earlier sales."""
        if not self.dated or self.options.stray_dates == "keep":
            return
        is_valid = np.zeros(len(headers), bool)
        is_valid[receipt[outcome >= CANCELLED]] = True
        start = headers["start"].to_numpy()
        earlier = start[:0] if self.like is None else self.like.time
        seconds = np.append(earlier, start[is_valid]).astype("datetime64[s]")
        is_stray = find_stray_times(
            seconds, min_gap_days=MIN_STRAY_GAP_DAYS if self.like is None else MAX_PAUSE_DAYS
        )
        if (is_new_stray := is_stray[len(earlier) :]).any():
            is_valid[is_valid] = is_new_stray
            rows = np.flatnonzero(is_valid[receipt] & (outcome >= CANCELLED))
            stray_times = start[receipt[rows]].astype("datetime64[s]")
            location = self.table.describe_row(rows[0])
            require_stray_choice(self.options.stray_dates, location, stray_times, seconds[~is_stray])
            outcome[rows] = STRAY

    def _build_attributes(
        self, connection: Any, role: str, owner: Array, time: Array, outcome: Array
    ) -> pd.DataFrame:
        """Return the items with their names and categories, or the customers with their ages and regions."""
        ids = self.columns.get(role, EncodedColumn.from_blanks(0)).values
        table = pd.DataFrame(index=pd.Index(ids, dtype="str", name=role))
        by_count = role == "item" and self.options.is_enabled("names")
        for attribute in ("name", "category") if role == "item" else ("age", "region"):
            if attribute in self.columns and role in self.columns:
                column = self.columns.pop(attribute)
                arrays = {"owner": owner, "value": column.codes, "time": time, "is_sale": outcome == SALE}
                codes = receipts.choose_attributes(connection, len(ids), by_count, **arrays)
                table[attribute] = column.decode(codes)
        return table

    def _decode_receipt_labels(self, headers: pd.DataFrame) -> tuple[pd.Index | None, pd.Index | None]:
        """Return each receipt's id, and its store and till."""
        roles = self.columns.keys() & {"basket", "store", "till"}
        labels = {role: self.columns[role].decode(headers[_KEY_NAMES[role]].to_numpy()) for role in roles}
        if "store" in labels and "till" in labels:
            labels["store"] = labels["store"].fillna("") + "/" + labels["till"].fillna("")
        return labels.get("basket"), labels.get("store", labels.get("till"))

    def _sum_lines(self, lines: Rows, receipt: Array, outcome: Array, count: int) -> tuple[Array, Any]:
        """Return the sizes of the `count` receipts, and their `lines`. A cancelled line has 0 units."""
        kind = lines.pop("kind")
        is_kept = (outcome >= CANCELLED) & (outcome <= SALE)
        is_kept &= (outcome != RETURN) | self.options.is_enabled("returns")
        is_kept &= (outcome != CANCELLED) | (kind != RowKind.RETURN)
        is_zero = (outcome == CANCELLED) & (kind == RowKind.SALE)
        is_zero |= outcome == REASONS.index("quantity of 0")
        del kind
        for name in list(lines):
            if name != "item":
                lines[name][is_zero] = 0
            lines[name] = lines[name] if is_kept.all() else lines[name][is_kept]
        return sum_duplicate_lines(receipt if is_kept.all() else receipt[is_kept], lines, count)

    def _count_rows(self, outcome: Array) -> dict[str, Any]:
        """Return `rows_read` and `set_aside`, after checking that they account for every row."""
        renamed = {"no item": "no category"} if self.level == "category" else {}
        renamed |= {} if self.dated else {"no time": "no order"}
        reasons = [renamed.get(reason, reason) for reason in REASONS]
        counts = {reason: int(np.count_nonzero(outcome == index)) for index, reason in enumerate(reasons)}
        kept_count = counts.pop("sale")
        set_aside = self.table.set_aside | {reason: count for reason, count in counts.items() if count}
        rows_read = sum(part.rows_read for part in self.table.parts)
        counted = kept_count + sum(set_aside.values())
        message = f"{self.table.name} has {rows_read:,} rows, but {counted:,} were accounted for."
        require(counted == rows_read, message)
        return {"rows_read": rows_read, "set_aside": set_aside}


def _count_reused_ids(headers: pd.DataFrame) -> int:
    """Return how many receipts have the id of another one in their file."""
    ids = headers["id"].to_numpy()
    if np.bincount(ids[ids >= 0], minlength=1).max() < 2:
        return 0
    distinct = headers[ids >= 0].drop_duplicates(["file", "store", "till", "id", "use", "owner"])
    return int(distinct.duplicated(["file", "id"]).sum())
