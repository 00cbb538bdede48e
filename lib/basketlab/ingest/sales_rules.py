"""The sales rules that need the whole history: walk-in accounts, returns and in-store barcodes.

Their input, the raw receipts, has the layout of Baskets with three differences:
- a return is a separate receipt, with negative units;
- a cancelled line has 0 units;
- at category level, an item's id is its category, PRODUCT_SEPARATOR and its product.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.baskets import ANONYMOUS, LINE_VALUES
from basketlab.errors import format_option
from basketlab.ingest.conventions import PATTERNS
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.receipt_table import Origin, ReceiptTable
from basketlab.ingest.sql import connect_duckdb
from basketlab.ingest.values import IN_STORE_BARCODE_PATTERN

PRODUCT_SEPARATOR = "\x1f"

# Returns cancel a customer's earlier units last in, first out, so a sale's net units are bounded by the
# minimum of the later running balance. A return after `cutoff_day` cancels only sales of the same day.
NET_UNITS_SQL = """
WITH balances AS (
    SELECT *, sum(units) OVER (PARTITION BY account, item, period ORDER BY time, units < 0, line) AS balance
    FROM (SELECT *, greatest(day, cutoff_day) AS period FROM lines)
)
SELECT line, greatest(0, least(units, units - balance + min(balance) OVER (
    PARTITION BY account, item, period ORDER BY time DESC, units < 0 DESC, line DESC
))) AS units FROM balances
"""


@dataclass
class SalesRulesResult[B: ReceiptTable]:
    """The net `sales`, with a record of what the rules changed."""

    sales: B
    adjusted: dict[str, int] = field(default_factory=dict)  # description of a rule's adjustment -> count
    notes: list[str] = field(default_factory=list)
    barcodes: dict[str, str] = field(default_factory=dict)  # an in-store barcode, or its stem -> the item id


def compute_net_sales[B: ReceiptTable](
    receipts: B, options: ReadOptions, cutoff_day: Array | int | None = None
) -> SalesRulesResult[B]:
    """Return the net sales of `receipts` under `options`: the identical object if no rule changes anything.

    `cutoff_day` is the last day whose returns may cancel an earlier day's sale: a scalar, or one per receipt.
    """
    result = SalesRulesResult(receipts)
    if options.is_enabled("walk-ins"):
        _anonymize_walk_ins(result, options.keep)
    if (receipts.units < 0).any():
        _cancel_returned_sales(result, cutoff_day)
    if receipts.level == "category":
        _map_items_to_categories(result)
    elif options.is_enabled("barcodes"):
        _merge_in_store_barcodes(result)
    sales = result.sales
    lacks_id = sales.origin == Origin.TIMESTAMP
    visit_key = pd.Series(sales.day[lacks_id] << 32 | sales.customer[lacks_id].astype(np.uint32))
    if sales is receipts and visit_key.is_unique and (sales.units > 0).all():
        return result
    # Receipts without an id are merged by customer and day.
    targets = np.arange(len(sales))
    visit_index = pd.factorize(visit_key)[0]
    targets[lacks_id] = targets[lacks_id][~visit_key.duplicated()][visit_index]
    is_aggregated = lacks_id & (sales.level == "category" or sales.has_time_of_day)
    sales = replace(sales, origin=np.where(is_aggregated, Origin.DAY, sales.origin).astype(np.int8))
    is_unidentified = np.repeat(lacks_id & (sales.customer == ANONYMOUS), sales.sizes)
    result.sales = sales.regroup_lines(targets, (sales.units > 0) & ~is_unidentified).select()
    return result


def extract_category_ids(items: pd.Index) -> pd.Index:
    """Return the ids `items` without PRODUCT_SEPARATOR and the product id that follows it."""
    return items.str.replace(f"(?s){PRODUCT_SEPARATOR}.*", "", regex=True)


def extract_product_ids(items: pd.Index) -> pd.Index:
    """Return the ids `items` without the category id and PRODUCT_SEPARATOR that precede a product's."""
    return items.str.replace(f"(?s)^.*{PRODUCT_SEPARATOR}", "", regex=True)


