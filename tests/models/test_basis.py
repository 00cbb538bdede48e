"""The `basis` column names the inputs that a model used."""

import pytest

import basketlab as bl
from basket_builders import make_toy_baskets


@pytest.mark.parametrize(
    ("spec", "expected"),
    [("rw", "history"), ("rw:personal=false", "popular"), ("bsrw", "cart"), ("fresh", "history and cart")],
)
def test_basis_matches_model_inputs(spec, expected):
    recommendations = bl.model(spec).fit(make_toy_baskets()).recommend("A", ["jam"])

    assert set(recommendations["basis"]) == {expected}
