"""Item-to-item similarities and per-item statistics, which `update` relearns every few days."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.matmul import sparse_matmul_top_k
from basketlab.models import ease
from basketlab.models.interactions import InteractionMatrices, scale_matrix
from basketlab.models.item_cf import factorize_cosine
from basketlab.models.segment import parse_ages
from basketlab.ranker.embeddings import compute_item_embeddings

MAX_EASE_ITEMS = 2048
EASE_L2 = 5
EASE_HALF_LIFE_DAYS = 30
COSINE_HALF_LIFE_DAYS = 60
LONG_TERM_HALF_LIFE_DAYS = 365
EASE_DROPOUT = 0.2  # the fraction of an item's sales that is added to the L2 penalty on its weights
LONG_TERM_PENALTY = 0.1  # the fraction of the mean item's sales added to the long-term EASE's L2 penalty
CONTENT_PRIOR_WEIGHT = 1.5  # the maximum pseudo-count of co-occurrences for items with similar ids or names
BASKET_COSINE_TOP_K = 200
CUSTOMER_COSINE_TOP_K = 100
# The term added to each squared column norm, so that one co-occurrence gives a low similarity.
COSINE_SHRINKAGE = 10
AGE_BOUNDS = (25, 30, 35, 40, 45, 50, 60)
MAX_REGIONS = 12
SEGMENT_COUNT = len(AGE_BOUNDS) + 1 + MAX_REGIONS
LIFT_PSEUDO_COUNT = 20  # the number of lines that smooths a segment's lift towards 1
ITEM_STATISTICS = "repurchase_rate", "repurchase_gap", "basket_size", "mean_units", "price"


class Associations(NamedTuple):
    """Item-to-item matrices and per-item arrays. The ITEM_STATISTICS are features under the same names."""

    ease_items: Array  # the indices of the recent best sellers, which EASE covers
    ease: CSRMatrix  # the EASE weights of `ease_items`, from recent baskets and a content prior
    long_term_ease: CSRMatrix  # the EASE weights of `ease_items` from baskets only, with a longer half-life
    basket_cosine: CSRMatrix  # each item's top-k cosine similarities in the basket-item matrix
    customer_cosine: CSRMatrix  # each item's top-k cosine similarities in the customer-item matrix
    embeddings: Array  # [item, dimension]; see embeddings.py
    segment_lift: Array  # [segment, item]: the item's lift in an age band or a region
    column_norm: Array  # the item's norm in the denominator of `basket_cosine`
    share: Array  # the item's fraction of all lines
    repurchase_rate: Array  # the fraction of the item's buyers' other baskets that also contain the item
    repurchase_gap: Array  # the mean interval, in days, between one customer's purchases of the item
    basket_size: Array  # the mean square root of the size of the baskets that contain the item
    mean_units: Array  # the item's mean units per line
    price: Array  # revenue / units; 0 without prices

    def get_item_arrays(self) -> dict[str, Array]:
        """Return the fields that have one value per item, by name."""
        return {name: getattr(self, name) for name in ("column_norm", "share", *ITEM_STATISTICS)}

    def pad_items(self, item_count: int) -> Associations:
        """Return a copy for `item_count` items. New ones get medians, a lift of 1 and a zero embedding."""
        padding = 0, item_count - len(self.share)
        arrays: dict[str, Any] = {
            name: np.pad(values, padding, "median") for name, values in self.get_item_arrays().items()
        }
        arrays["embeddings"] = np.pad(self.embeddings, (padding, (0, 0)))
        arrays["segment_lift"] = np.pad(self.segment_lift, ((0, 0), padding), constant_values=1)
        return self._replace(**arrays)


def find_top_regions(baskets: Baskets) -> Array:
    """Return the MAX_REGIONS regions of `baskets` that have the most customers."""
    if "region" not in baskets.profiles:
        return np.empty(0, str)
    return np.array(baskets.profiles["region"].value_counts().index[:MAX_REGIONS].tolist(), str)


def assign_segments(baskets: Baskets, regions: Array) -> Array:
    """Return [customer, 2]: the rows of `segment_lift` for the age band and for one of `regions`, or -1.

    The customers of `baskets` are followed by a row for ANONYMOUS.
    """
    segments = np.full((len(baskets.customers) + 1, 2), -1, np.int32)
    if "age" in baskets.profiles:
        age = parse_ages(baskets.profiles["age"])
        segments[:-1, 0] = np.where(np.isnan(age), -1, np.searchsorted(AGE_BOUNDS, age))
    if "region" in baskets.profiles:
        region = pd.Index(regions, dtype="str").get_indexer(baskets.profiles["region"])
        segments[:-1, 1] = np.where(region < 0, -1, 1 + len(AGE_BOUNDS) + region)
    return segments


def learn_associations(purchases: InteractionMatrices, basket_mask: Array, segments: Array) -> Associations:
    """Return the associations in the `basket_mask` of `purchases`. `segments` is from `assign_segments`."""
    baskets = purchases.baskets
    by_basket = purchases.by_basket()[basket_mask]
    counts = np.bincount(by_basket.indices, minlength=len(baskets.items))
    age = (baskets.day[-1] - baskets.day[basket_mask]) * baskets.dated

    def apply_decay(half_life: float) -> sparse.csr_array:
        return _weight_rows(by_basket, 0.5 ** (age / half_life))

    recent = apply_decay(EASE_HALF_LIFE_DAYS)
    recent_sales = recent.power(2).sum(axis=0)
    ease_items = np.sort(np.argsort(-recent_sales, kind="stable")[:MAX_EASE_ITEMS]).astype(np.uint32)
    penalty = sparse.diags_array(np.sqrt(EASE_DROPOUT * recent_sales[ease_items]))
    content_prior = _build_content_prior(baskets.catalogue.iloc[ease_items])
    regularized = sparse.vstack([recent[:, ease_items], content_prior, penalty], "csr")
    long_term = apply_decay(LONG_TERM_HALF_LIFE_DAYS)[:, ease_items]
    long_term_l2 = EASE_L2 + LONG_TERM_PENALTY * long_term.power(2).sum() / len(ease_items)
    cosine_input = apply_decay(COSINE_HALF_LIFE_DAYS)
    # The rows of `by_shopper` are the customers, followed by the anonymous baskets.
    by_shopper = purchases.sum_by_customer(weights=basket_mask.astype(np.float32))
    weighted_shoppers = _weight_rows(by_shopper.sqrt())
    statistics = _compute_item_statistics(baskets, basket_mask, by_shopper[: len(baskets.customers)])
    statistics["column_norm"] = np.sqrt(cosine_input.power(2).sum(axis=0) + COSINE_SHRINKAGE)
    statistics["share"] = (counts + 0.5) / (counts + 0.5).sum()
    return Associations(
        ease_items,
        CSRMatrix.from_matrix(ease.solve_ease(regularized, EASE_L2)),
        CSRMatrix.from_matrix(ease.solve_ease(long_term, long_term_l2)),
        _compute_top_cosines(cosine_input, BASKET_COSINE_TOP_K),
        _compute_top_cosines(weighted_shoppers[: len(baskets.customers)], CUSTOMER_COSINE_TOP_K),
        compute_item_embeddings(factorize_cosine(weighted_shoppers, shrink=COSINE_SHRINKAGE)[1]),
        _compute_segment_lift(by_basket, segments[baskets.customer[basket_mask]], counts),
        **{name: values.astype(np.float32) for name, values in statistics.items()},
    )


def _weight_rows(matrix: sparse.csr_array, weights: Array | float = 1.0) -> sparse.csr_array:
    """Scale `matrix` so that a row with n non-zeros has weight `weights` * sqrt(8 / n) in X'X."""
    return scale_matrix(matrix, rows=np.sqrt(weights * np.sqrt(8 / np.diff(matrix.indptr).clip(1))))


