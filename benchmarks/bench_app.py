"""`basketlab serve` on loopback, with a million logged events and 500,000 products, all simulated.

Each client sends its next request as soon as it has a response. Latency is measured at the clients, which
share the machine with the server.
"""

import asyncio
import itertools
import json
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import basketlab as bl
from basketlab import lists
from basketlab.app.schema import open_for_writing
from basketlab.app.startup import DEFAULT_SPECS
from basketlab.app.tokens import hash_token, load_operator_token
from basketlab.ingest.event_database import read_events
from harness import BASKETLAB, Measurement, Result, get_memory_mb

PRODUCT_COUNT = 500_000
LOGGED_PRODUCT_COUNT = 20_000  # the number of products, from the start of the catalogue, in the log
EVENT_COUNT = 1_000_000
ITEMS_PER_LIST = 40
CLIENT_COUNT = 20
LOAD_SECONDS = 20
QUERY_COUNT = 1_000
LARGE_DATA = f"{EVENT_COUNT:,} events, {PRODUCT_COUNT:,} products"


class Client:
    """A minimal HTTP client on one connection, so that its own overhead is small."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, token: str) -> None:
        self._reader = reader
        self._writer = writer
        self._token = token
        # The request latencies in seconds, by path.
        self.latencies: defaultdict[str, list[float]] = defaultdict(list)

    async def send_request(self, path: str, body: Any = None, method: str = "POST") -> Any:
        content = json.dumps(body)
        start_time = time.perf_counter()
        self._writer.write(
            f"{method} /api/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self._token}\r\n"
            f"Content-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        headers = (await self._reader.readuntil(b"\r\n\r\n")).decode()
        response = await self._reader.readexactly(int(re.findall(r"content-length: (\d+)", headers)[0]))
        self.latencies[path].append(time.perf_counter() - start_time)
        assert headers.startswith("HTTP/1.1 200"), response
        return json.loads(response)


@dataclass
class Server:
    """A running `basketlab serve`."""

    database: Path
    process: psutil.Process
    port: int
    startup_seconds: float

    @asynccontextmanager
    async def open_client(self, token: str | None = None) -> AsyncIterator[Client]:
        """Yield a client with a list's `token`, by default the operator's."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with closing(writer):
            yield Client(reader, writer, token or load_operator_token(self.database))

    def get_cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))

    def build_result(self, task: str, data: str, seconds: float, note: str = "") -> Result:
        """Return a result with the duration `seconds` and the current memory of the server and workers."""
        measurement = Measurement(seconds, get_memory_mb(self.process))
        return Result(task, data, measurement, note=note, interface="HTTP")

    def summarize_latencies(self, task: str, data: str, latencies: list[float], *notes: str) -> Result:
        """Return a result with the 99th percentile of `latencies`, and a note of the median and `notes`."""
        note = "; ".join([f"median {1e3 * np.median(latencies):.1f} ms", *notes])
        return self.build_result(f"{task}, p99", data, float(np.quantile(latencies, 0.99)), note)


def measure_large_database() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        catalogue = Path(directory, "products.csv")
        database = Path(directory, "lists.db")
        products = _generate_products()
        products.to_csv(catalogue, index=False)
        _write_log(database, products)
        with _run_server(database, "--catalogue", catalogue) as server:
            yield server.build_result("start the app", LARGE_DATA, server.startup_seconds)
            yield from asyncio.run(_measure_list_actions(server, products))
            yield asyncio.run(_measure_search(server, products))
            yield asyncio.run(_measure_report(server))


def measure_datasets() -> Iterator[Result]:
    bl.datasets.completejourney()  # excludes the download from the timing
    with tempfile.TemporaryDirectory() as directory:
        with _run_server(Path(directory, "demo.db")) as server:
            yield server.build_result("start the demo", "Complete Journey", server.startup_seconds)
        for spec in ("ease", "ranker"):
            yield _measure_recommend(spec, Path(directory))


