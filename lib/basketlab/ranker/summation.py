"""A vectorised sum whose result is the same on every processor."""

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.threads import jit_no_alloc
from basketlab.kernels.top_k import fill_array, uint

SUM_STRIDE = 128


@jit_no_alloc
def sum_strided(values: Array, sums: Array) -> float:
    """Return the sum of `values`, and store the sum of `values[j::SUM_STRIDE]` in `sums[j]`."""
    fill_array(sums, np.float32(0))
    for offset in range(0, len(values), SUM_STRIDE):
        for j in range(uint(min(SUM_STRIDE, len(values) - offset))):
            sums[j] += values[uint(offset) + j]
    total = 0.0
    for j in range(SUM_STRIDE):
        total += sums[j]
    return total
