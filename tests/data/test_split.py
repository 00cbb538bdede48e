"""The calendar split and the last-basket split."""

import pytest

import basketlab as bl
from basket_builders import parse_baskets


@pytest.fixture(scope="module")
def baskets():
    return parse_baskets("A 1 a b c d", "B 2 a", "A 3 a b c d x", "B 4 a b", "C 5 e")


def test_last_basket_drops_unseen_items_and_small_baskets(baskets):
    train, test = bl.split.last_basket(baskets)

    assert list(train.items) == list(test.items) == [*"abcd"]
    assert list(test.get_basket_ids()) == ["A@2024-01-03"]


@pytest.mark.parametrize(("cut", "expected_sizes"), [(None, [4, 1]), ("2024-01-02", [2, 3])])
def test_calendar_splits_after_cut(baskets, cut, expected_sizes):
    assert [len(part) for part in bl.split.calendar(baskets, cut)] == expected_sizes


def test_calendar_rejects_cut_on_last_day(baskets):
    with pytest.raises(bl.InputError, match="out of range"):
        bl.split.calendar(baskets, "2024-01-05")


@pytest.mark.parametrize("split_baskets", [bl.split.calendar, bl.split.last_basket])
def test_split_rejects_data_frame(baskets, split_baskets):
    with pytest.raises(bl.InputError, match="`baskets` is a DataFrame; expected Baskets"):
        split_baskets(baskets.to_frame())
