"""What each sales row means: a sale, a return, a discount or a fee, with its units and money."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.errors import InputError, format_list, format_option
from basketlab.ingest.anomalies import SAMPLE_ROWS, classify_prices
from basketlab.ingest.baskets import IngestedBaskets, ValueCount
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.fees import find_fee_rows
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.receipts import RowKind
from basketlab.ingest.sales_rules import extract_product_ids
from basketlab.ingest.sql import parse_where
from basketlab.ingest.statuses import Meaning, Rows, StatusColumn, is_status_role
from basketlab.ingest.tables import Table

MAX_TENDER_NAMES = 30


@dataclass
class LineInterpreter:
    """Interprets the rows of `table`, together with the earlier sales `like`."""

    table: Table
    options: ReadOptions
    like: IngestedBaskets | None = None
    is_carts: bool = False  # an open cart may have any status but "cancelled"
    notes: list[str] = field(default_factory=list)
    value_counts: list[ValueCount] = field(default_factory=list)

    def find_fees(self, item: EncodedColumn, name: EncodedColumn, category: EncodedColumn) -> Array:
        """Return a mask of the rows that are not products. An item never with a quantity is a question."""
        columns, options = self.table.columns, self.options
        money, quantity = columns.get("revenue", columns.get("unit_price")), columns.get("quantity")
        lacks_quantity = money is not None if quantity is None else np.isnan(quantity)
        is_fee = find_fee_rows((item, name, category), lacks_quantity, options, self.like)
        if money is not None and is_fee.any():  # a negative amount on a product's id is its discount
            has_sales = item.count_rows() > EncodedColumn(item.codes[is_fee], item.values).count_rows()
            is_fee &= ~(item.map_to_rows(has_sales) & (money < 0))
        has_status = any(map(is_status_role, columns))
        if money is None or quantity is None or has_status or not np.any(lacks_quantity):
            return is_fee
        is_suspect = (money > 0) & ~is_fee & ~item.is_blank
        is_suspect &= ~np.isin(item.codes, item.codes[~np.isnan(quantity)])
        for column in (item, name):
            is_suspect &= ~column.map_to_rows(column.find_values(options.keep))
        known_items = [] if self.like is None else extract_product_ids(self.like.get_receipts().items)
        ids = item.decode(pd.unique(item.codes[is_suspect])).difference(known_items, sort=False).tolist()
        # If no row has a quantity of 1, a blank is the file's way to write 1.
        if 0 < len(ids) <= MAX_TENDER_NAMES and (quantity == 1).any() and options.is_enabled("fees"):
            raise InputError(
                f"{self.table.name}: {format_list(ids)} have an amount but never a quantity. Give "
                f"{format_option('not_products', [*options.not_products, *ids])} if they are totals or "
                f"payments, or {format_option('keep', [*options.keep, *ids])} if they are products."
            )
        return is_fee

    def compute_values(self, rows: Rows, product: EncodedColumn) -> Rows:
        """Return `units`, `revenue`, `cost`, `meaning` and `kind` of `rows`. A return has negative units."""
        quantity = self.table.columns.pop("quantity", None)
        lacks_quantity = True if quantity is None else np.isnan(quantity)
        units = np.ones(self.table.row_count) if quantity is None else np.nan_to_num(quantity, False, nan=1)
        values = {"units": units.astype(np.float32), **self._compute_money(units, product)}
        units = values["units"]
        has_negative_amount = values["revenue"] < 0 if "revenue" in values else np.zeros(len(units), bool)
        is_return, kind = units < 0, np.zeros(len(units), np.int8)
        if columns := self._interpret_statuses(product, has_negative_amount | is_return):
            meanings = [column.compute_row_meanings(rows) for column in columns]
            meaning = np.maximum.reduce(meanings)
            has_return_type = np.logical_or.reduce([entry == Meaning.RETURN for entry in meanings])
            is_refund = (meaning == Meaning.REFUNDED) & (is_return | has_return_type | has_negative_amount)
            # A negative cancelled row reverses a sale, unless the row of that sale is cancelled too.
            is_cancelled, keys = meaning == Meaning.CANCELLED, _get_keys(rows, "customer", "item")
            if (is_reversal := is_cancelled & is_return & ~has_return_type).any():
                has_cancelled_sale = pd.Series(is_cancelled & (units > 0)).groupby(keys).transform("any")
                is_refund |= is_reversal & ~has_cancelled_sale.to_numpy()
            meaning[is_refund] = Meaning.RETURN
            is_return |= has_return_type | is_refund
            kind[(meaning == Meaning.REFUNDED) & (units > 0) & (rows.get("id", -1) >= 0)] = RowKind.REVERSAL
            rows["meaning"] = meaning
        is_discount = has_negative_amount & ~is_return
        if np.any(is_discount & lacks_quantity):  # such an amount is a return, unless below the item's own
            keys = _get_keys(rows, "item", *(("file", "id") if "id" in rows else ("customer", "time")))
            max_amount = pd.Series(values["revenue"]).groupby(keys).transform("max").to_numpy()
            is_return |= is_discount & lacks_quantity & (max_amount <= -values["revenue"])
        for name in values.keys() - {"revenue"}:
            values[name][is_discount & ~is_return] = 0
        kind[is_return] = RowKind.RETURN
        units[kind > 0] = -np.abs(units[kind > 0])
        return values | {"kind": kind}

    def _interpret_statuses(self, item: EncodedColumn, is_negative: Array) -> list[StatusColumn]:
        """Return the relevant status columns, without unknown values. `options` records what was decided."""
        table, options = self.table, self.options
        columns = []
        for role in list(filter(is_status_role, table.columns)):
            column = StatusColumn(role, table.headers[role], table.columns.pop(role), options)
            was_used = self.like is not None and column.header in self.like.columns.values()
            if was_used or column.check_relevance(item):
                columns.append(column)
            else:
                table.unused_headers.append(table.headers.pop(role))
        is_new_filter = self.like is None or options.where != self.like.options.where
        for column in columns:
            decided = dict.fromkeys(column.superseded, "neither")
            unknown = column.unknown_texts
            if unknown and options.where and column.header.lower() in parse_where(options.where).usages:
                # The user has filtered this column. A later file's new value must be named in the filter.
                decided |= {text: "sale" for text in unknown if is_new_filter or f"'{text}'" in options.where}
            if set(unknown) - decided.keys() and options.is_enabled("cancelled") and not self.is_carts:
                raise column.build_question(table.name, is_negative, is_only_column=len(columns) == 1)
            self.options = replace(self.options, values=decided | self.options.values)
            meanings = column.meanings
            meanings[meanings == Meaning.UNKNOWN] = Meaning.SALE
            if self.is_carts:
                meanings[meanings == Meaning.NEITHER] = Meaning.SALE
            if not options.is_enabled("cancelled"):
                meanings[meanings > Meaning.RETURN] = Meaning.SALE
            for text, meaning, count in zip(column.texts, meanings, column.column.count_rows(), strict=True):
                self.value_counts.append((column.header, text, Meaning(meaning).name.lower(), count))
        return columns

    def _compute_money(self, units: Array, product: EncodedColumn) -> dict[str, Array]:
        """Return the revenue and the cost of each line, where the table has them."""
        columns, headers = self.table.columns, self.table.headers
        explicit = self.options.columns | ({} if self.like is None else self.like.options.columns)
        is_inferred = "unit_price" not in explicit and self.options.is_enabled("line-totals")
        if "unit_price" in headers and is_inferred and self._is_price_per_line(units, product):
            headers["revenue"] = headers.pop("unit_price")
            columns["revenue"] = columns.pop("unit_price")
        money = {}
        for total, per_unit in (("revenue", "unit_price"), ("cost", "unit_cost")):
            if per_unit in columns or total in columns:
                amount = columns.pop(per_unit) * units if per_unit in columns else columns.pop(total)
                if total == "revenue" and "line_discount" in columns:
                    discount = np.nan_to_num(np.abs(columns.pop("line_discount")))
                    amount -= np.sign(amount) * np.minimum(discount, np.abs(amount))
                money[total] = amount.astype(np.float32)
        if "revenue" in money and self.like is None and not np.nan_to_num(money["revenue"]).any():
            money["revenue"][:] = np.nan  # a column of zeros holds no prices
        return money

    def _is_price_per_line(self, units: Array, product: EncodedColumn) -> bool:
        """Return whether the price column holds line totals, given the earlier and the new rows together."""
        header, like = self.table.headers["unit_price"], self.like
        arrays = [values[:SAMPLE_ROWS] for values in (product.codes, units, self.table.columns["unit_price"])]
        is_correctable = True
        if like is not None and like.columns.get("unit_price") == header:
            earlier = like.get_receipts()
            item_codes = pd.Index(product.values, "str").get_indexer(extract_product_ids(earlier.items))
            codes = item_codes[earlier.item]
            lines = np.flatnonzero((codes >= 0) & (earlier.units > 0))[-SAMPLE_ROWS:]
            revenue = np.nan if earlier.revenue is None else earlier.revenue[lines]
            old_arrays = codes[lines], earlier.units[lines], revenue / earlier.units[lines]
            arrays = [np.append(*pair) for pair in zip(arrays, old_arrays, strict=True)]
            # The earlier amounts can be corrected unless several rows were summed into one line.
            is_correctable = like.rows_kept == np.count_nonzero(earlier.units > 0)
        basis = classify_prices(*arrays)
        as_total = self.options.format_columns(revenue=header)
        as_unit = self.options.format_columns(unit_price=header)
        if (basis == "unclear" and "unit" not in header.lower()) or (basis == "line" and not is_correctable):
            caveat = "" if like is None else " Earlier sales keep their amounts until the next fit."
            raise InputError(
                f"{self.table.name}: an item's {header!r} grows with its quantity. Give {as_total} if it is "
                f"the line's total, or {as_unit} if it is the price of one unit.{caveat}"
            )
        if basis == "line":
            finding = f"An item's {header!r} is proportional to its quantity, so it is the line's total."
            self.notes.append(f"{finding} Give {as_unit} if it is the price of one unit.")
        return basis == "line"


def _get_keys(rows: dict[str, Array], *names: str) -> list[Array]:
    return [rows[name] for name in names if name in rows]
