"""The commands fit, update, recommend and evaluate."""

import argparse
import io
import json
import sys

import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basketlab import progress
from basketlab.cli import _replace_parameters


@pytest.fixture
def model_path(run_cli, sample_path, tmp_path):
    run_cli("fit", sample_path, "--model", "history", "--out", tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("spec", ["ranker", "bsrw"])
def test_fit_and_recommend_reproduce_hit_rate_of_evaluate(
    run_cli, sample_baskets, sample_path, tmp_path, spec
):
    bl.compare(sample_baskets, ["pop"]).export_splits(tmp_path)
    test, masks = (pd.read_csv(tmp_path / f"test_{name}.csv", dtype=str) for name in ("test", "masks"))
    hidden = test[masks["hidden_rnd"] == "True"]
    test[test["basket"].isin(hidden["basket"])].drop(hidden.index).to_csv(tmp_path / "carts.csv", index=False)

    run_cli("fit", tmp_path / "test_train.csv", "--model", spec, "--out", tmp_path / "model")
    _, stdout, _ = run_cli(
        "recommend", tmp_path / "model", "--carts", tmp_path / "carts.csv", "-n", 3, "--format", "csv"
    )
    hits = pd.read_csv(io.StringIO(stdout), dtype=str).merge(hidden, on=["basket", "item"])

    (metrics,) = json.loads(run_cli("evaluate", sample_path, "--model", spec, "--format", "json")[1])
    assert 100 * hits["basket"].nunique() / hidden["basket"].nunique() == pytest.approx(
        metrics["bhr_rnd"], abs=1e-4
    )


def test_update_is_idempotent(run_cli, model_path, tmp_path):
    (tmp_path / "new.csv").write_text("customer;item;time\nC999;P144;30.04.2024\n")
    first, second = (run_cli("update", model_path, tmp_path / "new.csv")[2] for _ in range(2))
    (top_row,) = json.loads(
        run_cli("recommend", model_path, "--customer", "C999", "-n", 1, "--format", "json")[1]
    )

    assert "Added 1 basket, 1 line, 1 new customer, 0 new products" in first and "Added 0 baskets" in second
    assert (top_row["item"], top_row["basis"]) == ("P144", "history")


def test_in_stock_table_restricts_recommendations(run_cli, model_path, tmp_path):
    (tmp_path / "stock.csv").write_text("SKU,Qty\nP001,4\nP002,0\nP003,1\nP004,2\n")
    _, stdout, _ = run_cli(
        "recommend", model_path, "--in-stock", tmp_path / "stock.csv", "--exclude", "P004", "--format", "json"
    )

    assert sorted(row["item"] for row in json.loads(stdout)) == ["P001", "P003"]


def test_separate_test_file_matches_equivalent_split(run_cli, sample_baskets, sample_path, tmp_path):
    for name, part in zip(("train", "test"), bl.split.calendar(sample_baskets), strict=True):
        part.to_frame().to_csv(tmp_path / f"{name}.csv", index=False)
    options = "--model", "fresh", "-n", "5,10", "--format", "json"

    code, stdout, _ = run_cli("evaluate", tmp_path / "train.csv", "--test", tmp_path / "test.csv", *options)

    assert (code, stdout) == run_cli("evaluate", sample_path, *options)[:2]
    assert {"next_precision@5", "hit_ratio@10", "baskets_next_recall"} <= set(json.loads(stdout)[0])


def test_non_interactive_progress_prints_one_line(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.delenv("BASKETLAB_PROGRESS", raising=False)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)

    assert list(progress.track_progress(range(3), "Reading")) == [0, 1, 2]
    assert capsys.readouterr().err == "Reading...\n"


def test_memory_error_prints_message(run_cli, sample_path, monkeypatch):
    monkeypatch.setattr("basketlab.models.item_cf.sparse_matmul_dense", lambda *_: np.empty(2**60, np.int8))
    code, stdout, stderr = run_cli("evaluate", sample_path, "--model", "cos")

    assert (code, stdout) == (2, "")
    assert "not enough memory" in stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("evaluate SAMPLE --model magic", "Unknown model"),
        ("evaluate SAMPLE --model cos --seed -1", "seed=-1"),
        ("evaluate SAMPLE --model cos --cut soon", "2024-03-31"),
        ("evaluate SAMPLE --model cos --split last --daily", "calendar split"),
        ("evaluate SAMPLE --model cos --test SAMPLE", "leak the targets"),
        ("evaluate SAMPLE --model cos --test SAMPLE --split last", "omit --split"),
        ("evaluate SAMPLE --model cos -n 5,0", "n=0"),
        ("evaluate nowhere.csv", "does not exist"),
        ("fit SAMPLE --out SAMPLE", "input files"),
        ("recommend SAMPLE", "not a basketlab model"),
        ("recommend MODEL -n 0", "above 0"),
        ("recommend MODEL --carts SAMPLE --cart P001", "either"),
        ("recommend", "--help"),
    ],
)
def test_invalid_input_exits_2_with_message(run_cli, sample_path, model_path, arguments, expected):
    paths = {"SAMPLE": sample_path, "MODEL": model_path}

    code, stdout, stderr = run_cli(*(paths.get(token, token) for token in arguments.split()))

    assert (code, stdout) == (2, "")
    assert expected in stderr.splitlines()[-1]


def test_replace_parameters_replaces_only_names_with_flags():
    parser = argparse.ArgumentParser()
    parser.add_argument("file")
    parser.add_argument("-a", "--again-only")
    message = "`again_only` again_only `file` `other` `basketlab fit`"

    replaced = _replace_parameters(message, argparse.Namespace(parser=parser))

    assert replaced == "--again-only again_only `file` `other` `basketlab fit`"
    assert _replace_parameters(message, argparse.Namespace()) == message
