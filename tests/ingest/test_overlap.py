"""`fit A` and then `update B` give the same sales as `fit A B`, with no data loss."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import basketlab as bl
from basket_builders import list_basket_contents
from basketlab.ingest import serialization
from basketlab.models import registry

CASES_DIRECTORY = Path(__file__).parent / "cases" / "update"


def list_lines(baskets):
    frame = baskets.to_frame()[["time", "basket", "customer", "item", "quantity"]]
    return sorted(frame.fillna("").values.tolist())


def read_incrementally_and_jointly(first, second, **options):
    earlier = serialization.deserialize_baskets(serialization.serialize_baskets(bl.read(first, **options)))
    return earlier.extend(bl.read(second, like=earlier, **options)), bl.read([first, second], **options)


@pytest.fixture
def fit_and_update(run_cli, tmp_path):
    """A function that fits on `first`, updates with `second`, and returns exit code, stderr and baskets."""

    def run_commands(first, second, *flags):
        for name, text in (("a.csv", first), ("b.csv", second)):
            (tmp_path / name).write_text(text.replace("; ", "\n"))
        run_cli("fit", tmp_path / "a.csv", "--model", "pop", "--out", tmp_path / "model")
        exit_code, _, stderr = run_cli("update", tmp_path / "model", tmp_path / "b.csv", *flags)
        return exit_code, stderr, list_basket_contents(bl.load(tmp_path / "model").baskets)

    return run_commands


@pytest.mark.parametrize("level", ["product", "category"])
@pytest.mark.parametrize(
    ("first", "second", "milk_units"),
    [
        ("morning", "evening", 6),
        ("morning", "whole_day", 6),
        ("whole_day", "evening", 6),
        ("first", "corrected", 1),
    ],
)
def test_later_file_adds_duplicates_or_corrects(first, second, milk_units, level):
    frames = [
        pd.read_csv(CASES_DIRECTORY / f"{name}.csv").assign(category=lambda frame: frame["item"])
        for name in (first, second)
    ]
    for baskets in read_incrementally_and_jointly(*frames, level=level):
        assert list_basket_contents(baskets) == [{"milk": milk_units}, {"tea": 1}]
        expected_count = 2 if second == "corrected" else None
        assert baskets.adjusted.get("receipts corrected by a later file") == expected_count


sales_row = st.fixed_dictionaries(
    {
        "basket": st.sampled_from(["1", "2", None]),
        "store": st.sampled_from("NS"),
        "customer": st.sampled_from(["a", "b", None]),
        "item": st.sampled_from("pqr"),
        "time": st.sampled_from(["2024-03-01 09:00", "2024-03-01 18:00", "2024-03-02 09:00"]),
        "quantity": st.sampled_from([1, 1, 2, -1]),
    }
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    files=st.tuples(st.lists(sales_row, max_size=6), st.lists(sales_row, min_size=1, max_size=6)),
    level=st.sampled_from(["product", "category"]),
    dropped_columns=st.sampled_from([["store"], ["basket", "store"], []]),
    has_time_of_day=st.booleans(),
    overlap=st.sampled_from([None, "replace", "add"]),
)
def test_update_equals_joint_read(files, level, dropped_columns, has_time_of_day, overlap):
    valid_sale = {
        "basket": "9",
        "store": "N",
        "customer": "z",
        "item": "p",
        "time": "2024-02-28 09:00",
        "quantity": 1,
    }
    first, second = (
        pd.DataFrame(rows)
        .assign(
            category=lambda frame: frame["item"].replace("q", "p"),
            time=lambda frame: frame["time"].str[: 16 if has_time_of_day else 10],
        )
        .drop(columns=dropped_columns)
        for rows in ([valid_sale, *files[0]], files[1])
    )
    try:
        updated, expected = read_incrementally_and_jointly(first, second, level=level, overlap=overlap)
    except bl.InputError as error:
        assert overlap is None and "`overlap=" in str(error)
    else:
        assert list_lines(updated) == list_lines(expected)
        if overlap != "add":  # the update is idempotent
            updated_twice = updated.extend(bl.read(second, like=updated, overlap=overlap))
            assert list_lines(updated_twice) == list_lines(expected)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("receipt,customer,item,date; 1,a,tea,2024-03-01", "1,a,jam,2024-03-01", [{"jam": 1, "tea": 1}]),
        ("customer,item,date,qty; a,jam,2024-03-01,2", "a,jam,2024-03-01,1", [{"jam": 3}]),
    ],
)
def test_ambiguous_overlap_requires_option(fit_and_update, first, second, expected):
    second = f"{first.split('; ')[0]}; {second}"
    exit_code, stderr, _ = fit_and_update(first, second)
    assert exit_code == 2 and "--overlap replace" in stderr
    assert fit_and_update(first, second, "--overlap", "replace")[2] == [{"jam": 1}]
    assert fit_and_update(first, second, "--overlap", "add")[2] == expected


def test_cancellation_replaces_receipt_but_returns_and_generated_ids_do_not(fit_and_update):
    header = "receipt,customer,item,date,qty,status"
    first = f"{header}; 1,a,tea,2024-03-01,3,paid; 1,a,jam,2024-03-01,1,; 2,b,oil,2024-03-01,1,"
    assert fit_and_update(first, f"{header}; 1,a,tea,2024-03-01,-1,")[2] == [{"jam": 1, "tea": 2}, {"oil": 1}]
    assert fit_and_update(first, f"{header}; 1,a,tea,2024-03-01,3,cancelled; 1,a,jam,2024-03-01,1,")[2] == [
        {"oil": 1}
    ]
    assert fit_and_update("tea,jam; jam", "tea")[2] == [{"jam": 1, "tea": 1}, {"jam": 1}, {"tea": 1}]


INITIAL_SALES = "store,receipt,customer,item,date; N,1,a,007,2024-03-01; N,2,b,008,2024-03-01"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("store,receipt,customer,item,date; N,3,a,7,2024-03-02", "leading zeros"),
        ("store,receipt,Kunde,item,date; N,1,a,007,2024-03-01", "--columns customer=Kunde"),
    ],
)
def test_update_rejects_changed_ids_or_columns(fit_and_update, second, message):
    exit_code, stderr, contents = fit_and_update(INITIAL_SALES, second)
    assert (exit_code, contents) == (2, [{"007": 1}, {"008": 1}]) and message in stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("S,1,c,007,2024-03-01", "1 basket, 1 line, 1 new customer, 0 new products"),
        ("N,1,,009,2024-03-02", "1 basket, 1 line, 0 new customers, 1 new product"),
        ("N,1,a,007,2019-03-01", "1 basket"),
        ("N,1,a,007,2142-03-01", "0 baskets"),
        ("", "0 baskets"),
    ],
)
def test_update_accepts_new_store_guests_backfill_and_empty_file(fit_and_update, rows, message):
    exit_code, stderr, _ = fit_and_update(INITIAL_SALES, f"store,receipt,customer,item,date; {rows}")
    assert exit_code == 0 and f"Added {message}" in stderr


def test_format_1_model_deduplicates_update(repo_root):
    model = bl.load(repo_root / "tests" / "models" / "version1" / "history.npz")
    original = model.baskets
    assert list_lines(model.update(bl.read(original.to_frame(), like=original)).baskets) == list_lines(
        original
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", registry.list_families())
def test_model_handles_return_of_only_sale(family, sample_baskets):
    def make_sale(units):
        return pd.DataFrame({"customer": ["new"], "item": "once", "time": "2024-04-29", "quantity": units})

    model = bl.model(family).fit(sample_baskets.select(slice(200)).extend(bl.read(make_sale(1))))
    model.update(bl.read(make_sale(-1), like=model.baskets))
    for current in (model, bl.model(family).fit(model.baskets)):
        recommendations = current.recommend(customer="new", cart=["P002"], n=1000)
        assert recommendations["score"].notna().all() and "once" not in set(recommendations["item"])


def test_concurrent_updates_are_serialized_and_remove_stale_files(run_cli, tmp_path):
    run_cli("fit", CASES_DIRECTORY / "morning.csv", "--model", "pop", "--out", tmp_path / "model")
    (stale_file := tmp_path / ".0123abcd.model").write_text("partial write")
    for item in "xy":
        (tmp_path / item).write_text(f"customer,item,time,quantity\nC9,{item},2024-04-02,1\n")
    script = "import sys; from basketlab.cli import main; sys.exit(main())"
    processes = [
        subprocess.Popen([sys.executable, "-c", script, "update", "model", item], cwd=tmp_path)
        for item in "xy"
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert {"x", "y"} <= set(bl.load(tmp_path / "model").baskets.items) and not stale_file.exists()


def test_fit_overwrites_only_model_files(run_cli, tmp_path):
    (tmp_path / "march.csv").write_text("original content")
    exit_code, _, stderr = run_cli(
        "fit", CASES_DIRECTORY / "morning.csv", "--model", "pop", "--out", tmp_path / "march.csv"
    )
    assert exit_code == 2 and "not a basketlab model" in stderr
    assert (tmp_path / "march.csv").read_text() == "original content"
