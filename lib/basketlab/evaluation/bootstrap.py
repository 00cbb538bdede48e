"""Cluster-bootstrap intervals. Whole customers are resampled, because their baskets are not independent."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.errors import require
from basketlab.evaluation.evaluator import EvaluationConfig
from basketlab.evaluation.metrics import HIT_RATES, compute_ratio_terms
from basketlab.evaluation.sweep import Sweep
from basketlab.models.base import Model
from basketlab.models.registry import resolve_model

RESAMPLE_COUNT = 2000
CONFIDENCE = 0.95
_MAX_CLUSTERS = 5000  # larger customer sets are randomly grouped into clusters, to bound the run time


class Bootstrap:
    """Paired bootstrap of `metric` in each model's `per_basket` table, by `shopper`, seeded by `seed`."""

    def __init__(
        self, per_basket: Mapping[str, pd.DataFrame], shopper: Array, metric: str, seed: int = 0
    ) -> None:
        rng = np.random.default_rng(seed)
        terms = [compute_ratio_terms(table, metric) for table in per_basket.values()]
        numerators, denominators = zip(*terms, strict=True)
        is_counted = np.any(denominators, axis=0)
        shoppers, shopper_index = np.unique(shopper[is_counted], return_inverse=True)
        self.customer_count = len(shoppers)
        size = max(min(len(shoppers), _MAX_CLUSTERS), 1)
        cluster = rng.permutation(len(shoppers))[shopper_index] % size
        sums = np.array([np.bincount(cluster, term[is_counted], size) for term in numerators + denominators])
        draws = [np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(RESAMPLE_COUNT)]
        hits, counts = np.hsplit(np.vstack([np.ones(size), *draws]) @ sums.T, 2)
        rates = pd.DataFrame(hits / np.where(counts > 0, counts, np.nan), columns=list(per_basket))
        self.estimate = rates.iloc[0]
        self.resampled = rates.iloc[1:]

    def compute_intervals(self) -> pd.DataFrame:
        """Return each model's percentile interval, as `low` and `high`."""
        low, high = (self.resampled.quantile((1 + sign * CONFIDENCE) / 2) for sign in (-1, 1))
        return pd.DataFrame({"low": low, "high": high})

    def compute_leads(self, model: str) -> pd.DataFrame:
        """Return the paired lead of `model` over each other one, with simultaneous intervals and p-values.

        The correction is Westfall and Young's max-T: each resample counts with its largest t statistic.
        """
        lead = self.estimate[model] - self.estimate.drop(model)
        deviations = self.resampled.drop(columns=model).rsub(self.resampled[model], axis="index") - lead
        standard_error = deviations.std().clip(lower=1e-9)
        max_t = (deviations.abs() / standard_error).max(axis="columns")
        margin = max_t.quantile(CONFIDENCE) * standard_error
        p = [((max_t >= t).sum() + 1) / (RESAMPLE_COUNT + 1) for t in lead.abs() / standard_error]
        table = pd.DataFrame({"lead": lead, "low": lead - margin, "high": lead + margin, "p_adjusted": p})
        return table.rename_axis("over").sort_values("lead", kind="stable").reset_index()


def contrast(
    models: Iterable[str | Model],
    train: Baskets,
    test: Baskets,
    metric: str = "whr_loo",
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Return the metrics of `models`, and the first one's paired `lead` in `metric` with 95% bounds.

    The models are fitted on `train` and evaluated on `test`, with `seed` and the `options` of `evaluate`.
    """
    options.setdefault("metrics", HIT_RATES[:3])
    config = EvaluationConfig(seed, **options)
    require(len(config.list_lengths) < 2, f"`n`={config.n} is invalid; a contrast takes one list length.")
    config = replace(config, metrics=[*config.metric_names, metric])
    resolved = [resolve_model(model) for model in models]
    require_unique_specs(resolved)
    measurements = [result.measurements[0] for result in Sweep(train, test, [config]).run(resolved)]
    per_basket = {measurement.row["model"]: measurement.per_basket for measurement in measurements}
    bootstrap = Bootstrap(per_basket, measurements[0].per_basket["shopper"].to_numpy(), metric, seed)
    leads = bootstrap.compute_leads(resolved[0].spec).set_index("over")[["lead", "low", "high"]]
    results = pd.DataFrame([measurement.row for measurement in measurements])
    return results[["model", *config.metric_names]].join(leads, on="model")


def require_unique_specs(models: list[Model]) -> None:
    """Raise InputError if `models` is empty or repeats a SPEC, which is the key of a model's results."""
    require(models, "`models` is empty. Give at least one model to compare.")
    specs = [model.spec for model in models]
    duplicates = sorted({spec for spec in specs if specs.count(spec) > 1})
    require(not duplicates, f"Each model needs a unique name, but {', '.join(duplicates)} is there twice.")
