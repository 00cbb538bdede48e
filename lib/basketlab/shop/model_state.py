"""A model's learned state, under the keys that it has in a saved file."""

from typing import Any

import numpy as np

from basketlab.models.base import Model
from basketlab.models.ease import Ease

State = dict[str, Any]  # NumPy arrays, numbers and SciPy sparse arrays, by key

# Each family's mapping from file key to attribute name. An attribute may be renamed; a key may not.
# An attribute without an entry is saved under its own name.
STATE_KEYS: dict[str, dict[str, str]] = {
    **{family: {} for family in ("pop", "history", "random", "recent", "user", "tifu", "bsrw8")},
    **{family: {"links": "links"} for family in ("cos", "cp", "bn", "rp3beta", "bsrw")},
    **{family: {"head": "item_indices", "weights": "weights"} for family in ("ease", "fresh")},
    "rw": {"links": "links", "for_everyone": "global_scores"},
    "segment": {"scale": "feature_moments", "centres": "centroids"},
}


class CustomStateModel(Model):
    """A model whose state is nested, so it maps that state to file keys itself."""

    def export_state(self) -> State:
        """Return the learned state by file key."""
        raise NotImplementedError

    def import_state(self, state: State) -> None:
        """Restore `state`, or raise ValueError if it is inconsistent with the training data."""
        raise NotImplementedError


def export_state(model: Model) -> State:
    """Return the learned state of the fitted `model`, by file key."""
    if isinstance(model, CustomStateModel):
        return model.export_state()
    reserved = {"learned", *model.settings, *dir(type(model))}
    attributes = {
        name: value for name, value in vars(model).items() if name[0] != "_" and name not in reserved
    }
    keys = {name: key for key, name in STATE_KEYS.get(model.family, {}).items()}
    return {keys.get(name, name): value for name, value in attributes.items()}


def import_state(model: Model, state: State) -> None:
    """Restore `state` in `model`, which has its training data. Raise if the two are inconsistent."""
    if isinstance(model, CustomStateModel):
        model.import_state(state)
        return
    for key, value in state.items():
        name = STATE_KEYS.get(model.family, {}).get(key, key)
        if name[0] == "_" or hasattr(model, name):
            raise ValueError(f"The saved key {key!r} would replace a setting or a method.")
        setattr(model, name, value)
    if isinstance(model, Ease):
        validate_ease_weights(model.item_indices, model.weights, len(model.baskets.items))


def validate_ease_weights(item_indices: Any, weights: Any, item_count: int) -> None:
    """Raise ValueError unless `weights` is square over `item_indices`, sorted and below `item_count`."""
    expected = len(item_indices), len(item_indices)
    if weights.shape != expected:
        raise ValueError(f"The EASE weights have shape {weights.shape}; expected {expected}.")
    if (np.diff(item_indices.astype(np.int64), prepend=-1, append=item_count) <= 0).any():
        raise ValueError(f"The EASE item indices are not increasing and below {item_count}.")
