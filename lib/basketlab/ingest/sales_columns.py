"""Finding the columns of a sales table: by header, then by values. An uncertain column is a question."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import pandas as pd

from basketlab.errors import InputError, format_list, format_option, require_choice
from basketlab.ingest import columns, layouts
from basketlab.ingest.baskets import IngestedBaskets
from basketlab.ingest.columns import SALES_ROLES, ColumnIndices, RequiredRoles, match_columns, require_roles
from basketlab.ingest.conventions import match_header, normalize_word
from basketlab.ingest.options import ReadOptions
from basketlab.ingest.raw_table import RawTable
from basketlab.ingest.statuses import guess_status_role, is_status_role
from basketlab.ingest.times import DATE_PATTERN

# Whether the column with this index has a role: certainly (True), possibly (False) or not (None).
type RoleTest = Callable[[RawTable, ColumnIndices, int], bool | None]


class SalesColumnFinder:
    """Finds the columns for `read_table`. The headers of the earlier sales `like` take precedence."""

    def __init__(self, options: ReadOptions, required: RequiredRoles, like: IngestedBaskets | None) -> None:
        self.options, self.required, self.like = options, required, like
        earlier = {} if like is None else {role: text.split(" + ")[0] for role, text in like.columns.items()}
        self.earlier_headers = {role: header for role, header in earlier.items() if role in SALES_ROLES}
        self.roles = dict(SALES_ROLES)
        for headers in (self.earlier_headers, {} if like is None else like.options.columns):
            role_by_header = {header: role for role, header in reversed(headers.items()) if header}
            for header, role in role_by_header.items():
                self.roles[role] = self.roles[role].prefer_header(header)

    def __call__(self, table: RawTable) -> tuple[RawTable, ColumnIndices]:
        """Return `table` with one row per item, and its columns."""
        require_roles(table, [], [], self.options)
        table, options = self._convert_layout(table)
        indices = self._match_headers(table, options)
        headers = {role: table.header[index] for role, index in indices.items()}
        fixed = {*self.options.columns, *(role for role, _ in headers.items() & self.earlier_headers.items())}
        if "order" not in fixed and (self.like is None or self.like.dated):
            indices |= self._match_values(table, indices, "time", _test_time)
        if self.options.day_zero and self.like is None:
            indices |= self._match_values(table, indices, "time", _test_day_number)
            require_roles(table, indices, ["time"], self.options, " It is needed for `day_zero`.")
        require_roles(table, indices, self.required, self.options, self._build_advice(table, indices))
        if "quantity" in indices and "quantity" not in fixed:
            self._require_whole_amounts(table, indices["quantity"])
        for role in ("store", "till"):
            if role not in {*fixed, *indices}:
                indices |= _find_store_column(table, indices, role)
        indices |= self._find_status_columns(table, indices)
        indices |= self._match_values(table, indices, "is_return", _test_return_reason)
        indices |= self._match_values(table, indices, "quantity", _test_quantity)
        if "unit_price" not in indices and not any(map(is_status_role, indices)):
            indices |= self._match_values(table, indices, "revenue", _test_signed_amount)
        if "refunded" in indices.keys() - fixed:
            self._require_no_returned_count(table, indices)
        return table, _drop_redundant_roles(indices, fixed)

    def _build_advice(self, table: RawTable, indices: ColumnIndices) -> str:
        """Return the advice for the error about missing columns."""
        if not indices:
            option = format_option("layout", "lines")
            return f" If it has no header, name columns by position, or give {option} for a basket per line."
        if indices.keys() >= {"item", "time"} and (clock := _find_time_of_day(table, indices)) is not None:
            option = self.options.format_columns(basket=table.header[clock])
            return f" Give {option} if the rows with equal times are one receipt."
        return ""

    def _match_headers(self, table: RawTable, options: ReadOptions) -> ColumnIndices:
        indices = match_columns(table, self.roles, options, _find_line_number_columns(table))
        return {role: i for role, i in indices.items() if not self._was_omitted(role, table.header[i])}

    def _was_omitted(self, role: str, header: str) -> bool:
        """Return whether `columns` omitted `role` from the earlier sales, which had the column `header`."""
        if self.like is None or role in self.options.columns:
            return False
        return self.like.options.columns.get(role) == "" and header in self.like.unused_columns

    def _convert_layout(self, table: RawTable) -> tuple[RawTable, ReadOptions]:
        """Return `table` with one row per item, and the options whose `columns` refer to the result."""
        explicit = self.options.columns
        positions = list(filter(None, explicit.values())) or list(self.earlier_headers.values())
        if positions and all(map(str.isdigit, positions)) and _lacks_header(table):
            table = replace(table, header_index=-1)
            earlier = {role: text for role, text in self.earlier_headers.items() if text.isdigit()}
            explicit = earlier | explicit
        # A header that the table lacks may be a key of its nested records.
        named = {role: text for role, text in explicit.items() if text}
        nested = {role: text for role, text in named.items() if not columns.find_column(table, text)}
        outer = replace(self.options, columns=explicit | dict.fromkeys(nested, ""))
        indices = {} if self.options.layout == "lines" else self._match_headers(table, outer)
        layout = self.options.layout or self._detect_layout(table, indices, bool(nested))
        require_choice("`layout`", layout, layouts.LAYOUTS)
        if layout == "rows":
            return table, replace(self.options, columns=explicit)
        if layout == "lists":
            indices |= self._match_values(table, indices, "time", _test_time)
            indices |= self._find_status_columns(table, indices)
            if not {*indices, *explicit} & {"basket", "order"} and "id" in table.header:
                indices["basket"] = table.header.index("id")
        basket_roles = [role for role in indices if is_status_role(role) or self.roles[role].per_basket]
        clock = columns.find_clock_for_date(table, indices.get("time"))
        fields = {*(indices[role] for role in basket_roles), clock}
        converted = layouts.convert_layout(table, layout, indices, [i for i in fields if i is not None])
        headers = {role: table.header[indices[role]] for role in basket_roles if role in self.roles}
        omitted = {role: "" for role in explicit if role not in named}
        return converted, replace(self.options, columns=headers | nested | omitted)

    def _detect_layout(self, table: RawTable, indices: ColumnIndices, has_nested_columns: bool) -> str:
        """Return the layout of `table`. A few new rows may not show it, so the earlier one comes first."""
        layout = layouts.detect_layout(table, indices)
        if has_nested_columns:
            return "lists" if layout == "lists" else "rows"
        if self.like is None:
            return layout
        item_header = table.header[indices["item"]] if "item" in indices else None
        if self.like.layout == "rows":
            return "rows" if layout == "lists" and item_header == self.earlier_headers.get("item") else layout
        has_lists = self.like.layout == "lists" and layouts.has_list_separators(table, indices)
        is_unclear = layout == "rows" and (has_lists or columns.find_missing_roles(indices, self.required))
        return self.like.layout if is_unclear else layout

    def _match_values(
        self, table: RawTable, indices: ColumnIndices, role: str, test: RoleTest
    ) -> ColumnIndices:
        """Return the unassigned column that certainly has `role`. Possible ones raise InputError."""
        if role in indices or role in self.options.columns:
            return {}
        # A few new rows cannot show that a column which was unused so far may be the time or the quantity.
        unused = () if self.like is None or role == "is_return" else self.like.unused_columns
        results = {}
        for index in _list_unassigned(table, indices):
            if table.get_sample_values(index) and not self._was_omitted(role, table.header[index]):
                result = test(table, indices, index)
                if result or (result is not None and table.header[index] not in unused):
                    results[index] = result
        certain = [index for index, result in results.items() if result]
        if len(certain) > 1 and role == "time":
            certain = [index for index in certain if match_header("sale_time", table.header[index])]
        if results and len(certain) != 1:
            headers = [table.header[index] for index in certain or results]
            subject = "mark of a returned line" if role == "is_return" else role
            chosen, omitted = (self.options.format_columns(**{role: text}) for text in (headers[0], ""))
            remedy = f"Give {chosen} if so, or {omitted} if there is none."
            raise InputError(f"{table.name}: the {subject} may be in {format_list(headers)}. {remedy}")
        return {role: certain[0]} if certain else {}

    def _find_status_columns(self, table: RawTable, indices: ColumnIndices) -> ColumnIndices:
        """Return the unassigned columns that may be statuses, as "status 2" and so on."""
        statuses: ColumnIndices = {}
        for index in _list_unassigned(table, indices):
            role = guess_status_role(table.header[index], set(table.get_sample_values(index)))
            if role and role not in self.options.columns and not self._was_omitted(role, table.header[index]):
                count = sum(name.partition(" ")[0] == role for name in (*indices, *statuses))
                statuses[f"{role} {count + 1}" if count else role] = index
        return statuses

    def _require_whole_amounts(self, table: RawTable, index: int) -> None:
        header = table.header[index]
        is_money = any(re.search(r"[.,]\d*[1-9]|[$€£]", cell) for cell in table.get_sample_values(index))
        if is_money and normalize_word(header) == "amount":
            choices = [self.options.format_columns(**{role: header}) for role in ("revenue", "quantity")]
            remedy = f"Give {' or '.join(choices)} to choose."
            raise InputError(f"{table.name}: column {header!r} could be money or a quantity. {remedy}")

    def _require_no_returned_count(self, table: RawTable, indices: ColumnIndices) -> None:
        """Raise InputError if a 1 under "Returned" may count the returned units of a line that has more."""
        rows = table.sample[table.sample[indices["refunded"]] == "1"]
        if "quantity" in indices and rows[indices["quantity"]].str.match(r"[2-9]|\d\d").any():
            header = table.header[indices["refunded"]]
            raise InputError(
                f"{table.name}: a 1 in column {header!r} could be a yes or a count. Give "
                f"{self.options.format_columns(refunded=header)} if the whole line came back. Otherwise "
                "subtract it from the quantity in `query`."
            )


def _list_unassigned(table: RawTable, indices: ColumnIndices) -> list[int]:
    assigned = {*indices.values(), *columns.find_clock_columns(table)}
    return [index for index in range(len(table.header)) if index not in assigned]


def _find_time_of_day(table: RawTable, indices: ColumnIndices) -> int | None:
    if columns.has_time_of_day(table, indices["time"]):
        return indices["time"]
    return columns.find_clock_for_date(table, indices["time"])


def _is_constant_within(sample: pd.DataFrame, index: int, key_index: int) -> bool:
    """Return whether the column `key_index` repeats, always with the same value in the column `index`."""
    keys = sample[key_index]
    return keys.duplicated().sum() >= 3 and sample[index].groupby(keys).nunique().max() == 1


def _test_time(table: RawTable, indices: ColumnIndices, index: int) -> bool | None:
    header, cells = table.header[index], table.get_sample_values(index)[:100]
    pattern = DATE_PATTERN
    if match_header("time", header):  # 20240325, or Unix time
        pattern += r"|(19|20)\d{6}(\d{6})?|1\d{9}(\d{3})?(\.\d+)?"
    if sum(bool(re.fullmatch(pattern, cell, re.IGNORECASE)) for cell in cells) < 0.9 * len(cells):
        return None
    return not match_header("not_sale_time", header)


def _test_quantity(table: RawTable, indices: ColumnIndices, index: int) -> bool | None:
    """A quantity has a known header, or small numbers that neither count lines nor describe another role."""
    header, cells = table.header[index], table.get_sample_values(index)
    number_count = sum(bool(re.match(r"\W*\d", cell)) for cell in cells)
    if match_header("quantity", header) and number_count >= len(cells) / 2:
        return not match_header("not_quantity", re.sub(r"\(.*\)", "", header))
    if not header or match_header("label", header) or _is_counter(cells):
        return None
    numbers = pd.to_numeric(pd.Series(cells).str.replace(",", "."), errors="coerce")
    are_counts = numbers.isin(range(1, 51)).mean() >= 0.7 and numbers[numbers > 0].min() <= 2 <= numbers.max()
    has_repeats = "item" in indices and table.sample[indices["item"]].duplicated().sum() >= 3
    are_measures = (
        has_repeats and (numbers > 0).mean() >= 0.9 and numbers.median() <= 100 and numbers.max() > 1
    )
    if not (are_counts or are_measures) or numbers.nunique() < 2:
        return None
    if "basket" in indices and len(cells) == len(table.sample):
        groups = numbers.groupby(table.sample[indices["basket"]])
        if (groups.rank(method="first") == numbers).mean() > 0.9:  # the position in the basket
            return None
    keys = [indices[role] for role in ("item", "basket", "customer", "time") if role in indices]
    return None if any(_is_constant_within(table.sample, index, key) for key in keys) else False


def _test_signed_amount(table: RawTable, indices: ColumnIndices, index: int) -> bool | None:
    """Amounts of which a few are negative, while no quantity is, may be the only sign of refunds."""
    cells = table.get_sample_values(index)
    is_money = all(re.fullmatch(r"\W{0,3}\d[\d ,.]*\D{0,4}", cell) for cell in cells)
    has_few_negative = 0 < sum("-" in cell for cell in cells) <= len(cells) / 3
    is_unexplained = not _has_negative_quantity(table, indices) and not match_header(
        "not_revenue", table.header[index]
    )
    return False if is_money and has_few_negative and is_unexplained else None


def _test_day_number(table: RawTable, indices: ColumnIndices, index: int) -> bool | None:
    return match_header("day_number", table.header[index]) or None


def _has_negative_quantity(table: RawTable, indices: ColumnIndices) -> bool:
    return "quantity" in indices and "-" in "".join(table.get_sample_values(indices["quantity"]))


def _test_return_reason(table: RawTable, indices: ColumnIndices, index: int) -> bool | None:
    is_named = match_header("return_reason", table.header[index])
    return False if is_named and not _has_negative_quantity(table, indices) else None


def _is_counter(cells: list[str]) -> bool:
    """Return whether `cells` count up by one, restarting at 1."""
    steps = pairwise(map(int, ["0", *cells]))
    return all(map(str.isdecimal, cells)) and all(number in (1, previous + 1) for previous, number in steps)


def _find_line_number_columns(table: RawTable) -> list[int]:
    """Return the columns that number an order's lines and are not the item, like WooCommerce's "Item #"."""
    pattern = r"(?i)item\W*(#|no\.?|nr\.?|number)"
    candidates = [index for index, header in enumerate(table.header) if re.fullmatch(pattern, header)]
    others = {normalize_word(header) for index, header in enumerate(table.header) if index not in candidates}
    if others.isdisjoint(["item", *SALES_ROLES["item"].headers, *SALES_ROLES["item"].fallbacks]):
        return []
    return [index for index in candidates if _is_counter(table.get_sample_values(index))]


def _lacks_header(table: RawTable) -> bool:
    """Return whether the first row is data: a header has a known name, or no digit above a row with some."""
    first, second = ("".join(table.head[row]) if row < len(table.head) else "" for row in (0, 1))
    has_header = table.first_row_number == 0 or (not re.search(r"\d", first) and re.search(r"\d", second))
    return not (has_header or match_columns(table, SALES_ROLES, ReadOptions()))


def _find_store_column(table: RawTable, indices: ColumnIndices, role: str) -> ColumnIndices:
    """Return the first column named like `role` that is constant within receipts, unlike a shelf location."""
    keys = [indices[key] for key in ("basket", "time", "customer") if key in indices]
    keys += columns.find_clock_columns(table)
    has_clock = any(":" in "".join(table.get_sample_values(key)) for key in keys)
    for index, header in enumerate(table.header):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", header)
        is_named = match_header(role, words) and not match_header("not_store", words)
        if keys and is_named and index not in indices.values():
            value_counts = table.sample[table.sample[index] != ""].groupby(keys)[index].nunique()
            if not (("customer" in indices or has_clock) and (value_counts > 1).mean() > 0.2):
                return {role: index}
    return {}


def _drop_redundant_roles(indices: ColumnIndices, fixed: set[str]) -> ColumnIndices:
    """Return `indices` with one role of each equivalent pair: the `fixed` one, or else the more exact."""
    has_only_order = "order" in indices and "basket" not in indices
    if has_only_order and ("customer" not in indices or ("time" in indices and "order" not in fixed)):
        indices["basket"] = indices["order"]
    for exact, other in (("time", "order"), ("revenue", "unit_price"), ("cost", "unit_cost")):
        if exact in indices and other in indices:
            del indices[exact if other in fixed and exact not in fixed else other]
    if "unit_price" not in indices:
        indices.pop("line_discount", None)
    return indices
