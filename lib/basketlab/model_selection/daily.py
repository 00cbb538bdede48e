"""The score-then-update loop of the daily evaluation and the replay."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from math import ceil

import numpy as np

from basketlab import progress
from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.models.base import RELEARN_DAYS, Model, is_built_in, is_fitted
from basketlab.models.interactions import InteractionMatrices
from basketlab.shop.update import apply_update

# An update's time is linear in all sales so far, so daily updates are quadratic in the days. A longer test
# gets a bounded number of updates instead.
MAX_DAILY_TEST_DAYS = 60
_LONG_TEST_UPDATE_COUNT = 30
_UNDATED_UPDATE_COUNT = 20


def iter_daily_periods(
    models: list[Model],
    sales: Baskets,
    label: str,
    relearn_days: int = RELEARN_DAYS,
    timers: Sequence[Callable[[], AbstractContextManager[None]]] = (),
    ranking_only: bool = False,
) -> Iterator[tuple[int, int]]:
    """Yield the basket range (start, stop) of each day of `sales`, then update `models` in place with it.

    label: the text of the progress bar.
    relearn_days: the interval at which the models relearn, in days.
    timers: for each model, a context manager to run its updates in.
    ranking_only: see InteractionMatrices.
    """
    for model in models:
        model.fit_state = model.fit_state._replace(relearn_days=relearn_days)
    for start, stop in progress.track_progress(list(pairwise(compute_period_boundaries(sales))), label):
        yield start, stop
        if stop < len(sales):
            with progress.suppress_output():
                _update_models(models, sales.select(slice(start, stop)), timers, ranking_only)


def compute_period_boundaries(sales: Baskets) -> Array:
    """Return the index of the first basket of each period between updates, and the length of `sales`."""
    if sales.dated:
        days = np.unique(sales.day)
        if len(days) > MAX_DAILY_TEST_DAYS:
            days = days[:: ceil(len(days) / _LONG_TEST_UPDATE_COUNT)]
    else:
        days = np.unique(sales.day[:: len(sales) // _UNDATED_UPDATE_COUNT + 1])
    return np.append(np.searchsorted(sales.day, days), len(sales))


def describe_updates(test: Baskets) -> list[str]:
    """Return a note if `test` is too long for one update a day."""
    if not test.dated or len(np.unique(test.day)) <= MAX_DAILY_TEST_DAYS:
        return []
    return [f"The test is long, so it had {len(compute_period_boundaries(test)) - 2} updates, not one a day."]


def _update_models(
    models: list[Model],
    new: Baskets,
    timers: Sequence[Callable[[], AbstractContextManager[None]]],
    ranking_only: bool,
) -> None:
    """Update `models` with `new`. Built-in models with the same training data share the extended matrices."""
    train = models[0].baskets
    can_share = [is_built_in(model) and is_fitted(model, train) for model in models]
    matrices = InteractionMatrices(train.extend(new), ranking_only) if any(can_share) else None
    for index, model in enumerate(models):
        with timers[index]() if timers else nullcontext():
            if matrices and can_share[index]:
                apply_update(model, matrices)
            else:
                model.update(new)
