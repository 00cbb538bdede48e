"""Baskets with their provenance: how the files were read, and the receipts before returns were applied."""

from collections import Counter
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.data.arrays import Array, remap_indices
from basketlab.data.baskets import Baskets, require_baskets
from basketlab.errors import require
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.overlap import InputFile, reconcile_files, require_same_ids
from basketlab.ingest.receipt_table import Origin, ReceiptTable
from basketlab.ingest.sales_rules import compute_net_sales, extract_product_ids

type ValueCount = tuple[str, str, str, int]  # a status column's header, a value, its meaning and row count


@dataclass(frozen=True, eq=False, repr=False)
class IngestedBaskets(ReceiptTable):
    """The result of `basketlab.read`."""

    columns: dict[str, str] = field(default_factory=dict)  # role -> the file's header
    unused_columns: tuple[str, ...] = ()
    rows_read: int = 0
    set_aside: dict[str, int] = field(default_factory=dict)  # reason -> count of dropped rows
    adjusted: dict[str, int] = field(default_factory=dict)  # description of a rule's adjustment -> count
    not_products: dict[str, str] = field(default_factory=dict)  # id -> name, of the dropped fees
    barcodes: dict[str, str] = field(default_factory=dict)  # an in-store barcode, or its stem -> the item id
    date_format: str | None = None  # the order of day and month, if the file's dates are ambiguous
    layout: str = "rows"
    options: ReadOptions = field(default_factory=ReadOptions)
    value_counts: list[ValueCount] = field(default_factory=list)  # for `inspect`; not saved
    # The receipts before the sales rules (see sales_rules.py), if they differ from the baskets. `extend`
    # compares a later file with them, and a split uses them to ignore later returns.
    receipts: IngestedBaskets | None = None

    @property
    def rows_kept(self) -> int:
        """The number of rows that were read and not set aside."""
        return self.rows_read - sum(self.set_aside.values())

    def get_receipts(self) -> IngestedBaskets:
        """Return the receipts before the sales rules."""
        return self if self.receipts is None else self.receipts

    def select(
        self, baskets: Array | slice | None = None, lines: Array | None = None, keep_ids: bool = False
    ) -> Self:
        """See `Baskets.select`. The result has no `receipts`."""
        return replace(super().select(baskets, lines, keep_ids), receipts=None)

    def apply_sales_rules(self, cutoff_day: Array | int | None = None) -> IngestedBaskets:
        """Return the net sales of the receipts, ignoring returns after the day `cutoff_day`."""
        result = compute_net_sales(self, self.options, cutoff_day)
        needs_timestamps = self.has_time_of_day and (self.origin == Origin.TIMESTAMP).any()
        sales = result.sales
        return replace(
            sales,
            ids=None if sales.ids is None else sales.get_basket_ids(),
            adjusted=self.adjusted | {change: count for change, count in result.adjusted.items() if count},
            notes=(*self.notes, *result.notes),
            barcodes=result.barcodes,
            receipts=self if sales is not self or needs_timestamps else None,
        )

    def ignore_returns_after(self, day: Array | int) -> Baskets:
        """Return the baskets, ignoring returns after `day`: one day, or one for each customer."""
        if self.receipts is None or not (self.receipts.units < 0).any():
            return self
        if isinstance(day, np.ndarray):
            customer = remap_indices(self.receipts.customer, self.receipts.customers, self.customers)
            day = np.append(day, self.day[-1])[customer]
        return replace(self.receipts.apply_sales_rules(day), notes=self.notes)

    def select_until(self, day: int) -> Baskets:
        """Return the baskets as they were known at the end of `day`, before any later return."""
        if self.receipts is None or not (self.receipts.units < 0).any():
            return super().select_until(day)
        return replace(self.receipts.select(self.receipts.day <= day).apply_sales_rules(), notes=self.notes)

    @property
    def summary(self) -> pd.Series:
        """`Baskets.summary`, with the counts of read, dropped and adjusted rows, and the unused columns."""
        counts = super().summary
        summary = counts.to_dict()
        if self.rows_read:
            summary["rows read"] = self.rows_read
            summary |= {f"set aside: {reason}": count for reason, count in self.set_aside.items()}
            summary["rows kept"] = self.rows_kept
            if (surplus := self.rows_kept - len(self.item)) > 0:
                summary["kept rows without a line of their own"] = surplus
        summary |= self.adjusted
        if self.not_products:
            summary["not products"] = ", ".join(dict.fromkeys(self.not_products.values()))
        if self.unused_columns:
            summary["columns not used"] = ", ".join(self.unused_columns)
        return pd.Series(summary, name=counts.name)