def _anonymize_walk_ins[B: ReceiptTable](result: SalesRulesResult[B], keep: tuple[str, ...]) -> None:
    """Anonymize each account outside `keep` that is active on five days or more, and has

    - ten times the median receipts, and 10% of all receipts at two or more a day, or
    - ten times the median receipts, and 1% of all at ten or more a day (a chain has one per store), or
    - ten times the median lines, 10% of all lines, and a placeholder id such as 0 or "walk-in".
    """
    sales = result.sales
    receipt_counts = np.bincount(sales.customer + 1, minlength=len(sales.customers) + 1)[1:]
    line_counts = np.bincount(sales.customer + 1, sales.sizes, len(sales.customers) + 1)[1:]
    walk_ins = []
    for account in np.flatnonzero((receipt_counts >= 5) & (line_counts >= len(sales.item) / 100)):
        account_id = sales.customers[account]
        in_account = sales.customer == account
        is_other = (receipt_counts > 0) & (np.arange(len(receipt_counts)) != account)
        median_receipts = np.median(receipt_counts[is_other]) if is_other.any() else 0
        median_lines = np.median(line_counts[is_other]) if is_other.any() else 0
        # Rows without a receipt id may have distinct timestamps, so each hour of those counts as one visit.
        is_timed = in_account & (sales.origin == Origin.TIMESTAMP) & sales.dated
        visit_count = np.count_nonzero(in_account & ~is_timed) + len(np.unique(sales.time[is_timed] // 3600))
        # Without dates, 25 days puts the threshold at 50 receipts.
        day_count = len(np.unique(sales.day[in_account])) if sales.dated else 25
        share = visit_count / len(sales)
        min_daily_visits = 2 if share >= 0.1 else 10
        is_frequent = share >= 0.01 and visit_count >= max(10 * median_receipts, min_daily_visits * day_count)
        has_many_lines = line_counts[account] >= max(len(sales.item) / 10, 10 * median_lines)
        is_placeholder = has_many_lines and re.fullmatch(PATTERNS["walk_in"], account_id.lower())
        if day_count >= 5 and account_id not in keep and (is_frequent or is_placeholder):
            walk_ins.append(account)
            result.notes.append(
                f"Account {account_id!r} has {receipt_counts[account] / len(sales):.0%} of all receipts, too "
                "many for one shopper, so they count as anonymous. Give "
                f"{format_option('keep', [account_id])} if it is one customer."
            )
    if walk_ins:
        is_walk_in = np.isin(sales.customer, walk_ins)
        result.adjusted["walk-in receipts made anonymous"] = int(is_walk_in.sum())
        result.sales = replace(sales, customer=np.where(is_walk_in, ANONYMOUS, sales.customer))


def _cancel_returned_sales(result: SalesRulesResult[Any], cutoff_day: Array | int | None) -> None:
    sales = result.sales
    basket = sales.line_basket
    customer_item_key = pd.Series(sales.customer.astype(np.int64)[basket] * len(sales.items) + sales.item)
    line = np.flatnonzero(customer_item_key.isin(customer_item_key[sales.units < 0]))
    basket = basket[line]
    cutoff_days = np.broadcast_to(sales.day.max() if cutoff_day is None else cutoff_day, len(sales))
    columns = {"customer": sales.customer, "time": sales.time, "day": sales.day, "cutoff_day": cutoff_days}
    lines = pd.DataFrame({name: values[basket] for name, values in columns.items()}, line)
    lines = lines.assign(line=line, item=sales.item[line], units=sales.units[line].astype(float))
    # A return applies to the sale with its receipt id if there is one; a guest's must also have its day.
    is_guest = lines["customer"] == ANONYMOUS
    labels = [pd.factorize(texts[basket])[0] for texts in (sales.ids, sales.stores) if texts is not None]
    receipt = lines.groupby(["customer", "item", lines["day"] * is_guest, *labels]).ngroup()
    first_sale_time = lines["time"].where(lines["units"] > 0).groupby(receipt).transform("min")
    has_id = np.isin(sales.origin[basket], [Origin.RECEIPT, Origin.REVERSAL])
    is_own = (lines["units"] < 0) & (first_sale_time <= lines["time"]) & has_id
    is_general = (lines["units"] < 0) & ~is_own & ~is_guest & (sales.origin[basket] != Origin.REVERSAL)
    for is_return, account in ((is_own, receipt), (is_general, lines["customer"])):
        if is_return.any():
            is_relevant = is_return | (lines["units"] > 0)
            with connect_duckdb(lines=lines.assign(account=account)[is_relevant]) as connection:
                net_lines = connection.sql(NET_UNITS_SQL).fetchnumpy()
            lines.loc[net_lines["line"], "units"] = net_lines["units"]
    net_fraction = np.ones(len(sales.item))
    net_fraction[line] = lines["units"].clip(lower=0) / np.where(sales.units[line] > 0, sales.units[line], 1)
    net_fraction[net_fraction < 1e-6] = 0  # the rounding error of fractional quantities
    is_reduced = (net_fraction < 1) & (sales.units > 0)
    result.adjusted["lines cancelled or reduced by a return"] = int(np.count_nonzero(is_reduced))
    names = [name for name in LINE_VALUES if getattr(sales, name) is not None]
    net_values = {name: (getattr(sales, name) * net_fraction).astype(np.float32) for name in names}
    result.sales = replace(sales, **net_values)


def _map_items_to_categories[B: ReceiptTable](result: SalesRulesResult[B]) -> None:
    sales = result.sales
    if sales.items.str.contains(PRODUCT_SEPARATOR, regex=False).any():
        category_index, categories = pd.factorize(extract_category_ids(sales.items), sort=True)
        catalogue = pd.DataFrame(index=categories.rename("item"))
        result.sales = replace(sales, catalogue=catalogue, item=category_index.astype(np.int32)[sales.item])


def _merge_in_store_barcodes[B: ReceiptTable](result: SalesRulesResult[B]) -> None:
    """Merge in-store barcodes with equal stems and names into the one that was sold first."""
    sales = result.sales
    is_barcode = sales.items.str.fullmatch(IN_STORE_BARCODE_PATTERN)
    barcodes = sales.catalogue.assign(item_index=np.arange(len(sales.items)))[is_barcode]
    barcodes = barcodes.assign(stem=barcodes.index.str[:-6])
    barcodes = barcodes[barcodes["stem"].duplicated(keep=False)]
    if len(barcodes) and "name" not in barcodes:
        result.notes.append(
            f"{len(barcodes):,} item ids look like in-store barcodes, which hold a price or a weight. "
            "Without a name column each stays an item of its own."
        )
    elif len(barcodes):
        first_sale_time = np.full(len(sales.items), np.iinfo(np.int64).max)
        np.minimum.at(first_sale_time, sales.item, np.repeat(sales.time, sales.sizes))
        barcodes["first_sale_time"] = first_sale_time[barcodes["item_index"]]
        barcodes["name"] = barcodes["name"].str.casefold()
        barcodes = barcodes.dropna(subset="name").sort_values(["first_sale_time", "item"])
        target_index = barcodes.groupby(["stem", "name"])["item_index"].transform("first")
        if (is_merged := target_index != barcodes["item_index"]).any():
            index_map = np.arange(len(sales.items), dtype=np.int32)
            index_map[barcodes["item_index"]] = target_index
            result.adjusted["in-store barcodes merged"] = int(is_merged.sum())
            targets = barcodes.assign(target=sales.items[target_index])
            # A new barcode is recognised by its stem only if a single item has that stem.
            stems = sales.items[is_barcode][np.unique(index_map[is_barcode], return_index=True)[1]].str[:-6]
            by_stem = targets[targets["stem"].isin(stems.drop_duplicates(keep=False))].set_index("stem")
            by_barcode = targets[is_merged & ~targets["stem"].isin(by_stem.index)]
            result.barcodes = by_stem["target"].to_dict() | by_barcode["target"].to_dict()
            result.sales = replace(sales, item=index_map[sales.item])
