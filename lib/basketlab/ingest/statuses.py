"""The meaning of each row, from its status, type and flag columns. An unknown value is a question."""

import re
from collections.abc import Collection, Mapping
from enum import IntEnum

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.errors import InputError, format_count, format_list, format_option
from basketlab.ingest import conventions
from basketlab.ingest.columns import SALES_ROLES
from basketlab.ingest.conventions import CONVENTIONS, PATTERNS, expand_words, match_header, normalize_word
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.options import ReadOptions, format_assignments
from basketlab.ingest.times import DATE_PATTERN

type Rows = dict[str, Array]  # a column's name -> its value in each row


class Meaning(IntEnum):
    """What a value says about its row. Where a row's columns disagree, the highest applies."""

    UNKNOWN = -2
    BLANK = -1
    SALE = 0
    RETURN = 1
    REFUNDED = 2  # a sale that was refunded, or with a negative quantity the refund itself
    NEITHER = 3  # such as a page view or a payment
    CANCELLED = 4


MAX_STATUS_VALUES = 30
ORDER_GAP_SECONDS = 12 * 3600
_FLAG_MEANINGS = dict.fromkeys(("cancelled", "voided"), Meaning.CANCELLED)
_FLAG_MEANINGS |= {"refunded": Meaning.REFUNDED, "is_return": Meaning.RETURN}
_ROLES = ("status", "payment_status", "line_status", "type", *_FLAG_MEANINGS)
_ROLE_BY_HEADER = {normalize_word(word): key for key in _ROLES for word in (key, *SALES_ROLES[key].fallbacks)}
_STATUSES = CONVENTIONS["statuses"]
_WEAK_WORDS = frozenset(expand_words(_STATUSES["weak"]))
_SUPERSEDED = [tuple(map(expand_words, pair)) for pair in _STATUSES["superseded"].items()]
_KNOWN_MEANINGS = [meaning for meaning in Meaning if meaning >= Meaning.SALE]
_MEANINGS = {word: key for key in _KNOWN_MEANINGS for word in expand_words(_STATUSES[key.name.lower()])}


def is_status_role(role: str) -> bool:
    """Return whether `role` says what a row means. A further column of one role is "status 2", and so on."""
    return role.partition(" ")[0] in _ROLES


def look_up_status(text: str) -> Meaning:
    """Return the meaning of the status `text` in conventions.toml."""
    word = normalize_word(text)
    if re.match(PATTERNS["missing"], text, re.IGNORECASE):
        return Meaning.BLANK
    stem = re.sub(PATTERNS["status_affix"], "", word)
    return _MEANINGS.get(word, _MEANINGS.get(stem, Meaning.UNKNOWN))


def guess_status_role(header: str, sample_values: Collection[str]) -> str | None:
    """Return the role that a column may have, by its `header` or its distinct `sample_values`."""
    if role := _ROLE_BY_HEADER.get(normalize_word(header)):
        return role
    if match_header("not_status", header):
        return None
    flag_role = next((role for role in _FLAG_MEANINGS if match_header(role, header)), None)
    if flag_role and all(_parse_flag(text) is not None for text in sample_values):
        return flag_role
    if len(sample_values) > MAX_STATUS_VALUES:
        return None
    if match_header("status", header):
        return "status"
    has_word = any(
        look_up_status(text) >= 0 and normalize_word(text) not in _WEAK_WORDS for text in sample_values
    )
    has_header = match_header("possible_type", header) or match_header("row_type", header)
    return "type" if has_word or has_header else None


def _parse_flag(text: str) -> bool | None:
    """Return whether `text` says yes, as a date does too, or None if it says neither yes nor no."""
    word = re.sub(r"^-|\.0+$", "", text) if re.fullmatch(r"-?[\d.]+", text) else normalize_word(text)
    if word in conventions.NO_WORDS or look_up_status(text) == Meaning.BLANK:
        return False
    is_time = re.fullmatch(rf"{DATE_PATTERN}|\d{{5,}}(\.\d+)?", text, re.IGNORECASE)
    return True if word in conventions.YES_WORDS or is_time else None


