"""The synthetic sales generator."""

import pandas as pd

import basketlab as bl
from basketlab.data import synthetic


def test_shop_is_seeded_and_labelled_synthetic():
    baskets = synthetic.shop(40, 30, 30, seed=0)
    same_seed = synthetic.shop(40, 30, 30, seed=0)
    other_seed = synthetic.shop(40, 30, 30, seed=1)

    assert baskets.fingerprint() == same_seed.fingerprint() != other_seed.fingerprint()
    assert "synthetic" in baskets.notes[0]


def test_sample_export_equals_generator_output(sample_path):
    text = synthetic.sales(gap=21).to_pandas().to_csv(index=False, date_format="%Y-%m-%d")

    assert text.splitlines() == sample_path.read_text("utf-8").splitlines()


def test_sales_have_repeat_purchases_and_complements():
    frame = synthetic.shop().to_frame()
    shuffled = frame.assign(customer=frame["customer"].sample(frac=1, random_state=0).to_numpy())
    keys = ["customer", "item"]
    in_basket = pd.crosstab(frame["basket"], frame["name"]) > 0

    assert frame.duplicated(keys).mean() > 1.1 * shuffled.duplicated(keys).mean()
    assert in_basket["Tomato sauce"][in_basket["Spaghetti"]].mean() > 2 * in_basket["Tomato sauce"].mean()


def test_write_parquet_writes_exact_row_count(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "CUSTOMERS_PER_BATCH", 200)
    synthetic.write_parquet(tmp_path / "shop.parquet", times=0.01)
    baskets = bl.read(tmp_path / "shop.parquet")

    assert len(baskets.item) == 8_177
    assert baskets.notes == ()  # a reused basket id would add a note
