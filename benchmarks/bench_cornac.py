"""`tifu` against Cornac's TIFU-KNN, on the next baskets of 2,000 Ta-Feng customers.

The equivalence checks use settings that neutralise three differences. Cornac applies the basket decay over
the whole history, where the paper restarts it in each group. It counts a customer among their own neighbours.
And its `score` averages the neighbours' vectors to a scalar, so only the customer's history ranks the items.
"""

from collections.abc import Iterator

import numpy as np
from cornac.data import BasketDataset
from cornac.models import TIFUKNN

import basketlab as bl
from basketlab.data import statistics
from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.kernels.queries import CandidateFilter, Queries
from harness import Result, measure_call

CUSTOMER_COUNT = 2000
K = 300
ALPHA = 0.7


def measure_tifu() -> Iterator[Result]:
    sales = bl.split.select_returning_customers(bl.datasets.tafeng())
    train, test = bl.split.last_basket(statistics.sample_customers(sales, CUSTOMER_COUNT))
    indptr, basket_indices = train.visits
    baskets = np.split(train.item, train.indptr[1:-1])
    histories = [[baskets[b].tolist() for b in indices] for indices in np.split(basket_indices, indptr[1:-1])]
    dataset = _build_dataset(histories, len(train.items))

    def rank_with_cornac() -> Array:
        model = TIFUKNN().fit(dataset)
        return np.array([np.argsort(-model.score(c, history))[:10] for c, history in enumerate(histories)])

    def rank_with_basketlab() -> Array:
        return bl.model("tifu").fit(train).rank(_build_queries(train), 10).item

    # Compare the customer vectors with only the basket decay, then with only the group decay.
    for groups, basket_decay in ((1, 0.9), (7, 1)):
        expected = TIFUKNN(n_groups=groups, within_decay_rate=basket_decay).fit(dataset).user_vectors
        actual = _compute_scores(f"alpha=1,groups={groups},basket_decay={basket_decay}", train)
        np.testing.assert_allclose(_normalize_rows(actual), _normalize_rows(expected), atol=1e-6)
    agreement = _compute_score_agreement(dataset, train)
    assert agreement > 0.99, agreement

    measurement = measure_call(rank_with_basketlab)
    baseline = measure_call(rank_with_cornac, repeats=1, warm_up=False)
    all_test_baskets = test.unfiltered or test
    note = (
        f"equal vectors; with Cornac's neighbours, equal scores for {agreement:.1%} of customers."
        f" Recall@10 at the defaults {_compute_recall(measurement.output, train, all_test_baskets):.1f},"
        f" Cornac {_compute_recall(baseline.output, train, all_test_baskets):.1f}"
    )
    data = f"Ta-Feng, {CUSTOMER_COUNT:,} customers"
    yield Result("fit `tifu`, a list for each customer", data, measurement, {"Cornac": baseline}, note)


def _build_dataset(histories: list[list[list[int]]], item_count: int) -> BasketDataset:
    """Append a dummy basket to each of `histories`, because Cornac omits the last one from the vectors."""
    lines = [
        (customer, f"{customer}-{index}", item)
        for customer, history in enumerate(histories)
        for index, basket in enumerate([*history, [0]])
        for item in basket
    ]
    return BasketDataset.build(lines, "UBI", global_iid_map={item: item for item in range(item_count)})


def _compute_score_agreement(dataset: BasketDataset, train: Baskets) -> float:
    """Return the fraction of customers whose scores equal the paper's formula on Cornac's neighbours."""
    model = TIFUKNN(n_groups=1).fit(dataset)
    vectors = model.user_vectors
    distances, neighbours = model.tree.query(vectors, k=K + 2)
    is_untied = (distances[:, 1] > 0) & (distances[:, K + 1] - distances[:, K] > 1e-5)
    neighbour_means = np.array([vectors[row[1 : K + 1]].mean(axis=0) for row in neighbours])
    expected = ALPHA * vectors + (1 - ALPHA) * neighbour_means
    is_equal = np.isclose(_compute_scores("groups=1", train), expected, atol=1e-5).all(axis=1)
    return float(is_equal[is_untied].mean())


def _build_queries(train: Baskets) -> Queries:
    return Queries.from_customers(np.arange(len(train.customers), dtype=np.int32))


def _compute_scores(settings: str, train: Baskets) -> Array:
    model = bl.model(f"tifu:{settings}").fit(train)
    ranking = model.rank(_build_queries(train), len(train.items), CandidateFilter(include_discontinued=True))
    return np.take_along_axis(ranking.score, np.argsort(ranking.item, axis=1), axis=1)


def _normalize_rows(vectors: Array) -> Array:
    return vectors / vectors.sum(axis=1, keepdims=True)


def _compute_recall(top_items: Array, train: Baskets, test: Baskets) -> float:
    customer = train.customers.get_indexer(test.get_customer_ids())[test.line_basket]
    item = train.items.get_indexer(test.items)[test.item]
    is_hit = (top_items[customer] == item[:, None]).any(axis=1)
    return float(100 * np.mean(np.bincount(test.line_basket, is_hit) / test.sizes))


BENCHMARKS = (measure_tifu,)
