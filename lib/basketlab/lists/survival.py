"""Nonparametric estimators for right-censored trajectories. The manual calls their results "counted"."""

from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array, compute_offsets
from basketlab.kernels.threads import jit
from basketlab.lists.chain import TO_BUY
from basketlab.lists.groups import JackknifeBlocks
from basketlab.lists.jackknife import ALPHA, ProportionEstimate
from basketlab.lists.trajectories import Trajectories, sort_by_key


class _Curves(NamedTuple):
    survival: Array  # [group, day]: the Kaplan-Meier product
    mean_count: Array  # [group, day]: the mean cumulative number of events
    survival_replicates: Array  # [block, day]; empty unless users are resampled
    count_replicates: Array


def compute_group_maximum(values: Array, blocks: JackknifeBlocks) -> Array:
    """Return the maximum of 0 and the members' `values` in each group of `blocks`."""
    maximum = np.zeros(blocks.group_count)
    np.maximum.at(maximum, blocks.member_group, values)
    return maximum


def estimate_deleted(
    trajectories: Trajectories, blocks: JackknifeBlocks, days: Array, resample: bool
) -> ProportionEstimate:
    """Return 1 - the Kaplan-Meier survival of `trajectories` at `days`; if `resample`, also without `blocks`.

    It is NaN if `days` exceeds all follow-up and some items survive. If only items with shorter follow-up
    survive, the curve keeps its last value, and its interval extends almost to 1.
    """
    duration = trajectories.days
    is_deleted = trajectories.is_deleted
    no_events = np.empty(0, np.int32), np.empty(0)
    curves = _compute_curves(no_events, (duration, is_deleted), blocks, days, resample)
    is_extrapolated = compute_group_maximum(trajectories.follow_up_days, blocks)[:, None] < days
    is_unknown = is_extrapolated & (curves.survival > 0) | (blocks.member_counts == 0)[:, None]
    survival = np.where(is_unknown, np.nan, curves.survival)

    # Greenwood's sum telescopes over tied deletions, if they are sorted before censored trajectories.
    order = sort_by_key(blocks.member_group, np.lexsort((~is_deleted, duration)))
    risk_size = np.cumsum(blocks.member_counts)[blocks.member_group[order]] - np.arange(len(order))
    greenwood_terms = is_deleted[order] / (risk_size * np.maximum(risk_size - 1, 1))
    variance = survival**2 * blocks.sum_until(days, order, duration[order], greenwood_terms)

    def count_at_least(values: Array) -> Array:
        return blocks.sum_until(-days[::-1], slice(None), -values)[:, ::-1]

    # Greenwood's variance is constant between deletions, however small the risk set becomes.
    min_high = 1 - survival * (ALPHA / 2) ** (1 / np.maximum(count_at_least(duration), 1))
    is_complete = trajectories.follow_up_days >= compute_group_maximum(duration, blocks)[blocks.member_group]
    sample_size = count_at_least(np.where(is_complete, np.inf, trajectories.follow_up_days))
    replicates = 1 - curves.survival_replicates if resample else None
    return ProportionEstimate(1 - survival, variance, blocks, replicates, sample_size, (1, min_high))


def estimate_bought(trajectories: Trajectories, blocks: JackknifeBlocks, days: Array) -> Array:
    """Return the proportion of `trajectories` bought within `days` (Aalen-Johansen), by group of `blocks`."""
    steps = trajectories.steps
    is_first = np.diff(steps.trajectory, prepend=np.int32(-1)) != 0
    is_event = steps.is_purchase & is_first
    events = steps.trajectory[is_event], steps.age[is_event]
    exits = steps.age[is_first], steps.target[is_first] != TO_BUY
    return np.minimum(_compute_curves(events, exits, blocks, days, resample=False).mean_count, 1)


def estimate_purchases(
    trajectories: Trajectories, blocks: JackknifeBlocks, days: Array, resample: bool
) -> tuple[Array, Array]:
    """Return the mean purchases of `trajectories` within `days` (Ghosh-Lin), by group of `blocks`.

    The second result has the jackknife replicates, and is empty unless `resample`.
    """
    steps = trajectories.steps
    events = steps.trajectory[steps.is_purchase], steps.age[steps.is_purchase]
    curves = _compute_curves(events, (trajectories.days, trajectories.is_deleted), blocks, days, resample)
    return curves.mean_count, curves.count_replicates


