import mimetypes
import random
import re

import pytest

from app.support import EAN, OPERATOR_TOKEN, FakeClock, build_auth_headers, run_in_process
from basketlab.app import auth, database, jobs
from basketlab.app.catalogue import Product
from basketlab.app.http_errors import ApiError
from basketlab.app.middleware import MAX_BODY_BYTES
from basketlab.app.rate_limiter import RateLimiter
from basketlab.app.store import Arm, Command


def list_routes(app):
    """Return (method, path) for every route except the public page and its static files."""
    routes = [
        (method, route.path) for route in app.client.app.routes for method in getattr(route, "methods", ())
    ]
    assert len(routes) > 10
    return [route for route in routes if route[1] not in ("/", "/service-worker.js")]


def read_database_bytes(app):
    return b"".join(path.read_bytes() for path in app.database_path.parent.glob(f"{app.database_path.name}*"))


def test_invalid_token_is_rejected_on_every_route(app, shopper):
    erased_shopper = app.create_shopper()
    erased_shopper.send_request("DELETE", "/api/list")

    for method, path in list_routes(app):
        for token in ("wrong", "", shopper.token[:-1], OPERATOR_TOKEN + "o", erased_shopper.token):
            response = app.client.request(method, path, headers=build_auth_headers(token))
            assert response.status_code == 401, path
        assert app.client.request(method, path).status_code == (201 if path == "/api/lists" else 401)


def test_list_and_operator_tokens_are_not_interchangeable(app, shopper):
    for method, path in list_routes(app):
        if "admin" in path:
            assert shopper.send_request(method, path).status_code == 401
        if re.match(r"/api/list\b", path):
            assert app.send_operator_request(method, path).status_code == 401


def test_customer_recommendations_require_operator_token(app, shopper):
    assert shopper.send_request("POST", "/api/recommend", {}).status_code == 200
    assert shopper.send_request("POST", "/api/recommend", {"customer": "c1"}).status_code == 401
    assert app.send_operator_request("POST", "/api/recommend", {"customer": "c1"}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://elsewhere.test"}, 403),
        ({"Origin": "http://localhost:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "elsewhere.test", "Origin": "http://elsewhere.test"}, 403),
        ({"Origin": "http://localhost"}, 201),
        ({"Host": "shop.test", "Origin": "https://shop.test"}, 201),
        ({"Host": "shop.test", "Origin": "https://shop.test:8443", "Sec-Fetch-Site": "same-origin"}, 201),
        ({"Host": "shop.test", "Origin": "https://shop.test:8443", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "[::1]:8000"}, 201),
    ],
)
def test_cross_origin_requests_are_rejected(app, headers, status):
    assert app.client.post("/api/lists", headers=headers).status_code == status


def test_erased_flag_is_set_only_for_erased_list(app, shopper):
    shopper.send_request("DELETE", "/api/list")

    erased_body = app.client.get("/api/list", headers=build_auth_headers(shopper.token)).json()
    unknown_body = app.client.get("/api/list", headers=build_auth_headers("x")).json()

    assert erased_body == {"error": "This list has been erased.", "erased": True}
    assert unknown_body == {"error": "This link opens no list here."}


def test_script_media_type_overrides_system_mapping(tmp_path, model_paths):
    mimetypes.add_type("text/plain", ".js")  # simulates the registry of some Windows computers

    with run_in_process(tmp_path / "a.db", models=[model_paths["pop"]]) as app:
        assert app.client.get("/static/list.js").headers["content-type"].startswith("text/javascript")


def test_pages_have_same_origin_content_security_policy(app):
    for path in ("/", "/admin"):
        assert "default-src 'self'" in app.client.get(path).headers["content-security-policy"]


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b" " * (MAX_BODY_BYTES + 1), 413),
        (iter([b"{}"]), 411),
        (b"[" * 9000, 422),
        (b'{"text": "\\ud800"}', 422),
    ],
    ids=["oversized", "chunked", "nested", "lone surrogate"],
)
def test_oversized_or_malformed_body_is_rejected(app, shopper, content, status):
    response = app.client.post("/api/search", content=content, headers=build_auth_headers(shopper.token))

    assert response.status_code == status


