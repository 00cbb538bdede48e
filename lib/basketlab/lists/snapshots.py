"""Maximum-likelihood rates from snapshots, also called panel data (Kalbfleisch and Lawless, 1985).

Each row is an observation of an item's state, and transitions between two observations are unobserved. The
likelihood is the product, over pairs of consecutive observations, of exp(days Q)[source, target].
"""

import math

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.threads import jit
from basketlab.lists.chain import DELETED, SOURCE_STATE, fill_transition_row
from basketlab.lists.groups import JackknifeBlocks
from basketlab.lists.rate_fitting import MIN_EXPOSURE_DAYS, RateFit, count_transitions, estimate_rates
from basketlab.lists.trajectories import Steps, sort_by_key

_MAX_ITERATIONS = 200
_TOLERANCE = 1e-13  # the minimum predicted increase in log-likelihood for another iteration
_DIFFERENCE_STEP = 1e-5  # the relative step size for the numerical derivative of the score


def fit_snapshots(steps: Steps, blocks: JackknifeBlocks, resample: bool) -> RateFit:
    """Return the fit to `steps` of each group of `blocks`, by Fisher scoring with non-negative rates.

    With `resample`, each jackknife replicate is approximated by one scoring step from the full fit.
    """
    observed_counts, exposure = count_transitions(steps, blocks.member_group, blocks.group_count)
    pairs = _aggregate_pairs(steps, blocks.member_group)
    rates = estimate_rates(observed_counts + 0.1, exposure) * (exposure > 0)
    is_active = np.ones(blocks.group_count, bool)
    log_likelihood, score, information = _evaluate_likelihood(rates, pairs, is_active)
    step_size = np.ones(blocks.group_count)
    for _ in range(_MAX_ITERATIONS):
        is_free = (exposure > 0) & ((rates > 0) | (score > 0))
        step = _solve_step(information, is_free, score)
        step = _solve_step(information, is_free & ((rates > 0) | (step > 0)), score)
        is_active &= step_size * (step * score).sum(axis=1) > _TOLERANCE
        if not is_active.any():
            break
        max_rates = 10 * rates + estimate_rates(np.ones(4), exposure)
        candidate = np.clip(rates + step_size[:, None] * step, 0, max_rates)
        evaluation = _evaluate_likelihood(candidate, pairs, is_active)
        is_improved = is_active & (evaluation[0] >= log_likelihood * (1 + 1e-13))
        rates[is_improved] = candidate[is_improved]
        for old, new in zip((log_likelihood, score, information), evaluation, strict=True):
            old[is_improved] = new[is_improved]
        step_size = np.where(is_improved, np.minimum(2 * step_size, 1), step_size / 4)

    covariance = _invert_information(_compute_observed_information(rates, pairs, information), exposure > 0)
    replicates = None
    if resample:
        block_rates = rates[blocks.group]
        block_pairs = _aggregate_pairs(steps, blocks.member_block)
        is_replicable = blocks.block_counts[blocks.group] > 1
        _, block_score, block_information = _evaluate_likelihood(block_rates, block_pairs, is_replicable)
        step = _solve_step(information[blocks.group] - block_information, block_rates > 0, block_score)
        replicates = np.maximum(block_rates - step, 0)
    # A very high rate implies any number of transitions, but a pair of observations shows at most one.
    group, source, _, pair_counts = pairs
    max_counts = np.bincount(group * 2 + source, pair_counts.sum(axis=1), 2 * blocks.group_count)
    counts = np.minimum(rates * exposure, max_counts.reshape(-1, 2)[:, SOURCE_STATE])
    return RateFit(rates, covariance, log_likelihood, counts, exposure, blocks, replicates)


def compute_excess_deletions(steps: Steps, fit: RateFit, days: Array) -> tuple[Array, Array]:
    """Return the deletions in `steps` minus those that `fit` expects up to `days`, and their variance."""
    group = fit.blocks.member_group[steps.trajectory]
    p_deleted = _predict_deletions(fit.rates, group, steps.source, steps.days)
    excess = fit.blocks.sum_until(days, steps.trajectory, steps.age, (steps.target == DELETED) - p_deleted)
    return excess, fit.blocks.sum_until(days, steps.trajectory, steps.age, p_deleted * (1 - p_deleted))


