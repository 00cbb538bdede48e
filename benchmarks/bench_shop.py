"""The speed and accuracy of buy-again lists, association rules, substitutes and audiences, with baselines.

Accuracy is measured on the test part of the calendar split.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import partial

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from mlxtend.frequent_patterns import apriori, association_rules, fpgrowth
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import basketlab as bl
from basketlab.data import statistics
from basketlab.data.baskets import Baskets
from basketlab.kernels.queries import Queries
from basketlab.model_selection import backtests
from harness import Result, measure_call
from switches import find_switches

DATASET_LABELS = {"tafeng": "Ta-Feng products", "completejourney": "Complete Journey products (simulated)"}
ITEMSET_ALGORITHMS = {"apriori": partial(apriori, low_memory=True), "fpgrowth": fpgrowth}
MAX_SWITCH_COUNT = 10_000
LIST_LENGTH = 5


def measure_shop_lists() -> Iterator[Result]:
    yield compare_with_mlxtend(bl.datasets.tafeng("product"), ITEMSET_ALGORITHMS)
    for name, data in DATASET_LABELS.items():
        train, test = bl.split.calendar(bl.datasets.load(name, "product"))
        yield from _measure_related_items(train, test, data)
        yield from _measure_emails_and_audiences(train, test, data)
        yield from compare_with_implicit(train, test, data)


def compare_with_mlxtend(baskets: Baskets, algorithms: Iterable[str]) -> Result:
    """Mine pairs of the 200 best sellers in `baskets`; mlxtend's `algorithms` run out of memory on all."""
    best_sellers = baskets.items.get_indexer(statistics.get_best_sellers(baskets, 200))
    baskets = baskets.select(lines=np.isin(baskets.item, best_sellers))
    model = bl.model("pop").fit(baskets)
    one_hot = pd.DataFrame(model.purchases.by_basket().toarray() > 0, columns=baskets.items.tolist())

    def mine_rules(algorithm: str) -> pd.DataFrame:
        options = {"min_support": 2.5 / len(baskets), "use_colnames": True, "max_len": 2}
        return association_rules(ITEMSET_ALGORITHMS[algorithm](one_hot, **options), min_threshold=0)

    measurement = measure_call(partial(_find_related_uncached, model, "together"))
    actual = measurement.output.set_index(["item", "related"])[["baskets", "confidence", "lift"]]
    baselines = {}
    for algorithm in algorithms:
        baseline = measure_call(partial(mine_rules, algorithm), 1, warm_up=False)
        rules = baseline.output
        expected = rules.set_index([rules["antecedents"].map(min), rules["consequents"].map(min)])
        expected["baskets"] = expected["support"] * len(baskets)
        np.testing.assert_allclose(actual, expected.loc[actual.index, actual.columns])
        baselines[f"mlxtend's {algorithm}"] = baseline
    note = f"equal counts, confidence and lift for all {len(actual):,} pairs"
    return Result("association rules", "Ta-Feng's 200 best sellers", measurement, baselines, note)


def compare_with_implicit(train: Baskets, carts: Baskets, data: str) -> Iterator[Result]:
    """Recommend for `carts` from 500 cosine neighbours per item of `train`, and list related items."""
    model = bl.model("cos:neighbours=500").fit(train)
    implicit_model = CosineRecommender(K=500)
    implicit_model.fit(sparse.csr_matrix(model.purchases.shares, dtype=float), show_progress=False)
    cart_matrix = sparse.csr_matrix(model.cart_matrix(Queries.from_baskets(carts, train)), dtype=float)
    baseline = measure_call(lambda: implicit_model.recommend(np.arange(len(carts)), cart_matrix, 10), 1)
    measurement = measure_call(lambda: model.recommend_carts(carts, 10))
    top_items = measurement.output.drop_duplicates("basket")["item"].to_numpy()
    agreement = np.mean(top_items == train.items[baseline.output[0][:, 0]])
    note = f"the same top item for {agreement:.0%} of carts"
    yield Result(f"top 10 for {len(carts):,} carts", data, measurement, {"implicit": baseline}, note)

    def find_similar_items() -> object:
        knn = CosineRecommender(K=11)
        knn.fit(sparse.csr_matrix(model.purchases.by_basket(), dtype=float), show_progress=False)
        return knn.similar_items(np.arange(len(train.items)), 11)

    measurement = measure_call(partial(_find_related_uncached, model, "together"))
    baseline = measure_call(find_similar_items, 1)
    note = "implicit's `similar_items` has no counts or significance test"
    yield Result("10 related items for every product", data, measurement, {"implicit": baseline}, note)


def _find_related_uncached(model: bl.Model, kind: str) -> pd.DataFrame:
    model_copy = copy(model)
    model_copy.set_training_data(model.baskets)  # clears the cached counts
    return model_copy.related(kind)


