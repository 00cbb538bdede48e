import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from app.support import ListClient, ServerProcess, run_in_process, wait_until
from basketlab.ingest.event_database import read_events


@pytest.fixture
def server(tmp_path, model_paths):
    with ServerProcess(tmp_path, "--model", model_paths["pop"]) as server:
        yield server


def count_events_in_file_copy(database_path):
    return len(read_events(shutil.copy(database_path, database_path.with_name("copy.db"))))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_graceful_shutdown_leaves_single_complete_file(server, signal_number):
    ListClient(server.create_client()).apply_action("add", text="Candles")

    server.stop(signal_number)

    assert {path.name for path in server.database_path.parent.glob("lists.db*")} == {
        "lists.db",
        "lists.db.operator-token",
    }
    assert count_events_in_file_copy(server.database_path) == 1


@pytest.mark.parametrize("query", ["SELECT * FROM lists", "BEGIN; SELECT * FROM lists"])
def test_shutdown_with_open_reader_leaves_complete_file(tmp_path, model_paths, query):
    with run_in_process(tmp_path / "a.db", models=[model_paths["pop"]]) as app:
        reader = sqlite3.connect(app.database_path)
        reader.executescript(query)
        app.create_shopper().buy_items("Penne")

    with closing(reader):
        assert count_events_in_file_copy(app.database_path) == 2
    assert len(read_events(app.database_path)) == 2


def test_fullfsync_is_enabled(app):
    assert app.experiment.database.connection.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_backup_under_load_is_private_and_has_acknowledged_actions(server, run_cli, tmp_path):
    shopper = ListClient(server.create_client())
    responses = []
    backup_path = tmp_path / "backup.db"
    backup_path.write_text("a world-readable previous backup")
    backup_path.chmod(0o644)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(
            lambda: [responses.append(shopper.apply_action("add", text=f"item {n}")) for n in range(200)]
        )
        wait_until(lambda: len(responses) > 10)
        acknowledged_count = len(responses)

        assert run_cli("backup", backup_path, "--db", server.database_path)[0] == 0

    assert len(responses) == 200
    assert len(read_events(backup_path)) >= acknowledged_count
    assert [(path, path.stat().st_mode & 0o777) for path in tmp_path.glob("backup*")] == [
        (backup_path, 0o600)
    ]


@pytest.mark.parametrize("state", ["running", "stopped", "crashed", "corrupt", "deleted"])
def test_restore_replaces_contents_and_archives_previous(server, run_cli, tmp_path, state):
    shopper = ListClient(server.create_client())
    shopper.apply_action("add", text="Candles")
    run_cli("backup", tmp_path / "backup.db", "--db", server.database_path)
    shopper.apply_action("add", text="Matches")
    later_shopper = ListClient(server.create_client())
    if state != "running":
        server.stop(signal.SIGKILL if state in ("crashed", "deleted") else signal.SIGTERM)
    if state == "corrupt":
        server.database_path.write_bytes(server.database_path.read_bytes()[:9000])
    if state == "deleted":
        server.database_path.unlink()

    assert run_cli("restore", tmp_path / "backup.db", "--db", server.database_path)[0] == 0

    if state != "running":
        server.start()
    shopper.apply_action("add", text="Salt")
    assert list(shopper.get_states()) == ["Candles", "Salt"]
    assert server.database_path.stat().st_mode & 0o777 == 0o600
    if state not in ("corrupt", "deleted"):
        (archive_path,) = tmp_path.glob("lists.db.replaced-*")
        assert len(read_events(archive_path)) == 2
        assert ListClient(server.create_client()).user_id != later_shopper.user_id


def test_running_app_refits_on_restored_version_1_backup(tmp_path, run_cli):
    backup = Path(shutil.copy(Path(__file__).with_name("version1.db"), tmp_path))
    original_bytes = backup.read_bytes()
    with run_in_process(tmp_path / "a.db", specs=["pop"]) as app:
        app.create_shopper().buy_items(*6 * ["Chewing gum"])
        app.update_models()

        assert run_cli("restore", backup, "--db", app.database_path)[0] == 0
        app.clock.now += 1e6
        app.update_models()

        assert list(app.create_shopper().get_suggestions()) == ["Whole milk"]
    assert backup.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("backup lists.db", "input files"),
        ("backup lists.db-wal", "input files"),
        ("backup lists.db --db old.db", "in use"),
        ("backup new.db --db absent.db", "no file absent.db"),
        ("restore lists.db", "input files"),
        ("restore absent.db", "no file absent.db"),
        ("restore truncated.db", "truncated.db"),
    ],
)
def test_invalid_backup_or_restore_leaves_database_unchanged(
    app, shopper, run_cli, monkeypatch, arguments, expected_message
):
    monkeypatch.chdir(app.database_path.parent)
    shutil.copy(Path(__file__).with_name("version1.db"), "old.db")
    Path("truncated.db").write_bytes(Path("old.db").read_bytes()[:9000])
    shopper.apply_action("add", "Penne")

    exit_code, _, message = run_cli(*arguments.split())

    assert (exit_code, expected_message in message) == (2, True), message
    assert len(app.read_log()) == 1
