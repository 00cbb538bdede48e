"""Event timestamps under clock jumps and offline actions. Events stay ordered by id."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from app.support import SECONDS_PER_DAY, FakeClock, run_in_process
from basketlab import lists

SECONDS_PER_YEAR = 365 * SECONDS_PER_DAY


def get_event_days(app):
    """Return the approximate time of each event, in days since the fake clock's initial time."""
    return pytest.approx(
        [(time.timestamp() - FakeClock.now) / SECONDS_PER_DAY for time in app.read_log()["time"]]
    )


def apply_timed_actions(app, shopper, *timed_actions):
    for day, action in timed_actions:
        app.clock.now = FakeClock.now + day * SECONDS_PER_DAY
        shopper.apply_action(action, "Whole milk")


def test_backward_jump_corrects_future_timestamps(app, shopper):
    shopper.get_suggestions()
    offer_count = len(app.read_log())

    apply_timed_actions(
        app, shopper, (0, "accept"), (365, "purchase"), (366, "put_back"), (4, "purchase"), (5, "delete")
    )

    assert get_event_days(app) == [0] * offer_count + [0, 2, 4, 4, 5]
    assert lists.benchmark(app.database_path).rates["moves"].sum() == 4


def test_correction_applies_after_restart(tmp_path, model_paths):
    with run_in_process(tmp_path / "a.db", models=[model_paths["pop"]]) as app:
        shopper = app.create_shopper()
        apply_timed_actions(app, shopper, (-1, "add"), (365, "purchase"))
    with run_in_process(tmp_path / "a.db", models=[model_paths["pop"]]) as app:
        apply_timed_actions(app, app.create_shopper(shopper.token), (1, "put_back"))

        assert get_event_days(app) == [-1, 0, 1]


@pytest.mark.parametrize("wrong_days", [[-9000], [-9000, -9001]])
def test_forward_jump_restores_original_timestamps(app, shopper, wrong_days):
    apply_timed_actions(app, shopper, (0, "add"), (1, "purchase"), (2, "put_back"))

    apply_timed_actions(app, shopper, *zip(wrong_days, ["purchase", "put_back"], strict=False), (3, "delete"))

    assert get_event_days(app) == [0, 1, 2] + [2] * len(wrong_days) + [3]


def test_second_forward_jump_keeps_finalized_correction(app, shopper):
    apply_timed_actions(
        app, shopper, (0, "add"), (365, "purchase"), (1, "put_back"), (2, "purchase"), (3, "put_back")
    )

    apply_timed_actions(app, shopper, (369, "purchase"), (5, "delete"))

    assert get_event_days(app) == [0, 1, 1, 2, 3, 5, 5]


def test_small_backward_adjustment_keeps_timestamps(app, shopper):
    apply_timed_actions(app, shopper, (0, "add"), (-5 / SECONDS_PER_DAY, "purchase"))

    assert get_event_days(app) == [0, 0]


def test_version_1_future_timestamps_are_corrected(tmp_path, model_paths):
    path = Path(shutil.copy(Path(__file__).with_name("version1.db"), tmp_path))
    with closing(sqlite3.connect(path)) as connection, connection:
        future_time = round((FakeClock.now + SECONDS_PER_YEAR) * 1e6)
        past_time = round((FakeClock.now - 8 * SECONDS_PER_DAY) * 1e6)
        connection.execute("UPDATE events SET time = iif(id > 5, ?, ?)", [future_time, past_time])

    with run_in_process(path, models=[model_paths["cos"]]) as app:
        assert get_event_days(app) == [-8] * 5 + [-6, -4, -2, 0]


def test_heartbeat_is_recorded_on_maintenance_and_shutdown(tmp_path, model_paths):
    def read_heartbeat():
        with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
            return connection.execute("SELECT last_ran FROM clock").fetchone()[0] / 1e6 - FakeClock.now

    with run_in_process(tmp_path / "a.db", models=[model_paths["pop"]]) as app:
        app.clock.now += SECONDS_PER_DAY
        app.client.portal.call(app.experiment.database.run_maintenance)
        assert read_heartbeat() == SECONDS_PER_DAY
        app.clock.now += SECONDS_PER_DAY
    assert read_heartbeat() == 2 * SECONDS_PER_DAY


@pytest.mark.parametrize(
    ("age", "day"), [(2 * SECONDS_PER_DAY, 28), (-SECONDS_PER_DAY, 30), (SECONDS_PER_YEAR, 16), (1e300, 16)]
)
def test_offline_action_is_backdated_within_limits(app, shopper, age, day):
    shopper.apply_action("add", "Penne")
    app.clock.now += 30 * SECONDS_PER_DAY

    shopper.apply_action("purchase", "Penne", age=age)

    assert get_event_days(app) == [0, day]


def test_backdating_stops_at_list_creation_and_previous_event(app, shopper):
    app.clock.now += SECONDS_PER_DAY
    shopper.apply_action("add", "Spaghetti", age=5 * SECONDS_PER_DAY)
    shopper.apply_action("add", "Penne")
    app.clock.now += SECONDS_PER_DAY

    shopper.apply_action("purchase", "Penne", age=1.5 * SECONDS_PER_DAY)

    assert get_event_days(app) == [0, 1, 1]
