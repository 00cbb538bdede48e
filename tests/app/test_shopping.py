import pytest

from app.support import EAN, SECONDS_PER_DAY
from basketlab import lists
from basketlab.app import store


def test_state_changes_are_logged_with_time_list_and_item(app, shopper):
    for action in ("add", "purchase", "put_back", "delete"):
        shopper.apply_action(action, "Penne")
        app.clock.now += SECONDS_PER_DAY

    log = app.read_log()

    assert list(log["state"]) == ["to_buy", "purchased", "to_buy", "deleted"]
    assert list(log["time"].dt.day) == [14, 15, 16, 17]
    keys = set(zip(log["user"], log["item"], log["recommender"], strict=True))
    assert keys == {("list-1", EAN["Penne"], "")}
    assert shopper.get_states() == {}


def test_items_are_sorted_by_category_with_free_text_last(shopper):
    shopper.apply_action("add", text="Candles")
    for name in ("Spaghetti", "Whole milk", "Penne"):
        response = shopper.apply_action("add", name)

    assert [item["name"] for item in response["items"]] == ["Whole milk", "Penne", "Spaghetti", "Candles"]


def test_text_resolves_to_product_or_free_text(shopper):
    for text in ("creme FRAICHE", "0 36000 29145 2", "  Birthday   candles ", "birthday candles"):
        shopper.apply_action("add", text=text)

    assert list(shopper.get_states()) == ["Crème fraîche", "Paper tissues", "Birthday candles"]


def test_suggestions_include_complement_and_alternative_with_reasons(shopper):
    shopper.apply_action("add", "Spaghetti")

    suggestions = shopper.get_suggestions()

    assert next(iter(suggestions)) == "Tomato sauce"
    assert suggestions["Tomato sauce"]["kind"] == "complement"
    assert suggestions["Tomato sauce"]["reason"] == "Goes with Spaghetti"
    assert suggestions["Penne"]["kind"] == "alternative"
    assert suggestions["Penne"]["reason"] == "An alternative to Spaghetti"


def test_best_sellers_replace_zero_score_items(shopper):
    shopper.apply_action("add", "Paper tissues")

    suggestions = shopper.get_suggestions()

    assert (next(iter(suggestions)), suggestions["Whole milk"]["reason"]) == ("Whole milk", "A best seller")


def test_purchased_items_are_in_cart(shopper):
    assert next(iter(shopper.get_suggestions())) == "Whole milk"

    shopper.buy_items("Penne")

    assert next(iter(shopper.get_suggestions())) == "Green pesto"


def test_offer_is_logged_once_and_entry_keeps_recommender(app, shopper):
    shopper.get_suggestions()
    shopper.get_suggestions()
    for action in ("accept", "purchase", "add", "delete", "add"):
        shopper.apply_action(action, "Whole milk")

    log = app.read_log("Whole milk")

    assert list(log["state"]) == ["offered", "to_buy", "purchased", "to_buy", "deleted", "to_buy"]
    assert list(log["recommender"]) == 5 * ["cos"] + [""]


@pytest.mark.parametrize("actions", [["decline"], ["accept", "delete"]])
def test_rejected_item_has_30_day_cooldown(app, shopper, actions):
    assert "Whole milk" in shopper.get_suggestions()
    for action in actions:
        shopper.apply_action(action, "Whole milk")

    app.clock.now += 29 * SECONDS_PER_DAY
    assert "Whole milk" not in shopper.get_suggestions()
    app.clock.now += 2 * SECONDS_PER_DAY
    assert "Whole milk" in shopper.get_suggestions()


def test_undone_rejection_is_not_counted(app, shopper):
    shopper.get_suggestions()
    shopper.apply_action("undo", **shopper.apply_action("decline", "Whole milk")["undo"])
    assert "Whole milk" in shopper.get_suggestions()
    shopper.apply_action("accept", "Whole milk")
    app.clock.now += SECONDS_PER_DAY
    delete_response = shopper.apply_action("delete", "Whole milk")
    shopper.get_suggestions()
    shopper.apply_action("undo", **delete_response["undo"])

    benchmark = lists.benchmark(app.database_path, days=1)

    assert shopper.get_states() == {"Whole milk": "to_buy"}
    assert benchmark.rates["moves"].sum() == 0
    assert benchmark.summary[["trajectories", "km_deleted"]].values.tolist() == [[1, 0]]
    assert (benchmark.offers["offers"] * benchmark.offers["acceptance"]).item() == pytest.approx(1)


