"""Event timestamps, and their correction after a jump of the system clock."""

import sqlite3
import time
from collections.abc import Callable

from basketlab import progress

MICROSECONDS_PER_SECOND = 1_000_000  # timestamps are microseconds since the Unix epoch
_JUMP_THRESHOLD = 60 * MICROSECONDS_PER_SECOND


class EventClock:
    """Updates `clock.last_ran` in `connection` from `time_source`, and keeps event times <= `last_ran`.

    Events are ordered by id, so a correction changes only their timestamps.
    """

    def __init__(self, connection: sqlite3.Connection, time_source: Callable[[], float] = time.time) -> None:
        self._execute = connection.execute
        self._time_source = time_source
        self.transaction_time = 0

    def read_time(self) -> int:
        """Return the current time in microseconds."""
        return round(self._time_source() * MICROSECONDS_PER_SECOND)

    def update_time(self) -> None:
        """Set `transaction_time` and `last_ran` at the start of a transaction, and handle clock jumps."""
        (last_ran,) = self._execute("SELECT last_ran FROM clock").fetchone()
        now = self.read_time()
        if abs(now - last_ran) <= _JUMP_THRESHOLD:
            now = max(now, last_ran)  # time stays monotonic across a small adjustment
        else:
            self._finalize_corrections()
            if now < last_ran:
                self._correct_future_times(now)
            else:
                self._revert_correction(last_ran, now)
        self._execute("UPDATE clock SET last_ran = ?", [now])
        self.transaction_time = now

    def _correct_future_times(self, now: int) -> None:
        """Space the events dated after `now` evenly between the last valid timestamp and `now`."""
        event_count, duration = self._execute(
            "SELECT count(*), max(time) - min(time) FROM events WHERE time > ?", [now]
        ).fetchone()
        if not event_count:
            return
        (start,) = self._execute(
            "SELECT coalesce(max(time), ?) FROM events WHERE time <= ?", [now - duration, now]
        ).fetchone()
        self._execute(
            "INSERT OR IGNORE INTO original_times SELECT id, time FROM events WHERE time > ?", [now]
        )
        self._execute(
            """UPDATE events SET time = :start + future.number * :interval
            FROM (SELECT id, row_number() OVER (ORDER BY id) AS number FROM events WHERE time > :now) future
            WHERE events.id = future.id""",
            {"start": start, "interval": (now - start) // event_count, "now": now},
        )
        self._execute("UPDATE entries SET time = :now WHERE time > :now", {"now": now})
        self._execute("UPDATE lists SET created = :start WHERE created > :now", {"start": start, "now": now})
        progress.log_message(
            f"Events with future timestamps: {event_count:,}. Assuming that the system clock was ahead, they "
            "were replaced with estimates. If it is behind instead, correct it to restore the timestamps."
        )

    def _revert_correction(self, last_ran: int, now: int) -> None:
        """Restore the original timestamps if the jump from `last_ran` to `now` cancels the backward jump."""
        first_id, original_time, corrected_time = self._execute(
            """SELECT min(id), max(original_times.time), max(events.time)
            FROM original_times JOIN events USING (id)"""
        ).fetchone()
        if first_id is None or now < original_time or now - last_ran < original_time - corrected_time:
            return
        # The running maximum also advances the events that were logged while the clock was behind.
        self._execute(
            """UPDATE events SET time = restored.time
            FROM (SELECT id, max(coalesce(original_times.time, events.time)) OVER (ORDER BY id) AS time
                FROM events LEFT JOIN original_times USING (id) WHERE id >= ?) restored
            WHERE events.id = restored.id""",
            [first_id],
        )
        self._execute("DELETE FROM original_times")

    def _finalize_corrections(self) -> None:
        """Delete the original timestamps once the events after a correction outnumber the corrected ones."""
        self._execute(
            """DELETE FROM original_times
            WHERE (SELECT count(*) + max(id) FROM original_times) < (SELECT max(id) FROM events)"""
        )
