"""The product catalogue, with lookup by id, barcode and name."""

import hmac
import os
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.app.barcodes import (
    expand_upc_e,
    list_barcode_candidates,
    normalize_barcode,
    parse_barcode,
    parse_digits,
)
from basketlab.app.http_errors import ApiError
from basketlab.app.name_index import NameIndex, normalize_text
from basketlab.data.arrays import Array
from basketlab.errors import require
from basketlab.ingest.columns import Role
from basketlab.ingest.options import ReadOptions, parse_columns
from basketlab.ingest.tables import read_table

FREE_TEXT_PREFIX = "text:"
_MAX_NAME_CANDIDATES = 20
_MAX_MATCHES_PER_WORD = 200
# The Open Food Facts columns that contain a comma-separated category path, root first.
_CATEGORY_PATH_HEADERS = ("categories_en", "categories")
_ROLES = {
    "item": Role("text", fallbacks=["item_id", "product_id", "sku", "article_number", "id"], is_id=True),
    "ean": Role(
        "text", fallbacks=["ean13", "gtin", "barcode", "ean_code", "upc", "ean8", "code"], is_id=True
    ),
    "name": Role(
        "text", fallbacks=["product_name", "product_name_en", "item_name", "product", "title", "description"]
    ),
    "category": Role(
        "text",
        fallbacks=[
            *("category_name", "product_category", "main_category_en", *_CATEGORY_PATH_HEADERS),
            *("main_category", "pnns_groups_2", "aisle", "department"),
        ],
    ),
    "brand": Role("text", fallbacks=["brands"]),
}


class Product(NamedTuple):
    """A product as the API returns it."""

    item: str
    name: str
    category: str
    label: str  # the display name: `name`, prefixed with the brand if `name` lacks it


def create_free_text_product(text: str, token: str) -> Product:
    """Return a product named `text` that is private to the list with `token`.

    The id appears in the log and exports, so it is an HMAC keyed with `token` to prevent dictionary attacks.
    """
    name = " ".join(text.split())
    digest = hmac.digest(token.encode(), name.casefold().encode(), "sha256")
    return Product(FREE_TEXT_PREFIX + digest.hex()[:16], name, "", name)


