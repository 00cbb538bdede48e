"""Index arithmetic on NumPy arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]


def compute_offsets(sizes: Array) -> Array:
    """Return the start offset of each consecutive segment of the given `sizes`, followed by the total."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def concatenate_ranges(starts: Array, sizes: Array) -> Array:
    """Return the indices `starts[i]:starts[i] + sizes[i]`, concatenated over i."""
    return np.repeat(starts - compute_offsets(sizes)[:-1], sizes) + np.arange(sizes.sum())


def remap_indices(indices: Array, source: pd.Index, target: pd.Index) -> Array:
    """Return `indices` of `source` as indices of `target`. An id that `target` lacks, or -1, gives -1."""
    return np.append(target.get_indexer(source), -1).astype(np.int32)[indices]


def iter_batches(count: int, batch_size: int) -> Iterator[Array]:
    """Yield the indices below `count`, `batch_size` at a time."""
    return (np.arange(start, min(start + batch_size, count)) for start in range(0, count, batch_size))
