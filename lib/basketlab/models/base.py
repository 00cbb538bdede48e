"""The base classes of all recommenders: settings, fitting, scoring and ranking."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from basketlab import extensions
from basketlab.data.arrays import Array, iter_batches
from basketlab.data.baskets import Baskets, require_baskets
from basketlab.errors import InputError, require
from basketlab.files import FilePath
from basketlab.kernels.queries import NO_FILTER, CandidateFilter, HoldoutMasks, Queries, Ranking
from basketlab.kernels.ranking import ScoreTerms, rank_items
from basketlab.models.interactions import InteractionMatrices
from basketlab.models.settings import validate_setting

MAX_SCORES_PER_BATCH = 4_000_000
RELEARN_DAYS = 3  # the default interval, in days, at which `update` relearns a model


class Checkpoint(NamedTuple):
    """The last day and the size of the training data at the time of a fit."""

    day: int
    line_count: int
    item_count: int
    customer_count: int

    @classmethod
    def from_baskets(cls, baskets: Baskets) -> Checkpoint:
        """Return the last day and the size of `baskets`."""
        return cls(int(baskets.day[-1]), len(baskets.item), len(baskets.items), len(baskets.customers))


class FitState(NamedTuple):
    """Fit metadata that `update` and `save` record. The checkpoints are None if a saved file lacks them."""

    fitted_at: Checkpoint | None = None  # the checkpoint of the last full fit
    relearned_at: Checkpoint | None = None  # the checkpoint of the last full or partial fit
    fit_id: str | None = None  # see `shop.update.get_fit_id`
    last_update: str = ""
    relearn_days: int = RELEARN_DAYS


class cached_until_update:
    """Like `cached_property`, for a value computed from a model's baskets; `fit` and `update` clear it."""

    def __init__(self, compute: Any) -> None:
        self.compute = compute

    def __get__(self, model: Model | None, owner: type) -> Any:
        if model is None:
            return self
        if self.compute.__name__ not in model._cached_values:
            model._cached_values[self.compute.__name__] = self.compute(model)
        return model._cached_values[self.compute.__name__]


