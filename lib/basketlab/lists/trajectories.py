"""Conversion of a log's rows to trajectories and offers.

A trajectory is one item on one user's list, from a `to_buy` until its deletion. If observation ends first,
it is right-censored: it contributes days at risk, but no deletion.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.threads import jit
from basketlab.lists.chain import DELETED, PURCHASED, TO_BUY
from basketlab.lists.log import DECLINED, MICROSECONDS_PER_DAY, OFFERED, OWN, UNDO, Log

DUPLICATE_REASON = "duplicate rows"
_REASONS = (  # the reasons for excluding a row; the compiled routines count them in `excluded`
    "after the end of observation",
    DUPLICATE_REASON,
    "an undo, or undone",
    "an undo with nothing to undo",
    "purchased or deleted with no to_buy before it",
    "declined with no open offer",
    "chosen by the adaptive policy",
)
_AFTER_END, _DUPLICATE, _UNDONE, _UNMATCHED_UNDO, _NO_START, _UNMATCHED_DECLINE, _ADAPTIVE = range(7)


class Steps(NamedTuple):
    """One entry per sojourn in a state or, in snapshots, per pair of consecutive observations."""

    trajectory: Array
    source: Array  # the state at the start
    target: Array  # the state at the end; equals `source` if the sojourn is censored
    days: Array
    age: Array  # the trajectory's age at the end of the step, in days

    @property
    def is_purchase(self) -> Array:
        """Whether each step is a transition from `to_buy` to `purchased`."""
        return (self.source == TO_BUY) & (self.target == PURCHASED)


@dataclass(frozen=True)
class Trajectories:
    """A log's trajectories, their steps and its offers, as parallel arrays."""

    first_row: Array  # the log index of each trajectory's first `to_buy`
    days: Array  # each trajectory's duration until deletion or censoring
    is_deleted: Array
    follow_up_days: Array  # the days from each trajectory's start to the end of observation
    steps: Steps
    offer_row: Array  # the log index of each offer
    is_accepted: Array
    set_aside: dict[str, int]  # the number of excluded rows, by reason


def build_trajectories(log: Log, end: int, snapshots: bool = False, adaptive: bool = False) -> Trajectories:
    """Return the trajectories of `log`, censored at `end`. `snapshots` and `adaptive`: see `benchmark`."""
    order = np.argsort(log.time, kind="stable")
    for key in log.keys:
        order = sort_by_key(key, order)
    is_new_key = np.zeros(len(order), bool)
    for key in log.keys:
        sorted_key = key[order]
        is_new_key[1:] |= sorted_key[1:] != sorted_key[:-1]
    excluded = np.zeros(len(_REASONS), np.int64)
    is_skipped = log.is_adaptive & (not adaptive)
    columns = log.time, log.state, log.recommender.codes.astype(np.int32), is_skipped
    rows, key_index = _filter_rows(order, is_new_key, columns, end, excluded)
    del order, is_new_key

    recommenders = log.recommender.categories
    own_code = int(recommenders.get_indexer([OWN])[0])
    offer_row, is_accepted = _match_offers(rows, key_index, columns, len(recommenders), own_code, excluded)
    is_accepted = is_accepted[~is_skipped[offer_row]]
    offer_row = offer_row[~is_skipped[offer_row]]

    first_row, step_columns = _split_into_steps(rows, key_index, columns, end, snapshots, excluded)
    steps = Steps(*step_columns)
    last_step = np.flatnonzero(np.diff(steps.trajectory, append=np.int32(-1)))
    days = np.zeros(len(first_row))
    days[steps.trajectory[last_step]] = steps.age[last_step]
    is_deleted = np.zeros(len(first_row), bool)
    is_deleted[steps.trajectory[last_step]] = steps.target[last_step] == DELETED
    follow_up_days = (end - log.time[first_row]) / MICROSECONDS_PER_DAY
    set_aside = {reason: int(count) for reason, count in zip(_REASONS, excluded, strict=True) if count}
    return Trajectories(first_row, days, is_deleted, follow_up_days, steps, offer_row, is_accepted, set_aside)


@jit
def sort_by_key(key: Array, order: Array) -> Array:
    """Return the indices `order`, stably sorted by `key`. Counting sort is much faster than NumPy's."""
    code_count = 0
    for code in key:
        code_count = max(code_count, code + 1)
    offsets = np.zeros(code_count + 1, np.int64)
    for code in key:
        offsets[code + 1] += 1
    for code in range(code_count):
        offsets[code + 1] += offsets[code]
    result = np.empty_like(order)
    for row in order:
        result[offsets[key[row]]] = row
        offsets[key[row]] += 1
    return result


