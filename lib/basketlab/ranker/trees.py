"""Inference for LightGBM's trees, stored as plain arrays (QuickScorer, Lucchese et al. 2015).

Every split is evaluated for every candidate, and clears the bits of the leaves that it makes unreachable; the
lowest set bit is the exit leaf. The loop has no branches, so it vectorises over the candidates.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from basketlab.data.arrays import Array
from basketlab.errors import require
from basketlab.kernels.threads import jit
from basketlab.kernels.top_k import copy_array

MAX_LEAVES = 32  # the maximum leaf count per tree: one bit each in a uint32 mask
FULL_MASK = 2**MAX_LEAVES - 1
BLOCK_SIZE = 128  # the number of candidates per block, so that their features fit in the L1 cache


class Forest(NamedTuple):
    """An additive ensemble of regression trees."""

    feature_names: Array
    gain: Array  # the reduction in training loss from each feature's splits
    feature: Array  # [tree, split]: an index into `feature_names`
    threshold: Array
    leaf_mask: Array  # [tree, split]: the leaves that remain reachable if the feature exceeds the threshold
    leaf_output: Array  # [tree, leaf]

    @classmethod
    def from_lightgbm(cls, trees: list[dict[str, Any]], feature_names: list[str]) -> Forest:
        """Return the forest of `trees`, the `tree_info` of a LightGBM model trained on `feature_names`."""
        shape = len(trees), MAX_LEAVES
        arrays = (np.zeros(shape, dtype) for dtype in (np.uint32, np.float32, np.uint32, np.float32))
        forest = cls(np.array(feature_names, str), np.zeros(len(feature_names)), *arrays)
        forest.leaf_mask[:] = FULL_MASK

        def add_subtree(tree: int, node: dict[str, Any], first_leaf: int) -> int:
            if "leaf_value" in node:
                forest.leaf_output[tree, first_leaf] = node["leaf_value"]
                return first_leaf + 1
            split = add_subtree(tree, node["left_child"], first_leaf)
            threshold = np.float32(node["threshold"])
            if float(threshold) > node["threshold"]:
                threshold = np.nextafter(threshold, np.float32(-np.inf))
            forest.feature[tree, split] = node["split_feature"]
            forest.gain[node["split_feature"]] += node["split_gain"]
            forest.threshold[tree, split] = threshold
            forest.leaf_mask[tree, split] = FULL_MASK ^ (2**split - 2**first_leaf)
            return add_subtree(tree, node["right_child"], split)

        for index, tree_info in enumerate(trees):
            add_subtree(index, tree_info["tree_structure"], 0)
        return forest

    @property
    def tree_count(self) -> int:
        """The number of trees."""
        return len(self.leaf_output)

    def predict(self, features: dict[str, Array]) -> Array:
        """Return the sum of the trees' outputs for `features`, each of shape [query, candidate]."""
        names = self.feature_names.tolist()
        missing = ", ".join(name for name in names if name not in features)
        require(not missing, f"This ranker uses features that no longer exist ({missing}). Fit it again.")
        total = np.zeros(next(iter(features.values())).shape, np.float32)
        if self.tree_count:
            table = np.stack([features[name] for name in names]).reshape(len(names), -1)
            _add_outputs(self.feature, self.threshold, self.leaf_mask, self.leaf_output, table, total.ravel())
        return total


@jit
def _add_outputs(
    feature: Array, threshold: Array, leaf_mask: Array, leaf_output: Array, table: Array, out: Array
) -> None:
    """Add the trees' outputs for `table[feature, candidate]` to `out[candidate]`."""
    block = np.empty((len(table), BLOCK_SIZE), np.float32)
    reachable = np.empty(BLOCK_SIZE, np.uint32)
    full_mask = np.uint32(FULL_MASK)
    for start in range(0, len(out), BLOCK_SIZE):
        total = out[start : start + BLOCK_SIZE]
        width = len(total)
        for f in range(len(table)):
            copy_array(block[f], table[f, start : start + width])
        for t in range(len(leaf_output)):
            for c in range(width):
                reachable[c] = full_mask
            for s in range(0, MAX_LEAVES, 4):  # unrolled by four, to load and store `reachable` less often
                f0, f1, f2, f3 = feature[t, s], feature[t, s + 1], feature[t, s + 2], feature[t, s + 3]
                t0, t1, t2, t3 = (
                    threshold[t, s],
                    threshold[t, s + 1],
                    threshold[t, s + 2],
                    threshold[t, s + 3],
                )
                m0, m1, m2, m3 = (
                    leaf_mask[t, s],
                    leaf_mask[t, s + 1],
                    leaf_mask[t, s + 2],
                    leaf_mask[t, s + 3],
                )
                for c in range(width):
                    reachable[c] &= (
                        (m0 if block[f0, c] > t0 else full_mask)
                        & (m1 if block[f1, c] > t1 else full_mask)
                        & (m2 if block[f2, c] > t2 else full_mask)
                        & (m3 if block[f3, c] > t3 else full_mask)
                    )
            for c in range(width):
                total[c] += leaf_output[t, trailing_zeros(reachable[c])]  # type: ignore[call-arg, index]
