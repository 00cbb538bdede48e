"""Matching a table's columns to roles, by their headers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from basketlab.errors import InputError, format_list, require_choice
from basketlab.ingest.conventions import CONVENTIONS, expand_words, normalize_word
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.raw_table import RawTable
from basketlab.ingest.times import CLOCK_PATTERN

type RequiredRoles = Collection[str | tuple[str, ...]]  # roles, or tuples of alternative roles
type ColumnIndices = dict[str, int]  # role -> the index of its column


class MissingColumnError(InputError):
    """A table lacks a required column. Among several tables of one file, it is skipped."""


@dataclass(frozen=True)
class Role:
    """A column that a table may have. Headers are compared after `normalize_word`."""

    kind: str = "text"  # or "number", or "time"
    headers: Sequence[str] = ()  # besides the role's name; two of these in one table are an error
    fallbacks: Sequence[str] = ()  # in order of precedence, if none of `headers` is present
    if_present: Mapping[str, str] = field(default_factory=dict)  # a header wins if its value is a header too
    is_id: bool = False  # whether it is text that a spreadsheet may have converted to numbers
    is_optional: bool = False  # whether one of several files may lack it
    per_basket: bool = False  # whether it describes the basket, not the line

    @classmethod
    def from_conventions(cls, entry: Mapping[str, Any]) -> Role:
        """Return the role for an `entry` of conventions.toml."""
        lists: dict[str, Any] = {key: expand_words(entry.get(key, "")) for key in ("headers", "fallbacks")}
        pairs = entry.get("if_present", {}).items()
        lists["if_present"] = {word: other for words, other in pairs for word in expand_words(words)}
        return cls(**{**entry, **lists})

    def prefer_header(self, header: str) -> Role:
        """Return the role with `header` as its first choice."""
        return replace(self, if_present={header: header, **self.if_present})


SALES_ROLES = {name: Role.from_conventions(entry) for name, entry in CONVENTIONS["roles"].items()}


def collect_headers(roles: Mapping[str, Role], explicit: Mapping[str, str]) -> set[str]:
    """Return the normalized headers that `roles` and the `explicit` columns match."""
    headers = [*explicit.values(), *roles]
    for role in roles.values():
        headers += [*role.headers, *role.fallbacks, *role.if_present]
    return {normalize_word(header) for header in headers if header and not header.isdigit()}


def find_column(table: RawTable, header: str) -> list[int]:
    """Return the indices that `header` names: exactly, else after normalization, else as a position."""
    columns = list(enumerate(table.header))
    return (
        [index for index, text in columns if text == header]
        or [index for index, text in columns if normalize_word(text) == normalize_word(header)]
        or [index for index, _ in columns if str(index + 1) == header]
    )


def match_columns(
    table: RawTable, roles: Mapping[str, Role], options: ReadOptions, ignored: Collection[int] = ()
) -> ColumnIndices:
    """Return the columns of `roles`: from `options.columns`, else by their headers, except `ignored`."""
    keys = list(map(normalize_word, table.header))
    unavailable = {*ignored, *find_clock_columns(table)}
    indices: ColumnIndices = {}

    def assign_role(role: str, candidates: list[int]) -> None:
        if len(candidates) > 1:
            headers = [table.header[index] for index in candidates]
            choices = " or ".join(options.format_columns(**{role: header}) for header in headers)
            remedy = f"Give {choices} to choose." if len(set(headers)) > 1 else "Rename one of them."
            quoted = " or ".join(map(repr, headers))
            raise InputError(f"{table.name}: the {role} column could be {quoted}. {remedy}")
        if candidates:
            indices[role] = candidates[0]
            if role != "basket" or role not in options.columns:  # a timestamp may serve as the basket id too
                unavailable.add(candidates[0])

    def try_headers(role: str, *headers: str) -> None:
        if role not in indices and role not in options.columns:
            normalized = set(map(normalize_word, headers))
            assign_role(role, [i for i, key in enumerate(keys) if key in normalized and i not in unavailable])

    for name, header in options.columns.items():
        require_choice("role in `columns`", name, roles)
        assign_role(name, find_column(table, header) if header else [])
        if header and name not in indices:
            remedy = f"Give `columns` one of: {format_list(table.header)}."
            raise MissingColumnError(f"{table.name} has no column {header!r}. {remedy}")
    for name, role in roles.items():
        for header, other_header in role.if_present.items():
            if normalize_word(other_header) in keys:
                try_headers(name, header)
    for name, role in roles.items():
        try_headers(name, name, *role.headers)
        for header in role.fallbacks:
            try_headers(name, header)
    return {name: indices[name] for name in roles if name in indices}


def find_missing_roles(roles: Collection[str], required: RequiredRoles) -> list[tuple[str, ...]]:
    """Return the entries of `required` that `roles` does not satisfy, each as a tuple of alternatives."""
    groups = [(entry,) if isinstance(entry, str) else entry for entry in required]
    return [group for group in groups if set(roles).isdisjoint(group)]


def require_roles(
    table: RawTable, roles: Collection[str], required: RequiredRoles, options: ReadOptions, advice: str = ""
) -> None:
    """Raise MissingColumnError, with `advice` before the remedy, unless `roles` satisfy `required`."""
    if not any(table.header):
        raise MissingColumnError(f"{table.name} is empty. Give a table with a header row.")
    if missing := find_missing_roles(roles, required):
        problems = ", and ".join(f"no {' or '.join(group)} column" for group in missing)
        option = options.format_columns(**{group[0]: "HEADER" for group in missing})
        remedy = f"Give {option} with its headers: {format_list(table.header)}."
        raise MissingColumnError(f"{table.name} has {problems}.{advice} {remedy}")


def find_clock_columns(table: RawTable) -> list[int]:
    """Return the columns that hold only a time of day; one with the header "time" comes first."""

    def is_clock(index: int) -> bool:
        cells = table.get_sample_values(index)[:100]
        if ":" not in "".join(cells) or re.search("(?i)duration|wait|length|elapsed", table.header[index]):
            return False
        cells = [cell for cell in cells if re.search(r"\d", cell)]
        return bool(cells) and all(":" in cell and re.fullmatch(CLOCK_PATTERN, cell) for cell in cells)

    indices = filter(is_clock, range(len(table.header)))
    return sorted(indices, key=lambda index: normalize_word(table.header[index]) != "time")


def has_time_of_day(table: RawTable, index: int) -> bool:
    """Return whether the sample of the column `index` has a time other than midnight."""
    return bool(re.search(r"[1-9]\d?:|:0?[1-9]", " ".join(table.get_sample_values(index))))


def find_clock_for_date(table: RawTable, date_index: int | None) -> int | None:
    """Return the column that completes the column `date_index`, if that has no time of day."""
    if date_index is None or has_time_of_day(table, date_index):
        return None
    return next((index for index in find_clock_columns(table) if index != date_index), None)
