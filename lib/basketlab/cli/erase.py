"""Erase customers from a saved model, and refit it without them."""

import argparse

from basketlab import progress
from basketlab.cli.options import ID_LIST
from basketlab.shop.locking import lock_file
lazy import basketlab as bl
lazy from basketlab.shop.storage import require_model_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("file", metavar="FILE", help="a saved model, which is replaced")
    parser.add_argument("--customer", **ID_LIST, dest="customers", required=True, help="the ids to erase")


def run(args: argparse.Namespace) -> None:
    """Erase `args.customers` from the model in `args.file`, under the file's lock."""
    require_model_file(args.file)
    with lock_file(args.file):
        model = bl.load(args.file).erase(args.customers)
        model.save(args.file)
    progress.log_message(f"{model.last_update} Saved it to {args.file}.")
