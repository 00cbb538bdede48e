"""Partitioning of trajectories and offers into the groups of `by`, and of groups into jackknife blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.lists.log import Log

MAX_BLOCKS = 200  # the maximum number of blocks per group; a group with more users merges them at random
_PERIOD_FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
GROUPINGS = ("recommender", "user", "item", *_PERIOD_FREQUENCIES)


@dataclass(frozen=True)
class JackknifeBlocks:
    """The blocks that the jackknife leaves out in turn, sorted by group. A block is one user or several.

    The members of a group are its trajectories, its offers, or both.
    """

    member_group: Array
    member_block: Array
    group: Array  # each block's group index
    bucket: Array  # each block's bucket; a user has the same bucket in every group, which pairs the groups
    user_counts: Array  # the number of users in each group
    member_counts: Array  # the number of members in each group

    @classmethod
    def from_rows(cls, log: Log, rows: Array, group: Array, group_count: int) -> JackknifeBlocks:
        """Return the blocks whose members are the `rows` of `log`, each in its `group` of `group_count`."""
        user_count = max(len(log.user.categories), 1)
        permutation = np.random.default_rng(0).permutation(user_count)
        member_pair, pairs = pd.factorize(group * user_count + permutation[log.user.codes[rows]])
        pair_group, user = np.divmod(pairs, user_count)
        user_counts = np.bincount(pair_group, minlength=group_count)
        merged_user = np.where(user_counts[pair_group] > MAX_BLOCKS, user % MAX_BLOCKS, user)
        keys, pair_block = np.unique(pair_group * user_count + merged_user, return_inverse=True)
        member_counts = np.bincount(group, minlength=group_count)
        bucket = keys % user_count % MAX_BLOCKS
        return cls(group, pair_block[member_pair], keys // user_count, bucket, user_counts, member_counts)

    @property
    def group_count(self) -> int:
        """The number of groups."""
        return len(self.user_counts)

    @property
    def block_counts(self) -> Array:
        """The number of blocks in each group."""
        return np.bincount(self.group, minlength=self.group_count)

    def select_members(self, members: slice) -> JackknifeBlocks:
        """Return the same blocks restricted to the slice `members`."""
        group = self.member_group[members]
        counts = np.bincount(group, minlength=self.group_count)
        block = self.member_block[members]
        return replace(self, member_group=group, member_block=block, member_counts=counts)

    def sum_by_group(self, values: Array) -> Array:
        """Return the sums of `values[block, column]`, as [group, column]."""
        sums = [np.bincount(self.group, column, self.group_count) for column in values.T]
        return np.column_stack(sums).astype(float)

    def sum_until(
        self, days: Array, members: Array | slice, age: Array, weights: Array | None = None
    ) -> Array:
        """Return the sums of `weights` of the `members` whose `age` is at most `days`, as [group, day]."""
        shape = self.group_count, len(days) + 1
        cell = self.member_group[members] * shape[1] + np.searchsorted(days, age)
        return np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape).cumsum(axis=1)[:, :-1]


def group_rows(log: Log, rows: Array, by: Sequence[str]) -> tuple[pd.DataFrame, Array]:
    """Return the sorted labels of the `rows` of `log` under the groupings `by`, and each row's group."""
    group = np.zeros(len(rows), np.int64)
    group_count = min(len(rows), 1)
    columns = {name: _get_labels(log, rows, name) for name in by}
    for column in columns.values():
        group, unique_keys = pd.factorize(group * len(column.categories) + column.codes, sort=True)
        group_count = len(unique_keys)
    representative = np.zeros(group_count, np.int64)
    representative[group] = np.arange(len(rows))
    labels = {name: column.categories.take(column.codes[representative]) for name, column in columns.items()}
    return pd.DataFrame(labels, index=pd.RangeIndex(group_count)), group


def _get_labels(log: Log, rows: Array, name: str) -> pd.Categorical:
    if name not in _PERIOD_FREQUENCIES:
        return getattr(log, name)[rows]
    periods = pd.DatetimeIndex(log.time[rows].astype("datetime64[us]")).to_period(_PERIOD_FREQUENCIES[name])
    codes, unique_periods = periods.factorize(sort=True)
    return pd.Categorical.from_codes(codes, unique_periods.astype("str"))
