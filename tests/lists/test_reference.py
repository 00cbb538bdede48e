"""Comparison with R's msm and survival packages on the reference logs."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from basketlab import lists

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
EXPECTED = pd.read_csv(REFERENCE_DIRECTORY / "expected.csv")


@cache
def compute_quantities(file, group):
    by = () if group == "all" else "recommender"
    result = lists.benchmark(
        REFERENCE_DIRECTORY / file,
        end="2024-07-01T00:00:00Z",
        by=by,
        snapshots=file == "snapshots.csv",
        intervals="textbook",
    )
    summary, rates = (
        table[table["recommender"] == group] if by else table for table in (result.summary, result.rates)
    )
    quantities = {name: [value] for name, value in summary.iloc[0].items()}
    for row in summary.itertuples():
        quantities |= {f"p_deleted_{row.days}": [row.p_deleted], f"km_deleted_{row.days}": [row.km_deleted]}
    for row in rates.itertuples():
        quantities |= {
            f"rate_{row.move}": [row.rate, row.low, row.high],
            "log_likelihood": [row.log_likelihood],
        }
        if file == "events.csv":
            quantities[f"n_{row.move}"] = [row.moves]
            quantities[f"days_at_risk_{row.move.removesuffix('_deleted')}"] = [row.days_at_risk]
    return quantities


@pytest.mark.parametrize(("file", "group"), list(EXPECTED.groupby(["file", "group"]).groups))
def test_estimates_match_r_reference(file, group):
    for _, row in EXPECTED[(EXPECTED["file"] == file) & (EXPECTED["group"] == group)].iterrows():
        expected = list(row[["value", "low", "high"]].dropna())
        assert compute_quantities(file, group)[row["quantity"]] == pytest.approx(expected, rel=1e-5), row[
            "quantity"
        ]
