"""Add new sales to a saved model, and relearn what is due."""

import argparse

from basketlab import progress
from basketlab.cli.options import add_data_arguments, load_data
from basketlab.errors import format_count
from basketlab.shop.locking import lock_file
lazy import basketlab as bl
lazy from basketlab.shop.storage import require_model_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("file", metavar="FILE", help="a saved model, which is replaced")
    add_data_arguments(parser, include_level=False)


def run(args: argparse.Namespace) -> None:
    """Update the model in `args.file` with `args.data`, under the file's lock."""
    require_model_file(args.file)
    with lock_file(args.file):
        model = bl.load(args.file)
        old = model.baskets
        new = model.update(load_data(args, like=old)).baskets
        model.save(args.file)
    increments = {
        "basket": len(new) - len(old),
        "line": len(new.item) - len(old.item),
        "new customer": len(new.customers) - len(old.customers),
        "new product": len(new.items) - len(old.items),
    }
    progress.log_message(
        f"Added {', '.join(format_count(count, noun) for noun, count in increments.items())} to {args.file}."
        f" {model.last_update}"
    )
