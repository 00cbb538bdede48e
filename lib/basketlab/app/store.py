"""The data access layer for lists, entries and events. Call its writes through `Database.submit_write`."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from basketlab.app.actions import LISTED_STATES, Action, Conflict, Entry, plan_action, plan_undo
from basketlab.app.catalogue import Product
from basketlab.app.clock import MICROSECONDS_PER_SECOND, EventClock
from basketlab.app.http_errors import ApiError
from basketlab.app.tokens import generate_token, hash_token
from basketlab.ingest.event_database import USER_PREFIX
from basketlab.lists.log import MICROSECONDS_PER_DAY

MAX_LIST_ITEMS = 2_000
# The duration, in microseconds, for which a declined or deleted item is not suggested.
_SUGGESTION_COOLDOWN = 30 * MICROSECONDS_PER_DAY
# The maximum backdating in microseconds. A larger age probably comes from an incorrect client clock.
_MAX_ACTION_AGE = 14 * MICROSECONDS_PER_DAY
_SELECT_ENTRIES = f"SELECT {', '.join(Entry._fields)} FROM entries WHERE list = ?"


class Arm(NamedTuple):
    """An arm of the experiment: a recommender and its assignment method, "random" or "adaptive"."""

    recommender: str
    assignment: str = "random"


class Command(NamedTuple):
    """An action on an item. Except for `product`, the fields are those of `POST /api/list/actions`."""

    action: Action
    item: str
    product: Product | None = None  # the product to add if the list has no entry for `item`
    key: str | None = None  # the idempotency key
    revision: int | None = None
    undoes: str | None = None
    base_revision: int | None = None  # the client's revision of the list (`seen` in the API)
    age_seconds: float = 0


class CommandResult(NamedTuple):
    """The list's revision after a command, or None for a no-op, and the conflict that it resolved."""

    revision: int | None
    conflict: Conflict | None = None


def format_user_id(list_id: int) -> str:
    """Return the log's user id for `list_id`."""
    return f"{USER_PREFIX}{list_id}"


