"""Simulated logs with known rates, for validating the estimators and their intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.dates import SECONDS_PER_DAY
from basketlab.errors import require
from basketlab.lists.chain import DELETED, TO_BUY, Rates, compute_p_deleted
from basketlab.lists.jackknife import ALPHA
from basketlab.lists.log import DECLINED, EVENT_TYPES, OFFERED
from basketlab.lists.results import benchmark
from basketlab.lists.verdict import compare_deletions

_MIN_COVERAGE_DAYS = 120  # the minimum length of each log in `coverage`
START = pd.Timestamp("2024-01-01", tz="UTC")
EXAMPLE_RATES = {
    "personal": Rates(0.20, 0.10, 0.010, 0.005),
    "popular": Rates(0.12, 0.06, 0.030, 0.012),
    "random": Rates(0.06, 0.04, 0.060, 0.025),
}


def simulate(
    rates: Mapping[str, Sequence[float]] = EXAMPLE_RATES,
    users: int = 300,
    items: int = 8,
    days: float = 180,
    *,
    acceptance: Mapping[str, float] | None = None,
    spread: float = 0.0,
    paired: bool = False,
    every: float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return a log of `days` days from START, in which each of `users` is offered `items` at random times.

    `rates`: each recommender's true `Rates`. Each user has one recommender or, if `paired`, all in turn.
    `acceptance`: each recommender's acceptance probability. Without it, offers are not logged.
    `spread`: the standard deviation of the users' log frailty, which multiplies both deletion rates.
    `every`: the interval between snapshots, in days. If None, each transition is logged.
    """
    rate_table = np.array(list(rates.values()), float)
    is_valid = rate_table.shape[1:] == (4,) and (rate_table >= 0).all()
    require(is_valid, "`rates` is invalid; expected four non-negative rates for each recommender.")
    rng = np.random.default_rng(seed)
    user, item = np.divmod(np.arange(users * items), items)
    recommender = (user + item * paired) % len(rate_table)
    start_day = rng.uniform(0, days, len(user))
    chain_rates = apply_frailty(rate_table[recommender], spread * rng.standard_normal(users)[user])
    active_indices = np.arange(len(user))
    events = []
    if acceptance is not None:
        is_accepted = rng.random(len(user)) < np.array([acceptance[name] for name in rates])[recommender]
        events += [
            (active_indices, start_day, OFFERED),
            (active_indices[~is_accepted], start_day[~is_accepted], DECLINED),
        ]
        active_indices = active_indices[is_accepted]
    events.append((active_indices, start_day[active_indices], TO_BUY))
    state = np.full(len(user), TO_BUY)
    if every is None:
        events += advance_chains(chain_rates, state, active_indices, start_day[active_indices], days, rng)
    else:
        day = start_day.copy()
        while len(
            active_indices := active_indices[
                (state[active_indices] != DELETED) & (day[active_indices] + every <= days)
            ]
        ):
            advance_chains(chain_rates, state, active_indices, np.zeros(len(active_indices)), every, rng)
            day += every
            events.append((active_indices, day[active_indices], state[active_indices]))
    labels = {"user": format_ids("u", user), "item": format_ids("i", item)}
    return build_log_frame(events, **labels, recommender=pd.Categorical.from_codes(recommender, list(rates)))


