"""The adapter from a model's rankings to suggestions of catalogue products."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from basketlab.app.actions import LISTED_STATES, Entry
from basketlab.app.catalogue import Catalogue, Product
from basketlab.app.substitute_cache import SubstituteCache
from basketlab.data.arrays import Array
from basketlab.kernels.csr import EMPTY_MATRIX
from basketlab.kernels.queries import CandidateFilter, Queries
from basketlab.models.base import Model
from basketlab.shop.explanations import Explanation, explain_recommendations, format_explanations
from basketlab.shop.probability import rank_for_period

SUGGESTION_HORIZON_DAYS = 30  # a list covers several weeks of purchases, not only the next basket
_COMPLEMENT_COUNT = 3
_ALTERNATIVE_COUNT = 1
_MAX_CART_SIZE = 30
_MAX_ANCHOR_ITEMS = 3  # the maximum number of listed items to search for an alternative


class Suggestion(NamedTuple):
    """A product to offer on a list."""

    product: Product
    kind: str  # "complement" or "alternative"
    reason: str


class ScoredProduct(NamedTuple):
    """One row of a ranking."""

    product: Product
    score: float
    reason: str


class Recommender:
    """Queries `model`, which may be None, with the ids of `catalogue`, and returns only its products.

    Queries use `Model.rank`, because building the DataFrame of `Model.recommend` costs more than the ranking.
    `previous` is the recommender before a refit, whose substitute cache is reused if it is still valid.
    """

    def __init__(
        self, catalogue: Catalogue, model: Model | None, previous: Recommender | None = None
    ) -> None:
        self.model = model
        self._catalogue = catalogue
        self._model_to_catalogue = catalogue.get_indices(model.baskets.items.tolist() if model else [])
        model_indices = np.arange(len(self._model_to_catalogue))
        self._catalogue_to_model = np.full(len(catalogue) + 1, -1, np.int32)
        self._catalogue_to_model[self._model_to_catalogue] = model_indices
        self._catalogue_to_model[-1] = -1  # a sentinel, so that the index -1 of an unknown id maps to -1
        self._is_unmapped = self._catalogue_to_model[self._model_to_catalogue] != model_indices
        baskets = model.baskets if model else None
        self._substitute_cache: SubstituteCache = (
            previous._substitute_cache
            if previous and previous._substitute_cache.is_valid_for(baskets)
            else SubstituteCache(catalogue, baskets, self._catalogue_to_model)
        )

    def get_model_item_id(self, item: str) -> str | None:
        """Return the model's id for the catalogue id `item`, or None if the model lacks it."""
        (index,) = self._get_model_indices([item])
        return self.model.baskets.items[index] if self.model and index >= 0 else None

    def find_substitutes(self, product: Product, n: int, exclude: Iterable[str] = ()) -> list[Product]:
        """Return up to `n` substitutes for `product`, best first, without the ids in `exclude`."""
        return self._substitute_cache.find_substitutes(product, n, exclude)

    def build_item_id_map(self) -> dict[str, str]:
        """Return the model's id for each catalogue id that differs from it."""
        model_ids = self.model.baskets.items[~self._is_unmapped].tolist() if self.model else []
        catalogue_ids = self._catalogue.ids[self._model_to_catalogue[~self._is_unmapped]]
        pairs = zip(catalogue_ids, model_ids, strict=True)
        return {catalogue_id: model_id for catalogue_id, model_id in pairs if catalogue_id != model_id}

    def rank_products(
        self,
        customer: str | None,
        cart: Iterable[str],
        n: int,
        exclude: Iterable[str],
        new_only: bool = False,
        within: int | None = None,
    ) -> list[ScoredProduct]:
        """Return the top `n` products for `customer` and `cart`, in this basket or the next `within` days.

        The ids in `exclude` are omitted and, with `new_only`, so are the customer's past purchases.
        """
        if (model := self.model) is None:
            return []
        customers = model.baskets.customers
        customer_index = customers.get_loc(customer) if customer in customers else -1
        query = Queries.from_cart(customer_index, self._get_model_indices(cart))
        is_excluded = self._is_unmapped | model.baskets.is_unsold
        excluded_indices = self._get_model_indices(exclude)
        is_excluded[excluded_indices[excluded_indices >= 0]] = True
        history = model.purchases.shares_csr.take(query.customer) if new_only else EMPTY_MATRIX
        item_filter = CandidateFilter(is_excluded.astype(float), np.zeros(1), history)
        ranking = rank_for_period(model, query, within, min(n, len(is_excluded)), item_filter)
        is_valid = ranking.item >= 0
        products = map(self._catalogue.get_product, self._model_to_catalogue[ranking.item[is_valid]])
        scores = ranking.score[is_valid].tolist()
        reasons = map(self._format_reason, explain_recommendations(model, query, ranking.item))
        return list(map(ScoredProduct, products, scores, reasons, strict=True))

    def suggest_products(self, user_id: str, entries: Sequence[Entry]) -> list[Suggestion]:
        """Return complements and an alternative for `user_id`, excluding the items of `entries`.

        The entries that are on the list, purchased or not, form the model's cart.
        """
        excluded_ids = {entry.item for entry in entries}
        listed_entries = [
            entry for entry in entries if entry.state in LISTED_STATES and entry.item in self._catalogue
        ]
        cart = [entry.item for entry in listed_entries[:_MAX_CART_SIZE]]
        to_buy_ids = [entry.item for entry in listed_entries if entry.state == "to_buy"]
        alternatives = self._suggest_alternatives(to_buy_ids[:_MAX_ANCHOR_ITEMS], excluded_ids)
        excluded_ids |= {suggestion.product.item for suggestion in alternatives}
        return self._suggest_complements(user_id, cart, excluded_ids) + alternatives

    def _suggest_complements(self, user_id: str, cart: list[str], excluded_ids: set[str]) -> list[Suggestion]:
        """Return the top products for `cart`. Best sellers replace zero scores, which rank only by id."""
        ranking = self.rank_products(
            user_id, cart, _COMPLEMENT_COUNT, excluded_ids, within=SUGGESTION_HORIZON_DAYS
        )
        ranking = [row for row in ranking if row.score]
        if missing_count := _COMPLEMENT_COUNT - len(ranking):
            ranked_ids = {row.product.item for row in ranking}
            ranking += self.rank_products(None, (), missing_count, excluded_ids | ranked_ids)
        return [Suggestion(row.product, "complement", row.reason) for row in ranking]

    def _suggest_alternatives(self, anchor_ids: list[str], excluded_ids: Collection[str]) -> list[Suggestion]:
        """Return the substitutes for the first of `anchor_ids` that has any."""
        for anchor in filter(None, map(self._catalogue.find_product, anchor_ids)):
            if substitutes := self.find_substitutes(anchor, _ALTERNATIVE_COUNT, excluded_ids):
                reason = f"An alternative to {anchor.label}"
                return [Suggestion(product, "alternative", reason) for product in substitutes]
        return []

    def _format_reason(self, explanations: list[Explanation]) -> str:
        """Format `explanations` with catalogue labels, because the training data may lack product names."""
        text = format_explanations(explanations, self._get_label, suffix="")
        return text[:1].upper() + text[1:]

    def _get_label(self, item: str) -> str:
        product = self._catalogue.find_product(item)
        return product.label if product else item

    def _get_model_indices(self, items: Iterable[str]) -> Array:
        """Return the model's index for each catalogue id in `items`, or -1."""
        return self._catalogue_to_model[self._catalogue.get_indices(items)]