def _generate_products() -> pd.DataFrame:
    """Return products with valid EANs, and names of two to five pseudo-words from a Zipf distribution."""
    rng = np.random.default_rng(0)
    syllables = ["".join(pair) for pair in itertools.product("bcdfghklmnprstvz", "aeiou")]
    vocabulary = np.array(["".join(rng.choice(syllables, rng.integers(2, 5))) for _ in range(30_000)])
    terms = vocabulary[_sample_zipf(rng, len(vocabulary), (PRODUCT_COUNT, 7))].tolist()
    digits = (400_000_000_000 + np.arange(PRODUCT_COUNT))[:, None] // 10 ** np.arange(11, -1, -1) % 10
    check_digits = -(digits @ np.tile([1, 3], 6)) % 10
    return pd.DataFrame(
        {
            "ean": (4_000_000_000_000 + 10 * np.arange(PRODUCT_COUNT) + check_digits).astype(str),
            "name": [" ".join(row[: 2 + index % 4]) for index, row in enumerate(terms)],
            "brand": [row[-1] for row in terms],
            "category": vocabulary[rng.integers(500, size=PRODUCT_COUNT)],
        }
    )


def _sample_zipf(rng: np.random.Generator, count: int, size: Any) -> np.ndarray:
    """Return `size` integers below `count`, with approximately Zipf-distributed frequencies."""
    return (count ** rng.random(size)).astype(int) - 1


def _write_log(database: Path, products: pd.DataFrame) -> None:
    """Insert half a year of events on `products` into `database`. List n has the token "token-n"."""
    rates = dict.fromkeys(DEFAULT_SPECS, lists.Rates(0.2, 0.1, 0.01, 0.005))
    user_count = round(1.05 * EVENT_COUNT * 300 / len(lists.simulate(rates, 300, ITEMS_PER_LIST)))
    log = lists.simulate(rates, user_count, ITEMS_PER_LIST)
    log = log.sort_values("time", kind="stable").head(EVENT_COUNT)
    rng = np.random.default_rng(0)
    product_indices = np.array(
        [pd.unique(_sample_zipf(rng, LOGGED_PRODUCT_COUNT, 200))[:ITEMS_PER_LIST] for _ in range(user_count)]
    )
    user = log["user"].cat.codes.to_numpy(int)
    events = (
        products.iloc[product_indices[user, log["item"].cat.codes]]
        .rename(columns={"ean": "item"})
        .assign(list=user + 1, assignment="random", revision=0, label=lambda table: table["name"])
        .assign(time=log["time"].dt.as_unit("us").astype("int64").to_numpy())
        .assign(**{column: log[column].to_numpy(str) for column in ("recommender", "state")})
    )
    list_rows = events.drop_duplicates("list").assign(id=lambda table: table["list"], name="")
    tables = {
        "lists": list_rows.assign(token_hash=[hash_token(f"token-{list_id}") for list_id in list_rows["id"]]),
        "entries": events.drop_duplicates(["list", "item"], keep="last"),
        "events": events,
    }
    with closing(open_for_writing(database)) as connection:
        for name, table in tables.items():
            columns = [column for _, column, *_ in connection.execute(f"PRAGMA table_info({name})")]
            connection.execute("BEGIN")
            table.filter(columns).to_sql(name, connection, if_exists="append", index=False)


