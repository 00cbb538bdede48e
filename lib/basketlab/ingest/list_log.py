"""The reader of shopping-list logs: it validates a table and converts it to the canonical columns."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from basketlab.errors import InputError, require
from basketlab.ingest.columns import Role
from basketlab.ingest.event_database import is_database, read_events
from basketlab.ingest.options import Assignments, ReadOptions, parse_columns
from basketlab.ingest.sources import Source
from basketlab.ingest.tables import Table, read_table
from basketlab.lists.chain import DELETED, PURCHASED, TO_BUY
from basketlab.lists.log import ASSIGNMENTS, EVENT_TYPES, REQUIRED_COLUMNS, Log, normalize_recommender_name

_ROLES = {
    "time": Role("time", ["timestamp", "datetime", "event time"], ["date", "created at", "ts"]),
    "user": Role("text", ["user id"], ["customer", "customer id", "list", "list id"], is_id=True),
    "item": Role("text", ["item id"], ["product id", "product", "sku", "ean"], is_id=True),
    "recommender": Role("text", ["recommender id"], ["model", "algorithm"]),
    "state": Role("text", [], ["status", "event", "action"]),
    "assignment": Role("text"),
    "parallel_list": Role("text"),
    "observed_until": Role("time"),
}
_STATE_CODES = {name.replace("_", ""): code for code, name in enumerate(EVENT_TYPES)}
_STATE_CODES |= {"tobepurchased": TO_BUY, "1": TO_BUY, "0": PURCHASED, "-1": DELETED}
_ASSIGNMENT_CODES = {"": 0, "random": 0, "adaptive": 1}


def read_log(
    source: Source, columns: Assignments = None, date_format: str | None = None, encoding: str | None = None
) -> Log:
    """Return the log in `source`, in file order: a file, several files, a table or the app's database.

    `columns`, `date_format` and `encoding` are as for `basketlab.read`.
    """
    sources = source if isinstance(source, list | tuple) else [source]
    paths = [Path(part).expanduser() for part in sources if isinstance(part, str | os.PathLike)]
    if database_path := next(filter(is_database, paths), None):
        require(
            len(paths) == len(sources) and len({path.resolve() for path in paths}) == 1,
            f"{database_path} is the app's database, and holds its whole log. Give it without other files.",
        )
        return Log.from_frame(read_events(database_path))  # the app wrote these rows, so they are valid
    options = ReadOptions(parse_columns(columns), date_format, encoding=encoding)
    table = read_table(source, _ROLES, REQUIRED_COLUMNS, options, utc=True)
    for role in ("time", "user", "item", "state"):
        if (is_blank := table.frame[role].isna().to_numpy()).any():
            raise InputError(
                f"{table.describe_row(is_blank.argmax())} has no {role}. Fill it in, or remove the row."
            )
    expected_states = f"{', '.join(EVENT_TYPES)}, or 1, 0, -1"
    frame = table.frame.assign(
        state=_decode_column(table, "state", _STATE_CODES, EVENT_TYPES, expected_states)
    )
    _require_distinct_recommenders(table)
    if "assignment" in frame:
        expected = " or ".join(ASSIGNMENTS)
        frame["assignment"] = _decode_column(table, "assignment", _ASSIGNMENT_CODES, ASSIGNMENTS, expected)
    log = Log.from_frame(frame)
    return replace(log, file_index=table.file_index, columns=table.headers, set_aside=table.set_aside)


def _require_distinct_recommenders(table: Table) -> None:
    """Reject names such as "Pop" and "pop": if they are one recommender, its offers would be unmatched."""
    column = table.frame["recommender"].array
    name_by_key: dict[str, str] = {}
    for name in column.categories:
        other_name = name_by_key.setdefault(normalize_recommender_name(name), name)
        if other_name != name:
            first_rows = sorted(((column == text).argmax(), text) for text in (name, other_name))
            (_, first_name), (row, second_name) = first_rows
            raise InputError(
                f"{table.describe_row(row)}: is the recommender {second_name[:40]!r} the same as "
                f"{first_name[:40]!r}? Use one spelling if so, and otherwise rename one."
            )


def _decode_column(
    table: Table, role: str, code_by_token: Mapping[str, int], categories: Sequence[str], expected: str
) -> pd.Categorical:
    """Return the column `role` as `categories`. An unknown value raises an error that names its row."""
    column = table.frame[role].array
    category_codes = [code_by_token.get(_normalize_token(text), -1) for text in [*column.categories, ""]]
    codes = np.array(category_codes, np.int8)[column.codes]
    if (codes < 0).any():
        row = int(codes.argmin())
        raise InputError(
            f"{table.describe_row(row)}: unknown {role} {column[row][:40]!r}. Write {expected}; "
            f"or name another column with `columns` {role}=COLUMN."
        )
    return pd.Categorical.from_codes(codes, categories)


def _normalize_token(text: str) -> str:
    """Return `text` without case, word separators, or the ".0" that a spreadsheet appends to an integer."""
    return re.sub(r"[\s_]|(?<=[a-z])-|^\+|[.,]0+$", "", text.casefold().replace("−", "-"))