def _build_content_prior(catalogue: pd.DataFrame) -> sparse.csr_array:
    """Return pseudo-baskets that relate a cold-start item of `catalogue` to its variants.

    There is one for each window of four consecutive ids, and one for each name token, weighted by TF-IDF.
    """
    item_count = len(catalogue.index)
    shape = item_count + 3, item_count
    windows = sparse.diags_array([0.5] * 4, offsets=[0, -1, -2, -3], shape=shape, format="csr")
    rows = [windows[:, np.argsort(catalogue.index.argsort())]]
    if "name" in catalogue:
        names = catalogue["name"].reset_index(drop=True).fillna("")
        tokens = names.map(lambda name: name.lower().split()).explode().dropna()
        codes, vocabulary = pd.factorize(tokens)
        counts = sparse.csr_array((np.ones(len(codes)), (tokens.index, codes)), (item_count, len(vocabulary)))
        tf_idf = scale_matrix(counts, columns=np.log1p(item_count / counts.sum(axis=0)))
        rows.append(scale_matrix(tf_idf, rows=(tf_idf.power(2).sum(axis=1) + 1e-9) ** -0.5).T)
    return sparse.vstack(rows) * np.sqrt(CONTENT_PRIOR_WEIGHT)


def _compute_top_cosines(matrix: sparse.csr_array, k: int) -> CSRMatrix:
    return sparse_matmul_top_k(*factorize_cosine(matrix, shrink=COSINE_SHRINKAGE), matrix.shape[1], k)


