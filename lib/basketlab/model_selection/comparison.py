"""The fair comparison: tune and select on validation data, refit, and then evaluate on the test once."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from html import escape
from numbers import Integral
from pathlib import Path
from timeit import timeit

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.cluster import Cluster, connect_cluster
from basketlab.data.arrays import remap_indices
from basketlab.data.baskets import ANONYMOUS, Baskets, require_baskets
from basketlab.data.dates import DAYS_PER_WEEK
from basketlab.data.split import Split, calendar, split_by_name
from basketlab.errors import InputError, require
from basketlab.evaluation.bootstrap import Bootstrap, require_unique_specs
from basketlab.evaluation.evaluator import EvaluationConfig
from basketlab.evaluation.holdout import build_holdout_table
from basketlab.evaluation.metrics import HIT_RATES, METRICS
from basketlab.evaluation.sweep import Sweep, SweepResult
from basketlab.files import FilePath, format_csv, write_atomically
from basketlab.kernels.queries import Queries
from basketlab.model_selection.resumable_sweep import run_resumable_sweep
from basketlab.model_selection.verdict import format_verdict
from basketlab.models.base import Model
from basketlab.models.registry import get_model_class, list_families, resolve_model
from basketlab.shop.purchase_history import has_sales

# The minimum basket count of a large shop's validation set, which is its last whole weeks of training data.
_MIN_VALIDATION_BASKETS = 5000
_LATENCY_SAMPLE_SIZE = 15

ModelOrGrid = str | Model | list[str | Model]  # a family to tune, a SPEC, a model, or the caller's own grid


@dataclass(repr=False)
class Comparison:
    """The result of `compare`. On the calendar split, the `_frozen` columns are without daily updates."""

    results: pd.DataFrame  # a row per model, in validation order; `low` and `high` are those of `metric`
    leads: pd.DataFrame  # the winner's paired lead over each other model
    tuning: pd.DataFrame  # the validation score of every setting
    per_basket: dict[str, pd.DataFrame]  # each model's metrics on each test basket
    verdict: str
    winner: Model  # the selected model, unfitted
    metric: str
    split: str
    seed: int
    n: int
    splits: dict[str, Split]  # the splits under the keys "validation" and "test"
    examples: pd.DataFrame  # the winner's bHR(rnd) lists for some test baskets, by basket index

    @property
    def summary(self) -> pd.DataFrame:
        """The main columns of `results`."""
        other_metrics = [name for name in (f"{self.metric}_frozen", *HIT_RATES[:3]) if name != self.metric]
        columns = ["model", "validation", self.metric, "low", "high", *other_metrics]
        return self.results[[name for name in columns if name in self.results]]

    def fit_winner(self, baskets: Baskets) -> Model:
        """Return a copy of the winning model, fitted on `baskets`."""
        return copy(self.winner).fit(baskets)

    def export_splits(self, directory: FilePath) -> None:
        """Write each split's training lines, test lines and holdout masks to `directory`, as CSV."""
        for stage, (train, test) in self.splits.items():
            masks = build_holdout_table(train, test, self.seed)
            for name, table in {"train": train.to_frame(), "test": test.to_frame(), "masks": masks}.items():
                with write_atomically(Path(directory) / f"{stage}_{name}.csv") as path:
                    path.write_text(format_csv(table), encoding="utf-8")

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.summary.round(2).to_string(index=False)}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self.verdict)}</p>{self.summary.round(2).to_html(index=False)}"


class _LatencySweep(Sweep):
    """A sweep that also reports `query_ms`, the median time to rank for one cart."""

    def measure_models(self, models: list[Model]) -> list[SweepResult]:
        results = super().measure_models(models)
        indices = np.linspace(0, len(self.test) - 1, _LATENCY_SAMPLE_SIZE, dtype=int)
        for model, result in zip(models, results, strict=True):
            queries = Queries.from_baskets(self.test, model.baskets)
            carts = [queries.take(np.array([index])) for index in indices]
            seconds = [timeit(partial(model.rank, cart, self.configs[0].n), number=1) for cart in carts]
            result.measurements[0].row["query_ms"] = 1000 * float(np.median(seconds))
        return results


