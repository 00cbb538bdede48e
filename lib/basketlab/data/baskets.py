"""The Baskets table: which customer bought which items, and when."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from basketlab import extensions
from basketlab.data.arrays import Array, compute_offsets
from basketlab.data.dates import SECONDS_PER_DAY
from basketlab.errors import require, require_choice

ANONYMOUS = -1
LEVELS = ("product", "category")
LINE_VALUES = {"units": "quantity", "revenue": "revenue", "cost": "cost"}  # attribute -> DataFrame column


@dataclass(frozen=True, eq=False, repr=False)
class Baskets:
    """Baskets in chronological order, in CSR layout: basket b holds lines `indptr[b]:indptr[b + 1]`.

    `item` and `customer` are indices of `items` and `customers`, which are string ids in sorted order
    (`extend` appends new ids). A basket has at least one line, and one line per item, in item order.
    """

    catalogue: pd.DataFrame  # indexed by item id; may have `name` and `category`
    profiles: pd.DataFrame  # indexed by customer id; may have `age` and `region`, as first seen
    customer: Array  # int32 per basket, or ANONYMOUS
    time: Array  # int64 per basket: local time in seconds since 1970, or a sequence number if not `dated`
    indptr: Array  # int64
    item: Array  # int32 per line
    units: Array  # float32 per line
    revenue: Array | None = None  # float32 per line, NaN where unknown
    cost: Array | None = None
    ids: pd.Index | None = None  # basket ids, if the data has them
    stores: pd.Index | None = None  # each basket's store and till, if the data has them
    dated: bool = True
    level: str = "product"
    sources: tuple[str, ...] = ()  # the names of the source files or data set
    notes: tuple[str, ...] = ()  # caveats on results, such as "simulated"
    unfiltered: Baskets | None = None  # all last baskets, from `split.last_basket`; `select` resets it

    PER_BASKET_FIELDS: ClassVar[tuple[str, ...]] = ("customer", "time", "ids", "stores")

    @classmethod
    def from_frame(cls, lines: pd.DataFrame, level: str = "product") -> Self:
        """Return the baskets of the tidy DataFrame `lines`, whose items are at `level`. Nothing is cleaned.

        `lines` needs columns `customer`, `time` (timestamps or ISO 8601) and `item`. `basket`, `quantity`,
        `revenue`, `cost`, `name`, `category`, `age` and `region` are optional. Without `basket`, a
        customer's lines of one day are one basket.
        """
        require_choice("level", level, LEVELS)
        keys = ["time", "customer", *lines.columns.intersection(["basket"])]
        is_tidy = {*keys, "item"} <= set(lines) and lines[[*keys, "item"]].notna().all(axis=None)
        require(is_tidy, "`lines` needs customer, time and item in every row. Use basketlab.read instead.")
        time = lines["time"]
        if not pd.api.types.is_datetime64_any_dtype(time):
            local_time = time.astype("str").str.replace(r"(?<=:\d\d)(Z|[+-][\d:]+)$", "", regex=True)
            time = pd.to_datetime(local_time, format="ISO8601", errors="coerce")
        require(time.notna().all(), "`lines` has a time that is not ISO 8601. Use basketlab.read instead.")
        item, catalogue = _encode_ids(lines, "item", ["name", "category"])
        customer, profiles = _encode_ids(lines, "customer", ["age", "region"])
        encoded = lines.assign(item=item, customer=customer, quantity=lines.get("quantity", 1))
        encoded["time"] = time.dt.tz_localize(None).to_numpy("datetime64[s]").astype(np.int64)
        if "basket" not in keys:
            day = encoded["time"].to_numpy() // SECONDS_PER_DAY
            encoded["time"] = encoded["time"].groupby([customer, day]).transform("min")
        is_positive = (encoded["quantity"] > 0).all()
        require(is_positive, "`lines` has a quantity that is not above 0. Use basketlab.read instead.")
        columns = {name: column for name, column in LINE_VALUES.items() if column in encoded}
        totals = encoded.groupby([*keys, "item"])[list(columns.values())].sum(min_count=1).reset_index()
        first_lines = totals.drop_duplicates(keys)
        return cls(
            catalogue,
            profiles,
            customer=first_lines["customer"].to_numpy(np.int32, copy=True),
            time=first_lines["time"].to_numpy(copy=True),
            indptr=np.append(first_lines.index, len(totals)),
            item=totals["item"].to_numpy(np.int32, copy=True),
            ids=pd.Index(first_lines["basket"].array, "str") if "basket" in keys else None,
            level=level,
            **{name: totals[column].to_numpy(np.float32, copy=True) for name, column in columns.items()},
        )

    def __len__(self) -> int:
        return len(self.customer)

    @property
    def items(self) -> pd.Index:
        """The item ids."""
        return self.catalogue.index

    @property
    def customers(self) -> pd.Index:
        """The customer ids."""
        return self.profiles.index

    @cached_property
    def day(self) -> Array:
        """Each basket's day since 1970, or its sequence number if not `dated`."""
        return self.time // SECONDS_PER_DAY if self.dated else self.time

    @cached_property
    def sizes(self) -> Array:
        """The number of distinct items in each basket."""
        return np.diff(self.indptr)

    @cached_property
    def is_unsold(self) -> Array:
        """A mask of the items that have no line, because returns or corrections removed all their sales."""
        return np.bincount(self.item, minlength=len(self.items)) == 0

    @property
    def line_basket(self) -> Array:
        """The basket index of each line."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    @cached_property
    def visits(self) -> tuple[Array, Array]:
        """(indptr, indices): customer c's baskets are `indices[indptr[c]:indptr[c + 1]]`, oldest first."""
        indices = np.argsort(self.customer, kind="stable")
        return np.searchsorted(self.customer[indices], np.arange(len(self.customers) + 1)), indices

    def get_shopper_indices(self) -> Array:
        """Return each basket's customer index; anonymous baskets get unique indices after the customers'."""
        shopper = self.customer.copy()
        is_anonymous = shopper == ANONYMOUS
        shopper[is_anonymous] = len(self.customers) + np.arange(is_anonymous.sum())
        return shopper

    def get_customer_ids(self) -> pd.Index:
        """Return each basket's customer id, or NaN if it is anonymous."""
        return self.customers.take(self.customer, allow_fill=True, fill_value=np.nan)

    def get_basket_ids(self) -> pd.Index:
        """Return each basket's id, or "customer@day" where it has none."""
        if self.ids is not None and not self.ids.hasnans:
            return self.ids
        dates = self.day.astype("datetime64[D]") if self.dated else self.time
        generated_ids = self.get_customer_ids().fillna("") + "@" + pd.Index(dates.astype(str), dtype="str")
        return generated_ids if self.ids is None else self.ids.where(self.ids.notna(), generated_ids)

    def select(
        self, baskets: Array | slice | None = None, lines: Array | None = None, keep_ids: bool = False
    ) -> Self:
        """Return only `baskets` (a mask, indices or a slice) and `lines` (a mask).

        Ids that no line uses are dropped and the others renumbered, unless `keep_ids`.
        """
        basket_mask = np.zeros(len(self), bool)
        basket_mask[slice(None) if baskets is None else baskets] = True
        line_mask: Any = slice(None) if basket_mask.all() else np.repeat(basket_mask, self.sizes)
        sizes = self.sizes
        if lines is not None:
            line_mask = np.repeat(basket_mask, sizes) & lines
            sizes = np.add.reduceat(line_mask, self.indptr[:-1], dtype=np.int64)
            basket_mask &= sizes > 0
        fields = self._take_fields(self.PER_BASKET_FIELDS, basket_mask) | self._take_lines(line_mask)
        if not keep_ids:
            fields["catalogue"], fields["item"] = _drop_unused_ids(self.catalogue, fields["item"])
            fields["profiles"], fields["customer"] = _drop_unused_ids(self.profiles, fields["customer"])
        return replace(self, indptr=compute_offsets(sizes[basket_mask]), unfiltered=None, **fields)

    def select_until(self, day: int) -> Baskets:
        """Return the baskets as they were known at the end of `day`."""
        return self.select(self.day <= day)

    def ignore_returns_after(self, day: Array | int) -> Baskets:
        """Return the baskets, ignoring returns after `day`. Only `basketlab.read` records returns."""
        return self

    def extend(self, new: Baskets) -> Baskets:
        """Return the baskets with `new` appended. Duplicate lines count once; id indices are preserved."""
        return extensions.extend_baskets(self, new)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per line, in a form that `basketlab.read` accepts."""
        columns = {"basket": self.get_basket_ids(), "customer": self.get_customer_ids()}
        columns |= {"time": self.time.astype("datetime64[s]")} if self.dated else {"order": self.time}
        columns |= {} if self.stores is None else {"store": self.stores}
        per_basket = pd.DataFrame(columns).join(self.profiles, on="customer")
        per_basket = per_basket.take(self.line_basket).reset_index(drop=True)
        per_item = self.catalogue.rename_axis("item").take(self.item).reset_index()
        per_line = pd.DataFrame(self._take_fields(tuple(LINE_VALUES), slice(None))).rename(
            columns=LINE_VALUES
        )
        return pd.concat([per_basket, per_item, per_line], axis="columns")

    def fingerprint(self) -> str:
        """Return a SHA-256 hash of all the data that a model can read."""
        digest = hashlib.sha256(str(self.dated).encode())
        for values in (self.customer, self.time, self.indptr, self.item, self.units, self.revenue, self.cost):
            digest.update(b"-" if values is None else np.ascontiguousarray(values).data)
        for table in (self.catalogue, self.profiles):
            digest.update(table.to_csv().encode())
        return digest.hexdigest()

    @property
    def summary(self) -> pd.Series:
        """The counts of baskets, customers, items and lines, and the date range."""
        summary: dict[str, object] = {"baskets": len(self), "customers": len(self.customers)}
        summary |= {"items": len(self.items), "lines": len(self.item)}
        if self.dated and len(self):
            summary["first day"], summary["last day"] = self.day[[0, -1]].astype("datetime64[D]").astype(str)
        return pd.Series(summary, name=f"{self.level} level")

    def __repr__(self) -> str:
        return f"Baskets({', '.join(f'{name}: {value}' for name, value in self.summary.items())})"

    def _repr_html_(self) -> str:
        return str(self.summary.to_frame().to_html())

    def _take_fields(self, names: tuple[str, ...], selection: Array | slice) -> dict[str, Any]:
        return {name: values[selection] for name in names if (values := getattr(self, name)) is not None}

    def _take_lines(self, selection: Array | slice) -> dict[str, Any]:
        return self._take_fields(("item", *LINE_VALUES), selection)


def require_baskets(name: str, value: object) -> None:
    """Raise InputError unless `value`, of the parameter `name`, is a Baskets object."""
    message = f"`{name}` is a {type(value).__name__}; expected Baskets. Pass it through basketlab.read first."
    require(isinstance(value, Baskets), message)


def _encode_ids(lines: pd.DataFrame, column: str, attributes: list[str]) -> tuple[Array, pd.DataFrame]:
    """Return each line's index among the sorted ids of `column`, and each id's first `attributes`."""
    indices, ids = pd.factorize(lines[column].astype("str"), sort=True)
    table = lines.filter(attributes).groupby(indices).first()
    return indices, table.astype("str").set_axis(ids.rename(column))


def _drop_unused_ids(table: pd.DataFrame, indices: Array) -> tuple[pd.DataFrame, Array]:
    is_used = np.zeros(len(table) + 1, bool)  # the last entry is for ANONYMOUS
    is_used[indices] = True
    if is_used[:-1].all():
        return table, indices
    new_indices = np.cumsum(is_used, dtype=np.int32) - 1
    new_indices[-1] = ANONYMOUS
    return table[is_used[:-1]], new_indices[indices]
