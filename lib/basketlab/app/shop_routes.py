"""The API routes for product pages, e-mails and campaigns. docs/shop.md describes them."""

from collections.abc import Callable, Collection
from itertools import islice
from typing import Annotated, Any, Literal

import pandas as pd
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from pydantic import Field

from basketlab import progress
from basketlab.app.auth import Authorizer
from basketlab.app.catalogue import Product
from basketlab.app.experiment import Experiment
from basketlab.app.http_errors import ApiError
from basketlab.app.recommender import Recommender
from basketlab.app.request_bodies import Id, RequestBody, ResultCount, parse_body
from basketlab.errors import InputError
from basketlab.shop.filters import MAX_WITHIN_DAYS

DayCount = Annotated[int, Field(ge=1, le=MAX_WITHIN_DAYS)]
Records = list[dict[str, Any]]


class QueryBody(RequestBody):
    """The fields that all shop routes accept."""

    recommender: Id | None = None
    n: ResultCount = 10


class RelatedBody(QueryBody):
    """The body of `POST /api/related`."""

    item: Id
    kind: Literal["together", "instead"]
    exclude: list[Id] = Field(default_factory=list)


class BuyAgainBody(QueryBody):
    """The body of `POST /api/buy-again`."""

    customer: Id
    within: DayCount | None = None
    exclude: list[Id] = Field(default_factory=list)


class AudienceBody(QueryBody):
    """The body of `POST /api/audience`."""

    item: Id
    within: DayCount | None = None
    n: Annotated[int, Field(ge=1, le=10_000)] = 100


def add_shop_routes(router: APIRouter, experiment: Experiment, authorizer: Authorizer) -> None:
    """Add the shop routes of `experiment` to `router`, with access control by `authorizer`."""
    catalogue = experiment.catalogue

    async def run_query(
        body: QueryBody, key: str, find_records: Callable[[Recommender], Records]
    ) -> Response:
        name = experiment.resolve_recommender_name(body.recommender)

        def run_without_output() -> Records:
            with progress.suppress_output():  # log messages would copy client input to the server's log
                return find_records(experiment.recommenders[name])

        try:
            records = await experiment.run_in_model_thread(run_without_output)
        except InputError as error:
            raise ApiError(422, str(error)) from error
        return JSONResponse({"recommender": name, key: records})

    def require_product(item: str) -> Product:
        if (product := catalogue.find_product(item)) is None:
            raise ApiError(404, "That item is not in the catalogue.")
        return product

    def join_catalogue(table: pd.DataFrame, n: int, exclude: Collection[str]) -> Records:
        """Return the first `n` rows of `table` whose product is not in `exclude`, with product fields."""
        excluded_products = set(map(catalogue.find_product, exclude))
        pairs = ((catalogue.find_product(row["item"]), row) for row in table.to_dict("records"))
        records = (
            row | product._asdict() for product, row in pairs if product and product not in excluded_products
        )
        return list(islice(records, n))

    @router.post("/api/related")
    async def get_related_products(request: Request) -> Response:
        authorizer.require_any_token(request)
        body = await parse_body(request, RelatedBody)
        product = require_product(body.item)

        def find_records(recommender: Recommender) -> Records:
            if body.kind == "instead":
                substitutes = recommender.find_substitutes(product, body.n, body.exclude)
                return [substitute._asdict() for substitute in substitutes]
            model = recommender.model
            item = recommender.get_model_item_id(product.item)
            if model is None or item is None:
                return []
            rules = model.related("together", [item], len(model.baskets.items))
            rules = rules[["baskets", "confidence", "lift"]].assign(item=rules["related"])
            return join_catalogue(rules, body.n, body.exclude)

        return await run_query(body, "items", find_records)

    @router.post("/api/buy-again")
    async def get_repeat_purchases(request: Request) -> Response:
        authorizer.require_operator(request)
        body = await parse_body(request, BuyAgainBody)

        def find_records(recommender: Recommender) -> Records:
            if (model := recommender.model) is None:
                return []
            table = model.recommend(
                body.customer, n=len(model.baskets.items), again_only=True, within=body.within, explain=True
            )
            return join_catalogue(table.filter(["item", "score", "chance", "reason"]), body.n, body.exclude)

        return await run_query(body, "items", find_records)

    @router.post("/api/audience")
    async def get_audience(request: Request) -> Response:
        authorizer.require_operator(request)
        body = await parse_body(request, AudienceBody)
        product = require_product(body.item)

        def find_records(recommender: Recommender) -> Records:
            model = recommender.model
            item = recommender.get_model_item_id(product.item)
            if model is None or item is None:
                return []
            return list(model.audience(item, body.n, within=body.within).to_dict("records"))

        return await run_query(body, "customers", find_records)
