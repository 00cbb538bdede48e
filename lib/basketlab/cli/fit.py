"""Fit a model on all the sales and save it."""

import argparse

from basketlab import progress
from basketlab.cli.options import add_data_arguments, load_data
from basketlab.files import require_replaceable
lazy import basketlab as bl
lazy from basketlab.shop.storage import require_model_or_absent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_data_arguments(parser)
    parser.add_argument("--model", default="ranker", metavar="SPEC", help="default: ranker")
    parser.add_argument("--out", required=True, metavar="FILE")


def run(args: argparse.Namespace) -> None:
    """Fit `args.model` on `args.data`, and save it to `args.out`."""
    model = bl.model(args.model)
    require_replaceable(args.out, inputs=args.data)
    require_model_or_absent(args.out)
    model.fit(load_data(args)).save(args.out)
    for note in model.notes:
        progress.log_message(note)
    progress.log_message(f"Saved {model.spec}, fitted on {len(model.baskets):,} baskets, to {args.out}")
