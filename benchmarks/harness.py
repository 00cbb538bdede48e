"""The result type of the benchmarks, and measurement of time and memory."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[1]
BASKETLAB = str(Path(sys.executable).with_name("basketlab"))
MEMORY_SAMPLING_SECONDS = 0.05


@dataclass
class Measurement:
    """A duration, the peak resident memory, and the return value or stdout of the measured task."""

    seconds: float
    peak_mb: float | None = None
    output: Any = None


@dataclass
class Result:
    """One row of results.csv, which records the fastest of the `baselines`."""

    task: str
    data: str
    measurement: Measurement
    baselines: dict[str, Measurement] = field(default_factory=dict)
    note: str = ""
    interface: str = "Python"  # one of "Python", "command line", "notebook" and "HTTP"


def format_duration(seconds: float) -> str:
    """Return `seconds` with three significant digits and a unit."""
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"


def measure_call(function: Callable[[], Any], repeats: int = 3, warm_up: bool = True) -> Measurement:
    """Return the minimum time of `repeats` calls of `function`, after an untimed call if `warm_up`."""
    if warm_up:
        function()
    durations = []
    with _track_peak_memory(psutil.Process()) as peak_mb:
        for _ in range(repeats):
            start_time = time.perf_counter()
            output = function()
            durations.append(time.perf_counter() - start_time)
    return Measurement(min(durations), peak_mb[0], output)


def measure_command(*command: str | Path, repeats: int = 1, **options: Any) -> Measurement:
    """Return the fastest of `repeats` runs of `command`, with child memory. `options` go to Popen."""
    runs = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
            with _track_peak_memory(psutil.Process(process.pid), include_children=True) as peak_mb:
                stdout, stderr = process.communicate()
                seconds = time.perf_counter() - start_time
            if process.returncode:
                raise RuntimeError(stderr.decode())
        runs.append(Measurement(seconds, peak_mb[0], stdout.decode()))
    return min(runs, key=lambda run: run.seconds)


def get_memory_mb(process: psutil.Process, include_children: bool = True) -> float:
    """Return the resident memory of `process`, plus its descendants' if `include_children`."""
    children = process.children(recursive=True) if include_children else []
    return float(sum(member.memory_info().rss for member in (process, *children)) / 1e6)


def run_in_subprocess(benchmark: Callable[[], Iterable[Result]]) -> list[Result]:
    """Return the results of `benchmark` from a new process, to isolate its memory measurement."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(_collect_results, benchmark).result()


def _collect_results(benchmark: Callable[[], Iterable[Result]]) -> list[Result]:
    def drop_output(measurement: Measurement) -> Measurement:
        return Measurement(measurement.seconds, measurement.peak_mb)

    results = []
    for result in benchmark():
        result.measurement = drop_output(result.measurement)
        result.baselines = {name: drop_output(baseline) for name, baseline in result.baselines.items()}
        print(f"{result.task} ({result.data}): {format_duration(result.measurement.seconds)}", flush=True)
        results.append(result)
    return results


@contextmanager
def _track_peak_memory(process: psutil.Process, include_children: bool = False) -> Iterator[list[float]]:
    """Yield a one-element list, in which a thread maintains the peak memory of `process` in MB."""
    peak_mb = [0.0]
    stop_event = threading.Event()

    def sample_memory() -> None:
        while True:
            with suppress(psutil.Error):
                peak_mb[0] = max(peak_mb[0], get_memory_mb(process, include_children))
            if stop_event.wait(MEMORY_SAMPLING_SECONDS):
                return

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield peak_mb
    finally:
        stop_event.set()
        sampler.join()
