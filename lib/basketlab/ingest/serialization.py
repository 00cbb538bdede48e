"""Baskets as named arrays, for NumPy's .npz files. The keys here are part of the saved model format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from basketlab.data.arrays import Array
from basketlab.data.baskets import Baskets
from basketlab.ingest.baskets import IngestedBaskets, as_ingested
from basketlab.ingest.options import ReadOptions

# Each table maps a key in the file to an attribute. An attribute may be renamed; a key may not.
_ARRAY_KEYS = {
    "customer": "customer",
    "time": "time",
    "start": "indptr",
    "item": "item",
    "units": "units",
    "revenue": "revenue",
    "cost": "cost",
    "origin": "origin",
}
# The keys below are inside the JSON entry "text".
_LABEL_KEYS = {"ids": "ids", "stores": "stores"}
_TABLE_KEYS = {"catalogue": "catalogue", "profiles": "profiles"}
_JSON_KEYS = {
    "dated": "dated",
    "level": "level",
    "sources": "sources",
    "notes": "notes",
    "columns": "columns",
    "unused_columns": "unused_columns",
    "rows_read": "rows_read",
    "set_aside": "set_aside",
    "adjusted": "adjusted",
    "not_products": "not_products",
    "barcodes": "barcodes",
    "date_format": "date_format",
    "layout": "layout",
}
# The keys inside "rules". The options that concern only one file are not stored.
_OPTION_KEYS = {
    "off": "rules_off",
    "not_products": "not_products",
    "keep": "keep",
    "encoding": "encoding",
    "columns": "columns",
    "day_zero": "day_zero",
    "where": "where",
    "query": "query",
    "products": "products",
    "values": "values",
}
_ID_COLUMNS = {"catalogue": "item", "profiles": "customer"}
_RECEIPTS_PREFIX = "receipts."


def encode_json(value: object) -> Array:
    """Return `value` as an array of JSON bytes."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def decode_json(array: Array) -> Any:
    """Return the value that `encode_json` turned into `array`."""
    return json.loads(array.tobytes())


def serialize_baskets(baskets: Baskets, prefix: str = "") -> dict[str, Any]:
    """Return `baskets` as arrays, whose keys start with `prefix`."""
    baskets = as_ingested(baskets)
    document = {key: getattr(baskets, name) for key, name in _JSON_KEYS.items()}
    document["rules"] = {key: getattr(baskets.options, name) for key, name in _OPTION_KEYS.items()}
    for key, name in _TABLE_KEYS.items():
        table = getattr(baskets, name).rename_axis(_ID_COLUMNS[key]).reset_index()
        document[key] = {column: _to_list(table[column]) for column in table}
    for key, name in _LABEL_KEYS.items():
        if (labels := getattr(baskets, name)) is not None:
            document[key] = _to_list(labels)
    arrays = {prefix + "text": encode_json(document)}
    for key, name in _ARRAY_KEYS.items():
        if (values := getattr(baskets, name)) is not None:
            arrays[prefix + key] = values
    if baskets.receipts is not None:
        arrays |= serialize_baskets(baskets.receipts, _RECEIPTS_PREFIX)
    return arrays


def deserialize_baskets(arrays: Mapping[str, Array], prefix: str = "") -> IngestedBaskets:
    """Return the baskets stored in `arrays` under `prefix`. An absent key leaves its attribute's default."""
    document = decode_json(arrays[prefix + "text"])
    attributes = _read_json_keys(document, _JSON_KEYS)
    attributes["options"] = ReadOptions(**_read_json_keys(document.get("rules", {}), _OPTION_KEYS))
    for key, name in _TABLE_KEYS.items():
        attributes[name] = pd.DataFrame(document[key], dtype="str").set_index(_ID_COLUMNS[key])
    for key, name in _LABEL_KEYS.items():
        if document.get(key) is not None:
            attributes[name] = pd.Index(document[key], dtype="str")
    attributes |= {name: arrays[prefix + key] for key, name in _ARRAY_KEYS.items() if prefix + key in arrays}
    if not prefix and _RECEIPTS_PREFIX + "text" in arrays:
        attributes["receipts"] = deserialize_baskets(arrays, _RECEIPTS_PREFIX)
    return IngestedBaskets(**attributes)


def _read_json_keys(document: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
    values = {name: document[key] for key, name in keys.items() if key in document}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def _to_list(texts: pd.Index | pd.Series) -> list[str | None]:
    return texts.to_numpy(object, na_value=None).tolist()
