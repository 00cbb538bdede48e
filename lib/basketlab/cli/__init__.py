"""The `basketlab` command, with a module for each subcommand. Their lazy imports keep `--help` fast."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from basketlab import progress
from basketlab.errors import InputError, format_flags

COMMANDS = (
    "inspect",
    "evaluate",
    "compare",
    "fit",
    "update",
    "erase",
    "recommend",
    "related",
    "audience",
    "lists",
    "serve",
    "backup",
    "restore",
)
_OUT_OF_MEMORY_MESSAGE = (
    "There is not enough memory for this job. Use a shorter period of sales, use --level category,"
    " choose a smaller model with --model, or run it on a larger machine."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return the exit code."""
    atexit.register(gc.freeze)  # skips the final garbage collection, a fifth of a short command's time
    parser = _Parser(prog="basketlab", description="Grocery recommenders, compared fairly.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"basketlab.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run, parser=command)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the locale's encoding may not cover all product names
    args = argparse.Namespace()
    token = progress.message_formatter.set(lambda message: _replace_parameters(message, args))
    try:
        parser.parse_args(argv, args)
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"basketlab: {_replace_parameters(str(error), args)}", file=sys.stderr)
        return 2
    except MemoryError:
        print(f"basketlab: {_OUT_OF_MEMORY_MESSAGE}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        progress.message_formatter.reset(token)
    return 0


def _replace_parameters(message: str, args: argparse.Namespace) -> str:
    """Return `message` with each Python parameter in backticks replaced by the command's flag for it."""
    actions = args.parser._actions if "parser" in args else []
    flags = {action.dest: action.option_strings[-1] for action in actions if action.option_strings}
    return format_flags(message, flags)
