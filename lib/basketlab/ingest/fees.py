"""Recognising the rows that are fees, tenders or placeholders, not products."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.ingest.baskets import IngestedBaskets
from basketlab.ingest.conventions import CONVENTIONS
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.options import ReadOptions


def _expand_patterns(templates: Mapping[str, str]) -> dict[str, str]:
    patterns: dict[str, str] = {}
    for name, template in templates.items():
        one_line = re.sub(r"\n *", "", template)
        patterns[name] = re.sub(r"\{([a-z_]+)\}", lambda match: patterns[match[1]], one_line)
    return {name: f"^({pattern})$" for name, pattern in patterns.items()}


_PATTERNS = _expand_patterns(CONVENTIONS["fees"])
_BARCODE_PATTERN = r"^[013-9]\d{11,12}$"  # a manufacturer's; in-store barcodes start with 2


def find_fee_rows(
    labels: tuple[EncodedColumn, EncodedColumn, EncodedColumn],
    lacks_quantity: Array | bool,
    options: ReadOptions,
    like: IngestedBaskets | None,
) -> Array:
    """Return a mask of the rows that are not products, by their `labels`: item, name and category.

    A row without a name is judged by its id, which the earlier sales `like` may have classified.
    """
    item, name, category = labels

    def match_label(key: str) -> Array:
        return np.where(name.is_blank, item.match_rows(_PATTERNS[key]), name.match_rows(_PATTERNS[key]))

    def find_rows(texts: Collection[str], *columns: EncodedColumn) -> Array:
        masks = [column.map_to_rows(column.find_values(texts)) for column in columns if len(texts)]
        return np.logical_or.reduce(masks, initial=False)

    is_fee = np.zeros(len(item.codes), bool)
    if options.is_enabled("fees"):
        is_fee = match_label("certain") | item.match_rows(_PATTERNS["id"])
        is_fee |= match_label("tender") & lacks_quantity
        if (is_ambiguous := match_label("ambiguous")).any():
            is_shared = category._replace(codes=category.codes[~is_ambiguous & ~is_fee]).count_rows() > 0
            if like is not None:
                known_categories = like.catalogue.get("category", pd.Series()).dropna().unique()
                is_shared |= category.find_values(known_categories)
                is_ambiguous &= ~find_rows(like.items, item)
            is_specific = is_shared & ~category.match_values(_PATTERNS["category"])
            is_specific &= len(category.values) > 1 or like is not None
            is_fee |= is_ambiguous & ~item.match_rows(_BARCODE_PATTERN) & ~category.map_to_rows(is_specific)
        is_fee |= find_rows({} if like is None else like.not_products, item) & name.is_blank
    return (is_fee | find_rows(options.not_products, *labels)) & ~find_rows(options.keep, item, name)


def collect_fee_names(item: EncodedColumn, name: EncodedColumn, is_fee: Array) -> dict[str, str]:
    """Return the most frequent name of each item id of which most rows are fees."""
    if not is_fee.any():
        return {}
    is_mostly_fee = 2 * EncodedColumn(item.codes[is_fee], item.values).count_rows() > item.count_rows()
    is_fee = is_fee & item.map_to_rows(is_mostly_fee)
    fees = pd.DataFrame({"id": item.decode(item.codes[is_fee]), "name": name.decode(name.codes[is_fee])})
    fees = fees.fillna({"name": fees["id"]}).value_counts().reset_index().drop_duplicates("id")
    return dict(sorted(zip(fees["id"], fees["name"], strict=True)))
