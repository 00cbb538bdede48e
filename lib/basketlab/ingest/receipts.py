"""Grouping rows into receipts, and each row's outcome. In the SQL, an id is its code, and -1 is blank."""

from datetime import date, timedelta
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.dates import SECONDS_PER_DAY
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.overlap import RECEIPT_GAP_SECONDS
from basketlab.ingest.statuses import Meaning, Rows

NO_TIME = np.iinfo(np.int64).min


class RowKind(IntEnum):
    """Rows of different kinds never share a receipt."""

    SALE = 0
    RETURN = 1
    REVERSAL = 2  # a return that applies only to the sale with its receipt id


# A row's outcome is the first of these whose condition holds. The dict key is its reason in `set_aside`.
OUTCOMES = {
    "not a sale": f"meaning = {Meaning.NEITHER}",
    "no item": "item < 0",
    "no time": f"time = {NO_TIME}",
    "dated after tomorrow": "time >= $day_after_tomorrow",
    "stock correction": "$corrections AND revenue = 0 AND owner < 0 AND ($has_customers OR NOT is_paid)",
    "no customer and no basket id": "owner < 0 AND id < 0",
    "not a product": "is_fee",
    # The rows below stay on their receipts, since they can change a sale, also one of another file.
    "cancelled": f"meaning >= {Meaning.REFUNDED}",
    "discount": "units = 0 AND revenue < 0",
    "quantity of 0": "units = 0",
    "return": "units < 0",
    "sale": "true",
}
REASONS = [*OUTCOMES, "repeated in the file", "stray date"]  # the last two are assigned after the SQL
FEE, CANCELLED, RETURN, SALE = map(REASONS.index, ("not a product", "cancelled", "return", "sale"))
REPEATED, STRAY = SALE + 1, SALE + 2

_KEYS = "file, store, till, id, customer, time, utc_offset, kind"
_DEFAULTS = dict.fromkeys(("store", "till", "id", "customer", "meaning"), "-1")
_DEFAULTS |= {"file": "0", "utc_offset": "0", "revenue": "NULL::FLOAT"}

# A receipt id is unique only within its file, store and till, and until a gap of hours: each such span is
# one `use` of it. Its rows fill each other's blank customers; with two customers it is two receipts. Without
# an id, a receipt is one customer's rows at one time.
_GROUPS_SQL = f"""
CREATE TABLE groups AS
WITH distinct_keys AS (
    SELECT *{{defaults}} FROM (SELECT {{keys}}, bool_or(revenue <> 0) AS is_paid FROM rows GROUP BY ALL)
), gaps AS (
    SELECT *, time - utc_offset - $gap >= lag(time - utc_offset) OVER (
        PARTITION BY file, store, till, id ORDER BY time) AS follows_gap
    FROM distinct_keys WHERE id >= 0 AND time > {NO_TIME}
), uses AS (
    SELECT *, count(*) FILTER (follows_gap) OVER (PARTITION BY file, store, till, id ORDER BY time) AS use
    FROM gaps
), filled AS (
    SELECT {_KEYS}, use,
           CASE WHEN customer < 0 AND min(nullif(customer, -1)) OVER receipt = max(customer) OVER receipt
                THEN max(customer) OVER receipt ELSE customer END AS owner,
           bool_or(is_paid) OVER receipt AS is_paid
    FROM uses WINDOW receipt AS (PARTITION BY file, store, till, id, use)
)
SELECT *, min(time) OVER (PARTITION BY file, store, till, id, use, owner, kind) AS start FROM filled
UNION ALL BY NAME
SELECT {_KEYS}, 0 AS use, customer AS owner, is_paid, time AS start
FROM distinct_keys WHERE id < 0 OR time = {NO_TIME};
"""
_NUMBERING_SQL = """
CREATE TABLE numbered AS
SELECT *, dense_rank() OVER (ORDER BY start, owner, id, store, till, file, kind)::INTEGER - 1 AS receipt
FROM groups;
DROP TABLE groups
"""
_CASES = " ".join(f"WHEN {condition} THEN {index}" for index, condition in enumerate(OUTCOMES.values()))
_OUTCOMES_SQL = f"""
SELECT row, receipt, (CASE {_CASES} END)::TINYINT
FROM rows JOIN (SELECT {{keys}}, receipt, owner, is_paid FROM numbered) USING ({{keys}})
"""
_RECEIPTS_SQL = "SELECT DISTINCT receipt, file, store, till, id, owner, start, use, kind FROM numbered"

# An item's most frequent name or category, or a customer's first age or region.
_ATTRIBUTES_SQL = """
SELECT owner, arg_min(value, (if($by_count, -row_count, 0), first_time, value)) AS value
FROM (SELECT owner, value, count(*) AS row_count, min(time) AS first_time
      FROM attributes WHERE is_sale AND value >= 0 GROUP BY ALL)
WHERE owner >= 0 GROUP BY owner
"""


def group_rows(
    connection: Any, rows: Rows, options: ReadOptions, dated: bool
) -> tuple[Array, Array, pd.DataFrame]:
    """Return each of `rows`' receipt and index in REASONS, and the receipts by time, customer and id."""
    row_count = len(rows["item"])
    connection.register("input", pd.DataFrame(rows | {"row": np.arange(row_count, dtype="i4")}, copy=False))
    defaults = "".join(f", {value} AS {name}" for name, value in _DEFAULTS.items() if name not in rows)
    connection.execute(f"CREATE VIEW rows AS SELECT *{defaults} FROM input")
    gap = (RECEIPT_GAP_SECONDS if options.is_enabled("receipts") else 2 * SECONDS_PER_DAY) if dated else 1
    keys = ", ".join(key for key in _KEYS.split(", ") if key in rows)  # constant keys would only cost time
    connection.execute(_GROUPS_SQL.format(keys=keys, defaults=defaults), {"gap": gap})
    connection.execute(_NUMBERING_SQL)
    day_after_tomorrow = (date.today() + timedelta(2) - date(1970, 1, 1)).days * SECONDS_PER_DAY
    parameters = {
        "day_after_tomorrow": day_after_tomorrow if dated and options.is_enabled("future") else -1 - NO_TIME,
        "corrections": options.is_enabled("stock-corrections"),
        "has_customers": "customer" in rows,
    }
    receipt, outcome = np.empty(row_count, np.int32), np.full(row_count, -1, np.int8)
    for batch in connection.sql(_OUTCOMES_SQL.format(keys=keys), params=parameters).to_arrow_reader():
        row = batch[0].to_numpy()
        receipt[row], outcome[row] = batch[1].to_numpy(), batch[2].to_numpy()
    connection.unregister("input")
    return receipt, outcome, connection.sql(_RECEIPTS_SQL).order("receipt").df()


def choose_attributes(connection: Any, owner_count: int, by_count: bool, **columns: Array) -> Array:
    """Return each owner's value code, or -1. `columns` are those of `attributes` in _ATTRIBUTES_SQL."""
    owner, value = columns["owner"], columns["value"]
    codes = np.full(owner_count + 1, -1, np.int32)  # the last entry is for blank owners
    codes[owner] = value
    if ((codes[owner] == value) | (owner < 0)).all():  # there is nothing to choose from
        return codes[:-1]
    connection.register("attributes", pd.DataFrame(columns, copy=False))
    result = connection.sql(_ATTRIBUTES_SQL, params={"by_count": by_count}).fetchnumpy()
    connection.unregister("attributes")
    codes[:] = -1
    codes[result["owner"]] = result["value"]
    return codes[:-1]
