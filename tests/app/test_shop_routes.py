"""The API routes for related products, repeat purchases and audiences."""

import pytest

from app.support import EAN, run_in_process


def test_related_returns_rule_statistics_and_substitutes(shopper):
    def get_related(kind, **fields):
        body = {"item": EAN["Spaghetti"], "kind": kind, **fields}
        return shopper.send_request("POST", "/api/related", body).json()["items"]

    (sauce,) = get_related("together")

    assert (sauce["name"], sauce["baskets"], sauce["confidence"]) == ("Tomato sauce", 3, 1)
    assert sauce["lift"] == pytest.approx(11 / 3)
    assert get_related("together", exclude=[EAN["Tomato sauce"]]) == []
    assert [row["name"] for row in get_related("instead")] == ["Penne"]


def test_customer_routes_require_operator_token(app, shopper):
    buy_again_body = {"customer": "c0", "within": 7}
    audience_body = {"item": EAN["Spaghetti"], "n": 3}

    items = app.send_operator_request("POST", "/api/buy-again", buy_again_body).json()["items"]
    customers = app.send_operator_request("POST", "/api/audience", audience_body).json()["customers"]

    assert {row["name"] for row in items} == {"Spaghetti", "Tomato sauce"}
    assert [row["customer"] for row in customers] == ["c0", "c1", "c2"]
    for path, body in (("/api/buy-again", buy_again_body), ("/api/audience", audience_body)):
        assert shopper.send_request("POST", path, body).status_code in (401, 403)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("related", {"item": "nothing", "kind": "together"}, 404),
        ("related", {"item": EAN["Penne"], "kind": "beside"}, 422),
        ("audience", {"item": EAN["Penne"], "within": 0}, 422),
        ("buy-again", {"customer": "c0", "recommender": "magic"}, 404),
    ],
)
def test_invalid_request_returns_error_message(app, path, body, status):
    response = app.send_operator_request("POST", f"/api/{path}", body)

    assert response.status_code == status and response.json()["error"]


def test_related_without_model_returns_only_substitutes(tmp_path):
    with run_in_process(tmp_path / "a.db", specs=["cos"]) as app:
        body = {"item": EAN["Penne"]}
        complements = app.send_operator_request("POST", "/api/related", body | {"kind": "together"}).json()
        substitutes = app.send_operator_request("POST", "/api/related", body | {"kind": "instead"}).json()

    assert complements["items"] == []
    assert [row["name"] for row in substitutes["items"]] == ["Spaghetti"]
