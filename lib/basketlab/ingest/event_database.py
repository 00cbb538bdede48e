"""Read-only access to the app's event log. It needs no web framework, and is safe while the app runs."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from basketlab.errors import InputError, require
from basketlab.files import format_csv

APPLICATION_ID = int.from_bytes(b"BLAB")
SCHEMA_VERSION = 2  # the highest schema version that this module reads
USER_PREFIX = "list-"
_PAGE_ROWS = 20_000
_TEXT_COLUMNS = ("user", "item", "recommender", "state", "assignment")
_ROW_TYPE = pa.struct(
    [
        ("id", pa.int64()),
        ("time", pa.timestamp("us", "UTC")),
        *((name, pa.string()) for name in _TEXT_COLUMNS),
    ]
)
_EVENTS_QUERY = f"""SELECT id, time, '{USER_PREFIX}' || list, item, recommender, state, assignment
    FROM events WHERE id > ? ORDER BY id"""


def is_database(path: Path) -> bool:
    """Return whether the file at `path` starts with the SQLite header."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def read_events(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Return all events of the database at `path`, ordered by sequence number.

    The columns are `time` (UTC), `user`, `item`, `recommender`, `state`, `assignment` and
    `observed_until`, which is when the app last ran.

    A user is a list. `assignment` is "adaptive" where the iterative policy chose the recommender,
    and otherwise "random". An item that a shopper added has an empty recommender.
    """
    with open_database_read_only(path) as database:
        cursor = database.execute(_EVENTS_QUERY, [0])
        pages = [pa.array(rows, _ROW_TYPE) for rows in iter(lambda: cursor.fetchmany(_PAGE_ROWS), [])]
        return _build_frame(pages, _get_last_run_time(database))


def format_csv_page(path: str | os.PathLike[str], after_id: int) -> tuple[str, int | None]:
    """Return a CSV page of the events at `path` after the id `after_id`, and the next `after_id` or None."""
    with open_database_read_only(path) as database:
        rows = database.execute(f"{_EVENTS_QUERY} LIMIT {_PAGE_ROWS}", [after_id]).fetchall()
        table = _build_frame([pa.array(rows, _ROW_TYPE)], _get_last_run_time(database))
    for name in ("time", "observed_until"):
        table[name] = np.datetime_as_string(table[name].to_numpy("datetime64[us]"), timezone="UTC")
        table[name] = table[name].mask(table[name] == "NaT")
    return format_csv(table, header=not after_id), rows[-1][0] if len(rows) == _PAGE_ROWS else None


def _get_last_run_time(database: sqlite3.Connection) -> int | None:
    """Return the app's last heartbeat or a later event's time. Schema version 1 has no heartbeat."""
    if database.execute("PRAGMA user_version").fetchone()[0] < 2:
        return None
    query = f"""SELECT max(time) FROM (SELECT last_ran AS time FROM clock
        UNION ALL SELECT * FROM (SELECT time FROM events ORDER BY id DESC LIMIT {_PAGE_ROWS}))"""
    return database.execute(query).fetchone()[0]


def _build_frame(pages: list[pa.Array], last_run_time: int | None) -> pd.DataFrame:
    batches = map(pa.RecordBatch.from_struct_array, pages)
    table = pa.Table.from_batches(batches, pa.schema(_ROW_TYPE)).drop_columns("id")
    observed_until = pa.repeat(pa.scalar(last_run_time, _ROW_TYPE["time"].type), len(table))
    return table.append_column("observed_until", observed_until).to_pandas()


@contextmanager
def open_database_read_only(path: str | os.PathLike[str]) -> Iterator[sqlite3.Connection]:
    """Yield a read-only connection to `path`, which does not block a running app."""
    file_path = Path(path)
    require(file_path.is_file(), f"There is no file {path}. Give the --db file of `basketlab serve`.")
    uri = f"{file_path.resolve().as_uri()}?mode=ro"
    with translate_sqlite_errors(file_path), closing(sqlite3.connect(uri, uri=True)) as database:
        version = get_schema_version(database, file_path)
        require(version, f"{path} is empty. Give the --db file of `basketlab serve`.")
        yield database


def get_schema_version(database: sqlite3.Connection, path: Path, max_version: int = SCHEMA_VERSION) -> int:
    """Return the schema version of `database`, or 0 if it is empty.

    Raise InputError, naming `path`, for a version above `max_version` or another application's file.
    """
    application_id, version, table_count = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    require(
        application_id == APPLICATION_ID or not (application_id or version or table_count),
        f"{path} is another program's database. Give a file that `basketlab serve` made.",
    )
    require(
        version <= max_version,
        f"{path} has format version {version}; this basketlab reads up to {max_version}. Upgrade basketlab.",
    )
    return int(version)


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Convert SQLite's errors in the block to an InputError that names `path` and a remedy."""
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise InputError(
            f"Cannot open the database {path}: {error}. Check that it is a file, that you may write to "
            "it and its directory, and that no other program has it locked."
        ) from error
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot read the database {path}: {error}. Restore a backup, or give another file."
        ) from error
