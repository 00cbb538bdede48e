"""Deduplication across files, for `fit A B` and `update`: a row is a duplicate, a correction or new."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.data.dates import SECONDS_PER_DAY
from basketlab.errors import InputError, format_option, require
from basketlab.ingest.receipt_table import Origin, ReceiptTable
from basketlab.ingest.sales_rules import extract_category_ids
from basketlab.ingest.sql import connect_duckdb

# The minimum time between rows with one receipt id at which they count as separate receipts.
RECEIPT_GAP_SECONDS = 2 * 3600

# Pairs each receipt with its closest match in each earlier file, among those with equal id, store and day.
# A pair is a correction if the receipts share a product, and neither customer nor time indicates a reused id.
# It is complete if the new receipt, with its reversals, lists every product that the old one sold.
RECEIPT_PAIRS_SQL = f"""
WITH receipts AS (
    SELECT receipt, file, source, id, store, if($dated, day, 0) AS day, if($dated, time, 0) AS time, customer,
           list(product ORDER BY product) AS products, list(item) AS items,
           coalesce(list(product) FILTER (units > 0), []) AS sold,
           list(units ORDER BY product) AS units, list(revenue ORDER BY product) AS revenue
    FROM lines WHERE id IS NOT NULL AND units >= 0 GROUP BY ALL
), reversals AS (
    SELECT file, id, list(product) AS products FROM lines WHERE is_reversal GROUP BY ALL
)
SELECT old.receipt AS old, new.receipt AS new, old.file AS old_file, new.file AS new_file, new.id,
       old.customer = new.customer AS same_customer,
       old.time = new.time AS same_time,
       old.source = new.source AS same_source,
       same_customer AND same_time AND old.products = new.products AND old.units = new.units
           AND old.revenue = new.revenue AS is_duplicate,
       (list_has_any(old.products, new.products || new.items) OR list_has_any(old.items, new.products))
           AND (abs(old.time - new.time) < {RECEIPT_GAP_SECONDS} OR (same_customer AND old.customer >= 0))
           AND (same_customer OR old.customer < 0 OR old.products = new.products
                OR (same_time AND old.time % {SECONDS_PER_DAY} > 0)) AS is_correction,
       list_has_all(new.products || new.items || coalesce(reversals.products, []), old.sold)
           OR list_has_all(new.products, old.items) AS is_complete,
       same_customer AND abs(old.time - new.time) < {RECEIPT_GAP_SECONDS}
           AND (same_source OR old.customer >= 0) AS is_continuation
FROM receipts old JOIN receipts new ON old.id = new.id AND old.day = new.day AND old.file < new.file
LEFT JOIN reversals ON reversals.file = new.file AND reversals.id = new.id
WHERE old.store IS NULL OR new.store IS NULL OR old.store = new.store
QUALIFY 1 = row_number() OVER (
    PARTITION BY new.receipt, old.file ORDER BY is_duplicate DESC, is_correction DESC,
                                                same_customer DESC, abs(old.time - new.time), old.receipt)
ORDER BY 1, 2
"""

# Matches returns, and lines without a receipt id, on customer, product and time. If a file has only the day
# or the category, an item's lines are aggregated by day first.
PURCHASE_MATCHES_SQL = f"""
WITH timed AS (
    SELECT *, min(time) OVER visit AS first_time,
           max(time) OVER visit % {SECONDS_PER_DAY} > 0 AND $dated AS has_clock
    FROM lines WHERE receipt NOT IN (SELECT unnest($resolved)) OR units < 0
    WINDOW visit AS (PARTITION BY file, customer, day, units < 0)
), keyed AS (
    SELECT *, bool_or(is_day) OVER customer_day
              OR bool_or(has_clock) OVER customer_day <> bool_and(has_clock) OVER customer_day AS by_day
    FROM timed WINDOW customer_day AS (PARTITION BY customer, day, units < 0)
), purchases AS (
    SELECT (customer, day, item, if(by_day, 0, product), if(by_day, 0, time), units < 0,
            if(units < 0, id, NULL)) AS purchase,
           file, list(line) AS lines, (round(sum(units), 4), if(by_day, min(first_time), 0)) AS version,
           bool_or(id IS NULL OR units < 0) AS lacks_id, bool_and(has_clock) AND NOT by_day AS is_timed
    FROM keyed WHERE customer >= 0 OR units < 0 GROUP BY purchase, file, by_day
)
SELECT file, lines, is_timed, min(file) OVER matches AS first_file,
       file > min(file) OVER (PARTITION BY purchase, version) AS is_duplicate,
       version <> arg_max(version, file) OVER matches AS is_outdated
