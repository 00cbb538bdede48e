"""The state machine of a list entry, and the resolution of conflicts between devices."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from basketlab.app.catalogue import Product
from basketlab.app.http_errors import ApiError

Action = Literal["add", "accept", "decline", "purchase", "put_back", "delete", "undo"]
Conflict = Literal["kept", "restored", "needed_again"]
NO_RECOMMENDER = ""  # the recommender name of an item that the shopper added manually
LISTED_STATES = ("to_buy", "purchased")


class Entry(NamedTuple):
    """An item's current state on a list: a row of the `entries` table."""

    item: str
    name: str
    category: str
    state: str
    recommender: str = NO_RECOMMENDER
    assignment: str = "random"
    time: int = 0
    revision: int = 0  # the list's revision when the item entered this state
    before: str | None = None  # the entry that `undo` restores, as JSON
    label: str = ""
    undo_revision: int = 0  # the list's revision when an undo restored this entry

    @classmethod
    def from_product(
        cls, product: Product, state: str, recommender: str = NO_RECOMMENDER, assignment: str = "random"
    ) -> Entry:
        """Return an entry for `product` in `state`, attributed to `recommender` and `assignment`."""
        item, name, category, label = product
        return cls(item, name, category, state, recommender, assignment, label=label)

    @property
    def product(self) -> Product:
        """The entry's product."""
        return Product(self.item, self.name, self.category, self.label or self.name)

    @property
    def previous_entry(self) -> Entry | None:
        """The deserialized `before` field."""
        fields = json.loads(self.before or "null")
        return Entry(*fields) if fields else None

    def has_changed_since(self, revision: int) -> bool:
        """Return whether an action or an undo changed the entry after the list's `revision`."""
        return max(self.revision, self.undo_revision) > revision


class ActionPlan(NamedTuple):
    """The entries to log, in order, and the conflict that they resolve. The state "undo" reverts a change."""

    steps: Sequence[Entry] = ()
    conflict: Conflict | None = None


class _Transition(NamedTuple):
    source_states: tuple[str, ...]
    target_state: str
    no_op_states: tuple[str, ...]


_TRANSITIONS = {
    "add": _Transition(("purchased",), "to_buy", ("to_buy",)),
    "accept": _Transition(("offered",), "to_buy", LISTED_STATES),
    "decline": _Transition(("offered",), "declined", (*LISTED_STATES, "declined", "deleted")),
    "purchase": _Transition(("to_buy",), "purchased", ("purchased",)),
    "put_back": _Transition(("purchased",), "to_buy", ("to_buy",)),
    "delete": _Transition(LISTED_STATES, "deleted", ("deleted",)),
}


def plan_action(
    action: Action, entry: Entry | None, product: Product | None, base_revision: int | None = None
) -> ActionPlan:
    """Return the plan for an `action` other than undo on `entry`. `product` is added if it is not listed.

    `base_revision` is the client's revision of the list. In a conflict with a later change, a requested item
    stays on the list and a purchase is logged.
    """
    if base_revision is not None and (entry is None or entry.has_changed_since(base_revision)):
        resolution = _resolve_conflict(action, entry, entry.product if entry else product, base_revision)
        if resolution:
            return resolution
    transition = _TRANSITIONS[action]
    if entry and entry.state in transition.source_states:
        return ActionPlan([entry._replace(state=transition.target_state)])
    if entry and entry.state in transition.no_op_states:
        return ActionPlan()
    if action == "accept" and entry:  # another device declined the offer, so this is a manual addition
        product = entry.product
    if action in ("add", "accept") and product:
        return ActionPlan([Entry.from_product(product, "to_buy")])
    if action == "add":
        raise ApiError(404, "That item is not in the catalogue. Type its name instead.")
    raise ApiError(409, f"{entry.product.label if entry else 'That item'} is not on the list.")


def plan_undo(entry: Entry | None, revision: int | None) -> ActionPlan:
    """Return the plan that reverts the change to `entry` at `revision`, which is None for a no-op action."""
    if revision is None:
        return ActionPlan()
    if not entry or not entry.before or entry.revision != revision:
        label = entry.product.label if entry else "the item"
        raise ApiError(409, f"That cannot be undone: {label} has changed since.")
    return ActionPlan([entry._replace(state="undo")])


def _resolve_conflict(
    action: Action, entry: Entry | None, product: Product | None, base_revision: int
) -> ActionPlan | None:
    """Return the plan for `action` if it conflicts with a change after `base_revision`, or else None."""
    if entry and entry.state == "to_buy":
        if action in ("delete", "decline"):
            return ActionPlan(conflict="kept")
        if action == "purchase" and entry.revision > base_revision:
            return ActionPlan([entry._replace(state="purchased"), entry], "needed_again")
    if entry and entry.state in LISTED_STATES:
        return None
    if action == "delete" or (action == "decline" and not entry):
        return ActionPlan()
    if action not in ("purchase", "put_back") or not product:
        return None
    target_state = _TRANSITIONS[action].target_state
    if entry and entry.state == "deleted" and (restored_entry := entry.previous_entry):
        if restored_entry.state == target_state == "purchased" and restored_entry.revision > base_revision:
            return ActionPlan()  # the other device already logged this purchase
        steps = [entry._replace(state="undo")]  # an undo preserves the entry's recommender
    else:
        restored_entry = Entry.from_product(product, "to_buy")
        steps = [restored_entry]
    if restored_entry.state != target_state:
        steps.append(restored_entry._replace(state=target_state))
    return ActionPlan(steps, "restored")
