"""A disk cache of prepared Baskets. An entry is valid only for the source code that wrote it."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from basketlab.data.baskets import Baskets
from basketlab.data.downloads import get_data_directory
from basketlab.errors import InputError
from basketlab.files import write_atomically
from basketlab.ingest.serialization import deserialize_baskets, serialize_baskets
from basketlab.source_hash import hash_module


def load_cached(name: str, prepare_baskets: Callable[[], Baskets]) -> Baskets:
    """Return the cache entry `name`; on a miss, call `prepare_baskets` and store its result."""
    path = get_data_directory() / "prepared" / f"{name}.npz"
    source_hash = hash_module(Path(prepare_baskets.__code__.co_filename))
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        if stored["source_hash"] == source_hash:
            return deserialize_baskets(stored)
    baskets = prepare_baskets()
    with suppress(InputError), write_atomically(path) as temporary_path:  # the cache is optional
        np.savez(temporary_path, source_hash=source_hash, **serialize_baskets(baskets))
    return baskets
