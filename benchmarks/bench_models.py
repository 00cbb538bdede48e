"""The models without baselines: sweeps, single-cart latency, and whole runs on the larger catalogues."""

import json
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import basketlab as bl
from basketlab import progress
from basketlab.data.baskets import Baskets
from basketlab.model_selection.comparison import list_default_families
from harness import BASKETLAB, Measurement, Result, measure_call, measure_command

THESIS_SPECS = ("pop", "history", "cos", "cp", "bn", "rw", "bsrw", "user")
LATENCY_SAMPLE_SIZE = 2000


def measure_python_calls() -> Iterator[Result]:
    train, test = bl.split.last_basket(bl.datasets.tafeng())
    specs = [f"user:k={k}" for k in (3, 5, 10, 20, 50, 100, 500, 1000)]
    yield Result("sweep 8 values of k", "Ta-Feng", measure_call(partial(bl.sweep, specs, train, test)))
    for level, data in (("category", "Ta-Feng"), ("product", "Ta-Feng products")):
        split = bl.split.last_basket(bl.datasets.tafeng(level))
        p99 = {spec: measure_latency(bl.model(spec).fit(split.train), split.test) for spec in THESIS_SPECS}
        slowest_spec = max(p99, key=lambda spec: p99[spec].seconds)
        median_seconds = np.median([latency.seconds for latency in p99.values()])
        note = f"`{slowest_spec}` is the slowest; the median model takes {1000 * median_seconds:.2f} ms"
        yield Result("one cart, any thesis model, p99", data, p99[slowest_spec], note=note)
    ranker = bl.model("ranker").fit(train)
    yield Result("evaluate `ranker`, all metrics", "Ta-Feng", measure_evaluation(ranker, test))
    yield Result("one cart, `ranker`, p99", "Ta-Feng", measure_latency(ranker, test))


def measure_commands() -> Iterator[Result]:
    for spec in list_default_families():
        yield _run_evaluate(spec, "Ta-Feng products", "tafeng", "--level", "product", "--split", "last")
    bl.datasets.completejourney()  # excludes the download from the timing
    yield _run_evaluate("bsrw", "Complete Journey", "completejourney")


def measure_evaluation(model: bl.Model, test: Baskets) -> Measurement:
    """Time one evaluation of `model` on `test`, after a warm-up on 100 baskets."""
    bl.evaluate(model, test.select(slice(100)))
    return measure_call(partial(bl.evaluate, model, test), 1, warm_up=False)


def measure_latency(model: bl.Model, test: Baskets) -> Measurement:
    """Return the 99th percentile of the time of `model.recommend`, over the first baskets of `test`."""
    customers = test.get_customer_ids().tolist()
    durations = []
    with progress.suppress_output():
        for basket in range(LATENCY_SAMPLE_SIZE + 1):  # the first call is a warm-up
            cart = test.items[test.item[test.indptr[basket] : test.indptr[basket + 1]]].tolist()
            start_time = time.perf_counter()
            model.recommend(customers[basket], cart)
            durations.append(time.perf_counter() - start_time)
    return Measurement(float(np.quantile(durations[1:], 0.99)))


def _run_evaluate(spec: str, data: str, *arguments: str) -> Result:
    run = measure_command(BASKETLAB, "evaluate", *arguments, "--model", spec, "--format", "json")
    note = f"wHR(loo) {json.loads(run.output)[0]['whr_loo']:.2f}"
    return Result(f"evaluate `{spec}`", data, run, note=note, interface="command line")


BENCHMARKS = (measure_python_calls, measure_commands)
