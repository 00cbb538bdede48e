"""A seeded generator of sales, for examples, tests and benchmarks. It is no evidence about real shoppers.

Item popularity and visit rates are skewed. Each customer repurchases staples periodically, and draws further
items from the distribution of their age group or of the week. An item may add its complement to the basket.
"""

import os
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow.parquet import ParquetWriter

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.data.dates import SECONDS_PER_DAY
from basketlab.errors import require
from basketlab.files import write_atomically

# Categories are paired; an item's complement has the same index in the other category of the pair.
CATEGORY_ITEMS = {
    "Cereals": "Corn flakes,Porridge oats,Granola,Muesli,Bran flakes,Rice puffs",
    "Milk and yoghurt": "Whole milk,Oat drink,Greek yoghurt,Natural yoghurt,Skimmed milk,Soya drink",
    "Bakery": "White loaf,Wholemeal loaf,Bagels,Croissants,Crumpets,Rye bread",
    "Spreads": "Butter,Peanut butter,Cream cheese,Strawberry jam,Honey,Liver pâté",
    "Pasta and rice": "Spaghetti,Penne,Basmati rice,Egg noodles,Lasagne sheets,Risotto rice",
    "Sauces": "Tomato sauce,Green pesto,Curry paste,Soy sauce,White sauce,Vegetable stock",
    "Meat": "Chicken breasts,Beef mince,Bacon,Pork sausages,Lamb chops,Stewing beef",
    "Vegetables": "Peppers,Onions,Mushrooms,Potatoes,Green beans,Carrots",
    "Fruit": "Bananas,Apples,Strawberries,Peaches,Blueberries,Pears",
    "Desserts": "Custard,Crumble mix,Whipping cream,Vanilla ice cream,Pancakes,Chocolate pudding",
    "Salad": "Tomatoes,Cucumber,Lettuce,Rocket,Beetroot,Celery",
    "Cheese": "Mozzarella,Feta,Cheddar,Parmesan,Goat's cheese,Blue cheese",
    "Hot drinks": "Ground coffee,Black tea,Green tea,Cocoa,Instant coffee,Mint tea",
    "Biscuits": "Almond biscuits,Digestives,Rice crackers,Wafers,Shortbread,Ginger biscuits",
    "Cold drinks": "Cola,Lager,Red wine,Lemonade,Sparkling water,Cider",
    "Snacks": "Popcorn,Salted peanuts,Olives,Crisps,Pretzels,Tortilla chips",
    "Fish": "Salmon fillets,Cod fillets,Prawns,Fish fingers,Tuna steaks,Mussels",
    "Frozen": "Spinach,Oven chips,Stir-fry mix,Garden peas,Sweetcorn,Garlic bread",
    "Baking": "Plain flour,Caster sugar,Bread flour,Cooking chocolate,Ground almonds,Raisins",
    "Pantry": "Eggs,Baking powder,Dried yeast,Golden syrup,Vanilla extract,Cinnamon",
    "Tins": "Chickpeas,Kidney beans,Chopped tomatoes,Coconut milk,Lentils,Sardines",
    "Seasoning": "Tahini,Chilli powder,Oregano,Lemongrass,Cumin,Olive oil",
    "Cleaning": "Washing-up liquid,Laundry powder,Surface spray,Toilet cleaner,Dishwasher tablets,Bleach",
    "Household": "Sponges,Fabric softener,Kitchen roll,Toilet roll,Rinse aid,Rubber gloves",
}
ITEM_NAMES = [name for names in CATEGORY_ITEMS.values() for name in names.split(",")]
ITEMS_PER_CATEGORY = 6
AGE_GROUPS = ["18-24", "25-34", "35-44", "45-54", "55-64", "65+"]
REGIONS = ["Centre", "East", "North", "South", "West"]
FIRST_DAY = np.datetime64("2024-01-01", "s")  # a Monday
STAPLES_PER_CUSTOMER = 6
TAFENG_ROW_COUNT = 817_741
CUSTOMERS_PER_BATCH = 50_000
SYNTHETIC_NOTE = "This shop is synthetic: its sales come from a seeded generator."


