"""The database's schema, its migrations, and the lock that limits it to one app."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from basketlab.errors import InputError
from basketlab.ingest.event_database import APPLICATION_ID, get_schema_version, translate_sqlite_errors

# Script n migrates schema version n to n + 1. To change the schema, append a script, increment
# `ingest.event_database.VERSION`, and add a sample file to tests/app. Never edit an existing script.
MIGRATIONS = [
    """
    CREATE TABLE lists (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        token_hash BLOB NOT NULL UNIQUE,
        recommender TEXT NOT NULL,
        assignment TEXT NOT NULL,
        revision INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE entries (
        list INTEGER NOT NULL REFERENCES lists ON DELETE CASCADE,
        item TEXT NOT NULL,
        name TEXT NOT NULL,
        category TEXT NOT NULL,
        state TEXT NOT NULL,
        recommender TEXT NOT NULL,
        assignment TEXT NOT NULL,
        time INTEGER NOT NULL,
        revision INTEGER NOT NULL,
        before TEXT,
        PRIMARY KEY (list, item)
    ) WITHOUT ROWID;
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        time INTEGER NOT NULL,
        list INTEGER NOT NULL REFERENCES lists ON DELETE CASCADE,
        item TEXT NOT NULL,
        recommender TEXT NOT NULL,
        state TEXT NOT NULL,
        assignment TEXT NOT NULL
    );
    CREATE INDEX events_by_list ON events (list);
    CREATE TABLE requests (
        list INTEGER NOT NULL REFERENCES lists ON DELETE CASCADE,
        key TEXT NOT NULL,
        action TEXT NOT NULL,
        item TEXT NOT NULL,
        revision INTEGER,
        PRIMARY KEY (list, key)
    ) WITHOUT ROWID;
    CREATE TABLE unswept (list INTEGER PRIMARY KEY);
    CREATE TRIGGER erased AFTER DELETE ON lists BEGIN INSERT INTO unswept VALUES (old.id); END
    """,
    # After this migration, the app's first transaction corrects future timestamps: see clock.py.
    """
    CREATE TABLE clock (last_ran INTEGER NOT NULL);
    INSERT INTO clock SELECT coalesce(max(time), 0) FROM events;
    CREATE TABLE original_times (
        id INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
        time INTEGER NOT NULL
    );
    CREATE TABLE erased_tokens (token_hash BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE model_loads (
        time INTEGER NOT NULL,
        recommender TEXT NOT NULL,
        spec TEXT NOT NULL,
        fit_id TEXT NOT NULL,
        baskets INTEGER NOT NULL
    );
    ALTER TABLE lists ADD name TEXT NOT NULL DEFAULT '';
    ALTER TABLE lists ADD created INTEGER NOT NULL DEFAULT 0;
    UPDATE lists SET created = coalesce((SELECT min(time) FROM events WHERE list = lists.id), 0);
    ALTER TABLE entries ADD label TEXT NOT NULL DEFAULT '';
    ALTER TABLE entries ADD undo_revision INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE requests ADD conflict TEXT
    """,
]


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Return a connection to `path`, after creating or migrating it. A rejected file is not modified."""
    with translate_sqlite_errors(path), ExitStack() as cleanup:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        connection = sqlite3.connect(path.resolve(), isolation_level=None, check_same_thread=False)
        cleanup.callback(connection.close)
        version = get_schema_version(connection, path, len(MIGRATIONS))
        check_integrity(connection)
        for target_version, script in enumerate(MIGRATIONS[version:], version + 1):
            pragmas = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {target_version}"
            connection.executescript(f"BEGIN IMMEDIATE; {script}; {pragmas}; COMMIT")
        # On macOS, a commit is durable only with `fullfsync`.
        connection.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
            PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
            PRAGMA busy_timeout = 0"""
        )
        cleanup.pop_all()
        return connection


def check_integrity(connection: sqlite3.Connection) -> None:
    """Raise sqlite3.DatabaseError if the database of `connection` is corrupt."""
    if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("the integrity check failed")


@contextmanager
def lock_database(database_path: Path) -> Iterator[None]:
    """Hold the exclusive app lock on `database_path`. The OS releases it if the process is killed."""
    lock_path = Path(f"{database_path.resolve()}.lock")
    lock = FileLock(lock_path, timeout=0, mode=0o600, thread_local=False)
    with translate_sqlite_errors(database_path):
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"An app is already running on {database_path}. Stop it, or choose another `database_path`."
            ) from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file
            lock_path.unlink()
        lock.release()
