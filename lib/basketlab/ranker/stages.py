"""The learned parameters of one task, and the probability that they assign to each candidate."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit

from basketlab.data.arrays import Array
from basketlab.ranker.features.inputs import Features
from basketlab.ranker.training import Examples

# The terms of the logistic regression for the WITHIN task: (prior coefficient, function of the features).
# Under the prior, the odds are the customer's expected line count in the period times the item's blend.
PERIOD_TERMS = {
    "intercept": (0.0, lambda f: np.ones_like(f["blend"])),
    "blend": (1.0, lambda f: np.log(f["blend"])),
    "days": (1.0, lambda f: np.log(f["days"])),
    "lines_per_day": (0.5, lambda f: np.log(f["lines_per_day"])),
    "recent_lines_per_day": (0.5, lambda f: np.log(f["recent_lines_per_day"])),
    "long_term_share": (0.0, lambda f: np.log(f["long_term_share"])),
    "availability": (0.0, lambda f: np.log(f["availability"])),
    "shop_days": (0.0, lambda f: np.log1p(f["shop_days"])),
    "visits": (0.0, lambda f: np.log1p(f["visits"])),
    "times_bought": (0.0, lambda f: np.log1p(f["times_bought"])),
    "is_unknown_customer": (0.0, lambda f: f["visits"] == 0),
    "has_cart": (0.0, lambda f: f["cart_size"] > 0),
    "days_with_cart": (0.0, lambda f: np.log(f["days"]) * (f["cart_size"] > 0)),
}
RIDGE_PENALTY = 3.0


class Predictor(Protocol):
    """A fitted second-stage model."""

    def predict(self, features: Features) -> Array:
        """Return [query, candidate]: the term to add to the first stage's log odds, given `features`."""


class Stages(NamedTuple):
    """The first stage (the blend, and for a period a logistic regression) and its additive corrections."""

    weights: Array  # the blend weight of each of candidates.SOURCES
    coefficients: Array  # the coefficient of each of PERIOD_TERMS; empty for a single-basket task
    corrections: Predictor

    def predict_probability(self, features: Features) -> Array:
        """Return [query, candidate]: the purchase probability, given `features`."""
        log_odds = compute_log_odds(self.coefficients, features) + self.corrections.predict(features)
        # The examples have too few discontinued items to learn from, so availability is an upper bound.
        return np.minimum(expit(log_odds, dtype=float), features["availability"])


def compute_log_odds(coefficients: Array, features: Features) -> Array:
    """Return the first stage's log odds for `features`: log(blend) if `coefficients` is empty."""
    if not len(coefficients):
        return np.log(features["blend"])
    terms = (term(features) for _, term in PERIOD_TERMS.values())
    return np.sum([c * term for c, term in zip(coefficients.tolist(), terms, strict=True)], axis=0)


def fit_period_regression(examples: Examples) -> Array:
    """Return the coefficients of PERIOD_TERMS for `examples`, by Newton's method with a ridge prior."""
    prior = coefficients = np.array([coefficient for coefficient, _ in PERIOD_TERMS.values()])
    if not len(examples.label):
        return prior
    X = np.column_stack([term(examples.features) for _, term in PERIOD_TERMS.values()]).astype(float)
    for _ in range(50):
        p = expit(X @ coefficients + examples.offset)
        gradient = X.T @ (p - examples.label) + RIDGE_PENALTY * (coefficients - prior)
        hessian = (X.T * (p * (1 - p))) @ X + RIDGE_PENALTY * np.eye(len(prior))
        step = np.linalg.solve(hessian, gradient)
        # A full step overshoots far from the optimum, so the change in any row's log odds is limited to 2.
        coefficients = coefficients - step / max(np.abs(X @ step).max() / 2, 1)
        if np.abs(step).max() < 1e-3:
            break
    # The probability must be non-decreasing in `days`.
    days, days_with_cart = map(list(PERIOD_TERMS).index, ("days", "days_with_cart"))
    coefficients[days] = max(coefficients[days], 0)
    coefficients[days_with_cart] = max(coefficients[days_with_cart], -coefficients[days])
    return coefficients
