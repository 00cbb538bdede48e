"""List the items that are bought together with each item, or that can be offered instead of it."""

import argparse

from basketlab.cli.filter_options import add_item_filters, build_options
from basketlab.cli.options import ID_LIST, add_reader_arguments
from basketlab.cli.output import add_format_argument, print_tables
lazy import basketlab as bl
lazy from basketlab.shop.related_items import iter_related_items


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("file", metavar="FILE", help="a saved model")
    parser.add_argument("--kind", required=True, choices=["together", "instead"])
    parser.add_argument("--item", **ID_LIST, help="default: every item")
    parser.add_argument("-n", type=int, default=10, help="the maximum list length (default: 10)")
    add_item_filters(parser)
    add_reader_arguments(parser)
    add_format_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the related items of `args.item`, or of all items."""
    model = bl.load(args.file)
    options = build_options(args, model.baskets, args.columns)
    print_tables(iter_related_items(model, args.kind, args.item, options), args.format)
