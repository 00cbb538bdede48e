"""The models against similaripy, implicit, sparse_dot_topn and SciPy, on Ta-Feng's last-basket split."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import similaripy
from implicit.nearest_neighbours import all_pairs_knn
from scipy import linalg, sparse
from sparse_dot_topn import sp_matmul_topn

import basketlab as bl
from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.evaluation import holdout
from basketlab.kernels.csr import CSRMatrix
from basketlab.kernels.matmul import sparse_matmul_top_k
from basketlab.kernels.queries import CandidateFilter, HoldoutMasks, Queries
from basketlab.kernels.threads import THREAD_COUNT
from basketlab.models.interactions import InteractionMatrices
from basketlab.models.item_cf import factorize_cosine
from harness import Measurement, Result, measure_call

SPECS = ("cos", "cp", "bn", "rp3beta", "bsrw", "ease")
SIMILARIPY_OPTIONS = {"verbose": False, "num_threads": THREAD_COUNT, "format_output": "csr"}
SCIPY_BATCH_SIZE = 500  # a batch's scores fit in the processor's cache

Holdouts = list[tuple[sparse.csr_array, Array, int]]  # (carts, targets, list length) for each metric


def measure_evaluation(
    specs: Iterable[str] = SPECS, libraries: Iterable[str] = ("SciPy", "similaripy")
) -> Iterator[Result]:
    """Fit and evaluate each of `specs`, against the same computation in each of `libraries`."""
    train, test = bl.split.last_basket(bl.datasets.tafeng())
    holdouts = _build_holdouts(train, test)
    rank_functions = {"SciPy": _rank_with_scipy, "similaripy": _rank_with_similaripy}

    def evaluate_with_basketlab(spec: str) -> Array:
        metrics = bl.evaluate(bl.model(spec).fit(train), test)
        return metrics[["bhr_pop", "bhr_rnd", "macro_hr_loo"]].to_numpy()[0]

    def evaluate_with_library(spec: str, library: str) -> list[float]:
        similarity = _compute_similarity_with_scipy(spec, train)
        hit_rates = []
        for carts, targets, n in holdouts:
            top_items = rank_functions[library](similarity, carts, n)
            hit_rates.append(100 * (top_items[:, None] == targets[..., None]).any(axis=(1, 2)).mean())
        return hit_rates

    for spec in specs:
        baselines = {library: partial(evaluate_with_library, spec, library) for library in libraries}
        measurements = _measure_and_verify(partial(evaluate_with_basketlab, spec), baselines, list, atol=0.05)
        yield Result(f"fit and evaluate `{spec}`, all metrics", "Ta-Feng", *measurements)


def measure_kernels() -> Iterator[Result]:
    train, _ = bl.split.last_basket(bl.datasets.tafeng())
    for k in (10, 1000):
        yield measure_knn("customer", "Ta-Feng", InteractionMatrices(train).shares.T.tocsr(), k)
    train, test = bl.split.last_basket(bl.datasets.tafeng("product"))
    yield measure_knn("item", "Ta-Feng products", InteractionMatrices(train).shares, 200)
    yield _measure_top_ten(train, test)
    shares = InteractionMatrices(bl.datasets.completejourney()).shares
    yield measure_knn("item", "Complete Journey", shares, 200)


def measure_knn(entity: str, data: str, matrix: sparse.csr_array, k: int) -> Result:
    """Time the `k`-nearest-neighbour search for each column (`entity`) of `matrix`, after normalising."""
    left, right = map(sparse.csr_matrix, factorize_cosine(matrix))
    right_float64 = right.astype(float)
    baselines = {
        "similaripy": lambda: similaripy.dot_product(left, right, k=k, **SIMILARIPY_OPTIONS),
        "sparse_dot_topn": lambda: sp_matmul_topn(left, right, k, n_threads=THREAD_COUNT),
        "implicit": lambda: all_pairs_knn(right_float64, k, show_progress=False, num_threads=THREAD_COUNT),
    }
    search = partial(sparse_matmul_top_k, left, right, right.shape[1], k)
    measurements = _measure_and_verify(search, baselines, lambda knn: knn.data.sum(dtype=float), rtol=1e-4)
    return Result(f"{entity} nearest neighbours, k = {k:,}", data, *measurements)


def _measure_and_verify(
    function: Callable[[], Any],
    baselines: Mapping[str, Callable[[], Any]],
    summarize: Callable[[Any], Any],
    **tolerance: Any,
) -> tuple[Measurement, dict[str, Measurement]]:
    """Time `function` and `baselines`, and assert that `summarize` of their outputs is within `tolerance`."""
    measurement = measure_call(function, repeats=5, warm_up=False)
    expected = summarize(measurement.output)
    measurement.output = None
    baseline_measurements = {}
    for name, baseline_function in baselines.items():
        baseline = measure_call(baseline_function, repeats=3, warm_up=False)
        np.testing.assert_allclose(summarize(baseline.output), expected, err_msg=name, **tolerance)
        baseline.output = None
        baseline_measurements[name] = baseline
    return measurement, baseline_measurements


def _build_holdouts(train: Baskets, test: Baskets) -> Holdouts:
    """Return the queries of bHR(pop), bHR(rnd) and leave-one-out."""
    queries = Queries.from_baskets(test, train)
    target_lines = holdout.select_targets(InteractionMatrices(train), test, 0)
    single_targets = np.pad(queries.item[:, None], ((0, 0), (0, 2)), constant_values=-1)
    one_per_basket = np.arange(len(test) + 1)
    holdouts = []
    for indptr, targets, n in (
        (one_per_basket, queries.item[target_lines.rarest], 3),
        (one_per_basket, queries.item[target_lines.random], 3),
        (test.indptr, single_targets, 1),
    ):
        carts = HoldoutMasks(indptr, targets, np.empty(0)).apply(queries).carts
        holdouts.append((carts.to_scipy(len(train.items)), targets, n))
    return holdouts


def _compute_similarity_with_scipy(spec: str, train: Baskets) -> Array:
    """Return the item-by-item matrix of `spec`, from the model's scaled factors of `train`."""
    model: Any = bl.model(spec)
    model.set_training_data(train)
    identity = np.eye(len(train.items), dtype="f4")
    if spec == "ease":
        X = model.purchases.by_basket()
        inverse = linalg.inv((X.T @ X).toarray() + model.l2 * identity)
        return np.ascontiguousarray(inverse / -inverse.diagonal())
    left, right = (sparse.csr_array(factor, dtype="f4") for factor in model.compute_factors())
    similarity = (left @ right).toarray()
    return np.ascontiguousarray(linalg.inv(identity - model.d * similarity)) if spec == "bsrw" else similarity


