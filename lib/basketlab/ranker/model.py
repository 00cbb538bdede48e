"""The Ranker model: fitting, ranking and inspection."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, Self

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.errors import require, require_choice
from basketlab.kernels.queries import LATEST_DAY, NO_FILTER, CandidateFilter, HoldoutMasks, Queries, Ranking
from basketlab.models.base import cached_until_update
from basketlab.models.settings import declare_number
from basketlab.ranker import serialization
from basketlab.ranker.associations import Associations, assign_segments, find_top_regions, learn_associations
from basketlab.ranker.boosting import train_trees
from basketlab.ranker.candidates import CANDIDATE_COUNT, SOURCES, compute_blend, select_candidates
from basketlab.ranker.features import FEATURE_GROUPS, compute_features
from basketlab.ranker.features.categories import choose_prefix_lengths, encode_categories
from basketlab.ranker.features.inputs import Batch, FeatureInputs, Features, mask_carts
from basketlab.ranker.features.trends import TrendSnapshot, TrendStore
from basketlab.ranker.screening import find_possible_hits
from basketlab.ranker.stages import Predictor, Stages, compute_log_odds, fit_period_regression
from basketlab.ranker.tasks import MIN_HISTORY_DAYS, NEXT_BASKET, THIS_BASKET, WITHIN, build_training_queries
from basketlab.ranker.training import Examples, build_examples
from basketlab.ranker.trees import Forest
from basketlab.shop.filters import find_id_indices, find_known_items, normalize_ids
from basketlab.shop.model_state import CustomStateModel, State
from basketlab.shop.probability import ProbabilisticModel
from basketlab.shop.update import IncrementalModel

# The exponents of the popularity divisor at `discovery` 0, 0.5 and 1. On validation data the
# first costs almost no accuracy, and the second is the largest that still outperforms EASE.
POPULARITY_EXPONENTS = 0.05, 0.6, 1.0
INFERENCE_SETTINGS = "discovery", "margin"  # the settings that apply only at inference, without a refit


@dataclass(repr=False, eq=False)
class Ranker(IncrementalModel, ProbabilisticModel, CustomStateModel):
    """A two-stage model: a blend of history, cart and trend generates candidates, and trees re-rank them.

    score = probability * (the item's margin)^margin / popularity^f(discovery). Both stages are learned for
    each of three tasks: this basket, the next basket, and purchases within a period. The design is this
    project's; see docs/ranker.md.

    discovery: from 0 to 1; higher values favour rarer items.
    margin: from 0 to 1; 1 ranks by expected margin. Needs price and cost columns.
    without: feature groups to disable, joined by "+". See `FEATURE_GROUPS`.
    trees: the maximum tree count for a basket task, or trees / 3 for a period; 0 uses only the blend.
    seed: the random seed.

    After `fit`, `links` holds the item associations, and `stages` the other parameters by task.
    """

    family = "ranker"
    description = "learned from history, cart and trend"
    rare_item_grid = ("", "discovery=0.15", "discovery=0.3", "discovery=0.5")
    refit_interval_weeks = 4
    evaluation_batch_size = 1000
    discovery: float = declare_number(0.0, 0, 1)
    margin: float = declare_number(0.0, 0, 1)
    without: str = ""
    trees: int = declare_number(200, 0, 5000)
    seed: int = declare_number(0, 0, 2**31 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for group in filter(None, str(self.without).split("+")):
            require_choice("ranker feature group", group, FEATURE_GROUPS)

    def tilted(self, discovery: float | None = None, margin: float | None = None) -> Self:
        """Return a copy with `discovery` and `margin`, without refitting. An omitted one keeps its value."""
        model_copy = copy(self)
        model_copy.discovery = self.discovery if discovery is None else discovery
        model_copy.margin = self.margin if margin is None else margin
        vars(model_copy).pop("_spec", None)
        model_copy.__post_init__()
        model_copy._require_margin_columns()
        return model_copy

    # Training

    def learn(self) -> None:
        self._require_margin_columns()
        self.regions, self.prefix_lengths, self.stages = self._memoize(self._learn_stages)
        self.learn_partially()

    def learn_partially(self) -> None:
        self.links, self.popularity, self.margins = self._memoize(self._learn_item_parameters)

    def learn_corrections(self, task: str, examples: Examples) -> Predictor:
        """Return a predictor of the term to add to `examples.offset` for `task`. May be overridden."""
        # For a period, more trees overfit to individual weeks, which degrades calibration.
        return train_trees(examples, ceil(self.trees / 3) if task == WITHIN else self.trees, self.seed)

    def _learn_stages(self) -> tuple[Array, Array, dict[str, Stages]]:
        regions = find_top_regions(self.baskets)
        prefix_lengths = choose_prefix_lengths(self.baskets)
        segments = assign_segments(self.baskets, regions)
        category = encode_categories(self.baskets, prefix_lengths)
        queries = build_training_queries(self.baskets, self.seed, not self.purchases.ranking_only)
        datasets = build_examples(
            self.purchases, queries, segments, category, self._disabled_groups, self.seed
        )
        stages = {}
        for task in reversed(list(datasets)):  # the largest task is last, after the others are freed
            weights, examples = datasets.pop(task)
            coefficients = fit_period_regression(examples) if task == WITHIN else np.empty(0)
            if len(examples.label):
                offset = examples.offset + compute_log_odds(coefficients, examples.features)
                examples = examples._replace(offset=offset)
            # `shop_days` identifies the date, so the trees would overfit to it.
            examples.features.pop("shop_days", None)
            stages[task] = Stages(weights, coefficients, self.learn_corrections(task, examples))
        return regions, prefix_lengths, dict(reversed(stages.items()))

    def _learn_item_parameters(self) -> tuple[Associations, Array, Array]:
        segments = assign_segments(self.baskets, self.regions)
        associations = learn_associations(self.purchases, np.ones(len(self.baskets), bool), segments)
        popularity = self.purchases.popularity  # 0 for an item whose only sale was returned
        popularity = np.where(popularity > 0, popularity, popularity.max())
        return associations, popularity, _compute_mean_margins(self.baskets)

    def _memoize[T](self, compute: Callable[[], T]) -> T:
        """Return `compute()`, shared in a sweep by rankers that differ only in `discovery` or `margin`."""
        key = {name: value for name, value in self.settings.items() if name not in INFERENCE_SETTINGS}
        return self.purchases.memoize(f"ranker.{compute.__name__}", key, compute)

    def _require_margin_columns(self) -> None:
        has_margins = self.baskets.revenue is not None and self.baskets.cost is not None
        require(has_margins or not self.margin, "ranker: margin= needs both a price and a cost column.")

    # Inference

    def rank_masked(
        self, queries: Queries, masks: HoldoutMasks, n: int, item_filter: CandidateFilter = NO_FILTER
    ) -> Ranking:
        return self._rank_queries(queries, masks, 0, n, item_filter)

    def rank_for_period(
        self, queries: Queries, days: int, n: int, item_filter: CandidateFilter = NO_FILTER
    ) -> Ranking:
        return self._rank_queries(queries, HoldoutMasks.create_empty(queries.size), days, n, item_filter)

    @property
    def has_probabilities(self) -> bool:
        return WITHIN in self.stages

    def predict_probabilities(self, queries: Queries, days: int, items: Array) -> Array:
        probabilities = np.zeros(items.shape)

        def predict_batch(trend: TrendSnapshot, indices: Array) -> None:
            batch = self._build_batch(WITHIN, trend, queries.take(indices), days, lambda _: items[indices])
            probabilities[indices] = self._predict_probability(WITHIN, compute_features(batch))

        if items.size:
            self._map_batches(queries.day, predict_batch)
        return probabilities

    def trace(self, customer: str | None = None, cart: Iterable[str] = (), within: int = 0) -> pd.DataFrame:
        """Return the candidates for `customer`, `cart` and `within`, with probabilities and features."""
        baskets = self.baskets
        customer_ids = normalize_ids(None if customer is None else [customer], baskets.customers)
        indices = find_id_indices(customer_ids, baskets.customers, "customers")
        items = find_known_items(baskets, cart, "in the cart")
        query = Queries.from_cart(indices[0] if customer_ids else -1, items)
        task = (
            WITHIN if within and self.has_probabilities else THIS_BASKET if len(query.item) else NEXT_BASKET
        )
        trend = self._trends.get_snapshot(self._get_cutoff(query.day))
        weights = self._compute_score_weights(task == WITHIN)
        select = partial(
            select_candidates, score_weights=weights, item_filter=NO_FILTER, count=CANDIDATE_COUNT
        )
        batch = self._build_batch(task, trend, query, within, select)
        features = compute_features(batch)
        columns = {"probability": self._predict_probability(task, features)} | features
        ids = baskets.items[batch.item[0]].rename("item")
        table = pd.DataFrame({name: values[0] for name, values in columns.items()}, ids)
        return table[batch.item[0] >= 0].sort_values("probability", ascending=False, kind="stable")

    def _rank_queries(
        self, queries: Queries, masks: HoldoutMasks, days: int, n: int, item_filter: CandidateFilter
    ) -> Ranking:
        ranking = Ranking.create_empty(len(masks.hidden), n)
        score_weights = self._compute_score_weights(days > 0)
        candidate_count = int(np.clip(2 * n, CANDIDATE_COUNT, n + CANDIDATE_COUNT))
        mask_query = np.repeat(np.arange(queries.size), np.diff(masks.indptr))
        discontinued, excludes_discontinued = self.get_discontinued(queries, item_filter)

        def score_batch(task: str, batch: Batch) -> Array:
            probability = self._predict_probability(task, compute_features(batch))
            return np.where(batch.item >= 0, probability * score_weights[batch.item], -1)

        def rank_batch(task: str, task_rows: Array, trend: TrendSnapshot, indices: Array) -> None:
            rows = task_rows[indices]
            masked_queries = mask_carts(queries, mask_query[rows], masks.hidden[rows])

            def select_items(blend: Array) -> Array:
                blend[np.ix_(excludes_discontinued[mask_query[rows]], discontinued)] = 0
                return select_candidates(blend, score_weights, item_filter.take(rows), candidate_count)

            batch = self._build_batch(task, trend, masked_queries, days, select_items)
            if masks.depth[rows].any():
                score = partial(score_batch, task)
                is_possible = find_possible_hits(batch, masks.hidden[rows], masks.depth[rows], score)
                if not is_possible.any():
                    return
                rows = rows[is_possible]
                batch = batch.take(np.flatnonzero(is_possible))
            scores = score_batch(task, batch)
            order = np.argsort(-scores, axis=1, kind="stable")[:, :n]
            ranking.item[rows, : order.shape[1]] = np.take_along_axis(batch.item, order, axis=1)
            ranking.score[rows, : order.shape[1]] = np.take_along_axis(scores, order, axis=1).clip(0)

        has_cart = np.diff(queries.indptr)[mask_query] > (masks.hidden >= 0).sum(axis=1)
        tasks = np.where(days, WITHIN, np.where(has_cart, THIS_BASKET, NEXT_BASKET))
        for task in np.unique(tasks).tolist():
            task_rows = np.flatnonzero(tasks == task)
            self._map_batches(queries.day[mask_query[task_rows]], partial(rank_batch, task, task_rows))
        return ranking

    def _map_batches(self, day: Array, function: Callable[[TrendSnapshot, Array], None]) -> None:
        _ = self._inputs  # fills the cache before the threads read it
        self._trends.map_batches(self._get_cutoff(day), function)

    def _get_cutoff(self, day: Array) -> Array:
        """Return the first day whose sales a query on `day` must not read."""
        return np.minimum(day, self.baskets.day[-1] + 1)

    def _build_batch(
        self, task: str, trend: TrendSnapshot, queries: Queries, days: int, select: Callable[[Array], Array]
    ) -> Batch:
        """Run the first stage: return `queries` with the candidates `select(blend)`."""
        cutoff = self._get_cutoff(queries.day)
        queries = queries._replace(day=np.where(queries.day == LATEST_DAY, cutoff, queries.day))
        blend, _ = compute_blend(self._inputs, trend, queries, cutoff, self.stages[task].weights)
        length = np.zeros(queries.size)
        if task == WITHIN:
            length = self._inputs.traffic.forecast_length(cutoff, queries.day, days)
        return Batch.from_blend(self._inputs, trend, queries, cutoff, length, blend, select(blend))

    def _predict_probability(self, task: str, features: Features) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):  # the blend is 0 for cart items and padding
            return np.where(features["blend"] > 0, self.stages[task].predict_probability(features), 0)

    @cached_until_update
    def _inputs(self) -> FeatureInputs:
        return self._memoize(self._build_inputs)

    def _build_inputs(self) -> FeatureInputs:
        segments = assign_segments(self.baskets, self.regions)
        category = encode_categories(self.baskets, self.prefix_lengths)
        return FeatureInputs.from_purchases(self.purchases, self.links, segments, category)

    @cached_until_update
    def _trends(self) -> TrendStore:
        return self._memoize(self._build_trends)

    def _build_trends(self) -> TrendStore:
        return TrendStore(self.purchases, "trend" not in self._disabled_groups)

    def _compute_score_weights(self, is_period: bool) -> Array:
        """Return each item's factor for `discovery` and `margin`; the median for items not in `links`."""
        exponent = np.interp(self.discovery, (0, 0.5, 1), POPULARITY_EXPONENTS)
        exponent *= self.discovery > 0 or not is_period  # by default, a period is ranked by probability
        weights = (self.popularity / self.popularity.max()) ** -exponent
        weights *= np.maximum(self.margins, 1e-9) ** self.margin
        return np.pad(weights, (0, len(self.baskets.items) - len(weights)), "median").astype(np.float32)

    # Serialization

    def export_state(self) -> State:
        state = {key: getattr(self, name) for key, name in serialization.RANKER_KEYS.items()}
        state |= serialization.export_associations(self.links)
        return state | serialization.export_stages(self.stages)

    def import_state(self, state: State) -> None:
        self.links = serialization.import_associations(state, len(self.baskets.items))
        self.stages = serialization.import_stages(state)
        for key, name in serialization.RANKER_KEYS.items():
            setattr(self, name, state[key])

    # Inspection

    @property
    def blend_weights(self) -> pd.DataFrame:
        """The first stage's weight of each component model (rows), by task."""
        return pd.DataFrame({task: stages.weights for task, stages in self.stages.items()}, list(SOURCES))

    @property
    def importance(self) -> pd.DataFrame:
        """Each feature's (rows) fraction of the trees' total split gain, by task."""
        gains = {
            task: pd.Series(forest.gain, forest.feature_names, float)
            for task, forest in self._forests.items()
        }
        table = pd.DataFrame(gains).rename_axis("feature")
        return (table / table.sum()).fillna(0)

    @property
    def _forests(self) -> dict[str, Forest]:
        predictors: dict[str, Any] = {task: stages.corrections for task, stages in self.stages.items()}
        return {task: predictor for task, predictor in predictors.items() if isinstance(predictor, Forest)}

    @property
    def _missing_columns(self) -> dict[str, list[str]]:
        """The columns that the training data lacks, with the feature groups that depend on each."""
        baskets = self.baskets
        dependencies = {
            "time": (baskets.dated, ["trend", "weekday", "rhythm"]),
            "price": (baskets.revenue is not None, ["price"]),
            "age": ("age" in baskets.profiles, ["age"]),
            "region": ("region" in baskets.profiles, ["region"]),
        }
        return {column: groups for column, (is_present, groups) in dependencies.items() if not is_present}

    @property
    def _disabled_groups(self) -> list[str]:
        unavailable = [group for groups in self._missing_columns.values() for group in groups]
        return [*filter(None, self.without.split("+")), *unavailable]

    @property
    def notes(self) -> list[str]:
        notes = [
            f"No {column} column, so these features are off: {', '.join(groups)}."
            for column, groups in self._missing_columns.items()
        ]
        if self.baskets.level == "product" and "category" not in self.baskets.catalogue:
            notes.append("No category column, so related items are found by the start of their ids alone.")
        if not len(self.baskets.customers):
            notes.append("No customer column, so the history features are off.")
        elif self.baskets.dated and not self.purchases.ranking_only and not self.has_probabilities:
            notes.append(f"Fitted on fewer than {MIN_HISTORY_DAYS} days of sales, so it gives no chance.")
        blend_only = ", ".join(task for task, forest in self._forests.items() if not forest.tree_count)
        if self.trees and blend_only:
            notes.append(f"The blend answers without trees for: {blend_only}. Trees did not clearly help.")
        return notes


def _compute_mean_margins(baskets: Baskets) -> Array:
    """Return each item's mean revenue minus cost, over the lines of `baskets` that have both."""
    if baskets.revenue is None or baskets.cost is None:
        return np.ones(len(baskets.items))
    margins = baskets.revenue - baskets.cost
    is_valid = ~np.isnan(margins)
    total = np.bincount(baskets.item, np.where(is_valid, margins, 0), len(baskets.items))
    return total / np.maximum(np.bincount(baskets.item, is_valid, len(baskets.items)), 1)
