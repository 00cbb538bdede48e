"""Database backup and restore. Both are safe while the app runs."""

import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from basketlab.app.schema import check_integrity, lock_database, open_for_writing
from basketlab.errors import InputError, require
from basketlab.files import require_replaceable, write_atomically
from basketlab.ingest.event_database import open_database_read_only, translate_sqlite_errors


def get_sidecar_paths(database_path: Path) -> list[Path]:
    """Return the paths of SQLite's WAL, shared-memory and journal files for `database_path`."""
    return [Path(f"{database_path.resolve()}-{suffix}") for suffix in ("wal", "shm", "journal")]


def write_snapshot(source: sqlite3.Connection, target_path: Path) -> None:
    """Write a consistent snapshot of `source` to `target_path`, as a single file with mode 0600."""
    with translate_sqlite_errors(target_path), write_atomically(target_path) as temporary_path:
        temporary_path.touch(mode=0o600)
        with closing(sqlite3.connect(temporary_path)) as snapshot:
            source.backup(snapshot)
            snapshot.execute("PRAGMA journal_mode = DELETE")
    target_path.chmod(0o600)


def create_backup(database_path: Path, backup_path: Path) -> None:
    """Check the integrity of the database at `database_path`, and write a snapshot to `backup_path`."""
    require_replaceable(backup_path, [database_path, *get_sidecar_paths(database_path)])
    require(
        not any(path.exists() for path in get_sidecar_paths(backup_path)),
        f"{backup_path} is a database that is in use or was not closed. Choose another path for the backup.",
    )
    with open_database_read_only(database_path) as source:
        check_integrity(source)
        write_snapshot(source, backup_path)


def restore_backup(backup_path: Path, database_path: Path) -> Path | None:
    """Restore `backup_path` into `database_path`. Return the path of the previous data's archive, if any."""
    require_replaceable(database_path, [backup_path])
    with tempfile.TemporaryDirectory(prefix="basketlab-") as directory:
        # The backup is migrated in a staging copy, because a running app needs the current schema.
        staging_path = Path(directory, "staged.db")
        with open_database_read_only(backup_path) as source:
            check_integrity(source)
            write_snapshot(source, staging_path)
        with closing(open_for_writing(staging_path)) as source:
            if not _is_valid_database(database_path):
                with lock_database(database_path):
                    archive_path = _archive_files(database_path)
                    write_snapshot(source, database_path)
                return archive_path
            # SQLite's backup API writes in one transaction, so a running app sees an atomic change.
            with closing(open_for_writing(database_path)) as target, translate_sqlite_errors(database_path):
                archive_path = _choose_archive_path(database_path)
                write_snapshot(target, archive_path)
                for table, last_id in target.execute("SELECT * FROM sqlite_sequence").fetchall():
                    _advance_sequence(source, table, last_id)
                target.execute("PRAGMA busy_timeout = 5000")
                source.backup(target)
            return archive_path


def _is_valid_database(path: Path) -> bool:
    """Return False if `path` is missing or corrupt. Raise InputError for another application's database."""
    if not path.exists():
        return False
    try:
        open_for_writing(path).close()
    except InputError as error:
        if type(error.__cause__) is sqlite3.DatabaseError:
            return False
        raise
    return True


def _archive_files(database_path: Path) -> Path | None:
    """Rename a corrupt database and its sidecar files, which SQLite would otherwise apply to the new one."""
    archive_path = _choose_archive_path(database_path)
    source_paths = [database_path.resolve(), *get_sidecar_paths(database_path)]
    target_paths = [archive_path, *get_sidecar_paths(archive_path)]
    for source_path, target_path in zip(source_paths, target_paths, strict=True):
        if source_path.exists():
            source_path.rename(target_path)
    return archive_path if archive_path.exists() else None


def _choose_archive_path(database_path: Path) -> Path:
    name = f"{database_path.resolve()}.replaced-{time.strftime('%Y%m%d-%H%M%S')}"
    while Path(name).exists():
        name += "+"
    return Path(name)


def _advance_sequence(connection: sqlite3.Connection, table: str, last_id: int) -> None:
    """Advance the AUTOINCREMENT counter of `table` to `last_id`, so that exported ids are never reused."""
    connection.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table, last_id])
    connection.execute(
        """DELETE FROM sqlite_sequence WHERE name = :table AND rowid !=
        (SELECT rowid FROM sqlite_sequence WHERE name = :table ORDER BY seq DESC LIMIT 1)""",
        {"table": table},
    )
