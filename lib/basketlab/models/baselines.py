"""The simplest baselines: popularity, purchase history and a random order."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.queries import Queries
from basketlab.kernels.ranking import ScoreTerms
from basketlab.models.base import AdditiveModel, cached_until_update
from basketlab.models.settings import declare_number

TIE_BREAK = 1e-9  # a popularity weight small enough to affect only ties
_DIMENSIONS = 16


class Popular(AdditiveModel):
    """score(j) = the sum of L[:, j] / the sum of L, for every customer (de Kruiff 2019)."""

    family = "pop"
    description = "the best sellers"
    uses_customer = uses_cart = False

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        return ScoreTerms()  # the default prior is the popularity


class History(AdditiveModel):
    """score(c, j) = M[c, j], with ties broken by popularity. It is not in the thesis."""

    family = "history"
    description = "what the customer bought before"
    uses_cart = False

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        weights = CSRMatrix.from_one_hot(queries.customer)
        return ScoreTerms(weights, self.purchases.shares_csr, prior_weight=TIE_BREAK)


@dataclass(repr=False, eq=False)
class Random(AdditiveModel):
    """A control: score(c, j) = u[c] . v[j] / |v[j]|, where u and v are Gaussian vectors drawn with `seed`."""

    family = "random"
    description = "a random order, as a control"
    compare_by_default = False
    uses_cart = False
    seed: int = declare_number(0, 0)

    @cached_until_update
    def _vectors(self) -> tuple[Array, CSRMatrix]:
        item_rng, customer_rng = np.random.default_rng(self.seed).spawn(2)
        items = item_rng.normal(size=(len(self.baskets.items), _DIMENSIONS))
        customers = customer_rng.normal(size=(len(self.baskets.customers) + 1, _DIMENSIONS))
        return customers, CSRMatrix.from_matrix(items.T / np.linalg.norm(items, axis=1))

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        customer_vectors, item_vectors = self._vectors
        return ScoreTerms(sparse.csr_array(customer_vectors[queries.customer + 1]), item_vectors)
