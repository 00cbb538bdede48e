"""A table as its source stores it, before any column has a role."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from basketlab.data.arrays import Array
from basketlab.ingest.conventions import normalize_word
from basketlab.ingest.encoded_column import EncodedColumn, format_cell

SAMPLE_ROWS = 1000  # the rows from which a layout or a column's role is inferred
MAX_HEADER_ROW = 100
BATCH_ROWS = 1 << 20

type ColumnKinds = Mapping[int, str]  # a column's index -> the `kind` of `EncodedColumn.from_arrow`
type BatchReader = Callable[[RawTable, ColumnKinds], Iterable[Sequence[pa.Array]]]


@dataclass(frozen=True, eq=False)
class RawTable:
    """A file, worksheet, archive member or database table, whose columns are read on demand."""

    name: str  # for messages
    head: Sequence[Sequence[str]]  # the first rows as text, including any title and the header
    header_index: int  # -1 if there is no header; the columns are then named 1, 2, 3...
    read_batches: BatchReader  # all rows below the header, including empty ones
    first_row_number: int = 1  # the number of `head[0]` in messages
    sql_name: str = ""
    skip_reason: str = ""
    needs_query: bool = False  # whether it is one of several tables of a database or JSON document
    has_decimal_point: bool = True  # whether 1.234 and 1,234 default to English notation
    read_ragged_rows: Callable[[], list[list[str]]] | None = None  # all rows, where their lengths may differ
    date_order: str | None = None  # of the dates that a query has parsed
    layout: str = "rows"
    has_generated_ids: bool = False  # whether its basket ids are row numbers
    source_rows: Array | None = None  # after `layouts.convert_layout`, each row's index in the original table

    @cached_property
    def header(self) -> list[str]:
        """The column names."""
        if self.header_index < 0:
            return [str(index + 1) for index in range(max(map(len, self.head)))]
        return [cell.strip() for cell in self.head[self.header_index]]

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The first non-empty rows below the header, as text, with columns labelled by index."""
        width = len(self.header)
        rows = ([cell.strip() for cell in row[:width]] for row in self.head[self.header_index + 1 :])
        padded = [row + [""] * (width - len(row)) for row in rows if any(row) and row != self.header]
        return pd.DataFrame(padded, columns=range(width), dtype=object)

    def get_sample_values(self, index: int) -> list[str]:
        """Return the non-blank cells of `sample` in the column `index`."""
        return self._sample_values[index]

    @cached_property
    def _sample_values(self) -> list[list[str]]:
        return [list(filter(None, cells)) for cells in self.sample.to_numpy().T]

    def describe_row(self, index: int) -> str:
        """Return the location of the row `index` below the header, such as "sales.csv, row 12"."""
        index = index if self.source_rows is None else int(self.source_rows[index])
        return f"{self.name}, row {self.first_row_number + self.header_index + 1 + index}"

    def read_columns(self, kinds: ColumnKinds) -> dict[int, EncodedColumn]:
        """Return the columns in `kinds`, by index."""
        chunks: dict[int, list[EncodedColumn]] = {index: [] for index in kinds}
        for batch in self.read_batches(self, kinds):
            for (index, kind), array in zip(kinds.items(), batch, strict=True):
                chunks[index].append(EncodedColumn.from_arrow(array, kind))
        columns = {}
        for index in kinds:
            columns[index] = EncodedColumn.from_chunks(chunks.pop(index))
            pa.default_memory_pool().release_unused()  # Arrow would retain the memory of the chunks
        return columns

    def read_frame(self) -> pd.DataFrame:
        """Return all rows below the header as text, with columns labelled by index."""
        columns = self.read_columns(dict.fromkeys(range(len(self.header)), "text"))
        return pd.DataFrame({index: column.decode().fillna("") for index, column in columns.items()})

    def assign_columns(self, new: pa.Table) -> RawTable:
        """Return the table with the columns of `new` added, or in place of those with equal headers."""
        header = self.header + [name for name in new.column_names if name not in self.header]
        arrays = {header.index(name): new[name].combine_chunks() for name in new.column_names}
        body = self.head[self.header_index + 1 :]
        rows = [[*row, *[""] * (len(header) - len(row))] for row in body]
        for index, array in arrays.items():
            for row, cell in zip(rows, array[: len(rows)].to_pylist(), strict=False):
                row[index] = format_cell(cell)

        def read_batches(_: RawTable, kinds: ColumnKinds) -> list[list[pa.Array]]:
            old_kinds = {index: kind for index, kind in kinds.items() if index not in arrays}
            old = self.read_columns(old_kinds or {0: "text"})
            return [[arrays[index] if index in arrays else old[index].to_arrow() for index in kinds]]

        return replace(self, head=[*self.head[: self.header_index], header, *rows], read_batches=read_batches)

    @classmethod
    def from_rows(cls, name: str, rows: list[list[Any]], known_headers: Collection[str]) -> RawTable:
        """Return the worksheet with the cells `rows`."""

        def read_batches(table: RawTable, kinds: ColumnKinds) -> list[list[pa.Array]]:
            body = rows[table.header_index + 1 :]
            return [[convert_cells([row[index] for row in body], kind) for index, kind in kinds.items()]]

        head = [list(map(format_cell, row)) for row in rows[:SAMPLE_ROWS]]
        return cls(name, head, find_header(head, known_headers)[0], read_batches)

    @classmethod
    def from_frame(cls, name: str, frame: pd.DataFrame) -> RawTable:
        """Return the table for `frame`. A named index counts as columns."""
        if any(level is not None and level not in frame.columns for level in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)

        def convert_series(values: pd.Series, kind: str) -> pa.Array:
            if isinstance(values.dtype, pd.SparseDtype):
                values = values.sparse.to_dense()
            if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.dtype != "str":
                values = values.astype(object)
            if values.dtype == object or isinstance(values.dtype, pd.PeriodDtype):
                return convert_cells(values.tolist(), kind)
            return pa.table({"values": values}).column(0).combine_chunks()

        def read_batches(_: RawTable, kinds: ColumnKinds) -> list[list[pa.Array]]:
            return [[convert_series(frame.iloc[:, index], kind) for index, kind in kinds.items()]]

        return cls.from_header(name, frame.columns, frame.head(SAMPLE_ROWS).to_numpy(object), read_batches)

    @classmethod
    def from_arrow(
        cls, name: str, table: pa.Table, read: Callable[[list[int]], Iterable[pa.RecordBatch]] | None = None
    ) -> RawTable:
        """Return the Arrow `table`. If it is only the first rows, `read` gives all rows of some columns."""

        def read_batches(_: RawTable, kinds: ColumnKinds) -> Iterable[list[pa.Array]]:
            batches = read(list(kinds)) if read else table.select(list(kinds)).to_batches(BATCH_ROWS)
            return (batch.columns for batch in batches)

        rows = zip(*(column[:SAMPLE_ROWS].to_pylist() for column in table.columns), strict=True)
        return cls.from_header(name, table.column_names, rows, read_batches)

    @classmethod
    def from_header(
        cls, name: str, header: Iterable[Any], first_rows: Iterable[Any], read_batches: BatchReader
    ) -> RawTable:
        """Return a table whose `header` is stored apart from its rows, so that the first row is number 1."""
        head = [list(map(format_cell, row)) for row in (header, *first_rows)]
        return cls(name, head, 0, read_batches, first_row_number=0)


