"""The user's options for reading a table. docs/data.md describes each."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from basketlab.errors import format_option, require, require_choice

RULES = (
    "receipts",
    "walk-ins",
    "cancelled",
    "returns",
    "fees",
    "stock-corrections",
    "names",
    "barcodes",
    "line-totals",
    "future",
)
MEANINGS = ("sale", "return", "cancelled", "neither", "blank")
# The options that answer a question about one file. A model does not apply them to later files.
FILE_CHOICES = {
    "overlap": ("replace", "merge", "add"),
    "duplicates": ("drop", "keep"),
    "stray_dates": ("drop", "keep"),
}

type Assignments = str | Mapping[str, str] | None


@dataclass(frozen=True)
class ReadOptions:
    """The parsed arguments of `basketlab.read`. A saved model stores them for its updates."""

    columns: dict[str, str] = field(default_factory=dict)  # role -> header, or "" to omit the role
    date_format: str | None = None
    date_order: str | None = None  # the earlier files' order of day and month, for ambiguous dates
    day_zero: str | None = None
    encoding: str | None = None
    layout: str | None = None
    where: str | None = None
    query: str | None = None
    products: dict[str, Any] | None = None  # see `products.read_products`
    values: dict[str, str] = field(default_factory=dict)  # a cell's text -> one of MEANINGS
    rules_off: tuple[str, ...] = ()
    not_products: tuple[str, ...] = ()  # item ids or names to drop, in addition to the default fees
    keep: tuple[str, ...] = ()  # items exempt from the fees rule, and accounts from the walk-ins rule
    overlap: str | None = None
    duplicates: str | None = None
    stray_dates: str | None = None

    def __post_init__(self) -> None:
        for rule in self.rules_off:
            require_choice("rule in `rules_off`", rule, RULES)
        for meaning in self.values.values():
            require_choice("meaning in `values`", meaning, MEANINGS)
        for name, choices in FILE_CHOICES.items():
            require_choice(f"`{name}`", getattr(self, name) or choices[0], choices)

    def is_enabled(self, rule: str) -> bool:
        """Return whether `rule` is enabled."""
        return rule not in self.rules_off

    def inherit_from(self, earlier: ReadOptions) -> ReadOptions:
        """Return these options, with the defaults of `earlier`. An empty string clears an earlier value."""

        def merge_lists(name: str, overridden: Iterable[str] = ()) -> tuple[str, ...]:
            inherited = [value for value in getattr(earlier, name) if value not in overridden]
            return tuple(dict.fromkeys([*inherited, *getattr(self, name)]))

        names = ("day_zero", "encoding", "where", "query", "products")
        return replace(
            self,
            **{name: getattr(earlier, name) for name in names if getattr(self, name) is None},
            values=earlier.values | self.values,
            rules_off=merge_lists("rules_off"),
            not_products=merge_lists("not_products", self.keep),
            keep=merge_lists("keep", self.not_products),
        )

    def format_columns(self, **headers: str) -> str:
        """Return, as advice for a message, the option `columns` with `headers` added by role."""
        return format_option("columns", format_assignments(self.columns | headers))


def format_assignments(assignments: Mapping[str, str]) -> str:
    """Return `assignments` as the text that `parse_columns` and `parse_values` read."""
    return ",".join(f"{key}={value}" for key, value in assignments.items())


def parse_columns(columns: Assignments) -> dict[str, str]:
    """Return `columns`, such as "customer=A,cost=", as a dict from role to header."""
    if not isinstance(columns, str):
        return {role: str(header) for role, header in (columns or {}).items()}
    headers: dict[str, str] = {}
    for pair in filter(None, re.split(r",(?=\s*\w+\s*=)", columns.strip(", "))):
        role, separator, header = pair.partition("=")
        role = role.strip().lower()
        require(separator, f"Cannot parse `columns` {columns!r}. Write role=Header, as in item=SKU,time=Day.")
        require(role not in headers, f"`columns` names {role} twice. Keep one.")
        headers[role] = header.strip()
    return headers


def parse_values(values: Assignments) -> dict[str, str]:
    """Return `values`, such as "S=sale,R=return", as a dict from a cell's text to its meaning."""
    if not isinstance(values, str):
        return {str(text): meaning for text, meaning in (values or {}).items()}
    pattern = r"(?s)\s*(.+?)\s*=\s*(\w+)\s*(?:,|$)"
    message = f"Cannot parse `values` {values!r}. Write VALUE=MEANING, as in S=sale,R=return,Q=neither."
    require(not re.sub(pattern, "", values).strip(), message)
    return {text: meaning.lower() for text, meaning in re.findall(pattern, values)}
