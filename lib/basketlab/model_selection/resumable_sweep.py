"""Running a sweep on a Dask cluster, with its results cached on disk."""

import hashlib
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.cluster import Cluster, map_jobs
from basketlab.evaluation.evaluator import Measurement
from basketlab.evaluation.sweep import Sweep, SweepResult
from basketlab.files import FilePath, resolve_path, write_atomically
from basketlab.ingest.serialization import decode_json, encode_json
from basketlab.models.base import Model, is_built_in
from basketlab.source_hash import hash_package


def run_resumable_sweep(
    sweep: Sweep, models: list[Model], cluster: Cluster = None, resume: FilePath | None = None
) -> list[SweepResult]:
    """Return `sweep.run(models)`, computed on `cluster` and cached in the directory `resume`, if given."""
    paths = {} if resume is None else _get_result_paths(sweep, models, resolve_path(resume))
    results = {index: result for index, path in paths.items() if (result := _read_result(path))}
    if results:
        progress.log_message(f"Resuming: {len(results)} of {len(models)} results are in {resume} already.")
    pending = [index for index in range(len(models)) if index not in results]
    jobs = sweep.plan_jobs([models[index] for index in pending])
    finished_jobs = map_jobs(Sweep.run_job, sweep, jobs, cluster)
    for job_results in progress.track_progress(finished_jobs, "Testing models", len(jobs)):
        for pending_index, result in job_results.items():
            index = pending[pending_index]
            results[index] = result
            if index in paths:
                _write_result(result, paths[index])
    return [results[index] for index in range(len(models))]


def _get_result_paths(sweep: Sweep, models: list[Model], directory: Path) -> dict[int, Path]:
    """Return each model's cache file. A user's model has none, because its code may have changed."""
    splits = sweep.train, sweep.test, sweep.test.unfiltered or sweep.test
    common_key = [part.fingerprint() for part in splits], sweep.configs, type(sweep).__name__, hash_package()
    paths = {}
    for index, model in enumerate(models):
        if is_built_in(model):
            digest = hashlib.sha256(repr((common_key, model.spec, model.settings)).encode())
            paths[index] = directory / f"{digest.hexdigest()[:32]}.npz"
    return paths


def _write_result(result: SweepResult, path: Path) -> None:
    rows, tables, examples, seconds = zip(*result.measurements, strict=True)
    arrays: Any = {str(index): table.to_records(index=False) for index, table in enumerate(tables)}
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, text=encode_json([rows, examples, seconds, result.notes]), **arrays)


def _read_result(path: Path) -> SweepResult | None:
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        rows, examples, seconds, notes = decode_json(stored["text"])
        tables = [pd.DataFrame(stored[str(index)]) for index in range(len(rows))]
        return SweepResult(list(map(Measurement, rows, tables, examples, seconds, strict=True)), notes)
    return None
