"""Tasks whose time could be superlinear, each at one input size and at ten times that size."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

import basketlab as bl
from basketlab.data import synthetic
from harness import Result, measure_call

Task = Callable[[], Any]


def measure_growth() -> Iterator[Result]:
    ranker = bl.model("ranker").fit(synthetic.shop(customers=3000, items=10_000))
    yield _compare_sizes("evaluate `ranker` on one basket", "lines", 500, partial(_prepare_basket, ranker))
    yield _compare_sizes("daily evaluation of `cos`", "days", 120, _prepare_daily_evaluation)
    yield _compare_sizes("one item of each of 8 categories", "items", 1000, _prepare_category_cap)


def _compare_sizes(task: str, unit: str, size: int, prepare_task: Callable[[int], Task]) -> Result:
    small_measurement = measure_call(prepare_task(size), 2)
    large_measurement = measure_call(prepare_task(10 * size), 2)
    note = f"{large_measurement.seconds / small_measurement.seconds:.1f} times the time for {size:,}"
    return Result(task, f"synthetic, {10 * size:,} {unit}", large_measurement, note=note)


def _prepare_basket(ranker: bl.Model, line_count: int) -> Task:
    sales = ranker.baskets
    assert len(sales.items) >= line_count
    next_day = pd.Timestamp(sales.time[-1], unit="s") + pd.Timedelta(days=1)
    lines = pd.DataFrame({"customer": sales.customers[0], "time": next_day, "item": sales.items[:line_count]})
    return partial(bl.evaluate, ranker, bl.read(lines))


def _prepare_daily_evaluation(day_count: int) -> Task:
    train, test = bl.split.calendar(synthetic.shop(days=day_count))
    return partial(bl.evaluate, bl.model("cos").fit(train), test, daily=True)


def _prepare_category_cap(item_count: int) -> Task:
    sales = synthetic.shop(customers=3000, items=item_count).to_frame()
    sales["category"] = (pd.factorize(sales["item"])[0] % 8).astype(str)
    return partial(bl.model("history").fit(bl.read(sales)).recommend_many, "all", per_category=1)


BENCHMARKS = (measure_growth,)
