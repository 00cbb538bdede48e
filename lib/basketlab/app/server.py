"""Running the app under uvicorn."""

import gc
import ipaddress
import signal
import socket
import sys
from collections.abc import Collection, Sequence

import uvicorn

from basketlab import progress
from basketlab.app.api import create_app
from basketlab.app.experiment import Experiment
from basketlab.app.tokens import get_operator_token_path, load_operator_token
from basketlab.errors import InputError, require


def create_listener(host: str, port: int) -> socket.socket:
    """Return a socket listening on `host` and `port`. Create it before the slow start-up, to fail early."""
    require(0 <= port <= 65_535, f"`port`={port} is out of range; expected 1 to 65535, or 0 for a free port.")
    require(host.strip(), "`host` is empty; expected an address, such as 127.0.0.1.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another `port` or `host`."
        ) from error


def run_server(
    experiment: Experiment,
    listener: socket.socket,
    allowed_hosts: Collection[str],
    trusted_proxies: Sequence[str] = (),
) -> None:
    """Serve `experiment` on `listener` for `allowed_hosts`, until a signal stops it.

    X-Forwarded-For is accepted only from `trusted_proxies`.
    """
    app = create_app(experiment, load_operator_token(experiment.database.path), allowed_hosts)
    gc.freeze()  # a full collection over the imported modules' objects would cause a latency spike
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        proxy_headers=bool(trusted_proxies),
        forwarded_allow_ips=list(trusted_proxies),
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)
    # SIGHUP triggers a graceful shutdown like SIGINT, unless nohup set it to be ignored.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: setattr(server, "should_exit", True))
    progress.log_message(_format_banner(experiment, listener))
    server.run([listener])


def _format_banner(experiment: Experiment, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    is_wildcard = ipaddress.ip_address(host).is_unspecified  # a browser cannot connect to 0.0.0.0
    hostname = "localhost" if is_wildcard else f"[{host}]" if ":" in host else host
    url = f"http://{hostname}:{port}"
    hint = " (on other devices, put this computer's network address for localhost)" if is_wildcard else ""
    token_path = get_operator_token_path(experiment.database.path)
    return (
        f"Products: {len(experiment.catalogue):,}. Recommenders: {', '.join(experiment.recommenders)}.\n"
        f"Shopping list: {url}/{hint}\n"
        f"Operator's page: {url}/admin (its token is in {token_path})\n"
        "Stop with Ctrl+C."
    )
