"""A ranker's learned state, under the keys that it has in a saved file.

Each table maps a name in the file to the name in the code. The second may be renamed; the first may not.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix
from basketlab.ranker.associations import SEGMENT_COUNT, Associations
from basketlab.ranker.candidates import SOURCES
from basketlab.ranker.embeddings import EMBEDDING_SIZE
from basketlab.ranker.stages import PERIOD_TERMS, Stages
from basketlab.ranker.tasks import NEXT_BASKET, THIS_BASKET, WITHIN
from basketlab.ranker.trees import MAX_LEAVES, Forest
from basketlab.shop.model_state import State, validate_ease_weights

RANKER_KEYS = {
    "regions": "regions",
    "prefix_lengths": "prefix_lengths",
    "popularity": "popularity",
    "margins": "margins",
}
ASSOCIATION_KEYS = {
    "head": "ease_items",
    "ease": "ease",
    "long_ease": "long_term_ease",
    "together": "basket_cosine",
    "taste": "customer_cosine",
    "vectors": "embeddings",
    "liking": "segment_lift",
    "norm": "column_norm",
    "share": "share",
    "repurchase_rate": "repurchase_rate",
    "repurchase_gap": "repurchase_gap",
    "basket_size": "basket_size",
    "usual_units": "mean_units",
    "price": "price",
}
# Each task has the keys "TASK.weights", "TASK.coefficients" and "TASK.KEY" for each of FOREST_KEYS.
TASK_KEYS = {"this basket": THIS_BASKET, "next basket": NEXT_BASKET, "within": WITHIN}
FOREST_KEYS = {
    "feature_names": "feature_names",
    "gain": "gain",
    "feature": "feature",
    "threshold": "threshold",
    "survivors": "leaf_mask",
    "value": "leaf_output",
}
# SOURCE_KEYS, PERIOD_TERM_KEYS and FEATURE_KEYS map the values of the arrays "sources", "period_terms" and
# "TASK.feature_names".
SOURCE_KEYS = {
    "usual sales": "usual sales",
    "recent sales": "recent sales",
    "history": "history",
    "latest baskets": "latest baskets",
    "ease": "ease",
    "cosine": "cosine",
}
PERIOD_TERM_KEYS = {
    "constant": "intercept",
    "blend": "blend",
    "days": "days",
    "lines a day": "lines_per_day",
    "recent lines a day": "recent_lines_per_day",
    "usual share": "long_term_share",
    "still sold": "availability",
    "shop days": "shop_days",
    "visits": "visits",
    "times bought": "times_bought",
    "unknown customer": "is_unknown_customer",
    "shopping now": "has_cart",
    "days, shopping now": "days_with_cart",
}
FEATURE_KEYS: dict[str, str] = {  # any other feature is stored under its name in the code
    "taste": "customer_cosine_similarity",
    "taste_lift": "customer_cosine_lift",
    "cart_likeness": "cart_embedding_similarity",
    "cart_likeness_max": "cart_embedding_similarity_max",
    "history_likeness": "history_embedding_similarity",
    "own_units": "customer_mean_units",
    "usual_size": "customer_basket_size",
    "lines_a_day": "lines_per_day",
    "recent_lines_a_day": "recent_lines_per_day",
    "long_ease": "long_term_ease",
    "long_ease_max": "long_term_ease_max",
    "id_closeness": "inverse_id_distance",
    "id_closeness_max": "inverse_id_distance_max",
    "usual_units": "mean_units",
    "usual_share": "long_term_share",
    "still_sold": "availability",
}
_DENSE_KEYS = "ease", "long_ease"
_SPARSE_KEYS = "together", "taste"


def export_associations(associations: Associations) -> State:
    """Return the fields of `associations` by file key."""
    state = {key: getattr(associations, name) for key, name in ASSOCIATION_KEYS.items()}
    state |= {key: state[key].to_dense() for key in _DENSE_KEYS}
    return state | {key: state[key].to_scipy(len(associations.share)) for key in _SPARSE_KEYS}


def import_associations(state: State, max_item_count: int) -> Associations:
    """Return the associations in `state`, which cover up to `max_item_count` items.

    Raise ValueError if their shapes are inconsistent, because the compiled routines do not check bounds.
    """
    item_count = len(state["share"])
    if item_count > max_item_count:
        raise ValueError(f"share has {item_count} items; expected at most {max_item_count}.")
    for key in _DENSE_KEYS:
        validate_ease_weights(state["head"], state[key], item_count)
    for key in _SPARSE_KEYS:
        _validate_shape(key, state[key], item_count, item_count)
    _validate_shape("liking", state["liking"], SEGMENT_COUNT, item_count)
    _validate_shape("vectors", state["vectors"], item_count, EMBEDDING_SIZE)
    state = state | {key: CSRMatrix.from_matrix(state[key]) for key in _DENSE_KEYS + _SPARSE_KEYS}
    associations = Associations(**{name: state[key] for key, name in ASSOCIATION_KEYS.items()})
    for name, values in associations.get_item_arrays().items():
        _validate_shape(name, values, item_count)
    return associations


def export_stages(stages_by_task: dict[str, Stages]) -> State:
    """Return the arrays of `stages_by_task` by file key."""
    state = {
        "sources": _encode_names(SOURCES, SOURCE_KEYS),
        "period_terms": _encode_names(PERIOD_TERMS, PERIOD_TERM_KEYS),
    }
    prefixes = {task: key for key, task in TASK_KEYS.items()}
    for task, (weights, coefficients, forest) in stages_by_task.items():
        assert isinstance(forest, Forest), "only a built-in ranker can be saved"
        forest = forest._replace(feature_names=_encode_names(forest.feature_names.tolist(), FEATURE_KEYS))
        arrays = {"weights": weights, "coefficients": coefficients}
        arrays |= {key: getattr(forest, name) for key, name in FOREST_KEYS.items()}
        state |= {f"{prefixes[task]}.{key}": values for key, values in arrays.items()}
    return state


def import_stages(state: State) -> dict[str, Stages]:
    """Return the stages in `state` by task. Raise ValueError if its arrays are inconsistent."""
    for key, keys, names in (
        ("sources", SOURCE_KEYS, SOURCES),
        ("period_terms", PERIOD_TERM_KEYS, PERIOD_TERMS),
    ):
        expected = _encode_names(names, keys).tolist()
        if state[key].tolist() != expected:
            raise ValueError(f"{key} is {state[key].tolist()}; expected {expected}.")
    stages_by_task = {}
    for prefix, task in TASK_KEYS.items():
        if task != WITHIN or f"{prefix}.weights" in state:
            weights = state[f"{prefix}.weights"]
            _validate_shape(f"{prefix}.weights", weights, len(SOURCES))
            stages_by_task[task] = Stages(
                weights, state[f"{prefix}.coefficients"], _import_forest(state, prefix)
            )
    return stages_by_task


def _import_forest(state: State, prefix: str) -> Forest:
    arrays = {key: state[f"{prefix}.{key}"] for key in FOREST_KEYS}
    for key in "feature", "threshold", "survivors", "value":
        _validate_shape(f"{prefix}.{key}", arrays[key], len(arrays["value"]), MAX_LEAVES)
    names = [FEATURE_KEYS.get(key, key) for key in arrays["feature_names"].tolist()]
    if (arrays["feature"] >= len(names)).any():
        raise ValueError(f"{prefix}.feature is out of range; expected indices below {len(names)}.")
    arrays["feature_names"] = np.array(names, str)
    return Forest(**{name: arrays[key] for key, name in FOREST_KEYS.items()})


def _encode_names(names: Iterable[str], keys: dict[str, str]) -> Array:
    """Return `names` as a file stores them, according to the table `keys`."""
    key_by_name = {name: key for key, name in keys.items()}
    return np.array([key_by_name.get(name, name) for name in names], str)


def _validate_shape(name: str, values: Any, *expected: int) -> None:
    if values.shape != expected:
        raise ValueError(f"{name} has shape {values.shape}; expected {expected}.")
