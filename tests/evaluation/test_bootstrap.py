"""Cluster-bootstrap intervals, and `contrast`."""

import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basketlab.evaluation.bootstrap import Bootstrap


def test_bootstrap_has_nominal_coverage_and_familywise_error_rate():
    rng = np.random.default_rng(0)
    shopper = np.repeat(np.arange(60), 5)
    is_covered = []
    has_false_positive = []
    for seed in range(150):
        hit_probabilities = rng.beta(1, 3, (6, 60))[:, shopper]  # six models, each with mean 0.25
        per_basket = {
            str(index): pd.DataFrame({"bhr_rnd": rng.random(300) < probabilities}, dtype=float)
            for index, probabilities in enumerate(hit_probabilities)
        }
        bootstrap = Bootstrap(per_basket, shopper, "bhr_rnd", seed)
        is_covered += bootstrap.compute_intervals().eval("low < 0.25 < high").tolist()
        has_false_positive.append((bootstrap.compute_leads("0")["p_adjusted"] < 0.05).any())

    assert 0.92 < np.mean(is_covered) < 0.97
    assert 0.01 < np.mean(has_false_positive) < 0.11


def test_contrast_rejects_duplicate_specs(sample_baskets):
    with pytest.raises(bl.InputError, match="pop is there twice"):
        bl.contrast(["pop", "cos", bl.model("pop")], *bl.split.calendar(sample_baskets))


def test_contrast_reports_lead_of_first_model(sample_baskets):
    ease, pop = bl.contrast(["ease", "pop"], *bl.split.calendar(sample_baskets)).to_dict("records")

    assert 0 < pop["low"] < pop["lead"] == pytest.approx(ease["whr_loo"] - pop["whr_loo"])