FROM purchases WINDOW matches AS (PARTITION BY purchase)
QUALIFY count(*) OVER matches > 1 AND bool_or(lacks_id) OVER matches
ORDER BY file, lines
"""

_OVERLAP_EFFECTS = {
    "merge": "to replace only the lines that it lists",
    "replace": "if it replaces the earlier one in full",
    "add": "if these are further sales",
}


class InputFile(NamedTuple):
    """One input table: its `name` in messages, and the index of its `source`."""

    name: str
    source: int  # the sheets of one workbook or archive have the same source index


def reconcile_files[B: ReceiptTable](
    receipts: B, file_index: Array, files: Sequence[InputFile], overlap: str | None
) -> tuple[B, dict[str, int]]:
    """Return `receipts` without duplicates or corrected versions, and the counts of what was dropped.

    `file_index` maps each receipt to `files`. `overlap` resolves ambiguous matches; if None, they raise.
    """
    receipts = _backdate_cancellations(receipts, file_index)
    may_overlap = _find_shared_days(receipts, file_index)
    if not may_overlap.any():
        return receipts.regroup_lines() if (np.diff(receipts.time) < 0).any() else receipts, {}
    with connect_duckdb(lines=_build_line_table(receipts, may_overlap, file_index, files)) as connection:
        pairs = connection.sql(RECEIPT_PAIRS_SQL, params={"dated": receipts.dated}).df()
        replaced, unresolved = _resolve_pairs(pairs, files, overlap)
        parameters = {"dated": receipts.dated, "resolved": [*replaced["old"], *replaced["new"]]}
        purchases = connection.sql(PURCHASE_MATCHES_SQL, params=parameters).df()
    is_outdated = purchases["is_outdated"] & (overlap != "add")
    if overlap is None and len(ambiguous := purchases[is_outdated & ~purchases["is_timed"]]):
        earlier, lines = ambiguous.iloc[0][["file", "lines"]]
        later = purchases["file"][purchases["file"] > earlier].min()
        item = extract_category_ids(receipts.items)[receipts.item[lines[0]]]
        subject = f"a customer's purchase of {item!r} on one day"
        raise _build_question(files[earlier], files[later], subject, ["replace", "add"])
    targets, line_mask = np.arange(len(receipts)), ~np.isin(receipts.line_basket, replaced["old"].unique())
    is_merged = unresolved["is_correction"] & (overlap == "merge")
    for old, new in unresolved.loc[unresolved["is_continuation"] | is_merged, ["old", "new"]].to_numpy():
        targets[new] = targets[old]
    for old, new in unresolved.loc[is_merged, ["old", "new"]].to_numpy():
        old_lines, new_lines = (slice(*receipts.indptr[index : index + 2]) for index in (old, new))
        line_mask[old_lines] &= ~np.isin(receipts.item[old_lines], receipts.item[new_lines])
    line_mask[purchases["lines"][purchases["is_duplicate"] | is_outdated].explode().to_numpy(int)] = False
    duplicate_count = pairs["old"][pairs["is_duplicate"]].nunique()
    counts = {
        "receipts corrected by a later file": replaced["old"].nunique() - duplicate_count + is_merged.sum(),
        "receipts repeated by a later file": duplicate_count,
        "lines corrected by a later file": (is_outdated & ~purchases["is_duplicate"]).sum(),
        "lines repeated by a later file": purchases["is_duplicate"].sum(),
    }
    nonzero_counts = {change: int(count) for change, count in counts.items() if count}
    return receipts.regroup_lines(targets, line_mask).clear_inactive_profiles(), nonzero_counts


def _resolve_pairs(pairs: pd.DataFrame, files: Sequence[InputFile], overlap: str | None) -> tuple[Any, Any]:
    """Return the `pairs` whose new receipt replaces the old one, and those in which neither is involved."""
    is_correction = pairs["is_correction"] & pairs["is_complete"] & (overlap != "add")
    replaced = pairs[pairs["is_duplicate"] | is_correction | (overlap == "replace")]
    unresolved = pairs[~pairs["old"].isin(replaced["old"]) & ~pairs["new"].isin(replaced["new"])]
    ambiguous = unresolved[~unresolved["same_source"] | unresolved["is_correction"]]
    if overlap is None and len(ambiguous):
        pair = ambiguous.iloc[0]
        choices = ["merge", "replace", "add"] if pair["is_correction"] else ["add", "replace"]
        raise _build_question(files[pair.old_file], files[pair.new_file], f"a receipt, {pair.id!r},", choices)
    return replaced, unresolved


def _build_question(earlier: InputFile, later: InputFile, subject: str, choices: list[str]) -> InputError:
    remedy = ", or ".join(f"{format_option('overlap', name)} {_OVERLAP_EFFECTS[name]}" for name in choices)
    problem = f"{later.name} has {subject} that is also in {earlier.name}, but differs."
    return InputError(f"{problem} Give {remedy}.")


def require_same_ids(role: str, old: pd.Index, new: pd.Index, name: str) -> None:
    """Raise InputError if the `old` ids of `role` and the `new` ones, of file `name`, differ in zero padding.

    A spreadsheet strips leading zeros, after which every id would count as new.
    """
    for ids, other_ids in ((old, new), (new, old)):
        padded = ids[ids.str.match(r"0\d+$")]
        if len(padded):
            stripped = padded.str.replace(r"^0+(\d)", r"\1", regex=True)
            is_intact = _is_member(padded, other_ids)
            is_stripped = ~is_intact & _is_member(stripped, other_ids) & ~_is_member(stripped, ids)
            index = is_stripped.argmax()
            require(
                is_stripped.sum() <= is_intact.sum(),
                f"{name} and the earlier sales spell {role} ids differently: {padded[index]} and "
                f"{stripped[index]}. A spreadsheet drops leading zeros. Export ids as text.",
            )


def _backdate_cancellations[B: ReceiptTable](receipts: B, file_index: Array) -> B:
    """Give each wholly cancelled receipt the time of the sale with its id and customer in an earlier file."""
    has_several_files = len(receipts) and file_index.min() < file_index.max()
    if receipts.ids is None or not has_several_files or receipts.units.all():
        return receipts
    is_cancelled = ~np.logical_or.reduceat(receipts.units != 0, receipts.indptr[:-1])
    is_candidate = np.isin(receipts.customer, receipts.customer[is_cancelled]) & (receipts.customer >= 0)
    index = np.flatnonzero(is_candidate & (receipts.origin == Origin.RECEIPT))
    keys = {"id": receipts.ids[index], "customer": receipts.customer[index]}
    table = pd.DataFrame(keys | {"index": index, "file": file_index[index], "time": receipts.time[index]})
    pairs = table[is_cancelled[index]].merge(table[~is_cancelled[index]], on=[*keys], suffixes=("", "_sale"))
    sale_times = pairs.query("file_sale < file and time_sale <= time").groupby("index")["time_sale"].max()
    time = receipts.time.copy()
    time[sale_times.index] = sale_times
    return replace(receipts, time=time)


def _find_shared_days(receipts: ReceiptTable, file_index: Array) -> Array:
    """Return a mask of the receipts on days that several files cover, except those with generated ids."""
    day = receipts.day if receipts.dated else np.zeros(len(receipts), np.int64)
    day_steps = np.diff(day)
    if (day_steps >= 0).all() and day_steps[np.diff(file_index) != 0].all():  # the files are consecutive
        return np.zeros(len(receipts), bool)
    file_counts = pd.Series(file_index).groupby(day).nunique()
    return np.isin(day, file_counts.index[file_counts > 1]) & (receipts.origin != Origin.GENERATED_ID)


def _build_line_table(
    receipts: ReceiptTable, mask: Array, file_index: Array, files: Sequence[InputFile]
) -> pd.DataFrame:
    line = np.flatnonzero(np.repeat(mask, receipts.sizes))
    basket = receipts.line_basket[line]
    product, origin = receipts.item[line], receipts.origin[basket]
    # A line that has only a category uses the category id as its product.
    categories = extract_category_ids(receipts.items)
    all_ids = receipts.items.append(categories.unique().difference(receipts.items))

    def take_labels(labels: pd.Index | None) -> Any:
        return pd.array([None] * len(line), dtype="str") if labels is None else labels.array.take(basket)

    columns = {
        "line": line,
        "receipt": basket,
        "file": file_index[basket],
        "source": np.array([source for _, source in files])[file_index[basket]],
        "id": pd.Series(take_labels(receipts.ids)).where(np.isin(origin, [Origin.RECEIPT, Origin.REVERSAL])),
        "is_reversal": origin == Origin.REVERSAL,
        "store": take_labels(receipts.stores),
        "is_day": origin == Origin.DAY,
        "customer": receipts.customer[basket],
        "day": receipts.day[basket],
        "time": receipts.time[basket],
        "product": product,
        "item": all_ids.get_indexer(categories)[product],
        "units": receipts.units[line].astype(float),
        "revenue": 0.0 if receipts.revenue is None else np.nan_to_num(receipts.revenue[line]),
    }
    return pd.DataFrame(columns)


def count_shared_lines(first: Baskets, second: Baskets) -> int:
    """Return the number of lines of `second` that have the customer, time and item of a line of `first`."""

    def build_keys(baskets: Baskets) -> pd.MultiIndex:
        basket = baskets.line_basket
        customer = baskets.get_customer_ids().fillna("")[basket]
        return pd.MultiIndex.from_arrays([customer, baskets.time[basket], baskets.items[baskets.item]])

    simultaneous = first.select(np.isin(first.time, second.time))
    return int(build_keys(second).isin(build_keys(simultaneous)).sum()) if len(simultaneous) else 0


def _is_member(ids: pd.Index, unique_ids: pd.Index) -> Array:
    """Return `ids.isin(unique_ids)`; on text, `isin` is many times slower."""
    return unique_ids.get_indexer(ids) >= 0
