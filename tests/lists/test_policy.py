import numpy as np
import pytest

from basketlab import lists

RECOMMENDERS = ["a", "b", "c"]


def make_tally(deletions, days):
    return lists.Tally(np.array([0, 0, deletions, 0.0]), np.array([days, 0, days, 0.0]))


@pytest.mark.parametrize(
    ("tallies", "expected"),
    [
        ({}, "b"),
        ({"b": make_tally(1, 1)}, "b"),  # the deletion count is below `min_deletions`
        ({"b": make_tally(2, 87)}, "b"),  # p_deleted = 1 - exp(-30 * 2 / 87) = 0.498
        ({"b": make_tally(2, 86)}, "a"),  # p_deleted = 0.502
        ({"b": make_tally(2, 10), "a": make_tally(2, 10)}, "c"),
        ({"b": make_tally(2, 10), "a": make_tally(2, 50), "c": make_tally(2, 20)}, "a"),
    ],
)
def test_recommender_is_kept_until_p_deleted_exceeds_critical(tallies, expected):
    assert lists.Policy().choose("b", tallies, RECOMMENDERS) == expected


def test_removed_recommender_is_replaced():
    assert lists.Policy().choose("retired", {}, RECOMMENDERS) == "a"


def test_tallies_include_adaptive_rows(make_log, to_time):
    rows = make_log("0 to_buy b", "2 deleted b", "3 to_buy b tea", "4 deleted b tea", "5 to_buy a jam")
    tallies = lists.tallies(rows.assign(assignment="adaptive"), end=to_time(9))

    assert {name: (tally.transition_counts[2], tally.exposure[2]) for name, tally in tallies.items()} == {
        "a": (0, 4),
        "b": (2, 3),
    }
    assert lists.tallies(make_log()) == {}


def test_trial_switches_match_policy_on_partial_logs(to_time):
    policy = lists.Policy()
    rows = lists.trial(policy, users=6, weeks=8, spread=1.5)
    offers = rows[rows["assignment"] == "adaptive"].drop_duplicates(["user", "item"])
    switch_count = 0
    for user, user_offers in offers.groupby("user"):
        names = list(user_offers["recommender"])
        for week in range(1, 8):
            partial_log = rows[(rows["user"] == user) & (rows["time"] < to_time(7 * week))]
            tallies = lists.tallies(partial_log, end=to_time(7 * week))
            assert names[week] == policy.choose(names[week - 1], tallies, list(lists.EXAMPLE_RATES))
            switch_count += names[week] != names[week - 1]
    assert switch_count


def test_policy_beats_random_assignment_and_random_share_is_unbiased(to_time):
    adaptive_log, random_log = (lists.trial(policy, users=1500) for policy in (lists.Policy(), None))
    options = {"end": to_time(182), "days": 30}
    pooled = [
        lists.benchmark(rows, by=(), adaptive=True, **options).summary.iloc[0]
        for rows in (adaptive_log, random_log)
    ]
    true_value = lists.true_deleted(lists.EXAMPLE_RATES["random"], [30], spread=1)[0]
    unbiased, biased = (
        lists.benchmark(adaptive_log, adaptive=flag, **options).summary.iloc[2] for flag in (False, True)
    )

    assert pooled[0]["km_high"] < pooled[1]["km_low"]
    assert unbiased["km_low"] < true_value < unbiased["km_high"]
    assert biased["km_high"] < true_value
