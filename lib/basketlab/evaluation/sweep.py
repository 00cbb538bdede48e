"""Fitting and evaluating many models on one split, with shared intermediate results."""

import time
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby
from typing import Any

import pandas as pd

from basketlab import extensions, progress
from basketlab.data.baskets import Baskets, require_baskets
from basketlab.evaluation.evaluator import EvaluationConfig, Measurement, measure_models
from basketlab.files import FilePath
from basketlab.models.base import Model, is_built_in, is_fitted
from basketlab.models.interactions import InteractionMatrices
from basketlab.models.registry import resolve_model

_MODELS_PER_DAILY_JOB = 8  # the maximum number of models that share one pass of daily updates


@dataclass
class SweepResult:
    """One model's `measurements`, one for each config of the sweep, and its `notes`."""

    measurements: list[Measurement]
    notes: list[str]


@dataclass
class Sweep:
    """The inputs that all models of a sweep share: `train`, `test` and the `configs` to evaluate."""

    train: Baskets
    test: Baskets
    configs: list[EvaluationConfig]

    def __post_init__(self) -> None:
        require_baskets("train", self.train)
        require_baskets("test", self.test)

    @cached_property
    def matrices(self) -> InteractionMatrices:
        """The training data that the built-in models share."""
        return InteractionMatrices(self.train, ranking_only=True)

    def run(self, models: list[Model]) -> list[SweepResult]:
        """Return the result of each of `models`, computed in this process."""
        results: dict[int, SweepResult] = {}
        for job in progress.track_progress(self.plan_jobs(models), "Testing models"):
            results |= self.run_job(job)
        return [results[index] for index in range(len(models))]

    def plan_jobs(self, models: list[Model]) -> list[dict[int, Model]]:
        """Return `models` by index, grouped into jobs and ordered to maximise cache hits."""

        def get_group_key(entry: tuple[int, Model]) -> object:
            index, model = entry
            can_share = is_built_in(model) and not is_fitted(model, self.train)
            return model.evaluation_batch_size if can_share else (index,)

        entries = sorted(enumerate(models), key=lambda entry: _get_sort_key(entry[1]))
        job_size = _MODELS_PER_DAILY_JOB if any(config.daily for config in self.configs) else 1
        groups = (group for _, group in groupby(entries, get_group_key))
        return [dict(job) for group in groups for job in batched(group, job_size, strict=False)]

    def run_job(self, job: dict[int, Model]) -> dict[int, SweepResult]:
        """Fit and evaluate the models of `job`, and return their results under the same indices."""
        models, fit_seconds = [], []
        for model in job.values():
            start_time = time.perf_counter()
            if not is_fitted(model, self.train):
                # A user's model shares nothing, because its results may depend on more than its settings.
                model = copy(model).fit(self.matrices if is_built_in(model) else self.train)
            models.append(model)
            fit_seconds.append(time.perf_counter() - start_time)
        results = self.measure_models(models)
        for result, seconds in zip(results, fit_seconds, strict=True):
            result.measurements[0].row["fit_seconds"] = seconds
        return dict(zip(job, results, strict=True))

    def measure_models(self, models: list[Model]) -> list[SweepResult]:
        """Return the result of each of the fitted `models`."""
        by_config = [measure_models(models, self.test, config) for config in self.configs]
        notes = extensions.describe_updates(self.test) if self.configs[0].daily else []
        by_model = zip(models, *by_config, strict=True)
        return [SweepResult(measurements, model.notes + notes) for model, *measurements in by_model]


def sweep(
    models: Iterable[str | Model],
    train: Baskets,
    test: Baskets,
    *,
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit `models` on `train`, and return a row of `evaluate(model, test, **options)` each, with timings.

    Shared work is timed once. `cluster` is a Dask address or client. Results are cached in the directory
    `resume`, and reused only for the same data, settings and library code.
    """
    plan = Sweep(train, test, [EvaluationConfig(**options)])
    resolved = [resolve_model(model) for model in models]
    if cluster is None and resume is None:
        results = plan.run(resolved)
    else:
        results = extensions.run_resumable_sweep(plan, resolved, cluster, resume)
    rows = []
    for result in results:
        (measurement,) = result.measurements
        rows.append(measurement.row | {"test_seconds": measurement.seconds, "notes": " ".join(result.notes)})
    return pd.DataFrame(rows)


def _get_sort_key(model: Model) -> tuple[Any, ...]:
    """Sort walks by transition matrix and damping factor, and neighbour searches by decreasing k."""
    settings = model.settings if is_built_in(model) else {}
    walk_settings = [settings.get(name, 0) for name in ("base", "alpha", "d")]
    return "walk" if "base" in settings else model.family, walk_settings, -settings.get("k", 0)
