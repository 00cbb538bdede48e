"""Two splits into training and test baskets. Neither side includes a return made after the cut.

customer A   a1 . . a2 . . . . | . a3          calendar:     test = a3, b3, b4
customer B   . b1 . . . b2 . . | b3 . . b4     last_basket:  test = a3, b4
"""

from dataclasses import replace
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from basketlab.data.arrays import remap_indices
from basketlab.data.baskets import Baskets, require_baskets
from basketlab.data.dates import parse_day
from basketlab.errors import require, require_choice

TRAINING_FRACTION = 0.8
MIN_TEST_BASKET_SIZE = 4


class Split(NamedTuple):
    """Training baskets and test baskets."""

    train: Baskets
    test: Baskets


def calendar(baskets: Baskets, cut: str | date | int | None = None) -> Split:
    """Return `baskets` split after the day `cut`, by default after 80% of the days that have a sale.

    Without dates, `cut` is a sequence number, by default after 80% of the baskets.
    """
    require_baskets("baskets", baskets)
    days = np.unique(baskets.day)
    require(len(days) > 1, "All baskets are from one day, so the test would be empty. Give a longer history.")
    if cut is None:
        steps = days if baskets.dated else baskets.day
        cut_day = min(steps[int(TRAINING_FRACTION * len(steps)) - 1], days[-2])
    elif baskets.dated:
        cut_day = parse_day("cut", cut)
    else:
        is_integer = str(cut).strip().removeprefix("-").isdecimal()
        require(is_integer, f"`cut`={cut!r} is invalid; expected a number of the order column.")
        cut_day = int(str(cut))
    first, last = days[[0, -1]].astype("datetime64[D]") if baskets.dated else days[[0, -1]]
    require(
        days[0] <= cut_day < days[-1], f"`cut`={cut!r} is out of range; expected {first} <= cut < {last}."
    )
    before_returns = baskets.ignore_returns_after(cut_day)
    return Split(baskets.select_until(cut_day), before_returns.select(before_returns.day > cut_day))


def last_basket(baskets: Baskets) -> Split:
    """Return the thesis's split of `baskets`: each returning customer's last basket is the test.

    A test basket keeps only the items seen in training, and needs at least four. `test.unfiltered` has every
    last basket with all its items, for the next-basket metrics.
    """
    require_baskets("baskets", baskets)
    returning = select_returning_customers(_ignore_returns_from_last_visit(baskets))
    require(len(returning), "No customer has two baskets, which the last-basket split needs. Use calendar.")
    indptr, basket_indices = returning.visits
    is_last = np.zeros(len(returning), bool)
    is_last[basket_indices[indptr[1:] - 1]] = True
    train = returning.select(~is_last)
    test = returning.select(is_last, lines=remap_indices(returning.item, returning.items, train.items) >= 0)
    test = test.select(test.sizes >= MIN_TEST_BASKET_SIZE)
    require(len(test), "No last basket has four known items, which this split needs. Use calendar.")
    return Split(train, replace(test, unfiltered=returning.select(is_last)))


def select_returning_customers(baskets: Baskets) -> Baskets:
    """Return the `baskets` of the customers who have more than one."""
    visit_counts = np.append(np.diff(baskets.visits[0]), 0)
    return baskets.select(visit_counts[baskets.customer] > 1)


def split_by_name(baskets: Baskets, name: str, cut: str | date | int | None = None) -> Split:
    """Return the split `name` of `baskets`: "calendar", with an optional `cut`, or "last"."""
    require_choice("split", name, ("calendar", "last"))
    require(name == "calendar" or cut is None, "Only the calendar split takes `cut`.")
    return calendar(baskets, cut) if name == "calendar" else last_basket(baskets)


def _ignore_returns_from_last_visit(baskets: Baskets) -> Baskets:
    before_returns = baskets.ignore_returns_after(int(baskets.day.min(initial=0)) - 1)
    last_day = (
        pd.Series(before_returns.day)
        .groupby(before_returns.customer)
        .max()
        .reindex(range(len(before_returns.customers)))
    )
    return before_returns.ignore_returns_after(last_day.fillna(0).to_numpy(np.int64) - 1)
