"""Item-to-item lists: complements ("together") and substitutes ("instead")."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.data.arrays import Array
from basketlab.errors import require, require_choice
from basketlab.kernels.queries import CandidateFilter, Queries
from basketlab.models.base import Model
from basketlab.shop.association_rules import get_association_rules, split_into_batches
from basketlab.shop.filters import RecommendationOptions, find_item_indices
from basketlab.shop.product_names import infer_names
from basketlab.shop.substitutes import get_substitute_index

KINDS = ("together", "instead")


def find_related_items(
    model: Model, kind: str, items: Iterable[str] | None, n: int, **keywords: Any
) -> pd.DataFrame:
    """Return `iter_related_items` as one table; see `Model.related`."""
    options = RecommendationOptions.from_keywords(n, keywords)
    return pd.concat(iter_related_items(model, kind, items, options), ignore_index=True)


def iter_related_items(
    model: Model, kind: str, items: Iterable[str] | None, options: RecommendationOptions
) -> Iterator[pd.DataFrame]:
    """Yield the lists of one `kind` for `items` (None: all) under `options`, in batches.

    The lists depend only on the training data of `model`, not on its scores.
    """
    baskets = model.baskets
    require_choice("kind", kind, KINDS)
    is_unsupported = options.new_only or options.again_only or options.within or options.at or options.explain
    require(not is_unsupported, "Related items accept only `n`, `exclude`, `only` and `per_category`.")
    options.require_compatible(baskets)
    indices = np.arange(len(baskets.items)) if items is None else find_item_indices(baskets, items, "items")
    if (
        kind == "instead"
        and "category" not in baskets.catalogue
        and infer_names(baskets.catalogue).isna().all()
    ):
        progress.log_message(
            "The sales have no names or categories, so only items with clear switches get a list."
        )
    scorer = get_association_rules(model) if kind == "together" else get_substitute_index(model)
    is_excluded = options.build_exclusion_mask(baskets)
    anonymous_query = Queries.from_customers(np.array([-1], np.int32))
    item_filter = CandidateFilter(include_discontinued=options.only is not None)
    discontinued, _ = model.get_discontinued(anonymous_query, item_filter)
    is_excluded[discontinued] = True
    for batch in split_into_batches(indices, scorer.pair_bounds):
        pairs = scorer.score_pairs(batch)
        yield _build_table(pairs[~is_excluded[pairs["related"]]], batch, baskets.catalogue, options)


def _build_table(
    pairs: pd.DataFrame, batch: Array, catalogue: pd.DataFrame, options: RecommendationOptions
) -> pd.DataFrame:
    """Return the top `pairs` of each item, in the order of `batch`, with ids in place of indices."""
    batch_index = pd.Index(batch).get_indexer(pairs["item"])
    pairs = pairs.take(np.lexsort((pairs["related"], -pairs["score"], batch_index)))
    if options.per_category:
        category = pd.factorize(catalogue["category"])[0][pairs["related"]]
        pairs = pairs[(pairs.groupby(["item", category]).cumcount() < options.per_category) | (category < 0)]
    rank = pairs.groupby("item").cumcount().to_numpy() + 1
    pairs = pairs[rank <= options.n].reset_index(drop=True)
    item = pairs.pop("item").to_numpy()
    related = pairs.pop("related").to_numpy()
    ids = catalogue.index.array
    table = {"item": ids.take(item), "rank": rank[rank <= options.n], "related": ids.take(related)}
    if "name" in catalogue:
        names = catalogue["name"].array
        table |= {"name": names.take(item), "related_name": names.take(related)}
    return pd.DataFrame(table).join(pairs)
