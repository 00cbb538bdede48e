"""Evaluation of fitted models on test baskets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array, remap_indices
from basketlab.data.baskets import Baskets, require_baskets
from basketlab.errors import require, require_choice
from basketlab.evaluation.holdout import select_targets
from basketlab.evaluation.metrics import HIT_RATES, METRICS, average_metric
from basketlab.evaluation.trials import Task, Trials, run_trials
from basketlab.models.base import RELEARN_DAYS, Model

MAX_LIST_LENGTH = 1000


@dataclass(frozen=True)
class EvaluationConfig:
    """The options of `evaluate`, `sweep` and `contrast`."""

    seed: int = 0  # the seed for sampling the random targets
    n: Any = None  # the list length for top-n metrics; with several lengths, names end in "@5", "@10", ...
    daily: bool = False  # whether to update a copy of the model with each day's sales after scoring them
    candidates: str = "all"  # "rarer" limits bHR(pop) to items as rare as the cart's rarest
    metrics: Sequence[str] | None = None  # the names of the metrics to compute; None for all
    relearn_days: int = RELEARN_DAYS  # the relearning interval in days, if `daily` is set

    def __post_init__(self) -> None:
        require_choice("candidates", self.candidates, ("all", "rarer"))
        is_valid_seed = isinstance(self.seed, Integral) and self.seed >= 0
        require(is_valid_seed, f"`seed`={self.seed} is invalid; expected an integer of 0 or more.")
        for n in self.list_lengths:
            is_valid_length = n in range(1, MAX_LIST_LENGTH + 1)
            require(is_valid_length, f"`n`={n} is out of range; expected from 1 to {MAX_LIST_LENGTH:,}.")
        require(self.relearn_days >= 1, f"`relearn_days`={self.relearn_days} is invalid; expected 1 or more.")
        require(self.metric_names, "`metrics` is empty. Give at least one metric.")
        for name in self.metric_names:
            require_choice("metric", name, METRICS)
            require(name in HIT_RATES or self.list_lengths, f"{name} needs a list length. Give `n`.")

    @property
    def list_lengths(self) -> list[int]:
        """The distinct values of `n`."""
        if isinstance(self.n, Iterable) and not isinstance(self.n, str):
            return list(dict.fromkeys(self.n))
        return [] if self.n is None else [self.n]

    @property
    def metric_names(self) -> list[str]:
        """The metrics to compute."""
        if self.metrics is None:
            return list(METRICS if self.list_lengths else HIT_RATES)
        return [self.metrics] if isinstance(self.metrics, str) else list(dict.fromkeys(self.metrics))


class Measurement(NamedTuple):
    """One model's results for one EvaluationConfig."""

    row: dict[str, Any]  # the overall metrics
    per_basket: pd.DataFrame  # each test basket's metrics, with its `shopper` for the bootstrap
    examples: list[tuple[int, int, str]]  # (basket, rank, item id) for a sample of the bHR(rnd) lists
    seconds: float  # the time spent on ranking and updates


def evaluate(model: Model, test: Baskets, *, per_basket: bool = False, **options: Any) -> pd.DataFrame:
    """Return one row of metrics for the fitted `model` on `test`, or with `per_basket` a row per basket.

    `options` are the fields of EvaluationConfig: seed, n, daily, candidates, metrics and relearn_days.
    """
    (measurement,) = measure_models([model], test, EvaluationConfig(**options))
    if not per_basket:
        return pd.DataFrame([measurement.row])
    measured = (test.unfiltered or test) if len(measurement.per_basket) > len(test) else test
    ids = pd.DataFrame({"basket": measured.get_basket_ids(), "customer": measured.get_customer_ids()})
    ids = ids.take(_align_baskets(test, measured)).reset_index(drop=True)
    return pd.concat([ids, measurement.per_basket.drop(columns="shopper")], axis="columns")