def find_header(head: Sequence[Sequence[str]], known_headers: Collection[str]) -> tuple[int, tuple[int, int]]:
    """Return the index of the row with the most `known_headers`, or else of the first full row.

    The second result is that row's counts of known and of non-blank cells.
    """

    def score_row(row: Sequence[str]) -> tuple[int, int]:
        cells = [cell for cell in row if cell.strip()]
        known_count = len(set(map(normalize_word, cells)).intersection(known_headers))
        number_count = sum(bool(re.fullmatch(r"[\d\s.,:/-]+", cell)) for cell in cells)
        is_data = known_count <= min(2, number_count)  # a product may be called "Item" or "Units"
        return 0 if is_data else known_count, len(cells)

    scores = list(map(score_row, head[:MAX_HEADER_ROW]))
    max_known = max(scores)[0]
    max_width = max(width for _, width in scores)
    min_width = max_width - 1 if max_width > 2 else max_width  # a column of row numbers has no header
    is_header = [count == max_known if max_known else width >= min_width for count, width in scores]
    index = is_header.index(True)
    return index, scores[index]


def convert_cells(cells: Sequence[Any], kind: str) -> pa.Array:
    """Return `cells` of mixed types as text. For `kind` "number", 1.234 becomes the unambiguous 1234e-3."""

    def format_number(cell: Any) -> str:
        if not isinstance(cell, float | Decimal) or not Decimal(cell).is_finite():
            return format_cell(cell)
        sign, digits, exponent = Decimal(str(cell)).as_tuple()
        return f"{'-' if sign else ''}{''.join(map(str, digits))}e{exponent}"

    if set(map(type, cells)) - {type(None)} in ({str}, {int}):
        with suppress(OverflowError):
            return pa.array(cells).cast(pa.string())
    return pa.array(map(format_number if kind == "number" else format_cell, cells), pa.string())
