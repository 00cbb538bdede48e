"""End-to-end tests of `basketlab serve` over loopback."""

import itertools
import random
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from app.support import CATALOGUE_PATH, ListClient, ServerProcess, build_auth_headers, wait_until
from basketlab.app.tokens import get_operator_token_path, load_operator_token
from basketlab.cli import main
from basketlab.ingest.event_database import read_events

KILL_COUNT = 20
DEVICE_COUNT = 4
MAX_ACTIONS = 5_000


class Device:
    """Alternately adds and purchases items. An unacknowledged action is retried with the same key."""

    def __init__(self, server, name, token=None):
        self.shopper = ListClient(server.create_client(), token)
        self.name = name
        self.action_count = 0
        self.item = None

    def send_next_action(self):
        key = f"{self.name} {self.action_count}"
        if self.action_count % 2:
            self.shopper.apply_action("purchase", self.item, key=key)
        else:
            self.item = self.shopper.apply_action("add", text=key, key=key)["undo"]["item"]
        self.action_count += 1

    def run_until_disconnected(self):
        with suppress(httpx2.TransportError):
            while self.action_count < MAX_ACTIONS // 2:
                self.send_next_action()

    def get_expected_states(self):
        return {
            f"{self.name} {index}": "purchased" if index + 1 < self.action_count else "to_buy"
            for index in range(0, self.action_count, 2)
        }


def test_sigkill_under_load_loses_no_acknowledged_action(tmp_path, model_paths):
    rng = random.Random(0)
    with (
        ServerProcess(tmp_path, "--model", model_paths["pop"]) as server,
        ThreadPoolExecutor(DEVICE_COUNT) as pool,
    ):
        devices = [Device(server, f"device{index}") for index in range(DEVICE_COUNT)]
        for _ in range(KILL_COUNT):
            targets = [(device, device.action_count + 2) for device in devices]
            futures = [pool.submit(device.run_until_disconnected) for device in devices]
            wait_until(
                lambda targets=targets: all(
                    device.action_count >= target_count for device, target_count in targets
                )
            )
            time.sleep(rng.uniform(0, 0.02))
            assert not any(future.done() for future in futures)
            server.stop(signal.SIGKILL)
            for future in futures:
                future.result()
            server.start()
            for device in devices:
                device.send_next_action()
                assert device.shopper.get_states() == device.get_expected_states()

    event_counts = read_events(server.database_path)["user"].value_counts().to_dict()
    assert event_counts == {device.shopper.user_id: device.action_count for device in devices}


def test_concurrent_devices_lose_no_action(tmp_path, model_paths):
    with ServerProcess(tmp_path, "--model", model_paths["pop"]) as server, ThreadPoolExecutor(2) as pool:
        phone = Device(server, "phone")
        tablet = Device(server, "tablet", phone.shopper.token)

        list(pool.map(lambda device: [device.send_next_action() for _ in range(101)], [phone, tablet]))

        assert phone.shopper.get_states() == phone.get_expected_states() | tablet.get_expected_states()
    assert len(read_events(server.database_path)) == 202


def test_server_refits_in_background_leaks_no_secret_and_stops_cleanly(tmp_path):
    with ServerProcess(tmp_path, "--catalogue", CATALOGUE_PATH) as server:
        buyer = ListClient(server.create_client())
        other_shopper = ListClient(server.create_client())
        buyer.buy_items("Chewing gum")
        buyer.apply_action("add", text="=Ann's pills")
        wait_until(lambda: time.sleep(0.2) or "Chewing gum" in other_shopper.get_suggestions())
        headers = build_auth_headers(server.operator_token)
        csv_text = buyer.client.get("/api/admin/export", headers=headers).text

    assert "purchased" in csv_text
    assert f"{server.url}/admin" in server.output_path.read_text()
    forbidden_strings = (buyer.token, server.operator_token, "pills", "Traceback", "Warning")
    for forbidden_string, text in itertools.product(
        forbidden_strings, (csv_text, server.output_path.read_text())
    ):
        assert forbidden_string not in text
    assert {path.name for path in tmp_path.glob("lists.db*")} == {"lists.db", "lists.db.operator-token"}


def test_operator_token_is_persistent_and_private(tmp_path):
    database_path = tmp_path / "lists.db"

    assert (
        load_operator_token(database_path)
        == load_operator_token(database_path)
        != load_operator_token(tmp_path / "other.db")
    )
    assert get_operator_token_path(database_path).stat().st_mode & 0o777 == 0o600


@pytest.fixture
def run_failing_serve(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(*options):
        assert main(["serve", "--port", "0", *map(str, options)]) == 2
        return capsys.readouterr().err

    return run_command


def test_second_app_on_same_database_is_rejected(run_failing_serve, tmp_path, model_paths):
    with ServerProcess(tmp_path, "--model", model_paths["pop"]) as server:
        (tmp_path / "link.db").symlink_to(server.database_path)
        for database_path in ("lists.db", "link.db"):
            assert "already running" in run_failing_serve(
                "--db", database_path, "--model", model_paths["cos"]
            )

        assert ListClient(server.create_client()).get_suggestions()


def test_port_in_use_exits_2_without_writing_files(run_failing_serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "another --port" in run_failing_serve("--port", listener.getsockname()[1])
    assert not list(tmp_path.iterdir())


def test_missing_extra_exits_2_with_install_command(run_failing_serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)

    assert "basketlab[app]" in run_failing_serve()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--port", "70000"], "out of range"),
        (["--catalogue", "absent.csv"], "absent.csv"),
        (["--model", "absent.model"], "absent.model"),
        (["--catalogue", CATALOGUE_PATH, "--learn", "oracle"], "oracle"),
        (["--catalogue", CATALOGUE_PATH, "--learn", "pop", "pop"], "Two recommenders"),
        (["--model", "EASE.model", "--learn", "ease"], "'EASE' and 'ease'"),
        (["--model", "(own).model"], "Rename its file"),
        (["--columns", "ean=x"], "--columns and --encoding require --catalogue."),
        (["--proxy", "nginx"], "--proxy"),
        (["--catalogue", CATALOGUE_PATH, "--db", "."], "Cannot open the database"),
        (["--catalogue", CATALOGUE_PATH, "--db", "corrupt.db"], "Restore a backup"),
    ],
)
def test_invalid_options_exit_2_with_cause(run_failing_serve, tmp_path, options, expected_message):
    (tmp_path / "corrupt.db").write_bytes(b"SQLite format 3\0" + bytes(500))

    assert expected_message in run_failing_serve(*options)
