"""Recommendation tables for customers and carts, for any model."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.cluster import Cluster, map_jobs
from basketlab.data.arrays import Array, iter_batches
from basketlab.data.baskets import Baskets, require_baskets
from basketlab.errors import require
from basketlab.ingest.baskets import as_ingested
from basketlab.ingest.columns import SALES_ROLES
from basketlab.ingest.options import ReadOptions, parse_columns
from basketlab.ingest.tables import read_table
from basketlab.kernels.queries import CandidateFilter, Queries, Ranking
from basketlab.models.base import Model
from basketlab.shop.category_cap import rank_with_cap
from basketlab.shop.explanations import build_reason_column
from basketlab.shop.filters import RecommendationOptions, find_id_indices, find_known_items, normalize_ids
from basketlab.shop.probability import predict_probabilities, rank_for_period
from basketlab.shop.purchase_history import PurchaseHistory, find_customers_with_sales, has_sales

type QueryBatch = tuple[Queries, dict[str, Any]]  # queries, and the columns that label them
type Customers = Iterable[str] | pd.DataFrame | os.PathLike[str]

_MAX_ROWS_PER_BATCH = 200_000
_MAX_QUERIES_PER_BATCH = 10_000
_BASIS_LABELS = pd.array(["popular", "history", "cart", "history and cart"], dtype="str")


def recommend_many(
    model: Model, customers: Customers, n: int, cluster: Cluster = None, **keywords: Any
) -> pd.DataFrame:
    """Return `iter_customer_recommendations` as one table; see `Model.recommend_many`."""
    options = RecommendationOptions.from_keywords(n, keywords)
    return pd.concat(iter_customer_recommendations(model, customers, options, cluster), ignore_index=True)


def recommend_carts(
    model: Model, carts: Baskets, n: int, cluster: Cluster = None, **keywords: Any
) -> pd.DataFrame:
    """Return `iter_cart_recommendations` as one table; see `Model.recommend_carts`."""
    options = RecommendationOptions.from_keywords(n, keywords)
    return pd.concat(iter_cart_recommendations(model, carts, options, cluster), ignore_index=True)


def recommend_one(
    model: Model, customer: str | None, cart: Iterable[str], n: int, **keywords: Any
) -> pd.DataFrame:
    """Return the top `n` items of `model` for one `customer`, one `cart`, both or neither."""
    options = RecommendationOptions.from_keywords(n, keywords)
    require(customer is not None or not options.again_only, "`again_only` requires `customer`.")
    ids = normalize_ids(None if customer is None else [customer], model.baskets.customers)
    customer_index = _find_customer_indices(model.baskets, ids, options)[0] if ids else -1
    items = find_known_items(model.baskets, cart, "in the cart")
    queries = Queries.from_cart(customer_index, items, options.day)
    return next(
        _iter_tables(model, queries, {"customer": pd.array(ids if ids else [None], dtype="str")}, options)
    )


def iter_customer_recommendations(
    model: Model,
    customers: Customers,
    options: RecommendationOptions,
    cluster: Cluster = None,
    **read_options: Any,
) -> Iterator[pd.DataFrame]:
    """Yield the recommendations of `model` under `options` in batches, optionally on a Dask `cluster`.

    `customers` is "all", ids, or a table with a customer column and an optional time column, which
    `read_table` reads with `read_options`.
    """
    baskets = model.baskets
    times = None
    if isinstance(customers, pd.DataFrame | os.PathLike):
        ids, times = _read_customers(customers, baskets, **read_options)
    elif isinstance(customers, str) and customers == "all":
        message = "`customers`='all' requires a model fitted on sales with a customer column."
        require(len(baskets.customers), message)
        ids = baskets.customers[find_customers_with_sales(baskets)].tolist()
    else:
        ids = normalize_ids(customers, baskets.customers)
    labels = {"customer": pd.array(ids, dtype="str")}
    day = np.full(len(ids), options.day)
    if times is not None:
        require(baskets.dated, "The model's sales have no dates. Remove the time column from `customers`.")
        labels["time"] = times.array
        day = np.where(times.isna(), day, times.to_numpy("datetime64[D]").astype(np.int64))
    queries = Queries.from_customers(_find_customer_indices(baskets, ids, options), day)
    return _iter_tables(model, queries, labels, options, cluster)


def iter_cart_recommendations(
    model: Model, carts: Baskets, options: RecommendationOptions, cluster: Cluster = None
) -> Iterator[pd.DataFrame]:
    """Yield the recommendations of `model` for `carts` in batches, optionally on a Dask `cluster`.

    A query's day is `options.at`, or by default its cart's day.
    """
    require_baskets("carts", carts)
    baskets = model.baskets
    message = f"`carts` is at {carts.level} level; expected the model's level, {baskets.level}."
    require(carts.level == baskets.level, message)
    # These two calls only log the unknown ids.
    find_known_items(baskets, carts.items, "in the carts")
    _find_customer_indices(baskets, carts.customers.tolist(), options)
    queries = Queries.from_baskets(carts, baskets)
    if options.at is not None:
        queries = queries._replace(day=np.full(len(carts), options.day))
    labels = {"customer": carts.get_customer_ids().array, "basket": carts.get_basket_ids().array}
    return _iter_tables(model, queries, labels, options, cluster)


def _read_customers(source: Any, baskets: Baskets, **read_options: Any) -> tuple[list[str], pd.Series | None]:
    baskets, columns = as_ingested(baskets), parse_columns(read_options.pop("columns", None))
    options = ReadOptions(
        columns, date_order=baskets.date_format, day_zero=baskets.options.day_zero, **read_options
    )
    roles = {role: SALES_ROLES[role] for role in ("customer", "time")}
    table = read_table(source, roles, ["customer"], options).frame
    if blank_count := table["customer"].isna().sum():
        progress.log_message(
            f"Set aside {blank_count:,} of {len(table):,} rows of the customers' table: no customer."
        )
    table = table.dropna(subset="customer").drop_duplicates()
    return normalize_ids(table["customer"], baskets.customers), table.get("time")


def _find_customer_indices(baskets: Baskets, ids: list[str], options: RecommendationOptions) -> Array:
    effect = "who get no list" if options.again_only else "whose suggestions are not personal"
    return find_id_indices(ids, baskets.customers, "customers", effect)


def _iter_tables(
    model: Model,
    queries: Queries,
    labels: dict[str, Any],
    options: RecommendationOptions,
    cluster: Cluster = None,
) -> Iterator[pd.DataFrame]:
    baskets = model.baskets
    options.require_compatible(baskets)
    if (queries.customer >= 0).any():  # a customer with no sales left is treated as unknown
        queries = queries._replace(
            customer=np.where(has_sales(baskets, queries.customer), queries.customer, -1)
        )
    is_excluded = options.build_exclusion_mask(baskets)
    # The mask replaces the id lists, which may be long or impossible to pickle.
    options = replace(
        options, n=min(options.n, len(baskets.items)), exclude=(), only=None if options.only is None else ()
    )
    batch_size = min(_MAX_ROWS_PER_BATCH // options.n + 1, _MAX_QUERIES_PER_BATCH)
    batches: Iterable[QueryBatch] = [(queries, labels)]
    if queries.size > batch_size:
        batches = (
            (queries.take(indices), {name: ids.take(indices) for name, ids in labels.items()})
            for indices in iter_batches(queries.size, batch_size)
        )
    return map_jobs(_build_table, (model, options, is_excluded), batches, cluster)


def _build_candidate_filter(
    baskets: Baskets, queries: Queries, is_excluded: Array, options: RecommendationOptions
) -> CandidateFilter:
    # An item that is explicitly in stock is a candidate even if it appears discontinued.
    item_filter = CandidateFilter(include_discontinued=options.only is not None)
    if options.new_only:
        history = PurchaseHistory(baskets, queries._replace(day=np.full(queries.size, options.day)))
        item_filter = item_filter._replace(blocked=history.build_item_matrix())
    if options.again_only:
        history = PurchaseHistory(baskets, queries)
        item_filter = item_filter._replace(only=history.build_item_matrix(due_within=options.within))
    if is_excluded.any():
        item_filter = item_filter._replace(
            item_values=is_excluded.astype(float), limit=np.zeros(queries.size)
        )
    return item_filter


def _build_table(context: tuple[Model, RecommendationOptions, Array], batch: QueryBatch) -> pd.DataFrame:
    model, options, is_excluded = context
    queries, labels = batch
    catalogue = model.baskets.catalogue
    item_filter = _build_candidate_filter(model.baskets, queries, is_excluded, options)

    def rank_queries(subset: Queries, n: int, subset_filter: CandidateFilter) -> Ranking:
        return rank_for_period(model, subset, options.within, n, subset_filter)

    if cap := options.per_category:
        ranking = rank_with_cap(rank_queries, queries, options.n, item_filter, catalogue["category"], cap)
    else:
        ranking = rank_queries(queries, options.n, item_filter)
    query, rank = np.nonzero(ranking.item >= 0)
    item = ranking.item[query, rank]
    table = {name: ids.take(query) for name, ids in labels.items()}
    table |= {"rank": rank + 1, "item": catalogue.index.array.take(item)}
    if "name" in catalogue:
        table["name"] = catalogue["name"].array.take(item)
    table["score"] = ranking.score[query, rank]
    if options.within:
        probabilities = predict_probabilities(model, queries, options.within, ranking.item)
        if probabilities is not None:
            table["chance"] = probabilities[query, rank]
    uses_history = (model.uses_customer or options.again_only) & (queries.customer >= 0)
    uses_cart = model.uses_cart & (np.diff(queries.indptr) > 0)
    table["basis"] = _BASIS_LABELS.take((uses_history + 2 * uses_cart)[query])
    if options.explain:
        table["reason"] = build_reason_column(model, queries, ranking.item, include_timing=options.again_only)
    return pd.DataFrame(table, copy=False)
