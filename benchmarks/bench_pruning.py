"""The effect on accuracy of each approximation for large data."""

from collections.abc import Iterator
from unittest.mock import patch

import basketlab as bl
from basketlab.data import statistics, synthetic
from basketlab.data.split import Split
from basketlab.models import user_cf
from harness import Measurement, Result, format_duration, measure_call


def measure_item_pruning() -> Iterator[Result]:
    split = bl.split.last_basket(bl.datasets.tafeng())
    for prefix in ("cos:", "bsrw:d=0.1,", "bsrw:d=0.5,", "rw:d=0.1,"):
        exact = _evaluate_spec(prefix[:-1], split)
        yield _compare_with_reference(f"{prefix}neighbours=500", "Ta-Feng", split, "exact", exact)
    split = bl.split.last_basket(bl.datasets.tafeng("product"))
    for spec, setting in (("cos", "neighbours=5000"), ("bsrw", "neighbours=5000"), ("ease", "items=10000")):
        reference = _evaluate_spec(f"{spec}:{setting}", split)
        yield _compare_with_reference(spec, "Ta-Feng products", split, f"with `{setting}`", reference)


def measure_customer_pruning() -> Iterator[Result]:
    train, test = bl.split.last_basket(synthetic.shop(customers=200_000, items=2000))
    split = Split(train, statistics.sample_customers(test, 10_000))
    for spec in ("user", "tifu"):
        with patch.object(user_cf, "MAX_EXACT_CUSTOMERS", len(train.customers)):
            exact = _evaluate_spec(spec, split)
        yield _compare_with_reference(spec, "synthetic, 200,000 customers", split, "exact", exact)


def _evaluate_spec(spec: str, split: Split) -> Measurement:
    return measure_call(lambda: bl.evaluate(bl.model(spec).fit(split.train), split.test), 1, warm_up=False)


def _compare_with_reference(spec: str, data: str, split: Split, label: str, reference: Measurement) -> Result:
    def format_metrics(measurement: Measurement) -> str:
        return "{bhr_pop:.2f} and {whr_loo:.2f}".format_map(measurement.output.iloc[0])

    pruned = _evaluate_spec(spec, split)
    note = (
        f"bHR(pop) and wHR(loo) {format_metrics(pruned)};"
        f" {label} {format_metrics(reference)} in {format_duration(reference.seconds)}"
    )
    return Result(f"`{spec}`, pruned", data, pruned, note=note)


BENCHMARKS = (measure_item_pruning, measure_customer_pruning)
