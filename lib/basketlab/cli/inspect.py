"""Show the columns, values and row counts of sales as they would be read. Nothing is fitted."""

import argparse

from basketlab.cli.options import add_data_arguments, get_read_options
from basketlab.cli.output import add_format_argument, print_tables
from basketlab.errors import InputError, format_flags
lazy from basketlab.data import datasets
lazy from basketlab.ingest.inspection import inspect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_data_arguments(parser)
    add_format_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the description of `args.data`. If the reader has a question, print the columns and raise it."""
    source, options = args.data, get_read_options(args)
    if source in (["tafeng"], ["completejourney"]):
        table = inspect(datasets.load(source, **options).to_frame())
        table = table[~table["name"].isin(["rows read", "rows kept"])]  # these would count lines, not rows
    else:
        table = inspect(source, **options)
    questions = table["value"][table["section"] == "question"].tolist()
    table = table[table["section"] != "question"]
    table.loc[table["section"] == "note", "value"] = table["value"].map(format_flags, "ignore")
    if args.format == "table":
        for section, rows in table.groupby("section", sort=False):
            cells = rows.drop(columns="section").dropna(axis="columns", how="all").astype("str").fillna("")
            widths = [max(len(name), cells[name].str.len().max()) for name in cells]
            print("Summary" if section == "summary" else f"{section.capitalize()}s")
            lines = [list(cells), *cells.to_numpy()] if len(widths) > 1 else cells.to_numpy()
            for line in lines:
                print("  " + "  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
    else:
        print_tables([table], args.format)
    if questions:
        raise InputError(questions[0])
