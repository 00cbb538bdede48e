"""Conflict resolution for actions that are based on a stale revision of the list."""

import pytest

from app.support import SECONDS_PER_DAY
from basketlab import lists

MILK = "Whole milk"


@pytest.mark.parametrize(
    ("setup_actions", "concurrent_actions", "stale_action", "conflict", "state", "expected_events"),
    [
        ("purchase", "delete", "put_back", "restored", "to_buy", "undo to_buy"),
        ("purchase", "put_back", "delete", "kept", "to_buy", ""),
        ("purchase", "undo", "delete", "kept", "to_buy", ""),
        ("", "delete add", "delete", "kept", "to_buy", ""),
        ("", "purchase put_back", "delete", "kept", "to_buy", ""),
        ("", "delete", "purchase", "restored", "purchased", "undo purchased"),
        ("", "undo", "purchase", "restored", "purchased", "to_buy purchased"),
        ("", "purchase put_back", "purchase", "needed_again", "to_buy", "purchased to_buy"),
        ("", "purchase undo", "purchase", None, "purchased", "purchased"),
        ("", "purchase delete", "purchase", None, None, ""),
        ("", "purchase", "delete", None, None, "deleted"),
        ("", "undo", "delete", None, None, ""),
        ("", "", "delete", None, None, "deleted"),
    ],
)
def test_conflict_keeps_requested_item_and_logs_purchase(
    app, shopper, setup_actions, concurrent_actions, stale_action, conflict, state, expected_events
):
    shopper.get_suggestions()
    for action in ["accept", *setup_actions.split()]:
        response = shopper.apply_action(action, MILK)
    base_revision = response["revision"]
    for action in concurrent_actions.split():
        if action == "undo":
            response = shopper.apply_action("undo", **response["undo"])
        else:
            response = shopper.apply_action(action, MILK)
    event_count = len(app.read_log())

    first_response, retry_response = (
        shopper.apply_action(stale_action, MILK, seen=base_revision, key="late") for _ in range(2)
    )

    assert first_response["conflict"] == retry_response["conflict"] == conflict
    assert shopper.get_states().get(MILK) == state
    assert list(app.read_log()["state"][event_count:]) == expected_events.split()


def test_stale_purchase_of_deleted_item_keeps_recommender(app, shopper):
    shopper.get_suggestions()
    base_revision = shopper.apply_action("accept", MILK)["revision"]
    app.clock.now += SECONDS_PER_DAY
    shopper.apply_action("delete", MILK)

    shopper.apply_action("purchase", MILK, seen=base_revision, age=SECONDS_PER_DAY / 2)

    rates = lists.benchmark(app.database_path).rates.query("moves > 0")
    assert rates[["recommender", "move"]].values.tolist() == [["cos", lists.Rates._fields[0]]]


def test_stale_purchase_restores_undone_free_text(shopper):
    add_response = shopper.apply_action("add", text="Candles")
    shopper.apply_action("undo", **add_response["undo"])

    shopper.apply_action("purchase", add_response["item"], text="Candles", seen=add_response["revision"])

    assert shopper.get_states() == {"Candles": "purchased"}


def test_undo_by_key_is_idempotent_and_ignores_no_op(shopper):
    for key in ("first", "again"):
        shopper.apply_action("add", text="Candles", key=key)

    assert shopper.apply_action("undo", undoes="again")["changed"] is None
    assert shopper.get_states() == {"Candles": "to_buy"}
    for _ in range(2):
        assert shopper.apply_action("undo", undoes="first", key="undo")["changed"]
    assert shopper.get_states() == {}
