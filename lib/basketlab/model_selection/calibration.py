"""The calibration of a model's purchase probabilities on later sales."""

import numpy as np
import pandas as pd

from basketlab.data.baskets import Baskets, require_baskets
from basketlab.errors import require
from basketlab.kernels.queries import Queries
from basketlab.model_selection.backtests import find_test_purchases
from basketlab.models.base import Model
from basketlab.shop.probability import predict_probabilities, rank_for_period
from basketlab.shop.purchase_history import find_customers_with_sales


def collect_outcomes(model: Model, test: Baskets, days: int, n: int = 10) -> pd.DataFrame:
    """Return every customer's top `n` items of `model` for the next `days` days, with outcomes from `test`.

    The columns are `customer`, `item`, `chance` (NaN if the model has no probabilities) and `bought`.
    """
    require_baskets("test", test)
    train = model.baskets
    require(
        train.dated and train.day[-1] < test.day[0] and train.day[-1] + days <= test.day[-1],
        f"`test` must have dates, and cover the {days} days after the model's last sale.",
    )
    queries = Queries.from_customers(find_customers_with_sales(train))
    lists = rank_for_period(model, queries, days, n).item
    probabilities = predict_probabilities(model, queries, days, lists)
    query, rank = np.nonzero(lists >= 0)
    customer_ids = train.customers[queries.customer[query]]
    pairs = pd.DataFrame({"customer": customer_ids, "item": train.items[lists[query, rank]]})
    purchases = pd.MultiIndex.from_frame(find_test_purchases(train, test, days))
    return pairs.assign(
        chance=np.nan if probabilities is None else probabilities[query, rank],
        bought=pd.MultiIndex.from_frame(pairs).isin(purchases),
    )


def compute_calibration(outcomes: pd.DataFrame, bin_count: int = 5) -> pd.DataFrame:
    """Return mean predicted and observed percentages for `bin_count` equal bins of `outcomes` by `chance`.

    The 95% interval of the observed percentage uses standard errors clustered by customer.
    """
    rank = np.argsort(np.argsort(outcomes["chance"].to_numpy(), kind="stable"))
    bin_number = rank * bin_count // len(outcomes) + 1
    bins = outcomes.groupby(pd.Index(bin_number, name="part"))
    residuals = outcomes["bought"] - bins["bought"].transform("mean")
    cluster_sums = residuals.groupby([bin_number, outcomes["customer"]]).sum()
    margin = 1.96 * np.sqrt((cluster_sums**2).groupby(level=0).sum()) / bins.size()
    predicted = bins["chance"].mean()
    observed = bins["bought"].mean()
    table = pd.DataFrame({"stated": predicted, "bought": observed})
    table = table.assign(low=(observed - margin).clip(0), high=observed + margin)
    return (100 * table).assign(ratio=observed / predicted).rename_axis("part")
