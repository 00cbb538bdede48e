"""Association rules: the item pairs that co-occur in significantly more baskets than expected."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.kernels.queries import Queries
from basketlab.models.base import Model

MIN_SUPPORT = 3  # the minimum number of shoppers who have bought both items of a rule in one basket
FALSE_POSITIVES_PER_ITEM = 0.1  # the upper bound on the expected number of false rules per item
_LARGE_BASKET_SIZE = 32  # the minimum item count of a large basket; larger size classes double in width
_MAX_PAIRS_PER_BATCH = 2_000_000
_MAX_CACHED_RULES_PER_ITEM = 200


def split_into_batches(items: Array, pair_bounds: Array) -> list[Array]:
    """Return `items` in batches whose pairs fit in memory. Item i forms at most `pair_bounds[i]` pairs."""
    batch_numbers = np.cumsum(pair_bounds[items]) // _MAX_PAIRS_PER_BATCH
    return np.split(items, np.flatnonzero(np.diff(batch_numbers)) + 1)


class AssociationRules:
    """The significant rules a -> b in `baskets` (Agrawal, Imielinski and Swami, 1993).

    With n_a baskets that contain a, n_ab that contain both, and N in total:

        confidence = n_ab / n_a        lift = confidence / (n_b / N)

    Large baskets inflate every lift, so n_ab is tested against two binomial null models: the other lines of
    a's baskets are drawn by popularity, or the items are independent within each class of basket size.
    The significance level has a Bonferroni correction for the number of items.

    One shopper's baskets are not independent, so each shopper of a counts once: by the fraction of their
    baskets with a that contain b. A sum of such fractions varies no more than a binomial count does.

    The score is the cosine similarity of the items' basket vectors, with large baskets down-weighted.
    Confidence would favour popular items, and lift rare ones.
    """

    def __init__(self, baskets: Baskets) -> None:
        ones = np.ones(len(baskets.item), np.float32)
        self._basket_count = len(baskets)
        self._by_basket = sparse.csr_array(
            (ones, baskets.item, baskets.indptr), (len(baskets), len(baskets.items))
        )
        self._by_item = self._by_basket.T.tocsr()
        self._basket_weight = (1 / np.maximum(baskets.sizes - 1, 1)).astype(np.float32)
        self.support = np.diff(self._by_item.indptr)  # the number of baskets that contain each item
        line_item = np.repeat(np.arange(len(self.support)), self.support)
        keys = (
            line_item * (len(baskets) + len(baskets.customers))
            + baskets.get_shopper_indices()[self._by_item.indices]
        )
        shopper_item = pd.factorize(keys)[0]
        # Each line's share of its shopper's purchases of the item, so that a row sums to the item's shoppers.
        self._shopper_shares = self._by_item.copy()
        self._shopper_shares.data /= np.bincount(shopper_item)[shopper_item]
        self._shopper_count = np.rint(self._shopper_shares.sum(axis=1, dtype=float))
        self._weighted_support = self._by_item @ self._basket_weight
        # Under independence, a basket with a contains b with probability n_b * self._null_rate[a].
        mean_other_lines = (self._by_item @ (baskets.sizes - 1.0)) / np.maximum(self.support, 1)
        null_rate = mean_other_lines / np.maximum(len(baskets.item) - self.support, 1)
        self._null_rate = np.maximum(null_rate, 1 / len(baskets))
        # The dot product of two rows of `_size_profile` is the items' expected co-occurrence count under
        # independence within each size class. This controls for items that sell mainly in large orders.
        size_class = np.log2(np.maximum(2 * baskets.sizes // _LARGE_BASKET_SIZE, 1)).astype(int)
        one_hot = np.eye(size_class.max() + 1, dtype=np.float32)[size_class]
        self._size_profile = self._by_item @ one_hot / np.sqrt(np.maximum(one_hot.sum(axis=0), 1))
        test_count = int(np.count_nonzero(self.support >= MIN_SUPPORT))
        self._significance_level = FALSE_POSITIVES_PER_ITEM / max(test_count, 10)
        self.selling_days = np.unique(baskets.day)
        self._rule_cache: dict[int, Array] = {}
        self.pair_bounds = np.minimum(mean_other_lines * self.support, len(baskets.items))

    def score_pairs(self, items: Array) -> pd.DataFrame:
        """Return a row for each significant pair of item indices `item` (one of `items`) and `related`."""
        rows = self._by_item[items]
        counts = (rows @ self._by_basket).tocoo()
        rows.data = self._basket_weight[rows.indices]
        weighted_counts = (rows @ self._by_basket).data  # in the same order as `counts`
        shopper_counts = (self._shopper_shares[items] @ self._by_basket).data

        # Fewer than MIN_SUPPORT shoppers cannot exceed MIN_SUPPORT - 1, apart from a rounding error.
        entries = np.flatnonzero((shopper_counts > MIN_SUPPORT - 0.99) & (items[counts.row] != counts.col))
        a = items[counts.row[entries]]
        b = counts.col[entries]
        n_ab = counts.data[entries].astype(np.int64)
        is_significant = self._is_significant(a, b, shopper_counts[entries].astype(float))
        a, b, n_ab, entries = (values[is_significant] for values in (a, b, n_ab, entries))
        norm = np.sqrt(self._weighted_support[a] * self._weighted_support[b], dtype=float)
        confidence = n_ab / self.support[a]
        return pd.DataFrame(
            {
                "item": a,
                "related": b,
                "score": weighted_counts[entries] / norm,
                "baskets": n_ab,
                "confidence": confidence,
                "lift": confidence * self._basket_count / self.support[b],
            }
        )

    def iter_best_rules(self, carts: Queries, items: Array) -> Iterator[tuple[int, int, int, float]]:
        """Yield (i, a, n_ab, lift) for the top-scoring rule a -> `items[i]` with a in cart i of `carts`."""
        cart_items = np.unique(carts.item).tolist()
        item_count = len(self.support)
        self._cache_rules([item for item in cart_items if item not in self._rule_cache])
        sentinel = np.full((1, 5), -1.0)
        rules = np.concatenate([sentinel, *(self._rule_cache[item] for item in cart_items)])
        rule_keys = (rules[:, 0] * item_count + rules[:, 1]).astype(np.int64)
        cart = np.repeat(np.arange(len(items)), np.diff(carts.indptr))
        query_keys = carts.item.astype(np.int64) * item_count + items[cart]
        row = np.searchsorted(rule_keys, query_keys, "right") - 1
        is_match = rule_keys[row] == query_keys
        cart = cart[is_match]
        matches = rules[row[is_match]]
        order = np.lexsort((-matches[:, 2], cart))
        best = order[np.diff(cart[order], prepend=-1) > 0]
        for i, (a, _, _, n_ab, lift) in zip(cart[best].tolist(), matches[best].tolist(), strict=True):
            yield i, int(a), int(n_ab), lift

    def count_baskets_before(self, items: Array, basket: int) -> Array:
        """Return the number of baskets with an index below `basket` that contain each of `items`."""
        stop = np.searchsorted(self._line_keys, items * self._basket_count + basket)
        return stop - self._by_item.indptr[items]

    def find_first_baskets(self, items: Array) -> Array:
        """Return the index of the first basket that contains each of `items`."""
        return self._by_item.indices.take(self._by_item.indptr[items], mode="clip")

    @cached_property
    def _line_keys(self) -> Array:
        item = np.repeat(np.arange(len(self.support)), self.support)
        return item * self._basket_count + self._by_item.indices

    def _cache_rules(self, items: list[int]) -> None:
        """Cache the top rules of `items`, sorted by consequent, because items recur across carts."""
        for batch in split_into_batches(np.array(items), self.pair_bounds) if items else ():
            pairs = self.score_pairs(batch).sort_values("score", ascending=False)
            pairs = pairs.groupby("item").head(_MAX_CACHED_RULES_PER_ITEM)
            pairs = pairs.sort_values(["item", "related"])[["item", "related", "score", "baskets", "lift"]]
            rules = np.split(pairs.to_numpy(float), np.searchsorted(pairs["item"], batch[1:]))
            self._rule_cache.update(zip(batch.tolist(), rules, strict=True))

    def _is_significant(self, a: Array, b: Array, n_ab: Array) -> Array:
        """Return whether `n_ab`, counted in shoppers, is significant for each rule `a` -> `b`."""
        n_a = self._shopper_count[a]
        n_ab = np.minimum(n_ab, n_a)
        probability = np.minimum(self.support[b] * self._null_rate[a], 1)
        expected = n_a * probability
        # The exact tail is slow, and a count within one standard deviation is never significant.
        mask = n_ab > expected + np.sqrt(expected * (1 - probability))
        a, b, n_ab, n_a, probability = (values[mask] for values in (a, b, n_ab, n_a, probability))
        stratified = np.einsum("ij,ij->i", self._size_profile[a], self._size_profile[b]) / self.support[a]
        # The binomial tail P(X >= n_ab), extended to fractional counts.
        p_value = special.betainc(n_ab, n_a - n_ab + 1, np.clip(stratified, probability, 1))
        # Where basket size has no effect, Fisher's exact test applies, and has more power at low counts.
        use_fisher = (self._null_rate[a] == 1 / self._basket_count) & (stratified < 1.001 * probability)
        use_fisher &= n_a == self.support[a]
        p_value[use_fisher] = _compute_fisher_bound(
            n_ab[use_fisher], n_a[use_fisher], self.support[b[use_fisher]], self._basket_count
        )
        mask[mask] = p_value < self._significance_level
        return mask


def _compute_fisher_bound(n_ab: Array, n_a: Array, n_b: Array, N: int) -> Array:
    """Return a tight upper bound on the hypergeometric tail P(X >= `n_ab`), for counts above the mean.

    The ratio of consecutive terms decreases, so a geometric series bounds their sum.
    """

    def compute_log_binomial(n: Array | int, k: Array) -> Array:
        return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)

    log_first_term = (
        compute_log_binomial(n_b, n_ab)
        + compute_log_binomial(N - n_b, n_a - n_ab)
        - compute_log_binomial(N, n_a)
    )
    ratio = (n_a - n_ab) / (n_ab + 1) * (n_b - n_ab) / (N - n_a - n_b + n_ab + 1)
    return np.exp(log_first_term) / (1 - ratio)


def get_association_rules(model: Model) -> AssociationRules:
    """Return the association rules of the training data of `model`, memoised until its next update."""
    return model.purchases.memoize("association_rules", None, lambda: AssociationRules(model.baskets))