def _measure_related_items(train: Baskets, test: Baskets, data: str) -> Iterator[Result]:
    model = bl.model("pop").fit(train)
    association = measure_call(partial(_find_related_uncached, model, "together"), 1)
    frequent_items = train.items[np.bincount(train.item) >= 10]
    note = (
        f"{frequent_items.isin(association.output['item']).mean():.0%} of products with ten receipts have a"
        f" list; one product is on {association.output['related'].value_counts().max()} pages at most"
    )
    yield Result("bought together, all products", data, association, note=note)
    substitutes = measure_call(partial(_find_related_uncached, model, "instead"), 1)
    note = _describe_hit_rates(substitutes.output, train, test)
    yield Result("substitutes, all products", data, substitutes, note=note)


def _describe_hit_rates(substitutes: pd.DataFrame, train: Baskets, test: Baskets) -> str:
    """Describe the hit rates of `substitutes` and of each same-category baseline on product switches."""
    switches = find_switches(train, test)
    switches = switches.sample(min(len(switches), MAX_SWITCH_COUNT), random_state=0)
    category = train.catalogue["category"].to_numpy()
    items_by_category = pd.Series(range(len(category))).groupby(category).indices
    interactions = sparse.csr_matrix(bl.model("pop").fit(train).purchases.log_units, dtype=np.float32)
    als = AlternatingLeastSquares(64, random_state=0)
    als.fit(interactions, show_progress=False)
    knn = CosineRecommender(K=1000)
    knn.fit(interactions.astype(float), show_progress=False)
    sales_counts = np.bincount(train.item)
    baselines = {
        "the category's best sellers": lambda _, candidates: candidates[
            np.argsort(-sales_counts[candidates], kind="stable")
        ],
        "implicit's ALS": lambda item, candidates: als.similar_items(item, LIST_LENGTH, items=candidates)[0],
        "implicit's cosine": lambda item, candidates: candidates[
            np.argsort(-knn.similarity[item, candidates].toarray()[0], kind="stable")
        ],
    }
    if "name" in train.catalogue:
        tfidf = TfidfVectorizer().fit_transform(train.catalogue["name"].fillna(""))
        baselines["name similarity"] = lambda item, candidates: candidates[
            np.lexsort(
                (-sales_counts[candidates], -(tfidf[candidates] @ tfidf[item].T).toarray()[:, 0].round(6))
            )
        ]
    top_pairs = substitutes.loc[substitutes["rank"] <= LIST_LENGTH, ["item", "related"]]
    top_pairs = top_pairs.apply(train.items.get_indexer)
    pairs_by_method = {"basketlab": set(top_pairs.itertuples(index=False, name=None))}
    for name, rank_candidates in baselines.items():
        pairs_by_method[name] = {
            (item, related)
            for item in switches["item"].unique()
            for related in rank_candidates(item, np.setdiff1d(items_by_category[category[item]], item))[
                :LIST_LENGTH
            ]
        }
    true_pairs = list(zip(switches["item"], switches["substitute"], strict=True))
    hits = pd.DataFrame(
        {name: [100.0 * (pair in pairs) for pair in true_pairs] for name, pairs in pairs_by_method.items()}
    )
    lead = hits["basketlab"] - hits[hits.drop(columns="basketlab").mean().idxmax()]
    # The standard error is clustered by source product.
    cluster_sums = (lead - lead.mean()).groupby(switches["item"].to_numpy()).sum()
    standard_error = np.sqrt((cluster_sums**2).sum()) / len(lead)
    hit_rates = ", ".join(f"{name} {rate:.1f}" for name, rate in hits.mean().items())
    interval = f"lead {lead.mean():.1f} ± {1.96 * standard_error:.1f}"
    return f"% of observed switches in the top {LIST_LENGTH}: {hit_rates}; {interval}"


def _measure_emails_and_audiences(train: Baskets, test: Baskets, data: str) -> Iterator[Result]:
    models = {spec: bl.model(spec).fit(train) for spec in ("ranker", "history", "tifu")}
    ranker = models["ranker"]
    emails = measure_call(partial(ranker.recommend_many, "all", again_only=True, within=7, explain=True), 1)
    precision = backtests.compute_email_precision(models, test, n=LIST_LENGTH)
    note = f"precision@{LIST_LENGTH} in the next 7 days {precision.loc['ranker', 'precision']:.2f}%"
    for spec, row in precision.drop("ranker").iterrows():
        note += f"; `{spec}` {row['precision']:.2f}, lead {row['low']:.2f} to {row['high']:.2f}"
    yield Result("buy again with reasons, all customers", data, emails, note=note)

    items = train.items[np.argsort(-np.bincount(train.item), kind="stable")[:200:10]]
    for spec, task in (("ranker", "audience"), ("history", "audience, from purchase rates")):
        curves = backtests.compute_gain_curves(models[spec], test, items).loc[[1, 5, 10, 20]]
        gains, baseline_gains = (", ".join(f"{gain:.0f}" for gain in curves[column]) for column in curves)
        note = f"% of buyers among 1, 5, 10 and 20% of customers: {gains}; past buyers: {baseline_gains}"
        yield Result(task, data, measure_call(partial(models[spec].audience, items[0]), 1), note=note)


BENCHMARKS = (measure_shop_lists,)