def _compute_item_statistics(
    baskets: Baskets, basket_mask: Array, by_customer: sparse.csr_array
) -> dict[str, Array]:
    item_count = len(baskets.items)
    line_mask = np.repeat(basket_mask, baskets.sizes)

    def compute_mean(values: Array | None, divisors: Array | None = None) -> Array:
        if values is None:
            return np.zeros(item_count)
        is_valid = line_mask & ~np.isnan(values)
        numerator = np.bincount(baskets.item, np.where(is_valid, values, 0), item_count)
        denominator = np.bincount(
            baskets.item, is_valid if divisors is None else is_valid * divisors, item_count
        )
        return numerator / np.maximum(denominator, 1e-9)

    has_customer = basket_mask & (baskets.customer >= 0)
    return {
        "repurchase_rate": _compute_repurchase_rate(baskets.customer[has_customer], by_customer),
        "repurchase_gap": _compute_repurchase_gap(baskets, has_customer),
        "basket_size": compute_mean(np.repeat(np.sqrt(baskets.sizes), baskets.sizes)),
        "mean_units": compute_mean(baskets.units),
        "price": compute_mean(baskets.revenue, baskets.units),
    }


def _compute_repurchase_rate(basket_customer: Array, by_customer: sparse.csr_array) -> Array:
    """Return P(item in a basket | item in another basket of that customer), smoothed towards the mean."""
    customer_count, item_count = by_customer.shape
    basket_counts = np.bincount(basket_customer, minlength=customer_count)
    other_baskets = np.repeat(basket_counts - 1, np.diff(by_customer.indptr))
    counts = by_customer.data.astype(float)
    item = by_customer.indices
    repeats = np.bincount(item, counts * (counts - 1) / np.maximum(other_baskets, 1), item_count)
    trials = np.bincount(item, counts * (other_baskets > 0), item_count)
    return (repeats + 10 * repeats.sum() / max(trials.sum(), 1)) / (trials + 10)


def _compute_repurchase_gap(baskets: Baskets, basket_mask: Array) -> Array:
    """Return each item's mean days between purchases by one customer, smoothed towards the overall mean."""
    item_count = len(baskets.items)
    customer = np.repeat(baskets.customer[basket_mask], baskets.sizes[basket_mask])
    day = np.repeat(baskets.day[basket_mask], baskets.sizes[basket_mask])
    item = baskets.item[np.repeat(basket_mask, baskets.sizes)]
    keys = customer.astype(np.int64) * item_count + item
    order = np.argsort(keys, kind="stable")
    is_repeat = np.diff(keys[order]) == 0
    item = item[order][1:][is_repeat]
    gaps = np.diff(day[order])[is_repeat]
    total_gap = np.bincount(item, gaps, item_count) + 3 * gaps.sum() / max(len(gaps), 1)
    return total_gap / (np.bincount(item, minlength=item_count) + 3)


def _compute_segment_lift(by_basket: sparse.csr_array, basket_segments: Array, counts: Array) -> Array:
    observed = sum(
        (CSRMatrix.from_one_hot(segment).to_scipy(SEGMENT_COUNT).T @ by_basket).toarray()
        for segment in basket_segments.T
    )
    expected = np.outer(np.sum(observed, axis=1), counts / max(counts.sum(), 1))
    return ((observed + LIFT_PSEUDO_COUNT) / (expected + LIFT_PSEUDO_COUNT)).astype(np.float32)
