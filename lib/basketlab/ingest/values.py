"""Parsing ids, numbers and times. A column has one format: the one that fits all its values."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from basketlab.data.arrays import Array
from basketlab.errors import InputError, format_option
from basketlab.ingest import times
from basketlab.ingest.conventions import PATTERNS
from basketlab.ingest.encoded_column import EncodedColumn, format_cell
from basketlab.ingest.options import ReadOptions

MAX_NUMBER = 1e15
DECIMAL_POINT, DECIMAL_COMMA = "decimal point", "decimal comma"
# The capture group is the item's stem; a price or weight and a check digit follow.
IN_STORE_BARCODE_PATTERN = r"(2\d{6}|2\d{5}|02\d{5})\d{6}"
_CURRENCY_PATTERN = r"(?:[A-Z]{0,3}\p{Sc}|[A-Z]{3}|kr\.?|Fr\.?|Rs\.?|Rp\.?|zł|Kč|Ft|R)"
_UNIT_PATTERN = r"(?i:pcs?|stk?|ea|x|kg)\.?"


class UnparsableValueError(InputError):
    """No format fits all the values of a column."""


def clean_ids(ids: Iterable[object], known: Container[str], barcodes: Mapping[str, str] = {}) -> list[str]:
    """Return a query's `ids`, cleaned as a file's are unless they are `known`, and mapped by `barcodes`."""

    def clean_id(value: object) -> str:
        text = unicodedata.normalize("NFC", format_cell(value)).strip()
        if text not in known:
            text = re.sub(r"^(\d+)\.0$|^'('*(?:[=+\-@].*|\d+))$", r"\1\2", text)
        if text in known or not (match := re.fullmatch(IN_STORE_BARCODE_PATTERN, text)):
            return text
        return barcodes.get(text) or barcodes.get(match[1], text)

    return list(map(clean_id, ids))


def parse_numbers(texts: pa.Array) -> dict[str, Array]:
    """Return `texts`, such as 1.234,50 € or (2), under each decimal mark; NaN where the mark does not fit."""
    texts = pc.utf8_normalize(texts, "NFKC")
    texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*\d)-$|^[−–](.*)$", r"-\1\2\3")
    affix_pattern = rf"^(-?){_CURRENCY_PATTERN} *| *({_CURRENCY_PATTERN}|{_UNIT_PATTERN})$|^\+"
    texts = pc.replace_substring_regex(texts, affix_pattern, r"\1")

    def parse_format(decimal: str, group: str) -> Array:
        integer = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})"
        pattern = rf"^-?({integer}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"
        digits = pc.replace_substring(pc.replace_substring_regex(texts, f"[{group}]", ""), decimal, ".")
        valid_digits = pc.if_else(pc.match_substring_regex(texts, pattern), digits, None)
        return valid_digits.cast(pa.float64()).to_numpy(zero_copy_only=False)

    return {DECIMAL_POINT: parse_format(".", ", '’"), DECIMAL_COMMA: parse_format(",", ". '’")}


@dataclass
class ParsedColumn:
    """One table's `column` of numbers or times, parsed with every format that fits it."""

    role: str
    kind: str
    header: str
    column: EncodedColumn
    describe_row: Callable[[int], str]  # a row's index -> its location, such as "sales.csv, row 12"
    options: ReadOptions
    utc: bool = False
    candidates: dict[str, Array] = field(init=False)  # format -> the result for each of `column.values`
    utc_offsets: Array | None = field(init=False, default=None)  # in seconds, for each of `column.values`

    def __post_init__(self) -> None:
        self.column = self.column.drop_unused()
        is_text = self.column.values.type == pa.string()
        if is_text:
            self.column = self.column.mask_values(self.column.match_values(PATTERNS["missing"]))
        values = self.column.values
        if self.kind == "time":
            results, self.utc_offsets = times.parse_times(values, self.options, self.utc)
        elif is_text:
            results = parse_numbers(values)
        else:
            results = dict.fromkeys((DECIMAL_POINT, DECIMAL_COMMA), values.to_numpy(zero_copy_only=False))
        self.candidates = {name: result for name, result in results.items() if not pd.isna(result).any()}
        if not self.candidates:
            raise self._build_error(min(map(pd.isna, results.values()), key=np.count_nonzero))

    @property
    def date_order(self) -> str | None:
        """The order of day, month and year, if only one fits."""
        is_unique = self.kind == "time" and len(self.candidates) == 1
        return times.get_date_order(next(iter(self.candidates))) if is_unique else None

    def prefer_formats(self, names: Container[str | None]) -> None:
        """Keep only the formats `names`, if any of them fits."""
        preferred = {name: result for name, result in self.candidates.items() if name in names}
        self.candidates = preferred or self.candidates

    def prefer_shared_formats(self, columns: Iterable[ParsedColumn]) -> None:
        """Prefer the formats that fit all `columns` of the same kind."""
        others = (column.candidates for column in columns if column.kind == self.kind)
        self.prefer_formats(set(self.candidates).intersection(*others))

    def apply_defaults(self, has_decimal_point: bool) -> None:
        """Prefer the earlier files' date order and, if `has_decimal_point`, the decimal point."""
        self.prefer_formats([self.options.date_order, DECIMAL_POINT if has_decimal_point else None])

    def get_values(self, check_range: bool = False) -> Array:
        """Return the result for each of `column.values`. Formats that disagree raise InputError."""
        (name, values), *alternatives = self.candidates.items()
        for other_name, other_values in alternatives:
            if (values != other_values).any():
                location, code = self._describe_first(values != other_values)
                first, second = values[code], other_values[code]
                if self.kind == "number":
                    choices = f"{first:g} or {second:g}. Save it with two decimals"
                else:
                    formats = " or ".join(format_option("date_format", order) for order in (name, other_name))
                    choices = f"{first.astype('M8[D]')} or {second.astype('M8[D]')}. Give {formats} to choose"
                raise InputError(f"{location} could be {choices}.")
        if self.kind == "time":
            is_invalid = check_range & ((values < times.MIN_TIME) | (values > times.MAX_TIME))
            valid_range = f"{times.MIN_TIME} to {times.MAX_TIME}"
        else:
            is_invalid, valid_range = np.abs(values) > MAX_NUMBER, f"±{MAX_NUMBER:g}"
        if is_invalid.any():
            raise InputError(f"{self._describe_first(is_invalid)[0]} is outside {valid_range}. Correct it.")
        return values

    def decode(self, check_range: bool) -> Array:
        """Return the result for each row, or NaN or NaT for a blank one."""
        return self.column.map_to_rows(self.get_values(check_range), None)

    def _describe_first(self, value_mask: Array) -> tuple[str, int]:
        """Return the location and text of the first cell whose value is in `value_mask`, and its code."""
        row = int(self.column.map_to_rows(value_mask).argmax())
        code = self.column.codes[row]
        text = str(self.column.values[code])[:60]
        return f"{self.describe_row(row)}: {text!r} in column {self.header!r}", code

    def _build_error(self, is_unparsed: Array) -> UnparsableValueError:
        location, _ = self._describe_first(is_unparsed)
        if self.kind == "number":
            omission = self.options.format_columns(**{self.role: ""})
            remedy = f" like the others. Correct it, or give {omission} to omit the column."
        elif self.options.date_format:
            remedy = f" of the form {self.options.date_format}. Correct it, or change `date_format`."
        elif not self.utc and self.column.match_values(times.DAY_NUMBER_PATTERN).all():
            day_zero = format_option("day_zero", "2000-01-01")
            as_order = self.options.format_columns(time="", order=self.header)
            remedy = f". If it counts days, give {day_zero} or the real date of day 0. "
            remedy += f"If it is only a sequence, give {as_order} instead."
        else:
            remedy = '. Correct it, or give a format such as `date_format="%d/%m/%Y"` for the dates.'
        return UnparsableValueError(f"{location} is not a {self.kind}{remedy}")
