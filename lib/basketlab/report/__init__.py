"""The report of a comparison: a self-contained HTML page, its tables as CSV, and the selected model."""

from contextlib import ExitStack
from pathlib import Path

from basketlab.errors import require
from basketlab.files import FilePath, format_csv, resolve_path, write_atomically
from basketlab.model_selection.comparison import Comparison
from basketlab.models.base import Model, is_built_in
from basketlab.report.contents import build_tables
from basketlab.report.output_directory import MODEL_FILE, PAGE_FILE, require_writable
from basketlab.report.page import render_page
from basketlab.shop.locking import lock_file
from basketlab.shop.storage import write_model


def write(comparison: Comparison, winner: Model, directory: FilePath) -> Path:
    """Write the report of `comparison` and its fitted `winner` to `directory`, and return the page's path.

    No existing file is replaced until all the new ones are complete.
    """
    message = f"`comparison` is a {type(comparison).__name__}; expected the result of basketlab.compare."
    require(isinstance(comparison, Comparison), message)
    message = f"`winner` is a {type(winner).__name__}; expected the result of Comparison.fit_winner."
    require(isinstance(winner, Model), message)
    directory = resolve_path(directory)
    require_writable(directory)
    tables = build_tables(comparison, winner)
    texts = {f"{name}.csv": format_csv(table.round(4)) for name, table in tables.items()}
    texts[PAGE_FILE] = render_page(comparison, winner, tables)
    with ExitStack() as stack:
        for name, text in texts.items():
            stack.enter_context(write_atomically(directory / name)).write_text(text, encoding="utf-8")
        if is_built_in(winner):
            stack.enter_context(lock_file(directory / MODEL_FILE))
            write_model(winner, stack.enter_context(write_atomically(directory / MODEL_FILE)))
    return directory / PAGE_FILE
