"""Atomic writes of private files, and CSV output that is safe against formula injection."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import pandas as pd

from basketlab.errors import InputError, require

type FilePath = str | os.PathLike[str]

PRIVATE_FILE_MODE = 0o600
PRIVATE_DIRECTORY_MODE = 0o700
# Text that starts a formula, or that would lose its own apostrophe to the reader, which strips one.
_ESCAPE_PATTERN = r"^('*[=+\-@]|'+\d+$|[\t\r])"


def resolve_path(path: FilePath) -> Path:
    """Return `path` as an absolute path, with "~" and symbolic links resolved."""
    return Path(os.path.expanduser(path)).resolve()


def require_replaceable(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Raise InputError if `path` exists and is not a regular file, or is one of `inputs`."""
    if (target := resolve_path(path)).exists():
        require(target.is_file(), f"{path} is not a regular file. Give a file name.")
        is_input = any(source.exists() and source.samefile(target) for source in map(resolve_path, inputs))
        require(not is_input, f"{path} is one of the input files. Choose another output path.")


def create_private_directory(path: Path) -> None:
    """Create `path` and its missing parents with mode 0700. An existing directory keeps its mode."""
    if not path.is_dir():
        create_private_directory(path.parent)
        path.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)
        if path.stat().st_mode & PRIVATE_DIRECTORY_MODE != PRIVATE_DIRECTORY_MODE:  # a restrictive umask
            path.chmod(PRIVATE_DIRECTORY_MODE)


def copy_permissions(source: Path, descriptor: int, extra_mode: int = 0) -> None:
    """Give the file `descriptor` the owner, group and mode (plus `extra_mode`) of `source`, if it exists.

    Only root can set another owner. If the group cannot be set either, the mode omits the group's bits.
    """
    if os.name != "posix" or not source.exists():
        return
    status = source.stat()
    for owner in (-1, status.st_uid):
        with suppress(OSError):
            os.fchown(descriptor, owner, status.st_gid)
    mode = stat.S_IMODE(status.st_mode) | extra_mode
    _set_mode(descriptor, mode if os.fstat(descriptor).st_gid == status.st_gid else mode & ~stat.S_IRWXG)


def _set_mode(descriptor: int, mode: int) -> None:
    with suppress(PermissionError):  # as on FAT, which has no modes
        os.fchmod(descriptor, mode)


@contextmanager
def write_atomically(path: FilePath) -> Iterator[Path]:
    """Yield the path of an empty file with mode 0600, which replaces `path` unless the block raises.

    An existing `path` keeps its owner, group and mode. New directories have mode 0700.
    """
    target = resolve_path(path)
    require_replaceable(path)
    temporary_path = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        create_private_directory(target.parent)
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE_FILE_MODE)
        try:
            with open(descriptor, "wb"):  # closes `descriptor` before the rename, as Windows requires
                _set_mode(descriptor, PRIVATE_FILE_MODE)  # the umask may have cleared the owner's bits
                yield temporary_path
                copy_permissions(target, descriptor)
                os.fsync(descriptor)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {path}: {cause}. Free disk space or choose another path.") from error


def format_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Return `table` as CSV, with an apostrophe before text that matches `_ESCAPE_PATTERN`."""
    escaped = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        escaped[column] = table[column].astype("str").str.replace(_ESCAPE_PATTERN, r"'\1", regex=True)
    return escaped.to_csv(index=False, header=header, lineterminator="\n")
