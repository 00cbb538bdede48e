"""An inter-process lock for a file that is read and then replaced."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from filelock import FileLock

from basketlab.files import (
    PRIVATE_FILE_MODE,
    FilePath,
    copy_permissions,
    create_private_directory,
    resolve_path,
)


@contextmanager
def lock_file(path: FilePath) -> Iterator[None]:
    """Hold the reentrant lock of `path`, and delete the temporary files of a killed `write_atomically`.

    The lock file has the permissions of `path` and is deleted on release, so it never excludes the owner.
    """
    target = resolve_path(path)
    lock_path = target.with_name(f".{target.name}.lock")
    create_private_directory(target.parent)
    with FileLock(lock_path, mode=PRIVATE_FILE_MODE, is_singleton=True) as lock:
        try:
            _set_lock_permissions(lock_path, target)
            for temporary_path in target.parent.glob(f".{'[0-9a-f]' * 8}.{glob.escape(target.name)}"):
                temporary_path.unlink()
            yield
        finally:
            if lock.lock_counter == 1:  # a waiter that locks the deleted inode retries with a new file
                with suppress(OSError):
                    lock_path.unlink()


def _set_lock_permissions(lock_path: Path, target: Path) -> None:
    """Copy the permissions of `target` to `lock_path`, unless that is a link to another file."""
    if os.name == "posix":
        with open(os.open(lock_path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            if os.fstat(file.fileno()).st_nlink == 1:
                copy_permissions(target, file.fileno(), PRIVATE_FILE_MODE)
