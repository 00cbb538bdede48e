"""Confidence intervals and verdicts: calibration in large samples, and width in small ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import CensoredData, ecdf

from basketlab import lists

POPULAR_RATES = lists.EXAMPLE_RATES["popular"]


@pytest.mark.parametrize(("spread", "paired"), [(0, False), (1, False), (1, True)])
def test_coverage_and_false_positive_rate_are_nominal(spread, paired):
    table = lists.coverage(runs=2000, spread=spread, paired=paired).set_index("intervals")
    users = table.loc["users"]

    assert users["counted"].between(0.93, 0.97).all()
    assert users["called_different"].between(0.03, 0.07).all()
    if spread:
        assert table.loc["textbook", "counted"].max() < 0.93
    else:
        assert users["chain"].between(0.93, 0.97).all()


def test_jackknife_variance_matches_leave_one_user_out_refits(to_time):
    rows = lists.simulate({"a": POPULAR_RATES}, users=6, items=10, spread=1)
    estimates = lists.benchmark(rows, end=to_time(180), days=20).estimates
    refits = [
        lists.benchmark(rows[rows["user"] != user], end=to_time(180), days=20).summary
        for user in rows["user"].unique()
    ]

    for estimate, column in ((estimates.chain_deleted, "p_deleted"), (estimates.km_deleted, "km_deleted")):
        assert estimate.jackknife_variance.item() == pytest.approx(5 * pd.concat(refits)[column].var(ddof=0))


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
def test_kaplan_meier_and_textbook_interval_match_scipy(to_time):
    result = lists.benchmark(
        lists.simulate({"a": POPULAR_RATES}, 50), end=to_time(180), days=30, intervals="textbook"
    )
    trajectories = result.estimates.trajectories
    curve = ecdf(CensoredData.right_censored(trajectories.days, ~trajectories.is_deleted)).sf
    band = curve.confidence_interval(method="log-log")

    expected = [1 - function.evaluate(30) for function in (curve, band.high, band.low)]
    assert result.summary.loc[0, ["km_deleted", "km_low", "km_high"]].tolist() == pytest.approx(expected)


def test_purchase_estimates_adjust_for_censoring(make_log, to_time):
    rows = make_log("0 to_buy", "4 purchased", "5 to_buy", "6 purchased", "0 to_buy a tea", "1 deleted a tea")
    rows = pd.concat([rows, make_log("0 to_buy a jam", "8 to_buy a late")])
    row = lists.benchmark(rows, end=to_time(10), days=7).summary.iloc[0]

    # Survival after day 1 is 3/4. Of the two items at risk on day 4, one is bought on days 4 and 6.
    assert [row["p_bought"], row["purchases"]] == pytest.approx([3 / 8, 6 / 8])


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize("by", ["recommender", "user", "user,item", "item,week"])
@pytest.mark.parametrize("rates", [POPULAR_RATES, (0.2, 0.1, 0, 0), (0, 0, 30, 0)])
def test_small_group_intervals_have_positive_width(rates, by, snapshots):
    rows = lists.simulate({"a": rates, "b": rates}, users=3, items=4, every=7 if snapshots else None)
    summary = lists.benchmark(rows, by=by, snapshots=snapshots).summary

    for value, low, high in (("p_deleted", "low", "high"), ("km_deleted", "km_low", "km_high")):
        estimable = summary.dropna(subset=value)
        assert len(estimable) and (estimable[high] - estimable[low] > 0.2).all()
        assert (estimable[low] <= estimable[value] + 1e-12).all() and (
            estimable[value] <= estimable[high] + 1e-12
        ).all()


def test_zero_deletion_bound_uses_user_count():
    rows = lists.simulate({"a": (0.2, 0.1, 0, 0)}, users=10, items=50)
    row = lists.benchmark(rows, days=30).summary.iloc[0]

    assert [row["p_deleted"], row["low"], row["km_deleted"]] == [0, 0, 0]
    assert [row["high"], row["km_high"]] == pytest.approx([1 - 0.025**0.1] * 2)


def test_identical_users_give_textbook_interval():
    single_user_log = lists.simulate({"a": POPULAR_RATES}, users=1, items=30)
    duplicated_log = pd.concat([single_user_log.assign(user="x"), single_user_log.assign(user="y")])
    users, textbook = (
        lists.benchmark(duplicated_log, days=30, intervals=method).summary for method in ("users", "textbook")
    )

    pd.testing.assert_frame_equal(users.drop(columns="interval"), textbook.drop(columns="interval"))


def test_single_user_groups_give_no_verdict():
    result = lists.benchmark(lists.simulate(users=3, items=300))

    assert not result.differences["differ"].any()
    assert "one user" in result.verdict
    assert set(result.summary["interval"]) == {"textbook"}


def test_true_difference_is_detected_and_covered():
    result = lists.benchmark(lists.simulate(spread=0.5), days=30, by="month")
    expected = {name: lists.true_deleted(rates, [30], 0.5)[0] for name, rates in lists.EXAMPLE_RATES.items()}

    for pair in result.differences.itertuples():
        assert pair.differ and pair.low < expected[pair.first] - expected[pair.second] < pair.high
    assert result.verdict.startswith("Within 30 days, personal has the fewest deletions")


def test_kaplan_meier_overrides_misfitting_chain(make_log, to_time):
    # Recommender a has 30% deleted on day 1, and b has 90% on day 40. Constant rates fit neither.
    rows = [f"0 to_buy {name} milk {name}{user}" for name in "ab" for user in range(200)]
    rows += [f"1 deleted a milk a{user}" for user in range(60)]
    rows += [f"40 deleted b milk b{user}" for user in range(180)]
    result = lists.benchmark(make_log(*rows), end=to_time(100), days=30)
    pair = result.differences.iloc[0]

    assert pair["chain_high"] < 0 < pair["low"] and pair["difference"] == pytest.approx(0.3)
    assert "b has the fewest" in result.verdict
    assert any("Markov assumption fails" in note for note in result.notes)


@pytest.mark.parametrize("users", [5, 100])
def test_misfit_false_positive_rate_is_nominal(users):
    rates = {f"r{n}": POPULAR_RATES for n in range(400)}
    summary = lists.benchmark(lists.simulate(rates, users=400 * users, items=6)).summary

    assert (summary["caution"] == "chain misfits").groupby(summary["recommender"]).any().mean() < 0.07


def test_extrapolated_horizon_is_flagged_and_not_tested():
    result = lists.benchmark(lists.simulate(days=20), days=(7, 90))
    extrapolated = result.summary[result.summary["days"] == 90]

    assert set(extrapolated["caution"]) == {"beyond data"} and extrapolated["km_deleted"].isna().all()
    assert list(result.differences["differ"]) == [True, False] * 3
    assert result.verdict.startswith("Within 7 days")


def test_shrinkage_demotes_small_group(make_log, to_time):
    rates = {"good": (0.2, 0.1, 0.004, 0.002), "fair": POPULAR_RATES, "poor": lists.EXAMPLE_RATES["random"]}
    rows = lists.simulate(rates, users=9, items=40)
    rows = pd.concat([rows, make_log("170 to_buy good milk small")])
    summary = lists.benchmark(rows, end=to_time(180), by="user", days=30).summary.set_index("user")

    assert summary["p_deleted"].idxmin() == "small"
    assert set(summary.index[:3]) == {"u0", "u3", "u6"}


def test_mixture_recovers_two_classes_and_true_proportion():
    class_rates = {"low_deletion": (0.2, 0.1, 0.004, 0.002), "high_deletion": (0.06, 0.04, 0.1, 0.05)}
    mixture = lists.mixture(lists.benchmark(lists.simulate(class_rates, users=400), by=(), days=30))
    expected = np.mean([lists.true_deleted(rates, [30]) for rates in class_rates.values()])

    assert list(mixture.classes["to_buy_deleted"]) == pytest.approx([0.004, 0.1], rel=0.15)
    assert mixture.summary["p_mixture"][0] == pytest.approx(expected, abs=0.015)
    assert abs(mixture.summary["p_deleted"][0] - expected) > 0.1


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize(
    "rows", [(), ("0 offered",), ("0 to_buy",), ("0 to_buy", "0 deleted"), ("0 deleted",)]
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_minimal_logs_give_tables_and_no_verdict(make_log, rows, snapshots):
    result = lists.benchmark(make_log(*rows), snapshots=snapshots)
    group_count = int(rows not in [(), ("0 deleted",)])

    tables = (result.summary, result.rates, result.offers, result.curves(), result.differences)
    assert [len(table) for table in tables] == [
        3 * group_count,
        4 * group_count,
        group_count,
        91 * group_count,
        0,
    ]
    assert result.verdict.startswith("No verdict")
    assert result.needs.days == 7 and len(result.counts) == group_count
    assert (
        len(lists.benchmark(make_log(*rows), by="user,month", snapshots=snapshots).summary) == 3 * group_count
    )
