"""Copy the shopping-list app's database to one private file, also while the app runs."""

import argparse
from pathlib import Path

from basketlab import progress
lazy from basketlab.app.backups import create_backup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `basketlab backup` to `parser`."""
    parser.add_argument("file", type=Path, metavar="FILE", help="the backup to write")
    parser.add_argument(
        "--db", dest="database_path", type=Path, default="lists.db", metavar="FILE", help="default: lists.db"
    )


def run(options: argparse.Namespace) -> None:
    """Write the backup that `options` describe."""
    create_backup(options.database_path, options.file)
    progress.log_message(f"Backed up {options.database_path} to {options.file}.")