@dataclass(repr=False, eq=False)
class Model:
    """A recommender. A subclass implements `score` and optionally `learn`; its fields are its settings."""

    family: ClassVar[str] = ""  # the model's name in a SPEC
    description: ClassVar[str] = ""  # a short description, shown in the report
    grid: ClassVar[tuple[str, ...]] = ()  # the settings that `compare` tries: none or four
    rare_item_grid: ClassVar[tuple[str, ...]] = ()  # replaces `grid` for metrics that reward rare items
    compare_by_default: ClassVar[bool] = True
    evaluation_batch_size: ClassVar[int] = 20_000  # the number of test baskets per batch
    uses_customer = True
    uses_cart = True
    fit_state = FitState()

    def __post_init__(self) -> None:
        for setting in fields(self):
            validate_setting(self.family, setting, getattr(self, setting.name))

    def learn(self) -> Any:
        """Compute the model's parameters from `self.baskets`. A return value is stored as `self.learned`."""

    def score(self, queries: Queries) -> Array:
        """Return a row for each of `queries` and a column for each of `baskets.items`; higher is better."""
        raise NotImplementedError(f"{type(self).__name__} must implement score.")

    def cart_matrix(self, queries: Queries) -> sparse.csr_array:
        """Return the binary query-by-item matrix of the carts of `queries`."""
        return queries.carts.to_scipy(len(self.baskets.items))

    def history_matrix(self, queries: Queries) -> sparse.csr_array:
        """Return the row of M for the customer of each of `queries`; empty for an unknown customer."""
        return self.purchases.shares_csr.take(queries.customer).to_scipy(len(self.baskets.items))

    @property
    def purchases(self) -> InteractionMatrices:
        """The training data as matrices."""
        if not hasattr(self, "_purchases"):
            raise InputError(f"{self.spec} is not fitted yet. Call fit(baskets) first.")
        return self._purchases

    @property
    def baskets(self) -> Baskets:
        """The training data, including all updates."""
        return self.purchases.baskets

    def fit(self, baskets: Baskets | InteractionMatrices) -> Self:
        """Learn from `baskets`, and return the model. A sweep passes matrices, to share their cache."""
        self.set_training_data(baskets)
        checkpoint = Checkpoint.from_baskets(self.baskets)
        self.fit_state = FitState(checkpoint, checkpoint)
        self.learned = self.learn()
        if self.purchases is not baskets:
            self.purchases.memo.clear()  # no other model can reuse these intermediate results
        return self

    def set_training_data(self, baskets: Baskets | InteractionMatrices) -> None:
        """Replace the training data with `baskets`, without learning from them."""
        if not isinstance(baskets, InteractionMatrices):
            require_baskets("baskets", baskets)
            baskets = InteractionMatrices(baskets)
        require(len(baskets.baskets), "There are no baskets to fit on.")
        self._purchases = baskets
        self._cached_values: dict[str, Any] = {}

    def rank(self, queries: Queries, n: int, item_filter: CandidateFilter = NO_FILTER) -> Ranking:
        """Return the top `n` items outside the cart that pass `item_filter`, for each of `queries`."""
        return self.rank_masked(queries, HoldoutMasks.create_empty(queries.size), n, item_filter)

    def rank_masked(
        self, queries: Queries, masks: HoldoutMasks, n: int, item_filter: CandidateFilter = NO_FILTER
    ) -> Ranking:
        """Return `rank` for each of the `masks` of `queries`. `score` never receives a hidden item."""
        queries = masks.apply(queries)
        ranking = Ranking.create_empty(queries.size, n)
        for indices in iter_batches(queries.size, MAX_SCORES_PER_BATCH // len(self.baskets.items) + 1):
            batch = queries.take(indices)
            terms = ScoreTerms(prior=(self._score_all_items(batch), np.arange(batch.size)))
            no_masks = HoldoutMasks.create_empty(batch.size)
            batch_ranking = self._rank_terms(terms, batch, no_masks, n, item_filter.take(indices))
            ranking.item[indices], ranking.score[indices] = batch_ranking
        return ranking

    def get_discontinued(self, queries: Queries, item_filter: CandidateFilter) -> tuple[Array, Array]:
        """Return the discontinued items, and whether to exclude them for each of `queries`.

        They are not excluded for a query day within the training data, or with `include_discontinued`.
        """
        is_enabled = self.fit_state.relearned_at is not None and not item_filter.include_discontinued
        is_applicable = (queries.day > self.baskets.day[-1]) & is_enabled
        return self.purchases.discontinued_items if is_applicable.any() else np.empty(
            0, np.int64
        ), is_applicable

    def _rank_terms(
        self, terms: ScoreTerms, queries: Queries, masks: HoldoutMasks, n: int, item_filter: CandidateFilter
    ) -> Ranking:
        discontinued = self.get_discontinued(queries, item_filter)
        return rank_items(terms, self.purchases.popularity, discontinued, queries, masks, n, item_filter)

    def _score_all_items(self, queries: Queries) -> Array:
        """Return `score` for all items. Since the fit, new customers are unknown and new items rank last."""
        model = self._fitted_size_model or self
        item_count = len(model.baskets.items)
        customer = np.where(queries.customer < len(model.baskets.customers), queries.customer, -1)
        queries = queries._replace(customer=customer).filter_cart_items(queries.item < item_count)
        scores = np.require(model.score(queries), np.float64, ["C", "W", "E"])
        expected = queries.size, item_count
        require(scores.shape == expected, f"{self.spec} gave scores of shape {scores.shape}, not {expected}.")
        require(not np.isnan(scores).any(), f"{self.spec} gave NaN scores. Give such items a low score.")
        if item_count == len(self.baskets.items):
            return scores
        lowest = np.min(scores, initial=0, where=np.isfinite(scores))
        padding = np.full((queries.size, len(self.baskets.items) - item_count), 2 * lowest - 1)
        return np.hstack([scores, padding])

    @cached_until_update
    def _fitted_size_model(self) -> Model | None:
        """A copy restricted to the items and customers that `learn` saw, if `update` has added any."""
        baskets, size = self.baskets, self.fit_state.fitted_at
        if size is None or (type(self).learn, type(self).fit) == (Model.learn, Model.fit):
            return None
        if (size.item_count, size.customer_count) == (len(baskets.items), len(baskets.customers)):
            return None
        known_baskets = baskets.select(
            baskets.customer < size.customer_count, baskets.item < size.item_count, True
        )
        known_baskets = replace(known_baskets, catalogue=baskets.catalogue.iloc[: size.item_count])
        model_copy = copy(self)
        model_copy.set_training_data(
            replace(known_baskets, profiles=baskets.profiles.iloc[: size.customer_count])
        )
        return model_copy

    @property
    def settings(self) -> dict[str, Any]:
        """The value of each setting."""
        return {setting.name: getattr(self, setting.name) for setting in fields(self)}

    @property
    def spec(self) -> str:
        """The model's name in results: the SPEC that it was created from, or an equivalent one."""
        changed = [setting.name for setting in fields(self) if getattr(self, setting.name) != setting.default]
        options = ",".join(f"{name}={getattr(self, name)}".lower() for name in changed)
        name = vars(type(self)).get("family") or type(self).__name__
        return getattr(self, "_spec", name + (f":{options}" if options else ""))

    def set_spec(self, spec: str) -> Self:
        """Name the model `spec` in results, and return it."""
        self._spec = spec
        return self

    @property
    def notes(self) -> list[str]:
        """Messages that describe what the fitted model omits or approximates."""
        return []

    @property
    def summary(self) -> pd.Series:
        """The settings and, once fitted, the training data's summary and the notes."""
        summary = dict(self.settings)
        if is_fitted(self):
            summary |= self.baskets.summary.to_dict()
            summary |= {f"note {number}": note for number, note in enumerate(self.notes, 1)}
        return pd.Series(summary, name=self.spec, dtype=object)

    def __repr__(self) -> str:
        status = f"fitted on {len(self.baskets):,} baskets" if is_fitted(self) else "not fitted"
        return f"<{self.spec}, {status}>"

    def _repr_html_(self) -> str:
        return str(self.summary.to_frame().to_html())

    # The following methods delegate to the shop extension. See `shop.filters.RecommendationOptions`.

    def recommend(
        self, customer: str | None = None, cart: Iterable[str] = (), n: int = 10, **options: Any
    ) -> pd.DataFrame:
        """Return the top `n` items for one `customer`, one `cart`, both or neither."""
        return extensions.recommend_one(self, customer, cart, n, **options)

    def recommend_many(
        self, customers: Any = "all", n: int = 10, cluster: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return the top `n` items for `customers` ("all", ids or a table), on a Dask `cluster` if given."""
        return extensions.recommend_many(self, customers, n, cluster, **options)

    def recommend_carts(
        self, carts: Baskets, n: int = 10, cluster: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return the top `n` items for each of `carts` on its own day, optionally on a Dask `cluster`."""
        return extensions.recommend_carts(self, carts, n, cluster, **options)

    def related(
        self, kind: str, items: Iterable[str] | None = None, n: int = 10, **options: Any
    ) -> pd.DataFrame:
        """Return up to `n` items of the `kind` "together" or "instead" for each of `items`, or of all."""
        return extensions.find_related_items(self, kind, items, n, **options)

    def audience(self, item: str, n: int = 100, **options: Any) -> pd.DataFrame:
        """Return the `n` customers most likely to buy `item` in the next `within` days, by default 7."""
        return extensions.build_audience(self, item, n, **options)

    def update(self, baskets: Baskets) -> Self:
        """Add the new `baskets`, relearn any parameters that are due, and return the model."""
        return extensions.update_model(self, baskets)

    def erase(self, customers: Iterable[str]) -> Self:
        """Remove the ids, attributes and purchases of `customers`, refit, and return the model."""
        return extensions.erase_customers(self, customers)

    @property
    def last_update(self) -> str:
        """A description of what the latest `update` or `erase` did."""
        return self.fit_state.last_update

    def save(self, path: FilePath) -> None:
        """Write the model and its baskets to `path`, atomically. `basketlab.load` reads the file."""
        extensions.save_model(self, path)


class AdditiveModel(Model):
    """A model whose score is a customer term plus one matrix row for each item in the cart.

    A subclass implements `get_score_terms` instead of `score`, so a basket is summed once for all masks.
    """

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        """Return the terms for the customers and days of `queries`, whose carts still hold hidden items."""
        raise NotImplementedError(f"{type(self).__name__} must implement get_score_terms.")

    def rank_masked(
        self, queries: Queries, masks: HoldoutMasks, n: int, item_filter: CandidateFilter = NO_FILTER
    ) -> Ranking:
        return self._rank_terms(self.get_score_terms(queries), queries, masks, n, item_filter)


def is_fitted(model: Model, baskets: Baskets | None = None) -> bool:
    """Return whether `model` is fitted and, if `baskets` is given, whether `model.baskets is baskets`."""
    return hasattr(model, "_purchases") and (baskets is None or model.baskets is baskets)


def is_built_in(model: Model) -> bool:
    """Return False for a user's `model`, including a subclass of a built-in one."""
    return type(model).__module__.startswith("basketlab.")