def _aggregate_pairs(steps: Steps, trajectory_group: Array) -> tuple[Array, ...]:
    """Return the distinct pairs of observations: (group, source state, days, counts by target state)."""
    key = trajectory_group[steps.trajectory] * 2 + steps.source
    order = sort_by_key(key, np.argsort(steps.days))
    key = key[order]
    days = np.maximum(steps.days[order], MIN_EXPOSURE_DAYS)
    is_first = np.ones(len(order), bool)
    is_first[1:] = (key[1:] != key[:-1]) | (days[1:] != days[:-1])
    counts = np.bincount((np.cumsum(is_first) - 1) * 3 + steps.target[order], minlength=3 * is_first.sum())
    return key[is_first] // 2, key[is_first] % 2, days[is_first], counts.reshape(-1, 3)


def _compute_observed_information(rates: Array, pairs: tuple, expected: Array) -> Array:
    """Return the observed information, as R's msm does, or the `expected` for a maximum on the boundary."""
    is_interior: Array = np.all(rates > 0, axis=1)
    observed = np.zeros_like(expected)
    for rate, offset in enumerate(np.eye(4) * _DIFFERENCE_STEP):
        lower_score = _evaluate_likelihood(rates * (1 - offset), pairs, is_interior)[1]
        upper_score = _evaluate_likelihood(rates * (1 + offset), pairs, is_interior)[1]
        width = 2 * _DIFFERENCE_STEP * rates[is_interior, rate, None]
        observed[is_interior, rate] = (lower_score - upper_score)[is_interior] / width
    is_interior &= np.linalg.eigvalsh(observed)[:, 0] > 0
    return np.where(is_interior[:, None, None], observed, expected)


def _invert_information(information: Array, is_free: Array) -> Array:
    """Invert the submatrix of the free rates. A ridge gives a singular direction a very large variance."""
    mask = is_free[:, :, None] & is_free[:, None, :]
    ridge = np.where(is_free, np.abs(np.einsum("gii->gi", information)) * 1e-10 + 1e-12, 1)
    return np.linalg.inv(information * mask + ridge[..., None] * np.eye(4)) * mask


def _solve_step(information: Array, is_free: Array, score: Array) -> Array:
    return np.einsum("gij,gj->gi", _invert_information(information, is_free), score)


@jit
def _evaluate_likelihood(rates: Array, pairs: tuple, is_active: Array) -> tuple[Array, Array, Array]:
    """Return each active group's log-likelihood, score and expected information."""
    groups, source, days, counts = pairs
    log_likelihood = np.zeros(len(rates))
    score = np.zeros((len(rates), 4))
    information = np.zeros((len(rates), 4, 4))
    probabilities = np.empty(3)
    jacobian = np.empty((3, 4))
    for pair, group in enumerate(groups):
        if not is_active[group]:
            continue
        fill_transition_row(rates[group], source[pair], days[pair], probabilities, jacobian)
        total = counts[pair, 0] + counts[pair, 1] + counts[pair, 2]
        for target in range(3):
            count = counts[pair, target]
            probability = max(probabilities[target], 1e-100)
            if count:
                log_likelihood[group] += count * math.log(probability)
            # Without the 1e-6 floor, a rate of 0 would have infinite information and could never increase.
            weight = total / max(probability, 1e-6)
            for i in range(4):
                score[group, i] += count / probability * jacobian[target, i]
                for j in range(4):
                    information[group, i, j] += weight * jacobian[target, i] * jacobian[target, j]
    return log_likelihood, score, information


@jit
def _predict_deletions(rates: Array, groups: Array, source: Array, days: Array) -> Array:
    p_deleted = np.empty(len(groups))
    probabilities = np.empty(3)
    jacobian = np.empty((3, 4))
    for step, group in enumerate(groups):
        fill_transition_row(rates[group], int(source[step]), days[step], probabilities, jacobian)
        p_deleted[step] = probabilities[DELETED]
    return p_deleted
