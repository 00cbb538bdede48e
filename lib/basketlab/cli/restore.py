"""Restore the shopping-list app's database from a backup, also while the app runs."""

import argparse
from pathlib import Path

from basketlab import progress
lazy from basketlab.app.backups import restore_backup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `basketlab restore` to `parser`."""
    parser.add_argument("file", type=Path, metavar="FILE", help="a file that `basketlab backup` wrote")
    parser.add_argument(
        "--db", dest="database_path", type=Path, default="lists.db", metavar="FILE", help="default: lists.db"
    )


def run(options: argparse.Namespace) -> None:
    """Restore the backup that `options` describe."""
    archive_path = restore_backup(options.file, options.database_path)
    progress.log_message(f"Restored {options.database_path} from {options.file}.")
    if archive_path:
        progress.log_message(
            f"Its previous contents are in {archive_path}. Delete that file when you no longer need it."
        )
