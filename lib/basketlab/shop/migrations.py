"""Migrations of saved models to the current format. No other module reads a file's version.

Format 1 stores dense matrices as CSR without indices, and has no matrix widths, checkpoints or fit id.
Format 2 has a ranker with incompatible features. Format 3 lacks the reader's SQL options and
reversals, and counts only the rows of the first file. Format 4 is the current format.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from basketlab.data.arrays import Array
from basketlab.errors import require
from basketlab.ingest.serialization import decode_json, encode_json

FORMAT_VERSION = 4


@dataclass
class SavedFile:
    """The `header` and the `arrays` of a saved model. With `needs_refit`, its learned state is obsolete."""

    header: dict[str, Any]
    arrays: dict[str, Array]
    needs_refit: bool = False


def migrate_file(saved: SavedFile, name: str) -> None:
    """Convert `saved`, the file called `name`, to the current format, in place."""
    version = saved.header["version"]
    message = f"{name} was saved by a newer basketlab (format {version}). Upgrade basketlab."
    require(version <= FORMAT_VERSION, message)
    for source_version in range(version, FORMAT_VERSION):
        _MIGRATIONS[source_version](saved)


def _migrate_1_to_2(saved: SavedFile) -> None:
    # Without checkpoints a model keeps recommending discontinued items, and its first update refits it.
    saved.header |= {"fit_id": None, "fitted_at": None, "linked_at": None}
    arrays = saved.arrays
    item_count = len(decode_json(arrays["text"])["catalogue"]["item"])
    for key in [key for key in arrays if key.startswith("rows.") and key.endswith(".start")]:
        prefix = key.removesuffix(".start")
        if len(arrays[f"{prefix}.value"]) and not len(arrays[f"{prefix}.column"]):
            row_count = len(arrays.pop(key)) - 1
            arrays[prefix.replace("rows.", "array.", 1)] = arrays.pop(f"{prefix}.value").reshape(
                row_count, -1
            )
        else:
            arrays.setdefault(f"{prefix}.width", item_count)  # type: ignore[arg-type]


def _migrate_2_to_3(saved: SavedFile) -> None:
    saved.needs_refit = saved.header["family"] == "ranker"


def _migrate_3_to_4(saved: SavedFile) -> None:
    for key in saved.arrays.keys() & {"text", "receipts.text"}:
        document = decode_json(saved.arrays[key])
        document.setdefault("rules", {})["encoding"] = document.pop("encoding", None)
        min_rows = sum(document.get("set_aside", {}).values()) + len(saved.arrays["item"])
        document["rows_read"] = max(document.get("rows_read", 0), min_rows)
        # A barcode's stem that several items share identifies none of them.
        stem_counts = Counter(item[:-6] for item in document["catalogue"]["item"])
        barcodes = document.get("barcodes", {}).items()
        document["barcodes"] = {stem: item for stem, item in barcodes if stem_counts[stem] <= 1}
        saved.arrays[key] = encode_json(document)


_MIGRATIONS: dict[int, Callable[[SavedFile], None]] = {
    1: _migrate_1_to_2,
    2: _migrate_2_to_3,
    3: _migrate_3_to_4,
}
