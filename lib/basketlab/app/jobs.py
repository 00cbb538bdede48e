"""The worker processes' jobs: refitting models on the event log, reassigning lists, and the benchmark."""

import json
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

import basketlab as bl
from basketlab import lists, progress
from basketlab.app.catalogue import FREE_TEXT_PREFIX
from basketlab.app.recommender import SUGGESTION_HORIZON_DAYS
from basketlab.app.store import format_user_id
from basketlab.ingest.event_database import open_database_read_only, read_events
from basketlab.ingest.list_log import read_log
from basketlab.lists.log import MICROSECONDS_PER_DAY
from basketlab.lists.trajectories import build_trajectories
from basketlab.models.base import Model


@dataclass(frozen=True)
class ModelSource:
    """A recommender's model: the file at `path`, or `spec` fitted on the demo data or on the log alone."""

    spec: str = ""
    path: Path | None = None
    is_demo: bool = False
    # The model's item id for each catalogue id that differs from it.
    item_id_map: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_log_only(self) -> bool:
        """Whether the event log is the model's only training data."""
        return not (self.path or self.is_demo)

    def load_base_model(self) -> Model | None:
        """Return the model without the event log's data, or None if it is log-only."""
        if self.is_log_only:
            return None
        with progress.suppress_output():
            return bl.load(self.path) if self.path else bl.model(self.spec).fit(bl.datasets.completejourney())


def refit_models(database_path: Path, sources: Mapping[str, ModelSource], output_path: Path) -> None:
    """Add the purchases in `database_path` to the model of each of `sources`, and pickle to `output_path`.

    A model without data is None. A file is used because a large model in a pipe would block the event loop.
    """
    purchases = read_purchases(database_path)
    models = {}
    for name, source in sources.items():
        model = source.load_base_model()
        if len(purchases):
            item_ids = purchases["item"].map(source.item_id_map).fillna(purchases["item"])
            baskets = bl.read(purchases.assign(item=item_ids))
            if model is None:
                model = bl.model(source.spec).fit(baskets)
            elif model.baskets.dated:
                # `update` would refit every time, because the purchases are later than the file's sales.
                model.set_training_data(model.baskets.extend(replace(baskets, level=model.baskets.level)))
        models[name] = model and warm_up_model(model)
    with output_path.open("wb") as file:
        pickle.dump(models, file, protocol=5)


def load_refitted_models(path: Path) -> dict[str, Model | None]:
    """Return the models that `refit_models` wrote to `path`."""
    with path.open("rb") as file:
        return pickle.load(file)


def warm_up_model(model: Model) -> Model:
    """Run each type of query once to fill the caches of `model` and load compiled code. Return `model`."""
    customer = next(iter(model.baskets.customers), None)
    cart = model.baskets.items[:1]
    for within in (None, SUGGESTION_HORIZON_DAYS):
        model.recommend(customer, cart, exclude=cart, explain=True, within=within)
    return model


def read_purchases(database_path: Path) -> pd.DataFrame:
    """Return the purchases in `database_path` as sales, except undone ones and private free-text items."""
    log = read_log(database_path)
    trajectories = build_trajectories(log, int(log.time.max(initial=0)), adaptive=True)
    steps = trajectories.steps
    is_purchase = steps.is_purchase
    rows = trajectories.first_row[steps.trajectory[is_purchase]]
    times = (log.time[rows] + steps.age[is_purchase] * MICROSECONDS_PER_DAY).astype("datetime64[us]")
    sales = pd.DataFrame({"customer": log.user[rows], "item": log.item[rows], "time": times})
    query = (
        f"SELECT item, name, category FROM entries WHERE item NOT GLOB '{FREE_TEXT_PREFIX}*' GROUP BY item"
    )
    with open_database_read_only(database_path) as connection:
        products = pd.read_sql(query, connection)
    return sales.astype({"item": "str"}).merge(products.astype("str"))


def compute_reassignments(
    database_path: Path, after_id: int, policy: lists.Policy, recommenders: Sequence[str], now: pd.Timestamp
) -> dict[int, str]:
    """Return, by list id, the name in `recommenders` that `policy` reassigns the list to at `now`.

    Only the adaptive lists in `database_path` with events after `after_id` are evaluated.
    """
    with open_database_read_only(database_path) as connection:
        active_lists = connection.execute(
            """SELECT id, recommender FROM lists
            WHERE assignment = 'adaptive' AND id IN (SELECT list FROM events WHERE id > ?)""",
            [after_id],
        ).fetchall()
    if not active_lists:
        return {}
    events = read_events(database_path)
    rows_by_user = events.groupby("user").indices
    reassignments = {}
    for list_id, current_name in active_lists:
        tallies = lists.tallies(events.take(rows_by_user.get(format_user_id(list_id), [])), now)
        if (new_name := policy.choose(current_name, tallies, recommenders)) != current_name:
            reassignments[list_id] = new_name
    return reassignments


def build_report(database_path: Path) -> dict[str, Any]:
    """Return the list benchmark of `database_path` as JSON values, up to the app's last heartbeat."""
    benchmark = lists.benchmark(database_path)
    log = benchmark.estimates.log
    requirements = benchmark.needs
    tables = {
        "counts": benchmark.counts,
        "summary": benchmark.summary,
        "offers": benchmark.offers,
        "rates": benchmark.rates,
        "curves": benchmark.curves(),
    }
    return {
        "end": benchmark.end.isoformat(),
        "events": len(log.time),
        "lists": len(log.user.categories),
        "verdict": benchmark.verdict,
        "needs": requirements and requirements._asdict(),
        "notes": benchmark.notes,
        **{name: json.loads(table.to_json(orient="records")) for name, table in tables.items()},
    }
