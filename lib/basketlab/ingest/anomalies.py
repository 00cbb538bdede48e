"""Patterns in the rows that suggest another meaning: totals as prices, and rows that were pasted twice."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array

type RowHasher = Callable[[Array], Array]  # the indices of rows -> their hashes

SAMPLE_ROWS = 2_000_000
SAMPLE_ITEMS = 500
MIN_REPEATED_ROWS = 3
MIN_TOTAL_ELASTICITY = 0.25  # of price to quantity: 0 for a unit price, 1 for a total without a discount


def classify_prices(item: Array, units: Array, price: Array) -> str:
    """Return whether `price` is per "unit", per "line" or "unclear", by items sold in several quantities."""
    is_valid = (units > 0) & (price > 0)
    has_several = np.zeros(item.max(initial=0) + 2, bool)
    has_several[item[is_valid & (units != 1)]] = True
    has_several &= np.cumsum(has_several) % (1 + has_several.sum() // SAMPLE_ITEMS) == 0
    is_valid &= has_several[item]
    rows = pd.DataFrame({"item": item[is_valid], "units": units[is_valid], "price": price[is_valid]})
    medians = np.log(rows.groupby(["item", "units"])["price"].median().reset_index("units"))
    changes = (medians - medians.groupby("item").transform("first")).query("units > 0")
    elasticity = (changes["price"] / changes["units"]).groupby("item").median()
    if (elasticity > MIN_TOTAL_ELASTICITY).sum() <= len(elasticity) / 2:
        return "unit"
    return "line" if elasticity.between(0.85, 1.15).sum() > len(elasticity) / 2 else "unclear"


def find_repeated_rows(receipt: Array, has_id: Array, columns: Sequence[Array], has_seam: bool) -> Array:
    """Return the indices of the rows that repeat whole receipts. `columns` are per row, the item first.

    Two different rows are enough only if they are half the table or it `has_seam`, a
    repeated header. `has_id` is per receipt.
    """

    def hash_rows(rows: Array) -> Array:
        frame = pd.DataFrame(dict(enumerate(values[rows] for values in (receipt, *columns))))
        return pd.util.hash_pandas_object(frame, index=False).to_numpy()

    for find_copies in (_find_recurring_runs, _find_doubled_receipts) if len(receipt) > 3 else ():
        copies = find_copies(receipt, has_id, columns[0], hash_rows)
        distinct_count = len(np.unique(hash_rows(copies))) if len(copies) else 0
        if distinct_count >= (2 if has_seam or 2 * distinct_count == len(receipt) else MIN_REPEATED_ROWS):
            return copies
    return receipt[:0]


def _find_recurring_runs(receipt: Array, has_id: Array, item: Array, hash_rows: RowHasher) -> Array:
    """Return the rows of receipts that recur unchanged in a table that is grouped by receipt."""
    starts = np.flatnonzero(np.append(True, receipt[1:] != receipt[:-1]))
    sizes, run_receipts = np.diff(starts, append=len(receipt)), receipt[starts]
    is_split = np.bincount(run_receipts)[run_receipts] > 1
    first_item = np.empty(len(has_id), item.dtype)
    first_item[run_receipts] = item[starts]
    if not is_split.any() or (first_item[run_receipts] != item[starts]).mean() > 0.1:  # not grouped
        return starts[:0]
    hashes = hash_rows(np.flatnonzero(np.repeat(is_split, sizes)))
    offsets = np.cumsum(sizes[is_split]) - sizes[is_split]
    runs = pd.DataFrame({"receipt": run_receipts[is_split], "hash": np.add.reduceat(hashes, offsets)})
    is_copy = np.zeros(len(starts), bool)
    is_unchanged = runs.groupby("receipt")["hash"].transform("nunique") == 1
    is_copy[is_split] = is_unchanged & runs.duplicated("receipt")
    # A copy may be a second visit, unless it has an id and several rows, or adjoins another copy.
    adjoins_copy = np.append(is_copy[1:], False) | np.append(False, is_copy[:-1])
    is_copy &= adjoins_copy | (has_id[run_receipts] & (sizes > 1))
    is_evident = has_id[run_receipts[is_copy]].any() or np.convolve(is_copy, np.ones(3)).max() >= 3
    return np.flatnonzero(np.repeat(is_copy & is_evident, sizes))


def _find_doubled_receipts(receipt: Array, has_id: Array, item: Array, hash_rows: RowHasher) -> Array:
    """Return half the rows of the receipts that have each row twice, if others rarely repeat a row."""
    parity = np.zeros(len(has_id), item.dtype)
    np.bitwise_xor.at(parity, receipt, item + 1)
    rows = np.flatnonzero((parity == 0)[receipt])
    hashes = pd.Series(hash_rows(rows))
    counts = hashes.map(hashes.value_counts())
    is_doubled = (counts % 2 == 0).groupby(receipt[rows]).transform("all")
    copies = rows[is_doubled & (hashes.groupby(hashes).cumcount() >= counts // 2)]
    if len(copies) == len(np.unique(receipt[copies])):  # a till may write two units as two rows
        return copies[:0]
    others = np.flatnonzero(~np.isin(receipt[:SAMPLE_ROWS], receipt[copies]))
    duplicate_rate = pd.Index(hash_rows(others)).duplicated().sum() / max(1, len(others))
    return copies if duplicate_rate * (len(receipt) - 2 * len(copies)) <= len(copies) / 10 else copies[:0]
