"""Running a model on the test baskets, and recording the ranks of the held-out items."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Literal

import numpy as np

from basketlab import extensions, progress
from basketlab.data.arrays import Array, compute_offsets, concatenate_ranges, iter_batches, remap_indices
from basketlab.data.baskets import Baskets
from basketlab.errors import require
from basketlab.evaluation.holdout import HOLDOUT_SIZE, Targets
from basketlab.kernels.queries import CandidateFilter, HoldoutMasks, Queries
from basketlab.models.base import Model

# "hits": the thesis's hit rates. "cart": top n with three items hidden. "next": top n for an empty cart.
Task = Literal["hits", "cart", "next"]
_EXAMPLE_COUNT = 100


class Trials:
    """A model's hits on the `targets` of `test`, for some `tasks`, with lists of length `n`.

    `rarer` limits bHR(pop) to candidates that are as rare as the cart's rarest item.
    """

    def __init__(self, test: Baskets, targets: Targets, tasks: Collection[Task], n: int, rarer: bool) -> None:
        self.test, self.targets, self.tasks, self.n, self.rarer = test, targets, tasks, n, rarer
        self.item_filter = CandidateFilter()
        self.seconds = 0.0
        line_count = len(test.item)
        large_baskets = np.flatnonzero(test.sizes > HOLDOUT_SIZE)
        # Per basket: 1 if one of the three hidden items is a hit; NaN if the basket has under four items.
        self.rarest_hit, self.random_hit = np.full((2, len(test)), np.nan)
        # The following arrays have one entry per test line.
        self.all_lines = np.ones(line_count, bool)
        self.in_leave_one_out = np.repeat(test.sizes > 1, test.sizes)
        self.leave_one_out_hit = np.zeros(line_count, bool)
        self.is_random_target = np.zeros(line_count, bool)
        self.is_random_target[targets.random[large_baskets]] = True
        self.is_repeat = np.zeros(line_count, bool)  # whether the customer bought the item before
        self.cart_rank, self.next_rank = np.zeros((2, line_count), np.int32)  # 1-based ranks; 0 if unlisted
        self.best_rank: dict[int, int] = {}  # item index -> its best rank in the "cart" task's lists
        self.examples: list[tuple[int, int, str]] = []  # (basket, rank, item id) of some bHR(rnd) lists
        self._example_baskets = large_baskets[:: len(large_baskets) // _EXAMPLE_COUNT + 1]

    @contextmanager
    def measure_time(self) -> Iterator[None]:
        """Add the duration of the block to `seconds`."""
        start_time = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start_time

    def truncate_lists(self, n: int) -> Trials:
        """Return a copy that counts only the top `n` of each list."""
        truncated = copy(self)
        truncated.n = n
        truncated.cart_rank = self.cart_rank * (self.cart_rank <= n)
        truncated.next_rank = self.next_rank * (self.next_rank <= n)
        truncated.best_rank = {item: rank for item, rank in self.best_rank.items() if rank <= n}
        return truncated

    def run_batch(self, model: Model, queries: Queries, item: Array, batch: Array) -> None:
        """Run `model` on the `queries` of the baskets `batch`. `item` has each line's model index, or -1."""
        n = min(self.n, len(model.baskets.items))
        if "hits" in self.tasks:
            self._run_hit_task(model, queries, item, batch)
        if "cart" in self.tasks:
            self._run_cart_task(model, queries, item, batch, n)
        if "next" in self.tasks:
            self._run_next_basket_task(model, queries, item, batch, n)

    def _run_hit_task(self, model: Model, queries: Queries, item: Array, batch: Array) -> None:
        """Record each basket's hits with its three rarest, three random, and then single items hidden."""
        sizes = self.test.sizes[batch]
        is_large = sizes > HOLDOUT_SIZE
        large_baskets = batch[is_large]
        single_counts = np.where(sizes > 1, sizes, 0)
        indptr = compute_offsets(2 * is_large + single_counts)
        rarest = indptr[:-1][is_large]
        random = rarest + 1
        single_mask_indices = concatenate_ranges(indptr[1:] - single_counts, single_counts)
        lines = concatenate_ranges(self.test.indptr[batch], single_counts)
        masks = HoldoutMasks.from_indptr(indptr)
        masks.hidden[rarest] = item[self.targets.rarest[large_baskets]]
        masks.hidden[random] = item[self.targets.random[large_baskets]]
        masks.hidden[single_mask_indices, 0] = item[lines]
        masks.depth[:] = HOLDOUT_SIZE
        masks.depth[single_mask_indices] = 1
        is_example = np.isin(large_baskets, self._example_baskets)
        masks.depth[random[is_example]] = 0  # an example needs its list even if it is a miss

        item_filter = self.item_filter
        if self.rarer:
            cart_popularity = self.targets.popularity.copy()
            cart_popularity[self.targets.rarest[large_baskets]] = np.inf
            limit = np.full(indptr[-1], np.inf)
            limit[rarest] = np.minimum.reduceat(cart_popularity, self.test.indptr[:-1])[large_baskets]
            item_filter = item_filter._replace(item_values=model.purchases.popularity, limit=limit)
        lists = model.rank_masked(queries, masks, HOLDOUT_SIZE, item_filter).item
        self.rarest_hit[large_baskets] = _compute_target_ranks(lists[rarest], masks.hidden[rarest]).any(
            axis=1
        )
        self.random_hit[large_baskets] = _compute_target_ranks(lists[random], masks.hidden[random]).any(
            axis=1
        )
        self.leave_one_out_hit[lines] = (lists[single_mask_indices, 0] == item[lines]) & (item[lines] >= 0)
        example_lists = lists[random[is_example]]
        row, column = np.nonzero(example_lists >= 0)
        ids = model.baskets.items.take(example_lists[row, column]).tolist()
        self.examples += zip(large_baskets[is_example][row].tolist(), (column + 1).tolist(), ids, strict=True)

    def _run_cart_task(self, model: Model, queries: Queries, item: Array, batch: Array, n: int) -> None:
        is_large = self.test.sizes[batch] > HOLDOUT_SIZE
        hidden_lines = self.targets.random[batch[is_large]]
        masks = HoldoutMasks.from_indptr(compute_offsets(is_large))._replace(hidden=item[hidden_lines])
        lists = model.rank_masked(queries, masks, n, self.item_filter).item
        self.cart_rank[hidden_lines] = _compute_target_ranks(lists, item[hidden_lines])
        listed_items, first_index = np.unique(lists.T, return_index=True)
        ranks = first_index // max(len(lists), 1) + 1
        for listed_item, rank in zip(listed_items.tolist(), ranks.tolist(), strict=True):
            self.best_rank[listed_item] = min(rank, self.best_rank.get(listed_item, rank))
        self.best_rank.pop(-1, None)

    def _run_next_basket_task(
        self, model: Model, queries: Queries, item: Array, batch: Array, n: int
    ) -> None:
        sizes = self.test.sizes[batch]
        lists = model.rank(Queries.from_customers(queries.customer, queries.day), n, self.item_filter).item
        lines = concatenate_ranges(self.test.indptr[batch], sizes)
        query = np.repeat(np.arange(len(batch)), sizes)
        self.next_rank[lines] = _compute_target_ranks(lists[query], item[lines, None])[:, 0]
        history = model.history_matrix(queries)
        history.sort_indices()
        self.is_repeat[lines] = (history[query, item[lines]] > 0) & (item[lines] >= 0)