def test_rate_limiter_allows_burst_then_constant_rate():
    clock = FakeClock()
    limiter = RateLimiter(per_second=2, burst=3, clock=clock)

    def count_allowed_requests(key):
        for count in range(10):
            try:
                limiter.consume(key)
            except ApiError:
                return count

    assert (count_allowed_requests("a"), count_allowed_requests("b")) == (3, 3)
    clock.now += 1
    assert count_allowed_requests("a") == 2


@pytest.fixture
def low_rate_limits(monkeypatch):
    for prefix in ("LIST", "UNAUTHENTICATED"):
        monkeypatch.setattr(auth, f"{prefix}_RATE_LIMIT", 1e-6)
        monkeypatch.setattr(auth, f"{prefix}_BURST_LIMIT", 3)


def test_rate_limit_does_not_affect_other_clients(low_rate_limits, app):
    throttled_shopper = app.create_shopper()
    other_shopper = app.create_shopper()

    assert [throttled_shopper.send_request("GET", "/api/list").status_code for _ in range(3)] == [
        200,
        200,
        429,
    ]
    assert [app.client.get("/api/list").status_code for _ in range(2)] == [401, 429]
    assert app.client.post("/api/lists").status_code == 429
    assert other_shopper.send_request("GET", "/api/list").status_code == 200


def test_database_is_private_and_stores_no_token(app, shopper):
    shopper.apply_action("add", text="Candles")

    assert b"Candles" in read_database_bytes(app)
    assert shopper.token.encode() not in read_database_bytes(app)
    assert {path.stat().st_mode & 0o777 for path in app.database_path.parent.iterdir()} == {0o600}


def test_free_text_is_private_to_list(app, shopper):
    other_shopper = app.create_shopper()
    item = shopper.apply_action("add", text="Ann's pills")["undo"]["item"]
    shopper.apply_action("purchase", item)

    assert other_shopper.send_request("POST", "/api/search", {"text": "pills"}).json()["products"] == []
    assert other_shopper.post_action("add", item).status_code == 404
    assert other_shopper.apply_action("add", text="Ann's pills")["undo"]["item"] != item
    assert jobs.read_purchases(app.database_path).empty


def test_erase_deletes_only_target_list_and_events(app, shopper):
    other_shopper = app.create_shopper()
    for list_client in (shopper, other_shopper):
        list_client.apply_action("add", "Penne", key="k")

    assert shopper.send_request("DELETE", "/api/list").status_code == 204
    assert app.read_log()[["user", "item"]].values.tolist() == [[other_shopper.user_id, EAN["Penne"]]]
    assert app.create_shopper().user_id not in (shopper.user_id, other_shopper.user_id)


def populate_lists(app):
    """Create 40 lists with enough free-text edits to rebalance B-tree pages. Return their tokens by id."""
    store = app.experiment.store
    rng = random.Random(0)

    def write_lists():
        tokens = dict(store.create_list(Arm("cos")) for _ in range(40))
        for _ in range(8000):
            list_id = rng.choice(list(tokens))
            item = f"text:{rng.randrange(150)}"
            name = f"<list {list_id}>" * rng.randrange(1, 8)
            store.apply_command(list_id, Command("add", item, Product(item, name, "", name)))
            store.apply_command(list_id, Command(rng.choice(["add", "purchase", "delete"]), item))
        return tokens

    return app.client.portal.call(app.experiment.database.submit_write, write_lists)


def test_erased_text_is_purged_from_files(app):
    for list_id, token in populate_lists(app).items():
        assert f"<list {list_id}>".encode() in read_database_bytes(app)
        app.create_shopper(token).send_request("DELETE", "/api/list")
        assert f"<list {list_id}>".encode() not in read_database_bytes(app)


def test_large_database_is_vacuumed_when_idle(app, monkeypatch):
    monkeypatch.setattr(database, "_MAX_IMMEDIATE_VACUUM_PAGES", 0)
    for token in list(populate_lists(app).values())[1:]:
        app.create_shopper(token).send_request("DELETE", "/api/list")
    app.client.portal.call(app.experiment.database.run_maintenance)
    original_size = app.database_path.stat().st_size

    monkeypatch.setattr(database, "_VACUUM_IDLE_SECONDS", 0)
    monkeypatch.setattr(database, "_MAINTENANCE_INTERVAL_SECONDS", 0)
    app.client.portal.call(app.experiment.database.run_maintenance)

    assert len(read_database_bytes(app)) < original_size / 10
    assert set(re.findall(rb"<list \d+>", read_database_bytes(app))) == {b"<list 1>"}
