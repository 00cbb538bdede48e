"""A Jupyter widget that compares several models' recommendations, and shows related items and audiences."""

from collections.abc import Callable, Iterable
from html import escape
from itertools import zip_longest

import ipywidgets as widgets
import pandas as pd

from basketlab import progress
from basketlab.errors import InputError, require
from basketlab.models.base import Model
from basketlab.ranker.model import Ranker
from basketlab.shop.product_names import get_display_names, normalize_text
from basketlab.shop.purchase_history import find_customers_with_sales

type Columns = dict[str, list[str]]  # column title -> HTML cells

_MAX_MATCHES = 30
_MAX_CUSTOMER_OPTIONS = 1000
_CELL_STYLE = "text-align: left; vertical-align: top; padding: .3em 2em .3em 0; line-height: 1.3"
_FULL_WIDTH = {"width": "auto"}


class Explorer(widgets.VBox):
    """Shows the top `n` items of `models`, which share their training data, side by side.

    The related items and the audience are those of the selected search match. `within` is the period of
    the audience and of "buy again", in days.
    """

    def __init__(self, models: Iterable[Model], n: int = 5, within: int = 7) -> None:
        self.models = list(models)
        self.n = n
        self.within = within
        self.cart_items: list[str] = []
        baskets = self.models[0].baskets
        names = get_display_names(baskets.catalogue)
        ids = baskets.items.to_series()
        self.names = names.where(names == ids, names + " (" + ids + ")")
        self._search_text = normalize_text(self.names)
        self._view_builders: dict[str, Callable[[], Columns]] = {
            "For the cart": self._build_cart_view,
            "Buy again": self._build_buy_again_view,
            "Together and instead": self._build_related_view,
            "Audience": self._build_audience_view,
        }
        customer_ids = baskets.customers[find_customers_with_sales(baskets)[:_MAX_CUSTOMER_OPTIONS]].tolist()
        self.customer = widgets.Combobox(
            description="Customer", options=customer_ids, placeholder="anonymous"
        )
        self.search = widgets.Text(
            description="Search",
            placeholder="part of a name or id; Enter adds the selected match",
            layout=_FULL_WIDTH,
        )
        self.matches = widgets.Select(description="Matches", rows=6, layout=_FULL_WIDTH)
        self.match_count = widgets.Label()
        self.cart = widgets.SelectMultiple(description="Cart", rows=4, layout=_FULL_WIDTH)
        self.discovery = widgets.FloatSlider(description="Discovery", max=1, step=0.05)
        self.view = widgets.ToggleButtons(options=list(self._view_builders), style={"button_width": "auto"})
        self.lists = widgets.HTML()
        add_button = widgets.Button(description="Add to cart")
        add_button.on_click(self._add_selected_match)
        remove_button = widgets.Button(description="Remove selected")
        remove_button.on_click(self._remove_selected_items)
        self.search.on_msg(self._handle_search_message)
        self.search.observe(self._update_matches, "value")
        self.matches.observe(self._handle_selection, "value")
        for control in (self.customer, self.discovery, self.view):
            control.observe(self._render_lists, "value")
        super().__init__(
            [
                widgets.HBox([self.customer, self.discovery]),
                self.search,
                self.matches,
                widgets.HBox([add_button, self.match_count]),
                self.cart,
                remove_button,
                self.view,
                self.lists,
            ]
        )
        self._update_matches()
        self.set_cart([])

    def set_cart(self, items: list[str | None]) -> None:
        """Replace the cart with the distinct ids in `items`, and refresh the lists."""
        self.cart_items = [item for item in dict.fromkeys(items) if item is not None]
        self.cart.options = [(self.names[item], item) for item in self.cart_items]
        self._render_lists()

    def _add_selected_match(self, _: object = None) -> None:
        self.set_cart([*self.cart_items, self.matches.value])

    def _remove_selected_items(self, _: object = None) -> None:
        self.set_cart([item for item in self.cart_items if item not in self.cart.value])

    def _handle_search_message(self, _: object, message: dict[str, str], buffers: object) -> None:
        """Handle the "submit" event that Enter sends. `Text.on_submit` is deprecated."""
        if message.get("event") == "submit" and self.search.value.strip():
            self._add_selected_match()

    def _handle_selection(self, _: object) -> None:
        if self._view_builders[self.view.value] in (self._build_related_view, self._build_audience_view):
            self._render_lists()

    def _update_matches(self, _: object = None) -> None:
        matches = self._search_text
        for term in normalize_text(pd.Series([self.search.value]))[0].split():
            matches = matches[matches.str.contains(term, regex=False)]
        items = matches.str.len().nsmallest(_MAX_MATCHES).index  # a shorter name is a closer match
        self.matches.options = [(self.names[item], item) for item in items]
        self.matches.index = 0 if len(matches) else None
        status = "" if len(matches) else "No match."
        if len(matches) > _MAX_MATCHES:
            status = f"Showing {_MAX_MATCHES} of {len(matches):,} matches. Type more to narrow them."
        self.match_count.value = status

    def _render_lists(self, _: object = None) -> None:
        is_unknown = self._customer_id and self._customer_id not in self.models[0].baskets.customers
        notice = "<p>This customer is unknown, so the suggestions are not personal.</p>" if is_unknown else ""
        try:
            with progress.suppress_output():
                self.lists.value = notice + _render_table(self._view_builders[self.view.value]())
        except InputError as error:
            self.lists.value = f"<p>{escape(str(error))}</p>"

    @property
    def _customer_id(self) -> str | None:
        return str(self.customer.value).strip() or None

    def _get_selected_item(self) -> str:
        require(self.matches.value is not None, "Select a product among the matches.")
        return str(self.matches.value)

    def _build_cart_view(self, **options: object) -> Columns:
        columns = {}
        for model in self.models:
            if isinstance(model, Ranker):
                model = model.tilted(self.discovery.value, model.margin)
            table = model.recommend(self._customer_id, self.cart_items, self.n, explain=True, **options)
            columns[model.spec] = _render_cells(self.names[table["item"]], table["reason"])
        return columns

    def _build_buy_again_view(self) -> Columns:
        require(self._customer_id, "Choose a customer.")
        return self._build_cart_view(
            again_only=True, within=self.within if self.models[0].baskets.dated else None
        )

    def _build_related_view(self) -> Columns:
        item = self._get_selected_item()
        complements = self.models[0].related("together", [item], self.n)
        substitutes = self.models[0].related("instead", [item], self.n)
        counts = [
            f"in {row.baskets:,} of its baskets; lift {row.lift:.1f}" for row in complements.itertuples()
        ]
        switches = [f"switches to it: {count:,}" if count else "" for count in substitutes["switches"]]
        return {
            f"Bought with {self.names[item]}": _render_cells(self.names[complements["related"]], counts),
            "Instead of it": _render_cells(self.names[substitutes["related"]], switches),
        }

    def _build_audience_view(self) -> Columns:
        item = self._get_selected_item()
        audience = self.models[0].audience(item, self.n, within=self.within, explain=True)
        labels = [f"{row.customer}: {row.chance:.1%}" for row in audience.itertuples()]
        return {
            f"Likely to buy {self.names[item]} within {self.within} days": _render_cells(
                labels, audience["reason"]
            )
        }

    def __repr__(self) -> str:
        return "Run this cell in JupyterLab to use the explorer."


def _render_cells(labels: Iterable[str], details: Iterable[str]) -> list[str]:
    pairs = zip(labels, details, strict=True)
    return [f"<b>{escape(label)}</b><br><small>{escape(detail)}</small>" for label, detail in pairs]


def _render_table(columns: Columns) -> str:
    """Return `columns` as an HTML table. `DataFrame.to_html` would truncate long cells."""
    header = "".join(f'<th style="{_CELL_STYLE}">{escape(title)}</th>' for title in columns)
    rows = zip_longest(*(cells or ["None."] for cells in columns.values()), fillvalue="")
    body = "".join(
        "<tr>" + "".join(f'<td style="{_CELL_STYLE}">{cell}</td>' for cell in row) + "</tr>" for row in rows
    )
    return f"<table><tr>{header}</tr>{body}</table>"
