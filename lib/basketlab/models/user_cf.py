"""User-based collaborative filtering."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from basketlab.data.arrays import Array, compute_offsets
from basketlab.kernels.csr import EMPTY_MATRIX, CSRMatrix
from basketlab.kernels.matmul import prune_rows, sparse_matmul_top_k
from basketlab.kernels.queries import Queries
from basketlab.kernels.ranking import ScoreTerms
from basketlab.models.base import AdditiveModel, cached_until_update
from basketlab.models.interactions import invert_totals, replace_data, scale_matrix
from basketlab.models.settings import declare_flag, declare_number

# Exact search is quadratic, so above MAX_EXACT_CUSTOMERS only each item's top buyers are indexed.
MAX_EXACT_CUSTOMERS = 100_000
MAX_BUYERS_PER_ITEM = 500


class NeighbourIndex:
    """A maximum-inner-product search over the customers' `vectors`, with an optional `bias` per customer."""

    def __init__(self, vectors: sparse.csr_array, bias: Array | None = None) -> None:
        self.size = vectors.shape[0]
        self.vectors = CSRMatrix.from_matrix(vectors)
        self.is_exact = self.size <= MAX_EXACT_CUSTOMERS
        buyer_limit = self.size if self.is_exact else MAX_BUYERS_PER_ITEM
        self.buyers = prune_rows(CSRMatrix.from_matrix(vectors.T), self.size, buyer_limit)
        self.bias = np.empty(0, np.float32) if bias is None else bias.astype(np.float32)
        self._last_search = np.empty(0), 0, EMPTY_MATRIX

    def find_nearest(self, customers: Array, k: int) -> CSRMatrix:
        """Return the `k` nearest neighbours of `customers`, including themselves, with their similarities."""
        # A sweep queries the same customers with decreasing k, so the last result can be pruned.
        last_customers, last_k, neighbours = self._last_search
        if k <= last_k and np.array_equal(last_customers, customers):
            return prune_rows(neighbours, self.size, k)
        vectors = self.vectors.take(customers)
        neighbours = sparse_matmul_top_k(vectors, self.buyers, self.size, k, self.bias, self.is_exact)
        self._last_search = customers.copy(), k, neighbours
        return neighbours

    def find_nearest_others(self, customers: Array, k: int) -> CSRMatrix:
        """Return `find_nearest(customers, k)` without the customers themselves. An unknown one has none."""
        indptr, indices, data = self.find_nearest(customers, k + 1)
        customer = np.repeat(customers, np.diff(indptr))
        mask = (indices != customer) & (customer >= 0)
        return prune_rows(CSRMatrix(compute_offsets(mask)[indptr], indices[mask], data[mask]), self.size, k)


class NeighbourModel(AdditiveModel):
    """A model that searches its `neighbour_index` at query time, so it needs no relearning."""

    uses_cart = False

    @cached_until_update
    def neighbour_index(self) -> NeighbourIndex:
        """The index over the current customers."""
        raise NotImplementedError(f"{type(self).__name__} must implement neighbour_index.")

    @property
    def notes(self) -> list[str]:
        note = f"Neighbours are found through each item's {MAX_BUYERS_PER_ITEM} heaviest buyers."
        return [] if self.neighbour_index.is_exact else [note]


@dataclass(repr=False, eq=False)
class UserCF(NeighbourModel):
    """score(c) = the sum of cos(M[c], M[u]) M[u] over c's `k` nearest customers u.

    This ranks as equations 13 to 15 of de Kruiff (2019) do. With `include_self`, as in the thesis, the
    customer is their own first neighbour.
    """

    family = "user"
    description = "what similar customers bought"
    grid = ("k=10", "k=50", "k=200", "k=1000")
    k: int = declare_number(100, 1, 10_000)
    include_self: bool = declare_flag(True)

    @cached_until_update
    def neighbour_index(self) -> NeighbourIndex:
        return self.purchases.memoize("cosine_index", None, self._build_cosine_index)

    def _build_cosine_index(self) -> NeighbourIndex:
        M = self.purchases.shares
        return NeighbourIndex(
            scale_matrix(M, rows=invert_totals(replace_data(M, M.data**2).sum(axis=1), 0.5))
        )

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        index = self.neighbour_index
        find_neighbours = index.find_nearest if self.include_self else index.find_nearest_others
        return ScoreTerms(find_neighbours(queries.customer, self.k), self.purchases.shares_csr)


@dataclass(repr=False, eq=False)
class TifuKnn(NeighbourModel):
    """TIFU-KNN (Hu et al. 2020): score(c) = alpha v[c] + (1 - alpha) the mean v of the `k` nearest others.

    A history is divided into `groups` of consecutive baskets. v[c] is the mean of the groups, decayed by
    `group_decay`, and a group is the mean of its baskets, decayed by `basket_decay`. Distance is Euclidean.
    """

    family = "tifu"
    description = "recent history, own and similar customers'"
    grid = ("k=50,alpha=0.9", "k=300,alpha=0.7", "k=300,alpha=0.4", "k=900,alpha=0.2")
    k: int = declare_number(300, 1, 10_000)
    alpha: float = declare_number(0.7, 0, 1)
    groups: int = declare_number(7, 1)
    basket_decay: float = declare_number(0.9, 0.01, 1)
    group_decay: float = declare_number(0.7, 0.01, 1)

    @cached_until_update
    def neighbour_index(self) -> NeighbourIndex:
        vectors = self.purchases.sum_by_customer(weights=self._compute_basket_weights())
        vectors = vectors[: len(self.baskets.customers)]
        # |u - v|^2 is smallest where u.v - |v|^2 / 2 is largest.
        half_norms = replace_data(vectors, vectors.data**2).sum(axis=1) / 2
        return NeighbourIndex(vectors, bias=half_norms.max(initial=0) - half_norms + 1e-3)

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        if not (queries.customer >= 0).any():
            return ScoreTerms()
        index = self.neighbour_index
        neighbours = index.find_nearest_others(queries.customer, self.k)
        counts = np.diff(neighbours.indptr)
        mean_weights = neighbours._replace(data=np.repeat((1 - self.alpha) / np.maximum(counts, 1), counts))
        own_weights = self.alpha * CSRMatrix.from_one_hot(queries.customer).to_scipy(index.size)
        return ScoreTerms(own_weights + mean_weights.to_scipy(index.size), index.vectors)

    def _compute_basket_weights(self) -> Array:
        """Return each basket's weight in its customer's vector."""
        indptr, basket_indices = self.baskets.visits
        visit_counts = np.repeat(np.diff(indptr), np.diff(indptr))
        age = np.repeat(indptr[1:], np.diff(indptr)) - 1 - np.arange(indptr[0], indptr[-1])
        group_counts = np.minimum(self.groups, visit_counts)
        # Counting back from the latest basket, the groups with one extra basket come first.
        base_size, larger_count = np.divmod(visit_counts, group_counts)
        in_larger_group = age < larger_count * (base_size + 1)
        group_size = base_size + in_larger_group
        group, age_in_group = np.divmod(np.where(in_larger_group, age, age - larger_count), group_size)
        decay = self.basket_decay**age_in_group / group_size * self.group_decay**group
        weights = np.zeros(len(self.baskets))
        weights[basket_indices[indptr[0] :]] = decay / group_counts
        return weights
