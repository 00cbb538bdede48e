"""Pairwise tests between recommenders, the winner, and the sample size that a verdict needs."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from basketlab.data.arrays import Array
from basketlab.errors import require
from basketlab.lists.estimates import Estimates
from basketlab.lists.jackknife import ALPHA, estimate_difference
from basketlab.lists.log import OWN
from basketlab.lists.survival import estimate_proportion

MAX_RECOMMENDERS = 200
_VERDICT_DAYS = 30  # the preferred horizon of the verdict, in days; the nearest tested horizon is used
_POWER = 0.8  # the statistical power for the sample size calculation
_MIN_EFFECT_SIZE = 0.05  # the minimum difference in proportion deleted for the sample size calculation


def compare_recommenders(estimates: Estimates) -> pd.DataFrame:
    """Return the differences of all pairs in `estimates`, with Bonferroni intervals at each horizon.

    Purchases are compared per offer or, if the log lacks the offers of any recommender, per trajectory.
    """
    groups = _get_recommender_groups(estimates)
    require(
        len(groups) <= MAX_RECOMMENDERS,
        f"The log has {len(groups):,} recommenders; pairwise comparison supports at most {MAX_RECOMMENDERS}. "
        "Check the recommender column, or filter the rows.",
    )
    first, second, alpha = _enumerate_pairs(groups)
    per_offer = bool(estimates.acceptance.blocks.member_counts[groups].all())
    purchases = estimate_difference(estimates.jackknife_purchases(per_offer), first, second, alpha)
    pairs = compare_deletions(estimates, first, second, alpha)
    for name, values in zip(("difference", "low", "high"), purchases, strict=True):
        pairs[f"purchases_{name}"] = np.where(pairs["basis"] == "beyond data", np.nan, values.ravel())
    return pairs.assign(purchases_per="offer" if per_offer else "listed item")


def compare_deletions(estimates: Estimates, first: Array, second: Array, alpha: float) -> pd.DataFrame:
    """Return the proportion deleted in the groups `first` minus `second` of `estimates`, tested at `alpha`.

    With exact times the test uses Kaplan-Meier, which is consistent even if the chain misfits. In snapshots
    Kaplan-Meier lags, so the test uses the chain unless the chain misfits. An extrapolation or a single user
    is not tested.
    """
    chain_difference = estimate_difference(estimates.chain_deleted, first, second, alpha)
    km_difference = estimate_difference(estimates.km_deleted, first, second, alpha)
    is_extrapolated = estimates.is_extrapolated[first] | estimates.is_extrapolated[second]
    is_misfit: Array = np.any(estimates.is_misfit, axis=1, keepdims=True)
    uses_km = ~is_extrapolated & (is_misfit[first] | is_misfit[second] | (not estimates.snapshots))
    difference, low, high = np.where(uses_km, km_difference, chain_difference)
    user_counts = estimates.blocks.user_counts[:, None]
    has_one_user = np.minimum(user_counts[first], user_counts[second]) < 2
    basis = np.select(
        [is_extrapolated, has_one_user, uses_km], ["beyond data", "one user", "counted"], "chain"
    )
    names = estimates.labels["recommender"].to_numpy()
    columns = {
        "first": names[first, None],
        "second": names[second, None],
        "days": estimates.horizons,
        "difference": difference,
        "low": low,
        "high": high,
        "differ": ((low > 0) | (high < 0)) & ~is_extrapolated & ~has_one_user,
        "basis": basis,
        **dict(zip(("chain_difference", "chain_low", "chain_high"), chain_difference, strict=True)),
    }
    return pd.DataFrame({name: np.broadcast_to(array, low.shape).ravel() for name, array in columns.items()})


def add_reversed_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the differences `pairs`, followed by the same rows with first and second swapped."""
    swapped = pairs.assign(first=pairs["second"], second=pairs["first"])
    for prefix in ("", "chain_", "purchases_"):
        difference, low, high = (prefix + name for name in ("difference", "low", "high"))
        swapped[[difference, low, high]] = -pairs[[difference, high, low]].to_numpy()
    return pd.concat([pairs, swapped], ignore_index=True)


def format_verdict(pairs: pd.DataFrame) -> str:
    """Return the verdict on `pairs`: a winner has significantly the fewest deletions, and no fewer purchases.

    Deletions alone would reward a recommender whose items are ignored: never bought, and never deleted.
    """
    if pairs.empty:
        return "No verdict: fewer than two recommenders have put an item on a list."
    leader_pairs = _select_leader_pairs(pairs)
    if leader_pairs.empty:
        if (pairs["basis"] == "one user").any():
            return "No verdict: a recommender with one user cannot be told apart from that user's habits."
        return f"No verdict yet: no two recommenders have been followed for {pairs['days'].min():g} days."
    closest_pair = leader_pairs.iloc[0]
    leader, days = closest_pair[["first", "days"]]
    points, low, high = -100 * closest_pair[["difference", "high", "low"]]
    lead = (
        f"{abs(points):.1f} points fewer than {closest_pair['second']} "
        f"(95% interval {low:.1f} to {high:.1f}, {closest_pair['basis']})"
    )
    tied_names = ", ".join(leader_pairs.loc[~leader_pairs["differ"], "second"])
    if len(losing_pairs := leader_pairs[leader_pairs["purchases_high"] < 0]):
        pair = losing_pairs.loc[losing_pairs["purchases_difference"].idxmin()]
        deficit, low, high = -pair[["purchases_difference", "purchases_high", "purchases_low"]]
        sentence = (
            f"No clear winner within {days:g} days, as deletions and purchases disagree. "
            f"Fewest items are deleted for {leader}, {lead}, but {pair['second']} brings {deficit:.2f} more "
            f"purchases per {pair['purchases_per']} (95% interval {low:.2f} to {high:.2f})."
        )
    elif tied_names:
        sentence = (
            f"No clear winner within {days:g} days: {leader} has the fewest deletions, {lead}, "
            f"but cannot be told apart from {tied_names}."
        )
    else:
        sentence = f"Within {days:g} days, {leader} has the fewest deletions: {lead}."
    untested_names = sorted({*pairs["first"], *pairs["second"]} - {leader, *leader_pairs["second"]})
    return sentence + (f" Too little data to judge {', '.join(untested_names)}." if untested_names else "")


