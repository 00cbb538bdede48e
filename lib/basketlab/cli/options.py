"""Arguments that several commands share."""

import argparse
import csv
from typing import Any

from basketlab import progress
from basketlab.ingest.options import FILE_CHOICES, RULES, parse_columns, parse_values
lazy from basketlab.data import datasets
lazy from basketlab.data.baskets import Baskets
lazy from basketlab.ingest.complete_journey import SIMULATED_NOTE


def parse_id_list(text: str) -> list[str]:
    """Return the ids in the CSV line `text`, such as A,B or "A,1",B."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), []) if item.strip()]


# The `add_argument` keywords of a flag that takes comma-separated ids.
ID_LIST: dict[str, Any] = {"type": parse_id_list, "action": "extend", "metavar": "A,B"}


class _UpdateDict(argparse.Action):
    """Parses a flag's value with `const`. If the flag is repeated, its later entries take precedence."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: Any = None) -> None:
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | self.const(values))


def add_reader_arguments(parser: argparse.ArgumentParser) -> None:
    """Add to `parser` the flags for reading any table."""
    parser.add_argument(
        "--columns",
        action=_UpdateDict,
        const=parse_columns,
        metavar="ROLE=HEADER,...",
        help="such as customer=Card,item=SKU,time=Date",
    )
    parser.add_argument(
        "--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, where dates are ambiguous"
    )
    parser.add_argument("--encoding", metavar="NAME", help="such as cp1250, where names are misdecoded")


def add_layout_argument(parser: argparse.ArgumentParser) -> None:
    """Add --layout to `parser`."""
    parser.add_argument("--layout", help="rows, lines, one-hot, columns or lists (default: detected)")


def add_data_arguments(parser: argparse.ArgumentParser, include_level: bool = True) -> None:
    """Add to `parser` DATA and the flags for reading sales, with --level if `include_level`."""
    parser.add_argument("data", nargs="+", metavar="DATA", help="tafeng, completejourney, or sales files")
    if include_level:
        parser.add_argument(
            "--level", choices=["category", "product"], help="default: product for files, else category"
        )
    add_reader_arguments(parser)
    add_layout_argument(parser)
    parser.add_argument(
        "--where", metavar="SQL", help="keep the rows where this holds, such as \"Store = 'North'\""
    )
    parser.add_argument(
        "--query", metavar="SQL", help="a SELECT that gives the sales; each file or sheet is a table"
    )
    parser.add_argument("--products", metavar="FILE", help="names, categories, prices and costs, by item")
    parser.add_argument("--day-zero", metavar="DATE", help="the time column counts days from this date")
    parser.add_argument(
        "--values",
        action=_UpdateDict,
        const=parse_values,
        metavar="VALUE=MEANING,...",
        help="what statuses mean, such as S=sale,R=return,Q=neither",
    )
    id_list: dict[str, Any] = ID_LIST | {"default": []}
    parser.add_argument("--not-products", **id_list, help="ids or names to drop, besides the detected fees")
    parser.add_argument("--keep", **id_list, help="items mistaken for fees, or accounts for walk-ins")
    parser.add_argument("--rules-off", **id_list, help=f"rules to disable: {', '.join(RULES)}")
    for flag, subject in {
        "overlap": "a later file that differs on the same receipts",
        "duplicates": "whole receipts that one file repeats",
        "stray-dates": "a few dates far from all the others",
    }.items():
        parser.add_argument(f"--{flag}", choices=FILE_CHOICES[flag.replace("-", "_")], help=f"for {subject}")


def add_evaluation_arguments(parser: argparse.ArgumentParser) -> None:
    """Add to `parser` the flags for the split, the seed and the cluster."""
    parser.add_argument("--split", choices=["calendar", "last"], default="calendar")
    parser.add_argument(
        "--cut", metavar="DATE", help="the last training day (default: after 80%% of the days)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the random holdout targets")
    add_cluster_argument(parser)


def add_cluster_argument(parser: argparse.ArgumentParser) -> None:
    """Add --cluster to `parser`."""
    parser.add_argument("--cluster", metavar="ADDRESS", help="run on this Dask scheduler")


def get_read_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments of `basketlab.read` in `args`."""
    names = (
        "level",
        "columns",
        "date_format",
        "layout",
        "encoding",
        "where",
        "query",
        "products",
        "day_zero",
    )
    return {
        name: vars(args).get(name)
        for name in (*names, "values", "rules_off", "not_products", "keep", *FILE_CHOICES)
    }


def load_data(
    args: argparse.Namespace, data: list[str] | None = None, like: Baskets | None = None
) -> Baskets:
    """Return the sales in `data` or else `args.data`, read with the flags in `args` and options of `like`."""
    baskets = datasets.load(data or args.data, like=like, **get_read_options(args))
    if SIMULATED_NOTE in baskets.notes:
        progress.log_message(SIMULATED_NOTE)
    return baskets
