"""The accuracy of six weeks of `update`, against a daily refit and against no update.

Set BASKETLAB_SALES to the path of an export to also measure accuracy on that export.
"""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import basketlab as bl
from basketlab.data.baskets import Baskets
from harness import Result, measure_call

TEST_DAY_COUNT = 42


def measure_updates() -> Iterator[Result]:
    sources = {"Ta-Feng": "tafeng"}
    if path := os.environ.get("BASKETLAB_SALES"):
        sources[os.path.basename(path)] = path
    for data, source in sources.items():
        sales = bl.datasets.load(source)
        train, test = bl.split.calendar(sales, str(np.datetime64(int(sales.day[-1]) - TEST_DAY_COUNT, "D")))
        for spec in ("cos", "ease", "fresh"):
            compute_whr = partial(_compute_whr, bl.model(spec).fit(train), test)
            measurement = measure_call(partial(compute_whr, daily=True), repeats=1, warm_up=False)
            update_whr = measurement.output
            refit_whr = compute_whr(daily=True, relearn_days=1)
            static_whr = compute_whr()
            note = (
                f"wHR(loo) {update_whr:.2f}, which is {update_whr / refit_whr:.1%} of a daily refit's;"
                f" never updated, {static_whr / refit_whr:.1%}"
            )
            yield Result(f"six weeks of `update`, `{spec}`", data, measurement, note=note)


def _compute_whr(model: bl.Model, test: Baskets, **options: Any) -> float:
    return float(bl.evaluate(model, test, metrics=["whr_loo"], **options)["whr_loo"].item())


BENCHMARKS = (measure_updates,)
