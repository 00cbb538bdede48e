"""The shopper's page in a real browser, with a working connection."""

import pytest
from playwright.sync_api import expect

from app.browser_pages import create_list_client, get_button, get_checkbox, submit_text
from app.support import EAN, ServerProcess, wait_until
from basketlab.ingest.event_database import read_events

# Patches fetch, because page.route on an open page can miss the next request.
# A deferred request's promise resolves only after the page has handled the response.
DEFER_REQUESTS_SCRIPT = """(path) => {
  const originalFetch = fetch;
  window.deferredRequests = [];
  window.fetch = (url, options) => {
    if (!url.endsWith(path)) return originalFetch(url, options);
    return new Promise((resolveFetch) => deferredRequests.push(async () => {
      const body = await (await originalFetch(url, { ...options, signal: null })).json();
      resolveFetch({ ok: true, json: async () => body });
      await new Promise((resolve) => setTimeout(resolve));
    }));
  };
}"""


def defer_requests(page, path):
    """Queue the requests of `page` to `path`. Return a function that completes the oldest one."""
    page.evaluate(DEFER_REQUESTS_SCRIPT, path)

    def release_request():
        wait_until(lambda: page.evaluate("deferredRequests.length"))
        page.evaluate("deferredRequests.shift()()")

    return release_request


def test_page_actions_are_logged_in_order(open_page, server):
    page = open_page()
    user_id = create_list_client(server, page).user_id
    expect(page.get_by_text("Nothing to buy")).to_be_visible()

    page.get_by_role("combobox").fill("spag")
    page.get_by_role("option", name="Spaghetti").tap()
    expect(page.get_by_role("heading", name="Pasta")).to_be_visible()
    expect(page.get_by_text("Goes with Spaghetti")).to_be_visible()
    get_button(page, "Decline Penne").tap()
    expect(get_button(page, "Decline Penne")).to_be_hidden()
    get_button(page, "Add Tomato sauce").click()
    get_checkbox(page, "Tomato sauce").click()
    expect(get_checkbox(page, "Tomato sauce")).to_be_checked()
    get_button(page, "Delete Tomato sauce").click()
    get_button(page, "Undo").click()
    get_checkbox(page, "Tomato sauce").click()
    expect(get_checkbox(page, "Tomato sauce")).not_to_be_checked()
    get_button(page, "Delete Tomato sauce").click()
    expect(get_checkbox(page, "Tomato sauce")).to_be_hidden()

    def read_logged_states():
        log = read_events(server.database_path)
        return list(log.loc[(log["user"] == user_id) & (log["item"] == EAN["Tomato sauce"]), "state"])

    wait_until(lambda: len(read_logged_states()) >= 7)
    assert read_logged_states() == ["offered", "to_buy", "purchased", "deleted", "undo", "to_buy", "deleted"]


def test_keyboard_actions_update_live_region_and_focus(open_page):
    page = open_page()
    toast = page.locator("#toast-message[role=status]")
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.type("penn")
    expect(page.get_by_role("option", name="Add “penn”")).to_be_visible()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("option", selected=True)).to_contain_text("Penne")
    page.keyboard.press("Enter")
    expect(toast).to_have_text("Added Penne")
    submit_text(page, EAN["Spaghetti"])
    expect(get_checkbox(page, "Spaghetti")).to_be_enabled()

    for key in ("Tab", "Tab", "Space"):
        page.keyboard.press(key)

    expect(toast).to_have_text("Ticked off Penne")
    expect(get_checkbox(page, "Spaghetti")).to_be_focused()
    page.keyboard.press("Control+z")
    expect(get_checkbox(page, "Penne")).not_to_be_checked()


@pytest.mark.parametrize("device", ["keyboard", "mouse"])
def test_click_registers_when_suggestions_arrive_mid_press(open_page, device):
    page = open_page()
    expect(page.get_by_role("heading", name="Suggestions")).to_be_visible()
    release_suggestions = defer_requests(page, "list/suggestions")
    submit_text(page, EAN["Spaghetti"])
    get_checkbox(page, "Spaghetti").hover()
    get_checkbox(page, "Spaghetti").focus()
    arguments = ["Space"] if device == "keyboard" else []

    getattr(page, device).down(*arguments)
    release_suggestions()
    getattr(page, device).up(*arguments)

    expect(get_checkbox(page, "Spaghetti")).to_be_checked()


def test_late_search_response_preserves_selection_and_blurred_state(open_page):
    page = open_page()
    combobox = page.get_by_role("combobox")
    combobox.fill("pen")
    expect(page.get_by_role("option", name="Penne")).to_be_visible()
    release_search = defer_requests(page, "search")
    page.keyboard.type("n")
    page.keyboard.press("ArrowDown")
    release_search()
    page.keyboard.press("Enter")
    expect(get_checkbox(page, "Penne")).to_be_visible()

    combobox.fill("spag")
    combobox.blur()
    release_search()
    expect(page.get_by_role("listbox")).to_be_hidden()


def test_input_is_preserved_during_barcode_lookup(open_page):
    page = open_page()
    page.get_by_role("combobox").fill(EAN["Penne"])
    expect(page.get_by_role("option", name="Penne")).to_be_visible()
    release_search = defer_requests(page, "search")
    page.keyboard.press("Enter")
    page.keyboard.type("s")
    release_search()

    expect(get_checkbox(page, "Penne")).to_be_visible()
    expect(page.get_by_role("combobox")).to_have_value("s")


def test_invalid_barcode_stays_in_input_and_markup_is_escaped(open_page):
    page = open_page()
    submit_text(page, "96385075")
    expect(page.get_by_text("check digit")).to_be_visible()
    expect(page.get_by_role("combobox")).to_have_value("96385075")

    markup = "<b>bold</b><img src=x>" + "m" * 80
    submit_text(page, markup)

    expect(get_checkbox(page, markup)).to_be_enabled()
    expect(page.locator("main b, main img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_shared_list_syncs_after_reconnect_and_propagates_erasure(open_page):
    first_page = open_page()
    submit_text(first_page, "Whole milk")
    get_button(first_page, "Share").click()
    second_page = open_page(first_page.get_by_label("Link to this list").input_value())
    get_button(first_page, "Close").click()
    expect(get_checkbox(second_page, "Whole milk")).to_be_visible()

    second_page.context.set_offline(True)
    get_checkbox(second_page, "Whole milk").click()
    submit_text(second_page, "Candles")
    expect(second_page.get_by_text("No connection")).to_be_visible()
    submit_text(first_page, "Penne")
    second_page.context.set_offline(False)

    expect(get_checkbox(first_page, "Whole milk")).to_be_checked()
    expect(get_checkbox(first_page, "Candles")).to_be_visible()
    expect(get_checkbox(second_page, "Penne")).to_be_visible()

    for name in ("More", "Erase this list", "Erase for good"):
        get_button(first_page, name).click()
    expect(second_page.get_by_text("This link opens no list")).to_be_visible()


def test_product_label_includes_brand(open_page, tmp_path):
    (tmp_path / "crisps.csv").write_text("sku,name,brand,category\n1,Original,Pringles,Crisps\n")
    with ServerProcess(tmp_path, "--catalogue", tmp_path / "crisps.csv", "--learn", "pop") as server:
        open_page.base_url = server.url
        page = open_page()
        page.get_by_role("combobox").fill("pring")
        page.get_by_role("option", name="Pringles Original").tap()

        expect(page.locator("#toast-message")).to_have_text("Added Pringles Original")
        expect(get_checkbox(page, "Pringles Original")).to_be_visible()
