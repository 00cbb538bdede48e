"""Recommend items for a customer, a cart, many customers, or a file of carts."""

import argparse
from pathlib import Path

from basketlab.cli.filter_options import add_customer_arguments, add_item_filters, build_options
from basketlab.cli.options import ID_LIST, add_cluster_argument, add_layout_argument, add_reader_arguments
from basketlab.cli.output import add_format_argument, print_tables
from basketlab.errors import require
lazy import basketlab as bl
lazy from basketlab.ingest.options import ReadOptions
lazy from basketlab.ingest.sales import read_carts
lazy from basketlab.shop.recommendations import iter_cart_recommendations, iter_customer_recommendations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("file", metavar="FILE", help="a saved model")
    parser.add_argument("--customer", metavar="ID")
    parser.add_argument("--cart", **ID_LIST, default=[])
    parser.add_argument(
        "--customers", metavar="all|TABLE", help="a table has a customer column, and may have a time for each"
    )
    parser.add_argument("--carts", metavar="CARTS", help="a file like an export; each basket is one query")
    parser.add_argument("--within", type=int, metavar="DAYS", help="predict the purchases of this period")
    parser.add_argument("-n", type=int, default=10, help="the list length (default: 10)")
    add_item_filters(parser)
    add_customer_arguments(parser)
    add_reader_arguments(parser)
    add_layout_argument(parser)
    add_cluster_argument(parser)
    add_format_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the recommendations for the queries in `args`."""
    sources = [source for source in (args.carts, args.customers) if source is not None]
    is_single = args.customer is not None or bool(args.cart)
    require(len(sources) + is_single <= 1, "Give either --carts, or --customers, or --customer and --cart.")
    require(sources or not args.cluster, "--cluster requires --carts or --customers.")
    model = bl.load(args.file)
    # With a file of queries, all roles but `stock` refer to that file.
    columns = args.columns or {}
    stock_columns = {role: columns.pop(role) for role in list(columns) if role == "stock" or not sources}
    options = build_options(args, model.baskets, stock_columns)
    read_options = {"columns": columns, "date_format": args.date_format, "encoding": args.encoding}
    if args.carts is not None:
        carts = read_carts(args.carts, model.baskets, ReadOptions(layout=args.layout, **read_options))
        tables = iter_cart_recommendations(model, carts, options, args.cluster)
    elif args.customers is not None:
        customers = "all" if args.customers == "all" else Path(args.customers)
        tables = iter_customer_recommendations(model, customers, options, args.cluster, **read_options)
    else:
        tables = iter([model.recommend(args.customer, args.cart, **vars(options))])
    print_tables(tables, args.format)
