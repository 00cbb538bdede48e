"""Model files, and the checks that each recommender name denotes one model throughout the experiment."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

import basketlab as bl
from basketlab import progress
from basketlab.app.jobs import warm_up_model
from basketlab.errors import require
from basketlab.lists.log import OWN, normalize_recommender_name
from basketlab.models.base import Model
from basketlab.shop.update import get_fit_id


class ModelFile:
    """The saved model at `path`, with a private copy of the file. A reload requires the same fit id."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stat_signature: tuple[int, ...] | None = None
        self._fit_id = ""
        self._private_copy: IO[bytes] | None = None

    def has_changed(self) -> bool:
        """Return whether the file was modified, replaced or deleted since the last `load_model`."""
        return self._stat_signature != _read_stat_signature(self.path)

    def load_model(self) -> Model:
        """Return the model in the file. Raise InputError if its fit id differs from the first load's."""
        self._stat_signature = _read_stat_signature(self.path)
        with progress.suppress_output():
            model = warm_up_model(bl.load(self.path))
        require(
            self._fit_id in ("", get_fit_id(model)),
            f"{self.path} contains a different fit, not an update of the loaded model. To serve it, "
            "rename the file and restart.",
        )
        private_copy = tempfile.TemporaryFile()  # noqa: SIM115 (stays open; unlinked, so a crash cannot leak it)
        with self.path.open("rb") as file:
            shutil.copyfileobj(file, private_copy)
        if self.has_changed():  # the file changed during the read
            private_copy.close()
            return self.load_model()
        self.close()
        self._private_copy = private_copy
        self._fit_id = get_fit_id(model)
        return model

    def write_copy(self, target_path: Path) -> None:
        """Write the last loaded version to `target_path`, for a worker process to read."""
        assert self._private_copy
        self._private_copy.seek(0)
        with target_path.open("wb") as file:
            shutil.copyfileobj(self._private_copy, file)

    def close(self) -> None:
        """Delete the private copy."""
        if self._private_copy:
            self._private_copy.close()


def _read_stat_signature(path: Path) -> tuple[int, ...] | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def require_distinct_names(names: Collection[str]) -> None:
    """Raise InputError if one of `names` is reserved, or two are equal after normalization."""
    name_by_key: dict[str, str] = {}
    for name in names:
        key = normalize_recommender_name(name)
        require(key not in ("", OWN), f"The recommender name {name!r} is reserved. Rename its file.")
        require(
            key not in name_by_key,
            f"Two recommenders have conflicting names, {name_by_key.get(key)!r} and {name!r}. "
            "Rename or remove one.",
        )
        name_by_key[key] = name


def require_consistent_with_log(connection: sqlite3.Connection, specs: dict[str, str]) -> None:
    """Raise InputError if a name in `specs` is logged in `connection` with another spelling or SPEC."""
    logged_names = [name for (name,) in connection.execute("SELECT DISTINCT recommender FROM events")]
    logged_name_by_key = {normalize_recommender_name(name): name for name in logged_names}
    logged_specs = dict(connection.execute("SELECT recommender, spec FROM model_loads ORDER BY rowid"))
    for name, spec in specs.items():
        if name in logged_names:
            require(
                logged_specs.get(name, spec) == spec,
                f"The recommender {name!r} has SPEC {spec}, but was logged with {logged_specs.get(name)}. "
                "Rename the new model's file.",
            )
        else:
            conflicting_name = logged_name_by_key.get(normalize_recommender_name(name))
            require(
                conflicting_name is None,
                f"The recommender name {name!r} conflicts with the logged name {conflicting_name!r}. "
                "Use the logged spelling for the same model, or a distinct name for another.",
            )


def record_model_load(connection: sqlite3.Connection, timestamp: int, name: str, model: Model) -> None:
    """Record in `connection` that `model` was loaded as the recommender `name` at `timestamp`."""
    row = [timestamp, name, model.spec, get_fit_id(model), len(model.baskets)]
    connection.execute("INSERT INTO model_loads VALUES (?, ?, ?, ?, ?)", row)