def _rank_with_scipy(similarity: Array, carts: sparse.csr_array, n: int) -> Array:
    def rank_batch(start: int) -> Array:
        batch = carts[start : start + SCIPY_BATCH_SIZE]
        scores = batch @ similarity
        scores[batch.nonzero()] = -np.inf
        return scores.argmax(axis=1)[:, None] if n == 1 else scores.argpartition(-n, axis=1)[:, -n:].copy()

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return np.concatenate(list(executor.map(rank_batch, range(0, carts.shape[0], SCIPY_BATCH_SIZE))))


def _rank_with_similaripy(similarity: Array, carts: sparse.csr_array, n: int) -> Array:
    matrix = sparse.csr_array(similarity)
    top_k = similaripy.dot_product(carts, matrix, k=n, filter_cols=carts, **SIMILARIPY_OPTIONS)
    offsets = top_k.indptr[:-1, None] + np.arange(n)
    # Short lists are padded with -2, because the targets are padded with -1.
    return np.append(top_k.indices, -2)[np.where(offsets < top_k.indptr[1:, None], offsets, -1)]


def _measure_top_ten(train: Baskets, test: Baskets) -> Result:
    model: Any = bl.model("cos:neighbours=200").fit(train)
    queries = Queries.from_baskets(test, train)
    similarity = CSRMatrix.from_matrix(model.links).to_scipy(len(train.items))
    carts = queries.carts.to_scipy(len(train.items))

    def score_with_basketlab() -> Array:
        # Discontinued items are included, because similaripy does not filter them.
        return model.rank(queries, 10, CandidateFilter(include_discontinued=True)).score

    def score_with_similaripy() -> Array:
        return similaripy.dot_product(carts, similarity, k=10, filter_cols=carts, **SIMILARIPY_OPTIONS).data

    baselines = {"similaripy": score_with_similaripy}
    measurements = _measure_and_verify(
        score_with_basketlab, baselines, partial(np.sum, dtype=float), rtol=1e-4
    )
    return Result(f"top 10 for {len(test):,} carts", "Ta-Feng products", *measurements)


BENCHMARKS = (measure_evaluation, measure_kernels)
