"""Baselines that weight sales by recency."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.queries import Queries
from basketlab.kernels.ranking import ScoreTerms
from basketlab.models.base import AdditiveModel
from basketlab.models.baselines import TIE_BREAK
from basketlab.models.ease import Ease
from basketlab.models.interactions import InteractionMatrices, scale_matrix
from basketlab.models.settings import declare_number


def compute_recent_shares(
    purchases: InteractionMatrices, queries: Queries, half_life: float
) -> tuple[Array, Array]:
    """Return each item's share of the lines in `purchases` before a query's day, decayed by `half_life`.

    The result is a row of shares for each distinct day of `queries`, and each query's row.
    """
    daily_counts = purchases.daily_counts
    day_count = daily_counts.shape[0]
    first_later_basket = np.searchsorted(purchases.baskets.day, queries.day)
    days_before = np.append(purchases.selling_day, day_count)[first_later_basket]
    distinct_days, row = np.unique(days_before, return_inverse=True)
    age = distinct_days[:, None] - 1 - np.arange(day_count)
    weights = np.where(age >= 0, 0.5 ** (age.clip(0) / half_life), 0)
    counts = weights @ daily_counts
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return np.ascontiguousarray(shares + TIE_BREAK * purchases.popularity), row


@dataclass(repr=False, eq=False)
class RecentBestSellers(AdditiveModel):
    """score(j) = j's share of the lines before the query, each weighted by 0.5^(age / half_life).

    `half_life` and the age are in selling days. The baseline is this project's own.
    """

    family = "recent"
    description = "the best sellers of the last days"
    grid = ("half_life=1", "half_life=3", "half_life=10", "half_life=30")
    uses_customer = uses_cart = False
    half_life: float = declare_number(3.0, 0, exclusive=True)

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        return ScoreTerms(prior=compute_recent_shares(self.purchases, queries, self.half_life))


@dataclass(repr=False, eq=False)
class FreshEase(Ease):
    """score = the sum of the cart's rows of B + history * the customer's row of M + trend * the recent shares

    B is EASE (Steck 2019) on baskets weighted by age; the combination is this project's own.

    half_life, trend_half_life: the half-lives, in selling days, of a basket's weight in B and the shares.
    history, trend: the weights of the last two terms. `l2` and `items` are those of `Ease`.
    """

    family = "fresh"
    description = "a regression on recent carts, plus history and recent best sellers"
    grid = ("half_life=7,l2=30", "half_life=14,l2=40", "half_life=30,l2=40", "half_life=90,l2=100")
    uses_customer = True
    l2: float = declare_number(40.0, 0, exclusive=True)
    half_life: float = declare_number(30.0, 0, exclusive=True)
    trend_half_life: float = declare_number(2.0, 0, exclusive=True)
    history: float = declare_number(0.5, 0)
    trend: float = declare_number(2.0, 0)

    def build_design_matrix(self) -> sparse.csr_array:
        day = self.purchases.selling_day
        weight = 0.5 ** ((day[-1] - day) / self.half_life)
        # A row's scale factor enters X'X squared.
        return scale_matrix(self.purchases.by_basket(), rows=np.sqrt(np.maximum(weight, 1e-12)))

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        one_hot = CSRMatrix.from_one_hot(queries.customer)
        return ScoreTerms(
            weights=one_hot._replace(data=one_hot.data * np.float32(self.history)),
            basis=self.purchases.shares_csr,
            similarity=self._similarity,
            prior_weight=max(self.trend, TIE_BREAK),
            prior=compute_recent_shares(self.purchases, queries, self.trend_half_life),
        )
