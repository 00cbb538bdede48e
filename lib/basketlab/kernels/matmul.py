"""Sparse matrix products, whole or pruned to each row's top k: the nearest-neighbour search."""

import os
from typing import Any

import numpy as np
from scipy import sparse

from basketlab.data.arrays import Array, compute_offsets
from basketlab.errors import require
from basketlab.kernels.csr import CSRMatrix, add_row
from basketlab.kernels.threads import jit, jit_no_alloc, run_in_chunks
from basketlab.kernels.top_k import copy_array, fill_array, select_top_k, truncate_to_top_k

_NO_BIAS = np.empty(0, np.float32)


def require_memory(byte_count: float, operation: str, remedy: str) -> None:
    """Raise InputError, naming `operation` and `remedy`, if `byte_count` exceeds 80% of physical memory."""
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        sizes = f"needs about {byte_count / 1e9:,.1f} GB, and this machine has {memory / 1e9:.1f} GB"
        require(byte_count < 0.8 * memory, f"{operation} {sizes}. {remedy}")


def sparse_matmul_dense(left: Any, right: Any, width: int) -> Array:
    """Return `left @ right`, of two sparse matrices, as a NumPy array with `width` columns."""
    left, right = CSRMatrix.from_matrix(left), CSRMatrix.from_matrix(right)
    product = np.zeros((len(left.indptr) - 1, width), np.float32)
    run_in_chunks(_multiply_rows, len(product), left, right, product)
    return product


def sparse_matmul_top_k(
    left: Any, right: Any, width: int, k: int, bias: Array = _NO_BIAS, bias_zeros: bool = True
) -> CSRMatrix:
    """Return the `k` largest positive entries in each row of `left @ right + bias`, with `width` columns.

    No input may be negative. Without `bias_zeros`, zeros of the product get no bias, which saves a pass.
    """
    left, right = CSRMatrix.from_matrix(left), CSRMatrix.from_matrix(right)
    height = len(left.indptr) - 1
    k = min(k, width)
    operation_counts = np.full(height, width)
    if not (len(bias) and bias_zeros):
        _count_operations(left, right, operation_counts)
    is_dense = np.full(height, bias_zeros) if len(bias) else operation_counts * 16 > width
    indptr = compute_offsets(np.minimum(operation_counts, k))
    require_memory(8.0 * indptr[-1], f"Keeping {k:,} neighbours for each of {height:,} rows", "Keep fewer.")
    product = CSRMatrix(indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32))
    sizes = np.empty(height, np.int64)
    run_in_chunks(_multiply_rows_top_k, height, left, right, bias, is_dense, width, k, product, sizes)
    entry_count = _compact_rows(product, sizes)
    return CSRMatrix(indptr, product.indices[:entry_count], product.data[:entry_count])


def prune_rows(matrix: CSRMatrix, width: int, k: int) -> CSRMatrix:
    """Return the `k` largest entries in each row of the sparse `matrix`, which has `width` columns."""
    if np.diff(matrix.indptr).max(initial=0) <= k:
        return matrix
    return sparse_matmul_top_k(matrix, sparse.eye_array(width), width, k)


@jit_no_alloc
def _multiply_rows(start: int, stop: int, left: CSRMatrix, right: CSRMatrix, product: Array) -> None:
    for row in range(start, stop):
        total = product[row]
        for p in range(left.indptr[row], left.indptr[row + 1]):
            add_row(total, right, np.int64(left.indices[p]), left.data[p])


@jit_no_alloc
def _count_operations(left: CSRMatrix, right: CSRMatrix, counts: Array) -> None:
    for row in range(len(counts)):
        count = 0
        for p in range(left.indptr[row], left.indptr[row + 1]):
            count += right.indptr[left.indices[p] + 1] - right.indptr[left.indices[p]]
        counts[row] = count


@jit
def _multiply_rows_top_k(
    start: int,
    stop: int,
    left: CSRMatrix,
    right: CSRMatrix,
    bias: Array,
    is_dense: Array,
    width: int,
    k: int,
    product: CSRMatrix,
    sizes: Array,
) -> None:
    total = np.zeros(width, np.float32)
    selected = np.empty(width + 1, np.uint32)
    buffer = np.empty(4 * len(selected), np.float32)
    indptr, indices, data = right
    for row in range(start, stop):
        if is_dense[row]:
            copy_array(total, bias)
            for p in range(left.indptr[row], left.indptr[row + 1]):
                add_row(total, right, np.int64(left.indices[p]), left.data[p])
            size = select_top_k(total, k, np.float32(0), selected, buffer)
        else:  # tracking the few non-zero columns is cheaper than scanning all of them
            nonzero_count = np.uint64(0)
            for p in range(left.indptr[row], left.indptr[row + 1]):
                weight, source = left.data[p], left.indices[p]
                for q in range(np.uint64(indptr[source]), np.uint64(indptr[source + 1])):
                    j = indices[q]
                    previous_total = total[j]
                    total[j] = new_total = previous_total + weight * data[q]
                    selected[nonzero_count] = j
                    nonzero_count += np.uint64((previous_total == 0) & (new_total > 0))
            if len(bias):
                for q in range(nonzero_count):
                    total[selected[q]] += bias[selected[q]]
            size = truncate_to_top_k(total, selected, np.int64(nonzero_count), k, buffer)
        offset = np.uint64(product.indptr[row])
        for q in range(np.uint64(size)):
            product.indices[offset + q] = selected[q]
            product.data[offset + q] = total[selected[q]]
        sizes[row] = size
        if is_dense[row] or size == k:
            fill_array(total, np.float32(0))
        else:
            for q in range(np.uint64(size)):
                total[selected[q]] = 0


@jit_no_alloc
def _compact_rows(matrix: CSRMatrix, sizes: Array) -> int:
    indptr, indices, data = matrix
    target = np.uint64(0)
    for row in range(len(sizes)):
        source = np.uint64(indptr[row])
        indptr[row] = target
        if source != target:
            for p in range(np.uint64(sizes[row])):
                indices[target + p] = indices[source + p]
                data[target + p] = data[source + p]
        target += np.uint64(sizes[row])
    indptr[len(sizes)] = target
    return int(target)
