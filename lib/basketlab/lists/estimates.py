"""All estimates for one log under one grouping, as arrays. `results.py` converts them to tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from basketlab.data.arrays import Array
from basketlab.lists import chain, survival
from basketlab.lists.groups import JackknifeBlocks, group_rows
from basketlab.lists.jackknife import ALPHA, Estimate, ProportionEstimate
from basketlab.lists.log import Log
from basketlab.lists.rate_fitting import fit_exact_times
from basketlab.lists.snapshots import compute_excess_deletions, fit_snapshots
from basketlab.lists.trajectories import Trajectories

_MIN_MISFIT = 0.01  # the minimum absolute difference between the chain and Kaplan-Meier for a misfit
_MIN_EXPECTED_COUNT = 5  # the goodness-of-fit test's minimum expected count of deletions and of survivors


@dataclass(eq=False, repr=False)
class Estimates:
    """The fitted chain and the nonparametric estimates of each group, as [group, horizon]."""

    log: Log
    trajectories: Trajectories
    by: Sequence[str]  # the groupings; `labels` has these columns and one row per group
    days: Array  # the horizons, in increasing order
    snapshots: bool  # whether rows are observations of a state, rather than transitions
    resample: bool  # whether intervals come from the jackknife over users

    def __post_init__(self) -> None:
        first_row = self.trajectories.first_row
        self._rows = np.concatenate([first_row, self.trajectories.offer_row])
        self.labels, self._row_group = group_rows(self.log, self._rows, self.by)
        self.blocks = self._build_blocks(slice(len(first_row)))
        fit_rates = fit_snapshots if self.snapshots else fit_exact_times
        self.fit = fit_rates(self.trajectories.steps, self.blocks, self.resample)

    @property
    def horizons(self) -> Array:
        """`days` for display: integers, unless a horizon has a fractional part."""
        return self.days if (self.days % 1).any() else self.days.astype(int)

    @cached_property
    def chain_deleted(self) -> ProportionEstimate:
        """The chain's P(deleted)."""
        return self.fit.estimate_deleted(self.days)

    @cached_property
    def km_deleted(self) -> ProportionEstimate:
        """The Kaplan-Meier proportion deleted."""
        return survival.estimate_deleted(self.trajectories, self.blocks, self.days, self.resample)

    @cached_property
    def acceptance(self) -> ProportionEstimate:
        """The proportion of offers accepted. An offer without a response counts as not accepted."""
        blocks = self._build_blocks(slice(len(self.trajectories.first_row), None))
        return survival.estimate_proportion(self.trajectories.is_accepted, blocks, self.resample)

    @cached_property
    def max_follow_up_days(self) -> Array:
        """The days from each group's first `to_buy` to the end of observation."""
        return survival.compute_group_maximum(self.trajectories.follow_up_days, self.blocks)

    @cached_property
    def is_extrapolated(self) -> Array:
        """Whether the horizon exceeds the follow-up of every trajectory."""
        return self.max_follow_up_days[:, None] < self.days

    @cached_property
    def is_misfit(self) -> Array:
        """Whether the chain and Kaplan-Meier differ significantly, at 5% over all horizons of a group.

        In snapshots Kaplan-Meier lags, because a deletion is recorded at the next observation. There the
        observed deletions are compared with those that the chain expects at the same observations.
        """
        chain_deleted = self.chain_deleted
        size = np.maximum(self.blocks.member_counts, 1)[:, None]
        alpha = ALPHA / len(self.days)
        if self.snapshots:
            excess, variance = compute_excess_deletions(self.trajectories.steps, self.fit, self.days)
            residual = excess / size
            margin = ndtri(1 - alpha / 2) * np.sqrt(variance) / size
        else:
            km_deleted = self.km_deleted
            residual = km_deleted.value - chain_deleted.value
            # Hausman's test: under the chain, the residual's variance is Kaplan-Meier's minus the chain's.
            binomial_variance = chain_deleted.value * (1 - chain_deleted.value) / size
            variance = np.maximum(km_deleted.textbook_variance, binomial_variance)
            variance -= chain_deleted.textbook_variance
            variance = np.maximum(variance, km_deleted.textbook_variance / 10)
            replicates = km_deleted.replicates
            replicates = None if replicates is None else replicates - chain_deleted.replicates
            margin = Estimate(residual, variance, self.blocks, replicates).compute_margin(alpha)
        is_significant = np.abs(residual) > 0.5 / size + margin
        is_testable = size * np.minimum(chain_deleted.value, 1 - chain_deleted.value) >= _MIN_EXPECTED_COUNT
        is_testable |= size * np.abs(residual) >= 2 * _MIN_EXPECTED_COUNT  # few expected, but many observed
        return is_significant & is_testable & (np.abs(residual) > _MIN_MISFIT) & ~self.is_extrapolated

    def estimate_purchases(self) -> Array:
        """Return P(bought) and mean purchases, stacked: nonparametric where possible, else the chain's."""
        rates = np.where(self.fit.exposure[:, :1] > 0, self.fit.rates, np.nan)
        p_bought = chain.compute_p_bought(rates, self.days)
        parametric = np.array([p_bought, chain.compute_expected_purchases(rates, self.days)])
        if self.snapshots:
            return parametric
        p_bought = survival.estimate_bought(self.trajectories, self.blocks, self.days)
        purchases, _ = survival.estimate_purchases(self.trajectories, self.blocks, self.days, resample=False)
        nonparametric = np.array([p_bought, purchases])
        return np.where(np.isnan(self.km_deleted.value), np.maximum(parametric, nonparametric), nonparametric)

    def jackknife_purchases(self, per_offer: bool) -> Estimate:
        """Return the mean purchases per offer or, if not `per_offer`, per trajectory, always with replicates.

        A user's offers and trajectories share a block, because acceptance and purchases are correlated.
        """
        trajectories = self.trajectories
        joint_blocks = self._build_blocks(slice(None))
        blocks = joint_blocks.select_members(slice(len(trajectories.first_row)))
        if self.snapshots:
            fit = fit_snapshots(trajectories.steps, blocks, resample=True)
            assert fit.replicates is not None
            value = chain.compute_expected_purchases(fit.rates, self.days)
            replicates = chain.compute_expected_purchases(fit.replicates, self.days)
        else:
            value, replicates = survival.estimate_purchases(trajectories, blocks, self.days, resample=True)
        if per_offer:
            blocks = joint_blocks.select_members(slice(len(trajectories.first_row), None))
            acceptance = survival.estimate_proportion(trajectories.is_accepted, blocks, resample=True)
            value = value * acceptance.value
            replicates = replicates * acceptance.replicates
        # The variance is at least that of a Poisson count, plus 0.5 so that it is never 0.
        size = np.maximum(blocks.member_counts, 1)[:, None]
        return Estimate(value, (value * size + 0.5) / size**2, blocks, replicates)

    def build_table(self, columns: dict[str, Array]) -> pd.DataFrame:
        """Return a row per group and horizon from `columns` of [group, horizon], [group, 1] or [horizon]."""
        shape = np.broadcast_shapes((len(self.labels), 1), *map(np.shape, columns.values()))
        labels = self.labels.take(np.repeat(np.arange(shape[0]), shape[1])).reset_index(drop=True)
        flat_columns = {name: np.broadcast_to(array, shape).ravel() for name, array in columns.items()}
        return labels.assign(**flat_columns)

    def _build_blocks(self, members: slice) -> JackknifeBlocks:
        """Return the blocks of a slice of the trajectories followed by the offers."""
        group = self._row_group[members]
        return JackknifeBlocks.from_rows(self.log, self._rows[members], group, len(self.labels))
