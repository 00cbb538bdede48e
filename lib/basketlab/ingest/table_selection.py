"""Choosing among the tables of the inputs. Tables that may need a join are a question."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from basketlab.errors import InputError, format_list, format_option
from basketlab.ingest.columns import ColumnIndices, MissingColumnError, Role, match_columns
from basketlab.ingest.conventions import normalize_word
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.raw_table import RawTable
from basketlab.ingest.sources import translate_file_errors
from basketlab.ingest.sql import apply_vendor_conventions, quote_identifier, run_query
from basketlab.ingest.statuses import Meaning, look_up_status

_KEY_PATTERN = r"(id|no|nr|number|code|sku|ean)$|^(item|product|order|customer|basket|receipt)$"

type ColumnFinder = Callable[[RawTable], tuple[RawTable, ColumnIndices]]


class SelectedTable(NamedTuple):
    """A table to read: as stored, and `converted` to one row per item, with the `indices` of its columns."""

    stored: RawTable
    converted: RawTable
    indices: ColumnIndices
    source_index: int  # the sheets of one workbook or archive have the same index


def select_tables(
    sources: Sequence[Sequence[RawTable]],
    find_columns: ColumnFinder,
    roles: Mapping[str, Role],
    options: ReadOptions,
    can_join: bool,
) -> tuple[list[SelectedTable], list[str]]:
    """Return the tables of `sources` that have the required columns, and a note on each of the others.

    A source must have at least one. With `can_join`, a question advises a `query` where one is needed.
    """
    notes: list[str] = []
    if options.query:
        with translate_file_errors("the query's input"):
            result, notes = run_query([table for tables in sources for table in tables], options)
        sources = [[result]]
    visible = [table for tables in sources for table in tables if not table.skip_reason]
    may_need_join = can_join and len(visible) > 1
    selected: list[SelectedTable] = []
    failure: InputError | None = None
    for source_index, tables in enumerate(sources):
        usable, errors = [], []
        for table in (table for table in tables if not table.skip_reason):
            try:
                with translate_file_errors(table.name):
                    prepared = _mark_non_sales(table) if may_need_join else table
                    converted, indices = find_columns(apply_vendor_conventions(prepared, options))
                usable.append(SelectedTable(table, converted, indices, source_index))
            except MissingColumnError as error:
                errors.append((len(table.head), error))
        selected += [entry for entry in usable if not entry.converted.has_generated_ids] or usable
        if not usable and failure is None:
            no_table = InputError(f"No table can be read from {format_list(table.name for table in tables)}.")
            failure = max(errors, key=lambda entry: entry[0], default=(0, no_table))[1]
    if may_need_join:
        _check_joins(visible, selected, roles)
    if failure is not None:
        raise failure
    used = [entry.stored for entry in selected]
    for table in (table for tables in sources for table in tables if table not in used):
        notes.append(f"Skipped {table.name}: {table.skip_reason or 'it lacks a required column'}.")
    return selected, notes


def _mark_non_sales(table: RawTable) -> RawTable:
    """Return `table` with its name as each row's type if that name, such as Returns, means no sale."""
    if look_up_status(table.sql_name) not in (Meaning.RETURN, Meaning.CANCELLED) or not any(table.header):
        return table
    is_filled = (table.read_frame() != "").any(axis="columns")
    return table.assign_columns(pa.table({"record type": is_filled.map({True: table.sql_name, False: ""})}))


def _check_joins(tables: list[RawTable], selected: list[SelectedTable], roles: Mapping[str, Role]) -> None:
    """Raise InputError, with a query as advice, if `selected` may omit columns or repeat baskets."""
    headers_by_table: dict[RawTable, dict[str, str]] = {table: {} for table in tables}  # by role
    for table in tables:
        with suppress(InputError):
            indices = match_columns(table, roles, ReadOptions())
            headers_by_table[table] = {role: table.header[index] for role, index in indices.items()}
    used = {entry.stored: entry for entry in selected}

    def rank_table(table: RawTable) -> tuple[bool, bool, int]:
        has_items = table in used or "item" in headers_by_table[table]
        has_ids = table in used and not used[table].converted.has_generated_ids
        return (
            has_items,
            has_ids or "basket" in headers_by_table[table],
            int((table.sample != "").sum(axis=None)),
        )

    main = max(used or tables, key=rank_table)
    present = headers_by_table[main] | dict.fromkeys(
        used[main].indices.keys() - headers_by_table[main] if used else (), ""
    )
    headers, joins = list(main.header), []
    others = [table for table in tables if table is not main]
    for table in others * 2:  # the second pass reaches a table through one that the first has joined
        own, key_roles = headers_by_table[table], present.keys() & {"basket", "time"}
        is_duplicate = table in used and key_roles and own.keys() >= {"item", *key_roles}
        if not is_duplicate and own.keys() - present and (join := _build_join(table, own, headers, present)):
            joins.append(join)
            headers += table.header
            present = own | present
    # Generated basket ids cannot show that a sheet is a subset or a summary of another.
    main_rows = set(map(tuple, main.head))
    has_extract = False
    for stored, converted, _, source_index in selected:
        if converted.has_generated_ids and stored is not main and source_index == selected[0].source_index:
            is_summary = converted.layout != "lines" and stored.header[0] != main.header[0]
            has_extract |= is_summary or main_rows >= set(map(tuple, stored.head))
    if joins or has_extract or (main.needs_query and used):
        query = " ".join([f"SELECT * FROM {_quote_name(main.sql_name)}", *joins])
        schemas = "; ".join(f"{table.sql_name} ({format_list(table.header, 12)})" for table in tables[:20])
        raise InputError(
            f"There are several tables: {schemas}. Give {format_option('query', query)} or another SELECT "
            "statement that gives one row per item sold."
        )


def _build_join(
    table: RawTable, own: dict[str, str], headers: list[str], present: dict[str, str]
) -> str | None:
    """Return the JOIN clause for `table` if it has a unique key among `headers`, by name or else by role.

    `own` and `present` are the headers by role, of `table` and of the tables that are joined so far.
    """
    by_word = {normalize_word(header): header for header in headers}
    stem = re.sub("s$", "", normalize_word(table.sql_name))
    words = {key: stem + "id" if key.lower() == "id" else normalize_word(key) for key in table.header}
    pairs = [(key, by_word.get(word)) for key, word in words.items() if re.search(_KEY_PATTERN, word)]
    role = "basket" if "time" in own else "item"
    pairs += [(key, present.get(role)) for key in table.header if key == own.get(role) or key.lower() == "id"]
    for key, match in pairs:
        if match and table.sample[table.header.index(key)].is_unique:
            name = _quote_name(table.sql_name)
            renamed = f"(SELECT * RENAME ({_quote_name(key)} AS {_quote_name(match)}) FROM {name})"
            return f"LEFT JOIN {name if key == match else renamed} USING ({_quote_name(match)})"
    return None


def _quote_name(name: str) -> str:
    """Return `name` for SQL, quoted unless it cannot be a keyword: it has an underscore, or is a plural."""
    is_plain = re.fullmatch(r"[a-z]\w*(_\w+|[^sa]s)", name, re.ASCII | re.IGNORECASE)
    return name if is_plain else quote_identifier(name)
