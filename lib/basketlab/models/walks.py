"""Random walks on a similarity matrix. Equation numbers are those of de Kruiff (2019)."""

from dataclasses import dataclass
from math import ceil, log

import numpy as np
from scipy import linalg, sparse

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.matmul import prune_rows, sparse_matmul_top_k
from basketlab.kernels.queries import Queries
from basketlab.kernels.ranking import ScoreTerms
from basketlab.models import item_cf
from basketlab.models.base import Model, cached_until_update
from basketlab.models.interactions import invert_totals, scale_matrix
from basketlab.models.item_cf import Factors, ItemSimilarityModel, Matrix
from basketlab.models.settings import declare_choice, declare_flag, declare_number

_POWER_NEIGHBOURS = 30  # the number of entries kept per row in each power of a pruned matrix
_SERIES_TOLERANCE = 1e-3
_ITERATION_TOLERANCE = 1e-9
_GRID = ("base=cos,d=0.1", "base=cp,alpha=0.5,d=0.1", "base=bn,alpha=0.5,d=0.1", "base=bn,alpha=0.7,d=0.3")


@dataclass(repr=False, eq=False)
class Walk(ItemSimilarityModel):
    """A random walk whose transition matrix P is a similarity matrix with rows scaled to sum to 1.

    base, alpha: the similarity and its setting; "cos" has none.
    d: the damping factor, the probability of taking another step.
    """

    base: str = declare_choice("bn", "cos", "cp")
    alpha: float = declare_number(0.7, 0, 1)
    d: float = declare_number(0.1, 0, 1, exclusive=True)

    def compute_factors(self) -> Factors:
        """Return the factors of P."""
        if self.base == "cos":
            left, right = item_cf.factorize_cosine(self.purchases.shares)
        elif self.base == "cp":
            left, right = item_cf.factorize_conditional_probability(self.purchases.shares, self.alpha)
        else:
            left, right = item_cf.factorize_bipartite(self.purchases.log_units, self.alpha, self.alpha)
        row_sums = left @ right.sum(axis=1, dtype=np.float64)
        return scale_matrix(left.tocsr(), rows=invert_totals(row_sums)), right

    def compute_visits(self) -> Matrix:
        """Return dP + (dP)^2 + ... = (I - dP)^-1 - I: the expected visits to each item, from each item."""
        key = self.base, self.alpha, self.neighbours
        P = self.purchases.memoize("transitions", key, self.compute_similarity)
        k = self._get_neighbour_count(P.shape[0])
        return self.purchases.memoize(
            "visits", (key, self.d), lambda: _sum_pruned_series(P, self.d, k) if k else _sum_series(P, self.d)
        )

    def iterate_walk(self, U: Array, factors: tuple[Matrix, ...]) -> Array:
        """Return the fixed point of equation 8, R = dRP + (1 - d)U, where P is the product of `factors`."""
        R = U
        for _ in range(min(ceil(log(_ITERATION_TOLERANCE, self.d)), 2000)):
            for factor in factors:
                R = R @ factor
            R = self.d * R + (1 - self.d) * U
        return R


@dataclass(repr=False, eq=False)
class RandomWalk(Walk):
    """A walk from the customer's history: score(c) = M[c] dP (I - dP)^-1 (equation 3).

    personal: if false, the walk starts from the uniform distribution, for every customer (equation 7).
    """

    family = "rw"
    description = "a random walk from the customer's history"
    grid = _GRID
    uses_cart = False
    base: str = declare_choice("cos", "cp", "bn")
    personal: bool = declare_flag(True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.uses_customer = self.personal

    def learn(self) -> None:
        if self.personal:
            self.links = self.compute_visits()
        else:
            U = np.full((1, len(self.baskets.items)), 1 / len(self.baskets.items))
            R = self.iterate_walk(U, self.compute_factors())
            self.global_scores = (R / (1 - self.d) - U).astype(np.float32)

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        if self.personal:
            return ScoreTerms(self.purchases.shares_csr.take(queries.customer), self.links)
        return ScoreTerms(CSRMatrix.from_one_hot(np.zeros_like(queries.customer)), self.global_scores)


class BasketWalk(Walk):
    """The basket-sensitive walk: the sum of the cart's rows of (1 - d)(I - dP)^-1 (equations 9 to 11)."""

    family = "bsrw"
    description = "a random walk from the cart"
    grid = _GRID

    def learn(self) -> None:
        # (I - dP)^-1 is I + visits, and I scores only the cart's own items.
        self.links = self.compute_visits() * np.float32(1 - self.d)


class IteratedBasketWalk(Walk):
    """Equation 8, iterated for each cart. It ranks as `bsrw` does, is never pruned, and is far slower."""

    family = "bsrw8"
    description = "the walk from the cart, iterated"
    compare_by_default = False
    evaluation_batch_size = 200
    learn = Model.learn
    rank_masked = Model.rank_masked

    @cached_until_update
    def _transition_factors(self) -> tuple[Matrix, ...]:
        left, right = self.compute_factors()
        is_dense = len(self.baskets.items) <= item_cf.MAX_DENSE_ITEMS
        return ((left @ right).toarray(),) if is_dense else (left, right)

    def score(self, queries: Queries) -> Array:
        carts = self.cart_matrix(queries).toarray().astype(float)
        sizes = carts.sum(axis=1, keepdims=True)
        R = self.iterate_walk(carts / np.maximum(sizes, 1), self._transition_factors)
        return np.where(sizes > 0, R, self.purchases.popularity)


def _sum_series(P: Array, d: float) -> Array:
    """Return (I - dP)^-1 - I. LAPACK is column-major, so inverting the transpose needs no copy."""
    diagonal = np.diag_indices_from(P)
    system = np.multiply(P, -d, dtype=np.float64)
    system[diagonal] += 1
    visits = linalg.inv(system.T, overwrite_a=True, check_finite=False, assume_a="general").T
    visits[diagonal] -= 1
    return np.ascontiguousarray(visits, np.float32)


def _sum_pruned_series(P: sparse.csr_array, d: float, k: int) -> sparse.csr_array:
    """Return dP + ... + (dP)^t = W(t) dP with `k` entries per row, by doubling: W(2t) = (I + (dP)^t) W(t)."""
    size = P.shape[0]
    step = CSRMatrix.from_matrix(P * np.float32(d))
    identity = sparse.eye_array(size, dtype=np.float32)
    power = prune_rows(step, size, _POWER_NEIGHBOURS)
    W = CSRMatrix.from_matrix(identity + power.to_scipy(size))
    for _ in range(ceil(log(max(log(_SERIES_TOLERANCE, d), 2), 2)) - 1):
        power = sparse_matmul_top_k(power, power, size, _POWER_NEIGHBOURS)
        W = sparse_matmul_top_k(identity + power.to_scipy(size), W, size, _POWER_NEIGHBOURS)
    return sparse_matmul_top_k(W, step, size, k).to_scipy(size)
