"""Dataclass fields for a model's settings, with their valid values."""

from dataclasses import Field, field
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any

from basketlab.errors import require


def declare_number(default: float | None, low: float, high: float = inf, *, exclusive: bool = False) -> Any:
    """Return a field for a number of the type of `default` in [`low`, `high`], open if `exclusive`."""
    number_type: Any = Integral if isinstance(default, int) else Real
    bounds = f"from {low:,} to {high:,}" if high < inf else f"of {low:,} or more"
    if exclusive:
        bounds = f"above {low}" + (f" and below {high}" if high < inf else "")

    def is_valid(value: Any) -> bool:
        if not isinstance(value, number_type) or isinstance(value, bool) or not abs(value) < 1e18:
            return value is None and default is None
        return isfinite(value) and (low < value < high if exclusive else low <= value <= high)

    expected = f"{'an integer' if number_type is Integral else 'a number'} {bounds}"
    return field(default=default, metadata={"is_valid": is_valid, "expected": expected})


def declare_choice(default: str, *others: str) -> Any:
    """Return a field whose value is `default` or one of `others`."""
    choices = (default, *others)
    metadata = {"is_valid": choices.__contains__, "expected": " or ".join(choices)}
    return field(default=default, metadata=metadata)


def declare_flag(default: bool) -> Any:
    """Return a boolean field with the given `default`."""
    metadata = {"is_valid": lambda value: isinstance(value, bool), "expected": "true or false"}
    return field(default=default, metadata=metadata)


def validate_setting(family: str, setting: Field[Any], value: object) -> None:
    """Raise InputError if `value` is invalid for this `setting` of the model `family`."""
    if "is_valid" in setting.metadata:
        message = f"{family}: {setting.name}={value} is invalid; expected {setting.metadata['expected']}."
        require(setting.metadata["is_valid"](value), message)


def parse_setting(text: str) -> object:
    """Return the value `text` of a SPEC as an int, a float, a bool or a lower-case string."""
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text.lower())