def shop(customers: int = 300, items: int = 144, days: int = 120, seed: int = 0) -> Baskets:
    """Return `sales(customers, items, days, seed)` as Baskets. Items without a sale are omitted."""
    lines = sales(customers, items, days, seed).to_pandas()
    lines["basket"] = lines["basket"].astype("str")
    lines["revenue"] = lines["quantity"] * lines["unit_price"]
    lines["cost"] = lines["quantity"] * lines["unit_cost"]
    return replace(Baskets.from_frame(lines), notes=(SYNTHETIC_NOTE,))


def sales(
    customers: int = 300, items: int = 144, days: int = 120, seed: int = 0, gap: float = 14
) -> pa.Table:
    """Return a chronological export of `days` days for `customers` customers and `items` items.

    `seed` is the random seed. `gap` is the approximate mean interval between a customer's visits, in days.
    """
    require(min(customers, items, days) >= 1, "`customers`, `items` and `days` must each be at least 1.")
    return _SalesGenerator(items, days, seed).generate_sales(0, customers, mean_visits=days / gap)


def write_parquet(path: str | os.PathLike[str], times: float, seed: int = 0) -> None:
    """Write `times` as many rows as Ta-Feng has to `path`, drawn by `seed` in batches of customers.

    `times`=10 gives about 300,000 customers and 50,000 items; 100 gives about 2 million and 100,000.
    """
    remaining_rows = round(times * TAFENG_ROW_COUNT)
    customer_count = 300_000 * (times / 10) ** np.log10(2_000_000 / 300_000)
    generator = _SalesGenerator(round(50_000 * (times / 10) ** np.log10(2)), 120, seed)
    mean_visits = 4.0
    for _ in range(3):  # fixed-point iteration towards the required rows per customer
        sample = generator.generate_sales(0, 10_000, mean_visits)
        mean_visits *= (remaining_rows / customer_count) / (len(sample) / 10_000)
    with (
        write_atomically(path) as temporary_path,
        ParquetWriter(temporary_path, sample.schema, compression="zstd") as writer,
    ):
        customer_offset = 0
        while remaining_rows:
            batch = generator.generate_sales(customer_offset, CUSTOMERS_PER_BATCH, mean_visits)
            if len(batch) > remaining_rows:
                batch = batch.sort_by("basket")[:remaining_rows]
            writer.write_table(batch)
            customer_offset += CUSTOMERS_PER_BATCH
            remaining_rows -= len(batch)


