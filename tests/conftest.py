import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import basketlab as bl
from basketlab.cli import main

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--ignore-certificate-errors",  # the HTTPS test uses a self-signed certificate
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test("The browser test needs chromium on PATH. On Debian: sudo apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)


@pytest.fixture(scope="session")
def repo_root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def sample_path(repo_root):
    """The path of a small synthetic export."""
    return repo_root / "data" / "sample_sales.csv"


@pytest.fixture(scope="session")
def sample_baskets(sample_path):
    return bl.read(sample_path)


@pytest.fixture
def run_cli(capsys):
    """A function that runs `basketlab` with `arguments`, and returns the exit code, stdout and stderr."""

    def run_command(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run_command
