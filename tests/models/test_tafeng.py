"""Ta-Feng results against the thesis's Table 1, and against an independent implementation (expected.csv)."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basketlab.data import statistics

EXPECTED_METRICS = pd.read_csv(Path(__file__).with_name("expected.csv"), index_col="model")


@pytest.fixture(scope="module")
def split():
    return bl.split.last_basket(bl.datasets.tafeng())


@pytest.fixture(scope="module")
def results(split):
    return bl.sweep(EXPECTED_METRICS.index, *split).set_index("model")


def test_statistics_match_thesis_table_1(split):
    returning = bl.split.select_returning_customers(bl.datasets.tafeng())

    assert (len(returning.customers), len(returning), len(returning.items)) == (20_388, 107_700, 2000)
    assert statistics.describe_counts(returning).round(2).to_numpy().tolist() == [
        [1, 6, 9.24, 1200],
        [1, 57, 497.8, 21_744],
        [2, 4, 5.28, 86],
    ]
    assert round(statistics.compute_sparsity(returning), 3) == 0.625
    assert (len(split.train), len(split.train.items)) == (87_312, 1973)
    assert (len(split.test), len(split.test.item)) == (11_813, 106_905)


@pytest.mark.parametrize("spec", EXPECTED_METRICS.index)
def test_metrics_match_reference_implementation(results, spec):
    for metric, expected in EXPECTED_METRICS.loc[spec].items():
        tolerance = 1.0 if metric == "bhr_rnd" else 0.0001 if spec in ("pop", "cos") else 0.05
        assert results.loc[spec, metric] == pytest.approx(expected, abs=tolerance), metric


def test_rarer_candidates_match_reference_values(split):
    rarer_results = bl.sweep(["pop", "cos", "bsrw:base=bn,alpha=0.7,d=0.1"], *split, candidates="rarer")

    np.testing.assert_allclose(rarer_results["bhr_pop"], [6.98, 16.99, 19.99], atol=0.02)


def test_cli_reproduces_thesis_cosine_hit_rate(run_cli):
    exit_code, stdout, _ = run_cli(
        "evaluate", "tafeng", "--split", "last", "--model", "cos", "--format", "json"
    )

    assert (exit_code, json.loads(stdout)[0]["bhr_pop"]) == (0, 6.2728)
