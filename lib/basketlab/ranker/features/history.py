"""Features from the customer's purchase history."""

from typing import NamedTuple

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix, add_row
from basketlab.kernels.queries import Queries
from basketlab.kernels.threads import jit, jit_no_alloc
from basketlab.kernels.top_k import fill_array
from basketlab.ranker.features.inputs import MISSING_RECENCY, Batch, Features, Histories, Lines, mark_columns
from basketlab.ranker.features.traffic import TIME_CONSTANT_DAYS

SLOW_DECAY = 0.97  # the decay factor per basket
FAST_DECAY = 0.7
MAX_COSINE_LINES = 150
_IN_CART = -2


class _ItemTotals(NamedTuple):
    """[query, candidate]: totals over the customer's baskets that contain the candidate."""

    basket_count: Array
    slow_weight: Array  # the sum of basket weights with SLOW_DECAY
    fast_weight: Array
    overlap_weight: Array  # the sum of slow weight * (items shared with the cart)^2 / basket size
    units: Array
    baskets_since: Array  # the number of baskets since the last purchase
    days_since: Array
    span_days: Array  # the number of days from the first purchase to the last


class _CustomerTotals(NamedTuple):
    """[query, 1]: totals over all the customer's baskets. The three weights include a pseudo-count."""

    basket_count: Array
    slow_weight: Array
    fast_weight: Array
    overlap_weight: Array
    line_count: Array
    item_count: Array  # the number of distinct items
    recent_lines: Array  # the line count, with exponential decay by age in days
    log_shares: Array  # the sum over lines of the item's log share
    cart_repeats: Array  # the number of cart items that are in the history
    days_since: Array  # the number of days since the last basket
    tenure_days: Array  # the number of days from the first basket to the cutoff


def compute_history_features(batch: Batch) -> Features:
    """Return the frequency and recency of each candidate in `batch`, and each customer's statistics."""
    inputs = batch.inputs
    item = _ItemTotals(*np.zeros((len(_ItemTotals._fields), *batch.item.shape), np.float32))
    customer = _CustomerTotals(*np.zeros((len(_CustomerTotals._fields), len(batch.item), 1), np.float32))
    _sum_history(
        inputs.lines,
        batch.histories,
        inputs.log_share,
        batch.queries,
        batch.cutoff,
        batch.item,
        item,
        customer,
    )
    is_bought = item.basket_count > 0
    is_repeated = item.basket_count > 1
    gap = np.where(is_repeated, item.span_days / (item.basket_count - 1), MISSING_RECENCY)
    population_gap = inputs.associations.repurchase_gap[batch.item]
    shop_days = inputs.traffic.compute_exposure_days(batch.cutoff)[:, None]
    return {
        # The number of the customer's baskets that contain the item.
        "times_bought": item.basket_count,
        # The fraction of the customer's baskets with the item, weighted by SLOW_DECAY, FAST_DECAY or overlap
        # with the cart.
        "share_of_visits": item.slow_weight / customer.slow_weight,
        "share_of_last_visits": item.fast_weight / customer.fast_weight,
        "share_of_similar_visits": item.overlap_weight / customer.overlap_weight,
        # The baskets and the days since the customer's last purchase of the item.
        "baskets_since": np.where(is_bought, item.baskets_since, MISSING_RECENCY),
        "days_since": np.where(is_bought, item.days_since, MISSING_RECENCY),
        # The customer's mean inter-purchase interval for the item, in days.
        "own_gap": gap,
        # days_since / own_gap.
        "overdue": np.where(is_repeated & (gap > 0), item.days_since / gap, -1),
        # days_since / the mean interval of all the item's buyers; defined after a single purchase.
        "overdue_for_item": np.where(is_bought, item.days_since / (population_gap + 1), MISSING_RECENCY),
        # The customer's mean units per purchase of the item.
        "customer_mean_units": item.units / np.maximum(item.basket_count, 1),
        # The item's share of the customer's lines, divided by its long-term share.
        "history_lift": item.basket_count / (customer.line_count + 10) / batch.trend["long_term_share"],
        # The customer's basket count, days since the last basket, and mean basket size.
        "visits": customer.basket_count,
        "days_since_visit": customer.days_since,
        "customer_basket_size": customer.line_count / np.maximum(customer.basket_count, 1),
        # The customer's purchase rate: since the first basket, and with exponential decay.
        "lines_per_day": (customer.line_count + 2) / (customer.tenure_days + 30),
        "recent_lines_per_day": (customer.recent_lines + 1) / (shop_days + 1),
        # The exposure of `recent_lines_per_day`, in days. With a short one, a single basket gives a high
        # rate.
        "shop_days": shop_days,
        # The mean log share of the customer's lines.
        "history_popularity": customer.log_shares / np.maximum(customer.line_count, 1),
        # The fraction of the customer's lines that are repeat purchases.
        "repeat_share": (customer.line_count - customer.item_count + 1) / (customer.line_count + 10),
        # The fraction of the cart that is in the history.
        "cart_repeat_share": (customer.cart_repeats + 0.3) / (np.diff(batch.queries.indptr)[:, None] + 1),
    }


