"""Playwright helpers for the shopper's page, in the system's Chromium with a mobile viewport."""

from playwright.sync_api import expect

from app.support import ListClient, wait_until

TIMEOUT_MS = 60_000
VIEWPORT = {"width": 360, "height": 740}

expect.set_options(timeout=TIMEOUT_MS)

# Faults are injected by patching fetch, because page.route on an open page can miss the next request.
# sessionStorage's `fault` is an HTTP status, "down" (drop the request) or "lost" (drop the response).
_FAULT_INJECTION_SCRIPT = """{
  const originalFetch = fetch;
  window.fetch = async (url, options) => {
    const fault = sessionStorage.getItem("fault");
    if (!fault) return originalFetch(url, options);
    if (Number(fault)) return new Response("<h1>Error</h1>", { status: Number(fault) });
    if (fault === "lost") await originalFetch(url, options);
    throw new TypeError("Failed to fetch");
  };
}"""


class PageFactory:
    """Opens each page in a new browser context, and records the pages' errors and request URLs."""

    def __init__(self, browser, base_url):
        self.browser = browser
        self.base_url = base_url
        self.errors = []
        self.request_urls = []
        self.contexts = []

    def __call__(self, url=None, fault=None, **options):
        context = self.browser.new_context(viewport=VIEWPORT, is_mobile=True, has_touch=True, **options)
        self.contexts.append(context)
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        fault_script = f"sessionStorage.setItem('fault', '{fault}')" if fault else ""
        page.add_init_script(_FAULT_INJECTION_SCRIPT + fault_script)
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("request", lambda request: self.request_urls.append(request.url.partition("#")[0]))
        page.goto(url or self.base_url)
        if not fault:
            expect(get_button(page, "Share")).to_be_enabled()
        return page


def get_checkbox(page, name):
    return page.get_by_role("checkbox", name=name, exact=True)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def submit_text(page, text):
    page.get_by_role("combobox").fill(text)
    page.keyboard.press("Enter")


def create_list_client(server, page):
    """Return an API client for the list that `page` displays."""
    return ListClient(server.create_client(), page.url.partition("#")[2])


def set_fault(page, fault):
    page.evaluate("(fault) => sessionStorage.setItem('fault', fault)", fault)


def go_offline(page):
    """Wait until the service worker is active, then disconnect `page`."""
    wait_until(lambda: page.evaluate("navigator.serviceWorker.controller?.state") == "activated", 60)
    page.context.set_offline(True)


def go_online(page):
    """Reconnect `page`, and wait until no list has pending changes."""
    set_fault(page, "")
    page.context.set_offline(False)
    page.evaluate("dispatchEvent(new Event('online'))")
    wait_until(lambda: not page.evaluate("Object.keys(localStorage).some((key) => /^unsent/.test(key))"))
