"""Run the shopping-list app. With neither a catalogue nor a model, it is a demo on simulated data."""

import argparse
import ipaddress
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from basketlab.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `basketlab serve` to `parser`."""
    add = parser.add_argument
    add(
        "--db",
        dest="database_path",
        type=Path,
        metavar="FILE",
        help="lists and their log (default: lists.db, or demo.db for the demo)",
    )
    add("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes any free port")
    add(
        "--catalogue",
        dest="catalogue_path",
        type=Path,
        metavar="FILE",
        help="a table of EANs, names and categories",
    )
    add("--columns", metavar="ROLE=HEADER,...", help="the catalogue's item, ean, name, category and brand")
    add("--encoding", metavar="NAME", help="the catalogue's encoding, such as cp1250 (default: detected)")
    list_options: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add("--model", type=Path, metavar="FILE", help="models saved by `basketlab fit`", **list_options)
    add(
        "--learn",
        metavar="SPEC",
        help="models to fit on the app's log (without --model: ease cos pop)",
        **list_options,
    )
    add("--iterative", action="store_true", help="replace a list's recommender when its items get deleted")
    add("--host", default="127.0.0.1", help="default: loopback only; 0.0.0.0 listens on all interfaces")
    add(
        "--allow-host",
        metavar="NAME",
        help="host names to accept, besides localhost and IP addresses",
        **list_options,
    )
    add(
        "--proxy",
        type=ipaddress.ip_network,
        metavar="ADDRESS",
        help="addresses of your HTTPS proxy, whose X-Forwarded-For header is trusted",
        **list_options,
    )


def run(options: argparse.Namespace) -> None:
    """Serve the app that `options` describe, until a signal stops it."""
    require(
        all(map(find_spec, ["anyascii", "fastapi", "uvicorn"])),
        "The app's optional dependencies are missing. Install them with: pip install 'basketlab[app]'",
    )
    from basketlab.app.server import create_listener, run_server
    from basketlab.app.startup import open_experiment

    default_path = Path("lists.db" if options.catalogue_path or options.model else "demo.db")
    with create_listener(options.host, options.port) as listener:
        experiment = open_experiment(
            options.database_path or default_path,
            options.catalogue_path,
            options.model,
            options.learn,
            columns=options.columns,
            encoding=options.encoding,
            iterative=options.iterative,
        )
        with closing(experiment):
            run_server(
                experiment, listener, [options.host, *options.allow_host], list(map(str, options.proxy))
            )
