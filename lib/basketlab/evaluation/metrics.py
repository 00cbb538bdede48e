"""Hit rates and list metrics, in percent. docs/evaluation.md defines each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.evaluation.trials import Task, Trials


class Metric(NamedTuple):
    """A value that is computed for each test basket, and then averaged."""

    label: str  # the display name in figures and the report
    task: Task  # the task that the metric measures; all but "hits" need a list length
    compute: Callable[[Trials], Array]  # returns a value from 0 to 1 per basket, or NaN if undefined
    description: str  # a sentence template, for the verdict of a comparison
    weighted_by_size: bool = False  # whether the mean weights each basket by its item count
    rewards_rare_items: bool = False  # whether `compare` uses a model's `rare_item_grid`


def _sum_lines(trials: Trials, values: Array) -> Array:
    return np.add.reduceat(values, trials.test.indptr[:-1], dtype=np.float64)


def _compute_recall(trials: Trials, is_hit: Array, weight: Array) -> Array:
    """Return each basket's mean of `is_hit`, weighted by `weight`."""
    total = _sum_lines(trials, weight)
    return _sum_lines(trials, weight * is_hit) / np.where(total > 0, total, np.nan)


def _count_hits(trials: Trials, rank: Array, is_target: Array) -> Array:
    """Return the number of each basket's targets that have a `rank`, or NaN if it has no target."""
    return np.where(_sum_lines(trials, is_target) > 0, _sum_lines(trials, rank > 0), np.nan)


def _compute_ndcg(trials: Trials, rank: Array, is_target: Array, ideal_length: int) -> Array:
    """Return each basket's DCG, divided by the DCG of an ideal list of `ideal_length`."""
    gain = np.append(0, 1 / np.log2(np.arange(max(trials.n, ideal_length)) + 2))
    ideal = gain.cumsum()[np.minimum(_sum_lines(trials, is_target).astype(int), ideal_length)]
    return _sum_lines(trials, gain[rank]) / np.where(ideal > 0, ideal, np.nan)


# A new metric needs only an entry here: evaluate, sweep, compare and the report read this table.
METRICS = {
    "bhr_pop": Metric(
        "bHR(pop)",
        "hits",
        lambda t: t.rarest_hit,
        "its three suggestions hold one of the three rarest items in {} of baskets",
        rewards_rare_items=True,
    ),
    "bhr_rnd": Metric(
        "bHR(rnd)",
        "hits",
        lambda t: t.random_hit,
        "its three suggestions hold one of three hidden items in {} of baskets",
    ),
    "whr_loo": Metric(  # equation 12 of de Kruiff (2019)
        "wHR(loo)",
        "hits",
        lambda t: _compute_recall(t, t.leave_one_out_hit, t.in_leave_one_out * (1 - t.targets.popularity)),
        "it scores {} on wHR(loo), a weighted mean by basket of how often it puts a hidden item first",
    ),
    "macro_hr_loo": Metric(
        "macroHR(loo)",
        "hits",
        lambda t: _compute_recall(t, t.leave_one_out_hit, t.in_leave_one_out),
        "its first suggestion is the item hidden from a basket {} of the time",
        weighted_by_size=True,
        rewards_rare_items=True,
    ),
    "recall": Metric(
        "Recall",
        "cart",
        lambda t: _compute_recall(t, t.cart_rank > 0, t.is_random_target),
        "its list holds {} of the items hidden from a basket",
    ),
    "ndcg": Metric(
        "NDCG",
        "cart",
        lambda t: _compute_ndcg(t, t.cart_rank, t.is_random_target, t.n),
        "its list has an NDCG of {} for the items hidden from a basket",
    ),
    "precision": Metric(
        "Precision",
        "cart",
        lambda t: _count_hits(t, t.cart_rank, t.is_random_target) / t.n,
        "{} of its list is items hidden from the basket",
    ),
    "hit_ratio": Metric(
        "Hit ratio",
        "cart",
        lambda t: np.minimum(_count_hits(t, t.cart_rank, t.is_random_target), 1),
        "its list holds one of three hidden items in {} of baskets",
    ),
    "next_recall": Metric(
        "Next-basket recall",
        "next",
        lambda t: _compute_recall(t, t.next_rank > 0, t.all_lines),
        "its list holds {} of the next basket",
    ),
    "next_ndcg": Metric(
        "Next-basket NDCG",
        "next",
        lambda t: _compute_ndcg(t, t.next_rank, t.all_lines, t.n),
        "its list has an NDCG of {} for the next basket",
    ),
    "next_ndcg_whole": Metric(
        "Whole-basket NDCG",
        "next",
        lambda t: _compute_ndcg(t, t.next_rank, t.all_lines, t.test.sizes.max()),
        "its list has an NDCG of {} against an ideal list of the whole next basket",
    ),
    "next_precision": Metric(
        "Next-basket precision",
        "next",
        lambda t: _count_hits(t, t.next_rank, t.all_lines) / t.n,
        "{} of its list is in the next basket",
    ),
    "next_hit_ratio": Metric(
        "Next-basket hit ratio",
        "next",
        lambda t: np.minimum(_count_hits(t, t.next_rank, t.all_lines), 1),
        "its list holds an item of the next basket in {} of cases",
    ),
    "next_recall_repeat": Metric(
        "Next-basket recall of repeats",
        "next",
        lambda t: _compute_recall(t, t.next_rank > 0, t.is_repeat),
        "its list holds {} of what the customer buys again in the next basket",
    ),
    "next_recall_novel": Metric(
        "Next-basket recall of new items",
        "next",
        lambda t: _compute_recall(t, t.next_rank > 0, ~t.is_repeat),
        "its list holds {} of what the customer buys for the first time in the next basket",
        rewards_rare_items=True,
    ),
}
HIT_RATES = tuple(name for name, metric in METRICS.items() if metric.task == "hits")
LABELS = {name: metric.label for name, metric in METRICS.items()} | {"coverage": "Coverage"}


def compute_ratio_terms(per_basket: pd.DataFrame, metric: str) -> tuple[Array, Array]:
    """Return the contribution of each row of `per_basket` to the numerator and denominator of `metric`."""
    values = per_basket[metric].to_numpy()
    is_weighted = METRICS[metric.partition("@")[0]].weighted_by_size
    weights = ~np.isnan(values) * (per_basket["size"].to_numpy() if is_weighted else 1)
    return np.where(weights > 0, values, 0) * weights, weights


def average_metric(per_basket: pd.DataFrame, metric: str) -> float:
    """Return the mean of `metric` over the rows of `per_basket` where it is defined."""
    numerators, denominators = compute_ratio_terms(per_basket, metric)
    return float(numerators.sum() / denominators.sum()) if denominators.any() else np.nan