def compute_customer_cosine_features(batch: Batch, times_bought: Array) -> Features:
    """Return the similarity of each candidate in `batch` to the history, in the customer-item matrix.

    The similarity is -1 where `times_bought` > 0, because the customer's purchases would inflate it.
    """
    inputs = batch.inputs
    similarity = np.zeros(batch.item.shape, np.float32)
    scratch = np.zeros(len(inputs.log_share), np.float32)
    cosines = inputs.associations.customer_cosine
    _average_cosines(inputs.lines, batch.histories, cosines, scratch, batch.item, similarity)
    similarity[times_bought > 0] = -1
    return {
        # The mean cosine similarity to the items of the customer's latest lines.
        "customer_cosine_similarity": similarity,
        # `customer_cosine_similarity`, corrected for the cosine's popularity bias.
        "customer_cosine_lift": similarity / np.sqrt(batch.trend["long_term_share"]),
    }


@jit
def _sum_history(
    lines: Lines,
    histories: Histories,
    log_share: Array,
    queries: Queries,
    cutoff: Array,
    candidates: Array,
    totals: _ItemTotals,
    customer: _CustomerTotals,
) -> None:
    indptr = lines.indptr
    column = np.full(len(log_share), -1, np.int32)
    last_query = np.full(len(log_share), -1, np.int32)  # the last query whose history contains each item
    for q in range(len(cutoff)):
        cart = queries.item[queries.indptr[q] : queries.indptr[q + 1]]
        history = histories.basket[histories.start[q] : histories.stop[q]]
        mark_columns(column, candidates[q], True)
        for item in cart:
            column[item] = _IN_CART
        line_count = item_count = 0
        slow_weight = fast_weight = 1.0
        slow_total, fast_total, overlap_total = 1.0, 0.5, 0.3  # pseudo-counts
        log_shares = 0.0
        for baskets_since, basket in enumerate(history):
            age = queries.day[q] - lines.day[basket]
            items = lines.item[indptr[basket] : indptr[basket + 1]]
            overlap = 0
            for item in items:
                overlap += column[item] == _IN_CART
            overlap_weight = slow_weight * overlap * overlap / len(items)
            for offset, item in enumerate(items):
                item_count += last_query[item] != q
                last_query[item] = q
                log_shares += log_share[item]
                c = column[item]
                if c >= 0:
                    if totals.basket_count[q, c] == 0:
                        totals.baskets_since[q, c] = baskets_since
                        totals.days_since[q, c] = age
                    totals.basket_count[q, c] += 1
                    totals.slow_weight[q, c] += slow_weight
                    totals.fast_weight[q, c] += fast_weight
                    totals.overlap_weight[q, c] += overlap_weight
                    totals.span_days[q, c] = age - totals.days_since[q, c]
                    totals.units[q, c] += lines.units[indptr[basket] + offset]
            line_count += len(items)
            customer.recent_lines[q, 0] += len(items) * np.exp(
                (lines.day[basket] - cutoff[q]) / TIME_CONSTANT_DAYS
            )
            slow_total += slow_weight
            fast_total += fast_weight
            overlap_total += overlap_weight
            slow_weight *= SLOW_DECAY
            fast_weight *= FAST_DECAY
        for item in cart:
            customer.cart_repeats[q, 0] += last_query[item] == q
            column[item] = -1
        mark_columns(column, candidates[q], False)
        customer.basket_count[q, 0] = len(history)
        customer.line_count[q, 0] = line_count
        customer.item_count[q, 0] = item_count
        customer.slow_weight[q, 0] = slow_total
        customer.fast_weight[q, 0] = fast_total
        customer.overlap_weight[q, 0] = overlap_total
        customer.log_shares[q, 0] = log_shares
        customer.days_since[q, 0] = (
            queries.day[q] - lines.day[history[0]] if len(history) else MISSING_RECENCY
        )
        customer.tenure_days[q, 0] = cutoff[q] - lines.day[history[-1]] if len(history) else 0


@jit_no_alloc
def _average_cosines(
    lines: Lines, histories: Histories, cosines: CSRMatrix, total: Array, candidates: Array, out: Array
) -> None:
    start, stop, baskets = histories
    line_count = 0
    for q in range(len(out)):
        if q == 0 or start[q] != start[q - 1] or stop[q] != stop[q - 1]:
            fill_array(total, np.float32(0))
            line_count = 0
            for basket in baskets[start[q] : stop[q]]:
                for line in range(lines.indptr[basket], lines.indptr[basket + 1]):
                    add_row(total, cosines, np.int64(lines.item[line]), np.float32(1))
                    line_count += 1
                if line_count >= MAX_COSINE_LINES:
                    break
        for c in range(candidates.shape[1]):
            out[q, c] = total[candidates[q, c]] * np.float32(1 / max(line_count, 1))
