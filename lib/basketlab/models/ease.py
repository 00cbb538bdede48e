"""EASE, with baskets in place of users."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from basketlab.data.arrays import Array, compute_offsets
from basketlab.errors import InputError
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.matmul import require_memory, sparse_matmul_dense
from basketlab.kernels.queries import Queries
from basketlab.kernels.ranking import ScoreTerms
from basketlab.models.base import AdditiveModel, cached_until_update
from basketlab.models.baselines import TIE_BREAK
from basketlab.models.item_cf import MAX_DENSE_ITEMS
from basketlab.models.settings import declare_number


def select_top_items(X: sparse.csr_array, count: int) -> Array:
    """Return the sorted indices of the `count` items with the largest diagonal entries of X'X."""
    diagonal = np.bincount(X.indices, X.data**2, minlength=X.shape[1])
    return np.sort(np.argsort(-diagonal, kind="stable")[:count]).astype(np.uint32)


def solve_ease(X: sparse.csr_array, l2: float) -> Array:
    """Return B = I - P / diag(P), with P = (X'X + l2 I)^-1: each column of `X` regressed on the others."""
    G = sparse_matmul_dense(X.T, X, X.shape[1]).astype(np.float64).T  # column-major, so LAPACK needs no copy
    G[np.diag_indices_from(G)] += l2
    try:
        P = linalg.inv(G, assume_a="pos", overwrite_a=True, check_finite=False).astype(np.float32, order="C")
    except linalg.LinAlgError:
        raise InputError(f"ease: l2={l2} is too small for this data. Increase it.") from None
    B = np.divide(P, -P.diagonal(), out=P)
    np.fill_diagonal(B, 0)
    return B


@dataclass(repr=False, eq=False)
class Ease(AdditiveModel):
    """score(j) = the sum of B[i, j] over the cart's items i, with B from `solve_ease` (Steck 2019).

    l2: the ridge penalty.
    items: the number of best sellers that B covers; memory is O(items^2).

    After `fit`, `weights` is B, and `item_indices` has the catalogue index of each of its rows.
    """

    family = "ease"
    description = "a regression on the cart"
    grid = ("l2=30", "l2=150", "l2=700", "l2=3000")
    uses_customer = False
    l2: float = declare_number(100.0, 0, exclusive=True)
    items: int = declare_number(MAX_DENSE_ITEMS, 1)

    def build_design_matrix(self) -> sparse.csr_array:
        """Return the basket-by-item design matrix X."""
        return self.purchases.by_basket()

    def learn(self) -> None:
        count = min(self.items, len(self.baskets.items))
        require_memory(20.0 * count**2, f"EASE over {count:,} items", "Lower items=, or use rp3beta.")
        X = self.build_design_matrix()
        self.item_indices = select_top_items(X, count)
        self.weights = solve_ease(X[:, self.item_indices], self.l2)

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        # Popularity orders the list if B covers none of the cart's items.
        return ScoreTerms(similarity=self._similarity, prior_weight=TIE_BREAK)

    @cached_until_update
    def _similarity(self) -> CSRMatrix:
        """B, with its rows and columns at their catalogue indices."""
        indices = self.item_indices
        if indices[-1] == len(indices) - 1:
            return CSRMatrix.from_matrix(self.weights)
        sizes = np.zeros(indices[-1] + 1, np.int64)
        sizes[indices] = len(indices)
        return CSRMatrix(compute_offsets(sizes), np.tile(indices, len(indices)), self.weights.ravel())

    @property
    def notes(self) -> list[str]:
        covered_count, item_count = len(self.item_indices), len(self.baskets.items)
        note = f"EASE covers the {covered_count:,} most bought of {item_count:,} items; set items= for more."
        return [note] if covered_count < item_count else []
