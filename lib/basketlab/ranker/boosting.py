"""LightGBM training of the trees, which add to the first stage's log odds under a logistic loss."""

import os
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event
from typing import Any

import numpy as np
lazy import lightgbm

from basketlab import progress
from basketlab.data.arrays import Array
from basketlab.kernels.threads import THREAD_COUNT
from basketlab.ranker.training import Examples
from basketlab.ranker.trees import MAX_LEAVES, Forest

MIN_POSITIVES = 300
VALIDATION_FRACTION = 0.15  # the maximum fraction of customers held out for early stopping
MAX_VALIDATION_ROWS = 70_000
EARLY_STOPPING_ROUNDS = 20
MIN_Z_SCORE = 2  # the minimum z-score of the reduction in validation loss for the trees to be kept
ROWS_PER_THREAD = 50_000
LIGHTGBM_PARAMS = {
    "objective": "binary",
    "num_leaves": MAX_LEAVES,
    "learning_rate": 0.17,
    "max_bin": 127,
    "bin_construct_sample_cnt": 50_000,
    "feature_fraction": 0.33,
    "lambda_l2": 50,
    "max_delta_step": 3,  # bounds the output of a leaf whose positives have a probability near 0
    "min_sum_hessian_in_leaf": 10,
    "use_missing": False,
    # This and the next two parameters save 10% of the training time, with identical trees.
    "is_enable_sparse": False,
    "enable_bundle": False,
    "min_data_in_leaf": 0,
    "use_quantized_grad": True,
    "num_grad_quant_bins": 64,
    "stochastic_rounding": False,  # stochastic rounding depends on the number of threads
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}


def train_trees(examples: Examples, max_trees: int, seed: int) -> Forest:
    """Return up to `max_trees` trees for `examples`, or none unless they significantly reduce the loss.

    `seed` selects the validation customers and seeds LightGBM. `examples.offset` is the initial log odds.
    `examples.features` is cleared, to save memory.
    """
    draws = np.random.default_rng(seed).random(examples.shopper.max(initial=0) + 1)
    fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_ROWS / (len(examples.label) + 1))
    is_validation = draws[examples.shopper] < fraction
    if not max_trees or examples.label[~is_validation].sum() < MIN_POSITIVES or not is_validation.any():
        return Forest.from_lightgbm([], [])
    steps = iter(progress.track_progress(range(max_trees), "Training trees"))
    cancelled = Event()

    def report_progress(_: Any) -> None:
        if cancelled.is_set():
            raise CancelledError
        next(steps)

    # OpenMP reads OMP_WAIT_POLICY on import. The default, spinning, slows a fit tenfold on shared cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # OpenMP binds its workers to the calling thread, and a forked child would deadlock waiting for them.
    # So each fit calls LightGBM from a new thread.
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(
                _run_lightgbm, examples, is_validation, max_trees, seed, report_progress
            ).result()
        finally:
            cancelled.set()  # stops the thread after a KeyboardInterrupt


def _run_lightgbm(
    examples: Examples, is_validation: Array, max_trees: int, seed: int, callback: Callable[[Any], None]
) -> Forest:
    names = [
        name for name, values in examples.features.items() if name == "blend" or values.min() < values.max()
    ]
    params = LIGHTGBM_PARAMS | {
        "seed": seed,
        "num_threads": min(THREAD_COUNT, len(is_validation) // ROWS_PER_THREAD + 1),
        "monotone_constraints": [int(name == "days") for name in names],
    }

    def build_dataset(mask: Array) -> Any:
        table = np.empty((mask.sum(), len(names)), np.float32, "F")
        for column, name in enumerate(names):
            table[:, column] = examples.features[name][mask]
        return lightgbm.Dataset(table, examples.label[mask], init_score=examples.offset[mask], params=params)

    train_set = build_dataset(~is_validation)
    validation_set = build_dataset(is_validation)
    validation_table = validation_set.data  # a Dataset releases its table after binning
    examples.features.clear()
    callbacks: list[Any] = [callback, lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
    # Without `keep_training_booster`, the model is reloaded from text, which rounds the split gains.
    booster = lightgbm.train(
        params, train_set, max_trees, [validation_set], keep_training_booster=True, callbacks=callbacks
    )
    corrections = booster.predict(validation_table, raw_score=True)
    if not _is_significant(corrections, *(values[is_validation] for values in examples[1:])):
        return Forest.from_lightgbm([], [])
    return Forest.from_lightgbm(booster.dump_model()["tree_info"], names)


def _is_significant(corrections: Any, label: Array, offset: Array, shopper: Array) -> bool:
    """Return whether `corrections` reduce the log loss by MIN_Z_SCORE clustered standard errors."""

    def compute_losses(log_odds: Array) -> Array:
        return np.logaddexp(0, np.where(label, -log_odds, log_odds))

    offset = offset.astype(float)
    gains = np.bincount(shopper, compute_losses(offset) - compute_losses(offset + corrections))
    gains = gains[np.unique(shopper)]
    return bool(gains.sum() > MIN_Z_SCORE * np.sqrt(np.square(gains).sum()))