@contextmanager
def _run_server(database: Path, *options: str | Path) -> Iterator[Server]:
    start_time = time.perf_counter()
    command: list[str | Path] = [BASKETLAB, "serve", "--db", database, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            output = "".join(itertools.takewhile(lambda line: "Stop with" not in line, process.stderr))
            match = re.search(r"http://127.0.0.1:(\d+)", output)
            assert match, output
            startup_seconds = time.perf_counter() - start_time
            yield Server(database, psutil.Process(process.pid), int(match[1]), startup_seconds)
        finally:
            process.terminate()


async def _measure_list_actions(server: Server, products: pd.DataFrame) -> list[Result]:
    """Apply load for LOAD_SECONDS, after the first fit on the log. Background refits continue meanwhile."""
    async with server.open_client() as operator, asyncio.timeout(600):
        while not (await operator.send_request("recommend", {}))["items"]:
            await asyncio.sleep(0.5)
    new_items = products["ean"].tolist()[LOGGED_PRODUCT_COUNT:]

    async def run_client(client_index: int) -> Client:
        async with server.open_client(f"token-{client_index + 1}") as client:
            for item_index in itertools.count(client_index, CLIENT_COUNT):
                if time.perf_counter() > deadline:
                    break
                for action in ("add", "purchase", "put_back", "delete"):
                    body = {"action": action, "item": new_items[item_index], "key": f"{action} {item_index}"}
                    await client.send_request("list/actions", body)
                assert (await client.send_request("list/suggestions"))["suggestions"]
            return client

    start_cpu_seconds = server.get_cpu_seconds()
    deadline = time.perf_counter() + LOAD_SECONDS
    clients = await asyncio.gather(*map(run_client, range(CLIENT_COUNT)))
    cpu_seconds = server.get_cpu_seconds() - start_cpu_seconds
    action_latencies = [seconds for client in clients for seconds in client.latencies["list/actions"]]
    suggestion_latencies = [seconds for client in clients for seconds in client.latencies["list/suggestions"]]
    count = len(action_latencies)
    assert (read_events(server.database)["state"] != "offered").sum() == EVENT_COUNT + count
    data = f"{LARGE_DATA}, {CLIENT_COUNT} clients"
    throughput = f"{count / LOAD_SECONDS:,.0f} actions a second, {count / cpu_seconds:,.0f} per CPU second"
    return [
        server.summarize_latencies("list action", data, action_latencies, throughput),
        server.summarize_latencies("suggestions", data, suggestion_latencies, "one request per 4 actions"),
    ]


async def _measure_search(server: Server, products: pd.DataFrame) -> Result:
    """Search for prefixes of the names of `products`, prefixes with a typo, and barcodes."""
    rng = np.random.default_rng(0)
    async with server.open_client() as client:
        for index, product in enumerate(products.sample(QUERY_COUNT, random_state=0).itertuples()):
            prefix = product.name[: rng.integers(1, len(product.name) + 1)]
            text = (prefix, prefix, prefix + "qu", product.ean)[index % 4]
            matches = (await client.send_request("search", {"text": text}))["products"]
            assert bool(matches) == (index % 4 != 2)
    latencies = client.latencies["search"]
    return server.summarize_latencies("catalogue search", f"{PRODUCT_COUNT:,} products", latencies)


async def _measure_report(server: Server) -> Result:
    async with server.open_client() as operator:
        assert (await operator.send_request("admin/benchmark", method="GET"))["events"] >= EVENT_COUNT
    return server.build_result("operator's benchmark", LARGE_DATA, operator.latencies["admin/benchmark"][0])


def _measure_recommend(spec: str, directory: Path) -> Result:
    """Request recommendations for Ta-Feng's carts, and check a sample against `Model.recommend`."""
    baskets = bl.datasets.tafeng()
    model = bl.model(spec).fit(baskets)
    model_path = directory / f"{spec}.model"
    model.save(model_path)
    customers = baskets.get_customer_ids()
    bodies = [
        {"customer": customers[b], "cart": baskets.items[baskets.item[start:stop]].tolist()}
        for b, (start, stop) in enumerate(itertools.pairwise(baskets.indptr[: QUERY_COUNT + 1]))
    ]

    async def collect_latencies(server: Server) -> list[float]:
        async with server.open_client() as client:
            responses = [await client.send_request("recommend", body) for body in bodies]
        for body, response in zip(bodies[::20], responses[::20], strict=True):
            assert [row["item"] for row in response["items"]] == model.recommend(**body)["item"].tolist()
        return client.latencies["recommend"]

    with _run_server(directory / f"{spec}.db", "--model", model_path) as server:
        latencies = asyncio.run(collect_latencies(server))
        return server.summarize_latencies(f"POST /api/recommend, `{spec}`", "Ta-Feng", latencies)


BENCHMARKS = (measure_large_database, measure_datasets)
