"""The file names of a report, and the check that writing them overwrites only basketlab's output."""

import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from basketlab.errors import InputError, require
from basketlab.files import require_replaceable
from basketlab.shop.storage import require_model_or_absent

PAGE_FILE = "index.html"
MODEL_FILE = "model.npz"
SPLITS_DIRECTORY = "splits"
CHECKPOINT_DIRECTORY = ".unfinished"

# A pattern for the start of each text file. It must also match the files of released versions.
_SIGNATURES = {
    PAGE_FILE: r"<!doctype html>.*default-src 'none'.*<title>Which recommender to use</title>",
    "jobs.csv": r"job,model,metric,value",
    "results.csv": r"model,validation,",
    "leads.csv": r"over,lead,low,high,p_adjusted\s",
    "tuning.csv": r"model,\w+,chosen\s",
    "reading.csv": r"fact,value\s+(rows read|baskets),",
    "examples.csv": r"example,customer,cart,rank,item,name,",
}
_MASKS_SIGNATURE = r"basket,customer,item,hidden_pop,hidden_rnd"
_SALES_SIGNATURE = r"basket,customer,(time|order),(\w+,)*item,(\w+,)*quantity"


def require_writable(directory: Path, inputs: Collection[str] = (), include_splits: bool = False) -> None:
    """Raise InputError if `directory` is read-only, or a report would replace `inputs` or an unrelated file.

    `include_splits` also checks the files of `Comparison.export_splits`.
    """
    is_generated = {name: _has_signature(directory / name, pattern) for name, pattern in _SIGNATURES.items()}
    for stage in ("validation", "test") if include_splits else ():
        masks_name = f"{SPLITS_DIRECTORY}/{stage}_masks.csv"
        is_generated[masks_name] = _has_signature(directory / masks_name, _MASKS_SIGNATURE)
        # Any sales file could match _SALES_SIGNATURE, so train and test files also require the masks file.
        for name in (f"{SPLITS_DIRECTORY}/{stage}_train.csv", f"{SPLITS_DIRECTORY}/{stage}_test.csv"):
            is_generated[name] = is_generated[masks_name] and _has_signature(
                directory / name, _SALES_SIGNATURE
            )
    require_replaceable(directory / MODEL_FILE, inputs)
    require_model_or_absent(directory / MODEL_FILE)
    for name in is_generated:
        require_replaceable(directory / name, inputs)
        require(
            is_generated[name] or not (directory / name).exists(),
            f"The report would replace {directory / name}, which basketlab did not write."
            " Move that file, or choose another directory.",
        )
    for target in (directory, directory / SPLITS_DIRECTORY) if include_splits else (directory,):
        ancestor = next(path for path in (target, *target.absolute().parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=ancestor).close()
        except OSError as error:
            message = f"Cannot write in {target}: {error.strerror}. Choose another directory."
            raise InputError(message) from error


def delete_checkpoints(directory: Path) -> None:
    """Delete the sweep checkpoints of the report in `directory`, and keep any other file."""
    for path in (directory / CHECKPOINT_DIRECTORY).glob("*.npz"):
        if re.fullmatch(r"(\.[0-9a-f]{8}\.)?[0-9a-f]{32}", path.stem):
            path.unlink()
    with suppress(OSError):
        (directory / CHECKPOINT_DIRECTORY).rmdir()


def _has_signature(path: Path, pattern: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(re.match(pattern, file.read(500).lstrip(), re.DOTALL))
