"""Product names: display, normalisation for search, and vectors for similarity."""

import numpy as np
import pandas as pd
from scipy import sparse

from basketlab.data.arrays import Array

_HEAD_TOKEN_WEIGHT = 1.3  # the last token is usually the head noun: "Whole milk", but "Milk chocolate"
# Chinese and Japanese have no spaces, so each of their characters is a token.
_TOKEN_PATTERN = r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+|\d+(?:[.,]\d+)?"
_WORD_PATTERN = r"(?:^|\s)[^\s\d_.:#-]{3,}(?:[\s,]|$)"  # unlike "SKU-12" or "A1B"
_STOP_WORD_PATTERN = "a|and|assorted|design|for|in|of|the|with"
# Tokens that distinguish the variants of a product: numbers, units such as "kg", sizes and colours.
_VARIANT_PATTERN = (
    r"\d.*|[a-z]{1,2}|set|pack|mini|small|medium|large|black|blue|green|ivory|pink|red|white|gold|silver"
)


def get_display_names(catalogue: pd.DataFrame) -> pd.Series:
    """Return the name of each item of `catalogue`, or its id if it has none."""
    ids = catalogue.index.to_series()
    return catalogue["name"].fillna(ids) if "name" in catalogue else ids


def infer_names(catalogue: pd.DataFrame) -> pd.Series:
    """Return the names in `catalogue` or, without any, the ids if most of them contain a word; else NaN."""
    if "name" in catalogue:
        return catalogue["name"]
    ids = catalogue.index.to_series()
    has_word = ids.str.contains(_WORD_PATTERN)
    return ids.where(has_word & (has_word.mean() > 0.5))


def normalize_text(text: pd.Series) -> pd.Series:
    """Return `text` case-folded and without accents, so that "creme" matches "Crème"."""
    return text.str.casefold().str.normalize("NFKD").str.replace("[\u0300-\u036f]", "", regex=True)


def build_name_vectors(names: pd.Series, group: Array, log_price: Array) -> sparse.csr_array:
    """Return the item-by-token matrix of `names`, with unit rows. Only items of one `group` share columns.

    A token's weight is higher if it is rare (IDF), is last, or has a low variance of `log_price`. That
    variance separates a product type ("doormat") from a pattern or flavour ("woodland") in any language.
    """
    text = normalize_text(names.fillna("").astype("str").reset_index(drop=True))
    tokens = text.str.findall(_TOKEN_PATTERN).explode().dropna().astype("str")
    tokens = tokens[~tokens.str.fullmatch(_STOP_WORD_PATTERN)].str.replace(r"(\w{3})s$", r"\1", regex=True)
    tokens = tokens[~pd.MultiIndex.from_arrays([tokens.index, tokens]).duplicated()]
    item = tokens.index.to_numpy()
    token = pd.factorize(tokens)[0]
    frequency = np.bincount(token)[token]
    is_variant = tokens.str.fullmatch(_VARIANT_PATTERN).to_numpy(bool)
    is_head = np.zeros(len(token), bool)
    is_head[~is_variant] = np.diff(item[~is_variant], append=-1) != 0
    weight = np.sqrt(np.log(1 + len(names) / frequency)) * np.where(is_head, _HEAD_TOKEN_WEIGHT, 1)
    weight[is_variant | (frequency == 1)] /= 2
    prices = pd.Series(log_price[item])
    variance_ratio = (prices.groupby(token).transform("var") / prices.var()).fillna(1).to_numpy()
    weight /= ((frequency * variance_ratio + 2) / (frequency + 2)).clip(0.4, 1.5)  # shrunk towards 1
    columns, column = np.unique(token * (len(names) + 1) + group[item] + 1, return_inverse=True)
    vectors = sparse.csr_array((weight, (item, column)), (len(names), len(columns)))
    vectors.data /= np.repeat(np.sqrt(vectors.power(2).sum(axis=1)), np.diff(vectors.indptr))
    return vectors