@jit
def _filter_rows(order: Array, is_new_key: Array, columns: tuple, end: int, excluded: Array) -> tuple:
    """Return the rows that are not after `end`, duplicate or undone, and the index of each one's key."""
    time, state, recommender, _ = columns
    rows = np.empty(len(order), np.int32)
    key_indices = np.empty(len(order), np.int32)
    row_count = key_index = 0
    for index, row in enumerate(order):
        key_index += is_new_key[index]
        previous = order[index - 1]
        is_simultaneous = index > 0 and not is_new_key[index] and time[row] == time[previous]
        if time[row] > end:
            excluded[_AFTER_END] += 1
        elif is_simultaneous and state[row] == state[previous] and recommender[row] == recommender[previous]:
            excluded[_DUPLICATE] += 1
        elif state[row] != UNDO:
            rows[row_count] = row
            key_indices[row_count] = key_index
            row_count += 1
        elif row_count and key_indices[row_count - 1] == key_index:
            row_count -= 1
            excluded[_UNDONE] += 2
        else:
            excluded[_UNMATCHED_UNDO] += 1
    return rows[:row_count], key_indices[:row_count]


@jit
def _match_offers(
    rows: Array, key_index: Array, columns: tuple, recommender_count: int, own_code: int, excluded: Array
) -> tuple:
    """Return each offer's row, and whether a `to_buy` from its recommender preceded any `declined`.

    An offer and its response often have equal times, and sorting a file may swap them, so they match in
    either order. Simultaneous offers of an item by one recommender count as one.
    """
    time, state, recommender, is_skipped = columns
    offer_row = np.empty(len(rows), np.int32)
    is_accepted = np.empty(len(rows), np.bool_)
    last_offer = np.full(recommender_count, -1)
    is_pending = np.zeros(recommender_count, np.bool_)
    last_unmatched = np.full(recommender_count, -1)  # the index in `rows` of a response without an offer
    offer_count = first_open = 0  # offers before `first_open` are closed
    for index, row in enumerate(rows):
        if index and key_index[index] != key_index[index - 1]:
            first_open = offer_count
        code = recommender[row]
        event = state[row]
        offer = last_offer[code]
        unmatched = last_unmatched[code]
        is_open = offer >= first_open
        if event == OFFERED and is_open and (is_pending[code] or time[offer_row[offer]] == time[row]):
            is_pending[code] = not is_accepted[offer]
            excluded[_DUPLICATE] += 1
        elif event == OFFERED:
            offer = last_offer[code] = offer_count
            offer_row[offer] = row
            is_accepted[offer] = False
            is_pending[code] = True
            offer_count += 1
            excluded[_ADAPTIVE] += is_skipped[row]
            is_same_key = unmatched >= 0 and key_index[unmatched] == key_index[index]
            if is_same_key and time[rows[unmatched]] == time[row]:
                event = state[rows[unmatched]]
                last_unmatched[code] = -1
                excluded[_UNMATCHED_DECLINE] -= event == DECLINED
        if event != TO_BUY and event != DECLINED:
            continue
        if offer >= first_open and is_pending[code]:
            is_accepted[offer] = event == TO_BUY
            is_pending[code] = False
            excluded[_ADAPTIVE] += event == DECLINED and is_skipped[offer_row[offer]]
        elif event == DECLINED and code == own_code and first_open < offer_count:
            first_open = offer_count  # a `declined` without a recommender closes every open offer
        else:
            last_unmatched[code] = index
            excluded[_UNMATCHED_DECLINE] += event == DECLINED
    return offer_row[:offer_count], is_accepted[:offer_count]


@jit
def _split_into_steps(
    rows: Array, key_index: Array, columns: tuple, end: int, snapshots: bool, excluded: Array
) -> tuple:
    """Return each trajectory's first row, and the columns of `Steps`."""
    time, state, _, is_skipped = columns
    first_rows = np.empty(len(rows), np.int32)
    trajectory = np.empty(len(rows), np.int32)
    source = np.empty(len(rows), np.int8)
    target = np.empty(len(rows), np.int8)
    days = np.empty(len(rows))
    age = np.empty(len(rows))
    trajectory_count = step = index = 0
    while index < len(rows):
        first_row = rows[index]
        key = key_index[index]
        index += 1
        if state[first_row] != TO_BUY:
            excluded[_NO_START] += state[first_row] <= DELETED
            continue
        first_rows[trajectory_count] = first_row
        excluded[_ADAPTIVE] += is_skipped[first_row]
        current_state = state[first_row]
        entry_time = time[first_row]
        while current_state != DELETED:
            is_censored = index == len(rows) or key_index[index] != key
            next_state = current_state if is_censored else state[rows[index]]
            exit_time = end if is_censored else time[rows[index]]
            index += not is_censored
            if next_state > DELETED:
                continue
            if is_skipped[first_row]:
                excluded[_ADAPTIVE] += not is_censored
            elif next_state == current_state and not (is_censored or snapshots):
                excluded[_DUPLICATE] += 1
                continue
            elif not (is_censored and snapshots):
                trajectory[step] = trajectory_count
                source[step] = current_state
                target[step] = next_state
                days[step] = (exit_time - entry_time) / MICROSECONDS_PER_DAY
                age[step] = (exit_time - time[first_row]) / MICROSECONDS_PER_DAY
                step += 1
            if is_censored:
                break
            current_state = next_state
            entry_time = exit_time
        trajectory_count += not is_skipped[first_row]
    step_columns = trajectory[:step], source[:step], target[:step], days[:step], age[:step]
    return first_rows[:trajectory_count], step_columns
