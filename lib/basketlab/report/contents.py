"""The report's tables, and its samples of each kind of list."""

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.data.baskets import Baskets
from basketlab.evaluation.holdout import build_holdout_table
from basketlab.ingest.baskets import IngestedBaskets
from basketlab.kernels.queries import Queries
from basketlab.model_selection.comparison import Comparison
from basketlab.models.base import Model
from basketlab.report.job_metrics import build_job_table
from basketlab.shop.explanations import explain_recommendations, format_explanations
from basketlab.shop.product_names import get_display_names

_EXAMPLE_COUNT = 4
_MAX_EXAMPLE_SIZE = 12  # the maximum item count of an example basket, unless too few baskets qualify
_SAMPLE_COUNT = 3
_SAMPLE_LENGTH = 4
_SAMPLE_CANDIDATE_COUNT = 30


def build_tables(comparison: Comparison, winner: Model) -> dict[str, pd.DataFrame]:
    """Return the tables for `comparison` and its fitted `winner`, by the stem of their CSV file."""
    return {
        "jobs": build_job_table(comparison),
        "results": comparison.results,
        "leads": comparison.leads,
        "tuning": comparison.tuning,
        "reading": _build_input_summary(winner.baskets),
        "examples": _build_example_table(comparison, winner),
    }


def _build_input_summary(baskets: Baskets) -> pd.DataFrame:
    """Return the summary of `baskets` and, if they were read from a file, the columns and dropped rows."""
    summary = {**baskets.summary, "level": baskets.level}
    if not len(baskets.customers):
        del summary["customers"]
    if isinstance(baskets, IngestedBaskets) and baskets.columns:
        if not baskets.set_aside:
            summary["set aside"] = "nothing"
        summary.setdefault("columns not used", "none")
        summary |= {f"column for {role}": header for role, header in baskets.columns.items()}
    values = [f"{value:,}" if isinstance(value, int) else str(value) for value in summary.values()]
    return pd.DataFrame({"fact": summary.keys(), "value": values})


def _build_example_table(comparison: Comparison, winner: Model) -> pd.DataFrame:
    """Return the winner's bHR(rnd) lists and hits for a random sample of the smaller test baskets."""
    train, test = comparison.splits["test"]
    names = get_display_names(winner.baskets.catalogue)
    holdout = build_holdout_table(train, test, comparison.seed)
    rng = np.random.default_rng(comparison.seed)
    shuffled = rng.permutation(comparison.examples["basket"].unique()).astype(int)
    order = np.argsort(np.maximum(test.sizes[shuffled], _MAX_EXAMPLE_SIZE), kind="stable")
    rows = []
    for number, basket in enumerate(shuffled[order[:_EXAMPLE_COUNT]], 1):
        lines = holdout[test.indptr[basket] : test.indptr[basket + 1]]
        cart = lines.loc[~lines["hidden_rnd"], "item"]
        hidden = lines.loc[lines["hidden_rnd"], "item"].tolist()
        items = comparison.examples.loc[comparison.examples["basket"] == basket, "item"]
        masked_basket = test.select(slice(basket, basket + 1), ~holdout["hidden_rnd"].to_numpy())
        query = Queries.from_baskets(masked_basket, winner.baskets)
        per_item = explain_recommendations(winner, query, winner.baskets.items.get_indexer(items)[None])
        basket_fields = {
            "example": number,
            "customer": lines["customer"].iloc[0],
            "cart": " · ".join(names.get(item, item) for item in cart),
            "hidden": " · ".join(names.get(item, item) for item in hidden),
            "basket": lines["basket"].iloc[0],
        }
        for rank, (item, explanations) in enumerate(zip(items, per_item, strict=False), 1):
            item_fields = {"rank": rank, "item": item, "name": names.get(item, item), "hit": item in hidden}
            rows.append(
                basket_fields | item_fields | {"reason": format_explanations(explanations, names.get)}
            )
    columns = ["example", "customer", "cart", "rank", "item", "name", "reason", "hit", "hidden", "basket"]
    return pd.DataFrame(rows, columns=columns)


def build_samples(model: Model) -> dict[str, list[tuple[str, pd.DataFrame]]]:
    """Return a few (heading, list) pairs for each kind of list that the sales of `model` support."""
    baskets = model.baskets
    names = get_display_names(baskets.catalogue)
    best_sellers = baskets.items[np.argsort(-np.bincount(baskets.item), kind="stable")]
    stride = 1 + min(len(best_sellers) // _SAMPLE_CANDIDATE_COUNT, 4)  # samples a range of popularity
    items = best_sellers[: 5 * _SAMPLE_CANDIDATE_COUNT : stride]
    samples = {}
    with progress.suppress_output():
        for kind in ("together", "instead"):
            table = model.related(kind, items, _SAMPLE_LENGTH)
            groups = table.assign(name=table["related"].map(names)).groupby("item", sort=False)
            samples[kind] = [(names[item], rows) for item, rows in groups][:_SAMPLE_COUNT]
        if len(baskets.customers):
            by_frequency = baskets.customers[np.argsort(-np.diff(baskets.visits[0]), kind="stable")]
            customers = by_frequency[len(by_frequency) // 10 :]  # the top decile is atypical
            table = model.recommend_many(
                customers[:_SAMPLE_CANDIDATE_COUNT],
                _SAMPLE_LENGTH,
                again_only=True,
                within=7 if baskets.dated else None,
                explain=True,
            )
            groups = table.assign(name=table["item"].map(names)).groupby("customer", sort=False)
            samples["again"] = list(groups)[:_SAMPLE_COUNT]
            if baskets.dated:
                samples["audience"] = [(names[items[0]], model.audience(items[0], 5, within=7, explain=True))]
    return samples
