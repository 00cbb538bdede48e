"""The conclusion of a comparison, as text for a shop manager."""

import pandas as pd

from basketlab.evaluation.metrics import METRICS

MIN_CUSTOMER_COUNT = 30  # the minimum sample size; with fewer customers a bootstrap interval is too narrow


def format_verdict(winner: pd.Series, metric: str, leads: pd.DataFrame, customer_count: int) -> str:
    """Return the conclusion on `metric` for a test of `customer_count` customers.

    `winner` is the selected model's row of results; `leads` holds its lead over each other model, ascending.
    """
    name = winner["model"]
    description = METRICS[metric].description.format(f"{winner[metric]:.1f}%")
    estimate = f"{description} (95% interval {winner['low']:.1f} to {winner['high']:.1f})"
    inconclusive = "There is too little data to tell which model is best"
    if customer_count < MIN_CUSTOMER_COUNT:
        return (
            f"{inconclusive}: the test rests on {customer_count} shopper{'s' * (customer_count != 1)},"
            f" and needs {MIN_CUSTOMER_COUNT}. {name} did best on validation, which may be luck."
        )
    if leads.empty:
        return f"{name} is the only model tried: {estimate}."
    if (leads["high"] < 0).any():
        better_model_row = leads[leads["high"] < 0].iloc[0]
        return (
            f"The choice is unsettled: {name} did best on validation, and {estimate}, but on the test"
            f" {better_model_row['over']} beat it by {-better_model_row['lead']:.1f} points"
            f" ({-better_model_row['high']:.1f} to {-better_model_row['low']:.1f})."
        )
    ties = leads.loc[leads["low"] <= 0, "over"].tolist()
    if len(ties) == len(leads):
        return (
            f"{inconclusive}. {name} did best on validation, and {estimate}, but it clearly beats no other."
        )
    if ties:
        tie_names = ", ".join(ties[:3]) + (f" or {len(ties) - 3} more" if len(ties) > 3 else "")
        return f"Use {name}: {estimate}, though there is too little data to tell it from {tie_names}."
    runner_up = leads.iloc[0]
    return (
        f"Use {name}: {estimate}, which is {runner_up['lead']:.1f} points"
        f" ({runner_up['low']:.1f} to {runner_up['high']:.1f}) ahead of the next best, {runner_up['over']}."
    )
