"""Builders and Hypothesis strategies for small Baskets objects."""

import pandas as pd
from hypothesis import strategies as st

import basketlab as bl


def parse_baskets(*baskets):
    """Return `baskets` parsed from strings such as "A 3 bread milk*2": customer, day of January, items."""
    rows = []
    for basket in baskets:
        customer, day, *items = basket.split()
        for item, _, units in (item.partition("*") for item in items):
            rows.append((customer, f"2024-01-{int(day):02}", item, int(units or 1)))
    return bl.read(pd.DataFrame(rows, columns=["customer", "time", "item", "quantity"]), duplicates="keep")


def make_toy_baskets():
    """Return the three baskets of the hand-computed cases."""
    return parse_baskets("A 1 bread butter", "B 1 bread jam", "C 1 bread butter jam tea")


def get_scores(model, **query):
    """Return {item: score} of the recommendations of `model` for `query`."""
    return model.recommend(n=1000, **query).set_index("item")["score"].to_dict()


_units_by_item = st.dictionaries(st.sampled_from("abcdefghi"), st.integers(1, 9), min_size=1)
_basket_texts = st.builds(
    lambda customer, day, lines: (
        f"{customer} {day} " + " ".join(f"{item}*{units}" for item, units in lines.items())
    ),
    st.sampled_from("ABCDEF"),
    st.integers(1, 9),
    _units_by_item,
)
random_baskets = st.lists(_basket_texts, min_size=2, max_size=14).map(lambda texts: parse_baskets(*texts))


def list_basket_contents(baskets):
    """Return each of `baskets` as {item: units}."""
    frame = baskets.to_frame().assign(basket_index=baskets.line_basket)
    return [
        dict(zip(lines["item"], lines["quantity"], strict=True)) for _, lines in frame.groupby("basket_index")
    ]
