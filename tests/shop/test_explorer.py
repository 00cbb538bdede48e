"""The Jupyter widget, driven by the events that its front end sends."""

import pytest

import basketlab as bl
from basketlab.explorer import Explorer

LONG_NAME = "Crème fraîche d'Isigny, thick and slowly matured, from cows that graze by the sea in Normandy"


@pytest.fixture
def explorer(sales):
    named_sales = sales.assign(name=sales["item"].replace("sauce", LONG_NAME))
    return Explorer([bl.model("cos").fit(bl.read(named_sales))])


def test_search_ignores_accents_reports_truncation_and_submits_on_enter(explorer):
    explorer.search.value = "other"
    assert "30 of 40" in explorer.match_count.value

    explorer.search.value = "CREME"
    explorer.search._handle_custom_msg({"event": "submit"}, [])

    assert explorer.cart_items == ["sauce"] and explorer.match_count.value == ""
    assert "by the sea in Normandy in the cart" in explorer.lists.value


@pytest.mark.parametrize(
    ("view", "search", "expected"),
    [
        ("Buy again", "", "bought every 7 days"),
        ("Together and instead", "pasta", "by the sea in Normandy (sauce)"),
        ("Together and instead", "cola", "<b>diet cola</b>"),
        ("Audience", "milk", "in 5 of the last 5 baskets"),
        ("Audience", "caviar", "Select a product"),
    ],
)
def test_each_view_renders_its_list(explorer, view, search, expected):
    explorer.customer.value = "c01"
    explorer.view.value = view
    explorer.search.value = search

    assert expected in explorer.lists.value


def test_audience_uses_given_period(explorer):
    monthly = Explorer(explorer.models, within=30)
    monthly.view.value = "Audience"
    monthly.search.value = "milk"

    chance = explorer.models[0].audience(monthly.matches.value, 1, within=30)["chance"][0]
    assert "within 30 days" in monthly.lists.value and f"{chance:.1%}" in monthly.lists.value
