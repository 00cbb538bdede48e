"""Small data for the notebooks' NumPy formulas, and checks of those formulas against the library."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.data import split, statistics
from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.errors import InputError, require
from basketlab.evaluation.evaluator import evaluate
from basketlab.evaluation.holdout import build_holdout_table
from basketlab.evaluation.metrics import HIT_RATES
from basketlab.kernels.queries import CandidateFilter, Queries
from basketlab.models.base import Model
from basketlab.models.item_cf import MAX_DENSE_ITEMS
from basketlab.models.registry import create_model

Formula = Callable[[int, Array], Array]  # (customer index, cart item indices) -> a score for every item

_SYNTHETIC_SALES = "../data/sample_sales.csv"  # relative to notebooks/, the kernel's working directory
_LIST_LENGTH = 10
_TOLERANCE = 1e-5  # the relative tolerance; the library's matrices are float32


def make_toy_baskets() -> Baskets:
    """Return three customers' baskets of four items, one unit each, for worked examples."""
    items_by_customer = {"A": "bread butter", "B": "bread jam", "C": "bread butter jam tea"}
    rows = [
        (customer, item, "2024-01-01")
        for customer, items in items_by_customer.items()
        for item in items.split()
    ]
    return Baskets.from_frame(pd.DataFrame(rows, columns=["customer", "item", "time"]))


def build_units_matrix(baskets: Baskets) -> Array:
    """Return the thesis's F for `baskets`: units bought, as a dense customer-by-item array."""
    units = np.zeros((len(baskets.customers), len(baskets.items)))
    np.add.at(units, (baskets.customer[baskets.line_basket], baskets.item), baskets.units)
    return units


def score_items(model: Model, customer: str | None = None, cart: Iterable[str] = ()) -> pd.Series:
    """Return the scores of `model` for one `customer` and `cart`, by item id, in descending order."""
    items, customers = model.baskets.items, model.baskets.customers
    query = Queries.from_cart(customers.get_indexer([customer])[0], items.get_indexer(list(cart)))
    (item,), (score,) = model.rank(query, len(items))
    return pd.Series(score[item >= 0], items[item[item >= 0]])


def rank_carts(model: Model, carts: Baskets, n: int = _LIST_LENGTH) -> pd.DataFrame:
    """Return the top `n` of `model` for each of `carts`, as rows of basket, customer, item and score."""
    item, score = model.rank(Queries.from_baskets(carts, model.baskets), n)
    cart = np.nonzero(item >= 0)[0]
    ids = pd.DataFrame({"basket": carts.get_basket_ids()[cart], "customer": carts.get_customer_ids()[cart]})
    return ids.assign(item=model.baskets.items[item[item >= 0]], score=score[item >= 0])


class Case(NamedTuple):
    """One test basket, in the training data's customer and item indices."""

    customer: int
    basket: Array
    random_targets: Array  # the items that bHR(rnd) hides


class Sample:
    """The last-basket split of some `customers` (drawn with `seed`) and the top `items` of `baskets`.

    The sample fits in dense arrays. `train` and `test` are Baskets, and `cases` has the test baskets.
    """

    def __init__(self, baskets: Baskets, customers: int, items: int, seed: int = 0) -> None:
        require(customers > 0, "The sample needs at least one customer.")
        # Above MAX_DENSE_ITEMS the library prunes its similarity matrices, and the formulas do not.
        require(0 < items <= MAX_DENSE_ITEMS, f"The sample can have from 1 to {MAX_DENSE_ITEMS:,} items.")
        try:
            sampled = statistics.sample_customers(split.select_returning_customers(baskets), customers, seed)
            is_top_item = sampled.items.isin(statistics.get_best_sellers(sampled, items))
            self.train, self.test = split.last_basket(sampled.select(lines=is_top_item[sampled.item]))
        except InputError:
            print("This sample allows no last-basket split, so the formulas run on synthetic sales instead.")
            self.train, self.test = split.last_basket(Baskets.from_frame(pd.read_csv(_SYNTHETIC_SALES)))
        self.seed = seed
        queries = Queries.from_baskets(self.test, self.train)
        is_hidden = build_holdout_table(self.train, self.test, seed)["hidden_rnd"].to_numpy()
        carts = np.split(queries.item, queries.indptr[1:-1])
        masks = np.split(is_hidden, queries.indptr[1:-1])
        rows = zip(queries.customer, carts, masks, strict=True)
        self.cases = [Case(customer, cart, cart[mask]) for customer, cart, mask in rows]
        print(f"The sample has {len(self.train.items):,} items and {len(self.cases):,} test baskets.")

    def check_formulas(self, formulas: Mapping[str, Formula]) -> pd.DataFrame:
        """Return the hit rates of `formulas` and of the models with their SPECs, and how many lists agree."""
        rows = {}
        for spec, formula in formulas.items():
            model = create_model(spec).fit(self.train)
            rates = {"formula": self.evaluate_formula(formula), "library": self._compute_hit_rates(model)}
            rows[spec] = {(name, source): rates[source][name] for name in HIT_RATES for source in rates}
            rows[spec]["same list (%)", ""] = 100 * self._compute_agreement(formula, model)
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
        _print_agreement(table["same list (%)"] >= 99)  # rounding can swap two equidistant neighbours
        return table

    def check_metrics(self, metrics: Mapping[str, Callable[..., float]], formula: Formula) -> pd.DataFrame:
        """Return each of `metrics`, called with `formula` and the cases, in percent, beside the library's."""
        actual = pd.Series({name: 100 * metric(formula, self.cases) for name, metric in metrics.items()})
        table = pd.DataFrame({"formula": actual, "library": self.evaluate_formula(formula)[actual.index]})
        _print_agreement((table["formula"] - table["library"]).abs() < _TOLERANCE)
        return table.rename_axis("metric")

    def evaluate_formula(self, formula: Formula) -> pd.Series:
        """Return the thesis's four hit rates of `formula`."""
        model = _FormulaModel().fit(self.train)
        model.formula = formula
        return self._compute_hit_rates(model)

    def _compute_hit_rates(self, model: Model) -> pd.Series:
        with progress.suppress_output():
            return evaluate(model, self.test, seed=self.seed)[list(HIT_RATES)].iloc[0]

    def _compute_agreement(self, formula: Formula, model: Model) -> float:
        """Return the fraction of lists that match `formula` by score, so tied items may swap ranks."""
        queries = Queries.from_baskets(self.test, self.train)
        lists = model.rank(queries, _LIST_LENGTH, CandidateFilter(include_discontinued=True)).item
        is_match = []
        for case, items in zip(self.cases, lists, strict=True):
            scores = formula(case.customer, case.basket)
            expected = np.sort(np.delete(scores, case.basket))[::-1][:_LIST_LENGTH]
            tolerance = _TOLERANCE * np.ptp(scores)
            is_match.append(np.allclose(scores[items[: len(expected)]], expected, rtol=0, atol=tolerance))
        return float(np.mean(is_match))


class _FormulaModel(Model):
    formula: Formula

    def score(self, queries: Queries) -> Array:
        carts = np.split(queries.item, queries.indptr[1:-1])
        return np.array([self.formula(*query) for query in zip(queries.customer, carts, strict=True)])


def _print_agreement(is_match: pd.Series) -> None:
    if is_match.all():
        print("The library agrees with every formula.")
    else:
        print(f"The library differs from the formula for {' and '.join(is_match.index[~is_match])}.")
