"""The columns of one table by role, without the rows that are not records or that `where` excludes."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from basketlab.data.arrays import Array
from basketlab.errors import InputError, format_option
from basketlab.ingest.columns import Role, find_clock_for_date
from basketlab.ingest.conventions import PATTERNS
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.options import ReadOptions, format_assignments
from basketlab.ingest.raw_table import RawTable
from basketlab.ingest.sql import evaluate_where, parse_where, quote_identifier
from basketlab.ingest.table_selection import SelectedTable

_EXTRA_ROLE = Role(is_optional=True, per_basket=True)  # for a role that a ColumnFinder adds


class TablePart:
    """One table's `columns` by role, without its empty rows and those counted in `set_aside`."""

    def __init__(self, selected: SelectedTable, roles: Mapping[str, Role], options: ReadOptions) -> None:
        table, indices = selected.converted, selected.indices
        self.source, self.source_index, self.options = table, selected.source_index, options
        self._indices = indices
        self.headers = {role: table.header[index] for role, index in indices.items()}
        self.roles = {role: roles.get(role, _EXTRA_ROLE) for role in sorted(indices, key=indices.__getitem__)}
        self.time_role = next((role for role in indices if self.roles[role].kind == "time"), "")
        clock = find_clock_for_date(table, indices.get(self.time_role))
        kinds = {index: self.roles[role].kind for role, index in indices.items()}
        # A column with two roles, a day number, and a date that is joined to a clock are read as text.
        kinds |= {index: "text" for role, index in indices.items() if self.roles[role].kind == "text"}
        if self.time_role and (options.day_zero or clock is not None):
            kinds[indices[self.time_role]] = "text"
        if clock is not None:
            kinds[clock] = "text"
        unused = [index for index in range(len(table.header)) if index not in kinds]
        self.unused_headers = [table.header[index] for index in unused if table.header[index]]
        columns = table.read_columns(kinds or {0: "text"})
        self.columns = {role: columns[indices[role]] for role in self.roles}

        is_empty = np.logical_and.reduce([column.is_blank for column in columns.values()])
        reasons = self._classify_rows(len(is_empty))
        if unused and is_empty.any():
            for column in table.read_columns(dict.fromkeys(unused, "any")).values():
                is_empty &= column.is_blank
        self.rows_read = int(np.count_nonzero(~is_empty))
        if clock is not None:
            self.headers[self.time_role] += f" + {table.header[clock]}"
            self.columns[self.time_role] = _join_date_and_clock(self.columns[self.time_role], columns[clock])
        self._fill_continuation_rows(~np.logical_or.reduce([is_empty, *reasons.values()]))
        if options.where:
            reasons["excluded by the filter"] = ~self._evaluate_filter(selected.stored, options.where)
        self._drop_rows(is_empty, reasons)

    def require_no_error_cell(self, has_options: bool) -> None:
        """Raise InputError at a spreadsheet's error cell. Only with `has_options` does it advise options."""
        for role, column in self.columns.items():
            index, is_text = self._indices[role], column.values.type == pa.string()
            if not is_text or not (is_error := column.match_rows(PATTERNS["error_cell"])).any():
                continue
            options, header = self.options, self.source.header[index]
            texts = column.decode(pd.unique(column.codes[is_error]))
            condition = f"NOT starts_with(concat({quote_identifier(header)}), '#')"
            where = f"({options.where}) AND {condition}" if options.where else condition
            values = format_assignments(options.values | dict.fromkeys(texts, "blank"))
            drop = f", or give {format_option('where', where)} to drop such rows"
            blank = f", or give {format_option('values', values)} to read them as blank"
            remedy = blank + drop if self.roles[role].kind == "text" else drop + blank
            location = self.describe_row(int(is_error.argmax()))
            cell = _format_column_letters(index) + location.rpartition(" ")[2]
            raise InputError(
                f"{location}: cell {cell} in column {header!r} holds the error {texts[0]}, the first of "
                f"{is_error.sum():,}. Correct or recalculate the sheet{remedy if has_options else ''}."
            )

    def pop_text_column(self, role: str) -> EncodedColumn:
        """Remove and return the column `role`. Ids lose ".0" if all end in it; a rounded id is an error."""
        column = self.columns.pop(role)
        if not self.roles[role].is_id or not column.match_values(r"\+|\.0$").any():
            return column
        ids = column.drop_unused()
        if (is_rounded := ids.match_rows(r"^\d([.,]\d+)?e\+\d+$")).any():
            row = int(is_rounded.argmax())
            raise InputError(
                f"{self.describe_row(row)}: the {role} id {ids.values[ids.codes[row]]} has been rounded, as "
                f"spreadsheets do to long numbers. Export again with column {self.headers[role]!r} as text."
            )
        if not ids.match_values(r"^((0|[1-9]\d*)\.0|\D*)$").all():
            return ids
        return EncodedColumn(ids.codes, pc.replace_substring_regex(ids.values, r"(\d)\.0$", r"\1"))

    def describe_row(self, index: int) -> str:
        """Return the location of the row `index` of `columns`."""
        return self.source.describe_row(int(index if self._kept_rows is None else self._kept_rows[index]))

    def _classify_rows(self, row_count: int) -> dict[str, Array]:
        """Return masks of the rows that are not records, by reason.

        A totals row has only numbers, or says "Total" where no sale could: a product may have that name.
        """
        texts = {role: column for role, column in self.columns.items() if column.values.type == pa.string()}
        is_header = np.full(row_count, len(texts) == len(self.columns))
        for role, column in texts.items():
            if is_header.any():
                is_header &= column.match_rows(f'^"?{re.escape(self.headers[role])}"?$')
        labels = [role for role in self.roles if self.roles[role].kind != "number"]
        label_count = sum((~self.columns[role].is_blank for role in labels), np.zeros(row_count, np.int8))
        is_remark = np.logical_and.reduce([column.is_blank for column in self.columns.values()], initial=True)
        is_total = (label_count == 0) & ~is_remark
        if len(labels) > 1:
            lacks_time = self.columns[self.time_role].is_blank if self.time_role else False
            for role in texts.keys() & labels:
                is_candidate = (label_count == 1) | (role in (self.time_role, "basket"))
                is_candidate |= lacks_time & (role == labels[0])
                if is_candidate.any():
                    is_total |= is_candidate & texts[role].match_rows(PATTERNS["total"])
            if self.time_role:
                is_remark |= (label_count == 1) & ~lacks_time
        return {"repeated header": is_header, "totals": is_total, "remark": is_remark}

    def _fill_continuation_rows(self, is_record: Array) -> None:
        """Copy a basket's fields to its further rows, if the table has them only on each basket's first."""
        key_roles = ("basket", "order", "time", "customer")
        keys = [self.columns[role] for role in key_roles if role in self.columns]
        if not keys or "item" not in self.columns or not keys[0].is_blank.any():
            return
        has_key = ~np.logical_and.reduce([key.is_blank for key in keys]) & is_record
        is_continuation = ~has_key & is_record & ~self.columns.get("quantity", self.columns["item"]).is_blank
        is_repeat = np.logical_and.reduce([key.codes[1:] == key.codes[:-1] for key in keys]) & has_key[1:]
        if is_repeat.sum() < is_continuation.sum():
            rows = np.arange(len(has_key))
            source_rows = np.where(is_continuation, np.maximum.accumulate(rows * has_key), rows)
            for role, column in self.columns.items():
                if self.roles[role].per_basket:
                    codes = np.where(column.is_blank, column.codes[source_rows], column.codes)
                    self.columns[role] = EncodedColumn(codes, column.values)

    def _evaluate_filter(self, stored: RawTable, where: str) -> Array:
        """Return the mask of `where`, which names headers of the `stored` table or of the converted one."""
        table = self.source
        new_headers = {header.lower() for header in table.header if header not in stored.header}
        is_converted = new_headers & parse_where(where).usages.keys() or table.layout == "lines"
        if not is_converted and table.source_rows is not stored.source_rows:
            return evaluate_where(stored, self.options, None)[table.source_rows]
        first_rows = None
        if key := self.columns.get("basket", self.columns.get("order")):
            starts_basket = (np.diff(key.codes, prepend=-1) != 0) | key.is_blank
            first_rows = np.maximum.accumulate(np.arange(len(key.codes)) * starts_basket)
        return evaluate_where(table if is_converted else stored, self.options, first_rows)

    def _drop_rows(self, is_dropped: Array, reasons: Mapping[str, Array]) -> None:
        """Drop the rows in `is_dropped`, and drop and count those of `reasons`. Apply the user's blanks."""
        self.set_aside: Counter[str] = Counter()
        for reason, mask in reasons.items():
            self.set_aside[reason] = int(np.count_nonzero(mask & ~is_dropped))
            is_dropped |= mask
        self.row_count = int(np.count_nonzero(~is_dropped))
        self._kept_rows = np.flatnonzero(~is_dropped) if is_dropped.any() else None
        blanks = [text for text, meaning in self.options.values.items() if meaning == "blank"]
        for role, column in self.columns.items():
            if self._kept_rows is not None:
                column = EncodedColumn(column.codes[self._kept_rows], column.values)
            is_text = blanks and column.values.type == pa.string()
            self.columns[role] = column.mask_values(column.find_values(blanks)) if is_text else column


def _format_column_letters(index: int) -> str:
    return "" if index < 0 else _format_column_letters(index // 26 - 1) + chr(ord("A") + index % 26)


def _join_date_and_clock(dates: EncodedColumn, clocks: EncodedColumn) -> EncodedColumn:
    """Return `dates` with the times of day `clocks`. A workbook's dates come with a time of midnight."""
    days = dates._replace(values=pc.replace_substring_regex(dates.values, r"[ T]00:00(:00(\.0+)?)?$", ""))
    return EncodedColumn.from_arrow(pa.array(days.decode() + " " + clocks.decode().fillna(""), pa.string()))
