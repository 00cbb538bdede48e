"""The one reader of users' tables: sales, carts, stock, catalogues and list logs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from basketlab import progress
from basketlab.data.arrays import Array
from basketlab.errors import InputError
from basketlab.ingest.columns import RequiredRoles, Role, collect_headers, match_columns, require_roles
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.raw_table import RawTable
from basketlab.ingest.sources import Source, open_sources, translate_file_errors
from basketlab.ingest.table_parts import TablePart
from basketlab.ingest.table_selection import ColumnFinder, select_tables
from basketlab.ingest.times import get_date_order
from basketlab.ingest.values import ParsedColumn


@dataclass(frozen=True)
class Table:
    """The rows of one or more tables, in file order, with a column for each role."""

    columns: dict[str, Any]  # sorted EncodedColumn for text, float64 for numbers, datetime64[us] for times
    parts: list[TablePart]
    date_order: str | None  # such as %d/%m/%Y, if the spelling of the dates does not determine it
    utc_offsets: Array | None  # each row's offset in seconds, if the local times have several
    notes: list[str]  # on the tables that were skipped or queried

    @cached_property
    def frame(self) -> pd.DataFrame:
        """`columns` as a DataFrame. Text is categorical, with sorted categories."""
        frame = dict(self.columns)
        for role, column in frame.items():
            if isinstance(column, EncodedColumn):
                categories = pd.Index(column.values, "str")
                frame[role] = pd.Categorical.from_codes(column.codes, categories, validate=False)
        return pd.DataFrame(frame, copy=False)

    @cached_property
    def headers(self) -> dict[str, str]:
        """Each role's header, in the first table that has it."""
        headers: dict[str, str] = {}
        for part in self.parts:
            headers |= {role: header for role, header in part.headers.items() if role not in headers}
        return headers

    @property
    def name(self) -> str:
        """The names of the tables, for messages."""
        return ", ".join(part.source.name for part in self.parts)

    @property
    def row_count(self) -> int:
        """The number of rows in `columns`."""
        return sum(part.row_count for part in self.parts)

    @cached_property
    def unused_headers(self) -> list[str]:
        """The headers of the columns without a role."""
        return list(dict.fromkeys(header for part in self.parts for header in part.unused_headers))

    @property
    def set_aside(self) -> dict[str, int]:
        """The number of dropped rows, by reason."""
        return dict(sum((part.set_aside for part in self.parts), Counter[str]()))

    @property
    def file_index(self) -> Array:
        """Each row's index in `parts`."""
        return np.repeat(np.arange(len(self.parts), dtype=np.int16), [part.row_count for part in self.parts])

    def describe_row(self, index: int) -> str:
        """Return the location of the row `index` of `columns`, such as "log.csv, row 12"."""
        for part in self.parts[:-1]:
            if index < part.row_count:
                return part.describe_row(index)
            index -= part.row_count
        return self.parts[-1].describe_row(index)


def read_table(
    source: Source,
    roles: Mapping[str, Role],
    required: RequiredRoles,
    options: ReadOptions,
    *,
    utc: bool = False,
    find_columns: ColumnFinder | None = None,
    is_sales: bool = False,
) -> Table:
    """Return the columns `roles` of `source`: a path or an in-memory table, or several.

    `find_columns` replaces the matching of headers. Times are converted to UTC if `utc`, and otherwise stay
    local. With `is_sales`, the caller checks the range of the times, and several tables may need a join.
    """

    def match_headers(table: RawTable) -> tuple[RawTable, dict[str, int]]:
        indices = match_columns(table, roles, options)
        require_roles(table, indices, required, options)
        return table, indices

    with open_sources(source, collect_headers(roles, options.columns), options) as sources:
        selected, notes = select_tables(sources, find_columns or match_headers, roles, options, is_sales)
        parts = []
        for entry in selected:
            with translate_file_errors(entry.stored.name):
                parts.append(TablePart(entry, roles, options))
            parts[-1].require_no_error_cell(has_options=is_sales)
    if any(part.rows_read for part in parts):
        notes += [f"Skipped {part.source.name}: it has no rows." for part in parts if not part.rows_read]
    parts = [part for part in parts if part.rows_read] or parts[:1]
    for note in notes:
        progress.log_message(note)
    used_roles = _align_roles(parts, roles, options)
    parsed = _parse_columns(parts, options, utc)
    orders = [column.date_order for column in parsed] + [part.source.date_order for part in parts]
    default_order = get_date_order(options.date_format) if options.date_format else None
    date_order = next(filter(None, orders), default_order)
    utc_offsets = _collect_utc_offsets([column for column in parsed if column.role == "time"])
    columns: dict[str, Any] = {}
    for role, spec in used_roles.items():  # one column at a time, which limits the peak memory
        if spec.kind == "text":
            chunks: list[Any] = [part.pop_text_column(role) for part in parts]
            columns[role] = EncodedColumn.from_chunks(chunks).drop_unused().sort_values()
        else:
            chunks = [column.decode(check_range=not is_sales) for column in parsed if column.role == role]
            columns[role] = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
            parsed = [column for column in parsed if column.role != role]
    pa.default_memory_pool().release_unused()
    return Table(columns, parts, date_order, utc_offsets, notes)


