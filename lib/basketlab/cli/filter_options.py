"""The arguments that `recommend`, `related` and `audience` share."""

import argparse
from dataclasses import fields

from basketlab.cli.options import ID_LIST
lazy from basketlab.data.baskets import Baskets
lazy from basketlab.ingest.options import ReadOptions
lazy from basketlab.ingest.stock import read_stock
lazy from basketlab.shop.filters import RecommendationOptions


def add_item_filters(parser: argparse.ArgumentParser) -> None:
    """Add to `parser` the flags that filter items for all customers alike."""
    parser.add_argument("--exclude", **ID_LIST, default=[], help="items to exclude")
    parser.add_argument("--in-stock", metavar="FILE", help="list only the items that this table has in stock")
    parser.add_argument("--per-category", type=int, metavar="N", help="at most N items of one category")


def add_customer_arguments(parser: argparse.ArgumentParser) -> None:
    """Add to `parser` the flags that depend on a customer's history."""
    parser.add_argument("--at", metavar="DATE", help="the query date (default: the day after the last sale)")
    parser.add_argument("--new-only", action="store_true", help="exclude what a customer has bought before")
    parser.add_argument("--again-only", action="store_true", help="only what a customer has bought before")
    parser.add_argument("--explain", action="store_true", help="add the statistics that support each row")


def build_options(
    args: argparse.Namespace, baskets: Baskets, stock_columns: dict[str, str] | None
) -> RecommendationOptions:
    """Return the options in `args`. A stock table has `stock_columns`, and the item ids of `baskets`."""
    names = [field.name for field in fields(RecommendationOptions)]
    values = {name: getattr(args, name) for name in names if name in args}
    if args.in_stock is not None:
        values["only"] = read_stock(
            args.in_stock, baskets, ReadOptions(stock_columns or {}, encoding=args.encoding)
        )
    return RecommendationOptions(**values)