class Store:
    """Reads and writes the lists, entries and events in `connection`, with timestamps from `clock`."""

    def __init__(self, connection: sqlite3.Connection, clock: EventClock) -> None:
        self._execute = connection.execute
        self._clock = clock

    def create_list(self, arm: Arm) -> tuple[int, str]:
        """Create a list in `arm`, and return its id and token."""
        token = generate_token()
        query = "INSERT INTO lists (token_hash, recommender, assignment, created) VALUES (?, ?, ?, ?)"
        cursor = self._execute(query, [hash_token(token), *arm, self._clock.transaction_time])
        return cursor.lastrowid or 0, token

    def find_list_id(self, token: str) -> int | None:
        """Return the id of the list with `token`, or None."""
        return self._fetch_scalar("SELECT id FROM lists WHERE token_hash = ?", hash_token(token))

    def is_erased(self, token: str) -> bool:
        """Return whether `token` belonged to an erased list."""
        return bool(self._fetch_scalar("SELECT 1 FROM erased_tokens WHERE token_hash = ?", hash_token(token)))

    def erase_list(self, list_id: int) -> None:
        """Delete the list `list_id` with its entries and events, leaving its token's hash as a tombstone."""
        self._execute("INSERT INTO erased_tokens SELECT token_hash FROM lists WHERE id = ?", [list_id])
        self._execute("DELETE FROM lists WHERE id = ?", [list_id])

    def rename_list(self, list_id: int, name: str) -> None:
        """Set the name of the list `list_id` to `name`."""
        self._execute("UPDATE lists SET name = ? WHERE id = ?", [name, list_id])

    def get_arm(self, list_id: int) -> Arm:
        """Return the arm of the list `list_id`."""
        return Arm(*self._fetch_list(list_id, "recommender, assignment"))

    def set_arm(self, list_id: int, arm: Arm) -> None:
        """Assign the list `list_id` to `arm`."""
        self._execute("UPDATE lists SET recommender = ?, assignment = ? WHERE id = ?", [*arm, list_id])

    def get_last_event_id(self) -> int:
        """Return the highest event id, or 0 for an empty log."""
        return self._fetch_scalar("SELECT max(id) FROM events") or 0

    def has_purchase_changes(self, after_id: int) -> bool:
        """Return whether a purchase or an undo was logged after the event `after_id`."""
        query = "SELECT 1 FROM events WHERE id > ? AND state IN ('purchased', 'undo')"
        return bool(self._fetch_scalar(query, after_id))

    def serialize_list(self, list_id: int) -> dict[str, Any]:
        """Return the API's representation of the list `list_id`."""
        rows = self._execute(
            f"""SELECT item, name, category, state, coalesce(nullif(label, ''), name) FROM entries
            WHERE list = ? AND state IN {LISTED_STATES}
            ORDER BY category = '', category, name COLLATE NOCASE""",
            [list_id],
        )
        items = [
            {"item": item, "name": name, "category": category, "state": state, "label": label}
            for item, name, category, state, label in rows
        ]
        name, revision = self._fetch_list(list_id, "name, revision")
        return {"list": format_user_id(list_id), "name": name, "revision": revision, "items": items}

    def backfill_labels(self, find_product: Callable[[str], Product | None]) -> None:
        """Fill each empty label from `find_product`. Entries from schema version 1 have no label."""
        query = "SELECT list, item, name FROM entries WHERE label = ''"
        for list_id, item, name in self._execute(query).fetchall():
            label = product.label if (product := find_product(item)) else name
            self._execute("UPDATE entries SET label = ? WHERE list = ? AND item = ?", [label, list_id, item])

    def get_excluded_entries(self, list_id: int) -> list[Entry]:
        """Return the entries of `list_id` that are listed or in their suggestion cooldown, newest first."""
        rows = self._execute(
            f"""{_SELECT_ENTRIES} AND (state IN {LISTED_STATES} OR state != 'offered' AND time > ?)
            ORDER BY revision DESC""",
            [list_id, self._clock.read_time() - _SUGGESTION_COOLDOWN],
        )
        return list(map(Entry._make, rows))

    def log_offers(self, list_id: int, products: Sequence[Product], arm: Arm) -> list[Product]:
        """Log `products` as offers by `arm` to `list_id`, except those whose offer is already open.

        Return `products` without the items that a concurrent action has listed, declined or deleted.
        """
        now = self._clock.transaction_time
        offered_products = []
        for product in products:
            entry = self._fetch_entry(list_id, product.item)
            is_in_cooldown = entry and entry.state != "offered" and entry.time > now - _SUGGESTION_COOLDOWN
            if is_in_cooldown or (entry and entry.state in LISTED_STATES):
                continue
            if not entry or (entry.state, entry.recommender, entry.assignment) != ("offered", *arm):
                offer = self._append_event(list_id, Entry.from_product(product, "offered", *arm), now)
                self._save_entry(list_id, offer)
            offered_products.append(product)
        return offered_products

    def apply_command(self, list_id: int, command: Command) -> CommandResult:
        """Apply `command` to the list `list_id`. Return the result, or the stored one for a repeated key."""
        if stored_request := self._fetch_request(list_id, command.key):
            action, item, revision, conflict = stored_request
            if action != command.action or command.item not in (item, ""):
                raise ApiError(409, "`key` was already used for another action; expected a unique key.")
            return CommandResult(revision, conflict)
        if command.undoes:
            _, item, revision, _ = self._fetch_request(list_id, command.undoes) or (None, "", None, None)
            command = command._replace(item=item, revision=revision)
        result = self._execute_command(list_id, command)
        if command.key:
            row = [list_id, command.key, command.action, command.item, *result]
            self._execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?)", row)
        return result

    def _execute_command(self, list_id: int, command: Command) -> CommandResult:
        (creation_time,) = self._fetch_list(list_id, "created")
        entry = self._fetch_entry(list_id, command.item)
        if command.action == "undo":
            steps, conflict = plan_undo(entry, command.revision)
        else:
            steps, conflict = plan_action(command.action, entry, command.product, command.base_revision)
        if not steps:
            return CommandResult(None, conflict)
        if not (entry and entry.state in LISTED_STATES) and steps[0].state == "to_buy":
            self._require_capacity(list_id)
        timestamp = self._compute_event_time(list_id, command, creation_time)
        for step in steps:
            logged_entry = self._append_event(list_id, step, timestamp)
            if step.state == "undo":
                entry = step.previous_entry
                entry = entry and entry._replace(label=step.label, undo_revision=logged_entry.revision)
            elif conflict == "needed_again":  # not undoable: two events are logged, and an undo reverts one
                entry = logged_entry._replace(before=None)
            else:
                entry = logged_entry._replace(before=json.dumps(entry and entry._replace(before=None)))
        if entry:
            self._save_entry(list_id, entry)
        else:
            self._execute("DELETE FROM entries WHERE list = ? AND item = ?", [list_id, command.item])
        return CommandResult(logged_entry.revision, conflict)

    def _compute_event_time(self, list_id: int, command: Command, creation_time: int) -> int:
        """Backdate `command` by its age, but not before the item's previous event or `creation_time`."""
        now = self._clock.transaction_time
        if command.age_seconds <= 0:
            return now
        query = "SELECT time FROM events WHERE list = ? AND item = ? ORDER BY id DESC LIMIT 1"
        earliest_time = self._fetch_scalar(query, list_id, command.item) or creation_time
        age = round(min(command.age_seconds * MICROSECONDS_PER_SECOND, _MAX_ACTION_AGE))
        return min(now, max(earliest_time, now - age))

    def _append_event(self, list_id: int, entry: Entry, timestamp: int) -> Entry:
        """Log `entry` at `timestamp`, and return it with that time and the list's new revision."""
        revision = self._fetch_list(list_id, "revision")[0] + 1
        self._execute("UPDATE lists SET revision = ? WHERE id = ?", [revision, list_id])
        self._execute(
            "INSERT INTO events (time, list, item, recommender, state, assignment) VALUES (?, ?, ?, ?, ?, ?)",
            [timestamp, list_id, entry.item, entry.recommender, entry.state, entry.assignment],
        )
        return entry._replace(time=timestamp, revision=revision)

    def _save_entry(self, list_id: int, entry: Entry) -> None:
        self._execute(f"REPLACE INTO entries VALUES (?{', ?' * len(entry)})", [list_id, *entry])

    def _fetch_entry(self, list_id: int, item: str) -> Entry | None:
        row = self._execute(f"{_SELECT_ENTRIES} AND item = ?", [list_id, item]).fetchone()
        return row and Entry(*row)

    def _fetch_request(self, list_id: int, key: str | None) -> tuple[Any, ...] | None:
        query = "SELECT action, item, revision, conflict FROM requests WHERE list = ? AND key = ?"
        return self._execute(query, [list_id, key]).fetchone()

    def _fetch_list(self, list_id: int, columns: str) -> tuple[Any, ...]:
        if row := self._execute(f"SELECT {columns} FROM lists WHERE id = ?", [list_id]).fetchone():
            return row
        raise ApiError(401, "The app no longer has this list.")

    def _require_capacity(self, list_id: int) -> None:
        query = f"SELECT count(*) FROM entries WHERE list = ? AND state IN {LISTED_STATES}"
        if self._fetch_scalar(query, list_id) >= MAX_LIST_ITEMS:
            raise ApiError(409, f"A list holds at most {MAX_LIST_ITEMS:,} items. Delete some first.")

    def _fetch_scalar(self, query: str, *parameters: object) -> Any:
        row = self._execute(query, parameters).fetchone()
        return row and row[0]
