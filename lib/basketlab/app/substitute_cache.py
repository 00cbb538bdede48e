"""Substitutes for a catalogue's products, computed lazily for each category and cached."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pandas as pd

from basketlab.app.catalogue import Catalogue, Product
from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.shop.substitutes import SubstituteIndex

_MAX_UNSOLD_PER_CATEGORY = 2_000  # the maximum number of unsold products in one category's index
_MAX_SUBSTITUTES = 200
_CATEGORY_CACHE_SIZE = 500
_PRODUCT_CACHE_SIZE = 20_000


class SubstituteCache:
    """One `SubstituteIndex` per category, because an index of a whole large `catalogue` is too slow to build.

    `sales_indices` maps each product to its index in `baskets.items`, or -1.
    """

    def __init__(self, catalogue: Catalogue, baskets: Baskets | None, sales_indices: Array) -> None:
        self._catalogue = catalogue
        self._baskets = baskets
        self._sales_indices = sales_indices
        self._get_category_index = lru_cache(_CATEGORY_CACHE_SIZE)(self._build_category_index)
        self._get_ranking = lru_cache(_PRODUCT_CACHE_SIZE)(self._rank_substitutes)

    def find_substitutes(self, product: Product, n: int, exclude: Iterable[str] = ()) -> list[Product]:
        """Return up to `n` substitutes for `product`, best first, without the ids in `exclude`."""
        ranking = self._get_ranking(self._catalogue.get_indices([product.item])[0])
        excluded_indices = set(self._catalogue.get_indices(exclude).tolist())
        indices = [index for index in ranking.tolist() if index not in excluded_indices]
        return list(map(self._catalogue.get_product, indices[:n]))

    def is_valid_for(self, baskets: Baskets | None) -> bool:
        """Return whether the cache can be reused for `baskets`: the line count grew by less than 10%."""
        if baskets is None or self._baskets is None:
            return baskets is self._baskets
        return 1 <= len(baskets.item) / len(self._baskets.item) < 1.1

    def _rank_substitutes(self, index: int) -> Array:
        codes = self._catalogue.category_codes
        substitute_index = self._get_category_index(codes[index])
        (item,) = self._get_item_ids([index])
        if item not in substitute_index.items:  # an unsold product beyond _MAX_UNSOLD_PER_CATEGORY
            candidates = self._catalogue.find_word_overlaps(index)
            candidates = candidates[codes[candidates] == codes[index]]
            substitute_index = self._build_index(np.union1d(candidates, [index]))
        return self._catalogue.get_indices(substitute_index.find_substitutes(item, _MAX_SUBSTITUTES))

    def _build_category_index(self, category_code: int) -> SubstituteIndex:
        indices = np.flatnonzero(self._catalogue.category_codes == category_code)
        is_unsold = self._sales_indices[indices] < 0
        return self._build_index(indices[~is_unsold | (is_unsold.cumsum() <= _MAX_UNSOLD_PER_CATEGORY)])

    def _build_index(self, indices: Array) -> SubstituteIndex:
        item_ids = pd.Index(self._get_item_ids(indices), dtype="str")
        table = self._catalogue.to_frame(indices).set_axis(item_ids)
        has_sales = (self._sales_indices[indices] >= 0).any()
        return SubstituteIndex(table, self._baskets if has_sales else None)

    def _get_item_ids(self, indices: Array | list[int]) -> list[str]:
        """Return the id in the sales for each product at `indices`, or its catalogue id if it is unsold."""
        item_ids = self._catalogue.ids[indices]
        sales_indices = self._sales_indices[indices]
        if self._baskets is not None:
            item_ids[sales_indices >= 0] = self._baskets.items[sales_indices[sales_indices >= 0]]
        return item_ids.tolist()