def parse_time(text: str, parameter: str, date_format: str | None = None, utc: bool = False) -> pd.Timestamp:
    """Return `text`, the value of `parameter`, parsed as a table's time would be."""
    column, options = EncodedColumn.from_arrow(pa.array([str(text)])), ReadOptions(date_format=date_format)
    try:
        parsed = ParsedColumn("time", "time", parameter, column, str, options, utc)
        return pd.Timestamp(parsed.get_values(check_range=True)[0])
    except InputError, IndexError:
        remedy = "Write it as 2024-03-31 or 2024-03-31T18:00."
        raise InputError(f"{parameter} {text!r} is not an unambiguous time. {remedy}") from None


def _align_roles(parts: list[TablePart], roles: Mapping[str, Role], options: ReadOptions) -> dict[str, Role]:
    """Return the roles of all `parts`, after adding a blank column where one lacks an optional role."""
    used = {role: spec for part in parts for role, spec in part.roles.items()}
    shared = set(used).intersection(*(part.roles for part in parts))
    missing = {role: "" for role, spec in used.items() if role not in shared and not spec.is_optional}
    for part in parts:
        for role in sorted(used.keys() - part.columns.keys()):
            if role in missing:
                other = next(other for other in parts if role in other.headers)
                raise InputError(
                    f"Only one of {other.source.name} and {part.source.name} has a column for {role}. "
                    f"Give both the same columns, or give {options.format_columns(**missing)} to omit it."
                )
            part.columns[role] = EncodedColumn.from_blanks(part.row_count)
            part.roles[role] = used[role]
    return {role: used[role] for role in (*roles, *used) if role in used}


def _parse_columns(parts: list[TablePart], options: ReadOptions, utc: bool) -> list[ParsedColumn]:
    """Parse numbers and times. An ambiguous column follows its table, its file type, then other tables."""
    parsed: list[ParsedColumn] = []
    for part in parts:
        columns = []
        for role, spec in part.roles.items():
            if spec.kind != "text":
                header, cells = part.headers.get(role, ""), part.columns.pop(role)
                columns.append(ParsedColumn(role, spec.kind, header, cells, part.describe_row, options, utc))
        for column in columns:
            column.prefer_shared_formats(columns)
            if column.kind == "number":
                column.apply_defaults(part.source.has_decimal_point)
        parsed += columns
    for column in parsed:
        column.prefer_shared_formats(parsed)
        column.apply_defaults(has_decimal_point=False)
    return parsed


def _collect_utc_offsets(columns: list[ParsedColumn]) -> Array | None:
    if all(column.utc_offsets is None or len(np.unique(column.utc_offsets)) < 2 for column in columns):
        return None
    chunks = []
    for parsed in columns:
        offsets = np.zeros(len(parsed.column.values)) if parsed.utc_offsets is None else parsed.utc_offsets
        chunks.append(parsed.column.map_to_rows(np.nan_to_num(offsets).astype(np.int32), 0))
    return np.concatenate(chunks)
