"""The options of a recommendation request, and the mapping of its ids to a model's indices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import date
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.data.dates import parse_day
from basketlab.errors import require, require_choice
from basketlab.ingest.baskets import get_barcodes
from basketlab.ingest.values import clean_ids
from basketlab.kernels.queries import LATEST_DAY

MAX_WITHIN_DAYS = 365
_MAX_LOGGED_IDS = 10


@dataclass(frozen=True)
class RecommendationOptions:
    """The keyword arguments of `Model.recommend` and the related methods."""

    n: int = 10  # the list length
    exclude: Iterable[str] = ()
    only: Iterable[str] | None = None  # the items in stock
    new_only: bool = False  # whether to exclude the items in the customer's history
    per_category: int | None = None  # the maximum number of items per category
    explain: bool = False  # whether to add the column `reason`
    again_only: bool = False  # whether to list only previously bought items; with `within`, only due ones
    within: int | None = None  # the prediction period in days; None predicts one basket
    at: str | date | None = None  # the query date; by default the day after the last sale

    @classmethod
    def from_keywords(cls, n: int, keywords: Mapping[str, Any]) -> Self:
        """Return the options for the list length `n` and a caller's `keywords`, which must be field names."""
        for name in keywords:
            require_choice("option", name, [field.name for field in fields(cls)])
        return cls(n, **keywords)

    def __post_init__(self) -> None:
        for name in ("n", "per_category", "within"):
            value = getattr(self, name)
            is_omitted = value is None and name != "n"
            is_valid = is_omitted or (isinstance(value, Integral) and int(value) > 0)
            require(is_valid, f"`{name}`={value} is invalid; expected an integer above 0.")
        require(
            (self.within or 0) <= MAX_WITHIN_DAYS,
            f"`within`={self.within} is out of range; expected at most {MAX_WITHIN_DAYS} days.",
        )
        require(
            not (self.new_only and self.again_only),
            "`new_only` and `again_only` are mutually exclusive. Omit one of them.",
        )

    def require_compatible(self, baskets: Baskets) -> None:
        """Raise InputError if an option requires a column that `baskets` lacks."""
        require(
            baskets.dated or (self.at is None and self.within is None),
            "`at` and `within` require a model fitted on sales with dates.",
        )
        require(
            len(baskets.customers) or not self.again_only,
            "`again_only` requires a model fitted on sales with a customer column.",
        )
        require(
            "category" in baskets.catalogue or not self.per_category,
            "`per_category` requires a model fitted at product level on sales with a category column.",
        )

    @property
    def day(self) -> int:
        """`at` in days since 1970."""
        return LATEST_DAY if self.at is None else parse_day("at", self.at)

    def build_exclusion_mask(self, baskets: Baskets) -> Array:
        """Return whether each item of `baskets` is in `exclude`, is missing from `only`, or is unsold."""
        is_excluded = np.full(len(baskets.items), self.only is not None)
        is_excluded[find_known_items(baskets, self.only, "in stock")] = False
        is_excluded[find_known_items(baskets, self.exclude, "to exclude")] = True
        return is_excluded | baskets.is_unsold


def normalize_ids(
    ids: Iterable[str] | None, vocabulary: pd.Index, barcodes: Mapping[str, str] = {}
) -> list[str]:
    """Return `ids` (None, one id or several) as text, matched to `vocabulary` and `barcodes` as in a file."""
    if ids is None:
        return []
    return clean_ids(ids if pd.api.types.is_list_like(ids) else [ids], vocabulary, barcodes)


def find_id_indices(ids: list[str], vocabulary: pd.Index, label: str, effect: str = "ignored") -> Array:
    """Return the index of each of `ids` in `vocabulary`, or -1. Log unknown ids with `label` and `effect`."""
    indices = np.array([vocabulary.get_loc(key) if key in vocabulary else -1 for key in ids], np.int32)
    if unknown := list(dict.fromkeys(ids[i] for i in np.flatnonzero(indices < 0))):
        examples = ", ".join(unknown[:_MAX_LOGGED_IDS]) + (", ..." if len(unknown) > _MAX_LOGGED_IDS else ".")
        progress.log_message(f"Unknown {label}, {len(unknown):,} of {len(set(ids)):,}, {effect}: {examples}")
    return indices


def find_item_indices(baskets: Baskets, items: Iterable[str] | None, label: str) -> Array:
    """Return the distinct indices of `items` in `baskets`, in input order. Log unknown ids under `label`."""
    ids = normalize_ids(items, baskets.items, get_barcodes(baskets))
    indices = find_id_indices(ids, baskets.items, label)
    return pd.unique(indices[indices >= 0])


def find_known_items(baskets: Baskets, items: Iterable[str] | None, context: str) -> Array:
    """Return the sorted distinct indices of `items` in `baskets`. Log unknown ids as "items `context`"."""
    return np.sort(find_item_indices(baskets, items, f"items {context}"))
