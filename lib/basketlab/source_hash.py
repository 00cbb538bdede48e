"""Hashes of the library's source code, for invalidating caches."""

import hashlib
import re
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent
# Lazy imports are not matched, because compiled code cannot use them.
_IMPORT_PATTERN = re.compile(r"^from basketlab([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def hash_package() -> str:
    """Return a hash of every Python and TOML file in the library."""
    return _hash_files({*PACKAGE_DIRECTORY.rglob("*.py"), *PACKAGE_DIRECTORY.rglob("*.toml")})


@cache
def hash_module(path: Path) -> str:
    """Return a hash of the module at `path` and of the library modules that it imports, transitively."""
    visited = set()
    pending = {path}
    while pending:
        visited |= pending
        pending = {imported for module in pending for imported in _find_imports(module)} - visited
    data_files = {module.with_suffix(".toml") for module in visited}
    return _hash_files(visited | set(filter(Path.is_file, data_files)))


@cache
def _find_imports(path: Path) -> list[Path]:
    candidates = []
    for module, names in _IMPORT_PATTERN.findall(path.read_text(encoding="utf-8")):
        base = PACKAGE_DIRECTORY.joinpath(*module.split("."))
        candidates += [base.with_suffix(".py"), *(base / f"{name}.py" for name in re.findall(r"\w+", names))]
    return [candidate for candidate in candidates if candidate.is_file()]


def _hash_files(paths: set[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()
