"""Fitting of the blend weights, and sampling of the trees' training examples."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from basketlab import progress
from basketlab.data.arrays import Array, compute_offsets
from basketlab.kernels.threads import jit
from basketlab.models.interactions import InteractionMatrices
from basketlab.ranker.associations import learn_associations
from basketlab.ranker.candidates import SOURCES, compute_blend, fit_blend_weights
from basketlab.ranker.features import compute_features, drop_feature_groups
from basketlab.ranker.features.inputs import Batch, FeatureInputs, Features
from basketlab.ranker.features.trends import TrendSnapshot, TrendStore
from basketlab.ranker.summation import SUM_STRIDE, sum_strided
from basketlab.ranker.tasks import NEXT_BASKET, THIS_BASKET, WITHIN, TrainingQueries

FOLD_COUNT = 4
MAX_BLEND_QUERIES = 2000
# The features omitted by task. A customer's purchase volume is a weak predictor of the rest of a basket.
EXCLUDED_FEATURES = {
    THIS_BASKET: {
        "visits",
        "days_since_visit",
        "lines_per_day",
        "recent_lines_per_day",
        "customer_basket_size",
        "weekday",
    }
}


class SamplingConfig(NamedTuple):
    """The rates at which (query, item) pairs become examples."""

    negatives_per_positive: float
    # Pairs of either label are downsampled if their blend is below this fraction of a positive's expected
    # blend, because they seldom reach the top k. WITHIN retains more, to calibrate low probabilities too.
    downsampling_threshold: float

    @classmethod
    def from_queries(cls, task: str, training: TrainingQueries) -> SamplingConfig:
        """Return the rates for `task`, which fall as the number of positives in `training` grows."""
        positive_count = training.sampling_rate @ training.target_count
        counts, negatives, thresholds = {
            THIS_BASKET: ((150_000, 450_000), (4, 2), (0.25, 1)),
            NEXT_BASKET: ((50_000, 140_000), (4, 3), (0.25, 1)),
            WITHIN: ((30_000, 90_000), (4, 3), (0.05, 0.05)),
        }[task]
        return cls(*(float(np.interp(positive_count, counts, rates)) for rates in (negatives, thresholds)))


class Examples(NamedTuple):
    """One row for each sampled (query, item) pair."""

    features: Features
    label: Array  # whether the item was bought
    offset: Array  # the log of the factor by which sampling multiplies the odds of `label`
    shopper: Array


def build_examples(
    purchases: InteractionMatrices,
    queries_by_task: dict[str, TrainingQueries],
    segments: Array,
    category: Array,
    disabled_groups: list[str],
    seed: int,
) -> dict[str, tuple[Array, Examples]]:
    """Return the blend weights and examples for `queries_by_task`, sampled with `seed`.

    Each fold of customers uses associations from the other folds of `purchases`, to prevent target leakage.
    `segments` and `category` are as in `FeatureInputs`; the features in `disabled_groups` are dropped.
    """
    baskets = purchases.baskets
    # Each task has a separate generator, so that omitting the last task does not change the others.
    rngs = np.random.default_rng(seed).spawn(len(queries_by_task))
    trends = TrendStore(purchases, "trend" not in disabled_groups)
    basket_fold = baskets.get_shopper_indices() % FOLD_COUNT
    weights: dict[str, Array] = {}
    parts: dict[str, list[Examples]] = {task: [] for task in queries_by_task}
    for fold in progress.track_progress(np.unique(basket_fold), "Replaying baskets"):
        associations = learn_associations(purchases, basket_fold != fold, segments)
        inputs = FeatureInputs.from_purchases(purchases, associations, segments, category)
        if not baskets.dated:  # no cutoff excludes the query's basket from the trend
            trends = TrendStore(purchases, False, basket_fold != fold)
        for (task, all_queries), rng in zip(queries_by_task.items(), rngs, strict=True):
            training = all_queries.take(np.flatnonzero(all_queries.shopper % FOLD_COUNT == fold))
            if task not in weights:
                weights[task] = _learn_blend_weights(inputs, trends, training, rng)
            config = SamplingConfig.from_queries(task, all_queries)
            batches = _sample_examples(
                inputs, trends, training, task, config, weights[task], disabled_groups, rng
            )
            if batches:  # the batches are concatenated per fold, so that the next fold reuses their memory
                parts[task].append(_concatenate_examples(batches))
    return {task: (weights[task], _concatenate_examples(parts.pop(task))) for task in queries_by_task}


def _learn_blend_weights(
    inputs: FeatureInputs, trends: TrendStore, training: TrainingQueries, rng: np.random.Generator
) -> Array:
    training = training.take(np.sort(rng.permutation(len(training.cutoff))[:MAX_BLEND_QUERIES]))
    sampling_rate = np.repeat(training.sampling_rate, np.diff(training.targets.indptr))
    all_targets = training.targets.filter_cart_items(rng.random(len(sampling_rate)) < sampling_rate)

    def score_sources(trend: TrendSnapshot, indices: Array) -> Array:
        queries = training.queries.take(indices)
        cutoff = training.cutoff[indices]
        targets = all_targets.take(indices)
        query = np.repeat(np.arange(len(indices)), np.diff(targets.indptr))
        blends = (compute_blend(inputs, trend, queries, cutoff, one_hot) for one_hot in np.eye(len(SOURCES)))
        scores = np.array(
            [[blend[query, targets.item] * total[query], total[query]] for blend, total in blends]
        )
        return scores.T[trend.by_day["days_on_sale"][trend.day_index[query], targets.item] > 0]

    batches = trends.map_batches(training.cutoff, score_sources)
    scores = np.concatenate([np.empty((0, 2, len(SOURCES))), *batches])
    return fit_blend_weights(scores[:, 0], scores[:, 1])


def _sample_examples(
    inputs: FeatureInputs,
    trends: TrendStore,
    training: TrainingQueries,
    task: str,
    config: SamplingConfig,
    weights: Array,
    disabled_groups: list[str],
    rng: np.random.Generator,
) -> list[Examples]:
    """Return batches of examples, with negatives drawn from all items in proportion to the blend."""
    seed = rng.integers(2**31)

    def sample_batch(trend: TrendSnapshot, indices: Array) -> Examples:
        queries, targets, cutoff, days, shopper, target_count, sampling_rate = training.take(indices)
        batch_rng = np.random.default_rng([seed, indices[0]])
        blend, _ = compute_blend(inputs, _mask_future_items(trend), queries, cutoff, weights)
        thresholds = config.downsampling_threshold * np.einsum("qi,qi->q", blend, blend) + 1e-30
        negative_counts = (config.negatives_per_positive * target_count * sampling_rate).astype(np.float32)

        def compute_retention(pairs: Array) -> Array:
            return np.sqrt(np.minimum(blend.take(pairs) / thresholds[pairs // blend.shape[1]], 1))

        # A (query, item) pair is a flat index into `blend`.
        target_query = np.repeat(np.arange(len(indices)), np.diff(targets.indptr))
        target_pairs = target_query * blend.shape[1] + targets.item
        positive_rate = sampling_rate[target_query] * compute_retention(target_pairs)
        positives = target_pairs[batch_rng.random(len(target_pairs)) < positive_rate]
        negatives = _sample_negatives(blend, thresholds, negative_counts, batch_rng.random(len(indices)))
        negatives = negatives[~np.isin(negatives, target_pairs, assume_unique=True)]
        pairs = np.sort(np.concatenate([positives, negatives]))
        query, item = np.divmod(pairs, blend.shape[1])
        retention = compute_retention(pairs)
        negative_rate = np.minimum(negative_counts[query] * blend.take(pairs) * retention, 1)
        odds_ratio = sampling_rate[query] * retention / negative_rate
        if task != WITHIN:  # the blend is the probability for a single hidden item
            odds_ratio *= target_count[query]

        column = np.arange(len(pairs)) - np.searchsorted(query, query)
        items = np.full((len(indices), column.max(initial=0) + 1), -1, np.int32)
        items[query, column] = item
        features = compute_features(Batch.from_blend(inputs, trend, queries, cutoff, days, blend, items))
        rows = {
            name: values[query, column]
            for name, values in drop_feature_groups(features, disabled_groups).items()
            if name not in EXCLUDED_FEATURES.get(task, ())
        }
        label = np.isin(pairs, positives, assume_unique=True)
        return Examples(rows, label, np.log(odds_ratio, dtype=np.float32), shopper[query])

    return trends.map_batches(training.cutoff, sample_batch)


def _mask_future_items(trend: TrendSnapshot) -> TrendSnapshot:
    """Return `trend` with availability 0 before an item's first sale, as the item is unknown until then."""
    availability = trend.by_day["availability"] * (trend.by_day["days_on_sale"] > 0)
    return trend._replace(by_day=trend.by_day | {"availability": availability})


