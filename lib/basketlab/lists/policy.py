"""Iterative recommendation (section 4.2 of the paper): the app's `Policy`, and its simulation, `trial`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.errors import require
from basketlab.lists import simulation
from basketlab.lists.chain import DELETED, TO_BUY, compute_p_deleted
from basketlab.lists.cleaning import clean_log, find_observation_end
from basketlab.lists.loading import Time, load_log
from basketlab.lists.rate_fitting import count_transitions, estimate_rates
from basketlab.lists.trajectories import build_trajectories


class Tally(NamedTuple):
    """The sufficient statistics of one recommender on one list, in the order of `Rates`."""

    transition_counts: Array
    exposure: Array  # the days at risk in each rate's source state


def tallies(log: Any, end: Time | None = None) -> dict[str, Tally]:
    """Return each recommender's tally in one list's `log` until `end`, for `Policy.choose`."""
    log = clean_log(load_log(log))
    trajectories = build_trajectories(log, find_observation_end(log, end).time, adaptive=True)
    names = log.recommender.categories
    codes = log.recommender.codes[trajectories.first_row].astype(np.int64)
    counts, exposure = count_transitions(trajectories.steps, codes, len(names))
    return {names[code]: Tally(counts[code], exposure[code]) for code in np.unique(codes)}


@dataclass(frozen=True)
class Policy:
    """Replace a list's recommender when too many of its items are deleted (Schopfer and Keller, 4.2).

    `critical`: the threshold on P(deleted within `days`) on one list, above which a recommender fails there.
    `min_deletions`: the minimum number of deletions on a list before a recommender can fail.
    `random_share`: the proportion of lists that are never switched. Only these give an unbiased comparison.
    """

    critical: float = 0.5
    days: float = 30
    min_deletions: int = 2
    random_share: float = 0.2

    def __post_init__(self) -> None:
        require(0 < self.critical < 1, f"`critical`={self.critical} is out of range; expected (0, 1).")
        require(0 < self.random_share <= 1, f"`random_share`={self.random_share} is not in (0, 1].")
        require(self.days > 0, f"`days`={self.days} is out of range; expected more than 0.")
        require(self.min_deletions >= 1, f"`min_deletions`={self.min_deletions} must be at least 1.")

    def assign(self, recommenders: Sequence[str], rng: np.random.Generator) -> tuple[str, str]:
        """Return one of `recommenders` for a new list, and "random" or "adaptive", both drawn from `rng`."""
        recommender = recommenders[int(rng.integers(len(recommenders)))]
        return recommender, "random" if rng.random() < self.random_share else "adaptive"

    def choose(self, current: str, tallies: Mapping[str, Tally], recommenders: Sequence[str]) -> str:
        """Return the recommender for an adaptive list, given `tallies`: `current`, unless it has failed.

        Its successor is the first of `recommenders` that has not failed, else the lowest in P(deleted).
        """
        scores = {}
        for name in sorted(recommenders, key=lambda name: name != current):
            if name not in tallies or tallies[name].transition_counts[2:].sum() < self.min_deletions:
                return name
            rates = estimate_rates(*tallies[name])
            scores[name] = compute_p_deleted(rates[None], np.array([self.days])).item()
            if scores[name] <= self.critical:
                return name
        return min(scores, key=scores.__getitem__)


def trial(
    policy: Policy | str | None,
    rates: Mapping[str, Sequence[float]] = simulation.EXAMPLE_RATES,
    users: int = 1000,
    weeks: int = 26,
    *,
    spread: float = 1.0,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the log of `users` who each accept one suggestion a week for `weeks`, from 1 January 2024.

    `policy` is a Policy, the name of one recommender of `rates` for all users, or None for random assignment.
    Each user and recommender has a frailty, with `spread` as in `simulate`. Frailties depend only on `seed`.
    """
    names = list(rates)
    rng = np.random.default_rng(seed)
    rate_table = np.tile(np.array(list(rates.values()), float), (users, 1))
    user_rates = simulation.apply_frailty(rate_table, spread * rng.standard_normal(len(rate_table)))
    user_rates = user_rates.reshape(users, len(names), 4)
    rule = policy if isinstance(policy, Policy) else Policy(random_share=1)
    initial_names, assignment = zip(*(rule.assign(names, rng) for _ in range(users)), strict=True)
    current = np.array([names.index(policy if isinstance(policy, str) else name) for name in initial_names])

    start_week, user = np.divmod(np.arange(weeks * users), users)
    recommender = np.zeros(len(user), int)
    state = np.full(len(user), TO_BUY)
    totals = Tally(np.zeros_like(user_rates), np.zeros_like(user_rates))
    events = []
    for week in range(weeks):
        recommender[start_week == week] = current
        events.append((np.flatnonzero(start_week == week), 7.0 * week, TO_BUY))
        active_indices = np.flatnonzero((start_week <= week) & (state != DELETED))
        source = state.copy()
        entry_day = np.full(len(user), 7.0 * week)
        end_day = 7 * (week + 1)
        chain_rates = user_rates[user, recommender]
        transitions = simulation.advance_chains(
            chain_rates, state, active_indices, entry_day[active_indices], end_day, rng
        )
        events += transitions
        survivors = active_indices[state[active_indices] != DELETED]
        for chain, day, target in [*transitions, (survivors, end_day, state[survivors])]:
            indices = user[chain], recommender[chain]
            _add_sojourns(totals, indices, source[chain], target, day - entry_day[chain])
            source[chain] = target
            entry_day[chain] = day
        for index in np.flatnonzero(np.array(assignment) == "adaptive"):
            user_tallies = map(Tally, totals.transition_counts[index], totals.exposure[index], strict=True)
            name = rule.choose(names[current[index]], dict(zip(names, user_tallies, strict=True)), names)
            current[index] = names.index(name)
    return simulation.build_log_frame(
        events,
        user=simulation.format_ids("u", user),
        item=simulation.format_ids("i", start_week),
        recommender=pd.Categorical.from_codes(recommender, names),
        assignment=pd.Categorical(assignment)[user],
    )


def _add_sojourns(totals: Tally, indices: tuple, source: Array, target: Array, days: Array) -> None:
    """Add sojourns of `days` from `source` to `target` to `totals` at the (user, recommender) `indices`."""
    for rate in (source, source + 2):
        np.add.at(totals.exposure, (*indices, rate), days)
    np.add.at(totals.transition_counts, (*indices, source + 2 * (target == DELETED)), source != target)