def true_deleted(rates: Sequence[float], days: Sequence[float], spread: float = 0.0) -> Array:
    """Return P(deleted within `days`) under `rates`, averaged over `simulate`'s frailties for `spread`."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    p_deleted = compute_p_deleted(apply_frailty(np.array([rates]), spread * nodes), np.asarray(days))
    return weights @ p_deleted / weights.sum()


def apply_frailty(rates: Array, log_frailty: Array) -> Array:
    """Return `rates` with both deletion rates multiplied by exp(`log_frailty`)."""
    return rates * np.exp(np.outer(log_frailty, [0, 0, 1, 1]))


def advance_chains(
    rates: Array, state: Array, active_indices: Array, day: Array, end_day: float, rng: np.random.Generator
) -> list[tuple]:
    """Simulate the chains `active_indices` with `rates` from `day` to `end_day`, updating `state` in place.

    Return the transitions as tuples of arrays: (chain, day, state).
    """
    events = []
    while len(active_indices):
        source = state[active_indices]
        delete_rate = rates[active_indices, 2 + source]
        exit_rate = rates[active_indices, source] + delete_rate
        with np.errstate(divide="ignore"):
            day = day + rng.exponential(size=len(active_indices)) / exit_rate
        target = np.where(rng.random(len(active_indices)) * exit_rate < delete_rate, DELETED, 1 - source)
        active_indices, day, target = (values[day <= end_day] for values in (active_indices, day, target))
        state[active_indices] = target
        events.append((active_indices, day, target))
        active_indices = active_indices[target != DELETED]
        day = day[target != DELETED]
    return events


def format_ids(prefix: str, numbers: Array) -> pd.Categorical:
    """Return `prefix` + `numbers` as ids such as u007, zero-padded so that they sort numerically."""
    count = numbers.max(initial=0) + 1
    return pd.Categorical.from_codes(numbers, [f"{prefix}{n:0{len(str(count))}}" for n in range(count)])


def build_log_frame(
    events: list[tuple], origin: pd.Timestamp = START, **labels: pd.Categorical
) -> pd.DataFrame:
    """Return `events` of (chain, day since `origin`, state) as a tidy log, with each chain's `labels`."""
    batches = (np.broadcast_arrays(*batch) for batch in events)
    chain, day, state = map(np.concatenate, zip(*batches, strict=True))
    order = np.argsort(day, kind="stable")
    seconds = np.round(day[order] * SECONDS_PER_DAY).astype("timedelta64[s]")
    columns = {name: column[chain[order]] for name, column in labels.items()}
    columns["state"] = pd.Categorical.from_codes(state[order], EVENT_TYPES)
    return pd.DataFrame({"time": origin + pd.to_timedelta(seconds), **columns})


def coverage(
    rates: Sequence[float] = EXAMPLE_RATES["popular"],
    *,
    runs: int = 2000,
    users: int = 100,
    items: int = 6,
    days: Sequence[float] = (7, 30, 60),
    spread: float = 0.0,
    paired: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the intervals' coverage at `days` in `runs` experiments with two recommenders of equal `rates`.

    The columns `chain` and `counted` are the coverage of the first recommender's intervals, and
    `called_different` the false positive rate. `users`, `items`, `spread`, `paired`, `seed`: see `simulate`.
    """
    log_days = max(_MIN_COVERAGE_DAYS, 2 * max(days))
    # For speed, all runs form one log, in which they have disjoint users and recommenders.
    equal_rates = {"a": rates, "b": rates}
    log = simulate(equal_rates, runs * users, items, log_days, spread=spread, paired=paired, seed=seed)
    run = log["user"].array.codes.astype(int) // users
    log["recommender"] = format_ids("r", 2 * run + log["recommender"].array.codes)
    resampled = benchmark(log, end=START + pd.Timedelta(days=log_days), days=days).estimates
    true_value = true_deleted(rates, list(resampled.days), spread)
    first = np.arange(0, 2 * runs, 2)
    tables = []
    for method, estimates in (("users", resampled), ("textbook", replace(resampled, resample=False))):
        table = pd.DataFrame({"intervals": method, "days": estimates.horizons})
        for name, estimate in (("chain", estimates.chain_deleted), ("counted", estimates.km_deleted)):
            low, high = estimate.compute_interval()
            table[name] = ((low <= true_value) & (true_value <= high))[first].mean(axis=0)
        pairs = compare_deletions(estimates, first, first + 1, ALPHA)
        tables.append(table.assign(called_different=pairs.groupby("days")["differ"].mean().to_numpy()))
    return pd.concat(tables, ignore_index=True)
