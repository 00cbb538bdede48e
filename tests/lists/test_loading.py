"""Tidy DataFrames and ISO 8601 times are converted in the core, with the same results as in the reader."""

import datetime

import pandas as pd
import pytest

from basketlab import InputError, extensions, lists
from basketlab.lists.loading import is_tidy, parse_end


@pytest.fixture
def sample_log(repo_root):
    return pd.read_csv(repo_root / "data" / "sample_log.csv", parse_dates=["time"])


@pytest.mark.parametrize(
    "transform",
    [
        lambda log: log,
        lambda log: log[::-1],
        lambda log: log.assign(user=log["user"].str[1:].astype(int)),
        lambda log: log.assign(time=log["time"].dt.tz_convert("Asia/Tokyo")),
        lambda log: log.assign(recommender=log["recommender"].mask(log["item"] == "i0", "")),
        lambda log: log.assign(parallel_list=log["recommender"], observed=True),
        lambda log: lists.trial(lists.Policy(), users=30).query("user != 'u03'"),
    ],
    ids=["sample", "descending", "integer ids", "time zone", "blank recommender", "replay", "trial"],
)
def test_tidy_frame_matches_reader_without_calling_it(sample_log, transform, monkeypatch):
    log = transform(sample_log)
    expected = lists.benchmark([log], end="2024-04-01", by="recommender,user")
    monkeypatch.setattr(extensions, "read_log", None)
    monkeypatch.setattr(extensions, "parse_time", None)

    actual = lists.benchmark(log, end="2024-04-01", by="recommender,user")

    pd.testing.assert_frame_equal(actual.summary, expected.summary, check_exact=True)
    assert actual.notes == expected.notes


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("user", "", "has no user"),
        ("item", None, "has no item"),
        ("item", "4.00638E+12", "has been rounded"),
        ("state", "eaten", "unknown state"),
        ("recommender", "Popular", "the same as"),
        ("time", pd.Timestamp("1900-01-01", tz="UTC"), "is outside"),
    ],
)
def test_invalid_value_in_frame_is_rejected(sample_log, column, value, message):
    sample_log.loc[3, column] = value

    with pytest.raises(InputError, match=message):
        lists.benchmark(sample_log)


@pytest.mark.parametrize("item", [" i0", "12.0", "cafe\u0301"])
def test_id_that_needs_normalization_is_not_tidy(sample_log, item):
    sample_log.loc[3, "item"] = item

    assert not is_tidy(sample_log)


@pytest.mark.parametrize(
    ("end", "date_format"),
    [
        ("2024-03-01", None),
        ("2024-03-01T02:00+02:00", None),
        (datetime.date(2024, 3, 1), None),
        ("1 March 2024", None),
        ("45352", None),
        ("2024-01-03", "%Y-%d-%m"),
    ],
)
def test_end_accepts_iso_and_reader_formats(end, date_format):
    assert parse_end(end, date_format).value == pd.Timestamp("2024-03-01").value


@pytest.mark.parametrize("end", ["2024", "2024-13-45", "9999-01-01"])
def test_invalid_end_error_names_parameter(end):
    with pytest.raises(InputError, match="`end`"):
        parse_end(end, None)