def _concatenate_examples(parts: list[Examples]) -> Examples:
    if not parts:
        return Examples({"blend": np.empty(0)}, np.empty(0, bool), np.empty(0), np.empty(0, int))
    features, *arrays = zip(*parts, strict=True)
    names = list(features[0])
    offsets = compute_offsets(np.array([len(part.label) for part in parts]))
    # One large allocation, which is returned to the OS when freed. Each part is freed once it is copied.
    table = np.empty((len(names), offsets[-1]), np.float32)
    for part, (start, stop) in zip(features, pairwise(offsets), strict=True):
        for row, name in enumerate(names):
            table[row, start:stop] = part.pop(name)
    return Examples(dict(zip(names, table, strict=True)), *map(np.concatenate, arrays))


@jit
def _sample_negatives(blend: Array, thresholds: Array, negative_counts: Array, random_starts: Array) -> Array:
    """Return flat indices of `blend` by systematic sampling, with p = min(count * blend * retention, 1)."""
    item_count = blend.shape[1]
    pairs = np.empty(int(negative_counts.sum()) + 2 * len(negative_counts), np.int64)
    pair_count = 0
    probabilities = np.empty(item_count, np.float32)
    partial_sums = np.empty(SUM_STRIDE, np.float32)
    one = np.float32(1)
    for q in range(len(blend)):
        row = blend[q]
        scale = one / thresholds[q]
        negative_count = negative_counts[q]
        for item in range(item_count):
            probabilities[item] = min(negative_count * row[item] * np.sqrt(min(row[item] * scale, one)), one)
        sum_strided(probabilities, partial_sums)
        total = random_starts[q]
        for column in range(SUM_STRIDE):
            if total + partial_sums[column] < 1:  # the common case: no sample falls in this column
                total += partial_sums[column]
                continue
            for item in range(column, item_count, SUM_STRIDE):
                total += probabilities[item]
                if total >= 1:
                    pairs[pair_count] = q * item_count + item
                    pair_count += 1
                    total -= 1
    return pairs[:pair_count]