def test_undo_rejects_stale_revision(shopper):
    add_undo = shopper.apply_action("add", "Penne")["undo"]
    purchase_undo = shopper.apply_action("purchase", "Penne")["undo"]

    statuses = [
        shopper.post_action("undo", **undo).status_code for undo in (add_undo, purchase_undo, purchase_undo)
    ]

    assert statuses == [409, 200, 409]
    assert shopper.get_states() == {"Penne": "to_buy"}


def test_undo_of_add_removes_item(shopper):
    shopper.apply_action("undo", **shopper.apply_action("add", text="Candles")["undo"])

    assert shopper.get_states() == {}


def test_retry_is_idempotent_after_concurrent_action(app, shopper):
    shopper.apply_action("add", "Penne")
    first_response = shopper.apply_action("purchase", "Penne", key="k")
    app.create_shopper(shopper.token).apply_action("put_back", "Penne")

    retry_response = shopper.apply_action("purchase", "Penne", key="k")

    assert retry_response["undo"] == first_response["undo"]
    assert list(app.read_log()["state"]) == ["to_buy", "purchased", "to_buy"]
    assert shopper.post_action("delete", "Penne", key="k").status_code == 409


def test_duplicate_action_is_logged_once(app, shopper):
    shopper.apply_action("add", "Penne")

    undos = [shopper.apply_action("purchase", "Penne")["undo"] for _ in range(2)]

    assert undos[0] and not undos[1]
    assert len(app.read_log()) == 2


def test_declined_offer_can_be_accepted(shopper):
    shopper.get_suggestions()
    shopper.apply_action("decline", "Whole milk")
    shopper.apply_action("accept", "Whole milk")

    assert shopper.get_states() == {"Whole milk": "to_buy"}


@pytest.mark.parametrize(
    ("body", "status", "expected_message"),
    [
        ({"action": "add", "text": "4000000000014"}, 422, "check digit"),
        ({"action": "add", "text": "4006381333931"}, 404, "not in the catalogue"),
        ({"action": "add", "item": "caviar"}, 404, "not in the catalogue"),
        ({"action": "add", "text": "  "}, 422, "text"),
        ({"action": "add", "text": "x" * 201}, 422, "200"),
        ({"action": "add"}, 422, "item"),
        ({"action": "eat", "item": "x"}, 422, "put_back"),
        ({"action": "undo", "item": "x"}, 422, "revision"),
        ({"action": "purchase", "item": EAN["Penne"]}, 409, "not on the list"),
        ({"action": "accept", "item": "caviar"}, 409, "not on the list"),
        ([], 422, "object"),
    ],
)
def test_invalid_action_returns_error_and_logs_nothing(app, shopper, body, status, expected_message):
    response = shopper.send_request("POST", "/api/list/actions", body)

    assert response.status_code == status
    assert expected_message in response.json()["error"]
    assert app.read_log().empty


def test_full_list_rejects_new_items_but_allows_state_changes(shopper, monkeypatch):
    monkeypatch.setattr(store, "MAX_LIST_ITEMS", 2)
    shopper.buy_items("Penne", "Spaghetti")

    assert shopper.post_action("add", "Whole milk").status_code == 409
    assert shopper.post_action("put_back", "Penne").status_code == 200


def test_rename_is_visible_to_all_devices(app, shopper):
    shopper.send_request("PATCH", "/api/list", {"name": " Week\n end "})

    assert app.create_shopper(shopper.token).send_request("GET", "/api/list").json()["name"] == "Week end"
    assert shopper.send_request("PATCH", "/api/list", {"name": "x" * 61}).status_code == 422


def test_recommend_ranks_cart_and_reports_unknown_ids(app):
    body = {"cart": [EAN["Spaghetti"], EAN["Corn flakes"], "caviar"], "exclude": [EAN["Whole milk"]], "n": 1}

    response = app.send_operator_request("POST", "/api/recommend", body).json()

    assert [item["name"] for item in response["items"]] == ["Tomato sauce"]
    assert response["unknown"] == ["caviar"]
    assert app.read_log().empty
