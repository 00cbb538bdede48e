"""Confidence intervals for estimates and their differences.

One user's trajectories are correlated, so the variance comes from a jackknife clustered by user. The
"textbook" variance, which assumes independent trajectories, is its lower bound.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from basketlab.data.arrays import Array
from basketlab.lists.groups import MAX_BLOCKS, JackknifeBlocks

ALPHA = 0.05
_BOUNDARY_TOLERANCE = 1e-12  # the maximum distance at which a proportion counts as exactly 0 or 1


@dataclass(frozen=True)
class Estimate:
    """Point estimates as [group, column], with the inputs of their confidence intervals."""

    value: Array
    textbook_variance: Array
    blocks: JackknifeBlocks
    replicates: Array | None = None  # [block, column]: `value` without each block, if users are resampled

    @property
    def deviations(self) -> Array:
        """The replicates, centred by group and scaled so that their squares sum to the variance."""
        assert self.replicates is not None
        group = self.blocks.group
        block_counts = np.maximum(self.blocks.block_counts, 1)[:, None]
        change = np.nan_to_num(self.replicates - self.value[group])
        centred = change - (self.blocks.sum_by_group(change) / block_counts)[group]
        return centred * np.sqrt(1 - 1 / block_counts)[group]

    @property
    def jackknife_variance(self) -> Array:
        """The variance of `value` according to the replicates."""
        return self.blocks.sum_by_group(self.deviations**2)

    def compute_margin(self, alpha: float = ALPHA) -> Array:
        """Return the margin of error at the significance level `alpha`; at least the textbook margin."""
        textbook_margin = ndtri(1 - alpha / 2) * np.sqrt(self.textbook_variance)
        if self.replicates is None:
            return textbook_margin
        t_quantiles = np.append([0, 0], stdtrit(np.arange(1, MAX_BLOCKS), 1 - alpha / 2))
        margin = t_quantiles[self.blocks.block_counts, None] * np.sqrt(self.jackknife_variance)
        return np.maximum(textbook_margin, margin)

    def compute_interval(self, alpha: float = ALPHA) -> tuple[Array, Array]:
        """Return the bounds of the symmetric interval at the significance level `alpha`."""
        margin = self.compute_margin(alpha)
        return self.value - margin, self.value + margin


@dataclass(frozen=True)
class ProportionEstimate(Estimate):
    """An estimate between 0 and 1."""

    sample_size: Array | float = np.inf
    min_interval: tuple[Array | float, Array | float] = (1.0, 0.0)  # bounds that every interval must cover

    def compute_interval(self, alpha: float = ALPHA) -> tuple[Array, Array]:
        """Return the normal interval at `alpha` on the scale log(-log(1 - p)), widened for small samples.

        If n trials all have one outcome, the Clopper-Pearson bound for the other is 1 - (alpha / 2)^(1 / n).
        At 0 or 1 the variance between users is not estimable, so each user then counts as one trial.
        """
        is_interior = (self.value > _BOUNDARY_TOLERANCE) & (self.value < 1 - _BOUNDARY_TOLERANCE)
        user_counts = self.blocks.user_counts[:, None]
        size = np.minimum(self.sample_size, self.blocks.member_counts[:, None])
        if self.replicates is not None:
            size = np.where(is_interior | (user_counts < 2), size, np.minimum(size, user_counts))
        with np.errstate(all="ignore"):
            hazard = -np.log1p(-self.value)
            log_margin = self.compute_margin(alpha) / ((1 - self.value) * hazard)
            factor = np.where(is_interior, np.exp(log_margin), 1)
            exact_bound = (alpha / 2) ** (1 / size)
            low = np.minimum(-np.expm1(-hazard / factor), np.minimum(exact_bound, self.min_interval[0]))
            high = np.maximum(-np.expm1(-hazard * factor), np.maximum(1 - exact_bound, self.min_interval[1]))
        return low, high


def estimate_difference(estimate: Estimate, first: Array, second: Array, alpha: float) -> tuple[Array, ...]:
    """Return `estimate` of the groups `first` minus `second`, and its Newcombe interval at `alpha`.

    Groups that have users in common are correlated; the jackknife estimates the correlation.
    """
    low, high = estimate.compute_interval(alpha)
    lower_margin = estimate.value - low
    upper_margin = high - estimate.value
    correlation = _estimate_correlation(estimate, first, second)

    def combine_margins(left: Array, right: Array) -> Array:
        return np.sqrt(left**2 + right**2 - 2 * correlation * left * right)

    difference = estimate.value[first] - estimate.value[second]
    low = difference - combine_margins(lower_margin[first], upper_margin[second])
    high = difference + combine_margins(upper_margin[first], lower_margin[second])
    limit = 1 if isinstance(estimate, ProportionEstimate) else np.inf
    return difference, np.maximum(low, -limit), np.minimum(high, limit)


def _estimate_correlation(estimate: Estimate, first: Array, second: Array) -> Array:
    covariance = np.zeros((len(first), estimate.value.shape[1]))
    if estimate.replicates is None:
        return covariance
    blocks = estimate.blocks
    shape = blocks.group_count, MAX_BLOCKS
    for column, deviations in enumerate(estimate.deviations.T):
        by_bucket = sparse.coo_array((deviations, (blocks.group, blocks.bucket)), shape).toarray()
        covariance[:, column] = (by_bucket[first] * by_bucket[second]).sum(axis=1)
    standard_error = np.sqrt(np.maximum(estimate.textbook_variance, estimate.jackknife_variance))
    scale = standard_error[first] * standard_error[second]
    correlation = np.divide(covariance, scale, out=np.zeros_like(scale), where=scale > 0)
    # The sample correlation of two blocks is always ±1, so it is shrunk towards 0 where blocks are few.
    block_counts = np.minimum(blocks.block_counts[first], blocks.block_counts[second])[:, None]
    return np.clip(correlation, -1, 1) * (1 - 1 / np.maximum(block_counts - 1, 1))
