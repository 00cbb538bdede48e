"""Saved models: a zip of plain arrays and JSON, so that loading one executes no code."""

import zipfile
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from basketlab import progress
from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.errors import InputError, require
from basketlab.files import FilePath, resolve_path, write_atomically
from basketlab.ingest.serialization import decode_json, deserialize_baskets, encode_json, serialize_baskets
from basketlab.models.base import Checkpoint, FitState, Model, is_built_in
from basketlab.models.registry import get_model_class, list_families
from basketlab.shop.locking import lock_file
from basketlab.shop.migrations import FORMAT_VERSION, SavedFile, migrate_file
from basketlab.shop.model_state import State, export_state, import_state
from basketlab.shop.update import get_fit_id

HEADER_KEY = "basketlab_model"
_CSR_KEYS = {"value": "data", "column": "indices", "start": "indptr"}  # key suffix -> attribute
_CHECKPOINT_KEYS = {"fitted_at": "fitted_at", "linked_at": "relearned_at"}  # header key -> FitState field


def save_model(model: Model, path: FilePath) -> None:
    """Write `model` and its training data to `path`, atomically and under a lock."""
    require_model_or_absent(path)
    with lock_file(path), write_atomically(path) as temporary_path:
        write_model(model, temporary_path)


def write_model(model: Model, path: FilePath) -> None:
    """Write `model` directly to `path`, for a caller that replaces the file itself."""
    require(is_built_in(model), f"{model.spec} is not built in, so it cannot be saved.")
    header: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "family": model.family,
        "settings": {name: np.asarray(value).item() for name, value in model.settings.items()},
        "spec": model.spec,
        "fit_id": get_fit_id(model),
    }
    for key, name in _CHECKPOINT_KEYS.items():
        checkpoint = getattr(model.fit_state, name)
        header[key] = checkpoint and [checkpoint.day, checkpoint.line_count, checkpoint.item_count]
        header[f"{key}_customers"] = checkpoint and checkpoint.customer_count
    arrays = serialize_baskets(model.baskets) | {HEADER_KEY: encode_json(header)}
    for key, value in export_state(model).items():
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            arrays |= {f"rows.{key}.{suffix}": getattr(matrix, name) for suffix, name in _CSR_KEYS.items()}
            arrays[f"rows.{key}.width"] = matrix.shape[1]
        else:
            arrays[f"array.{key}"] = value
    with open(path, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def require_model_or_absent(path: FilePath) -> None:
    """Raise InputError if `path` is a non-empty file that is not a saved model."""
    target = resolve_path(path)
    if target.is_file() and target.stat().st_size:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(target) as archive:
            if f"{HEADER_KEY}.npy" in archive.namelist():
                return
        raise InputError(
            f"{path} exists and is not a basketlab model. Choose another name, or delete it first."
        )


def require_model_file(path: FilePath) -> None:
    """Raise an InputError unless `path` is a file."""
    require(resolve_path(path).is_file(), f"{path} does not exist. Make a model with `basketlab fit`.")


def load_model(path: FilePath) -> Model:
    """Return the fitted model that `Model.save` wrote to `path`."""
    require_model_file(path)
    try:
        with resolve_path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            saved = SavedFile(decode_json(stored[HEADER_KEY]), dict(stored))
        migrate_file(saved, str(path))
        return _restore_model(saved)
    except InputError, PermissionError, MemoryError:
        raise
    except Exception as error:  # zipfile, NumPy and json each raise their own exceptions on a corrupt file
        raise InputError(f"{path} is damaged, or is not a basketlab model. Fit the model again.") from error


def _restore_model(saved: SavedFile) -> Model:
    header = saved.header
    baskets = deserialize_baskets(saved.arrays)
    _validate_baskets(baskets)
    if header["family"] not in list_families():
        raise ValueError(f"Unknown model family {header['family']!r}.")
    model = get_model_class(header["family"])(**header["settings"]).set_spec(header["spec"])
    model.set_training_data(baskets)
    state = FitState()
    if saved.needs_refit:
        progress.log_message(
            f"This {model.family} is from an older basketlab, so it is being refitted on the sales that it"
            " holds. The file is not changed: `update` or `save` stores the result."
        )
        state = model.fit(baskets).fit_state
    else:
        import_state(model, _read_state(saved.arrays))
    for key, name in _CHECKPOINT_KEYS.items():
        if header[key]:
            day, line_count, item_count = header[key]
            customer_count = header.get(f"{key}_customers", len(baskets.customers))  # an optional key
            checkpoint: Any = Checkpoint(day, line_count, item_count, customer_count)
            state = state._replace(**{name: checkpoint})
    model.fit_state = state._replace(fit_id=header["fit_id"])
    return model


def _read_state(arrays: dict[str, Array]) -> State:
    state: State = {}
    for key, values in arrays.items():
        kind, _, name = key.partition(".")
        if kind == "array":
            state[name] = values[()]  # a 0-dimensional array becomes a number
        elif kind == "rows" and name.endswith(".start"):
            name = name.removesuffix(".start")
            data, indices, indptr = (arrays[f"rows.{name}.{suffix}"] for suffix in _CSR_KEYS)
            state[name] = _build_matrix(data, indices, indptr, int(arrays[f"rows.{name}.width"]))
    return state


def _build_matrix(data: Array, indices: Array, indptr: Array, width: int) -> sparse.csr_array:
    """Return a validated CSR array. The compiled routines do not check bounds."""
    indices = indices.astype(np.int32, casting="same_value", copy=False)
    indptr = indptr.astype(np.int32, casting="same_value", copy=False)
    matrix = sparse.csr_array((data, indices, indptr), (len(indptr) - 1, width))
    matrix.check_format(full_check=True)
    if matrix.nnz != len(data) or np.diff(indptr).max(initial=0) > width:
        raise ValueError(f"indptr is inconsistent with {len(data)} entries in {width} columns.")
    return matrix


def _validate_baskets(baskets: Baskets) -> None:
    _build_matrix(baskets.units, baskets.item, baskets.indptr, len(baskets.items))
    if not len(baskets) == len(baskets.time) == len(baskets.indptr) - 1:
        raise ValueError("customer, time and indptr differ in their number of baskets.")
    if not ((baskets.customer >= -1) & (baskets.customer < len(baskets.customers))).all():
        raise ValueError(
            f"A customer index is out of range; expected from -1 to {len(baskets.customers) - 1}."
        )
