"""The continuous-time Markov chain of Schopfer and Keller (2014), and closed forms in its four rates.

An item is `to_buy`, `purchased` or `deleted`. The generator Q holds the transition rates, and exp(t Q) the
transition probabilities over t days. An array of rates has the shape [chain, 4], in the order of `Rates`.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from basketlab.data.arrays import Array
from basketlab.kernels.threads import jit

TO_BUY, PURCHASED, DELETED = range(3)
STATES = ("to_buy", "purchased", "deleted")
SOURCE_STATE = np.array([TO_BUY, PURCHASED, TO_BUY, PURCHASED])  # the source state of each field of `Rates`


class Rates(NamedTuple):
    """The four rates of Q in transitions per day, each named source_target. `deleted` is absorbing."""

    to_buy_purchased: float
    purchased_to_buy: float
    to_buy_deleted: float
    purchased_deleted: float


@jit
def fill_transition_row(rates: Array, state: int, days: float, probabilities: Array, jacobian: Array) -> None:
    """Fill `probabilities[3]` with row `state` of exp(`days` Q), and `jacobian[3, 4]` with its derivatives.

    This closed form is much faster than a general matrix exponential. The 2 x 2 transient block of Q, from
    `rates`, has the eigenvalues mean ± root, so its exponential is even I + odd (block - mean I), with
    even = exp(mean t) cosh(root t) and odd = exp(mean t) sinh(root t) / root.
    """
    other_state = 1 - state
    exit_rate = rates[state] + rates[2 + state]
    other_exit_rate = rates[other_state] + rates[2 + other_state]
    half_difference = (other_exit_rate - exit_rate) / 2
    discriminant = half_difference * half_difference + rates[state] * rates[other_state]
    root = math.sqrt(discriminant)
    slow_mode = math.exp((root - (exit_rate + other_exit_rate) / 2) * days)
    decay = -math.expm1(-2 * root * days)
    even = slow_mode * (1 - decay / 2)
    odd = slow_mode * decay / (2 * root) if root > 0 else slow_mode * days
    odd_slope = (days * even - odd) / (2 * discriminant) if root * days > 1e-4 else odd * days * days / 6
    p_same = even + odd * half_difference
    p_other = odd * rates[state]
    probabilities[state] = p_same
    probabilities[other_state] = p_other
    probabilities[DELETED] = max(1 - p_same - p_other, 0.0)
    for rate in range(4):  # d_x is the derivative of x with respect to this rate
        d_half_difference = -0.5 if rate % 2 == state else 0.5
        d_discriminant = 2 * half_difference * d_half_difference + (rates[1 - rate] if rate < 2 else 0.0)
        d_odd = odd_slope * d_discriminant
        partial_sum = days * (odd * d_discriminant - p_same) / 2 + d_odd * half_difference
        d_same = partial_sum + odd * d_half_difference
        d_other = d_odd * rates[state] - days * p_other / 2 + (odd if rate == state else 0.0)
        jacobian[state, rate] = d_same
        jacobian[other_state, rate] = d_other
        jacobian[DELETED, rate] = -d_same - d_other


@jit
def _fill_state_probabilities(rates: Array, days: Array, probabilities: Array, gradients: Array) -> None:
    jacobian = np.empty((3, 4))
    for row in range(len(rates)):
        for column in range(len(days)):
            fill_transition_row(rates[row], TO_BUY, days[column], probabilities[row, column], jacobian)
            if len(gradients):
                for rate in range(4):
                    gradients[row, column, rate] = jacobian[DELETED, rate]


def compute_state_probabilities(rates: Array, days: Array) -> Array:
    """Return equation 2, (1, 0, 0) exp(`days` Q), for each row of `rates`, as [chain, day, state]."""
    result = np.empty((len(rates), len(days), 3))
    _fill_state_probabilities(np.array(rates, float), np.array(days, float), result, np.empty((0, 0, 4)))
    return result


def compute_p_deleted(rates: Array, days: Array) -> Array:
    """Return the paper's score, P(deleted within `days`) under `rates`, as [chain, day]."""
    return compute_state_probabilities(rates, days)[..., DELETED].copy()


def compute_p_deleted_gradients(rates: Array, days: Array) -> Array:
    """Return the gradient of P(deleted within `days`) at `rates`, as [chain, day, rate]."""
    result = np.empty((len(rates), len(days), 4))
    _fill_state_probabilities(np.array(rates, float), np.array(days, float), np.empty_like(result), result)
    return result


def compute_p_bought(rates: Array, days: Array) -> Array:
    """Return P(bought at least once within `days`) under `rates`, as [chain, day]."""
    buy_rate, _, delete_rate, _ = rates.T[..., None]
    return buy_rate * days * exprel(-(buy_rate + delete_rate) * days)


def compute_expected_purchases(rates: Array, days: Array) -> Array:
    """Return the expected number of purchases within `days` under `rates`, as [chain, day]."""
    buy_rate, relist_rate, delete_rate, delete_bought_rate = rates.T[..., None]
    half_difference = (relist_rate + delete_bought_rate - buy_rate - delete_rate) / 2
    mean = -(buy_rate + relist_rate + delete_rate + delete_bought_rate) / 2
    root = np.sqrt(half_difference**2 + buy_rate * relist_rate)
    weight = (1 + np.divide(half_difference, root, out=np.zeros_like(root), where=root > 0)) / 2
    occupancy = weight * exprel((mean + root) * days) + (1 - weight) * exprel((mean - root) * days)
    return buy_rate * days * occupancy


def compute_lifetime(rates: Array) -> tuple[Array, Array]:
    """Return the expected days and purchases from `to_buy` to deletion under `rates`; possibly infinite."""
    buy_rate, relist_rate, delete_rate, delete_bought_rate = rates.T
    with np.errstate(divide="ignore", invalid="ignore"):
        sojourn_days = 1 / (relist_rate + delete_bought_rate)  # the mean sojourn in `purchased`
        p_relisted = np.where(delete_bought_rate > 0, relist_rate * sojourn_days, np.sign(relist_rate))
        purchases = np.where(buy_rate > 0, buy_rate / (delete_rate + buy_rate * (1 - p_relisted)), 0)
        return np.where(buy_rate > 0, purchases * (1 / buy_rate + sojourn_days), 1 / delete_rate), purchases
