"""`Baskets.from_frame` and `Baskets.extend`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from pandas.testing import assert_frame_equal

import basketlab as bl
from basket_builders import list_basket_contents, make_toy_baskets, random_baskets


@pytest.fixture
def lines():
    """Three baskets, unsorted. Customer b has two lines of tea on 2 January."""
    return pd.DataFrame(
        {
            "customer": ["b", "b", "a", "b", "b"],
            "time": ["2024-01-02", "2024-01-02", "2024-01-02", "2024-01-01", "2024-01-02"],
            "item": ["tea", "jam", "tea", "oil", "tea"],
        }
    )


def test_from_frame_sorts_by_time_customer_and_item(lines):
    baskets = bl.Baskets.from_frame(lines)

    assert list(baskets.items) == ["jam", "oil", "tea"]
    assert list(baskets.get_basket_ids()) == ["b@2024-01-01", "a@2024-01-02", "b@2024-01-02"]
    assert list(baskets.indptr) == [0, 1, 2, 4]
    assert list(baskets.item) == [1, 2, 0, 2]


def test_from_frame_defaults_for_absent_columns(lines):
    baskets = bl.Baskets.from_frame(lines)

    assert list(baskets.units) == [1, 1, 1, 2]
    assert (baskets.revenue, baskets.cost, baskets.ids) == (None, None, None)
    assert list(baskets.catalogue) == list(baskets.profiles) == []


def test_from_frame_sums_duplicate_lines(lines):
    lines = lines.assign(quantity=[2, 1, 1, 4, 3], revenue=[5, 2, np.nan, 8, 7.5], cost=[4, 1, 2, 6, 6])

    baskets = bl.Baskets.from_frame(lines)

    assert list_basket_contents(baskets) == [{"oil": 4}, {"tea": 1}, {"jam": 1, "tea": 5}]
    np.testing.assert_array_equal(baskets.revenue, [8, np.nan, 2, 12.5])
    np.testing.assert_array_equal(baskets.cost, [6, 2, 1, 10])


def test_from_frame_separates_baskets_by_id(lines):
    baskets = bl.Baskets.from_frame(lines.assign(basket=[3, 3, 2, 1, 4]))

    assert list(baskets.ids) == ["1", "2", "3", "4"]
    assert list_basket_contents(baskets) == [{"oil": 1}, {"tea": 1}, {"jam": 1, "tea": 1}, {"tea": 1}]


def test_from_frame_sorts_numeric_ids_as_text(lines):
    assert list(bl.Baskets.from_frame(lines.assign(item=[9, 10, 9, 100, 9])).items) == ["10", "100", "9"]


def test_from_frame_takes_first_nonmissing_attribute(lines):
    lines = lines.assign(name=[None, "Jam", "Tea", "Oil", "Chai"], age=[30, 30, 20, 30, 40])

    baskets = bl.Baskets.from_frame(lines)

    assert baskets.catalogue["name"].to_dict() == {"jam": "Jam", "oil": "Oil", "tea": "Tea"}
    assert baskets.profiles["age"].to_dict() == {"a": "20", "b": "30"}


def test_from_frame_equals_read_on_clean_input(sample_path, sample_baskets):
    lines = pd.read_csv(sample_path)
    lines["revenue"] = lines["quantity"] * lines["unit_price"]
    lines["cost"] = lines["quantity"] * lines["unit_cost"]

    assert bl.Baskets.from_frame(lines).fingerprint() == sample_baskets.fingerprint()


@pytest.mark.parametrize("column", ["customer", "time", "item"])
def test_from_frame_rejects_missing_column_or_value(lines, column):
    message = "`lines` needs customer, time and item in every row"
    with pytest.raises(bl.InputError, match=message):
        bl.Baskets.from_frame(lines.drop(columns=column))

    lines.loc[1, column] = None
    with pytest.raises(bl.InputError, match=message):
        bl.Baskets.from_frame(lines)


def test_from_frame_rejects_unknown_level(lines):
    with pytest.raises(bl.InputError, match="Unknown level 'aisle'"):
        bl.Baskets.from_frame(lines, level="aisle")


def test_extend_rejects_data_frame(lines):
    with pytest.raises(bl.InputError, match="`new` is a DataFrame; expected Baskets"):
        make_toy_baskets().extend(lines)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(random_baskets)
def test_extend_with_overlap_equals_full_data(baskets):
    def sort_lines(baskets):
        return baskets.to_frame().sort_values(["basket", "item"], ignore_index=True)

    head = baskets.select(slice(len(baskets) // 2 + 1))
    tail = baskets.select(slice(len(baskets) // 3, None))

    assert_frame_equal(sort_lines(head.extend(tail)), sort_lines(baskets))
    assert_frame_equal(sort_lines(tail.extend(head)), sort_lines(baskets))


def test_from_frame_keeps_local_time_of_timestamp_with_offset(lines):
    baskets = bl.Baskets.from_frame(
        lines.assign(time=["2024-03-01T23:30-08:00"] * 4 + ["2024-03-01T23:30-07:00"])
    )

    assert baskets.summary["last day"] == "2024-03-01"


@pytest.mark.parametrize(
    ("column", "value"),
    [("time", "03/04/2024"), ("time", ""), ("time", 3), ("quantity", float("nan")), ("quantity", -1)],
)
def test_from_frame_rejects_values_that_need_cleaning(lines, column, value):
    with pytest.raises(bl.InputError, match=f"has a {column} that"):
        bl.Baskets.from_frame(lines.assign(**{column: value}))


def test_from_frame_groups_customer_day_like_read():
    times = ["2024-03-01 18:00", "2024-03-01 09:00", "2024-03-02 09:00"]
    lines = pd.DataFrame({"customer": "A", "item": ["tea", "jam", "tea"], "time": times})

    baskets = bl.Baskets.from_frame(lines)

    assert list(baskets.sizes) == [2, 1]
    assert baskets.fingerprint() == bl.read(lines).fingerprint()
