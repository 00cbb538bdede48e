import pandas as pd
import pytest

import basketlab as bl
from app.browser_pages import PageFactory
from app.support import CATALOGUE_PATH, EAN, ServerProcess, run_in_process


@pytest.fixture(scope="session")
def sales():
    """Spaghetti co-occurs with tomato sauce, and corn flakes with milk, the best seller. Gum is unsold."""
    baskets = 3 * [["Spaghetti", "Tomato sauce"]] + 4 * [["Corn flakes", "Whole milk"]]
    baskets += [["Whole milk", "Porridge oats"], ["Penne", "Green pesto"], ["Paper tissues"], ["Buttermilk"]]
    rows = [(f"c{index}", EAN[name], "2023-11-01") for index, names in enumerate(baskets) for name in names]
    return pd.DataFrame(rows, columns=["customer", "item", "time"])


@pytest.fixture(scope="session")
def model_paths(sales, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    paths = {spec: directory / f"{spec}.model" for spec in ("cos", "pop", "user")}
    for spec, path in paths.items():
        bl.model(spec).fit(bl.read(sales)).save(path)
    return paths


@pytest.fixture
def app(tmp_path, model_paths):
    with run_in_process(tmp_path / "lists.db", models=[model_paths["cos"]]) as app:
        yield app


@pytest.fixture
def shopper(app):
    return app.create_shopper()


@pytest.fixture(scope="module")
def server(tmp_path_factory, model_paths):
    options = ("--catalogue", CATALOGUE_PATH, "--model", model_paths["cos"])
    with ServerProcess(tmp_path_factory.mktemp("server"), *options) as server:
        yield server


@pytest.fixture
def open_page(browser, server):
    """Yield a page factory. Teardown asserts no page errors, cross-origin requests or tokens in URLs."""
    page_factory = PageFactory(browser, server.url)
    yield page_factory
    tokens = [server.operator_token, *(c.pages[0].url.partition("#")[2] for c in page_factory.contexts)]
    for context in page_factory.contexts:
        context.close()
    assert not page_factory.errors
    for url in page_factory.request_urls:
        assert url.startswith(page_factory.base_url)
        assert not any(token and token in url for token in tokens)