class SampleSize(NamedTuple):
    """The additional `lists` (users; None if unknown) and `days` for a verdict, also as a `sentence`."""

    lists: int | None
    days: int
    sentence: str


def estimate_sample_size(estimates: Estimates, pairs: pd.DataFrame) -> SampleSize | None:
    """Return the sample size to separate the top two of `estimates`, or None if `pairs` already does.

    The standard error is proportional to 1 / sqrt(lists). Until a horizon is reached, the raw proportions
    deleted approximate those at the horizon.
    """
    groups = _get_recommender_groups(estimates)
    horizon = float(estimates.days[0])
    if len(groups) < 2:
        sentence = f"A verdict needs items from two recommenders, followed for {_format_days(horizon)}."
        return SampleSize(None, math.ceil(horizon), sentence)
    _, _, alpha = _enumerate_pairs(groups)
    if len(leader_pairs := _select_leader_pairs(pairs)):
        tied_pairs = leader_pairs[~leader_pairs["differ"]]
        if tied_pairs.empty:
            return None
        difference, low, high, horizon = tied_pairs[["difference", "low", "high", "days"]].iloc[0]
        remaining_days = 0.0
    else:
        deleted = estimate_proportion(estimates.trajectories.is_deleted, estimates.blocks, estimates.resample)
        first, second = groups[np.argsort(deleted.value[groups, 0], kind="stable")[:2], None]
        difference, low, high = np.ravel(estimate_difference(deleted, first, second, alpha))
        remaining_days = max(horizon - np.sort(estimates.max_follow_up_days[groups])[-2], 0)

    effect_size = max(abs(difference), _MIN_EFFECT_SIZE)
    z = ndtri(1 - alpha / 2)
    size_ratio = ((high - low) / 2 / z * (z + ndtri(_POWER)) / effect_size) ** 2
    list_count = math.ceil(len(estimates.log.user.categories) * max(size_ratio - 1, 0))
    single_user_group_count = int((estimates.blocks.user_counts[groups] < 2).sum())
    list_count = max(list_count, single_user_group_count * len(groups))
    effect = f"a gap of {100 * effect_size:.0f} points in deletions"
    if not list_count and remaining_days:
        delay = _format_days(remaining_days, "more ")
        sentence = f"A verdict needs about {delay}, and no more lists to show {effect}."
        return SampleSize(0, math.ceil(remaining_days), sentence)
    if not list_count:
        return SampleSize(
            0, 0, f"There are enough lists to show {effect}, so any real gap is probably smaller."
        )
    list_count = int(float(f"{list_count:.2g}"))
    sentence = (
        f"No verdict is possible for another {_format_days(remaining_days)}. " if remaining_days else ""
    )
    sentence += f"Showing {effect} needs about {list_count:,} more list{'s' if list_count > 1 else ''}"
    return SampleSize(list_count, math.ceil(horizon), f"{sentence}, followed for {_format_days(horizon)}.")


def _format_days(days: float, modifier: str = "") -> str:
    return f"{math.ceil(days)} {modifier}day{'s' if days > 1 else ''}"


def _get_recommender_groups(estimates: Estimates) -> Array:
    """Return the group indices of the recommenders that have a trajectory."""
    return np.flatnonzero((estimates.labels["recommender"] != OWN) & (estimates.blocks.member_counts > 0))


def _enumerate_pairs(groups: Array) -> tuple[Array, Array, float]:
    """Return the two sides of every pair of `groups`, and the Bonferroni significance level."""
    first, second = (groups[side] for side in np.triu_indices(len(groups), 1))
    return first, second, ALPHA / max(len(first), 1)


def _select_leader_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the `pairs` of the recommender with the fewest deletions, the smallest lead first.

    The horizon is the tested one nearest to _VERDICT_DAYS. If no pair is tested, the result is empty.
    """
    pairs = pairs[pairs["basis"].isin(["counted", "chain"])]
    if pairs.empty:
        return pairs
    days = pairs["days"].iloc[np.abs(np.log(pairs["days"] / _VERDICT_DAYS)).argmin()]
    pairs = add_reversed_pairs(pairs[pairs["days"] == days])
    leader = pairs.groupby("first")["difference"].max().idxmin()
    return pairs[pairs["first"] == leader].sort_values("difference", ascending=False, kind="stable")
