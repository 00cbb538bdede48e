"""The nginx configuration in docs/app.md, tested with nginx on loopback."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

import httpx2
import pytest
from playwright.sync_api import expect

from app.browser_pages import get_checkbox, go_offline, submit_text
from app.support import CATALOGUE_PATH, ServerProcess, build_auth_headers, find_free_port, wait_until
from basketlab.app.auth import UNAUTHENTICATED_BURST_LIMIT

NGINX_PATH = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
MAX_REQUESTS = 5 * UNAUTHENTICATED_BURST_LIMIT


@contextmanager
def run_proxy(server, directory, docs_path, host_header="$http_host"):
    """Yield the URL of nginx, with the configuration in `docs_path` but other ports and certificate paths."""
    port = find_free_port()
    openssl_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    )
    subprocess.run(openssl_command.split(), cwd=directory, check=True, capture_output=True)
    server_block = re.findall(r"```nginx\n(.*?)```", docs_path.read_text("utf-8"), re.S)[0]
    server_block = server_block.replace("listen 443", f"listen 127.0.0.1:{port}").replace(
        ":8000", f":{server.port}"
    )
    server_block = server_block.replace("/etc/ssl/lists/", f"{directory}/").replace("$http_host", host_header)
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = " ".join(f"{module}_temp_path {directory}/{module};" for module in modules)
    settings = f"daemon off; master_process off; pid {directory}/pid; events {{}}"
    (directory / "nginx.conf").write_text(
        f"{settings} http {{ access_log off; {temp_paths} {server_block} }}"
    )

    def is_listening():
        assert nginx.poll() is None, (directory / "errors").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([NGINX_PATH, "-c", directory / "nginx.conf", "-e", directory / "errors"]) as nginx:
        try:
            wait_until(is_listening)
            yield f"https://127.0.0.1:{port}"
        finally:
            nginx.terminate()


@pytest.fixture(scope="module")
def server(tmp_path_factory, model_paths):
    if not NGINX_PATH:
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip("The HTTPS test needs nginx. On Debian: sudo apt-get install nginx")
    options = ("--catalogue", CATALOGUE_PATH, "--model", model_paths["pop"], "--proxy", "127.0.0.1")
    with ServerProcess(tmp_path_factory.mktemp("server"), *options) as server:
        yield server


def create_client_at(url, local_address):
    transport = httpx2.HTTPTransport(local_address=local_address, verify=False)
    return httpx2.Client(base_url=url, transport=transport, timeout=120, trust_env=False)


def count_requests_until_limit(client, max_requests):
    """Return the count of invalid-token requests, each with its own X-Forwarded-For, before a 429."""
    for count in range(max_requests):
        headers = build_auth_headers("wrong") | {"X-Forwarded-For": f"127.1.{count // 256}.{count % 256}"}
        if client.get("/api/list", headers=headers).status_code == 429:
            return count
    return max_requests


@pytest.mark.parametrize("host_header", ["$http_host", "$host"])
def test_page_works_offline_over_https(open_page, server, tmp_path, repo_root, host_header):
    with run_proxy(server, tmp_path, repo_root / "docs" / "app.md", host_header) as open_page.base_url:
        page = open_page()
        submit_text(page, "penne")
        expect(get_checkbox(page, "Penne")).to_be_visible()
        go_offline(page)

    page.reload()

    expect(get_checkbox(page, "Penne")).to_be_visible()


def test_rate_limit_is_per_client_and_ignores_forged_header(server, tmp_path, repo_root):
    with run_proxy(server, tmp_path, repo_root / "docs" / "app.md") as url:
        throttled_client = create_client_at(url, "127.0.0.2")
        other_client = create_client_at(url, "127.0.0.3")

        assert (
            UNAUTHENTICATED_BURST_LIMIT
            <= count_requests_until_limit(throttled_client, MAX_REQUESTS)
            < MAX_REQUESTS
        )
        assert count_requests_until_limit(other_client, 100) == 100


def test_forwarded_header_is_ignored_without_proxy_option(tmp_path, model_paths):
    with ServerProcess(tmp_path, "--model", model_paths["pop"]) as server:
        assert count_requests_until_limit(server.create_client(), MAX_REQUESTS) < MAX_REQUESTS
