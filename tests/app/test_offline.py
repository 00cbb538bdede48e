"""The shopper's page when offline, or when the server fails or has another database."""

import pytest
from playwright.sync_api import expect

from app.browser_pages import (
    create_list_client,
    get_button,
    get_checkbox,
    go_offline,
    go_online,
    set_fault,
    submit_text,
)
from app.support import CATALOGUE_PATH, EAN, ListClient, ServerProcess
from basketlab.ingest.event_database import read_events

UNKNOWN_BARCODE = "4006381333931"


@pytest.fixture
def page_and_client(open_page, server):
    """Return a page and an API client for one list, with Penne to buy and Spaghetti purchased."""
    api_client = ListClient(server.create_client())
    api_client.apply_action("add", "Penne")
    api_client.buy_items("Spaghetti")
    page = open_page(f"{server.url}/#{api_client.token}")
    expect(page.get_by_role("heading", name="Suggestions")).to_be_visible()
    return page, api_client


def read_item_events(server, list_client, name):
    events = read_events(server.database_path)
    return events[(events["user"] == list_client.user_id) & (events["item"] == EAN[name])]


def switch_list(page, text):
    get_button(page, "More").click()
    page.get_by_role("link", name=text).click()


def test_offline_changes_survive_reload_and_sync(page_and_client):
    page, api_client = page_and_client
    go_offline(page)
    page.reload()
    get_checkbox(page, "Penne").click()
    for text in ("Candles", "Matches", "whole milk"):
        submit_text(page, text)
    get_checkbox(page, "Candles").click()
    get_button(page, "Delete Matches").click()
    get_checkbox(page, "whole milk").click()
    page.reload()
    expect(get_checkbox(page, "Candles")).to_be_checked()
    expect(page.locator("#status")).to_have_text("No connection. 7 changes to send.")

    go_online(page)

    assert api_client.get_states() == dict.fromkeys(
        ["Whole milk", "Penne", "Spaghetti", "Candles"], "purchased"
    )
    expect(page.get_by_role("checkbox")).to_have_count(4)
    expect(page.locator("#notices")).to_be_hidden()


def test_page_is_installable(open_page):
    page = open_page()
    session = page.context.new_cdp_session(page)

    errors = session.send("Page.getInstallabilityErrors")["installabilityErrors"]

    assert session.send("Page.getAppManifest")["url"].endswith("manifest.webmanifest")
    assert {error["errorId"] for error in errors} <= {"in-incognito"}


@pytest.mark.parametrize(
    ("fault", "expected_text"),
    [("down", "No connection"), ("503", "server has a problem"), ("404", "server has a problem")],
)
def test_api_failure_shows_status_without_layout_shift_or_data_loss(page_and_client, fault, expected_text):
    page, api_client = page_and_client
    expected_bounds = get_checkbox(page, "Penne").bounding_box()
    set_fault(page, fault)
    page.reload()

    expect(page.locator("#status")).to_contain_text(expected_text)
    expect(page.get_by_text("Nothing to buy")).to_be_hidden()
    assert get_checkbox(page, "Penne").bounding_box() == expected_bounds
    get_checkbox(page, "Penne").click()
    expect(page.locator("#status")).to_contain_text("1 change to send")
    go_online(page)
    assert api_client.get_states()["Penne"] == "purchased"


def test_failed_first_load_shows_error_and_retries(open_page, page_and_client):
    new_page = open_page(fault="503")
    shared_page = open_page(page_and_client[0].url, fault="down")

    expect(new_page.get_by_text("Trying again")).to_be_visible()
    expect(shared_page.get_by_text("has not reached this device")).to_be_visible()
    expect(shared_page.get_by_text("Nothing to buy")).to_be_hidden()
    for page in (new_page, shared_page):
        go_online(page)
    expect(new_page.get_by_text("Nothing to buy")).to_be_visible()
    expect(get_checkbox(shared_page, "Penne")).to_be_visible()


def test_inactive_list_syncs_offline_changes(page_and_client):
    page, api_client = page_and_client
    get_button(page, "More").click()
    get_button(page, "New list").click()
    expect(page.get_by_text("Nothing to buy")).to_be_visible()
    go_offline(page)
    switch_list(page, "Penne")
    get_checkbox(page, "Penne").click()
    switch_list(page, "Empty")
    expect(page.get_by_text("Nothing to buy")).to_be_visible()

    go_online(page)

    assert api_client.get_states()["Penne"] == "purchased"


def test_unknown_offline_barcode_becomes_free_text(page_and_client):
    page, api_client = page_and_client
    go_offline(page)
    submit_text(page, UNKNOWN_BARCODE)
    expect(page.locator("#toast-message")).to_contain_text("looked up later")
    get_checkbox(page, UNKNOWN_BARCODE).click()

    go_online(page)

    expect(page.locator("#notices")).to_contain_text("not in the catalogue")
    assert api_client.get_states()[f"Unknown barcode {UNKNOWN_BARCODE}"] == "purchased"


