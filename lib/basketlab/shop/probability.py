"""Predictions for a period of days, which only some models can make."""

from basketlab.data.arrays import Array
from basketlab.kernels.queries import NO_FILTER, CandidateFilter, Queries, Ranking
from basketlab.models.base import Model


class ProbabilisticModel(Model):
    """A model that can estimate the probability of a purchase within a given number of days."""

    @property
    def has_probabilities(self) -> bool:
        """Whether the training data was sufficient to estimate purchase probabilities."""
        raise NotImplementedError

    def rank_for_period(self, queries: Queries, days: int, n: int, item_filter: CandidateFilter) -> Ranking:
        """See the function `rank_for_period`. Called only if `has_probabilities`."""
        raise NotImplementedError

    def predict_probabilities(self, queries: Queries, days: int, items: Array) -> Array:
        """See the function `predict_probabilities`. Called only if `has_probabilities`."""
        raise NotImplementedError


def rank_for_period(
    model: Model, queries: Queries, days: int | None, n: int, item_filter: CandidateFilter = NO_FILTER
) -> Ranking:
    """Return the `n` items that pass `item_filter` and are likeliest to be bought within `days` of `queries`.

    Without `days`, or for a `model` without probabilities, this is `model.rank`.
    """
    if days and isinstance(model, ProbabilisticModel) and model.has_probabilities:
        return model.rank_for_period(queries, days, n, item_filter)
    return model.rank(queries, n, item_filter)


def predict_probabilities(model: Model, queries: Queries, days: int, items: Array) -> Array | None:
    """Return the probability that each of `items[query]` is bought within `days`; None if `model` has none.

    Each row of `items` has distinct item indices for one of `queries`, padded with -1.
    """
    if isinstance(model, ProbabilisticModel) and model.has_probabilities:
        return model.predict_probabilities(queries, days, items)
    return None
