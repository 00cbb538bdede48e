"""Popularity within customer segments."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.cluster.vq import kmeans2, vq

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.queries import Queries
from basketlab.kernels.ranking import ScoreTerms
from basketlab.models.base import AdditiveModel, cached_until_update
from basketlab.models.interactions import invert_totals, scale_matrix
from basketlab.models.settings import declare_number


def parse_ages(ages: pd.Series) -> Array:
    """Return `ages` in years: the midpoint of a band such as "35-39", or the bound of "<25"."""
    codes, distinct_ages = pd.factorize(ages, use_na_sentinel=False)
    bounds = distinct_ages.astype("str").str.extract(r"(\d+(?:\.\d+)?)(?:\D+(\d+))?").astype(float)
    return bounds.mean(axis="columns").to_numpy()[codes]


def build_customer_features(baskets: Baskets) -> Array:
    """Return each customer's age, log mean basket value and log mean basket size; NaN where unknown."""
    per_basket = pd.DataFrame({"value": np.nan, "size": baskets.sizes})
    if baskets.revenue is not None:
        per_basket["value"] = np.add.reduceat(np.nan_to_num(baskets.revenue), baskets.indptr[:-1]).clip(0)
    means = per_basket.groupby(baskets.customer).mean().reindex(range(len(baskets.customers)))
    ages = parse_ages(baskets.profiles["age"]) if "age" in baskets.profiles else np.full(len(means), np.nan)
    return np.column_stack([ages, np.log1p(means)])


@dataclass(repr=False, eq=False)
class Segment(AdditiveModel):
    """score(c, j) = j's share of the sum of L over c's segment, from the Discussion of de Kruiff (2019).

    k-means finds `k` segments on standardised age, basket value and basket size, initialised with `seed`.
    After `fit`, `feature_moments` has their means and standard deviations, and `centroids` the centres.
    """

    family = "segment"
    description = "the best sellers of the customer's segment"
    grid = ("k=4", "k=12", "k=40", "k=100")
    uses_cart = False
    k: int = declare_number(12, 1, 1000)
    seed: int = declare_number(0, 0)

    def learn(self) -> None:
        features = pd.DataFrame(build_customer_features(self.baskets))
        self.feature_moments = np.stack([features.mean().fillna(0), features.std().fillna(0).replace(0, 1)])
        id_order = self.baskets.customers.argsort()  # `update` appends ids, and k-means depends on the order
        points = self._standardize_features(features.to_numpy())[id_order]
        k = min(self.k, len(np.unique(points, axis=0)))
        self.centroids = np.zeros((1, 3))
        if k:
            with warnings.catch_warnings(action="ignore"):  # an empty cluster is harmless
                self.centroids = kmeans2(points, k, iter=30, minit="++", rng=self.seed)[0]

    @cached_until_update
    def segments(self) -> Array:
        """Each customer's segment."""
        return vq(self._standardize_features(build_customer_features(self.baskets)), self.centroids)[0]

    def _standardize_features(self, features: Array) -> Array:
        mean, standard_deviation = self.feature_moments
        return np.nan_to_num((features - mean) / standard_deviation)

    @cached_until_update
    def _segment_popularity(self) -> CSRMatrix:
        membership = CSRMatrix.from_one_hot(self.segments).to_scipy(len(self.centroids))
        totals = sparse.csr_array(membership.T @ self.purchases.log_units[: len(self.segments)])
        return CSRMatrix.from_matrix(scale_matrix(totals, rows=invert_totals(totals.sum(axis=1))))

    def get_score_terms(self, queries: Queries) -> ScoreTerms:
        if not (queries.customer >= 0).any():
            return ScoreTerms()
        segments = np.where(queries.customer >= 0, self.segments[queries.customer], -1)
        return ScoreTerms(CSRMatrix.from_one_hot(segments), self._segment_popularity)

    @property
    def notes(self) -> list[str]:
        is_present = {"age": "age" in self.baskets.profiles, "revenue": self.baskets.revenue is not None}
        return [f"No {name} column: segments do without it." for name in is_present if not is_present[name]]
