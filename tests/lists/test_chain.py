"""The closed forms and the snapshot fit, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.linalg import expm
from scipy.optimize import minimize

from basketlab import lists
from basketlab.lists import chain
from basketlab.lists.simulation import START

RATE_CASES = [
    (0.2, 0.1, 0.01, 0.005),
    (0.2, 0.1, 0, 0),
    (0.1, 0, 0.1, 0.2),
    (0, 0, 0.3, 0),
    (0, 0, 0, 0),
    (9, 7, 0.01, 3),
]


def build_generator(rates):
    q01, q10, q02, q12 = rates
    return np.array([[-q01 - q02, q01, q02], [q10, -q10 - q12, q12], [0, 0, 0]], float)


@pytest.mark.parametrize("rates", RATE_CASES)
def test_closed_forms_match_matrix_exponential(rates):
    batch = np.array([rates], float)
    days = np.array([12.0])
    gradient = [
        (expm(12 * build_generator(rates + h)) - expm(12 * build_generator(rates - h)))[0, 2] / 2e-6
        for h in np.eye(4) * 1e-6
    ]
    purchases = rates[0] * quad(lambda t: expm(t * build_generator(rates))[0, 0], 0, 12)[0]

    assert chain.compute_state_probabilities(batch, days)[0, 0] == pytest.approx(
        expm(12 * build_generator(rates))[0], abs=1e-12
    )
    assert chain.compute_p_deleted_gradients(batch, days)[0, 0] == pytest.approx(gradient, abs=1e-6)
    assert chain.compute_expected_purchases(batch, days).item() == pytest.approx(purchases)


@pytest.mark.parametrize(
    ("rates", "days", "purchases"),
    [
        ((0, 0, 0.5, 0), 2, 0),
        ((1, 1, 0, 0), np.inf, np.inf),
        ((1, 0, 1, 0), np.inf, 0.5),
        ((1, 0, 1, 0.25), 2.5, 0.5),
    ],
)
def test_lifetime_handles_zero_rates(rates, days, purchases):
    assert np.ravel(chain.compute_lifetime(np.array([rates], float))).tolist() == [days, purchases]


def simulate_irregular_snapshots(users, seed=0):
    """Return a 15% sample of daily snapshots, with each trajectory's first row and at most one deletion."""
    rows = lists.simulate({"a": (0.12, 0.06, 0.03, 0.012)}, users, 4, 120, every=1, seed=seed)
    rows["subject"] = rows.groupby(["user", "item"]).ngroup()
    deletions = rows[rows["state"] == "deleted"]
    repeated_deletions = [
        deletions.assign(time=deletions["time"] + pd.Timedelta(days=n)) for n in range(1, 120)
    ]
    rows = pd.concat([rows, *repeated_deletions]).sort_values("time")
    rows = rows[rows["time"] <= START + pd.Timedelta(days=120)]
    rows = rows[~rows.duplicated("subject") | (np.random.default_rng(seed).random(len(rows)) < 0.15)]
    return rows[~(rows.duplicated(["subject", "state"]) & (rows["state"] == "deleted"))]


@pytest.mark.parametrize(("users", "seed"), [(40, 0), (3, 1), (3, 2), (2, 3)])
def test_irregular_snapshot_fit_matches_scipy_optimum(users, seed):
    rows = simulate_irregular_snapshots(users, seed)
    subjects = rows.assign(code=rows["state"].cat.codes).groupby("subject")
    pairs = pd.DataFrame(
        {
            "source": subjects["code"].shift(),
            "target": subjects["code"].shift(0),
            "gap": subjects["time"].diff().dt.days,
        }
    ).dropna()
    source, target, gap = pairs.to_numpy(int).T

    def compute_loss(log_rates):
        return -np.log(
            expm(np.arange(gap.max() + 1)[:, None, None] * build_generator(np.exp(log_rates)))[
                gap, source, target
            ]
        ).sum()

    optimum = minimize(compute_loss, np.log([0.05] * 4), bounds=[(-20, 2)] * 4)
    rates = lists.benchmark(rows, snapshots=True).rates

    assert rates["log_likelihood"][0] == pytest.approx(-optimum.fun, abs=1e-3)
    assert list(rates["rate"]) == pytest.approx(np.exp(optimum.x), rel=0.02, abs=1e-4)


def test_snapshot_fit_recovers_true_chain_without_misfit():
    result = lists.benchmark(simulate_irregular_snapshots(400), snapshots=True, days=(7, 30))
    expected = lists.true_deleted((0.12, 0.06, 0.03, 0.012), (7, 30))
    standard_error = (result.summary["high"] - result.summary["low"]) / (2 * 1.96)

    assert (abs(result.summary["p_deleted"] - expected) < 3 * standard_error).all() and (
        standard_error < 0.02
    ).all()
    assert set(result.summary["caution"]) == {""}


def test_heterogeneous_snapshots_widen_interval_and_flag_misfit():
    rows = lists.simulate({"a": (0.12, 0.06, 0.03, 0.012)}, 300, 10, spread=1.2, every=7)
    users, textbook = (
        lists.benchmark(rows, snapshots=True, intervals=method).summary for method in ("users", "textbook")
    )

    assert (users["high"] - users["low"] > 1.5 * (textbook["high"] - textbook["low"])).all()
    assert users["caution"][0] == "chain misfits"
