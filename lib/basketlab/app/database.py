"""The app's database connection: group commit, maintenance and shutdown."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from basketlab import progress
from basketlab.app.backups import get_sidecar_paths, write_snapshot
from basketlab.app.clock import EventClock
from basketlab.app.schema import lock_database, open_for_writing
from basketlab.errors import InputError

_MAX_CHECKPOINT_ATTEMPTS = 600
_CHECKPOINT_RETRY_SECONDS = 0.1
_MAX_IMMEDIATE_VACUUM_PAGES = 1_000  # the maximum database size for an immediate VACUUM, in 4 kB pages
_VACUUM_IDLE_SECONDS = 60
_MAINTENANCE_INTERVAL_SECONDS = 2


class Database:
    """The locked database at `path`, with timestamps from `time_source`. Writes are atomic and durable.

    Concurrent writes share one commit, so a slow disk increases latency without limiting throughput.
    """

    def __init__(self, path: Path, time_source: Callable[[], float] = time.time) -> None:
        self.path = path
        with ExitStack() as resources:
            resources.enter_context(lock_database(path))
            self.connection = resources.enter_context(closing(open_for_writing(path)))
            self.clock = EventClock(self.connection, time_source)
            resources.callback(self._consolidate_files)
            self._resources = resources.pop_all()
        self._pending_writes: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._last_write_time = time.monotonic()

    async def submit_write[T](self, operation: Callable[[], T]) -> T:
        """Run `operation` in the next group commit, and return its result after the commit."""
        loop = asyncio.get_running_loop()
        if not self._pending_writes:
            loop.call_soon(self._commit_pending_writes)
        future = loop.create_future()
        self._pending_writes.append((operation, future))
        return await future

    def run_transaction[T](self, operation: Callable[[], T]) -> T:
        """Run `operation` synchronously in a new transaction, and return its result."""
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            self.clock.update_time()
            return operation()

    def record_heartbeat(self) -> None:
        """Store the current time as the end of the observation period."""
        with suppress(sqlite3.OperationalError):  # database locked or disk full: the previous value remains
            self.run_transaction(lambda: None)

    def get_data_version(self) -> int:
        """Return a counter that changes when another connection, such as `basketlab restore`, commits."""
        return int(self.connection.execute("PRAGMA data_version").fetchone()[0])

    async def run_maintenance_loop(self) -> None:
        """Call `run_maintenance` periodically until cancelled."""
        while True:
            self.run_maintenance()
            await asyncio.sleep(_MAINTENANCE_INTERVAL_SECONDS)

    def run_maintenance(self) -> None:
        """Record a heartbeat and, if the app is idle, vacuum erased data and checkpoint the WAL."""
        self.record_heartbeat()
        idle_seconds = time.monotonic() - self._last_write_time
        if idle_seconds > _VACUUM_IDLE_SECONDS:
            self._vacuum_if_erased()
        if idle_seconds > _MAINTENANCE_INTERVAL_SECONDS:
            self._checkpoint_wal()

    async def purge_erased_data(self) -> None:
        """Remove residual copies of erased rows from the files, retrying while readers block a checkpoint."""
        if self.connection.execute("PRAGMA page_count").fetchone()[0] <= _MAX_IMMEDIATE_VACUUM_PAGES:
            self._vacuum_if_erased()
        for _ in range(_MAX_CHECKPOINT_ATTEMPTS):
            if self._checkpoint_wal():
                return
            await asyncio.sleep(_CHECKPOINT_RETRY_SECONDS)

    def close(self) -> None:
        """Checkpoint, close and unlock the database. This is idempotent."""
        self._resources.close()

    def _consolidate_files(self) -> None:
        """Merge the WAL into the main file, which can then be copied or opened in a read-only directory."""
        self.record_heartbeat()
        self._vacuum_if_erased()
        if self._checkpoint_wal():
            with suppress(sqlite3.OperationalError):  # a reader is connected, but the WAL is empty
                self.connection.execute("PRAGMA journal_mode = DELETE")
            return
        # An open read transaction blocks the checkpoint, so replace the file with a snapshot.
        try:
            write_snapshot(self.connection, self.path)
            for path in get_sidecar_paths(self.path):
                path.unlink(missing_ok=True)
        except InputError, OSError:
            progress.log_message(
                f"The latest commits are only in {self.path}-wal. Copy the database with `basketlab backup`."
            )

    def _checkpoint_wal(self) -> bool:
        """Checkpoint and truncate the write-ahead log, and return whether that completed."""
        with suppress(sqlite3.OperationalError):
            return not self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        return False

    def _vacuum_if_erased(self) -> None:
        """Vacuum after an erasure: `secure_delete` misses the stale row copies left by page rebalancing."""
        with suppress(sqlite3.OperationalError):  # database locked or disk full: the next call retries
            if self.connection.execute("SELECT 1 FROM unswept").fetchall():
                self.connection.executescript("VACUUM; DELETE FROM unswept")

    def _commit_pending_writes(self) -> None:
        self._last_write_time = time.monotonic()
        batch = self._pending_writes
        self._pending_writes = []
        try:
            results = self.run_transaction(
                lambda: [self._run_in_savepoint(operation) for operation, _ in batch]
            )
        except sqlite3.Error as error:
            results = [error] * len(batch)
        for (_, future), result in zip(batch, results, strict=True):
            if not future.cancelled():
                (future.set_exception if isinstance(result, Exception) else future.set_result)(result)

    def _run_in_savepoint(self, operation: Callable[[], Any]) -> Any:
        """Return the result of `operation`, or its exception after rolling back only its changes."""
        self.connection.execute("SAVEPOINT operation")
        try:
            result = operation()
        except sqlite3.OperationalError:  # this error, as on a full disk, may have rolled back the batch
            raise
        except Exception as error:
            self.connection.execute("ROLLBACK TO operation")
            result = error
        self.connection.execute("RELEASE operation")
        return result