def measure_models(models: list[Model], test: Baskets, config: EvaluationConfig) -> list[Measurement]:
    """Return a measurement on `test` under `config` for each of `models`, which share their training data."""
    require_baskets("test", test)
    level = models[0].baskets.level
    tasks = {METRICS[name].task for name in config.metric_names}
    require(test.level == level, f"The model is at {level} level, the test at {test.level} level.")
    require(
        (test.sizes > 1).any() or "next" in tasks,
        "No test basket has two items, so there is nothing to hide. Give `n` to test on the next basket.",
    )
    if test.unfiltered is None or "next" not in tasks:
        cart_trials = next_trials = _run_tasks(models, test, tasks, config)
    else:
        cart_trials = _run_tasks(models, test, tasks - {"next"}, config)
        next_trials = _run_tasks(models, test.unfiltered, {"next"}, config)
    return [_summarize_trials(*parts, config) for parts in zip(models, cart_trials, next_trials, strict=True)]


def _align_baskets(test: Baskets, unfiltered: Baskets) -> Array:
    """Return the indices in `unfiltered` of the baskets of `test`, followed by those of the others."""
    if unfiltered is test:
        return np.arange(len(test))
    is_dropped = remap_indices(unfiltered.customer, unfiltered.customers, test.customers) < 0
    return np.argsort(is_dropped, kind="stable")


def _run_tasks(
    models: list[Model], test: Baskets, tasks: set[Task], config: EvaluationConfig
) -> list[Trials]:
    targets = select_targets(models[0].purchases, test, config.seed)
    n = int(max(config.list_lengths, default=0))
    trials = [Trials(test, targets, tasks, n, config.candidates == "rarer") for _ in models]
    run_trials(models, trials, config.relearn_days if config.daily else None)
    return trials


def _summarize_trials(
    model: Model, cart_trials: Trials, next_trials: Trials, config: EvaluationConfig
) -> Measurement:
    test, unfiltered, train = cart_trials.test, next_trials.test, model.baskets
    order = _align_baskets(test, unfiltered)
    hit_rates = [name for name in config.metric_names if name in HIT_RATES]
    columns = {name: pd.Series(100 * METRICS[name].compute(cart_trials)) for name in hit_rates}
    coverage = {}
    for n in config.list_lengths:
        suffix = f"@{n}" if len(config.list_lengths) > 1 else ""
        cart_top_n, next_top_n = cart_trials.truncate_lists(int(n)), next_trials.truncate_lists(int(n))
        for name in config.metric_names:
            if METRICS[name].task == "cart":
                columns[name + suffix] = pd.Series(100 * METRICS[name].compute(cart_top_n))
            elif METRICS[name].task == "next":
                columns[name + suffix] = pd.Series(100 * METRICS[name].compute(next_top_n)[order])
        if "cart" in cart_trials.tasks:
            covered_count = sum(item < len(train.items) for item in cart_top_n.best_rank)
            coverage[f"coverage{suffix}"] = 100 * covered_count / len(train.items)
    is_returning = (remap_indices(unfiltered.customer, unfiltered.customers, train.customers) >= 0)[order]
    sizes = np.append(test.sizes, unfiltered.sizes[order][len(test) :])
    per_basket = pd.DataFrame({"size": pd.Series(sizes)} | columns)
    per_basket = per_basket.assign(returning=is_returning, shopper=unfiltered.get_shopper_indices()[order])

    row: dict[str, Any] = {"model": model.spec, "baskets": len(test)}
    row |= {name: average_metric(per_basket, name) for name in hit_rates}
    if hit_rates:
        counts = np.bincount(test.item, cart_trials.in_leave_one_out)
        hits = np.bincount(test.item, cart_trials.leave_one_out_hit)
        row["item_hr_loo"] = 100 * np.mean(hits[counts > 0] / counts[counts > 0]) if counts.any() else np.nan
    row |= {name: average_metric(per_basket, name) for name in columns if name not in hit_rates} | coverage
    if not is_returning.all():
        for group, members in (("new", per_basket[~is_returning]), ("returning", per_basket[is_returning])):
            row[f"baskets_{group}"] = len(members)
            row |= {f"{name}_{group}": average_metric(members, name) for name in hit_rates}
    row |= {f"baskets_{name.partition('@')[0]}": int(values.count()) for name, values in columns.items()}
    seconds = sum(trials.seconds for trials in {cart_trials, next_trials})
    return Measurement(row, per_basket, cart_trials.examples, seconds)
