"""The trees' input features for each candidate, given the customer, the cart and the day.

Each feature is one dictionary entry, with its definition in a comment. The next fit uses a new entry; saved
models look up their features by name, and ignore it. To rename one, see `serialization.FEATURE_KEYS`.
"""

from collections.abc import Iterable
from fnmatch import fnmatch

import numpy as np

from basketlab.data.arrays import Array
from basketlab.ranker.associations import ITEM_STATISTICS
from basketlab.ranker.features.cart import compute_cart_features
from basketlab.ranker.features.categories import compute_category_features
from basketlab.ranker.features.embedding_similarity import compute_embedding_features
from basketlab.ranker.features.history import compute_customer_cosine_features, compute_history_features
from basketlab.ranker.features.inputs import Batch, Features
from basketlab.ranker.features.recent_baskets import compute_neighbour_features, compute_pair_features

# Glob patterns for the features that `without` or a missing column disables.
FEATURE_GROUPS = {
    "price": ["*price*"],
    "age": ["age_lift"],
    "region": ["region_lift"],
    "category": ["category*"],
    "weekday": ["weekday*"],
    "rhythm": ["*days_since*", "overdue*", "*_gap"],
    "trend": [
        "recent_share",
        "recent_pair*",
        "trend*",
        "missed_sales",
        "days_on_sale",
        "price_change*",
        "stale_days",
    ],
}


def compute_features(batch: Batch) -> Features:
    """Return every feature of `batch` as float32 [query, candidate], from sales before each cutoff."""
    with np.errstate(divide="ignore", invalid="ignore"):  # np.where evaluates both branches
        history = compute_history_features(batch)
        features = (
            _compute_blend_features(batch)
            | compute_customer_cosine_features(batch, history["times_bought"])
            | compute_embedding_features(batch, history["times_bought"])
            | _compute_context_features(batch, history["visits"])
            | history
            | compute_cart_features(batch)
            | compute_pair_features(batch)
            | compute_neighbour_features(batch)
            | compute_category_features(batch)
            | {name: getattr(batch.inputs.associations, name)[batch.item] for name in ITEM_STATISTICS}
            | batch.trend
        )
    return {
        name: np.broadcast_to(values.astype(np.float32, copy=False), batch.item.shape)
        for name, values in features.items()
    }


def drop_feature_groups(features: Features, groups: Iterable[str]) -> Features:
    """Return `features` without those in `groups`, which are keys of FEATURE_GROUPS."""
    patterns = [pattern for group in groups for pattern in FEATURE_GROUPS[group]]
    return {name: values for name, values in features.items() if not any(fnmatch(name, p) for p in patterns)}


def _compute_blend_features(batch: Batch) -> Features:
    return {
        # The first stage's score; see candidates.py.
        "blend": batch.blend,
        # `blend` / `recent_share`.
        "blend_lift": batch.blend / batch.trend["recent_share"],
    }


def _compute_context_features(batch: Batch, visits: Array) -> Features:
    inputs = batch.inputs
    queries = batch.queries
    # A customer without an earlier basket is treated as unknown: the profile comes from a later sale.
    age, region = inputs.segments[np.where(visits[:, 0] > 0, queries.customer, -1)].T

    def get_lift(segment: Array) -> Array:
        return np.where(
            segment[:, None] >= 0, inputs.associations.segment_lift[segment[:, None], batch.item], 1
        )

    return {
        # The period's effective length. The trees are constrained to be non-decreasing in `days`.
        "days": batch.days[:, None],
        # The day of the week; 0 is Thursday.
        "weekday": queries.day[:, None] % 7,
        # The days from the cutoff to the query.
        "stale_days": (queries.day - batch.cutoff)[:, None],
        # The item's observed / expected sales in the customer's age band, and in the customer's region.
        "age_lift": get_lift(age),
        "region_lift": get_lift(region),
    }
