"""Top-k selection without a full sort. Ties go to the lower index."""

from typing import Any

import numpy as np

from basketlab.data.arrays import Array
from basketlab.kernels.threads import jit_no_alloc

uint: Any = np.uint64  # an unsigned index saves numba's check for a negative one in each inner loop


@jit_no_alloc
def fill_array(values: Array, value: float) -> None:
    """Set all `values` to `value`."""
    for j in range(len(values)):
        values[j] = value


@jit_no_alloc
def copy_array(target: Array, source: Array) -> None:
    """Copy `source` to the start of `target`; faster to run and compile than numba's slice assignment."""
    for j in range(len(source)):
        target[j] = source[j]


@jit_no_alloc
def _find_kth_largest(buffer: Array, size: int, k: int) -> float:
    """Return the `k`-th largest of `buffer[:size]` by branchless quickselect; the rest is workspace."""
    source, target = uint(0), uint(len(buffer) // 2)
    while True:
        a, b, c = buffer[source], buffer[source + uint(size // 2)], buffer[source + uint(size - 1)]
        pivot = max(min(a, b), min(max(a, b), c))
        above, below = target, source
        for p in range(source, source + uint(size)):
            value = buffer[p]
            buffer[above] = value
            buffer[below] = value
            above += uint(value > pivot)
            below += uint(value < pivot)
        larger_count = int(np.int64(above - target))
        smaller_count = int(np.int64(below - source))
        if k <= larger_count:
            source, target = target, source
            size = larger_count
        elif k <= size - smaller_count:
            return pivot
        else:
            k -= size - smaller_count
            size = smaller_count


@jit_no_alloc
def truncate_to_top_k(values: Array, indices: Array, size: int, k: int, buffer: Array) -> int:
    """Reduce `indices[:size]` to those of the `k` largest `values`, using `buffer`; return their count."""
    if size <= k:
        return size
    for p in range(size):
        buffer[p] = values[indices[p]]
    threshold = _find_kth_largest(buffer, size, k)
    count, tie_count = uint(0), uint(0)
    for p in range(size):
        j = indices[p]
        indices[count] = j
        count += uint(values[j] >= threshold)
        buffer[tie_count] = -np.int64(j)
        tie_count += uint(values[j] == threshold)
    excess = np.int64(count) - k
    if excess:
        last_tie = -_find_kth_largest(buffer, np.int64(tie_count), np.int64(tie_count) - excess)
        kept_count = uint(0)
        for p in range(count):
            j = indices[p]
            indices[kept_count] = j
            kept_count += uint((values[j] > threshold) | (j <= last_tie))
    return k


@jit_no_alloc
def select_top_k(values: Array, k: int, floor: float, indices: Array, buffer: Array) -> int:
    """Store the indices of the `k` largest `values` above `floor` in `indices`, unsorted; return their count.

    `indices` is one longer than `values`, and `buffer` four times as long as `indices`. The values are read
    as a matrix, whose column maxima vectorise; only the k columns with the largest maxima are searched.
    """
    size = len(values)
    width = min(size, max(3 * k, int(np.sqrt(2.0 * k * size))) + 15 & ~15)
    maxima = buffer[len(buffer) - width :]
    copy_array(maxima, values[:width])
    for offset in range(width, size, width):
        for j in range(uint(min(width, size - offset))):
            value, maximum = values[uint(offset) + j], maxima[j]
            maxima[j] = value if value > maximum else maximum
    threshold = floor
    if k < width:
        copy_array(buffer, maxima)
        threshold = _find_kth_largest(buffer, width, k)
    column_count = uint(0)
    for j in range(width):
        buffer[column_count] = j
        column_count += uint((maxima[j] >= threshold) & (maxima[j] > floor))
    count = uint(0)
    for p in range(column_count):
        j = uint(buffer[p])
        while j < uint(size):
            indices[count] = j
            count += uint((values[j] >= threshold) & (values[j] > floor))
            j += uint(width)
    return truncate_to_top_k(values, indices, np.int64(count), k, buffer)


@jit_no_alloc
def sort_by_score(scores: Array, indices: Array, size: int) -> None:
    """Shell-sort `indices[:size]` by descending `scores`, in place."""
    gap = 1
    while 9 * gap < size:
        gap = 3 * gap + 1
    while gap:
        for p in range(gap, size):
            j, q = indices[p], p
            while q >= gap:
                previous = indices[q - gap]
                if scores[previous] > scores[j] or (scores[previous] == scores[j] and previous < j):
                    break
                indices[q] = previous
                q -= gap
            indices[q] = j
        gap //= 3