class StatusColumn:
    """The `column` under `header` with the status `role`, and the Meaning of each of its values."""

    def __init__(self, role: str, header: str, column: EncodedColumn, options: ReadOptions) -> None:
        self.role, self.header, self.column, self.options = role.partition(" ")[0], header, column, options
        self.texts: list[str] = column.values.to_pylist()
        words = set(map(normalize_word, self.texts))
        superseded = {word for lower, higher in _SUPERSEDED if not words.isdisjoint(higher) for word in lower}
        self.superseded = [text for text in self.texts if normalize_word(text) in superseded]
        # An entry of `values` that starts with the header, as in "Type:Cancelled", concerns only this column.
        prefix = f"{header.casefold()}:"
        entries = sorted(options.values.items(), key=lambda entry: entry[0].casefold().startswith(prefix))
        self._overrides = {
            text.casefold().removeprefix(prefix): Meaning[name.upper()] for text, name in entries
        }
        self.meanings = np.array(list(map(self._interpret_value, self.texts)), np.int8)

    @property
    def unknown_texts(self) -> list[str]:
        """The values without a meaning."""
        return self.column.values.filter(self.meanings == Meaning.UNKNOWN).to_pylist()

    def check_relevance(self, item: EncodedColumn) -> bool:
        """Return whether the column says what rows mean, since a "type" may describe the `item` instead.

        If nothing but its words for non-sales suggests that it does, those words become unknown.
        """
        word = normalize_word(self.header)
        has_known_header = word in _ROLE_BY_HEADER.keys() - {"type"} or match_header("row_type", self.header)
        if self.role != "type" or "type" in self.options.columns or has_known_header or self.superseded:
            return True
        pairs = zip(self.texts, self.meanings, strict=True)
        evidence = {meaning for text, meaning in pairs if normalize_word(text) not in _WEAK_WORDS}
        if max(evidence, default=0) > Meaning.SALE:
            if Meaning.SALE not in evidence and not match_header("bare_type", self.header):
                is_defined = self.column.find_values(self._overrides)
                self.meanings[(self.meanings > Meaning.SALE) & ~is_defined] = Meaning.UNKNOWN
            return True
        if evidence >= {Meaning.SALE, Meaning.UNKNOWN} and not match_header("possible_status", self.header):
            return True
        if Meaning.UNKNOWN not in evidence or not match_header("bare_type", self.header):
            return False
        rows = pd.DataFrame({"item": item.codes, "value": self.column.codes})
        is_attribute = rows["item"].duplicated().sum() == rows.duplicated().sum() >= 3
        return not is_attribute

    def build_question(self, location: str, is_negative: Array, is_only_column: bool) -> InputError:
        """Return the question about the unknown values. One whose rows are mostly negative is a "return"."""
        counts = self.column.count_rows()
        negative_counts = np.bincount(self.column.codes + 1, is_negative, len(counts) + 1)[1:]
        is_return = (negative_counts > counts / 2) | [
            look_up_status(text) == Meaning.RETURN for text in self.texts
        ]
        guesses = np.where(is_return, "return", "neither")
        values = pd.DataFrame({"count": counts, "meaning": guesses}, self.texts)
        values = values.loc[self.unknown_texts].sort_values(["meaning", "count"], ascending=[True, False])
        if Meaning.SALE not in self.meanings and values["meaning"].iloc[0] == "neither":
            values.loc[values.index[0], "meaning"] = "sale"
        values = values[: 4 * MAX_STATUS_VALUES]

        def format_values(meanings: Mapping[str, str]) -> str:
            return format_option("values", format_assignments({**self.options.values, **meanings}))

        listing = [f"{text[:40]!r} ({format_count(count, 'row')})" for text, count in values["count"].items()]
        known = format_list(self.column.values.filter(self.meanings >= 0).to_pylist(), 10)
        known = f" Known values: {known}." if known else ""
        omission = self.options.format_columns(**{self.role: ""})
        alternative = (
            omission
            if is_only_column
            else format_values(dict.fromkeys(f"{self.header}:" + values.index, "sale"))
        )
        return InputError(
            f"{location}: column {self.header!r} has values that may or may not mean a sale: "
            f"{', '.join(listing)}.{known} Give {format_values(values['meaning'].to_dict())} after "
            f"correcting each guess: sale, return, cancelled or neither. Give {alternative} if all are sales."
        )

    def compute_row_meanings(self, rows: Rows) -> Array:
        """Return the Meaning of each of `rows`. Unless the column is per line, a blank follows its order.

        An order is the rows of one receipt id and customer, until a gap of ORDER_GAP_SECONDS.
        """
        meaning = self.column.map_to_rows(self.meanings, Meaning.BLANK)
        is_per_order = SALES_ROLES[self.role].per_basket and not match_header("per_line", self.header)
        if is_per_order and "id" in rows and (meaning < 0).any() and (meaning > 0).any():
            index = np.flatnonzero(np.isin(rows["id"], rows["id"][meaning > 0]) & (rows["id"] >= 0))
            keys = [key for key in ("file", "store", "till", "id") if key in rows]
            frame = pd.DataFrame({key: rows[key][index] for key in (*keys, "time")}, index)
            frame["meaning"] = meaning[index]
            frame["customer"] = rows["customer"][index] if "customer" in rows else -1
            changes = frame.sort_values([*keys, "time"]).diff()
            starts_order = changes[keys].ne(0).any(axis="columns") | (changes["time"] >= ORDER_GAP_SECONDS)
            first = frame.groupby(starts_order.cumsum()).transform("first")
            is_same_customer = (frame["customer"] < 0) | (frame["customer"] == first["customer"])
            is_inherited = is_same_customer & (frame["meaning"] < 0)
            meaning[index] = frame["meaning"].mask(is_inherited, first["meaning"])
        return meaning

    def _interpret_value(self, text: str) -> Meaning:
        if self.role in _FLAG_MEANINGS:
            is_set = _parse_flag(text)
            if is_set is not None or match_header("reason", self.header):
                return Meaning.SALE if is_set is False else _FLAG_MEANINGS[self.role]
        default = Meaning.NEITHER if text in self.superseded else look_up_status(text)
        return self._overrides.get(text.casefold(), default)
