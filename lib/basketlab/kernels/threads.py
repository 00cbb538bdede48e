"""Compiling loops with numba, and running them on a thread pool."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

from basketlab.source_hash import hash_module

THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def jit(function: Callable[..., Any], refcount: bool = True) -> Callable[..., Any]:
    """Return `function` compiled on its first call and cached on disk; `refcount` enables numba's runtime.

    The result releases the GIL. Plain threads compile faster than `parallel=True`, and are BLAS/fork-safe.
    """
    options: Any = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": refcount}
    dispatcher: Any = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # no cache directory is writable, so each process compiles for itself
        dispatcher.enable_caching()
        # numba's own stamp covers only the function's file, not the functions and constants that it imports,
        # and has no public setter. `_version` is checked before the index, with its types, is unpickled.
        index = dispatcher._cache._cache_file
        index._source_stamp = hash_module(Path(function.__code__.co_filename))
        index._version = numba.__version__, index._source_stamp
    return dispatcher


def jit_no_alloc(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `jit(function)` without reference counting, for a function that allocates and returns no array.

    Contention on a shared array's reference count can triple the time of a loop over short rows.
    """
    return jit(function, refcount=False)


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREAD_COUNT, "basketlab")


def run_in_threads(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Any]:
    """Return `function(*arguments)` for each tuple of arguments in `calls`, computed concurrently."""
    if len(calls) < 2 or THREAD_COUNT == 1:
        return [function(*arguments) for arguments in calls]
    pool = _get_thread_pool(os.getpid())
    futures = [pool.submit(function, *arguments) for arguments in calls]
    return [future.result() for future in futures]


def run_in_chunks(loop: Callable[..., None], count: int, *arguments: Any) -> None:
    """Call `loop(start, stop, *arguments)` concurrently for chunks of `range(count)`."""
    chunks = max(min(8 * THREAD_COUNT, count // 32), 1)
    run_in_threads(
        loop, [(count * i // chunks, count * (i + 1) // chunks, *arguments) for i in range(chunks)]
    )
