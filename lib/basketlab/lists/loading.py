"""Input dispatch: the core converts tidy DataFrames and ISO 8601 times, and the reader everything else."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype, is_datetime64_any_dtype

from basketlab import extensions
from basketlab.data.dates import parse_timestamp
from basketlab.errors import InputError
from basketlab.lists.log import ASSIGNMENTS, EVENT_TYPES, REQUIRED_COLUMNS, Log, normalize_recommender_name

type Time = str | pd.Timestamp
type ColumnMapping = str | Mapping[str, str] | None

_COLUMNS = (*REQUIRED_COLUMNS, "assignment", "parallel_list", "observed_until")
_VALID_YEARS = range(1950, 2200)  # the reader rejects other years
_CORRUPT_ID_PATTERN = "\\.0$|[eE]\\+\\d+$|\ufeff"  # a floating-point number, or a byte order mark


def load_log(
    source: Any, columns: ColumnMapping = None, date_format: str | None = None, encoding: str | None = None
) -> Log:
    """Return the log in `source`. `columns`, `date_format` and `encoding` are options of the reader."""
    if columns or date_format or encoding or not is_tidy(source):
        return extensions.read_log(source, columns, date_format, encoding)
    return replace(Log.from_frame(source), columns={name: name for name in _COLUMNS if name in source})


def parse_end(end: Time, date_format: str | None) -> pd.Timestamp:
    """Return the parameter `end` as a timestamp. `date_format` applies if it is a string."""
    if re.match(r"\d{4}-\d\d-\d\d", str(end)) and not (date_format and isinstance(end, str)):
        with suppress(InputError):
            if (timestamp := parse_timestamp("end", end)).year in _VALID_YEARS:
                return timestamp
    return extensions.parse_time(str(end), "`end`", date_format, utc=True)


def is_tidy(source: Any) -> bool:
    """Return whether `source` is a DataFrame in which the reader would neither change nor reject anything."""
    if not isinstance(source, pd.DataFrame) or not source.columns.is_unique or any(source.index.names):
        return False
    if not set(REQUIRED_COLUMNS) <= set(source) <= {*_COLUMNS, "observed"}:  # a replay adds `observed`
        return False
    return all(_is_tidy_column(name, source[name]) for name in _COLUMNS if name in source)


def _is_tidy_column(name: str, column: pd.Series) -> bool:
    is_nullable = name in ("recommender", "parallel_list", "observed_until")
    if column.hasnans and not is_nullable:
        return False
    if name in ("time", "observed_until"):
        if not is_datetime64_any_dtype(column):
            return False
        return all(time.year in _VALID_YEARS for time in (column.min(), column.max()) if pd.notna(time))
    if column.dtype == object and infer_dtype(column) != "string":  # `column` may hold unhashable values
        return False
    values = column.drop_duplicates().dropna().to_numpy(object)
    if infer_dtype(values) not in ("string", "integer", "empty"):
        return False
    labels = pd.Index(values).astype("str")
    if name in ("state", "assignment"):
        return bool(labels.isin(EVENT_TYPES if name == "state" else ASSIGNMENTS).all())
    if name == "recommender" and not labels.map(normalize_recommender_name).is_unique:
        return False
    is_normalized = labels.str.strip().str.normalize("NFC") == labels
    is_valid = ~labels.str.contains(_CORRUPT_ID_PATTERN) & ((labels != "") | is_nullable)
    return bool((is_normalized & is_valid).all())
