"""Find the best recommender for some sales, and write a report with that model beside it."""

import argparse

from basketlab import progress
from basketlab.cli.options import add_data_arguments, add_evaluation_arguments, load_data
from basketlab.cli.output import add_format_argument, print_tables
from basketlab.files import resolve_path
lazy import basketlab as bl
lazy from basketlab import report
lazy from basketlab.cluster import connect_cluster
lazy from basketlab.report import output_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_data_arguments(parser)
    parser.add_argument("--out", required=True, type=resolve_path, metavar="DIR")
    parser.add_argument(
        "--model",
        action="append",
        metavar="SPEC",
        help="may be repeated; a bare name is tuned (default: all)",
    )
    parser.add_argument("--metric", default="whr_loo", help="the selection metric (default: whr_loo)")
    parser.add_argument("-n", type=int, default=10, help="list length for recall and NDCG (default: 10)")
    parser.add_argument("--export-splits", action="store_true", help="also write the splits and masks as CSV")
    add_evaluation_arguments(parser)
    add_format_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Compare the models on `args.data`, write the report to `args.out`, and print the results."""
    output_directory.require_writable(args.out, args.data, args.export_splits)
    checkpoints = args.out / output_directory.CHECKPOINT_DIRECTORY
    options = {name: getattr(args, name) for name in ("split", "cut", "metric", "n", "seed")}
    with connect_cluster(args.cluster) as cluster:
        baskets = load_data(args)
        comparison = bl.compare(baskets, args.model, cluster=cluster, resume=checkpoints, **options)
    progress.log_message(f"Fitting {comparison.winner.spec} on all the sales.")
    page = report.write(comparison, comparison.fit_winner(baskets), args.out)
    if args.export_splits:
        comparison.export_splits(args.out / output_directory.SPLITS_DIRECTORY)
    output_directory.delete_checkpoints(args.out)
    table = comparison.summary if args.format == "table" else comparison.results
    print_tables([table.round(4)], args.format)
    progress.log_message(f"\n{comparison.verdict}\nThe report is {page}")
