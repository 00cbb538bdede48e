"""The calibration of predicted purchase probabilities."""

import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basket_builders import parse_baskets
from basketlab.model_selection.calibration import collect_outcomes, compute_calibration


def test_outcomes_count_only_same_customer_within_horizon():
    model = bl.model("history").fit(parse_baskets("A 1 milk", "B 2 tea"))
    holdout = parse_baskets("A 4 milk", "A 4 tea", "B 5 tea", "C 3 tea")

    assert list(collect_outcomes(model, holdout, days=2, n=1)["bought"]) == [True, False]
    assert list(collect_outcomes(model, holdout, days=3, n=1)["bought"]) == [True, True]
    with pytest.raises(bl.InputError, match="cover the 4 days"):
        collect_outcomes(model, holdout, days=4)


def test_calibration_matches_hand_computed_values():
    outcomes = pd.DataFrame(
        {"customer": list("ABAB"), "chance": [0.8, 0.1, 0.3, 0.4], "bought": [1, 0, 1, 1]}
    )

    table = compute_calibration(outcomes, bin_count=2)

    np.testing.assert_allclose(table[["stated", "bought", "ratio"]], [[20, 50, 2.5], [60, 100, 1 / 0.6]])
    np.testing.assert_allclose(table["high"], [50 + 196 * np.sqrt(0.5) / 2, 100])
