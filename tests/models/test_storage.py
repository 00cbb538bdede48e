"""The saved model format."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basket_builders import make_toy_baskets
from basketlab.ingest.serialization import encode_json
from basketlab.models.registry import list_families
from basketlab.shop.model_state import STATE_KEYS

VERSION_1 = Path(__file__).with_name("version1")
EXPECTED = pd.read_csv(Path(__file__).with_name("saved_model_answers.csv"))


@pytest.mark.parametrize(("version", "file"), list(EXPECTED.groupby(["version", "file"]).groups))
def test_released_format_gives_recorded_recommendations(version, file):
    model = bl.load(VERSION_1.with_name(f"version{version}") / file)
    expected = EXPECTED.query("version == @version and file == @file")

    actual = model.recommend("C002", ["P002"], n=3)

    assert list(actual["item"]) == list(expected["item"])
    assert list(actual["score"]) == pytest.approx(list(expected["score"]), rel=1e-4)


@pytest.mark.parametrize("version", [2, 3])
def test_released_format_keeps_returns_and_rules(version):
    baskets = bl.load(VERSION_1.with_name(f"version{version}") / "bn.npz").baskets

    assert (baskets.receipts.units < 0).sum() == 1
    assert baskets.options.not_products == ("P001",)


def test_format_4_keeps_read_options_and_reversals():
    baskets = bl.load(VERSION_1.with_name("version4") / "pop.npz").baskets
    new = pd.DataFrame({"basket": 2, "sku": ["8", "7"], "day": 1, "Typ": "M", "shop": ["N", "S"]})

    updated = baskets.extend(bl.read(new, like=baskets))

    assert updated.to_frame()[["name", "quantity"]].values.tolist() == [["Tea", 1], ["Jam", 1]]
    assert updated.summary["last day"] == "2024-01-02"


def save_modified_model(tmp_path, modify):
    bl.model("cos:neighbours=2").fit(make_toy_baskets()).save(tmp_path / "model.npz")
    arrays = dict(np.load(tmp_path / "model.npz"))
    np.savez(tmp_path / "changed.npz", **arrays | modify(arrays))
    return tmp_path / "changed.npz"


def test_newer_format_is_rejected(tmp_path):
    def set_newer_version(arrays):
        return {
            "basketlab_model": encode_json(json.loads(arrays["basketlab_model"].tobytes()) | {"version": 99})
        }

    with pytest.raises(bl.InputError, match=r"newer basketlab \(format 99\)"):
        bl.load(save_modified_model(tmp_path, set_newer_version))


@pytest.mark.parametrize("key", ["item", "customer", "start", "rows.links.column", "rows.links.start"])
@pytest.mark.parametrize("offset", [100, np.int64(2**32)])
def test_out_of_range_indices_are_rejected(tmp_path, key, offset):
    with pytest.raises(bl.InputError, match="damaged"):
        bl.load(save_modified_model(tmp_path, lambda arrays: {key: arrays[key] + offset}))


def test_pickled_array_is_rejected_without_unpickling(tmp_path):
    class TouchOnUnpickle:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    with pytest.raises(bl.InputError, match="damaged"):
        bl.load(save_modified_model(tmp_path, lambda _: {"units": np.array([TouchOnUnpickle()])}))
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize("corruption", ["truncated", "empty", "flipped"])
def test_corrupt_file_is_rejected(tmp_path, corruption):
    content = bytearray((VERSION_1 / "ranker.npz").read_bytes())
    content[zipfile.ZipFile(VERSION_1 / "ranker.npz").getinfo("array.value.npy").header_offset + 300] ^= 1
    (tmp_path / "model").write_bytes(
        {"truncated": content[:5000], "empty": b"", "flipped": content}[corruption]
    )

    with pytest.raises(bl.InputError, match="damaged"):
        bl.load(tmp_path / "model")


@pytest.mark.parametrize("family", STATE_KEYS)
def test_saved_keys_equal_those_of_format_3(family, tmp_path):
    released = VERSION_1.with_name("version3") / f"{family}.npz"

    bl.load(released).save(tmp_path / "model.npz")

    assert set(np.load(tmp_path / "model.npz")) == set(np.load(released))


def test_every_family_has_explicit_keys():
    # The ranker's keys are in ranker/serialization.py.
    assert set(list_families()) == {*STATE_KEYS, "ranker"}


def test_save_and_load_expand_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    bl.model("pop").fit(make_toy_baskets()).save("~/model.npz")

    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert bl.load("~/model.npz").family == "pop"


def test_attribute_without_key_is_saved_under_its_name(tmp_path):
    model = bl.model("cos").fit(make_toy_baskets())
    model.store_number = 7

    model.save(tmp_path / "model.npz")

    assert bl.load(tmp_path / "model.npz").store_number == 7
