"""Printing results as a table, CSV or JSON."""

import argparse
from collections.abc import Iterable

lazy import pandas as pd

from basketlab.files import format_csv


def add_format_argument(parser: argparse.ArgumentParser) -> None:
    """Add --format to `parser`."""
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")


def print_tables(tables: Iterable[pd.DataFrame], output_format: str) -> None:
    """Stream `tables`, the batches of one result, to stdout in `output_format`."""
    has_output = False
    for table in tables:
        if table.empty and (has_output or output_format == "json"):
            continue
        if output_format == "json":
            records = table.to_json(orient="records", date_format="iso", force_ascii=False)
            print("," if has_output else "[", records[1:-1], sep="", end="")
        elif output_format == "csv":
            print(format_csv(table, header=not has_output), end="")
        elif table.empty:
            print(*table.columns)
        else:
            print(
                table.to_string(index=False, header=not has_output, na_rep="", float_format="{:.4f}".format)
            )
        has_output = True
    if output_format == "json":
        print("]" if has_output else "[]")
