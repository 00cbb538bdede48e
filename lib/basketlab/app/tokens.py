"""Bearer tokens. The database stores only the hashes of list tokens; the operator's token is in a file."""

import hashlib
import re
import secrets
from pathlib import Path

from basketlab.errors import require
from basketlab.files import write_atomically


def generate_token() -> str:
    """Return 192 random bits as URL-safe text."""
    return secrets.token_urlsafe(24)


def hash_token(token: str) -> bytes:
    """Return the SHA-256 of `token`. A token has 192 bits of entropy, so it needs no salt or slow hash."""
    return hashlib.sha256(token.encode()).digest()


def get_operator_token_path(database_path: Path) -> Path:
    """Return the path of the operator's token file for `database_path`."""
    return database_path.with_name(f"{database_path.name}.operator-token")


def load_operator_token(database_path: Path) -> str:
    """Return the operator's token for `database_path`, creating its file if it is missing."""
    path = get_operator_token_path(database_path)
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_text(generate_token() + "\n")
    token = path.read_text("utf-8-sig", errors="replace").strip()
    require(
        re.fullmatch(r"[\w-]{32,}", token, re.ASCII),
        f"{path} contains no valid token. Delete it to generate a new one.",
    )
    return token
