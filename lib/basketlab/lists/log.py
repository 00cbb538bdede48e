"""A shopping-list log as parallel arrays."""

import unicodedata
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array, remap_indices
from basketlab.data.dates import SECONDS_PER_DAY
from basketlab.lists.chain import STATES

OFFERED, DECLINED, UNDO = range(3, 6)
EVENT_TYPES = (*STATES, "offered", "declined", "undo")  # the values of the `state` column
ASSIGNMENTS = ("random", "adaptive")
REQUIRED_COLUMNS = ("time", "user", "item", "recommender", "state")
OWN = "(own)"  # the label of a blank recommender, which marks an item that the user added
MICROSECONDS_PER_DAY = SECONDS_PER_DAY * 1_000_000


@dataclass(frozen=True)
class Log:
    """A log's columns, with one entry per row. Rows with equal times occurred in row order."""

    time: Array  # microseconds since 1970, UTC
    user: pd.Categorical
    item: pd.Categorical
    recommender: pd.Categorical
    state: Array  # indices of EVENT_TYPES
    is_adaptive: Array  # whether the iterative policy chose the row's recommender
    file_index: Array
    keys: list[Array]  # the composite key of one item on one list
    observed_until: int | None  # the end of observation, if the log states one
    columns: dict[str, str] = field(default_factory=dict)  # each role's header; empty for the app's database
    set_aside: dict[str, int] = field(default_factory=dict)  # the number of excluded rows, by reason
    reversed_file_count: int = 0  # the number of input files in descending order of time

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Log:
        """Return the log of `frame`, which must have the canonical columns and values, without validation."""
        names = ["item", "parallel_list", "user"] if "parallel_list" in frame else ["item", "user"]
        key_columns = {name: _encode_labels(frame[name]) for name in names}
        recommender = _encode_labels(frame["recommender"])
        if (recommender.codes < 0).any():
            recommender = recommender.set_categories(recommender.categories.union([OWN])).fillna(OWN)
        is_adaptive = np.asarray(frame.get("assignment") == "adaptive")
        state = _encode_labels(frame["state"])
        time = frame["time"].to_numpy("datetime64[us]").astype(np.int64)
        return cls(
            time=time,
            user=key_columns["user"],
            item=key_columns["item"],
            recommender=recommender,
            state=remap_indices(state.codes, state.categories, pd.Index(EVENT_TYPES)).astype(np.int8),
            is_adaptive=is_adaptive & (recommender != OWN),
            file_index=np.zeros(len(frame), np.int32),
            keys=[column.codes.astype(np.int32) + 1 for column in key_columns.values()],
            observed_until=_get_observed_until(frame, time),
        )

    def take(self, rows: Array) -> Log:
        """Return the log of the indices `rows`, in that order."""
        names = (*REQUIRED_COLUMNS, "is_adaptive", "file_index")
        columns = {name: getattr(self, name)[rows] for name in names}
        return replace(self, keys=[key[rows] for key in self.keys], **columns)


def normalize_recommender_name(name: str) -> str:
    """Return the comparison key of `name`. Two recommenders in one log must have different keys."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _encode_labels(column: pd.Series) -> pd.Categorical:
    """Return `column` with its distinct strings as sorted categories. An empty string is missing."""
    codes, labels = pd.factorize(column)
    labels = labels.astype("str")
    categories = labels[labels != ""].sort_values()
    return pd.Categorical.from_codes(remap_indices(codes, labels, categories), categories)


def _get_observed_until(frame: pd.DataFrame, time: Array) -> int | None:
    """Return the maximum `observed_until`, or None if a row without one has a later `time`."""
    if "observed_until" not in frame or (is_blank := frame["observed_until"].isna().to_numpy()).all():
        return None
    end = frame["observed_until"].max().value // 1000
    return None if (time[is_blank] > end).any() else int(end)
