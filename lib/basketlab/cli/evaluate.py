"""Fit models on one part of the sales and evaluate them on the rest, or on a test file."""

import argparse

lazy import pandas as pd

from basketlab import progress
from basketlab.cli.options import add_data_arguments, add_evaluation_arguments, load_data
from basketlab.cli.output import add_format_argument, print_tables
from basketlab.errors import require
lazy import basketlab as bl
lazy from basketlab.cluster import connect_cluster
lazy from basketlab.data.baskets import Baskets
lazy from basketlab.ingest.overlap import count_shared_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_data_arguments(parser)
    parser.add_argument("--model", action="append", metavar="SPEC", help="may be repeated (default: ranker)")
    parser.add_argument(
        "--test", nargs="+", metavar="TEST", help="fit on all of DATA, and test on these files"
    )
    add_evaluation_arguments(parser)
    parser.add_argument(
        "-n",
        type=_parse_lengths,
        action="extend",
        help="also measure lists of these lengths, such as 10 or 5,10,20",
    )
    parser.add_argument("--daily", action="store_true", help="update the model after each test day")
    parser.add_argument("--candidates", choices=["all", "rarer"], default="all", help="for bHR(pop)")
    parser.add_argument("--resume", metavar="DIR", help="save checkpoints here, and resume from them")
    add_format_argument(parser)


def _parse_lengths(text: str) -> list[int]:
    try:
        return [int(length) for length in text.split(",")]
    except ValueError:  # argparse's own message would show this function's name
        raise argparse.ArgumentTypeError(f"{text!r} is invalid; expected integers, such as 5,10") from None


def run(args: argparse.Namespace) -> None:
    """Print the test metrics of each of `args.model`."""
    models = [bl.model(spec) for spec in args.model or ["ranker"]]
    options = {name: getattr(args, name) for name in ("seed", "n", "daily", "candidates", "resume")}
    require(
        not args.test or (args.split == "calendar" and args.cut is None),
        "--test supplies the test baskets, so omit --split and --cut.",
    )
    with connect_cluster(args.cluster) as cluster:
        if args.test:
            train = load_data(args)
            test = _read_test(args, train)
        else:
            train, test = bl.split.split_by_name(load_data(args), args.split, args.cut)
        results = bl.sweep(models, train, test, cluster=cluster, **options)
    for spec, notes in zip(results["model"], results.pop("notes"), strict=True):
        if notes:
            progress.log_message(f"{spec}: {notes}")
    results = results.drop(columns=["fit_seconds", "test_seconds"]).round(4)
    print_tables([_transpose_results(results) if args.format == "table" else results], args.format)


def _read_test(args: argparse.Namespace, train: Baskets) -> Baskets:
    test = load_data(args, args.test, like=train)
    shared_count = count_shared_lines(train, test)
    overlap = f"{shared_count:,} of the test's {len(test.item):,} lines are also in the training sales"
    require(
        2 * shared_count <= len(test.item), f"{overlap}, which would leak the targets. Remove them from DATA."
    )
    if shared_count:
        progress.log_message(f"{overlap}, which inflates the results.")
    return test


def _transpose_results(results: pd.DataFrame) -> pd.DataFrame:
    """Return `results` with a row per metric, a column per model, and each metric's basket count."""
    counts = results.filter(regex="^baskets_(?!new$|returning$)")
    table = results.drop(columns=["baskets", *counts]).set_index("model").astype(object).T
    basket_counts = [counts.iloc[0].get(f"baskets_{name.partition('@')[0]}", "") for name in table.index]
    return table.assign(baskets=basket_counts).rename_axis("metric").reset_index()
