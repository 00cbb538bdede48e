"""Edge cases of the verdict and of log cleaning. The files in cases/ are invented or simulated."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from basketlab import lists
from basketlab.cli import main
from basketlab.lists.jackknife import estimate_difference
from basketlab.lists.simulation import START

CASES_DIRECTORY = Path(__file__).with_name("cases")
POPULAR_RATES = lists.EXAMPLE_RATES["popular"]
ACCEPTANCE = {"personal": 0.8, "popular": 0.6, "random": 0.4}


def run_lists(capsys, *arguments):
    assert main(["lists", *map(str, arguments), "--format", "json"]) == 0
    stdout, stderr = capsys.readouterr()
    return pd.DataFrame(json.loads(stdout)), stderr


def assert_results_equal(actual, expected):
    pd.testing.assert_frame_equal(actual.summary, expected.summary)
    pd.testing.assert_frame_equal(actual.rates, expected.rates)


@pytest.fixture(scope="module")
def date_only_log():
    """A log with dates only, and rates so high that many items are bought twice in a day."""
    rows = lists.simulate({"a": (3, 3, 0.2, 0.1), "b": (2, 4, 0.3, 0.1)}, users=20, days=20)
    return rows.assign(time=rows["time"].dt.floor("D"))


def test_recommender_without_purchases_does_not_win(capsys):
    table, notes = run_lists(
        capsys, CASES_DIRECTORY / "ignored_wins.csv.gz", "--end", "2024-02-15", "--days", "30"
    )

    assert table.loc[table["km_deleted"].idxmin(), "recommender"] == "ignored"
    assert "No clear winner within 30 days, as deletions and purchases disagree" in notes
    assert f"useful brings {table['purchases_per_offer'].max():.2f} more purchases per offer" in notes


@pytest.mark.parametrize("every", [None, 3])
def test_purchases_are_per_listed_item_without_offers(every):
    rates = {
        "ignored": (0.002, 0.1, 0.001, 0),
        "useful": POPULAR_RATES,
        "poor": lists.EXAMPLE_RATES["random"],
    }
    verdict = lists.benchmark(lists.simulate(rates, every=every), snapshots=bool(every)).verdict

    assert verdict.startswith("No clear winner") and "useful brings" in verdict
    assert "per listed item" in verdict


def test_low_acceptance_prevents_win():
    low_acceptance, high_acceptance = (
        lists.benchmark(lists.simulate(acceptance=ACCEPTANCE | {"personal": probability}))
        for probability in (0.1, 0.8)
    )

    assert "disagree" in low_acceptance.verdict and "popular brings" in low_acceptance.verdict
    assert high_acceptance.verdict.startswith("Within 30 days, personal has the fewest deletions")


def test_purchase_variance_matches_leave_one_user_out_refits(to_time):
    rows = lists.simulate({"a": POPULAR_RATES}, users=7, items=12, spread=1, acceptance={"a": 0.6})
    rows["time"] = rows["time"].dt.floor("D")
    result = lists.benchmark(rows, end=to_time(180), days=(5, 40))
    refits = [
        lists.benchmark(rows[rows["user"] != user], end=to_time(180), days=(5, 40)).summary[
            "purchases_per_offer"
        ]
        for user in rows["user"].unique()
    ]
    estimate = result.estimates.jackknife_purchases(per_offer=True)

    assert estimate.value[0] == pytest.approx(result.summary["purchases_per_offer"])
    assert estimate.jackknife_variance[0] == pytest.approx(6 * np.var(refits, axis=0))


def test_purchase_false_positive_rate_is_nominal():
    rates = {f"r{number:03}": POPULAR_RATES for number in range(1000)}
    rows = lists.simulate(rates, users=40_000, items=5, spread=1, acceptance=dict.fromkeys(rates, 0.5))
    estimate = lists.benchmark(rows, days=30).estimates.jackknife_purchases(per_offer=True)
    _, low, high = estimate_difference(estimate, np.arange(0, 1000, 2), np.arange(1, 1000, 2), 0.05)

    assert 0.02 < ((low > 0) | (high < 0)).mean() < 0.07


def test_late_outlier_does_not_set_end(capsys, tmp_path):
    pd.read_csv(CASES_DIRECTORY / "stray_date.csv.gz")[:-1].to_csv(tmp_path / "without.csv", index=False)
    table, notes = run_lists(capsys, CASES_DIRECTORY / "stray_date.csv.gz")

    pd.testing.assert_frame_equal(table, run_lists(capsys, tmp_path / "without.csv")[0])
    assert "No clear winner" in notes and "leaving out 1 row dated after a silence of 364 days" in notes
    assert (
        "leaving out"
        not in run_lists(capsys, CASES_DIRECTORY / "stray_date.csv.gz", "--end", "2025-07-01")[1]
    )


@pytest.mark.parametrize("outlier_days", [[200], [500, 500.1, 501], [400, 9000], list(range(600, 620))])
def test_multiple_late_outliers_are_excluded(make_log, outlier_days):
    rows = lists.simulate(users=60)
    result = lists.benchmark(pd.concat([make_log(*(f"{day} to_buy popular" for day in outlier_days)), rows]))

    assert_results_equal(result, lists.benchmark(rows))
    assert result.set_aside == {"after the end of observation": len(outlier_days)}


def test_short_gap_and_large_tail_are_not_outliers(make_log):
    week = lists.simulate(users=60, days=5)
    next_year = week.assign(time=week["time"] + pd.Timedelta(days=365), item="later")

    for rows in (pd.concat([week, make_log("8 to_buy")]), pd.concat([week, next_year])):
        assert lists.benchmark(rows).end == rows["time"].max()


def test_descending_log_keeps_same_day_deletions(capsys):
    table, notes = run_lists(capsys, CASES_DIRECTORY / "newest_first.csv", "--days", "7")

    assert table[["trajectories", "km_deleted"]].values.tolist() == [[4, 0.75]]
    assert "newest first" in notes


@pytest.mark.parametrize(
    "reorder",
    [
        lambda rows: rows[::-1],
        lambda rows: rows[::-1].sort_values(["user", "item"], kind="stable"),
        lambda rows: rows.sort_values("time", ascending=False, kind="stable"),
        lambda rows: rows.sort_values(["user", "item"], kind="stable"),
    ],
    ids=["reversed", "by item, newest first", "newest day first, each day in order", "by item"],
)
def test_result_is_invariant_to_sort_order(date_only_log, reorder):
    assert_results_equal(lists.benchmark(reorder(date_only_log)), lists.benchmark(date_only_log))


@pytest.mark.parametrize(
    "split_rows",
    [
        lambda rows, early, late: [rows, rows],
        lambda rows, early, late: [rows, rows[::-1]],
        lambda rows, early, late: [rows[late], rows[early]],
        lambda rows, early, late: [rows[early][:-5], rows[late][::-1], rows[early]],
    ],
    ids=["twice", "twice, once reversed", "overlapping, the later first", "three, one cut in mid-day"],
)
def test_overlapping_rows_count_once(date_only_log, split_rows, tmp_path):
    day = (date_only_log["time"] - START).dt.days
    parts = split_rows(date_only_log, day <= 12, day >= 8)
    files = [tmp_path / f"{number}.csv" for number in range(len(parts))]
    for part, file in zip(parts, files, strict=True):
        part.to_csv(file, index=False)
    result = lists.benchmark(files)

    assert_results_equal(result, lists.benchmark(date_only_log))
    assert result.set_aside == {"duplicate rows": sum(map(len, parts)) - len(date_only_log)}


def test_repeated_file_counts_once(capsys, date_only_log, tmp_path):
    date_only_log.to_csv(file := tmp_path / "log.csv", index=False)

    pd.testing.assert_frame_equal(run_lists(capsys, file, file)[0], run_lists(capsys, file)[0])


def test_observed_until_applies_unless_later_rows_lack_it(make_log, to_time):
    export = make_log("0 to_buy", "2 purchased").assign(observed_until=to_time(9))

    assert lists.benchmark(export).end == to_time(9)
    assert lists.benchmark(export, end=to_time(5)).end == to_time(5)
    assert lists.benchmark(pd.concat([export, make_log("12 deleted")])).end == to_time(12)


def test_counts_are_not_adjusted_for_censoring(make_log, to_time):
    rows = make_log("0 offered", "0 to_buy", "0.1 purchased", "0.2 to_buy", "0.3 purchased", "0.4 deleted")
    rows = pd.concat([rows, make_log("0.2 offered a tea", "0.2 offered a jam bob", "0.3 to_buy a jam bob")])

    assert lists.benchmark(rows, end=to_time(0.5)).counts.iloc[0].to_dict() == {
        "recommender": "a",
        **{"users": 2, "offers": 3, "accepted": 2, "trajectories": 2},
        **{"bought": 1, "deleted": 1, "days_followed": 0.5},
    }


def test_needed_lists_match_sample_size_formula(make_log, to_time):
    # Detecting 30% against 40% at the 5% level with 80% power needs 353 lists per arm (normal approximation).
    rows = [f"0 to_buy {name} milk {name}{user}" for name in "ab" for user in range(100)]
    rows += [f"1 deleted {name} milk {name}{user}" for name, n in (("a", 30), ("b", 40)) for user in range(n)]
    at_horizon, before_horizon = (lists.benchmark(make_log(*rows), end=to_time(end)).needs for end in (30, 2))

    assert at_horizon.lists == pytest.approx(2 * 353 - 200, rel=0.1) and at_horizon.days == 30
    assert before_horizon.lists == at_horizon.lists and before_horizon.sentence.startswith(
        "No verdict is possible for another 5 days"
    )


def test_needs_is_none_when_significant_and_only_days_when_short():
    high_rates = {"a": (1, 1, 0.01, 0.01), "b": (1, 1, 1, 1)}

    assert lists.benchmark(lists.simulate()).needs is None
    assert lists.benchmark(lists.simulate(high_rates, days=2.5)).needs[:2] == (0, 5)


def test_notes_describe_user_added_items_without_label(make_log):
    notes = " ".join(lists.benchmark(make_log("0 to_buy -", "1 purchased -")).notes)

    assert "shoppers' own items" in notes and lists.OWN not in notes
