"""Erasing customers from a fitted model: from its sales, their provenance, and its learned state."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from basketlab.data.baskets import Baskets
from basketlab.errors import format_count, require
from basketlab.ingest.baskets import IngestedBaskets, as_ingested
from basketlab.models.base import Model
from basketlab.shop.filters import find_id_indices, normalize_ids
from basketlab.shop.update import get_fit_id

_QUOTED_ID_LENGTH = 40  # a note may quote only this many characters of an id


def erase_customers[M: Model](model: M, customers: Iterable[str]) -> M:
    """Refit `model` on its sales without `customers`, and return it. An error leaves it unchanged.

    Unknown ids are logged, and raise InputError if no id is known. The fit id is preserved, because the app
    would reject a different fit and keep serving the erased data.
    """
    ids = _find_known_ids(as_ingested(model.baskets), customers)
    remaining = _remove_customers(model.baskets, ids)
    require(
        len(remaining),
        "Erasing `customers` would leave no sales, so the model is unchanged. Delete the model instead.",
    )
    refitted = copy(model)
    refitted.fit(remaining)
    refitted.fit_state = refitted.fit_state._replace(
        fit_id=get_fit_id(model),
        last_update=f"Erased {format_count(len(ids), 'customer')}, and refitted the model.",
        relearn_days=model.fit_state.relearn_days,
    )
    model.__dict__ = vars(refitted)
    return model


def _find_known_ids(baskets: IngestedBaskets, customers: Iterable[str]) -> set[str]:
    """Return the normalized ids of `customers` that occur anywhere in `baskets`. Log the others."""
    tables = [table for table in (baskets, baskets.receipts) if table is not None]
    stored_ids = pd.Index(_get_exempt_accounts(baskets), dtype="str")
    stored_ids = stored_ids.append([table.customers for table in tables]).unique()
    ids = list(dict.fromkeys(normalize_ids(customers, stored_ids)))
    require(ids, "`customers` is empty; expected at least one customer id.")
    notes = "\n".join(note for table in tables for note in table.notes)
    known_ids = [key for key in ids if key in stored_ids or repr(key) in notes]
    examples = ", ".join(map(repr, ids[:3])) + ", ..." * (len(ids) > 3)
    require(known_ids, f"No id in `customers` is in the model, so it is unchanged. Check the ids: {examples}")
    find_id_indices(ids, pd.Index(known_ids), "customers")  # only logs the unknown ids
    return set(known_ids)


def _get_exempt_accounts(baskets: IngestedBaskets) -> list[str]:
    """Return the entries of `baskets.options.keep` that are neither an item's id nor its name."""
    catalogue = baskets.get_receipts().catalogue
    item_labels = {*catalogue.index, *catalogue.get("name", ())} if baskets.options.keep else ()
    return [entry for entry in baskets.options.keep if entry not in item_labels]


def _remove_customers(baskets: Baskets, ids: set[str]) -> Baskets:
    """Return `baskets` without the sales, receipts, profiles, notes and rule exemptions of `ids`."""
    if not isinstance(baskets, IngestedBaskets):
        return _filter_table(baskets, ids)
    erased_accounts = ids.intersection(_get_exempt_accounts(baskets))
    keep = tuple(entry for entry in baskets.options.keep if entry not in erased_accounts)
    remaining = replace(
        _filter_table(baskets.get_receipts(), ids), options=replace(baskets.options, keep=keep)
    )
    if baskets.receipts is None or not len(remaining):
        return remaining
    # A walk-in account's sales are anonymous, so only its receipts identify them.
    return replace(remaining.apply_sales_rules(), notes=_filter_notes(baskets.notes, ids))


def _filter_table[B: Baskets](table: B, ids: set[str]) -> B:
    """Return `table` without the baskets, profiles and notes of `ids`."""
    is_erased = np.append(table.customers.isin(ids), False)  # the last entry is for ANONYMOUS
    return replace(table.select(~is_erased[table.customer]), notes=_filter_notes(table.notes, ids))


def _filter_notes(notes: tuple[str, ...], ids: set[str]) -> tuple[str, ...]:
    """Return the `notes` that quote none of `ids`."""
    quoted_ids = {repr(text) for key in ids for text in (key, key[:_QUOTED_ID_LENGTH])}
    return tuple(note for note in notes if not any(quoted_id in note for quoted_id in quoted_ids))
