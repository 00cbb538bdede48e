"""Downloads of wheels that hold public data, with the user's pip configuration. Nothing is installed."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

lazy import platformdirs

from basketlab.errors import InputError, require
from basketlab.files import write_atomically

TIMEOUT_SECONDS = 900
_PIP_OPTIONS = "--no-deps --only-binary :all: --ignore-requires-python --no-input --disable-pip-version-check"


@dataclass(frozen=True)
class Wheel:
    """A pinned wheel: its `package`, `version` and `sha256` hash."""

    package: str
    version: str
    sha256: str

    @property
    def path(self) -> Path:
        """The location of the downloaded file."""
        file_name = f"{self.package.replace('-', '_')}-{self.version}-py3-none-any.whl"
        return get_data_directory() / "raw" / file_name


def get_data_directory() -> Path:
    """Return BASKETLAB_DATA, else the checkout's data/, else the user's cache directory."""
    if configured := os.environ.get("BASKETLAB_DATA"):
        return Path(configured).expanduser()
    library = Path(__file__).resolve().parents[2]
    if library.name == "lib" and (library.parent / "pyproject.toml").is_file():
        return library.parent / "data"
    return platformdirs.user_cache_path("basketlab")


def hash_file(path: Path) -> str:
    """Return the SHA-256 hash of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch_wheel(wheel: Wheel) -> Path:
    """Return the path of `wheel`, downloading it unless a copy with the expected hash exists."""
    if wheel.path.is_file() and hash_file(wheel.path) == wheel.sha256:
        return wheel.path
    requirement = f"{wheel.package}=={wheel.version}"
    remedy = f"Check the network and pip settings and try again, or put the wheel at {wheel.path}."
    with tempfile.TemporaryDirectory(prefix="basketlab-") as directory:
        command = [sys.executable, "-P", "-m", "pip", "download", *_PIP_OPTIONS.split(), "--dest", directory]
        try:
            process = subprocess.run(
                [*command, requirement], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise InputError(f"The download of {requirement} timed out. {remedy}") from error
        downloaded = next(Path(directory).glob("*.whl"), None)
        if process.returncode or downloaded is None:
            cause = (
                process.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ") or "pip was interrupted"
            )
            raise InputError(f"Could not download {requirement}: {cause.rstrip('.')}. {remedy}")
        actual = hash_file(downloaded)
        message = f"The download of {requirement} has the wrong hash {actual}; expected {wheel.sha256}."
        require(actual == wheel.sha256, f"{message} {remedy}")
        with write_atomically(wheel.path) as temporary_path:
            shutil.copyfile(downloaded, temporary_path)
    return wheel.path
