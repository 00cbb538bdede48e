"""Benchmark recommenders by the survival time of their suggestions on shopping lists."""

import argparse

from basketlab.cli.output import add_format_argument, print_tables
from basketlab.progress import log_message
lazy from basketlab.lists import benchmark

_TABLE_NAMES = ["summary", "differences", "counts", "rates", "offers", "curves"]
# The columns that the printed summary omits, to fit a terminal's width. CSV and JSON include them.
_EXPORT_ONLY_COLUMNS = ["purchases", "offers", "expected_days_to_deletion", "expected_purchases", "interval"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `basketlab lists` to `parser`."""
    add = parser.add_argument
    add(
        "log",
        metavar="LOG",
        nargs="+",
        help="time,user,item,recommender,state as a table, or the app's database",
    )
    add(
        "--end",
        metavar="TIME",
        help="when observation stopped (default: when the app last ran, or the log's last time)",
    )
    add("--days", default="7,30,90", help="horizons, in days (default: %(default)s)")
    add("--by", default="recommender", help="any of recommender,user,item,day,week,month,quarter,year")
    add("--snapshots", action="store_true", help="rows are observations of an item's state, not transitions")
    add("--intervals", choices=["users", "textbook"], default="users", help="default: resample users")
    add("--adaptive", action="store_true", help="include what the iterative policy chose, which is biased")
    add("--show", choices=_TABLE_NAMES, default="summary", help="which table to print (default: %(default)s)")
    add("--columns", metavar="ROLE=COLUMN,...", help="name the columns, as in user=Household,time=When")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--encoding", metavar="NAME", help="such as cp1250, if names are decoded incorrectly")
    add("--stray-dates", choices=["drop", "keep"], help="for a few rows dated long before all the others")
    add_format_argument(parser)


def run(options: argparse.Namespace) -> None:
    """Print the table that `options` selects to stdout, and the notes and verdict to stderr."""
    names = ["end", "days", "by", "snapshots", "intervals", "adaptive"]
    names += ["columns", "date_format", "encoding", "stray_dates"]
    result = benchmark(options.log, **{name: getattr(options, name) for name in names})
    table = result.curves() if options.show == "curves" else getattr(result, options.show)
    if options.show == "summary" and options.format == "table":
        table = table.drop(columns=_EXPORT_ONLY_COLUMNS)
    verdict = []  # computed before anything is printed, because it can raise InputError
    if result.by == ["recommender"]:
        verdict = [result.verdict, needs.sentence] if (needs := result.needs) else [result.verdict]
    if columns := result.estimates.log.columns:
        log_message("Columns: " + ", ".join(f"{role}={column}" for role, column in columns.items()))
    for note in result.notes:
        log_message(note)
    print_tables([table], options.format)
    for sentence in verdict:
        log_message(sentence)
