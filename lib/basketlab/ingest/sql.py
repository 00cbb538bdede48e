"""SQL over the input tables: the options `where` and `query`, and vendors' conventions."""

import json
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache
from itertools import combinations, islice
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb

from basketlab.data.arrays import Array
from basketlab.errors import InputError, format_list, require
from basketlab.ingest.conventions import CONVENTIONS, PATTERNS, match_header, normalize_word
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.raw_table import BATCH_ROWS, RawTable
from basketlab.ingest.times import CLOCK_PATTERN, DATE_PATTERN
from basketlab.ingest.values import DECIMAL_COMMA, ParsedColumn, UnparsableValueError

MEMORY_LIMIT = "1GB"
MAX_TYPING_ATTEMPTS = 64
_EQUALITY_PATTERN = r"COMPARE_(NOT_?)?(EQUAL|IN|DISTINCT_FROM)"
_SYNTAX_HINT = "Put a header in double quotes, and a text or a date in single quotes, as in '2024-03-31'."


@contextmanager
def connect_duckdb(**tables: Any) -> Iterator[Any]:
    """Yield a DuckDB connection that can read only `tables`, and spills to a private temporary directory."""
    with TemporaryDirectory(prefix="basketlab-") as spill_directory:
        settings: dict[str, Any] = {"memory_limit": MEMORY_LIMIT, "temp_directory": spill_directory}
        try:
            with duckdb.connect(config=settings) as connection:
                connection.execute("""
                    SET enable_progress_bar = false;
                    SET threads = least(current_setting('threads'), 4);  -- all threads share MEMORY_LIMIT
                    SET python_enable_replacements = false;
                    SET autoinstall_known_extensions = false;
                    SET autoload_known_extensions = false;
                    SET enable_external_access = false;
                    SET lock_configuration = true""")
                for name, table in tables.items():
                    connection.register(name, table)
                yield connection
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).splitlines()[0]
            problem = f"Insufficient disk space or memory to sort the sales ({cause})"
            raise InputError(f"{problem}. Free some space, or set TMPDIR to a larger disk.") from error


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


class Usage(IntEnum):
    """How a statement uses a column."""

    OUTPUT = 0  # it is only selected, so the reader parses it later
    EQUALITY = 1  # it is only tested for equality, as an id is
    OTHER = 2


class SqlInput:
    """The columns `headers` of `table`. Those in `usages`, by lowercase header, have a typed alternative."""

    def __init__(
        self, table: RawTable, headers: Mapping[int, str], usages: Mapping[str, Usage], options: ReadOptions
    ) -> None:
        self.table, self.options = table, options
        self.columns: dict[str, EncodedColumn] = {}
        self.alternatives: dict[str, EncodedColumn] = {}  # used if the statement fails on `columns`
        self.date_order: str | None = None
        for index, column in table.read_columns(dict.fromkeys(headers, "any")).items():
            name = headers[index] if headers[index] not in ("", *self.columns) else f"column{index + 1}"
            if getattr(column.values.type, "tz", None) and usages.get(name.lower()):
                column = EncodedColumn(column.codes, pc.local_timestamp(column.values))
            self.columns[name] = column = column.drop_unused()
            self.row_count = len(column.codes)
            if column.values.type == pa.string() and (usage := usages.get(name.lower())):
                with suppress(UnparsableValueError):
                    typed = self._parse_column(name, column)
                    self.alternatives[name] = typed
                    if usage == Usage.OTHER or pa.types.is_temporal(typed.values.type):
                        self.columns[name], self.alternatives[name] = typed, column

    def fill_basket_fields(self, first_rows: Array) -> None:
        """Fill the columns that only each basket's first row has. `first_rows` maps each row to that row."""
        is_further = first_rows != np.arange(len(first_rows))
        if not is_further.any():
            return
        for columns in (self.columns, self.alternatives):
            for name, column in columns.items():
                is_blank = column.is_blank
                if is_blank[is_further].all() and is_blank[np.unique(first_rows[is_further])].mean() < 0.5:
                    columns[name] = EncodedColumn(column.codes[first_rows], column.values)

    def build_table(self, swapped: Container[str], has_row_index: bool) -> pa.Table:
        """Return the columns for DuckDB, with the alternatives of those in `swapped`."""
        arrays = {}
        for name, default in self.columns.items():
            column = self.alternatives.get(name, default) if name in swapped else default
            arrays[name] = column.to_arrow() if len(column.values) else pa.nulls(self.row_count)
        return pa.table(arrays | ({"row_index": np.arange(self.row_count)} if has_row_index else {}))

    def _parse_column(self, name: str, text: EncodedColumn) -> EncodedColumn:
        """Return `text` as JSON values, times, times of day, integers or numbers."""
        is_missing = text.match_values(f"{PATTERNS['missing']}|{PATTERNS['total']}")
        column = text.mask_values(is_missing | text.find_values([name]))
        if column.match_values(r"^(\[.*\]|\{.*\})$").all():
            with suppress(ValueError, TypeError, OverflowError):
                return EncodedColumn(column.codes, pa.array(list(map(json.loads, column.values.to_pylist()))))
        if column.match_values(f"^{CLOCK_PATTERN}$").all() and column.match_values(":").all():
            times = pd.to_datetime(column.values.to_pylist(), format="mixed", errors="coerce")
            return EncodedColumn(column.codes, pa.array(times).cast(pa.time64("us")))
        is_date = column.match_values(f"^({DATE_PATTERN})$")
        if is_date.sum() > len(is_date) / 2:
            return self._parse_values(name, "time", column.mask_values(~is_date))  # without a final remark
        if match_header("time", name) and not self.options.day_zero:
            with suppress(UnparsableValueError):
                return self._parse_values(name, "time", column)
        if column.match_values(r"^-?\d{1,18}(\.0)?$").all():
            return EncodedColumn(column.codes, pc.replace_substring(column.values, ".0", "").cast(pa.int64()))
        if column.match_values(r"^\pL+\d").any():  # a code, although it resembles a currency and an amount
            raise UnparsableValueError(name)
        return self._parse_values(name, "number", column)

    def _parse_values(self, name: str, kind: str, column: EncodedColumn) -> EncodedColumn:
        parsed = ParsedColumn(name, kind, name, column, self.table.describe_row, self.options)
        cells = "\n".join(self.table.sample.to_numpy().ravel())
        has_comma, has_point = (re.search(rf"(?m)^\W*\d+{mark}\d\d?\W*$", cells) for mark in (",", r"\."))
        parsed.prefer_formats([DECIMAL_COMMA] if has_comma and not has_point else [])
        parsed.apply_defaults(self.table.has_decimal_point or bool(has_point))
        self.date_order = self.date_order or parsed.date_order
        return EncodedColumn(parsed.column.codes, pa.array(parsed.get_values()))


