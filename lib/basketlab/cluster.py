"""Job execution in this process or on a Dask cluster."""

import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from basketlab.errors import InputError

Cluster = Any  # None for this process, a scheduler's address, or a distributed.Client

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 15


@contextmanager
def connect_cluster(cluster: Cluster) -> Iterator[Cluster]:
    """Yield a client if `cluster` is an address, and otherwise `cluster` itself."""
    if not isinstance(cluster, str):
        yield cluster
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask. Install basketlab with its 'cluster' extra.") from None
    try:
        client = Client(cluster, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"No Dask scheduler answers at {cluster}. Check the address, or omit `cluster`."
        raise InputError(message) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            message = f"The cluster at {cluster} has no workers. Start some with `dask worker`."
            raise InputError(message) from None
        yield client


def map_jobs(
    function: Callable[[Any, Any], Any], data: Any, jobs: Iterable[Any], cluster: Cluster
) -> Iterator[Any]:
    """Yield `function(data, job)` for each of `jobs`, in order, computed on `cluster`."""
    with connect_cluster(cluster) as client:
        if client is None:
            yield from (function(data, job) for job in jobs)
            return
        from distributed import KilledWorker
        from distributed.protocol.pickle import dumps

        # Unlike scattered data, a task's argument is kept by the scheduler, so it survives a worker crash.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            data_future = client.submit(pickle.loads, dumps(data), pure=False)
        max_pending = 4 * max(sum(client.nthreads().values()), 1)
        futures: deque[Any] = deque()
        try:
            for job in jobs:
                futures.append(client.submit(function, data_future, job, pure=False))
                if len(futures) > max_pending:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        except KilledWorker as error:
            raise InputError(
                "Every worker that ran one job terminated. Give the workers more memory."
            ) from error
