"""The report's summary: the model for each job (checkout, e-mail), and its ratio to the baselines."""

from typing import Any

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.evaluation.bootstrap import CONFIDENCE, Bootstrap
from basketlab.evaluation.evaluator import evaluate
from basketlab.model_selection.comparison import Comparison
from basketlab.models import registry

BASELINE_LABELS = {"pop": "best sellers", "history": "“the same again”"}
JOB_METRICS = {"checkout": "macro_hr_loo", "e-mail": "next_recall"}
# The minimum ratio of another model's validation `next_recall` to the winner's, for use in the e-mail job.
_MIN_EMAIL_RECALL_RATIO = 1.05


def build_job_table(comparison: Comparison) -> pd.DataFrame:
    """Return a row per job and baseline: the model of `comparison`, its test metric, and their ratio.

    Models are selected on validation. The e-mail metric covers only the customers in the training data.
    """
    baselines = list(BASELINE_LABELS) if len(comparison.splits["test"].train.customers) else ["pop"]
    per_basket = _add_missing_baselines(comparison, baselines)
    winner_metrics = per_basket[comparison.winner.spec]
    rows = []
    for job, metric in JOB_METRICS.items():
        spec = comparison.winner.spec if job == "checkout" else _select_email_model(comparison)
        is_eligible = winner_metrics["returning"] | (job == "checkout")
        mask = (winner_metrics[metric].notna() & is_eligible).to_numpy()
        if not mask.any():
            continue
        tables = {name: per_basket[name][mask] for name in (spec, *baselines)}
        bootstrap = Bootstrap(tables, winner_metrics["shopper"].to_numpy()[mask], metric, comparison.seed)
        row = {"job": job, "model": spec, "metric": metric, "value": bootstrap.estimate[spec]}
        row |= bootstrap.compute_intervals().loc[spec].to_dict()
        row |= {
            "baskets": mask.sum(),
            "items": winner_metrics["size"][mask].sum(),
            "shoppers": bootstrap.customer_count,
        }
        rows += [row | _compute_baseline_ratio(bootstrap, spec, baseline) for baseline in baselines]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["job", "model", "metric", "value"])


def _add_missing_baselines(comparison: Comparison, baselines: list[str]) -> dict[str, pd.DataFrame]:
    """Return `comparison.per_basket`, after evaluating the `baselines` that it lacks."""
    train, test = comparison.splits["test"]
    per_basket = dict(comparison.per_basket)
    options: dict[str, Any] = {
        "metrics": list(JOB_METRICS.values()),
        "seed": comparison.seed,
        "n": comparison.n,
        "daily": comparison.split == "calendar",
    }
    for spec in baselines:
        if spec not in per_basket:
            with progress.suppress_output():
                model = registry.create_model(spec).fit(train)
                per_basket[spec] = evaluate(model, test, per_basket=True, **options)
    return per_basket


def _select_email_model(comparison: Comparison) -> str:
    recall = comparison.results.set_index("model")["validation_next_recall"].fillna(0)
    winner = comparison.winner.spec
    return str(recall.idxmax()) if recall.max() > _MIN_EMAIL_RECALL_RATIO * recall[winner] else winner


def _compute_baseline_ratio(bootstrap: Bootstrap, spec: str, baseline: str) -> dict[str, Any]:
    """Return the ratio of `spec` to `baseline`, with a percentile interval, whose bounds may be infinite."""
    ratios = (bootstrap.resampled[spec] / bootstrap.resampled[baseline]).fillna(1)
    low, high = np.sort(ratios)[[int((1 + sign * CONFIDENCE) / 2 * len(ratios)) for sign in (-1, 1)]]
    baseline_value = bootstrap.estimate[baseline]
    return {
        "baseline": baseline,
        "baseline_value": baseline_value,
        "times": bootstrap.estimate[spec] / baseline_value if baseline_value else np.nan,
        "times_low": low,
        "times_high": high,
    }
