"""Adding new sales to a fitted model, and the schedule on which it relearns."""

import hashlib
from copy import copy
from typing import ClassVar

import numpy as np

from basketlab.data.baskets import Baskets, require_baskets
from basketlab.data.dates import DAYS_PER_WEEK
from basketlab.errors import require
from basketlab.models.base import Checkpoint, Model
from basketlab.models.interactions import InteractionMatrices

# A model relearns after `FitState.relearn_days`, or once either threshold is reached. See docs/models.md.
GROWTH_THRESHOLD = 0.1  # the relative growth in line count that triggers relearning, even for undated sales
NEW_ITEM_THRESHOLD = 0.03  # the fraction of the last week's lines whose items were added after relearning


class IncrementalModel(Model):
    """A model that `update` refits in full only every `refit_interval_weeks`, and in part in between."""

    refit_interval_weeks: ClassVar[float]

    def learn_partially(self) -> None:
        """Repeat the inexpensive part of `learn` on the current training data."""
        raise NotImplementedError(f"{type(self).__name__} must implement learn_partially.")


def update_model[M: Model](model: M, baskets: Baskets) -> M:
    """Add `baskets` to the training data of `model`, relearn if due, and return the model.

    Histories, popularity and trends are always refreshed. A line that the model already holds counts once.
    """
    require_baskets("baskets", baskets)
    extended = model.baskets.extend(baskets)
    require(
        len(extended),
        "The new sales cancel or return all of the model's sales, so it is unchanged."
        " Check the new sales, or fit a new model.",
    )
    apply_update(model, extended)
    return model


def apply_update(model: Model, training_data: Baskets | InteractionMatrices) -> None:
    """Give `model` the extended `training_data`, and relearn if due. An error leaves `model` unchanged."""
    state = model.fit_state
    updated = copy(model)
    updated.set_training_data(training_data)
    baskets = updated.baskets
    if state.relearned_at and not _is_relearning_due(state.relearned_at, baskets, state.relearn_days):
        description = "Refreshed histories and best sellers. Nothing else was due."
    elif (
        isinstance(updated, IncrementalModel)
        and state.fitted_at
        and _count_weeks(state.fitted_at, baskets) < updated.refit_interval_weeks
    ):
        updated.learn_partially()
        updated.fit_state = state._replace(relearned_at=Checkpoint.from_baskets(baskets))
        description = "Refreshed histories and best sellers, and relearned the links between products."
    else:
        updated.fit(training_data)
        description = "Refitted the model on all its sales."
    # A `ranking_only` model is not for saving and needs no fit id, which avoids hashing the sales.
    fit_id = state.fit_id if updated.purchases.ranking_only else get_fit_id(model)
    updated.fit_state = updated.fit_state._replace(
        fit_id=fit_id, last_update=description, relearn_days=state.relearn_days
    )
    model.__dict__ = vars(updated)


def get_fit_id(model: Model) -> str:
    """Return a digest of the settings of `model` and the sales given to `fit`. Only `fit` changes it."""
    if model.fit_state.fit_id:
        return model.fit_state.fit_id
    key = model.family, model.settings, model.baskets.fingerprint()
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


def _is_relearning_due(checkpoint: Checkpoint, baskets: Baskets, relearn_days: int) -> bool:
    week_start = (
        np.searchsorted(baskets.day, baskets.day[-1] - DAYS_PER_WEEK, "right") if baskets.dated else 0
    )
    new_item_fraction = np.mean(baskets.item[baskets.indptr[week_start] :] >= checkpoint.item_count)
    return bool(
        _count_days(checkpoint, baskets) >= relearn_days
        or _compute_growth(checkpoint, baskets) >= GROWTH_THRESHOLD
        or new_item_fraction >= NEW_ITEM_THRESHOLD
    )


def _count_weeks(checkpoint: Checkpoint, baskets: Baskets) -> float:
    """Return the weeks since `checkpoint`, or the growth in units of GROWTH_THRESHOLD if that is larger."""
    weeks = _count_days(checkpoint, baskets) / DAYS_PER_WEEK
    return max(weeks, _compute_growth(checkpoint, baskets) / GROWTH_THRESHOLD)


def _count_days(checkpoint: Checkpoint, baskets: Baskets) -> int:
    return int(baskets.day[-1] - checkpoint.day) if baskets.dated else 0


def _compute_growth(checkpoint: Checkpoint, baskets: Baskets) -> float:
    return len(baskets.item) / checkpoint.line_count - 1
