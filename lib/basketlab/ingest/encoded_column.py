"""A dictionary-encoded column, so that text is cleaned and parsed once per distinct value."""

import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from basketlab.data.arrays import Array


class EncodedColumn(NamedTuple):
    """Row r holds `values[codes[r]]`, or is blank if its code is -1. `values` may have duplicates."""

    codes: Array
    values: pa.Array

    @classmethod
    def from_arrow(cls, array: pa.Array, kind: str = "text") -> EncodedColumn:
        """Return `array` as trimmed NFC text, unless it has the type of `kind`: "number", "time" or "any"."""
        if pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType):
            array = pa.array(map(format_cell, array.to_pylist()), pa.string())
        elif pa.types.is_floating(array.type):
            array = array.cast(pa.float64())
        encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
        values, dtype = encoded.dictionary, encoded.type.value_type
        is_blank = values.is_null(nan_is_null=True)
        is_number = pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)
        is_time = pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)
        if kind == "number" and is_number:
            values = values.cast(pa.float64(), safe=False)
        elif not (is_time and kind in ("time", "any")) and not (is_number and kind == "any"):
            values = _convert_to_text(values)
            is_blank = pc.or_(is_blank, pc.equal(values, ""))
        codes = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        return cls(codes, values).mask_values(_to_mask(is_blank))

    @classmethod
    def from_blanks(cls, row_count: int) -> EncodedColumn:
        """Return a column of `row_count` blank rows."""
        return cls(np.broadcast_to(np.int32(-1), row_count), pa.array([], pa.string()))

    @classmethod
    def from_chunks(cls, chunks: Sequence[EncodedColumn]) -> EncodedColumn:
        """Return the concatenation of `chunks`."""
        if len(chunks) < 2:
            return chunks[0] if chunks else cls.from_blanks(0)
        codes = np.concatenate([chunk.codes for chunk in chunks])
        row_offset = value_offset = 0
        for chunk in chunks:
            chunk_codes = codes[row_offset : row_offset + len(chunk.codes)]
            np.add(chunk_codes, value_offset, out=chunk_codes, where=chunk_codes >= 0)
            row_offset += len(chunk.codes)
            value_offset += len(chunk.values)
        return cls(codes, pa.concat_arrays([chunk.values for chunk in chunks]))

    @property
    def is_blank(self) -> Array:
        """A mask of the blank rows."""
        return self.codes < 0

    def map_to_rows(self, per_value: Array, blank: object = False) -> Array:
        """Return each row's entry of `per_value`, or `blank` for a blank row."""
        return np.append(per_value, np.array([blank], per_value.dtype))[self.codes]

    def match_values(self, pattern: str) -> Array:
        """Return a mask of the values that contain the regular expression `pattern`, ignoring case."""
        return _to_mask(pc.match_substring_regex(self.values, pattern, ignore_case=True))

    def match_rows(self, pattern: str) -> Array:
        """Return `match_values(pattern)` for each row."""
        is_match = self.match_values(pattern)
        return self.map_to_rows(is_match) if is_match.any() else np.zeros(len(self.codes), bool)

    def find_values(self, texts: Iterable[str]) -> Array:
        """Return a mask of the values that are among `texts`, ignoring case."""
        candidates = pc.utf8_lower(pa.array(list(texts), pa.string()))
        return _to_mask(pc.is_in(pc.utf8_lower(self.values), candidates))

    def count_rows(self) -> Array:
        """Return the number of rows that hold each value."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def mask_values(self, mask: Array) -> EncodedColumn:
        """Return the column with blanks in place of the values in `mask`."""
        if not mask.any():
            return self
        new_codes = np.where(mask, -1, np.cumsum(~mask, dtype=np.int32) - 1)
        return EncodedColumn(self.map_to_rows(new_codes, -1), self.values.filter(~mask))

    def drop_unused(self) -> EncodedColumn:
        """Return the column without the values that no row holds."""
        is_used = np.zeros(len(self.values) + 1, bool)
        is_used[self.codes] = True
        return self.mask_values(~is_used[:-1])

    def sort_values(self) -> EncodedColumn:
        """Return the column with distinct, sorted values, so that codes compare as their texts do."""
        encoded = self.values.dictionary_encode()
        order = pc.sort_indices(encoded.dictionary).to_numpy()
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order))
        codes = self.map_to_rows(rank[encoded.indices.to_numpy()], -1)
        return EncodedColumn(codes, encoded.dictionary.take(order))

    def fill_blanks(self, other: EncodedColumn) -> EncodedColumn:
        """Return the column with its blank rows taken from `other`."""
        codes = np.where(self.is_blank & ~other.is_blank, other.codes + len(self.values), self.codes)
        return EncodedColumn(codes, pa.concat_arrays([self.values, other.values])).drop_unused().sort_values()

    def to_arrow(self) -> pa.Array:
        """Return the column as an Arrow dictionary array."""
        return pa.DictionaryArray.from_arrays(pa.array(self.codes, mask=self.is_blank), self.values)

    def decode(self, codes: Array | None = None) -> pd.Index:
        """Return the text of each row, or of each of `codes`."""
        codes = self.codes if codes is None else codes
        return pd.Index(self.values.take(pa.array(codes, mask=codes < 0)), dtype="str")


def format_cell(cell: Any) -> str:
    """Return `cell` as text. A whole number has no fraction, and a list or a dict becomes JSON."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return str(int(cell))
    if isinstance(cell, Decimal) and cell.is_finite():
        return f"{cell:f}".rstrip("0").rstrip(".") if "." in f"{cell:f}" else f"{cell:f}"
    if isinstance(cell, Mapping):
        return json.dumps(cell, default=format_cell)
    if pd.api.types.is_list_like(cell):
        parts = [part if isinstance(part, dict) else format_cell(part) for part in cell]
        return json.dumps(parts, default=format_cell)
    return "" if pd.isna(cell) is True else str(cell)


def _convert_to_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):  # pandas converts an id column with a blank to floats
        is_whole = pc.and_(pc.equal(values, pc.floor(values)), pc.less_equal(pc.abs(values), 2.0**53))
        integers = pc.if_else(is_whole, values, None).cast(pa.int64()).cast(pa.string())
        values = pc.coalesce(integers, values.cast(pa.string()))
    elif pa.types.is_decimal(values.type):
        values = pa.array(map(format_cell, values.to_pylist()), pa.string())
    values = pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null(""))
    if pc.starts_with(values, "'").true_count:  # an apostrophe marks a spreadsheet's cell as text
        values = pc.replace_substring_regex(values, r"^'('*([=+\-@]|\d+$))", r"\1")
    if pc.string_is_ascii(values).false_count:
        return pa.array(pd.Series(values, dtype="str").str.normalize("NFC").str.strip("\ufeff"), pa.string())
    return values


def _to_mask(flags: pa.Array) -> Array:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)
