"""List the customers who are most likely to buy an item soon."""

import argparse

from basketlab.cli.filter_options import add_customer_arguments, build_options
from basketlab.cli.options import ID_LIST, add_reader_arguments
from basketlab.cli.output import add_format_argument, print_tables
lazy import basketlab as bl


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("file", metavar="FILE", help="a saved model")
    parser.add_argument("--item", required=True, metavar="ID")
    parser.add_argument("--within", type=int, metavar="DAYS", help="the prediction period (default: 7)")
    parser.add_argument("-n", type=int, default=100, help="the number of customers (default: 100)")
    parser.add_argument("--exclude", **ID_LIST, default=[], help="customers to exclude")
    parser.add_argument(
        "--in-stock", metavar="FILE", help="list no one unless this table has the item in stock"
    )
    add_customer_arguments(parser)
    add_reader_arguments(parser)
    add_format_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the audience of `args.item`."""
    model = bl.load(args.file)
    options = build_options(args, model.baskets, args.columns)
    print_tables([model.audience(args.item, **vars(options))], args.format)
