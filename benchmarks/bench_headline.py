"""The table of docs/performance.md: a selection from the other areas that takes a few minutes."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import basketlab as bl
from basketlab.data import synthetic
from basketlab.models.interactions import InteractionMatrices
from harness import BASKETLAB, Result, measure_call, measure_command

# The imports are lazy, so that a process's memory includes only the libraries that its benchmark uses.
lazy import bench_app
lazy import bench_commands
lazy import bench_ingest
lazy import bench_libraries
lazy import bench_lists
lazy import bench_models
lazy import bench_shop


def measure_ingest() -> Iterator[Result]:
    yield from bench_ingest.measure_csv()


def measure_similarity_models() -> Iterator[Result]:
    yield from bench_libraries.measure_evaluation(("cos", "bsrw", "ease"), ("SciPy",))
    train = bl.split.last_basket(bl.datasets.tafeng("product")).train
    yield bench_libraries.measure_knn("item", "Ta-Feng products", InteractionMatrices(train).shares, 200)


def measure_ranker() -> Iterator[Result]:
    """Measure one fitted ranker on every task, and `cos` as a latency baseline."""
    sales = bl.datasets.tafeng()
    train, test = bl.split.calendar(sales)
    data = "Ta-Feng, calendar split"
    bl.model("ranker").fit(synthetic.shop())  # compiles the kernels
    fit = measure_call(partial(bl.model("ranker").fit, train), 1, warm_up=False)
    ranker = fit.output
    yield Result("fit `ranker`", data, fit)
    yield Result("evaluate `ranker`, all metrics", data, bench_models.measure_evaluation(ranker, test))
    for model in (bl.model("cos").fit(train), ranker):
        yield Result(f"one cart, `{model.spec}`, p99", data, bench_models.measure_latency(model, test))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.npz")
        ranker.save(path)
        query = "--customer", train.customers[0], "--cart", ",".join(train.items[:3])
        run = measure_command(BASKETLAB, "recommend", path, *query, repeats=3)
    yield Result("`recommend`, one cart, saved `ranker`", data, run, interface="command line")
    next_day = sales.select(sales.day == test.day[0])
    update = measure_call(partial(ranker.update, next_day), 1, warm_up=False)
    yield Result("`update` of `ranker` with one day of sales", data, update)


def measure_shop() -> Iterator[Result]:
    sales = bl.datasets.tafeng("product")
    yield bench_shop.compare_with_mlxtend(sales, ("apriori",))
    yield from bench_shop.compare_with_implicit(*bl.split.calendar(sales), "Ta-Feng products")


def measure_commands() -> Iterator[Result]:
    yield from bench_commands.measure_sample()
    yield bench_lists.measure_log_file(1_000_000)


def measure_app() -> Iterator[Result]:
    yield from bench_app.measure_large_database()


BENCHMARKS = (
    measure_ingest,
    measure_similarity_models,
    measure_ranker,
    measure_shop,
    measure_commands,
    measure_app,
)