class _SalesGenerator:
    def __init__(self, item_count: int, day_count: int, seed: int) -> None:
        self.day_count = day_count
        self.rng = rng = np.random.default_rng(seed)
        item = np.arange(item_count)
        week_count = -(-day_count // 7)
        group, index_in_group = np.divmod(item, ITEMS_PER_CATEGORY)
        self.category = group % len(CATEGORY_ITEMS) + len(CATEGORY_ITEMS) * (item // len(ITEM_NAMES) // 8)
        category_count = self.category.max() + 1
        self.item_ids = _format_ids("P", item + 1)
        self.item_names = _generate_names(ITEM_NAMES, item_count)
        self.category_names = _generate_names(list(CATEGORY_ITEMS), category_count)
        self.complement = np.minimum((group ^ 1) * ITEMS_PER_CATEGORY + index_in_group, item_count - 1)
        self.price = np.round(rng.lognormal(0.7, 0.5, item_count), 1) + 0.09
        self.cost = np.round(self.price * rng.uniform(0.55, 0.78, item_count), 2)
        popularity = 1 / (rng.permutation(item_count) + 5.0)
        self.is_promoted = rng.random((week_count, item_count)) < 0.03
        trend = np.exp(np.cumsum(rng.normal(0, 0.15, (week_count, item_count)), axis=0))
        self.cdf_by_week = _stack_cdfs(popularity * trend * np.where(self.is_promoted, 6, 1))
        category_affinity = rng.lognormal(0, 0.8, (len(AGE_GROUPS), category_count))
        self.cdf_by_age = _stack_cdfs(popularity * category_affinity[:, self.category])

    def generate_sales(self, customer_offset: int, customer_count: int, mean_visits: float) -> pa.Table:
        """Return the sales of `customer_count` customers after `customer_offset`, with `mean_visits` each."""
        item_count = len(self.price)
        age = self.rng.integers(len(AGE_GROUPS), size=customer_count)
        region = self.rng.integers(len(REGIONS), size=customer_count)
        customer, day = self._sample_visits(customer_count, mean_visits)
        basket, item = self._sample_lines(customer, day, age)
        time = day * SECONDS_PER_DAY + self.rng.integers(8 * 60, 21 * 60, len(day)) * 60
        time_order = np.argsort(time, kind="stable")
        time_rank, item = np.divmod(np.unique(np.argsort(time_order)[basket] * item_count + item), item_count)
        basket = time_order[time_rank]
        buyer = customer[basket]
        customer_ids = _format_ids("C", customer_offset + np.arange(customer_count) + 1)
        price = np.round(self.price[item] * np.where(self.is_promoted[day[basket] // 7, item], 0.8, 1), 2)
        return pa.table(
            {
                "basket": customer_offset * self.day_count + 100_001 + time_rank,
                "time": FIRST_DAY + time[basket],
                "customer": _build_dictionary_array(buyer, customer_ids),
                "item": _build_dictionary_array(item, self.item_ids),
                "name": _build_dictionary_array(item, self.item_names),
                "category": _build_dictionary_array(self.category[item], self.category_names),
                "quantity": self.rng.geometric(0.75, len(item)),
                "unit_price": price,
                "unit_cost": self.cost[item],
                "age": _build_dictionary_array(age[buyer], pa.array(AGE_GROUPS)),
                "region": _build_dictionary_array(region[buyer], pa.array(REGIONS)),
            }
        )

    def _sample_visits(self, customer_count: int, mean_visits: float) -> tuple[Array, Array]:
        """Return each visit's customer and day, sorted by both. Saturday has the highest weight."""
        relative_rate = self.rng.gamma(1.2, 1 / 1.2, customer_count)
        visit_counts = 1 + self.rng.poisson(max(mean_visits - 1, 0) * relative_rate)
        customer = np.repeat(np.arange(customer_count), visit_counts)
        day_weights = np.resize([1, 1, 1, 1, 1.3, 1.8, 1.4], self.day_count)
        day = self.rng.choice(self.day_count, len(customer), p=day_weights / day_weights.sum())
        return np.divmod(np.unique(customer * self.day_count + day), self.day_count)

    def _sample_lines(self, customer: Array, day: Array, age: Array) -> tuple[Array, Array]:
        """Return each line's visit index and item, including duplicates."""
        rng = self.rng
        staples = self._sample_items(self.cdf_by_age, np.repeat(age, STAPLES_PER_CUSTOMER))
        staples = staples.reshape(-1, STAPLES_PER_CUSTOMER)
        interval = rng.choice([7, 14, 21, 28, 42], staples.shape)[customer]
        phase = rng.integers(84, size=staples.shape)[customer]
        previous_day = np.where(np.diff(customer, prepend=-1), day - 14, np.roll(day, 1))
        is_due = (day[:, None] + phase) // interval > (previous_day[:, None] + phase) // interval
        staple_visit, staple_index = np.nonzero(is_due & (rng.random(is_due.shape) < 0.6))
        extra_visit = np.repeat(np.arange(len(day)), rng.geometric(0.25, len(day)))
        age_item = self._sample_items(self.cdf_by_age, age[customer[extra_visit]])
        week_item = self._sample_items(self.cdf_by_week, day[extra_visit] // 7)
        extra_item = np.where(rng.random(len(extra_visit)) < 0.5, age_item, week_item)
        line_visit = np.r_[staple_visit, extra_visit]
        item = np.r_[staples[customer[staple_visit], staple_index], extra_item]
        has_complement = rng.random(len(item)) < 0.25
        return np.r_[line_visit, line_visit[has_complement]], np.r_[
            item, self.complement[item[has_complement]]
        ]

    def _sample_items(self, cdfs: Array, rows: Array) -> Array:
        return np.searchsorted(cdfs, rows + self.rng.random(len(rows))) % len(self.price)


def _stack_cdfs(weights: Array) -> Array:
    """Return the CDFs of the rows of `weights`. Row r's spans r to r + 1, so one search samples many rows."""
    return np.cumsum(weights / weights.sum(axis=1, keepdims=True))


def _generate_names(names: list[str], count: int) -> pa.Array:
    """Return `count` distinct names by cycling through `names`, with a suffix from the second cycle on."""
    indices = (divmod(number, len(names)) for number in range(count))
    return pa.array(
        [f"{names[index]} no. {cycle + 1}" if cycle else names[index] for cycle, index in indices]
    )


def _format_ids(prefix: str, numbers: Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 3, "0"), "")


def _build_dictionary_array(indices: Array, values: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(indices.astype(np.int32), values)