def run_trials(models: list[Model], trials: list[Trials], relearn_days: int | None = None) -> None:
    """Fill in the `trials` of `models`, which share their training data and their test.

    Given `relearn_days`, copies of the models are updated after each test day, and relearn at that interval.
    """
    test, train = trials[0].test, None
    is_later = test.day[0] > models[0].baskets.day[-1]
    if not is_later:
        # The training data omits the test sales of the same days, so discontinued items cannot be detected.
        for model_trials in trials:
            model_trials.item_filter = CandidateFilter(include_discontinued=True)
    label = "Testing " + ", ".join(dict.fromkeys(model.spec.partition(":")[0] for model in models))
    batch_size = models[0].evaluation_batch_size
    batches = progress.track_progress(list(iter_batches(len(test), batch_size)), label)
    if relearn_days is not None:
        message = "Daily updates need a test that is later than all the training. Use the calendar split."
        require(is_later, message)
        models = [copy(model) for model in models]
        timers = [model_trials.measure_time for model_trials in trials]
        periods = extensions.iter_daily_periods(models, test, label, relearn_days, timers, ranking_only=True)
        batches = (
            start + batch for start, stop in periods for batch in iter_batches(stop - start, batch_size)
        )
    for batch in batches:
        if train is not models[0].baskets:
            train = models[0].baskets
            queries = Queries.from_baskets(test, train)
            item = remap_indices(test.item, test.items, train.items)
        for model, model_trials in zip(models, trials, strict=True):
            with model_trials.measure_time():
                model_trials.run_batch(model, queries.take(batch), item, batch)


def _compute_target_ranks(lists: Array, targets: Array) -> Array:
    """Return the rank of each row's `targets` in its list, from 1; 0 if absent."""
    ranks = np.zeros(targets.shape, np.int32)
    for column in range(lists.shape[1]):
        ranks[targets == lists[:, column, None]] = column + 1
    return ranks * (targets >= 0)