@dataclass
class Statement:
    """The SELECT statement `sql`, called `label` in errors, and the lowercase names that it uses."""

    label: str
    sql: str
    tables: set[str] = field(default_factory=set)
    usages: dict[str, Usage] = field(default_factory=dict)  # by column
    has_local_date: bool = False  # whether a literal is a date such as 26/03/24, which DuckDB would misread

    def __post_init__(self) -> None:
        with connect_duckdb() as connection:
            (text,) = connection.execute("SELECT json_serialize_sql(?)", [self.sql]).fetchone()
        tree = json.loads(text)
        if tree["error"] or len(tree["statements"]) != 1:
            cause = tree["error_message"].partition("\n")[0] if tree.get("error_type") == "parser" else ""
            detail = f": {cause}" if cause else ""
            raise InputError(f"{self.label} must give one SELECT statement{detail}. {_SYNTAX_HINT}")
        root = tree["statements"][0]["node"]
        for expression in root.pop("select_list", []):
            self._visit_node(expression, Usage.OUTPUT)
        self._visit_node(root, Usage.OTHER)

    def execute(self, inputs: Mapping[str, SqlInput], table_names: Sequence[str] = ()) -> pa.Table:
        """Return the result on `inputs`. On failure, retry with the columns' alternative types."""
        columns = {name: column for source in inputs.values() for name, column in source.columns.items()}
        types = [column.values.type for name, column in columns.items() if self.usages.get(name.lower())]
        if self.has_local_date and any(map(pa.types.is_timestamp, types)):
            raise InputError(f"{self.label} has an ambiguous date. {_SYNTAX_HINT}")
        names = list(dict.fromkeys(name for source in inputs.values() for name in source.alternatives))
        subsets = (subset for size in range(len(names) + 1) for subset in combinations(names, size))
        errors = []
        with connect_duckdb() as connection:
            for swapped in islice(subsets, MAX_TYPING_ATTEMPTS):
                for name, source in inputs.items():
                    connection.register(name, source.build_table(swapped, "row_index" in self.usages))
                try:
                    return connection.sql(self.sql).to_arrow_table(BATCH_ROWS)
                except duckdb.OutOfMemoryException:
                    raise
                except duckdb.PermissionException as error:
                    message = f"{self.label} may read only the input tables, and no other file."
                    raise InputError(message) from error
                except (duckdb.Error, OSError) as error:
                    errors.append(str(error).partition("\n")[0].rstrip(".!"))
                if re.search(r"(?i)^conversion.*(timestamp|date)", errors[-1]):
                    break  # as text, dates would missort
        schemas = [f"{entry.table.name} has {format_list(entry.table.header)}." for entry in inputs.values()]
        if table_names:
            schemas.append(f"The tables are {format_list(table_names)}.")
        raise InputError(f"Cannot apply {self.label}: {errors[0]}. {' '.join(schemas)} {_SYNTAX_HINT}")

    def _visit_node(self, node: Any, usage: Usage) -> None:
        if isinstance(node, list):
            for child in node:
                self._visit_node(child, usage)
        elif isinstance(node, dict):
            for name in map(str.lower, node.get("column_names", []) + node.get("using_columns", [])):
                own_usage = Usage.EQUALITY if "using_columns" in node else usage
                self.usages[name] = max(self.usages.get(name, own_usage), own_usage)
            if node.get("type") == "BASE_TABLE":
                self.tables.add(node["table_name"].lower())
            self.has_local_date |= bool(re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", str(node.get("text"))))
            usage = Usage.EQUALITY if re.fullmatch(_EQUALITY_PATTERN, str(node.get("type"))) else Usage.OTHER
            self._visit_node(list(node.values()), usage)
            self.tables -= {entry["key"].lower() for entry in node.get("cte_map", {}).get("map", [])}


@lru_cache(maxsize=8)
def parse_where(where: str) -> Statement:
    """Return the statement that selects the indices of the rows for which `where` is true."""
    return Statement("`where`", f"SELECT row_index FROM input WHERE ({where}\n)")


def evaluate_where(table: RawTable, options: ReadOptions, first_rows: Array | None) -> Array:
    """Return the mask of `options.where` on `table`. `first_rows` maps a row to its basket's first row."""
    statement = parse_where(options.where)
    headers = {index: text for index, text in enumerate(table.header) if text.lower() in statement.usages}
    source = SqlInput(table, headers or {0: ""}, statement.usages, options)
    if first_rows is not None:
        source.fill_basket_fields(first_rows)
    matching_rows = statement.execute({"input": source})[0].to_numpy()
    return np.isin(np.arange(source.row_count), matching_rows, kind="table")


def run_query(tables: Sequence[RawTable], options: ReadOptions) -> tuple[RawTable, list[str]]:
    """Return the result of `options.query` on `tables`, and a note on the use of each table."""
    statement = Statement("`query`", options.query or "")
    inputs = {}
    for name in sorted(statement.tables):
        matches = [table for table in tables if table.sql_name.lower() == name]
        if not matches and "." not in name:  # a later export has another file name, such as orders_may
            others = [t for t in tables if t.sql_name.lower() not in statement.tables and not t.skip_reason]
            prefix = "" if len(others) == len(statement.tables) == 1 else re.sub(r"[\W\d_]+$", "", name)
            matches = [table for table in others if table.sql_name.lower().startswith(prefix)]
        candidates = format_list(table.name for table in matches)
        require(len(matches) < 2, f"In `query`, {name} could be any of {candidates}. Give one.")
        for table in matches:
            inputs[name] = SqlInput(table, dict(enumerate(table.header)), statement.usages, options)
    result = statement.execute(inputs, [table.sql_name for table in tables])
    row_counts = {source.table: source.row_count for source in inputs.values()}
    notes = [f"The query read {table.name}, which has {count:,} rows." for table, count in row_counts.items()]
    notes += [f"Skipped {t.name}: the query does not name it." for t in tables if t not in row_counts]
    has_decimal_point = all(table.has_decimal_point for table in row_counts)
    date_order = next((source.date_order for source in inputs.values() if source.date_order), None)
    table = RawTable.from_arrow("The query's result", result)
    return replace(table, has_decimal_point=has_decimal_point, date_order=date_order), notes


def apply_vendor_conventions(table: RawTable, options: ReadOptions) -> RawTable:
    """Return `table` with the columns that conventions.toml defines for an export with its headers."""
    for vendor in CONVENTIONS["vendors"]:
        words = list(map(normalize_word, table.header))
        names = [*vendor["headers"], *vendor.get("optional_headers", ()), *vendor["columns"]]
        indices = {name: words.index(word) for name in names if (word := normalize_word(name)) in words}
        if indices.keys() >= set(vendor["headers"]):
            blanks = "".join(f", NULL AS {quote_identifier(name)}" for name in names if name not in indices)
            expressions = ", ".join(vendor["columns"].values())
            sql = f"SELECT {expressions} FROM (SELECT *{blanks} FROM input) ORDER BY row_index"
            statement = Statement(f"the conventions of {vendor['name']}", sql)
            usages = {name.lower(): Usage.OTHER for name in vendor.get("numbers", ())}
            source = SqlInput(table, {index: name for name, index in indices.items()}, usages, options)
            headers = [table.header[indices[name]] if name in indices else name for name in vendor["columns"]]
            table = table.assign_columns(statement.execute({"input": source}).rename_columns(headers))
    return table