def estimate_proportion(flags: Array, blocks: JackknifeBlocks, resample: bool) -> ProportionEstimate:
    """Return the mean of `flags` in each group of `blocks`, as [group, 1], with replicates if `resample`."""
    columns = [np.bincount(blocks.member_block, weights, len(blocks.group)) for weights in (flags, None)]
    block_totals = np.column_stack(columns)
    totals = blocks.sum_by_group(block_totals)
    remainders = totals[blocks.group] - block_totals
    with np.errstate(invalid="ignore"):
        value = totals[:, :1] / totals[:, 1:]
        replicates = remainders[:, :1] / remainders[:, 1:] if resample else None
        return ProportionEstimate(value, value * (1 - value) / totals[:, 1:], blocks, replicates)


def _compute_curves(
    events: tuple, exits: tuple, blocks: JackknifeBlocks, days: Array, resample: bool
) -> _Curves:
    """Return the survival and the mean cumulative count of `events` at `days`.

    `events` has each event's trajectory and age; `exits` each trajectory's duration and terminal flag.
    """
    trajectory, age = events
    duration, is_terminal = exits
    order = sort_by_key(blocks.member_group, np.argsort(duration))
    event_order = sort_by_key(blocks.member_group[trajectory], np.argsort(age))
    event_counts = np.bincount(blocks.member_group[trajectory], minlength=blocks.group_count)
    estimates = np.zeros((2, blocks.group_count, len(days)))
    replicates = np.zeros((2, len(blocks.group) * resample, len(days)))
    curves = _Curves(*estimates, *replicates)
    exit_offsets = compute_offsets(blocks.member_counts)
    _fill_curves(
        (duration[order], is_terminal[order], blocks.member_block[order], exit_offsets),
        (age[event_order], blocks.member_block[trajectory[event_order]], compute_offsets(event_counts)),
        compute_offsets(blocks.block_counts * resample),
        days,
        curves,
    )
    return curves


@jit
def _fill_curves(exits: tuple, events: tuple, block_offsets: Array, days: Array, curves: _Curves) -> None:
    """Fill `curves`: each event adds the survival just before it, divided by the size of the risk set."""
    duration, is_terminal, exit_block, exit_offsets = exits
    age, event_block, event_offsets = events
    for group in range(len(exit_offsets) - 1):
        start = exit_offsets[group]  # the risk set is start:stop
        stop = exit_offsets[group + 1]
        event = event_offsets[group]
        first_block = block_offsets[group]
        block_count = block_offsets[group + 1] - first_block
        block_at_risk = np.zeros(block_count)
        block_exits = np.zeros(block_count)
        replicate_total = np.zeros(block_count)
        replicate_survival = np.ones(block_count)
        survival = 1.0
        total = 0.0
        for trajectory in range(start, stop if block_count else start):
            block_at_risk[exit_block[trajectory] - first_block] += 1
        for column, day in enumerate(days):
            while True:
                has_event = event < event_offsets[group + 1] and age[event] <= day
                if start < stop and (duration[start] < age[event] if has_event else duration[start] <= day):
                    tie_stop = start
                    exit_count = 0
                    while tie_stop < stop and duration[tie_stop] == duration[start]:
                        exit_count += is_terminal[tie_stop]
                        if block_count:
                            block_exits[exit_block[tie_stop] - first_block] += is_terminal[tie_stop]
                        tie_stop += 1
                    survival *= 1 - exit_count / (stop - start)
                    for block in range(block_count if exit_count else 0):
                        at_risk = max(stop - start - block_at_risk[block], 1.0)
                        replicate_survival[block] *= 1 - (exit_count - block_exits[block]) / at_risk
                    for trajectory in range(start, tie_stop if block_count else start):
                        block_at_risk[exit_block[trajectory] - first_block] -= 1
                        block_exits[exit_block[trajectory] - first_block] = 0
                    start = tie_stop
                elif has_event:
                    total += survival / (stop - start)
                    for block in range(block_count):
                        is_included = block != event_block[event] - first_block
                        at_risk = max(stop - start - block_at_risk[block], 1.0)
                        replicate_total[block] += is_included * replicate_survival[block] / at_risk
                    event += 1
                else:
                    break
            curves.survival[group, column] = survival
            curves.mean_count[group, column] = total
            for block in range(block_count):
                curves.survival_replicates[first_block + block, column] = replicate_survival[block]
                curves.count_replicates[first_block + block, column] = replicate_total[block]
