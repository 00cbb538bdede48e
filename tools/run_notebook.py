"""Run a notebook with papermill, and store it without nondeterministic metadata and outputs."""

import argparse
import ast
import os
import sys
import tempfile
from pathlib import Path

import nbformat
import papermill
from papermill.exceptions import PapermillExecutionError
from traitlets.config import Config

from basketlab.errors import InputError, require, require_choice
from basketlab.files import write_atomically

CELL_TIMEOUT_SECONDS = 3600


def read_default_parameters(source: Path) -> dict[str, object]:
    """Return the variables defined by the cell tagged `parameters` in the notebook `source`."""
    cells = [cell for cell in nbformat.read(source, 4).cells if "parameters" in cell.metadata.get("tags", [])]
    defaults: dict[str, object] = {}
    for cell in cells:
        exec(cell.source, {}, defaults)
    return defaults


def parse_parameters(source: Path, assignments: list[str], shared: bool = False) -> dict[str, object]:
    """Return the parameters of the notebook `source` from `assignments` of the form NAME=VALUE.

    An unknown name raises InputError, because papermill would only warn. With `shared`, a name that only
    other notebooks in the directory define is skipped.
    """
    defaults = read_default_parameters(source)
    notebooks = sorted(source.parent.glob("*.ipynb")) if shared else [source]
    valid_names = dict.fromkeys(name for path in notebooks for name in read_default_parameters(path))
    parameters: dict[str, object] = {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        require(separator, f"Invalid parameter {assignment!r}; expected NAME=VALUE.")
        require_choice("parameter" if shared else f"parameter of {source.name}", name, valid_names)
        if name not in defaults:
            print(f"{source.name} has no parameter {name}, and runs without it.", file=sys.stderr)
            continue
        try:
            parameters[name] = text if isinstance(defaults[name], str | None) else ast.literal_eval(text)
        except ValueError, SyntaxError:
            message = f"{name}={text} is invalid; expected a literal such as {name}={defaults[name]!r}."
            raise InputError(message) from None
        is_input = name in ("data", "log", "products") and os.path.exists(os.path.expanduser(text))
        if name == "out" or is_input:
            # The kernel has a different working directory.
            parameters[name] = os.path.abspath(os.path.expanduser(text))
    return parameters


def run_notebook(source: Path, target: Path, parameters: dict[str, object]) -> None:
    """Execute the notebook `source` with `parameters`, and write the result to `target`."""
    os.environ["BASKETLAB_PROGRESS"] = "0"
    # Unlike a TCP port, a socket in the temporary directory is private to this user.
    with tempfile.TemporaryDirectory() as socket_directory:
        notebook = papermill.execute_notebook(
            source,
            None,
            parameters,
            cwd=source.parent,
            execution_timeout=CELL_TIMEOUT_SECONDS,
            progress_bar={"desc": source.stem, "disable": None},
            config=Config(KernelManager={"transport": "ipc", "ip": f"{socket_directory}/kernel"}),
        )
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    # A conclusion cell has no output if the parameters differ from the reference values; remove it.
    notebook.cells = [cell for cell in notebook.cells if not is_conclusion(cell) or cell.outputs]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if is_conclusion(cell):  # JupyterLab then shows the rendered Markdown, and hides the source
            cell.metadata["jupyter"] = {"source_hidden": True}
        if cell.cell_type == "code":
            cell.outputs = merge_streams(cell.outputs)
            for output in cell.outputs:  # a widget view has a random id and needs a running kernel
                output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    with write_atomically(target) as path:
        nbformat.write(nbformat.from_dict(notebook), path)


def is_conclusion(cell: nbformat.NotebookNode) -> bool:
    """Return whether `cell` displays a conclusion."""
    return cell.cell_type == "code" and cell.source.startswith("outputs.show_conclusion(")


def merge_streams(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """Return `outputs` with consecutive chunks of one stream merged; the kernel flushes on a timer."""
    merged: list[nbformat.NotebookNode] = []
    for output in outputs:
        if merged and output.output_type == "stream" and merged[-1].get("name") == output.name:
            merged[-1].text += output.text
        else:
            merged.append(output)
    return merged


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shared", action="store_true", help="skip parameters that only other notebooks have"
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("assignments", nargs="*", metavar="NAME=VALUE")
    arguments = parser.parse_args()
    try:
        parameters = parse_parameters(arguments.source, arguments.assignments, arguments.shared)
        run_notebook(arguments.source, arguments.target, parameters)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except PapermillExecutionError as error:
        print(f"{arguments.source}, cell {error.exec_count}: {error.ename}: {error.evalue}", file=sys.stderr)
        sys.exit(2)
