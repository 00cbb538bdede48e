"""`benchmark`, the pipeline from a log to its estimates, and its results as labelled tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
lazy from html import escape

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from basketlab.data.arrays import Array
from basketlab.errors import InputError, require, require_choice
from basketlab.lists import chain, survival
from basketlab.lists.cleaning import ObservationEnd, clean_log, drop_early_outliers, find_observation_end
from basketlab.lists.estimates import Estimates
from basketlab.lists.groups import GROUPINGS
from basketlab.lists.jackknife import ProportionEstimate
from basketlab.lists.loading import ColumnMapping, Time, load_log
from basketlab.lists.log import OWN
from basketlab.lists.trajectories import build_trajectories
from basketlab.lists.verdict import SampleSize, compare_recommenders, estimate_sample_size, format_verdict
lazy from basketlab.plots.survival import plot_deleted

MAX_HORIZON_DAYS = 36_500
MAX_HORIZON_COUNT = 1000
MAX_ROW_COUNT = 20_000_000


def benchmark(
    log: Any,
    *,
    end: Time | None = None,
    days: str | float | Sequence[float] = (7, 30, 90),
    by: str | Sequence[str] = "recommender",
    snapshots: bool = False,
    intervals: str = "users",
    adaptive: bool = False,
    columns: ColumnMapping = None,
    date_format: str | None = None,
    encoding: str | None = None,
    stray_dates: str | None = None,
) -> Benchmark:
    """Return the survival of each recommender's suggestions on lists (Schopfer and Keller, 2014).

    `log`: a DataFrame, a file, several files or the app's database.
    `end`: the end of observation, in UTC unless it has an offset. For the default see `find_observation_end`.
    `days`: the horizons at which to report.
    `by`: any of recommender, user, item, day, week, month, quarter and year. `()` pools all rows.
    `snapshots`: whether rows are observations of an item's state, rather than its transitions.
    `intervals`: "users" resamples users, and "textbook" treats all trajectories as independent.
    `adaptive`: include rows that the iterative policy assigned, although they bias the comparison.
    `columns`, `date_format`, `encoding`, `stray_dates`: as for `basketlab.read`.
    """
    horizons = _parse_horizons(days)
    names = [name.strip().lower() for name in (by.split(",") if isinstance(by, str) else by) if name.strip()]
    for name in names:
        require_choice("grouping in `by`", name, GROUPINGS)
    require_choice("kind of `intervals`", intervals, ("users", "textbook"))
    log = drop_early_outliers(load_log(log, columns, date_format, encoding), stray_dates)
    log = clean_log(log, snapshots)
    observation_end = find_observation_end(log, end, date_format)
    require(
        end is None or not len(log.time) or observation_end.time >= log.time.min(),
        f"`end`={end} is before the log's first row. Give a later time, or omit it.",
    )
    trajectories = build_trajectories(log, observation_end.time, snapshots, adaptive)
    estimates = Estimates(log, trajectories, names, horizons, snapshots, resample=intervals == "users")
    return Benchmark(estimates, observation_end)


class Benchmark:
    """The tables of `estimates` for a log observed until `end`, computed on first use. Intervals are 95%.

    A value that is not estimable is NaN. An empty log gives empty tables.
    """

    def __init__(self, estimates: Estimates, end: ObservationEnd) -> None:
        self.estimates = estimates
        self.end = pd.Timestamp(end.time, unit="us", tz="UTC")
        self._end_reason = end.reason
        self.by = list(estimates.labels.columns)
        self.set_aside = dict(Counter(estimates.log.set_aside) + Counter(estimates.trajectories.set_aside))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per group and horizon: P(deleted) by the chain and by Kaplan-Meier, and purchases.

        Users and items are ranked by `p_shrunk`, which shrinks small groups towards the pooled rates.
        """
        estimates = self.estimates
        self._check_row_count(estimates.days)
        acceptance = estimates.acceptance.value
        p_bought, purchases = estimates.estimate_purchases()
        lifetime = chain.compute_lifetime(estimates.fit.rates)
        lifetime_days, lifetime_purchases = np.where(estimates.fit.exposure[:, 0] > 0, lifetime, np.nan)
        deletion_columns = _build_deletion_columns(estimates.chain_deleted, estimates.km_deleted)
        if is_ranked := bool({"user", "item"} & set(self.by)):
            shrunk_rates = estimates.fit.shrink_rates()
            deletion_columns["p_shrunk"] = chain.compute_p_deleted(shrunk_rates, estimates.days)
        table = estimates.build_table(
            {
                "days": estimates.horizons,
                "trajectories": estimates.blocks.member_counts[:, None],
                "users": estimates.blocks.user_counts[:, None],
                **deletion_columns,
                "offers": estimates.acceptance.blocks.member_counts[:, None],
                "acceptance": acceptance,
                "p_bought": p_bought,
                "purchases": purchases,
                "purchases_per_offer": np.where(acceptance == 0, 0, acceptance * purchases),
                "expected_days_to_deletion": lifetime_days[:, None],
                "expected_purchases": lifetime_purchases[:, None],
                "interval": ((estimates.blocks.user_counts > 1) & estimates.resample)[:, None],
                "caution": estimates.is_misfit + 2 * estimates.is_extrapolated,
            }
        )
        categories = {"interval": ["textbook", "users"], "caution": ["", "chain misfits", "beyond data"]}
        for name, labels in categories.items():
            table[name] = pd.array(labels, "str").take(table[name].to_numpy(int))
        if is_ranked:
            table.loc[table["trajectories"] == 0, "p_shrunk"] = np.nan
            table = table.sort_values(["days", "p_shrunk"], kind="stable", ignore_index=True)
        return table

    @cached_property
    def rates(self) -> pd.DataFrame:
        """The rates of Q per day, one row per group and transition. Snapshots give no counts or exposure."""
        fit = self.estimates.fit
        columns = {"move": np.array(chain.Rates._fields)}
        for name, values in zip(("rate", "low", "high"), (fit.rates, *fit.compute_intervals()), strict=True):
            columns[name] = np.where(fit.exposure > 0, values, np.nan)
        if not self.estimates.snapshots:
            columns |= {"moves": fit.transition_counts.astype(int), "days_at_risk": fit.exposure}
        return self.estimates.build_table(columns | {"log_likelihood": fit.log_likelihood[:, None]})

    @cached_property
    def offers(self) -> pd.DataFrame:
        """Each group's number of offers, and the proportion accepted."""
        acceptance = self.estimates.acceptance
        low, high = acceptance.compute_interval()
        columns = {"offers": acceptance.blocks.member_counts[:, None], "acceptance": acceptance.value}
        return self.estimates.build_table(columns | {"low": low, "high": high})

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Each group's raw counts, without adjustment for censoring."""
        estimates = self.estimates
        blocks = estimates.blocks
        steps = estimates.trajectories.steps
        offer_group = estimates.acceptance.blocks.member_group
        groups = {
            "offers": offer_group,
            "accepted": offer_group[estimates.trajectories.is_accepted],
            "trajectories": blocks.member_group,
            "bought": blocks.member_group[np.unique(steps.trajectory[steps.is_purchase])],
            "deleted": blocks.member_group[estimates.trajectories.is_deleted],
        }
        counts = {name: np.bincount(group, minlength=blocks.group_count) for name, group in groups.items()}
        table = estimates.labels.assign(users=blocks.user_counts, **counts)
        return table.assign(days_followed=estimates.max_follow_up_days)

    def curves(self, days: Sequence[float] | None = None) -> pd.DataFrame:
        """Return the state probabilities and Kaplan-Meier at `days`, by default up to the last horizon."""
        estimates = self.estimates
        grid = np.linspace(0, estimates.days[-1], 91)
        if days is not None:
            grid = _parse_horizons(days, allow_zero=True)
        self._check_row_count(grid)
        chain_deleted = estimates.fit.estimate_deleted(grid)
        km_deleted = survival.estimate_deleted(
            estimates.trajectories, estimates.blocks, grid, estimates.resample
        )
        probabilities = chain.compute_state_probabilities(estimates.fit.rates, grid)
        probabilities[np.isnan(chain_deleted.value)] = np.nan
        columns = {"days": grid, "to_buy": probabilities[..., 0], "purchased": probabilities[..., 1]}
        columns |= _build_deletion_columns(chain_deleted, km_deleted)
        for value, high in (("p_deleted", "high"), ("km_deleted", "km_high")):
            columns[high][(grid == 0) & (columns[value] == 0)] = 0
        return estimates.build_table(columns)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """One row per pair of recommenders and horizon: the differences in deletions and in purchases."""
        return compare_recommenders(self._recommender_estimates)

    @property
    def verdict(self) -> str:
        """Which recommender wins, or why none does."""
        return format_verdict(self.differences)

    @property
    def needs(self) -> SampleSize | None:
        """The additional lists and days that a verdict needs, or None if deletions differ significantly."""
        return estimate_sample_size(self._recommender_estimates, self.differences)

    @cached_property
    def _recommender_estimates(self) -> Estimates:
        return self.estimates if self.by == ["recommender"] else replace(self.estimates, by=["recommender"])

    @property
    def notes(self) -> list[str]:
        """The end of observation, the excluded rows and the caveats of the tables, as sentences."""
        estimates = self.estimates
        if not len(estimates.log.time):
            return ["The log has no rows."]
        notes = [f"Observation ends at {self.end:%Y-%m-%dT%H:%M:%SZ}{self._end_reason}."]
        if estimates.log.reversed_file_count:
            notes.append("The log runs newest first, so rows with equal times were read from the bottom up.")
        notes += [f"Rows set aside, {reason}: {count:,}." for reason, count in self.set_aside.items()]
        if not len(estimates.trajectories.offer_row):
            notes.append("The log records no offers, so acceptance and purchases per offer are unknown.")
        if estimates.snapshots:
            notes.append("In snapshots the counted share lags, as a deletion shows only at the next one.")
        if estimates.resample and (estimates.blocks.user_counts == 1).any():
            notes.append("A group with one user has textbook intervals, which speak for that user alone.")
        if estimates.is_misfit.any():
            groups = self._describe_groups(estimates.is_misfit)
            notes.append(f"The Markov assumption fails for {groups}: trust the counted share.")
        is_extrapolated = estimates.is_extrapolated & (estimates.blocks.member_counts > 0)[:, None]
        if is_extrapolated.any():
            groups = self._describe_groups(is_extrapolated)
            notes.append(f"The horizon lies beyond the data for {groups}: no item is that old yet.")
        return notes

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each group's Kaplan-Meier curve, its interval and the chain's curve on `ax`; return `ax`."""
        return plot_deleted(self.curves(), ax)

    def __repr__(self) -> str:
        return "\n".join([repr(self.summary.round(3)), *self.notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"{self.summary.round(3).to_html(max_rows=60, index=False)}{notes}"

    def _describe_groups(self, flags: Array) -> str:
        """Return the labels and horizons of the first three groups with a true `flags[group, horizon]`."""
        groups = np.flatnonzero(flags.any(axis=1))
        labels = self.estimates.labels.iloc[groups[:3]].replace({"recommender": {OWN: "shoppers' own items"}})
        descriptions = []
        for group in groups[:3]:
            horizons = ", ".join(f"{day:g}" for day in self.estimates.days[flags[group]])
            descriptions.append(f"{'/'.join(labels.loc[group]) or 'the log'} ({horizons} days)")
        return ", ".join(descriptions) + (f" and {len(groups) - 3:,} more" if len(groups) > 3 else "")

    def _check_row_count(self, days: Array) -> None:
        row_count = len(self.estimates.blocks.group) * len(days)
        message = f"The estimates need {row_count:,} rows; the limit is {MAX_ROW_COUNT:,}."
        require(row_count <= MAX_ROW_COUNT, f"{message} Give fewer values in `days` or `by`.")


def _build_deletion_columns(chain_deleted: ProportionEstimate, km_deleted: ProportionEstimate) -> dict:
    low, high = chain_deleted.compute_interval()
    km_low, km_high = km_deleted.compute_interval()
    columns = {"p_deleted": chain_deleted.value, "low": low, "high": high}
    return columns | {"km_deleted": km_deleted.value, "km_low": km_low, "km_high": km_high}


def _parse_horizons(days: str | float | Sequence[float], allow_zero: bool = False) -> Array:
    message = f"`days` must be 1 to {MAX_HORIZON_COUNT} numbers in (0, {MAX_HORIZON_DAYS}], as in 7,30,90."
    try:
        horizons = np.unique(np.array(days.strip(", ").split(",") if isinstance(days, str) else days, float))
    except ValueError:
        raise InputError(message) from None
    require(0 < len(horizons) <= MAX_HORIZON_COUNT and horizons[-1] <= MAX_HORIZON_DAYS, message)
    require(horizons[0] > 0 or (allow_zero and horizons[0] == 0), message)
    return horizons
