"""Conversion of rows to trajectories and offers, on minimal logs."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from basketlab import InputError, lists
from basketlab.lists.log import EVENT_TYPES
from basketlab.lists.simulation import START


def get_statistics(result):
    """Return the transition counts in the order of Rates, then the days in to_buy and in purchased."""
    return [*result.rates["moves"], *result.rates["days_at_risk"][:2]]


def test_rate_is_transition_count_over_exposure(make_log, to_time):
    result = lists.benchmark(make_log("0 to_buy", "2 purchased", "5 to_buy"), end=to_time(11))

    assert get_statistics(result) == [1, 1, 0, 0, 8, 3]
    assert list(result.rates["rate"]) == pytest.approx([1 / 8, 1 / 3, 0, 0])


def test_relisting_starts_new_trajectory(make_log, to_time):
    summary = lists.benchmark(
        make_log("0 to_buy", "2 deleted -", "5 to_buy b"), end=to_time(9), days=3
    ).summary

    assert summary[["recommender", "trajectories", "km_deleted"]].values.tolist() == [
        ["a", 1, 1],
        ["b", 1, 0],
    ]


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("shuffled", [False, True])
def test_result_is_invariant_to_row_order_and_duplicates(copies, shuffled):
    rows = lists.simulate(users=30, acceptance={"personal": 0.8, "popular": 0.6, "random": 0.4})
    reordered = pd.concat([rows[::-1]] * copies)
    result = lists.benchmark(reordered.sample(frac=1, random_state=0) if shuffled else reordered)

    pd.testing.assert_frame_equal(result.summary, lists.benchmark(rows).summary)
    assert bool(result.set_aside) == (copies > 1)


def test_offer_simultaneous_with_decline_is_new_offer(make_log):
    offers = lists.benchmark(make_log("0 offered", "1 declined", "1 offered", "2 to_buy")).offers

    assert offers.loc[0, ["offers", "acceptance"]].tolist() == [2, 0.5]


def test_equal_times_keep_file_order(make_log, to_time):
    result = lists.benchmark(make_log("0 to_buy", "2 purchased", "2 to_buy"), end=to_time(5))

    assert get_statistics(result)[:5] == pytest.approx([1, 1, 0, 0, 5])


@pytest.mark.parametrize(
    "states", [("1", "0", "-1"), ("TO_BUY", "Purchased", "DELETED"), ("To be purchased", "0.0", "-1.0")]
)
def test_states_accept_numbers_and_any_case(make_log, states):
    rows = make_log("0 x", "2 x", "5 x").assign(state=states)

    assert get_statistics(lists.benchmark(rows)) == [1, 0, 0, 1, 2, 3]


def test_utc_offsets_are_applied(make_log):
    rows = make_log("0 to_buy", "0 deleted").assign(
        time=["2024-01-01T12:00:00+02:00", "2024-01-01T12:00:00-04:00"]
    )

    assert get_statistics(lists.benchmark(rows))[4] == 0.25


def test_excluded_rows_are_counted_by_reason(make_log, to_time):
    rows = make_log(
        "0 undo",
        "0 purchased",
        "1 declined",
        "2 to_buy",
        "2 to_buy",
        "3 to_buy",
        "4 deleted",
        "5 undo",
        "20 deleted",
    )
    result = lists.benchmark(rows, end=to_time(10))

    assert get_statistics(result) == [0, 0, 0, 0, 8, 0]
    assert result.set_aside == {
        "after the end of observation": 1,
        "duplicate rows": 2,
        "an undo, or undone": 2,
        "an undo with nothing to undo": 1,
        "purchased or deleted with no to_buy before it": 1,
        "declined with no open offer": 1,
    }


def test_undo_cancels_previous_row_of_same_item(make_log, to_time):
    rows = make_log("0 to_buy", "1 purchased", "2 deleted", "3 to_buy a tea", "4 undo", "5 undo")

    assert get_statistics(lists.benchmark(rows, end=to_time(10))) == [0, 0, 0, 0, 17, 0]


def test_offer_is_accepted_by_same_recommender_before_decline(make_log, to_time):
    rows = make_log(
        *("0 offered a accepted", "1 offered a accepted", "2 to_buy a accepted", "3 purchased a accepted"),
        *("0 offered a rejected", "1 declined a rejected", "2 to_buy - rejected"),
        *("0 offered a contested", "1 offered b contested", "2 to_buy b contested"),
        *("0 offered a blank", "1 declined - blank", "2 to_buy a blank"),
    )
    summary = lists.benchmark(rows, end=to_time(10), days=5).summary.set_index("recommender")

    assert summary.loc["a", ["offers", "acceptance", "p_bought"]].tolist() == [4, 0.25, 0.5]
    assert summary.loc["a", "purchases_per_offer"] == 0.125
    assert summary.loc["b", "acceptance"] == 1


def test_user_added_items_are_reported_but_not_compared(make_log, to_time):
    result = lists.benchmark(
        make_log("0 to_buy -", "0 to_buy a tea", "0 to_buy b jam"), end=to_time(9), days=7
    )

    assert list(result.summary["recommender"]) == [lists.OWN, "a", "b"]
    assert result.differences[["first", "second"]].values.tolist() == [["a", "b"]]


def test_adaptive_rows_are_excluded_and_counted(make_log, to_time):
    rows = make_log("0 to_buy", "0 offered a tea", "0 to_buy a tea", "1 deleted a tea")
    rows["assignment"] = ["random", "adaptive", "adaptive", "adaptive"]
    result = lists.benchmark(rows, end=to_time(9))

    assert get_statistics(result) == [0, 0, 0, 0, 9, 0]
    assert result.set_aside == {"chosen by the adaptive policy": 3}
    assert get_statistics(lists.benchmark(rows, end=to_time(9), adaptive=True)) == [0, 0, 1, 0, 10, 0]


def test_period_is_that_of_first_to_buy(make_log):
    summary = lists.benchmark(
        make_log("30 to_buy", "40 deleted", "41 to_buy"), by="item,month", days=1
    ).summary

    assert summary[["item", "month", "trajectories"]].values.tolist() == [
        ["milk", "2024-01", 1],
        ["milk", "2024-02", 1],
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-01-02,ann,milk,a,eaten", "row 3: unknown state 'eaten'"),
        ("2024-01-02,ann,milk,A.,deleted", "row 3: is the recommender 'A.' the same as 'a'"),
        ("2024-01-02,ann,4.00638E+12,a,deleted", r"row 3.*4.00638E\+12"),
        ("soon,ann,milk,a,deleted", "row 3"),
        ("2024-01-02,,milk,a,deleted", "row 3 has no user"),
    ],
)
def test_invalid_row_error_names_row(tmp_path, row, message):
    (tmp_path / "log.csv").write_text(
        f"time,user,item,recommender,state\n2024-01-01,ann,milk,a,to_buy\n{row}\n"
    )

    with pytest.raises(InputError, match=message):
        lists.benchmark(tmp_path / "log.csv")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("xy"), st.sampled_from(EVENT_TYPES)), min_size=1, max_size=25))
def test_random_log_matches_reference_state_machine(events):
    transitions = np.zeros((2, 3))
    exposure = np.zeros(3)
    for item in "xy":
        stack = []
        for day, (event_item, state) in enumerate(events):
            if event_item == item:
                stack = stack[:-1] if state == "undo" else [*stack, (day, EVENT_TYPES.index(state))]
        source = 2
        entry_day = 0
        for day, target in stack:
            if target < 3 and target != source and (source < 2 or target == 0):
                exposure[source] += day - entry_day
                if source < 2:
                    transitions[source, target] += 1
                source = target
                entry_day = day
        exposure[source] += 30 - entry_day
    rows = pd.DataFrame(events, columns=["item", "state"]).assign(user="u", recommender="a")
    rows["time"] = START + pd.to_timedelta(rows.index, unit="D")

    result = lists.benchmark(rows, end=START + pd.Timedelta(days=30))

    expected = [transitions[0, 1], transitions[1, 0], transitions[0, 2], transitions[1, 2], *exposure[:2]]
    assert (get_statistics(result) or [0] * 6) == pytest.approx(expected)


def test_arrow_table_is_accepted(make_log):
    rows = make_log("0 to_buy", "2 purchased", "5 deleted")

    assert get_statistics(lists.benchmark(pa.Table.from_pandas(rows))) == [1, 0, 0, 1, 2, 3]
