"""`basketlab evaluate` on synthetic Parquet files with 1, 10 and 100 times Ta-Feng's rows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from basketlab.data import synthetic
from basketlab.model_selection.comparison import list_default_families
from harness import BASKETLAB, Result, measure_command


def measure_scaling() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        paths = {scale: Path(directory, f"{scale}.parquet") for scale in (1, 10, 100)}
        for scale, path in paths.items():
            synthetic.write_parquet(path, scale)

        def run_evaluate(spec: str, scale: int) -> Result:
            run = measure_command(BASKETLAB, "evaluate", paths[scale], "--model", spec)
            data = f"synthetic, {scale} x Ta-Feng's rows"
            return Result(f"read, fit `{spec}`, evaluate", data, run, interface="command line")

        for spec in list_default_families():
            small_measurement = run_evaluate(spec, 1).measurement
            result = run_evaluate(spec, 10)
            assert small_measurement.peak_mb and result.measurement.peak_mb
            time_ratio = result.measurement.seconds / small_measurement.seconds
            memory_ratio = result.measurement.peak_mb / small_measurement.peak_mb
            result.note = f"{time_ratio:.1f} times the time and {memory_ratio:.1f} times the memory of 1 x"
            yield result
        yield run_evaluate("bsrw", 100)


BENCHMARKS = (measure_scaling,)
