"""A finite mixture of chains for heterogeneous users: each user belongs to one latent class of rates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from basketlab.data.arrays import Array
from basketlab.errors import require
from basketlab.lists.chain import Rates, compute_p_deleted
from basketlab.lists.rate_fitting import count_transitions, estimate_rates
from basketlab.lists.results import Benchmark

_MAX_ITERATIONS = 500
_TOLERANCE = 1e-6  # the minimum increase in log-likelihood per user for another iteration


@dataclass(frozen=True)
class Mixture:
    """The result of `mixture`."""

    classes: pd.DataFrame  # one row per group and class: its `share` of the trajectories, and its rates
    summary: pd.DataFrame  # one row per group and horizon: `p_mixture`, `p_deleted` and `km_deleted`


def mixture(result: Benchmark, max_classes: int = 4) -> Mixture:
    """Fit 1 to `max_classes` classes to each group of `result` by EM, and return the best fits by BIC."""
    estimates = result.estimates
    require(not estimates.snapshots, "A mixture needs exact times, but `result` was fitted to snapshots.")
    user_count = len(estimates.log.user.categories)
    user = estimates.log.user.codes[estimates.trajectories.first_row]
    key_index, keys = pd.factorize(estimates.blocks.member_group * user_count + user)
    counts, exposure = count_transitions(estimates.trajectories.steps, key_index, len(keys))
    sizes = np.bincount(key_index, minlength=len(keys))
    class_rows = []
    p_mixture = np.full_like(estimates.chain_deleted.value, np.nan)
    class_counts = np.zeros((len(p_mixture), 1), int)
    for group, users in sorted(pd.Series(keys).groupby(keys // max(user_count, 1)).indices.items()):
        fits = [
            _fit_classes(counts[users], exposure[users], n + 1) for n in range(min(max_classes, len(users)))
        ]
        _, rates, responsibilities = min(fits, key=lambda fit: fit[0])
        weights = sizes[users] @ responsibilities / sizes[users].sum()
        p_mixture[group] = weights @ compute_p_deleted(rates, estimates.days)
        class_counts[group] = len(weights)
        class_rows += [(*estimates.labels.iloc[group], *row) for row in np.column_stack([weights, rates])]
    columns = {
        "days": estimates.horizons,
        "classes": class_counts,
        "p_deleted": estimates.chain_deleted.value,
        "p_mixture": p_mixture,
        "km_deleted": estimates.km_deleted.value,
    }
    classes = pd.DataFrame(class_rows, columns=[*result.by, "share", *Rates._fields])
    return Mixture(classes, estimates.build_table(columns))


def _fit_classes(counts: Array, exposure: Array, class_count: int) -> tuple[float, Array, Array]:
    """Return the BIC, each class's rates, and each user's posterior class probabilities.

    The initial classes are quantiles of the users' smoothed deletion rates.
    """
    deletions = counts[:, 2:].sum(axis=1)
    days = exposure[:, 2:].sum(axis=1)
    deletion_rate = (deletions + 1) / (days + days.sum() / max(deletions.sum(), 1) + 1)
    rank = np.argsort(np.argsort(deletion_rate, kind="stable"))
    responsibilities = np.eye(class_count)[rank * class_count // len(rank)]
    log_likelihood = -np.inf
    for _ in range(_MAX_ITERATIONS):
        rates = estimate_rates(responsibilities.T @ counts, responsibilities.T @ exposure)
        log_weights = np.log(np.maximum(responsibilities.mean(axis=0), 1e-300))
        log_joint = counts @ np.log(np.maximum(rates, 1e-300)).T - exposure @ rates.T + log_weights
        log_marginal = logsumexp(log_joint, axis=1, keepdims=True)
        responsibilities = np.exp(log_joint - log_marginal)
        improvement = log_marginal.sum() - log_likelihood
        log_likelihood = log_marginal.sum()
        if improvement < _TOLERANCE * len(counts):
            break
    return (5 * class_count - 1) * np.log(len(counts)) - 2 * log_likelihood, rates, responsibilities
