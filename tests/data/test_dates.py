"""The parser of date parameters."""

from datetime import date, datetime

import numpy as np
import pytest

import basketlab as bl
from basketlab.data.dates import parse_day


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1970-01-01", 0),
        ("1969-12-31 23:00", -1),
        ("1970-02-01", 31),
        ("1971-01-01 23:59", 365),
        ("1970-01-02T23:30-08:00", 1),  # the local day; in UTC it is day 2
        (date(1970, 1, 3), 2),
        (datetime(1970, 1, 3, 18), 2),
        (np.datetime64("1970-01-03"), 2),
    ],
)
def test_parse_day_returns_days_since_epoch(value, expected):
    assert parse_day("cut", value) == expected


@pytest.mark.parametrize("value", ["03/04/2024", "2024-02-30", "soon", "", None, 17])
def test_parse_day_error_names_parameter_and_value(value):
    with pytest.raises(bl.InputError, match=f"`cut`={value!r} is not a date; expected ISO 8601"):
        parse_day("cut", value)
