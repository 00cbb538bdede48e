import asyncio
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from app.support import EAN, build_auth_headers, run_in_process
from basketlab.app import schema
from basketlab.app.store import Command
from basketlab.errors import InputError
from basketlab.ingest import event_database
from basketlab.ingest.event_database import format_csv_page, read_events

VERSION_1_TOKEN = "HfthgJ78h2jcVIaI9Uk8L2F7j2QEROvI"
VERSION_2_TOKEN = "fcZGCSPD48ik8uaaOW4hZFX9uXg2aDbu"
VERSION_2_ERASED_TOKEN = "AqiKOkiBS0EbOKdDBQTZB6ytBFaUH3je"


@pytest.fixture
def version_1_path(tmp_path):
    return Path(shutil.copy(Path(__file__).with_name("version1.db"), tmp_path / "old #1?.db"))


def run_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def test_version_1_migration_keeps_list_log_and_keys(version_1_path, model_paths):
    with run_in_process(version_1_path, models=[model_paths["cos"]]) as app:
        shopper = app.create_shopper(VERSION_1_TOKEN)
        shopper.apply_action("add", text="Candles", key="first")

        assert shopper.get_states() == {"Whole milk": "purchased", "Candles": "to_buy"}
        states = list(app.read_log("Whole milk")["state"])
        assert states == ["offered", "to_buy", "purchased", "deleted", "undo"]
        assert len(app.read_log()) == 9


def test_version_1_entry_gets_label_and_supports_undo(version_1_path, tmp_path):
    (tmp_path / "brands.csv").write_text(f"ean,name,brand\n{EAN['Whole milk']},Whole milk,Hof\n")

    with run_in_process(version_1_path, tmp_path / "brands.csv", specs=["pop"]) as app:
        shopper = app.create_shopper(VERSION_1_TOKEN)
        shopper.apply_action("undo", "Corn flakes", revision=4)
        response = shopper.apply_action("accept", "Corn flakes")

    assert [item["label"] for item in response["items"]] == ["Corn flakes", "Hof Whole milk", "Candles"]


def test_version_2_file_keeps_name_conflicts_and_erasures(tmp_path, model_paths):
    path = Path(shutil.copy(Path(__file__).with_name("version2.db"), tmp_path))

    with run_in_process(path, models=[model_paths["pop"]]) as app:
        shopper = app.create_shopper(VERSION_2_TOKEN)
        retry_response = shopper.apply_action("purchase", "Whole milk", key="late")

        assert (retry_response["name"], retry_response["conflict"]) == ("Cabin", "restored")
        assert shopper.get_states() == {"Whole milk": "purchased", "Candles": "to_buy"}
        states = list(app.read_log("Whole milk")["state"])
        assert states == ["offered", "to_buy", "deleted", "undo", "purchased"]
        response = app.client.get("/api/list", headers=build_auth_headers(VERSION_2_ERASED_TOKEN))
        assert response.json()["erased"]


def test_migration_runs_once_and_keeps_data(version_1_path, monkeypatch):
    monkeypatch.setattr(
        schema, "MIGRATIONS", [*schema.MIGRATIONS, "ALTER TABLE lists ADD colour DEFAULT 'x'"]
    )

    for _ in range(2):
        schema.open_for_writing(version_1_path).close()

    assert run_sql(version_1_path, "PRAGMA user_version") == [(len(schema.MIGRATIONS),)]
    assert run_sql(version_1_path, "SELECT id, colour FROM lists") == [(1, "x")]


def test_failed_migration_leaves_file_unchanged(version_1_path, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATIONS", [schema.MIGRATIONS[0], "DELETE FROM events; DROP TABLE absent"])
    original_bytes = version_1_path.read_bytes()

    with pytest.raises(InputError):
        schema.open_for_writing(version_1_path)

    assert version_1_path.read_bytes() == original_bytes


def set_newer_version(path):
    run_sql(path, "PRAGMA user_version = 99")


def clear_application_id(path):
    run_sql(path, "PRAGMA application_id = 0")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:9000])


def overwrite_table_pages(path):
    path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff"))


@pytest.mark.parametrize("open_database", [schema.open_for_writing, read_events])
@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (set_newer_version, "version 99.*Upgrade"),
        (clear_application_id, "another program"),
        (truncate_file, "backup"),
        (overwrite_table_pages, "backup"),
        (lambda path: path.write_text("time,user\n" * 50), "not a database"),
    ],
)
def test_invalid_file_is_rejected_and_unchanged(
    version_1_path, open_database, corrupt_file, expected_message
):
    corrupt_file(version_1_path)
    original_bytes = version_1_path.read_bytes()

    with pytest.raises(InputError, match=expected_message):
        open_database(version_1_path)

    assert version_1_path.read_bytes() == original_bytes


def test_failed_write_rolls_back_without_affecting_batch(app, shopper):
    experiment = app.experiment
    experiment.database.connection.execute(
        """CREATE TRIGGER fault BEFORE INSERT ON entries WHEN new.name = 'Penne'
        BEGIN SELECT raise(FAIL, 'x'); END"""
    )

    async def submit_batch():
        products = [
            experiment.catalogue.find_product(EAN[name]) for name in ("Spaghetti", "Penne", "Whole milk")
        ]
        commands = [Command("add", product.item, product) for product in products]
        operations = [partial(experiment.store.apply_command, 1, command) for command in commands]
        writes = map(experiment.database.submit_write, operations)
        return await asyncio.gather(*writes, return_exceptions=True)

    assert isinstance(app.client.portal.call(submit_batch)[1], sqlite3.IntegrityError)
    assert list(app.read_log()["item"]) == [EAN["Spaghetti"], EAN["Whole milk"]]
    assert set(shopper.get_states()) == {"Spaghetti", "Whole milk"}


def test_full_disk_acknowledges_only_committed_actions(app, shopper):
    app.experiment.database.connection.execute("PRAGMA max_page_count = 1")

    statuses = [shopper.post_action("add", text=f"{n} {'x' * 190}").status_code for n in range(30)]

    assert set(statuses) == {200, 503}
    assert len(shopper.get_states()) == len(app.read_log()) == statuses.count(200)


def test_export_is_independent_of_page_size(version_1_path, monkeypatch):
    expected, _ = format_csv_page(version_1_path, 0)
    monkeypatch.setattr(event_database, "_PAGE_ROWS", 3)
    text, after_id = format_csv_page(version_1_path, 0)
    while after_id:
        page, after_id = format_csv_page(version_1_path, after_id)
        text += page

    assert text == expected
    assert expected.splitlines()[:2] == [
        "time,user,item,recommender,state,assignment,observed_until",
        f"2023-11-14T22:13:20.000000Z,list-1,{EAN['Whole milk']},cos,offered,random,",
    ]


def test_read_events_does_not_need_web_framework(version_1_path):
    script = (
        "import sys; sys.modules.update(fastapi=None, starlette=None, uvicorn=None, pydantic=None);"
        "from basketlab.ingest.event_database import read_events; print(len(read_events(sys.argv[1])))"
    )

    assert subprocess.check_output([sys.executable, "-c", script, version_1_path], text=True) == "9\n"
