"""Time units, and the parser of date parameters."""

import pandas as pd

from basketlab.errors import InputError

SECONDS_PER_DAY = 86_400
DAYS_PER_WEEK = 7


def parse_timestamp(name: str, value: object) -> pd.Timestamp:
    """Return the ISO 8601 date or time `value` of the parameter `name` as a timestamp."""
    timestamp = pd.to_datetime(str(value), format="ISO8601", errors="coerce")
    if pd.isna(timestamp):
        raise InputError(f"`{name}`={value!r} is not a date; expected ISO 8601, such as 2024-03-31.")
    return timestamp


def parse_day(name: str, value: object) -> int:
    """Return the date `value` of the parameter `name` in days since 1970."""
    return (parse_timestamp(name, value).date() - pd.Timestamp(0).date()).days
