"""Item-based collaborative filtering. Equation numbers are those of de Kruiff (2019).

Each similarity matrix is returned as two sparse factors, items by customers and customers by items, so that
a large product can be pruned during the multiplication.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from basketlab.kernels.matmul import sparse_matmul_dense, sparse_matmul_top_k
from basketlab.kernels.queries import Queries
from basketlab.kernels.ranking import ScoreTerms
from basketlab.models.base import AdditiveModel
from basketlab.models.interactions import invert_totals, replace_data, scale_matrix
from basketlab.models.settings import declare_choice, declare_number

MAX_DENSE_ITEMS = 4096  # the maximum item count for a dense similarity matrix (64 MB)
DEFAULT_NEIGHBOURS = 500  # the default number of entries per row of a pruned similarity matrix
_ALPHA_GRID = ("alpha=0.3", "alpha=0.5", "alpha=0.7", "alpha=0.9")

Matrix = Any  # a NumPy array or a SciPy sparse array
Factors = tuple[Matrix, Matrix]


def factorize_cosine(M: sparse.csr_array, shrink: float = 0) -> Factors:
    """Equation 1: sim(i, j) = M[:, i] . M[:, j] / (|M[:, i]| |M[:, j]|). `shrink` is added to each |.|^2."""
    norms = np.sqrt(replace_data(M, M.data**2).sum(axis=0) + shrink)
    normalized = scale_matrix(M, columns=invert_totals(norms))
    normalized = replace_data(normalized, normalized.data.astype(np.float32))
    return normalized.T, normalized


def factorize_conditional_probability(M: sparse.csr_array, alpha: float) -> Factors:
    """Equation 2: sim(i, j) = the sum of M[q, j] over i's buyers q / (buyers(i) buyers(j)^alpha)."""
    buyers = np.bincount(M.indices, minlength=M.shape[1]).clip(1).astype(float)
    left = replace_data(M, (1 / buyers).take(M.indices))
    right = scale_matrix(M, columns=buyers**-alpha)
    # An extra pair of blocks raises the product's diagonal to 1, as in the thesis.
    diagonal_correction = sparse.diags_array(np.maximum(1 - right.sum(axis=0) / buyers, 0), format="csr")
    identity = sparse.eye_array(len(buyers), format="csr")
    return sparse.vstack([left, diagonal_correction]).T, sparse.vstack([right, identity])


def factorize_bipartite(L: sparse.csr_array, alpha1: float, alpha2: float) -> Factors:
    """Equations 4 to 6: sim(i, j) = P(i | j) = the sum over customers c of P(i | c) P(c | j)."""
    item_given_customer = scale_matrix(L, rows=invert_totals(L.sum(axis=1), alpha1))
    customer_given_item = scale_matrix(L, columns=invert_totals(L.sum(axis=0), alpha2))
    return item_given_customer.T, customer_given_item


@dataclass(repr=False, eq=False, kw_only=True)
class ItemSimilarityModel(AdditiveModel):
    """score(j) = the sum of links[i, j] over the cart's items i, where `links` is a similarity matrix.

    neighbours: the entries kept in each row, which makes `links` sparse; 0 chooses by the catalogue's size.
    """

    uses_customer = False
    neighbours: int = declare_number(0, 0)

    def compute_factors(self) -> Factors:
        """Return two non-negative sparse matrices whose product is the similarity matrix."""
        raise NotImplementedError(f"{type(self).__name__} must implement compute_factors.")

    def compute_similarity(self) -> Matrix:
        """Return the product of the factors, dense or pruned."""
        left, right = self.compute_factors()
        item_count = len(self.baskets.items)
        if k := self._get_neighbour_count(item_count):
            return sparse_matmul_top_k(left, right, item_count, k).to_scipy(item_count)
        return sparse_matmul_dense(left, right, item_count)

    def learn(self) -> None:
        self.links = self.compute_similarity()

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        return ScoreTerms(similarity=self.links)

    @property
    def notes(self) -> list[str]:
        is_pruned = sparse.issparse(getattr(self, "links", None))
        k = self._get_neighbour_count(self.links.shape[0]) if is_pruned else None
        return [f"Each item keeps its {k:,} nearest neighbours; set neighbours= for more."] if k else []

    def _get_neighbour_count(self, item_count: int) -> int | None:
        if item_count <= MAX_DENSE_ITEMS and not 0 < self.neighbours < item_count:
            return None
        return self.neighbours or DEFAULT_NEIGHBOURS


class Cosine(ItemSimilarityModel):
    """Cosine similarity between the items' columns of M (equation 1)."""

    family = "cos"
    description = "items with the same buyers as the cart's"

    def compute_factors(self) -> Factors:
        return factorize_cosine(self.purchases.shares)


@dataclass(repr=False, eq=False)
class ConditionalProbability(ItemSimilarityModel):
    """Conditional-probability similarity on M (equation 2). `alpha`, 0 to 1, penalises popular candidates."""

    family = "cp"
    description = "items that buyers of the cart's items buy"
    grid = _ALPHA_GRID
    alpha: float = declare_number(0.5, 0, 1)

    def compute_factors(self) -> Factors:
        return factorize_conditional_probability(self.purchases.shares, self.alpha)


@dataclass(repr=False, eq=False)
class BipartiteNetwork(ItemSimilarityModel):
    """The transition probability between two items through a customer, on L (equations 4 to 6).

    alpha1, alpha2: the penalties on heavy buyers and on popular items; by default `alpha`.
    direction: "transposed" steps from the candidate to the cart, which reproduces the thesis's figures.
        "printed" steps from the cart to the candidate, as equation 4 is printed.
    """

    family = "bn"
    description = "one step from the cart, through its buyers"
    grid = _ALPHA_GRID
    alpha: float = declare_number(0.7, 0, 1)
    alpha1: float | None = declare_number(None, 0, 1)
    alpha2: float | None = declare_number(None, 0, 1)
    direction: str = declare_choice("transposed", "printed")

    def compute_factors(self) -> Factors:
        alpha1 = self.alpha if self.alpha1 is None else self.alpha1
        alpha2 = self.alpha if self.alpha2 is None else self.alpha2
        left, right = factorize_bipartite(self.purchases.log_units, alpha1, alpha2)
        return (right.T, left.T) if self.direction == "printed" else (left, right)


@dataclass(repr=False, eq=False)
class RP3Beta(ItemSimilarityModel):
    """sim(i, j) = sum over baskets b of (P(b | i) P(j | b))^alpha / baskets(j)^beta (Paudel et al. 2016)."""

    family = "rp3beta"
    description = "one step from the cart, through baskets"
    grid = ("beta=0", "beta=0.2", "beta=0.4", "beta=0.6")
    alpha: float = declare_number(1.0, 0, 2)
    beta: float = declare_number(0.3, 0, 1)

    def compute_factors(self) -> Factors:
        X = self.purchases.by_basket()
        counts = X.sum(axis=0, dtype=np.float64)
        item_to_basket = scale_matrix(X, columns=invert_totals(counts, self.alpha)).T
        basket_to_item = scale_matrix(
            X, self.baskets.sizes ** -float(self.alpha), invert_totals(counts, self.beta)
        )
        return item_to_basket, basket_to_item
