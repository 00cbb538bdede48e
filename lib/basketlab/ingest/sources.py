"""Opening files, archives, workbooks, databases and in-memory tables as RawTables."""

import bz2
import gzip
import json
import lzma
import os
import re
import secrets
import sqlite3
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import pandas as pd
import pyarrow as pa
lazy import duckdb
lazy from pyarrow.parquet import ParquetFile
lazy from python_calamine import CalamineError

from basketlab.errors import InputError, require
from basketlab.ingest import csv_files
from basketlab.ingest.layouts import convert_json
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.raw_table import BATCH_ROWS, SAMPLE_ROWS, ColumnKinds, RawTable, convert_cells
from basketlab.ingest.sql import quote_identifier
lazy from basketlab.ingest.workbooks import open_workbook

type Source = str | os.PathLike[str] | pd.DataFrame | pa.Table | Iterable[Any]

MAX_UNPACKED_BYTES = 32 << 30
MAX_IN_MEMORY_BYTES = 2 << 30  # for a workbook or a JSON file
MAX_COMPRESSION_RATIO = 200  # far above that of sales; applies beyond MIN_LIMIT_BYTES
MIN_LIMIT_BYTES = 256 << 20
MAX_NESTING_DEPTH = 4
_SUFFIX_PATTERN = (
    r"(?i)(\.(csv|tsv|txt|tab|dat|jsonl?|ndjson|xlsx?|ods|parquet|db|sqlite3?|duckdb|gz|bz2|xz|zst|zip))+$"
)
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
}
_FILE_ERRORS = (OSError, EOFError, NotImplementedError, pa.ArrowException, sqlite3.Error)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@contextmanager
def translate_file_errors(name: str) -> Iterator[None]:
    """Convert the errors of a corrupt file in the block to an InputError that names `name`."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(csv_files.NOT_TEXT_MESSAGE.format(name)) from error
    except (*_FILE_ERRORS, *_ARCHIVE_ERRORS, duckdb.Error, CalamineError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {name}: {cause}. Check the file, or export it again.") from error


@contextmanager
def open_sources(
    source: Source, known_headers: Collection[str], options: ReadOptions
) -> Iterator[list[list[RawTable]]]:
    """Yield the tables of each file or in-memory table in `source`. They are readable inside the block."""
    entries: Mapping[str, Any]
    if isinstance(source, Mapping) and all(map(_is_table, source.values())):
        entries = source
    else:
        is_single = isinstance(source, str | Mapping | bytes) or hasattr(source, "read") or _is_table(source)
        parts = list(source) if isinstance(source, Iterable) and not is_single else [source]
        entries = {f"table{number if len(parts) > 1 else ''}": part for number, part in enumerate(parts, 1)}
    require(entries, "No file was given. Name at least one.")
    with ExitStack() as resources:
        directory = Path(resources.enter_context(TemporaryDirectory(prefix="basketlab-")))
        opener = _Opener(known_headers, options, directory, resources)
        yield [opener.open_source(name, part) for name, part in entries.items()]


@dataclass(frozen=True)
class _Opener:
    """Opens files by their content. `known_headers` identify a header row."""

    known_headers: Collection[str]
    options: ReadOptions
    temporary_directory: Path
    resources: ExitStack

    def open_source(self, sql_name: str, source: Any) -> list[RawTable]:
        if _is_table(source):
            name = "The table" if sql_name == "table" else re.sub(r"^table(?=\d)", "Table ", sql_name)
            if isinstance(source, pd.DataFrame):
                return [replace(RawTable.from_frame(name, source), sql_name=sql_name)]
            return [replace(RawTable.from_arrow(name, pa.table(source)), sql_name=sql_name)]
        remedy = "Give a path, a pandas or polars DataFrame or an Arrow table, or a list of them."
        require(isinstance(source, str | os.PathLike), f"Cannot read a {type(source).__name__}. {remedy}")
        name, path = os.fspath(source), Path(source).expanduser()
        require(not path.is_dir(), f"{name} is a directory. Name the files in it.")
        require(path.exists(), f"{name} does not exist. Check the path.")
        require(path.is_file() or path.is_fifo(), f"{name} is not a file. Check the path.")
        with translate_file_errors(name):
            if path.is_fifo():  # a pipe can be read only once
                path = self._extract_file(name, path.open("rb"), MAX_UNPACKED_BYTES)
            tables = self._open_file(name, _get_stem(name), path)
        require(tables, f"{name} holds no table. Give a CSV, Excel, Parquet, JSON or database file.")
        return tables

    def _open_file(self, name: str, stem: str, path: Path, depth: int = 0) -> list[RawTable]:
        require(depth < MAX_NESTING_DEPTH, f"{name} has too many nested archives. Extract it first.")
        with path.open("rb") as file:
            magic = file.read(16)
        limit = min(MAX_UNPACKED_BYTES, max(MIN_LIMIT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size))
        for prefix, decompress in _DECOMPRESSORS.items():
            if magic.startswith(prefix):
                extracted = self._extract_file(name, decompress(path), limit)
                return self._open_file(name, stem, extracted, depth + 1)
        if magic.startswith(b"PK\x03\x04"):
            return self._open_zip(name, stem, path, limit, depth)
        if magic.startswith(b"\xd0\xcf\x11\xe0"):
            return open_workbook(name, stem, path, self.known_headers)
        if magic == b"SQLite format 3\0" or (magic[8:12] == b"DUCK" and b"\0" in magic[12:]):
            return self._open_database(name, path, is_sqlite=magic.startswith(b"SQLite"))
        if magic.startswith(b"PAR1"):
            return [replace(_open_parquet(name, path), sql_name=stem)]
        path = csv_files.convert_to_utf8(name, path, self.options.encoding, self._create_path())
        if (document := _load_json(name, path)) is not None:
            return convert_json(name, stem, document, include_root=bool(self.options.query))
        return [replace(csv_files.open_csv(name, path, self.known_headers), sql_name=stem)]

    def _open_zip(self, name: str, stem: str, path: Path, limit: int, depth: int) -> list[RawTable]:
        with zipfile.ZipFile(path) as archive:
            is_workbook = {"[Content_Types].xml", "content.xml"} & set(archive.namelist())
            size = sum(member.file_size for member in archive.infolist())
            _require_size(name, size, min(limit, MAX_IN_MEMORY_BYTES) if is_workbook else limit)
            if is_workbook:
                return open_workbook(name, stem, path, self.known_headers)
            tables = []
            for member in archive.infolist():
                require(not member.flag_bits & 1, f"{name} has a password. Extract it first.")
                member_name = f"{name} ({member.filename})"
                if re.search(_SUFFIX_PATTERN, member.filename) and "__MACOSX" not in member.filename:
                    extracted = self._extract_file(name, archive.open(member), limit)
                    tables += self._open_file(member_name, _get_stem(member.filename), extracted, depth + 1)
                elif not member.is_dir():
                    tables.append(_create_skipped_table(member_name, "its suffix is not that of a table"))
            return tables

    def _open_database(self, name: str, path: Path, is_sqlite: bool) -> list[RawTable]:
        database: Any
        if is_sqlite:
            database = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
        else:
            database = duckdb.connect(path, read_only=True, config={"enable_external_access": False})
        self.resources.enter_context(closing(database))
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        table_names = [table_name for (table_name,) in database.execute(query).fetchall()]
        tables = []
        for table_name in table_names:
            try:
                table = _open_database_table(f"{name} ({table_name})", database, table_name)
                tables.append(replace(table, sql_name=table_name, needs_query=len(table_names) > 1))
            except (sqlite3.OperationalError, duckdb.Error) as error:  # such as a view of a deleted table
                tables.append(_create_skipped_table(f"{name} ({table_name})", str(error).partition("\n")[0]))
        return tables

    def _create_path(self) -> Path:
        return self.temporary_directory / secrets.token_hex(8)

    def _extract_file(self, name: str, stream: IO[bytes], limit: int) -> Path:
        path = self._create_path()
        with stream, path.open("wb") as file:
            while file.write(stream.read(1 << 20)):
                _require_size(name, file.tell(), limit)
        return path


def _is_table(source: object) -> bool:
    return hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series)


def _create_skipped_table(name: str, reason: str) -> RawTable:
    return replace(RawTable.from_frame(name, pd.DataFrame()), skip_reason=reason)


def _get_stem(name: str) -> str:
    return re.sub(_SUFFIX_PATTERN, "", Path(name).name)


def _require_size(name: str, size: int, limit: int) -> None:
    require(size <= limit, f"{name} unpacks to over {limit >> 20:,} MB. Give it as plain CSV or Parquet.")


def _open_database_table(name: str, database: Any, table_name: str) -> RawTable:
    def select_columns(indices: Iterable[int]) -> Any:
        return execute(f"SELECT {','.join(quote_identifier(header[index]) for index in indices)} {clause}")

    def read_batches(_: RawTable, kinds: ColumnKinds) -> Iterator[list[pa.Array]]:
        selection = select_columns(kinds)
        while rows := selection.fetchmany(BATCH_ROWS // 8):
            yield list(map(convert_cells, zip(*rows, strict=True), kinds.values(), strict=True))

    execute = database.execute if isinstance(database, sqlite3.Connection) else database.sql
    clause = f"FROM {quote_identifier(table_name)}"
    head: Any = execute(f"SELECT * {clause} LIMIT {SAMPLE_ROWS}")
    header = [column[0] for column in head.description]
    if isinstance(database, sqlite3.Connection):
        return RawTable.from_header(name, header, head.fetchall(), read_batches)
    return RawTable.from_arrow(name, head.to_arrow_table(), lambda i: select_columns(i).to_arrow_reader())


def _open_parquet(name: str, path: Path) -> RawTable:
    def read_batches(indices: list[int]) -> Iterator[pa.RecordBatch]:
        names = [head.column_names[index] for index in indices]
        text_names = [n for n in names if head.schema.field(n).type in (pa.string(), pa.large_string())]
        with ParquetFile(path, read_dictionary=text_names, pre_buffer=False) as file:
            yield from (batch.select(names) for batch in file.iter_batches(BATCH_ROWS, columns=names))

    with ParquetFile(path, pre_buffer=False) as file:
        first_batch = next(file.iter_batches(SAMPLE_ROWS), None)
        head = pa.table(first_batch) if first_batch else file.schema_arrow.empty_table()
    return RawTable.from_arrow(name, head, read_batches)


def _load_json(name: str, path: Path) -> Any:
    """Return the file's JSON value, or the list of the values on its lines, or None if it is not JSON."""
    with path.open(encoding="utf-8-sig") as file:
        if not re.match(r'\s*(\{\s*"|\[\s*[\[{"\d])', file.read(100)):
            return None
    _require_size(name, path.stat().st_size, MAX_IN_MEMORY_BYTES)
    text = path.read_text("utf-8-sig")
    for document in (text, "[" + re.sub(r"\s*\n\s*", ",", text.strip()) + "]"):
        with suppress(json.JSONDecodeError, RecursionError):
            return json.loads(document)
    return None
