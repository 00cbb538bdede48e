"""A pool of low-priority processes, so that slow jobs do not block requests."""

import asyncio
import multiprocessing.connection
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from basketlab import progress
from basketlab.app.http_errors import ApiError

_SPAWN_CONTEXT = multiprocessing.get_context("spawn")


class WorkerPool:
    """Two lazily started workers, so that a refit does not block the operator's report."""

    def __init__(self) -> None:
        self._pipe_reader, self._pipe_writer = _SPAWN_CONTEXT.Pipe(duplex=False)
        self._executor = self._create_executor()

    async def run_job[T](self, job: Callable[..., T], *arguments: Any) -> T:
        """Return `job(*arguments)` from a worker. On a crash, restart the pool and raise ApiError 503."""
        executor = self._executor
        try:
            return await asyncio.wrap_future(executor.submit(_run_without_output, job, *arguments))
        except BrokenProcessPool as error:
            if executor is self._executor:
                self._executor = self._create_executor()
            raise ApiError(503, "A worker process was terminated, possibly out of memory.") from error

    def close(self) -> None:
        """Terminate the workers and cancel pending jobs."""
        self._pipe_writer.close()
        self._executor.shutdown(cancel_futures=True)

    def _create_executor(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(2, _SPAWN_CONTEXT, _initialize_worker, (self._pipe_reader,))


def _initialize_worker(pipe_reader: Any) -> None:
    def exit_with_parent() -> None:
        """Exit when the pipe closes, which happens when the parent process exits, even on SIGKILL."""
        multiprocessing.connection.wait([pipe_reader])
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(15)


def _run_without_output[T](job: Callable[..., T], *arguments: Any) -> T:
    with progress.suppress_output():
        return job(*arguments)
