"""The ranker at its defaults against the best baseline, on each data set and task.

    python benchmarks/ranker_accuracy.py [EXPORT] [--only NAME ...]

EXPORT is a sales file, such as the Online Retail data set; without it, the benchmarks that need it are
skipped. The baselines have their default settings, and the best one is selected on the test set.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

import basketlab as bl
from basketlab import lists, progress
from basketlab.data.baskets import Baskets
from basketlab.model_selection.calibration import collect_outcomes, compute_calibration
from basketlab.models.base import Model

CART_BASELINES = ["fresh", "ease", "rp3beta"]
CUSTOMER_BASELINES = ["fresh", "history", "recent", "tifu", "user"]
BASKET_METRICS = ["whr_loo", "next_recall"]


class Result(NamedTuple):
    dataset: str
    metric: str
    value: float
    reference: str
    reference_value: float


def evaluate_export_updates(path: str) -> Iterator[Result]:
    """Evaluate the last six weeks of the export at `path`, with daily updates."""
    baskets = bl.read(path)
    train, test = _split_at_day(baskets, baskets.day[-1] - 42)
    ranker = bl.model().fit(train)
    yield from _compare_models(
        "the export, updated daily", ranker, CART_BASELINES, test, BASKET_METRICS, daily=True
    )


def evaluate_export_calibration(path: str) -> Iterator[Result]:
    """Measure calibration on the export at `path`, at four weekly cutoffs to reduce the variance."""
    baskets = bl.read(path)
    for days in (42, 35, 28, 21):
        train, test = _split_at_day(baskets, baskets.day[-1] - days)
        yield from _measure_calibration(
            f"the export, {days} days before its end", bl.model().fit(train), test
        )


def evaluate_calendar_split() -> Iterator[Result]:
    train, test = bl.split.calendar(bl.datasets.tafeng())
    ranker = bl.model().fit(train)
    yield from _measure_calibration("Ta-Feng", ranker, test)
    yield from _compare_models("Ta-Feng, calendar", ranker, ["fresh"], test, BASKET_METRICS, daily=True)


def evaluate_last_basket_split() -> Iterator[Result]:
    train, test = bl.split.last_basket(bl.datasets.tafeng())
    ranker = bl.model().fit(train)
    metrics = ["bhr_pop", "bhr_rnd", "whr_loo"]
    yield from _compare_models("Ta-Feng, last basket", ranker, [*CART_BASELINES, "history"], test, metrics)


def evaluate_published_protocol() -> Iterator[Result]:
    """Evaluate under the protocol of Romanov et al. (2023); see notebook 10."""
    baskets = bl.datasets.tafeng("product")
    basket_counts = np.diff(baskets.visits[0])
    item_counts = np.bincount(baskets.item)
    baskets = baskets.select(basket_counts[baskets.customer] >= 5, lines=item_counts[baskets.item] >= 10)
    indptr, indices = baskets.visits
    span = baskets.day[indices[indptr[1:] - 1]] - baskets.day[indices[indptr[:-1]]]
    rate = np.bincount(baskets.customer, baskets.sizes) / np.ceil(span + 1e-10)
    baskets = baskets.select(((span > 1) & (rate < rate.mean() + 2 * rate.std()))[baskets.customer])
    indptr, indices = baskets.visits
    is_last = np.isin(np.arange(len(baskets)), indices[indptr[1:][np.diff(indptr) >= 3] - 1])
    ranker = bl.model().fit(baskets.select(~is_last))
    test = baskets.select(is_last)
    yield from _compare_models(
        "Ta-Feng, published protocol", ranker, CUSTOMER_BASELINES, test, ["next_recall"]
    )


def evaluate_complete_journey() -> Iterator[Result]:
    """Evaluate on the long histories of simulated households, with the last three weeks as the test set."""
    baskets = bl.datasets.completejourney()
    train, test = _split_at_day(baskets, baskets.day[-1] - 21)
    ranker = bl.model().fit(train)
    yield from _measure_calibration("Complete Journey", ranker, test)
    yield from _compare_models(
        "Complete Journey", ranker, CUSTOMER_BASELINES, test, ["next_recall"], daily=True
    )


def evaluate_product_level() -> Iterator[Result]:
    train, test = bl.split.calendar(bl.datasets.tafeng("product"))
    ranker = bl.model().fit(train)
    baselines = [*CART_BASELINES, "tifu"]
    yield from _compare_models("Ta-Feng products, frozen", ranker, baselines, test, BASKET_METRICS)


def evaluate_list_replay() -> Iterator[Result]:
    baskets = bl.datasets.tafeng()
    train, test = _split_at_day(baskets, int(np.median(np.unique(baskets.day))))
    models = {spec: bl.model(spec).fit(train) for spec in ["ranker", *CUSTOMER_BASELINES]}
    results = 100 * lists.replay(models, test).summary(3)[["hit_rate", "purchases_per_offer"]]
    yield from _select_best_baselines("Ta-Feng, replay", results)


def _split_at_day(baskets: Baskets, day: int) -> bl.split.Split:
    return bl.split.calendar(baskets, str(np.datetime64(int(day), "D")))


def _compare_models(
    dataset: str, ranker: Model, baselines: list[str], test: Baskets, metrics: list[str], daily: bool = False
) -> Iterator[Result]:
    results = bl.sweep([ranker, *baselines], ranker.baskets, test, n=10, metrics=metrics, daily=daily)
    yield from _select_best_baselines(dataset, results.set_index("model")[metrics])


def _select_best_baselines(dataset: str, results: pd.DataFrame) -> Iterator[Result]:
    for metric, values in results.items():
        best = values.drop("ranker").idxmax()
        yield Result(dataset, str(metric), values["ranker"], best, values[best])


def _measure_calibration(dataset: str, ranker: Model, test: Baskets) -> Iterator[Result]:
    for days in (7, 21):
        for quintile, row in compute_calibration(collect_outcomes(ranker, test, days)).iterrows():
            metric = f"bought in {days} days, quintile {quintile}"
            yield Result(dataset, metric, row["bought"], "predicted", row["stated"])


EXPORT_BENCHMARKS = {"updated_shop": evaluate_export_updates, "chances": evaluate_export_calibration}
BENCHMARKS: dict[str, Callable[..., Iterator[Result]]] = {
    **EXPORT_BENCHMARKS,
    "calendar": evaluate_calendar_split,
    "thesis": evaluate_last_basket_split,
    "published": evaluate_published_protocol,
    "journey": evaluate_complete_journey,
    "products": evaluate_product_level,
    "replay": evaluate_list_replay,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("export", nargs="?")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    options = parser.parse_args()
    print("| data | metric (%) | ranker | reference | its value | ratio |\n|---|---|---|---|---|---|")
    for name in options.only:
        arguments = [options.export] if name in EXPORT_BENCHMARKS else []
        if not all(arguments):
            print(f"| the export | {name} is skipped: it needs EXPORT | | | | |")
            continue
        with progress.suppress_output():
            for dataset, metric, value, reference, reference_value in BENCHMARKS[name](*arguments):
                cells = f"{value:.2f} | {reference} | {reference_value:.2f} | {value / reference_value:.2f}"
                print(f"| {dataset} | {metric} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
