"""The routes of the JSON API. docs/app.md describes them."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from basketlab.app.auth import Authorizer, get_bearer_token
from basketlab.app.catalogue import Catalogue, create_free_text_product
from basketlab.app.experiment import Experiment
from basketlab.app.http_errors import ERROR_HANDLERS, ApiError
from basketlab.app.middleware import SecurityMiddleware
from basketlab.app.pages import add_page_routes
from basketlab.app.request_bodies import ActionBody, RecommendBody, RenameBody, SearchBody, parse_body
from basketlab.app.shop_routes import add_shop_routes
from basketlab.app.store import Command, format_user_id

_DEMO_NOTICE = "Demo: products and suggestions come from Complete Journey, a simulated data set."


def create_app(experiment: Experiment, operator_token: str, allowed_hosts: Collection[str] = ()) -> FastAPI:
    """Return the ASGI app for `experiment`, whose admin routes require `operator_token`.

    It accepts the host names in `allowed_hosts`, localhost and IP addresses.
    """

    @asynccontextmanager
    async def run_background_tasks(_: FastAPI) -> AsyncIterator[None]:
        update_task = asyncio.create_task(experiment.run_update_loop())
        maintenance_task = asyncio.create_task(experiment.database.run_maintenance_loop())
        yield
        update_task.cancel()
        maintenance_task.cancel()
        experiment.close()

    app = FastAPI(lifespan=run_background_tasks, openapi_url=None, exception_handlers=ERROR_HANDLERS)
    app.add_middleware(SecurityMiddleware, allowed_hosts=allowed_hosts)
    authorizer = Authorizer(experiment.store, operator_token)
    for add_routes in (_add_list_routes, _add_product_routes, add_shop_routes, _add_admin_routes):
        add_routes(app.router, experiment, authorizer)
    add_page_routes(app, authorizer)
    return app


def _add_list_routes(router: APIRouter, experiment: Experiment, authorizer: Authorizer) -> None:
    store = experiment.store

    @router.post("/api/list/actions")
    async def post_action(request: Request) -> Response:
        list_id = authorizer.require_list(request)
        body = await parse_body(request, ActionBody)
        command = _build_command(body, experiment.catalogue, get_bearer_token(request))

        def apply_command() -> dict[str, Any]:
            revision, conflict = store.apply_command(list_id, command)
            is_undoable = revision and command.action != "undo" and conflict != "needed_again"
            undo = {"item": command.item, "revision": revision} if is_undoable else None
            result = {"item": command.item or None, "changed": revision, "conflict": conflict, "undo": undo}
            return store.serialize_list(list_id) | result

        return JSONResponse(await experiment.database.submit_write(apply_command))

    @router.post("/api/list/suggestions")
    async def suggest_products(request: Request) -> Response:
        list_id = authorizer.require_list(request)
        suggestions = await experiment.suggest_products(list_id)
        rows = [product._asdict() | {"kind": kind, "reason": reason} for product, kind, reason in suggestions]
        return JSONResponse(store.serialize_list(list_id) | {"suggestions": rows})

    @router.get("/api/list")
    async def get_list(request: Request) -> Response:
        return JSONResponse(store.serialize_list(authorizer.require_list(request)))

    @router.patch("/api/list")
    async def rename_list(request: Request) -> Response:
        list_id = authorizer.require_list(request)
        body = await parse_body(request, RenameBody)
        name = " ".join(body.name.split())
        await experiment.database.submit_write(lambda: store.rename_list(list_id, name))
        return JSONResponse(store.serialize_list(list_id))

    @router.delete("/api/list")
    async def erase_list(request: Request) -> Response:
        await experiment.erase_list(authorizer.require_list(request))
        return Response(status_code=204)

    @router.post("/api/lists")
    async def create_list(request: Request) -> Response:
        authorizer.check_optional_token(request)
        list_id, token = await experiment.create_list()
        return JSONResponse({"list": format_user_id(list_id), "token": token}, 201)


def _build_command(body: ActionBody, catalogue: Catalogue, token: str) -> Command:
    """Return the command for `body`. `body.text` identifies the product, or names a free-text `item`."""
    if body.item:
        text_product = create_free_text_product(body.text, token) if body.text else None
        is_free_text = text_product and text_product.item == body.item
        product = text_product if is_free_text else catalogue.find_product(body.item)
    else:
        product = catalogue.resolve_text(body.text, token) if body.text else None
    item = product.item if product else body.item or ""
    return Command(body.action, item, product, body.key, body.revision, body.undoes, body.seen, body.age)


def _add_product_routes(router: APIRouter, experiment: Experiment, authorizer: Authorizer) -> None:
    catalogue = experiment.catalogue

    @router.post("/api/search")
    async def search_products(request: Request) -> Response:
        authorizer.require_any_token(request)
        body = await parse_body(request, SearchBody)
        try:
            products = await experiment.run_in_model_thread(lambda: catalogue.search(body.text, body.n))
        except ApiError as error:
            return JSONResponse({"products": [], "problem": str(error)})
        rows = [product._asdict() | {"brand": catalogue.get_brand(product)} for product in products]
        return JSONResponse({"products": rows})

    @router.post("/api/recommend")
    async def recommend_products(request: Request) -> Response:
        authorizer.require_any_token(request)
        body = await parse_body(request, RecommendBody)
        if body.customer:  # the response reveals that customer's purchases
            authorizer.require_operator(request)
        name = experiment.resolve_recommender_name(body.recommender)
        recommender = experiment.recommenders[name]
        ranking = await experiment.run_in_model_thread(
            lambda: recommender.rank_products(body.customer, body.cart, body.n, body.exclude, body.new_only)
        )
        rows = [product._asdict() | {"score": score, "reason": reason} for product, score, reason in ranking]
        unknown_ids = [item for item in dict.fromkeys(body.cart + body.exclude) if item not in catalogue]
        return JSONResponse({"recommender": name, "items": rows, "unknown": unknown_ids})

    @router.get("/api/about")
    async def get_app_info(request: Request) -> Response:
        authorizer.require_any_token(request)
        return JSONResponse(
            {
                "demo": _DEMO_NOTICE if experiment.is_demo else None,
                "products": len(catalogue),
                "recommenders": list(experiment.recommenders),
                "iterative": experiment.policy is not None,
            }
        )


def _add_admin_routes(router: APIRouter, experiment: Experiment, authorizer: Authorizer) -> None:
    @router.get("/api/admin/benchmark")
    async def get_benchmark(request: Request) -> Response:
        authorizer.require_operator(request)
        return JSONResponse(await experiment.build_report())

    @router.get("/api/admin/export")
    async def export_log(request: Request) -> Response:
        authorizer.require_operator(request)
        headers = {"content-disposition": 'attachment; filename="log.csv"'}
        return StreamingResponse(experiment.iter_csv_pages(), headers=headers, media_type="text/csv")