def as_ingested(baskets: Baskets) -> IngestedBaskets:
    """Return `baskets` as IngestedBaskets, with default provenance if they were not read from a file."""
    if isinstance(baskets, IngestedBaskets):
        return baskets
    return IngestedBaskets(**{field.name: getattr(baskets, field.name) for field in fields(baskets)})


def get_barcodes(baskets: Baskets) -> dict[str, str]:
    """Return the `barcodes` of `baskets`, in constant time; `as_ingested` may scan every basket."""
    return baskets.barcodes if isinstance(baskets, IngestedBaskets) else {}


def extend_baskets(baskets: Baskets, new: Baskets) -> Baskets:
    """Return `baskets` followed by `new`, as if both had been read at once. Id indices are preserved.

    A line that `new` repeats counts once, and one that it corrects is replaced (see overlap.py).
    """
    require_baskets("new", new)
    require(new.level == baskets.level, f"The new sales are at {new.level} level, not {baskets.level} level.")
    earlier, later = as_ingested(baskets), as_ingested(new)
    old_receipts, new_receipts = earlier.get_receipts(), later.get_receipts()
    if not len(new_receipts):
        return baskets
    require(later.dated == earlier.dated, "Either both the old and the new sales have dates, or neither.")
    require_same_ids("item", earlier.items, later.items, "The new file")
    require_same_ids("customer", earlier.customers, later.customers, "The new file")
    # A role that one file lacks is not omitted from later files.
    headers = later.options.columns
    explicit = {role: header for role, header in headers.items() if header or role not in earlier.columns}
    options = replace(later.options.inherit_from(earlier.options), columns=earlier.options.columns | explicit)
    columns = dict(earlier.columns)
    if later.columns.get("revenue", "") == columns.get("unit_price") and old_receipts.revenue is not None:
        columns["revenue"] = columns.pop("unit_price")
        if "revenue" not in explicit:  # the new rows have shown that the earlier prices were line totals
            divisor = np.where(old_receipts.units == 0, 1, np.abs(old_receipts.units))
            old_receipts = replace(old_receipts, revenue=old_receipts.revenue / divisor)
    if options.not_products != earlier.options.not_products:
        is_dropped = _match_items(old_receipts, options.not_products)
        old_receipts = old_receipts.select(lines=~is_dropped[old_receipts.item])
    files = [InputFile("the earlier sales", 0), InputFile("The new file", 1)]
    file_index = np.repeat([0, 1], [len(old_receipts), len(new_receipts)])
    receipts = old_receipts.append_baskets(new_receipts)
    receipts, overlap = reconcile_files(receipts, file_index, files, later.options.overlap)
    sales = replace(
        receipts,
        options=options,
        columns=columns,
        rows_read=(earlier.rows_read or len(earlier.item)) + (later.rows_read or len(later.item)),
        set_aside=dict(Counter(earlier.set_aside) + Counter(later.set_aside)),
        not_products=earlier.not_products | later.not_products,
        adjusted=old_receipts.adjusted | overlap,
        receipts=None,
    ).apply_sales_rules()
    increments = {change: count - earlier.adjusted.get(change, 0) for change, count in sales.adjusted.items()}
    for change, count in (increments | overlap).items():
        if count > 0:
            progress.log_message(f"{change.capitalize()}: {count:,}")
    if sales.receipts is not None or old_receipts is not earlier:
        sales = sales.align_ids(earlier).clear_inactive_profiles()
    return replace(sales, notes=earlier.notes)


def _match_items(baskets: Baskets, texts: tuple[str, ...]) -> Array:
    """Return whether each item's id or name is in `texts`, ignoring case."""
    folded_texts = [text.casefold() for text in texts]
    names = baskets.catalogue.get("name", pd.Series("", baskets.items)).str.casefold()
    product_ids = extract_product_ids(baskets.items).str.casefold()
    return product_ids.isin(folded_texts) | names.isin(folded_texts).to_numpy()
