"""A description of how sales would be read, without fitting anything."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pandas as pd

from basketlab import progress
from basketlab.errors import InputError, format_list
from basketlab.ingest.baskets import IngestedBaskets
from basketlab.ingest.columns import SALES_ROLES, collect_headers
from basketlab.ingest.encoded_column import EncodedColumn
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.sales import read
from basketlab.ingest.sources import Source, open_sources, translate_file_errors

MAX_LISTED_VALUES = 12
_DTYPES = dict.fromkeys(("section", "table", "name", "meaning", "count", "value"), "str") | {"count": "Int64"}


def inspect(source: Source, **options: Any) -> pd.DataFrame:
    """Return one row for each column of `source`, each value of its status columns, and each count of rows.

    `options` are those of `basketlab.read`. If that would raise InputError about readable tables, the result
    has their columns, and the message in the section "question".
    """
    with progress.suppress_output():
        records = list(_describe_columns(source, ReadOptions(encoding=options.get("encoding"))))
        try:
            baskets = read(source, **options)
        except InputError as error:
            records.append({"section": "question", "value": str(error)})
        else:
            _add_roles(records, baskets, is_query=bool(options.get("query")))
            records += _describe_baskets(baskets)
    return pd.DataFrame(records, columns=list(_DTYPES)).astype(_DTYPES)


def _add_roles(records: list[dict[str, Any]], baskets: IngestedBaskets, is_query: bool) -> None:
    """Set each column's role in `records`, and append the columns that a query or a layout has created."""
    roles = {part: role for role, header in reversed(baskets.columns.items()) for part in header.split(" + ")}
    headers = {record["name"] for record in records}
    for record in records:
        record["meaning"] = roles.pop(record["name"], "") if is_query else roles.get(record["name"], "")
    created = [header for header in roles if header not in headers]
    records += [{"section": "column", "name": header, "meaning": roles[header]} for header in created]


def _describe_baskets(baskets: IngestedBaskets) -> Iterator[dict[str, Any]]:
    for header, text, meaning, count in baskets.value_counts:
        yield {"section": "value", "name": header, "meaning": meaning, "value": text, "count": count}
    for name, value in baskets.summary.items():
        yield {"section": "summary", "name": name, "value" if isinstance(value, str) else "count": value}
    yield from ({"section": "note", "value": note} for note in baskets.notes)


def _describe_columns(source: Source, options: ReadOptions) -> Iterator[dict[str, Any]]:
    """Yield each column's count of non-blank cells, and its values with their counts or some examples."""
    with open_sources(source, collect_headers(SALES_ROLES, {}), options) as sources:
        for table in (table for tables in sources for table in tables if any(table.header)):
            columns = dict.fromkeys(range(len(table.header)), EncodedColumn.from_blanks(0))
            with suppress(InputError), translate_file_errors(table.name):  # `read` reports or skips the table
                columns = table.read_columns(dict.fromkeys(columns, "text"))
            for header, column in zip(table.header, columns.values(), strict=True):
                column = column.drop_unused().sort_values()
                counts = pd.Series(column.count_rows()).sort_values(ascending=False, kind="stable")
                texts = column.decode(counts.index[:MAX_LISTED_VALUES].to_numpy())
                if len(counts) > MAX_LISTED_VALUES:
                    values = f"{len(counts):,} values, such as {format_list(texts[:3])}"
                else:
                    values = ", ".join(map("{!r} ({:,})".format, texts.str[:40], counts, strict=True))
                record = {"section": "column", "table": table.sql_name, "name": header}
                yield record | {"count": counts.sum(), "value": values}
