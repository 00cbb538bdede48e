"""Maximum-likelihood estimates of the chain's rates from exact times, for many groups at once."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln, xlogy

from basketlab.data.arrays import Array
from basketlab.data.dates import SECONDS_PER_DAY
from basketlab.lists.chain import DELETED, SOURCE_STATE, compute_p_deleted, compute_p_deleted_gradients
from basketlab.lists.groups import JackknifeBlocks
from basketlab.lists.jackknife import ALPHA, Estimate, ProportionEstimate
from basketlab.lists.trajectories import Steps

MIN_EXPOSURE_DAYS = 1 / SECONDS_PER_DAY  # the lower bound on exposure, which keeps rates finite
_PRIOR_WEIGHT_BOUNDS = (1, 1000)  # the range of the prior weight in `RateFit.shrink_rates`, in transitions


@dataclass(frozen=True)
class RateFit:
    """Each group's fitted rates, as [group, rate]. An unvisited state has zero rates and zero exposure."""

    rates: Array
    covariance: Array  # [group, rate, rate], from the observed information
    log_likelihood: Array
    transition_counts: Array  # observed counts or, in snapshots, the counts that the rates imply
    exposure: Array  # days in the rate's source state
    blocks: JackknifeBlocks
    replicates: Array | None  # [block, rate]: the rates fitted without each block

    @property
    def zero_count_bounds(self) -> Array:
        """The exact Poisson upper confidence bound of each rate, for a transition count of 0."""
        return -np.log(ALPHA / 2) / np.maximum(self.exposure, MIN_EXPOSURE_DAYS)

    def compute_intervals(self) -> tuple[Array, Array]:
        """Return normal intervals on the log scale. A zero rate's interval is [0, its upper bound]."""
        variance = np.einsum("gii->gi", self.covariance)
        margin = Estimate(self.rates, variance, self.blocks, self.replicates).compute_margin()
        with np.errstate(all="ignore"):
            factor = np.exp(margin / self.rates)
            low = np.where(self.rates > 0, self.rates / factor, 0)
            high = np.where(self.rates > 0, self.rates * factor, np.maximum(self.zero_count_bounds, margin))
        return low, high

    def estimate_deleted(self, days: Array) -> ProportionEstimate:
        """Return P(deleted within `days`), with its variance by the delta method.

        That method gives a zero rate no variance. So the interval is widened to include the P(deleted) that
        results when such a rate is raised to its upper bound.
        """
        value = compute_p_deleted(self.rates, days)
        value[self.rates[:, 2:].sum(axis=1) == 0] = 0
        gradients = compute_p_deleted_gradients(self.rates, days)
        variance = np.maximum(np.einsum("gdi,gij,gdj->gd", gradients, self.covariance, gradients), 0)
        low = value.copy()
        high = value.copy()
        for rate, bounds in enumerate(self.zero_count_bounds.T):
            is_zero = self.rates[:, rate] == 0
            perturbed_rates = self.rates[is_zero]
            perturbed_rates[:, rate] = bounds[is_zero]
            perturbed_value = compute_p_deleted(perturbed_rates, days)
            low[is_zero] = np.minimum(low[is_zero], perturbed_value)
            high[is_zero] = np.maximum(high[is_zero], perturbed_value)
        value[self.exposure[:, 0] == 0] = np.nan
        replicates = None if self.replicates is None else compute_p_deleted(self.replicates, days)
        return ProportionEstimate(value, variance, self.blocks, replicates, min_interval=(low, high))

    def shrink_rates(self) -> Array:
        """Return empirical Bayes rates: each has a gamma prior, centred on the pooled rate of all groups."""
        columns = map(_shrink_rate, self.transition_counts.T, self.exposure.T, strict=True)
        return np.column_stack(list(columns))


def count_transitions(steps: Steps, group: Array, group_count: int) -> tuple[Array, Array]:
    """Return the counts and exposure of `steps` by each trajectory's `group`, as [`group_count`, 4]."""
    cell = group[steps.trajectory] * 2 + steps.source
    exposure = np.bincount(cell, steps.days, 2 * group_count).reshape(group_count, 2)
    counts = np.bincount(cell * 3 + steps.target, minlength=6 * group_count).reshape(group_count, 2, 3)
    counts = counts[:, SOURCE_STATE, [1, 0, DELETED, DELETED]]
    return counts.astype(float), exposure[:, SOURCE_STATE].astype(float)


def estimate_rates(transition_counts: Array, exposure: Array) -> Array:
    """Return the maximum-likelihood rates q[i, j] = `transition_counts`[i, j] / `exposure`[i]."""
    return transition_counts / np.maximum(exposure, MIN_EXPOSURE_DAYS)


def fit_exact_times(steps: Steps, blocks: JackknifeBlocks, resample: bool) -> RateFit:
    """Return the fit to `steps` of each group of `blocks`, with jackknife replicates if `resample`."""
    block_counts, block_exposure = count_transitions(steps, blocks.member_block, len(blocks.group))
    counts = blocks.sum_by_group(block_counts)
    exposure = blocks.sum_by_group(block_exposure)
    rates = estimate_rates(counts, exposure)
    covariance = estimate_rates(rates, exposure)[..., None] * np.eye(4)
    log_likelihood = (xlogy(counts, rates) - rates * exposure).sum(axis=1)
    replicates = None
    if resample:
        replicate_counts = counts[blocks.group] - block_counts
        replicates = estimate_rates(replicate_counts, exposure[blocks.group] - block_exposure)
    exposure[(counts[:, :2] + counts[:, 2:] > 0)[:, SOURCE_STATE] & (exposure == 0)] = MIN_EXPOSURE_DAYS
    return RateFit(rates, covariance, log_likelihood, counts, exposure, blocks, replicates)


def _shrink_rate(counts: Array, exposure: Array) -> Array:
    if not counts.any():
        return np.zeros_like(counts)
    pooled_rate = counts.sum() / exposure.sum()
    expected = pooled_rate * exposure

    def compute_loss(log_weight: float) -> float:
        """Return the negative binomial's negative log-likelihood, without its constant terms."""
        weight = np.exp(log_weight)
        terms = gammaln(counts + weight) - (counts + weight) * np.log(expected + weight)
        return -float(terms.sum() + len(counts) * (weight * log_weight - gammaln(weight)))

    optimum = minimize_scalar(compute_loss, bounds=np.log(_PRIOR_WEIGHT_BOUNDS), options={"xatol": 0.01})
    weight = np.exp(optimum.x)
    return pooled_rate * (counts + weight) / (expected + weight)
