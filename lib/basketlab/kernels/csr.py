"""The matrix type of the compiled routines."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from basketlab.data.arrays import Array, compute_offsets, concatenate_ranges
from basketlab.kernels.threads import jit_no_alloc


class CSRMatrix(NamedTuple):
    """Row r holds `data[indptr[r]:indptr[r + 1]]` at those `indices`; a dense matrix has empty `indices`.

    Rows past the end count as empty, so a fitted matrix stays valid when new items are added.
    """

    indptr: Array  # int64
    indices: Array  # uint32
    data: Array  # float32

    @classmethod
    def from_matrix(cls, matrix: Any) -> CSRMatrix:
        """Return the NumPy or SciPy `matrix` as a CSRMatrix, without a copy where the dtypes allow."""
        if isinstance(matrix, CSRMatrix):
            return matrix
        if sparse.issparse(matrix):
            matrix = matrix.tocsr()
            indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
            return cls(matrix.indptr.astype(np.int64), indices, matrix.data.astype(np.float32, copy=False))
        height, width = matrix.shape
        data = np.ascontiguousarray(matrix, np.float32).ravel()
        return cls(np.arange(height + 1) * width, np.empty(0, np.uint32), data)

    @classmethod
    def from_one_hot(cls, columns: Array) -> CSRMatrix:
        """Return a matrix with a 1 in row r at `columns[r]`; -1 gives an empty row."""
        indices = columns[columns >= 0].astype(np.uint32)
        return cls(compute_offsets(columns >= 0), indices, np.ones(len(indices), np.float32))

    def take(self, rows: Array) -> CSRMatrix:
        """Return the given `rows` of a sparse matrix; -1 gives an empty row."""
        starts = self.indptr[rows]
        sizes = np.where(rows >= 0, self.indptr[rows + 1] - starts, 0)
        entries = concatenate_ranges(starts, sizes)
        return CSRMatrix(compute_offsets(sizes), self.indices[entries], self.data[entries])

    def to_scipy(self, width: int) -> sparse.csr_array:
        """Return a sparse matrix as a SciPy array, truncated or padded to `width` columns."""
        indptr = self.indptr.astype(np.int32) if len(self.data) < 2**31 else self.indptr
        shape = len(indptr) - 1, max(width, int(self.indices.max(initial=0)) + 1)
        matrix = sparse.csr_array((self.data, self.indices.view(np.int32), indptr), shape)
        return matrix if shape[1] == width else matrix[:, :width]

    def to_dense(self) -> Array:
        """Return a dense matrix as a NumPy array."""
        return self.data.reshape(len(self.indptr) - 1, -1)


EMPTY_MATRIX = CSRMatrix(np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32))


@jit_no_alloc
def add_row(total: Array, matrix: CSRMatrix, row: int, weight: float) -> None:
    """Add `weight * matrix[row]` to `total`, in place."""
    if row + 1 >= len(matrix.indptr):
        return
    start = np.uint64(matrix.indptr[row])
    size = np.uint64(matrix.indptr[row + 1]) - start
    indices, data = matrix.indices, matrix.data
    if len(indices):
        for p in range(start, start + size):
            total[indices[p]] += weight * data[p]
    else:
        for j in range(size):
            total[j] += weight * data[start + j]


@jit_no_alloc
def get_entry(matrix: CSRMatrix, row: int, column: int) -> float:
    """Return `matrix[row, column]`."""
    if row + 1 >= len(matrix.indptr):
        return 0.0
    start, stop = matrix.indptr[row], matrix.indptr[row + 1]
    if not len(matrix.indices):
        return float(matrix.data[start + column]) if start + column < stop else 0.0
    for p in range(np.uint64(start), np.uint64(stop)):
        if matrix.indices[p] == column:
            return float(matrix.data[p])
    return 0.0