def compare(
    baskets: Baskets,
    models: Iterable[ModelOrGrid] | None = None,
    *,
    split: str = "calendar",
    cut: str | date | int | None = None,
    metric: str = "whr_loo",
    n: int = 10,
    seed: int = 0,
    cluster: Cluster = None,
    resume: FilePath | None = None,
) -> Comparison:
    """Return the comparison of `models`, by default all, on `baskets`.

    models: families to tune, SPECs or model objects to use without tuning, or lists that are grids.
    split, cut: the split's name and, for "calendar", its last training day.
    metric: the name of the metric that selects the settings and the winner.
    n, seed, cluster, resume: as for `sweep`.
    """
    require(isinstance(n, Integral), f"`n`={n} is invalid; expected one integer.")
    test_config = EvaluationConfig(seed, n, daily=split == "calendar")
    # Validation has four times as many models, so all of them relearn less often there.
    validation_config = replace(test_config, metrics=[metric, "next_recall"], relearn_days=DAYS_PER_WEEK)
    frozen_config = replace(test_config, daily=False, metrics=[*HIT_RATES, metric])
    grids = build_grids(models, metric)
    splits = _split_train_validation_test(baskets, split, cut)
    with connect_cluster(cluster) as client:
        candidates = [model for grid in grids for model in grid]
        progress.log_message(
            f"Trying {len(candidates)} settings of {len(grids)} models on the validation baskets."
        )
        validation_sweep = Sweep(*splits["validation"], [validation_config])
        validation_results = run_resumable_sweep(validation_sweep, candidates, client, resume)
        validation = pd.DataFrame([result.measurements[0].row for result in validation_results])
        validation = validation.set_index("model")
        score = validation[metric]
        require(score.notna().any(), f"No validation basket is large enough for {metric}.")
        best_of_grids = (max(grid, key=lambda model: score[model.spec]) for grid in grids)
        selected = sorted(best_of_grids, key=lambda model: -score[model.spec])

        progress.log_message("Refitting each model's best setting, and testing it.")
        configs = [test_config, frozen_config] if test_config.daily else [test_config]
        test_results = run_resumable_sweep(_LatencySweep(*splits["test"], configs), selected, client, resume)

    specs = [model.spec for model in selected]
    measurements = [result.measurements[0] for result in test_results]
    per_basket = {spec: measurement.per_basket for spec, measurement in zip(specs, measurements, strict=True)}
    bootstrap = Bootstrap(per_basket, measurements[0].per_basket["shopper"].to_numpy(), metric, seed)
    results = pd.DataFrame([measurement.row for measurement in measurements])
    results["query_ms"] = results.pop("query_ms")  # move the column after `fit_seconds`
    results.insert(1, "validation", results["model"].map(score))
    results = results.join(bootstrap.compute_intervals(), on="model")
    for name in frozen_config.metric_names if test_config.daily else ():
        results[f"{name}_frozen"] = [result.measurements[1].row[name] for result in test_results]
        for spec, result in zip(specs, test_results, strict=True):
            per_basket[spec][f"{name}_frozen"] = result.measurements[1].per_basket[name]
    results["validation_next_recall"] = results["model"].map(validation["next_recall"])
    results["notes"] = [" ".join(result.notes) for result in test_results]
    tuning = score.reset_index().assign(chosen=score.index.isin(specs))
    leads = bootstrap.compute_leads(specs[0])
    verdict = format_verdict(results.iloc[0], metric, leads, bootstrap.customer_count)
    examples = pd.DataFrame(measurements[0].examples, columns=["basket", "rank", "item"])
    # A split ignores later returns, so its test baskets may have customers with no sales left.
    test = splits["test"].test
    customer = remap_indices(test.customer, test.customers, baskets.customers)
    is_listed = (test.customer == ANONYMOUS) | has_sales(baskets, customer)
    examples = examples[is_listed[examples["basket"].to_numpy(int)]]
    return Comparison(
        results, leads, tuning, per_basket, verdict, selected[0], metric, split, seed, n, splits, examples
    )


def list_default_families() -> list[str]:
    """Return the default model families for the parameter `models` of `compare`."""
    return [family for family in list_families() if get_model_class(family).compare_by_default]


def build_grids(models: Iterable[ModelOrGrid] | None, metric: str) -> list[list[Model]]:
    """Return the unfitted models to try for each of `models`. A family's grid may depend on `metric`."""
    if models is None:
        models = list_default_families()
    grids = []
    for entry in [models] if isinstance(models, str) else models:
        if isinstance(entry, str) and (family := entry.strip().lower()) in list_families():
            model_class = get_model_class(family)
            grid = model_class.grid
            if METRICS[metric].rewards_rare_items and model_class.rare_item_grid:
                grid = model_class.rare_item_grid
            entry = [f"{family}:{settings}".rstrip(":") for settings in grid] or entry
        grids.append([resolve_model(model) for model in (entry if isinstance(entry, list) else [entry])])
    require(all(grids), "Give at least one setting in each list of `models`.")
    require_unique_specs([model for grid in grids for model in grid])
    return grids


def _split_train_validation_test(
    baskets: Baskets, split: str, cut: str | date | int | None
) -> dict[str, Split]:
    require_baskets("baskets", baskets)
    require(
        len(baskets.customers) != 1 or (baskets.customer == ANONYMOUS).any(),
        "All baskets are from one customer only, so models cannot be compared. Check the customer column.",
    )
    test = split_by_name(baskets, split, cut)
    try:
        return {"validation": _split_validation(test.train, split), "test": test}
    except InputError:
        raise InputError("Too few baskets are left for a validation split. Give a longer history.") from None


def _split_validation(train: Baskets, split: str) -> Split:
    """Return `train` split by the method `split` or, for a large shop, before its last whole weeks."""
    default = split_by_name(train, split)
    if split != "calendar" or not train.dated or len(default.test) <= _MIN_VALIDATION_BASKETS:
        return default
    weeks = (train.day[-1] - train.day[-_MIN_VALIDATION_BASKETS]) // DAYS_PER_WEEK + 1
    cut = int(train.day[-1] - DAYS_PER_WEEK * weeks)
    return calendar(train, str(np.datetime64(cut, "D"))) if cut >= default.test.day[0] else default
