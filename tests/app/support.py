"""Test helpers: a 12-product catalogue, an API client, an in-process app and a server process."""

import multiprocessing
import os
import signal
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pandas as pd
from starlette.testclient import TestClient

from basketlab.app.api import create_app
from basketlab.app.startup import open_experiment
from basketlab.cli import main
from basketlab.ingest.event_database import read_events

CATALOGUE_PATH = Path(__file__).with_name("catalogue.csv")
EAN = pd.read_csv(CATALOGUE_PATH, dtype=str).set_index("name")["ean"].to_dict()
OPERATOR_TOKEN = "o" * 32
SECONDS_PER_DAY = 86_400


def build_auth_headers(token):
    return {"Authorization": f"Bearer {token}"}


class FakeClock:
    now = 1_700_000_000.0

    def __call__(self):
        return self.now


class ListClient:
    """API client for one shopping list. Its methods take product names instead of item ids."""

    def __init__(self, client, token=None):
        self.client = client
        self.token = token or client.post("/api/lists").json()["token"]
        self.user_id = self.send_request("GET", "/api/list").json()["list"]

    def send_request(self, method, path, body=None):
        return self.client.request(method, path, json=body, headers=build_auth_headers(self.token))

    def post_action(self, action, name=None, **fields):
        item = {"item": EAN.get(name, name)} if name else {}
        return self.send_request("POST", "/api/list/actions", {"action": action, **item, **fields})

    def apply_action(self, action, name=None, **fields):
        """Post an action and return the response body. Raise on an error status."""
        return self.post_action(action, name, **fields).raise_for_status().json()

    def buy_items(self, *names):
        for name in names:
            self.apply_action("add", name)
            self.apply_action("purchase", name)

    def get_states(self):
        items = self.send_request("GET", "/api/list").json()["items"]
        return {item["name"]: item["state"] for item in items}

    def get_suggestions(self):
        body = self.send_request("POST", "/api/list/suggestions").raise_for_status().json()
        return {suggestion["name"]: suggestion for suggestion in body["suggestions"]}


class InProcessApp:
    def __init__(self, client, experiment, clock):
        self.client = client
        self.experiment = experiment
        self.clock = clock
        self.database_path = experiment.database.path

    def create_shopper(self, token=None):
        return ListClient(self.client, token)

    def update_models(self):
        self.client.portal.call(self.experiment.update_models)

    def read_log(self, name=None):
        events = read_events(self.database_path)
        return events if name is None else events[events["item"] == EAN[name]]

    def send_operator_request(self, method, path, body=None):
        return self.client.request(method, path, json=body, headers=build_auth_headers(OPERATOR_TOKEN))


@contextmanager
def run_in_process(database_path, catalogue=CATALOGUE_PATH, models=(), specs=(), **options):
    """Yield an `InProcessApp` with a fake clock and its background loops disabled."""
    clock = FakeClock()
    experiment = open_experiment(
        database_path, catalogue, models, specs, time_source=clock, seed=0, **options
    )

    async def skip_loop():
        pass

    experiment.run_update_loop = skip_loop
    experiment.database.run_maintenance_loop = skip_loop
    with TestClient(create_app(experiment, OPERATOR_TOKEN, ["shop.test"]), "http://localhost") as client:
        yield InProcessApp(client, experiment, clock)


def _run_serve_command(arguments, output_path):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # restore the default handler if pytest runs under nohup
    with open(output_path, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    raise SystemExit(main(["serve", *arguments]))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ServerProcess:
    """`basketlab serve` in a child process. The fork server preloads the imports to speed up restarts."""

    def __init__(self, directory, *options):
        self.database_path = directory / "lists.db"
        self.output_path = directory / "output.txt"
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._arguments = list(map(str, ["--db", self.database_path, "--port", self.port, *options]))

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["basketlab.app.server", "basketlab.app.startup"])
        self.output_path.write_text("")
        self.process = context.Process(target=_run_serve_command, args=(self._arguments, self.output_path))
        self.process.start()
        wait_until(lambda: "Stop with" in self.output_path.read_text() or not self.process.is_alive())
        assert self.process.is_alive(), self.output_path.read_text()
        return self

    def stop(self, signal_number=signal.SIGTERM):
        if self.process.is_alive():
            os.kill(self.process.pid, signal_number)
        self.process.join(60)

    def create_client(self):
        return httpx2.Client(base_url=self.url, timeout=120, trust_env=False, verify=False)

    @property
    def operator_token(self):
        return Path(f"{self.database_path}.operator-token").read_text().strip()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        time.sleep(0.02)