@pytest.mark.parametrize("fault", ["down", "lost"])
def test_undo_survives_intermittent_network_and_reload(page_and_client, server, fault):
    page, api_client = page_and_client
    set_fault(page, fault)
    get_button(page, "Delete Penne").click()
    get_button(page, "Undo").click()
    expect(page.locator("#toast-message")).to_have_text("Undone on this device")
    page.evaluate(
        """() => {
          const originalFetch = fetch;
          window.fetch = (url, options) => {
            sessionStorage.setItem("fault", options.body?.includes('"delete"') ? "" : "down");
            return originalFetch(url, options);
          };
        }"""
    )
    expect(page.locator("#status")).to_contain_text("1 change to send")
    page.reload()

    go_online(page)

    assert list(read_item_events(server, api_client, "Penne")["state"]) == ["to_buy", "deleted", "undo"]
    expect(get_checkbox(page, "Penne")).to_be_visible()


def test_different_database_on_same_port_preserves_token_and_queue(open_page, tmp_path, model_paths):
    options = ("--catalogue", CATALOGUE_PATH, "--model", model_paths["pop"])
    with ServerProcess(tmp_path, *options) as original_server:
        open_page.base_url = original_server.url
        page = open_page()
        submit_text(page, "Penne")
        expect(page.locator("#toast-message")).to_have_text("Added Penne")
        api_client = create_list_client(original_server, page)
    with ServerProcess(tmp_path, *options, "--db", tmp_path / "other.db", "--port", original_server.port):
        get_checkbox(page, "Penne").click()
        page.goto(original_server.url)
        expect(page.locator("#status")).to_have_text("The server does not know this list. 1 change to send.")
    with original_server:
        go_online(page)

        assert api_client.get_states() == {"Penne": "purchased"}


@pytest.mark.parametrize(
    ("role", "name", "concurrent_actions", "expected_state", "expected_text"),
    [
        ("checkbox", "Spaghetti", ["delete"], "to_buy", "It is back"),
        ("button", "Spaghetti", ["put_back"], "to_buy", "stays on the list"),
        ("checkbox", "Penne", ["delete"], "purchased", "still counts"),
        ("checkbox", "Penne", ["purchase", "put_back"], "to_buy", "counts. It stays"),
    ],
)
def test_conflict_is_resolved_with_notice(
    page_and_client, role, name, concurrent_actions, expected_state, expected_text
):
    page, api_client = page_and_client
    go_offline(page)
    page.get_by_role(role, name=name).click()
    for action in concurrent_actions:
        api_client.apply_action(action, name)

    go_online(page)
    page.reload()

    assert api_client.get_states()[name] == expected_state
    expect(get_checkbox(page, name)).to_be_checked(checked=expected_state == "purchased")
    expect(page.locator("#notices")).to_contain_text(expected_text)
    get_button(page, "OK").click()
    expect(page.locator("#notices")).to_be_hidden()


def test_changes_from_same_device_do_not_conflict(page_and_client):
    page, api_client = page_and_client
    go_offline(page)
    for name in ("Spaghetti", "Spaghetti", "Spaghetti"):
        get_checkbox(page, name).click()
    get_button(page, "Delete Spaghetti").click()
    get_button(page, "Undo").click()
    get_button(page, "Delete Spaghetti").click()

    go_online(page)

    assert api_client.get_states() == {"Penne": "to_buy"}
    expect(page.locator("#notices")).to_be_hidden()


def test_offline_purchase_is_logged_with_action_time(page_and_client, server):
    page, api_client = page_and_client
    go_offline(page)
    get_checkbox(page, "Penne").click()
    page.evaluate("() => { const now = Date.now; Date.now = () => now() + 3600e3; }")  # advances one hour
    api_client.apply_action("add", "Buttermilk")

    go_online(page)

    assert (
        read_item_events(server, api_client, "Penne")["time"].max()
        < read_item_events(server, api_client, "Buttermilk")["time"].max()
    )


def test_toast_omits_success_for_duplicate_add_and_rejected_undo(page_and_client):
    page, api_client = page_and_client
    toast = page.locator("#toast-message")
    submit_text(page, "PENNE")
    expect(toast).to_have_text("Penne is already on the list")
    expect(get_button(page, "Undo")).to_be_hidden()

    get_checkbox(page, "Penne").click()
    go_online(page)
    api_client.apply_action("put_back", "Penne")
    get_button(page, "Undo").click()

    expect(page.locator("#notices")).to_contain_text("cannot be undone: Penne has changed")
    expect(toast).to_have_text("")


def test_list_name_appears_in_title_ordered_menu_and_erase_dialog(page_and_client):
    page, api_client = page_and_client
    get_button(page, "More").click()
    page.get_by_label("Name of this list").fill("<Cabin>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("<Cabin>")
    get_button(page, "More").click()
    get_button(page, "New list").click()
    expect(page.get_by_text("Nothing to buy")).to_be_visible()

    for name in ("Shopping list", "<Cabin>"):
        switch_list(page, name)
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        get_button(page, "More").click()
        expect(page.locator("#stored-lists bdi")).to_have_text(["<Cabin>", "Shopping list"])
        page.keyboard.press("Escape")
    for name in ("More", "Erase this list"):
        get_button(page, name).click()

    expect(page.get_by_role("dialog")).to_contain_text("Erase “<Cabin>”? 2 items: Penne, Spaghetti")
    go_online(page)
    assert api_client.send_request("GET", "/api/list").json()["name"] == "<Cabin>"
