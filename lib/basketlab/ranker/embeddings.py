"""Item embeddings from a truncated SVD of the customer-item matrix.

Unlike a co-occurrence count, embeddings also relate items that never co-occur, which is true of most pairs.
"""

import numpy as np
from scipy import linalg, sparse

from basketlab.data.arrays import Array
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.matmul import sparse_matmul_dense

EMBEDDING_SIZE = 48
OVERSAMPLING = 8  # the number of extra dimensions, which speed up the convergence of the leading ones
POWER_ITERATIONS = 5
NORM_SMOOTHING = 0.02  # the term added to each norm, so that a very rare item's similarities are near 0


def compute_item_embeddings(matrix: sparse.csr_array) -> Array:
    """Return [item, dimension] for `matrix`, which has a column of about unit norm for each item.

    The columns are the leading right singular vectors times their singular values, with row norms of about 1,
    by subspace iteration (Halko et al. 2011). The first component only encodes popularity, and is dropped.
    """
    rows = CSRMatrix.from_matrix(matrix)
    columns = CSRMatrix.from_matrix(matrix.T)
    basis = np.random.default_rng(0).normal(size=(matrix.shape[1], EMBEDDING_SIZE + OVERSAMPLING))
    for _ in range(POWER_ITERATIONS):
        width = basis.shape[1]
        product = sparse_matmul_dense(columns, sparse_matmul_dense(rows, basis, width), width)
        basis = linalg.qr(product.astype(float), mode="economic", overwrite_a=True, check_finite=False)[0]
    projected = sparse_matmul_dense(rows, basis, basis.shape[1]).astype(float)
    eigenvalues, eigenvectors = np.linalg.eigh(projected.T @ projected)
    embeddings = (basis @ eigenvectors * np.sqrt(eigenvalues.clip(0)))[:, -2::-1][:, :EMBEDDING_SIZE]
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True) + NORM_SMOOTHING
    embeddings = embeddings.round(4)  # the low digits depend on the CPU, and could change a tree split
    return np.pad(embeddings, ((0, 0), (0, EMBEDDING_SIZE - embeddings.shape[1]))).astype(np.float32)