class Catalogue:
    """The products in `table`: `item`, and optionally `ean`, `name`, `category`, `brand` and `popularity`.

    Rows with the same item are its barcodes. Search ties are broken by popularity, then by name length.
    Duplicate names get the brand as a suffix.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        table = table.reindex(columns=["item", "ean", "name", "category", "brand", "popularity"])
        rows = table.drop(columns="popularity").astype("str")
        rows = rows.fillna({"name": rows["item"], "ean": rows["item"]}).fillna("")
        for column in ("name", "category", "brand"):
            rows[column] = rows[column].str.replace(r"\s+", " ", regex=True)
        rows["category"] = rows["category"].groupby(rows["category"].str.lower()).transform("first")
        products = rows.assign(rank=-table["popularity"], length=rows["name"].str.len())
        products = products.drop_duplicates("item").sort_values(["rank", "length"], ignore_index=True)
        names = products["name"]
        brands = products["brand"]
        needs_suffix = names.duplicated(keep=False) & (brands != "")
        self.ids = products["item"].to_numpy(object)
        self._names = names.mask(needs_suffix, names + " (" + brands + ")").to_numpy(object)
        self._brands = brands.to_numpy(object)
        self.category_codes, self._categories = pd.factorize(products["category"].to_numpy(object))
        self._index_by_id = dict(zip(self.ids, range(len(products)), strict=True))
        self._index_by_barcode = self._build_barcode_index(rows)
        self._name_index = NameIndex(zip(names.tolist(), self._brands, strict=True))

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, item: str) -> bool:
        return self._find_index(item) >= 0

    def find_product(self, item: str) -> Product | None:
        """Return the product whose id or barcode is `item`, or None."""
        return self.get_product(index) if (index := self._find_index(item)) >= 0 else None

    def get_indices(self, items: Iterable[str]) -> Array:
        """Return the index of each id or barcode in `items`, or -1 if it is unknown."""
        return np.fromiter(map(self._find_index, items), np.int64)

    def get_product(self, index: int) -> Product:
        """Return the product at `index`."""
        name = self._names[index]
        category = self._categories[self.category_codes[index]]
        brand = self._brands[index].partition(",")[0].strip()  # Open Food Facts lists several brands
        label = f"{brand} {name}" if brand and not _contains_brand(name, brand) else name
        return Product(self.ids[index], name, category, label)

    def get_brand(self, product: Product) -> str:
        """Return the brand column's value for `product`."""
        return str(self._brands[self._index_by_id[product.item]])

    def search(self, text: str, n: int) -> list[Product]:
        """Return up to `n` matches for `text` by id, barcode or name. An unknown barcode raises ApiError."""
        if digits := parse_barcode(text):
            return [self._get_by_barcode(digits)]
        exact_matches = [self._index_by_id[text]] if text in self._index_by_id else []
        if (digits := parse_digits(text)) and (index := self._find_barcode_index(digits)) >= 0:
            exact_matches.append(index)
        indices = dict.fromkeys(exact_matches + self._name_index.search(text, n))
        return list(map(self.get_product, indices))[:n]

    def resolve_text(self, text: str, token: str) -> Product:
        """Return the product whose barcode or unique name is `text`, or a free-text product for `token`."""
        if digits := parse_barcode(text):
            return self._get_by_barcode(digits)
        if (digits := parse_digits(text)) and (index := self._find_barcode_index(digits)) >= 0:
            return self.get_product(index)
        words = normalize_text(text).split()
        matches = list(map(self.get_product, self._name_index.match_full_name(text, _MAX_NAME_CANDIDATES)))
        if len(matches) > 1:  # names can differ only in spaces: "Corn flakes" and "Cornflakes"
            matches = [product for product in matches if normalize_text(product.name).split() == words]
        elif not matches:  # `text` may include the brand
            products = map(self.get_product, self._name_index.match_whole_words(text, _MAX_NAME_CANDIDATES))
            matches = [product for product in products if normalize_text(product.label).split() == words]
        return matches[0] if len(matches) == 1 else create_free_text_product(text, token)

    def to_frame(self, indices: Array) -> pd.DataFrame:
        """Return the name, without a brand suffix, and the category of the products at `indices`."""
        pairs = zip(self._names[indices], self._brands[indices], strict=True)
        names = [name.removesuffix(f" ({brand})") for name, brand in pairs]
        categories = self._categories[self.category_codes[indices]]
        return pd.DataFrame({"name": names, "category": categories}, dtype="str")

    def find_word_overlaps(self, index: int) -> Array:
        """Return the indices of up to _MAX_MATCHES_PER_WORD products per word of the name at `index`."""
        matches = []
        for word in normalize_text(self._names[index]).split():
            matches += self._name_index.match_whole_words(word, _MAX_MATCHES_PER_WORD)
        return np.array(matches, int)

    def _build_barcode_index(self, rows: pd.DataFrame) -> dict[str, int]:
        """Map normalized barcodes to product indices. Of duplicate barcodes, the first in `rows` is used."""
        barcodes = map(normalize_barcode, rows["ean"].to_numpy(object)[::-1])
        indices = map(self._index_by_id.__getitem__, rows["item"].to_numpy(object)[::-1])
        index_by_barcode = dict(zip(barcodes, indices, strict=True))
        for code in [code for code in index_by_barcode if len(code) <= 8]:
            if upc_a := expand_upc_e(code):
                index_by_barcode.setdefault(normalize_barcode(upc_a), index_by_barcode[code])
        return index_by_barcode

    def _get_by_barcode(self, digits: str) -> Product:
        if digits in self._index_by_id:  # an internal article number has no check digit
            return self.get_product(self._index_by_id[digits])
        if not list_barcode_candidates(digits):
            raise ApiError(422, f"{digits} is not a barcode: its check digit does not fit. Check the digits.")
        if (index := self._find_barcode_index(digits)) >= 0:
            return self.get_product(index)
        raise ApiError(404, f"Barcode {digits} is not in the catalogue. Type the product's name instead.")

    def _find_barcode_index(self, digits: str) -> int:
        codes = list_barcode_candidates(digits)
        return next((self._index_by_barcode[code] for code in codes if code in self._index_by_barcode), -1)

    def _find_index(self, item: str) -> int:
        """Return the index of the id or barcode `item`, or -1. Sales may format a barcode differently."""
        index = self._index_by_id.get(item, -1)
        if index < 0 and parse_barcode(item):
            index = self._index_by_barcode.get(normalize_barcode(item), -1)
        # A six-digit code has no check digit, so it cannot be distinguished from an article number.
        if index < 0 and (digits := parse_digits(item)) and len(digits) > 6:
            index = self._find_barcode_index(digits)
        return index


@lru_cache(10_000)
def _contains_brand(name: str, brand: str) -> bool:
    return f" {normalize_text(brand).strip()} " in f" {normalize_text(name)} "


def read_catalogue(
    path: str | os.PathLike[str], columns: str | None = None, encoding: str | None = None
) -> Catalogue:
    """Return the catalogue in the table at `path`, with optional ROLE=HEADER `columns` and `encoding`.

    A product's id is its `item`, or its `ean` if it has no item.
    """
    source = read_table(path, _ROLES, [], ReadOptions(parse_columns(columns), encoding=encoding))
    require(
        source.headers.keys() & {"ean", "item"},
        f"{path} has no barcode or item column. Set `columns` to ean=HEADER or item=HEADER.",
    )
    require(
        source.headers.keys() & {"name", "item"}, f"{path} has no name column. Set `columns` to name=HEADER."
    )
    table = source.frame.reindex(columns=list(_ROLES)).astype("str")
    table["item"] = table["item"].fillna(table["ean"])
    if source.headers.get("category", "").lower() in _CATEGORY_PATH_HEADERS:
        table["category"] = table["category"].str.replace(r"^.*,\s*", "", regex=True)
    table["category"] = table["category"].str.replace(r"^[a-z]{2}:", "", regex=True)  # removes a language tag
    is_valid = table["item"].notna() & table["name" if "name" in source.headers else "item"].notna()
    require(is_valid.any(), f"{path} contains no products; expected rows with a barcode or item, and a name.")
    if not is_valid.all():
        progress.log_message(
            f"Rows skipped because they have no name or barcode: {(~is_valid).sum():,}, "
            f"the first at {source.describe_row(is_valid.argmin())}."
        )
    catalogue = Catalogue(table[is_valid])
    if duplicate_count := is_valid.sum() - len(catalogue):
        progress.log_message(
            f"Rows of {path} with a duplicate item: {duplicate_count:,}. The first row's name is used."
        )
    return catalogue
