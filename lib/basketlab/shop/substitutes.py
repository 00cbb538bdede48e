"""Substitutes: the items to offer for one that is out of stock."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from basketlab.data.arrays import Array, concatenate_ranges
from basketlab.data.baskets import Baskets
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.matmul import sparse_matmul_top_k
from basketlab.models.base import Model
from basketlab.shop.product_names import build_name_vectors, infer_names

# The coefficients of the linear score. benchmarks/switches.py fits them to observed switches. These values
# are rounded, and adjusted slightly to favour similarity and to penalise co-occurrence.
WEIGHTS = {
    "log_recent_sales": 0.5,
    "log_shared_customers": 0.7,
    "log_switches": 0.1,
    "log_cooccurrences": -0.2,
    "name_similarity": 1.2,
    "log_price_distance": -0.35,
}
NAME_SIMILARITY_THRESHOLD = 0.3  # the minimum cosine similarity of two names of the same product type
# The score bonus for a name similarity of NAME_SIMILARITY_THRESHOLD or more; it is proportional below that.
# In a broad category such as "Dairy", the bonus ranks other milks above butter.
SIMILAR_NAME_BONUS = 4.0
# Additional coefficients for items without a category, whose product type is inferred from name and price.
UNCATEGORIZED_WEIGHTS = {"name_similarity": 12.0, "log_price_distance": -2.0}
# The co-occurrence thresholds, as fractions of a's and of b's baskets. Above either, a and b are complements.
MAX_COOCCURRENCE_FRACTIONS = 1 / 3, 1 / 2
MAX_PRICE_RATIO = 2.0  # the maximum price ratio of two items that are matched by name only
SALES_HALF_LIFE_DAYS = 21
# The minimum name similarity of an uncategorised item's candidate, as a fraction of the highest for the item.
_MIN_RELATIVE_SIMILARITY = 0.6
_BEST_SELLER_CANDIDATE_COUNT = 60
_NAME_CANDIDATE_COUNT = 40
_MAX_SMALL_CATEGORY_SIZE = 20
# Categories that are whole departments, whose items are not interchangeable.
_DEPARTMENT_PATTERN = (
    r".* (and|&) .*|dair(y|ies)( products)?|bak(ery|ing)|beverages|drinks|chilled|fresh|frozen|produce|pantry"
    r"|food|grocer(y|ies)|household|toiletries|general|misc\w*|other"
)


class SubstituteIndex:
    """Scores substitutes: items of the same product type that customers switch to and rarely buy together.

    The type is the same if the category is or, without one, if the name is similar. Without either, switches
    must significantly outnumber co-occurrences. A switch from a to b is a customer's next purchase in the
    category after a, if it contains b and not a.

    `catalogue` is indexed by item id, may have `name` and `category`, and may list items that `baskets`
    lacks. Without `baskets`, only the catalogue is used.
    """

    def __init__(self, catalogue: pd.DataFrame, baskets: Baskets | None = None) -> None:
        self.items = catalogue.index
        missing = pd.Series(index=catalogue.index, dtype="str")
        self._category, labels = pd.factorize(catalogue.get("category", missing).replace("", None))
        self._category_size = np.bincount(self._category + 1)[self._category + 1]
        is_department = labels.astype("str").str.fullmatch(_DEPARTMENT_PATTERN, case=False)
        self._is_in_department = np.append(is_department, False)[self._category]
        self._recent_sales: Array = np.zeros(len(catalogue))
        self._log_price = np.full(len(catalogue), np.nan)
        empty = sparse.csr_array((len(catalogue), 0))
        self._item_purchases = self._item_switches = self._item_customers = empty
        if baskets is not None:
            self._count_sales(baskets)
        names = infer_names(catalogue)
        self._name_vectors = build_name_vectors(names, self._category, self._log_price)
        self._token_items = CSRMatrix.from_matrix(self._name_vectors.T)
        self._purchase_items = self._item_purchases.T.tocsr()
        self._customer_items = self._item_customers.T.tocsr()
        self._support = np.diff(self._item_purchases.indptr)
        self._sales_order = np.lexsort((-self._recent_sales, self._category))
        # An upper bound on each item's number of pairs, for `split_into_batches`.
        path_counts = self._item_customers @ np.diff(self._customer_items.indptr)
        self.pair_bounds = np.minimum(path_counts, self._category_size) + _BEST_SELLER_CANDIDATE_COUNT

    def find_substitutes(self, item: str, n: int = 10) -> list[str]:
        """Return the ids of up to `n` substitutes for the id `item`, in descending order of score."""
        pairs = self.score_pairs(np.array([self.items.get_loc(item)]))
        return self.items[pairs.nlargest(n, "score")["related"]].tolist()

    def score_pairs(self, items: Array) -> pd.DataFrame:
        """Return a row for each pair of item indices `item` (one of `items`) and its substitute `related`."""
        pairs = self.compute_features(items)
        similarity = pairs["name_similarity"]
        is_uncategorized = self._category[pairs["item"]] < 0
        score = pairs[list(WEIGHTS)] @ pd.Series(WEIGHTS)
        score += SIMILAR_NAME_BONUS * np.minimum(similarity / NAME_SIMILARITY_THRESHOLD, 1)
        score += is_uncategorized * (pairs[list(UNCATEGORIZED_WEIGHTS)] @ pd.Series(UNCATEGORIZED_WEIGHTS))
        max_similarity = similarity.groupby(pairs["item"]).transform("max")
        is_weak_match = is_uncategorized & (similarity < _MIN_RELATIVE_SIMILARITY * max_similarity)
        return pairs.assign(score=score).loc[~is_weak_match, ["item", "related", "score", "switches"]]

    def compute_features(self, items: Array) -> pd.DataFrame:
        """Return the candidate pairs of the indices `items`, with a column for each key of `WEIGHTS`."""
        item_count = len(self.items)
        switch_counts = self._item_switches[items] @ self._purchase_items
        vectors = CSRMatrix.from_matrix(self._name_vectors[items])
        neighbors = sparse_matmul_top_k(vectors, self._token_items, item_count, _NAME_CANDIDATE_COUNT)
        candidates = switch_counts + neighbors.to_scipy(item_count) + self._find_best_sellers(items)
        candidates = candidates.sorted_indices().tocoo()
        is_distinct = items[candidates.row] != candidates.col
        row = candidates.row[is_distinct]
        a = items[row]
        b = candidates.col[is_distinct]

        def gather_counts(counts: sparse.csr_array) -> Array:
            return counts.sorted_indices()[row, b].astype(np.int64) if len(row) else np.empty(0, np.int64)

        switches = gather_counts(switch_counts)
        cooccurrences = gather_counts(self._item_purchases[items] @ self._purchase_items)
        shared_customers = gather_counts(self._item_customers[items] @ self._customer_items)
        similarity = self._name_vectors[a].multiply(self._name_vectors[b]).sum(axis=1)
        pairs = {
            "item": a,
            "related": b,
            "switches": switches,
            "log_recent_sales": np.log(self._recent_sales[b] + 0.1),
            "log_switches": np.log1p(switches),
            "log_shared_customers": np.log1p(shared_customers),
            "log_cooccurrences": np.log1p(cooccurrences),
            "name_similarity": similarity,
            "log_price_distance": np.nan_to_num(np.abs(self._log_price[a] - self._log_price[b]), nan=0.5),
        }
        fraction_a, fraction_b = MAX_COOCCURRENCE_FRACTIONS
        threshold = np.minimum(fraction_a * self._support[a], fraction_b * self._support[b])
        is_complement = (cooccurrences >= 5) & (cooccurrences > threshold)
        is_same_type = self._is_same_type(a, b, similarity, switches, cooccurrences)
        return pd.DataFrame(pairs)[is_same_type & ~is_complement]

    def _is_same_type(
        self, a: Array, b: Array, similarity: Array, switches: Array, cooccurrences: Array
    ) -> Array:
        has_name = np.diff(self._name_vectors.indptr)[a] > 0
        has_category = self._category[a] >= 0
        # The category suffices if it is not a department, and is small or has sales data for ranking.
        has_sales = (self._support[a] > 0) & (self._support[b] > 0)
        is_small = self._category_size[a] <= _MAX_SMALL_CATEGORY_SIZE
        is_specific = ~self._is_in_department[a] & (has_sales | is_small)
        is_category_match = is_specific | ~has_name | (similarity > 0) | (switches >= 3)
        # A sign test: for independent items, a switch and a co-occurrence are about equally likely.
        is_switch_match = ~has_name & ~has_category & (switches > cooccurrences)
        trials = switches + cooccurrences
        p_value = special.bdtr(cooccurrences[is_switch_match], trials[is_switch_match], 0.5)
        is_switch_match[is_switch_match] = p_value < 0.001
        has_price_gap = np.abs(self._log_price[a] - self._log_price[b]) > np.log(MAX_PRICE_RATIO)
        is_name_match = (similarity >= NAME_SIMILARITY_THRESHOLD) & ~has_price_gap
        return np.where(has_category, is_category_match, is_switch_match | is_name_match)

    def _find_best_sellers(self, items: Array) -> sparse.csr_array:
        """Return a binary row for each of `items` with the best sellers of its category, if it has one."""
        sorted_categories = self._category[self._sales_order]
        category = self._category[items]
        start = np.searchsorted(sorted_categories, category)
        stop = np.searchsorted(sorted_categories, category, "right")
        sizes = np.minimum(stop - start, _BEST_SELLER_CANDIDATE_COUNT) * (category >= 0)
        rows = np.repeat(np.arange(len(items)), sizes)
        columns = self._sales_order[concatenate_ranges(start, sizes)]
        return _build_binary_matrix(rows, columns, (len(items), len(self.items)))

    def _count_sales(self, baskets: Baskets) -> None:
        item_count = len(self.items)
        # `remap_indices` would hash every id of `baskets`, and the app builds one index per small category.
        catalogue_index = np.full(len(baskets.items) + 1, -1, np.int32)
        catalogue_index[baskets.items.get_indexer(self.items)] = np.arange(item_count)
        item = catalogue_index[baskets.item]
        line_mask = item >= 0
        item = item[line_mask]
        basket = baskets.line_basket[line_mask]
        age = baskets.day[-1] - baskets.day[basket] if baskets.dated else np.zeros(len(item))
        self._recent_sales = np.bincount(item, 0.5 ** (age / SALES_HALF_LIFE_DAYS), item_count)
        if baskets.revenue is not None:
            price = pd.Series(baskets.revenue[line_mask]) / baskets.units[line_mask]
            median_price = price.where(price > 0).groupby(item).median().reindex(range(item_count))
            self._log_price = np.log(median_price.to_numpy())

        # A purchase is a basket's lines of one category. A sequence is a customer's purchases in one
        # category. Purchases are sorted by sequence and time.
        shopper = baskets.get_shopper_indices()[basket].astype(np.int64)
        _, sequence = np.unique(shopper * (item_count + 1) + self._category[item] + 1, return_inverse=True)
        purchase_keys, purchase = np.unique(sequence * len(baskets) + basket, return_inverse=True)
        sequence_count = int(sequence.max(initial=-1)) + 1
        shape = item_count, len(purchase_keys)
        self._item_purchases = _build_binary_matrix(item, purchase, shape)
        self._item_customers = _build_binary_matrix(item, sequence, (item_count, sequence_count))
        has_next = np.append(np.diff(purchase_keys // len(baskets)) == 0, False)[purchase]
        next_purchases = _build_binary_matrix(item[has_next], purchase[has_next] + 1, shape)
        # An item-by-purchase matrix: 1 where purchase p - 1 contains the item and purchase p does not.
        self._item_switches = next_purchases - next_purchases.multiply(self._item_purchases)


def _build_binary_matrix(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape).astype(np.float32)


def get_substitute_index(model: Model) -> SubstituteIndex:
    """Return the substitutes in the training data of `model`, memoised until its next update."""
    baskets = model.baskets
    return model.purchases.memoize("substitutes", None, lambda: SubstituteIndex(baskets.catalogue, baskets))
