"""Dask's overhead: the same sweeps in process, and on two single-threaded workers on this machine."""

from collections.abc import Iterator
from functools import partial

from distributed import Client, LocalCluster

import basketlab as bl
from harness import Measurement, Result, measure_call

SINGLE_THREAD_ENV = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
SWEEPS = (("category", "Ta-Feng", 2), ("category", "Ta-Feng", 20), ("product", "Ta-Feng products", 20))


def measure_sweeps() -> Iterator[Result]:
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        env=SINGLE_THREAD_ENV,
    )
    with cluster, Client(cluster) as client:
        for level, data, spec_count in SWEEPS:
            split = bl.split.last_basket(bl.datasets.tafeng(level))
            specs = [f"bn:alpha={(index + 1) / spec_count}" for index in range(spec_count)]
            local = measure_call(partial(bl.sweep, specs, *split))
            remote = measure_call(partial(bl.sweep, specs, *split, cluster=client))
            assert local.output["whr_loo"].equals(remote.output["whr_loo"])
            task = f"sweep {spec_count} settings on Dask"
            yield Result(task, data, Measurement(remote.seconds), {"no cluster": local})


BENCHMARKS = (measure_sweeps,)
