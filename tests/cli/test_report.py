"""`basketlab compare`, from an export to the page in a browser."""

import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import basketlab as bl
from basketlab import report
from basketlab.data import synthetic

MODEL_ARGUMENTS = "--model", "ease", "--model", "pop"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.fixture
def report_directory(run_cli, sample_path, tmp_path):
    assert run_cli("compare", sample_path, *MODEL_ARGUMENTS, "--out", tmp_path / "report")[0] == 0
    return tmp_path / "report"


def test_winner_is_refitted_on_all_sales(report_directory, sample_baskets):
    model = bl.load(report_directory / "model.npz")

    assert (model.spec, len(model.baskets)) == (
        pd.read_csv(report_directory / "results.csv")["model"][0],
        len(sample_baskets),
    )
    assert not (report_directory / ".unfinished").exists()


@pytest.mark.parametrize("name", ["<script>document.title = 'ran'</script>", "=SUM(A1)"])
def test_page_is_self_contained_and_escapes_names(run_cli, sample_path, tmp_path, browser, name):
    pd.read_csv(sample_path).assign(name=name).to_csv(tmp_path / "sales.csv", index=False)
    run_cli("compare", tmp_path / "sales.csv", *MODEL_ARGUMENTS, "--out", tmp_path)
    page = browser.new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "index.html").as_uri())

    assert page.inner_text("#answer").startswith("Use ease")
    assert page.evaluate("document.images[0].naturalWidth") > 0
    assert requests == [page.url]
    assert name in page.inner_text(".examples") and page.locator("script").count() == 0
    assert set(pd.read_csv(tmp_path / "examples.csv")["name"]) == {name.replace("=SUM", "'=SUM")}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "empty"),
        (b"customer,time\nA,2024-01-01\n", "item"),
        (bytes(range(256)) * 9, "bad.csv"),
        (
            b"customer,time,item\n" + b"".join(b"A,2024-01-%d,x\n" % day for day in range(10, 30)),
            "one customer",
        ),
    ],
    ids=["empty", "no item column", "binary", "one customer"],
)
def test_invalid_input_preserves_existing_report(run_cli, report_directory, tmp_path, content, expected):
    original_files = read_files(report_directory)
    (tmp_path / "bad.csv").write_bytes(content)

    code, _, stderr = run_cli("compare", tmp_path / "bad.csv", "--out", report_directory)

    assert code == 2 and expected in stderr.splitlines()[-1]
    assert read_files(report_directory) == original_files


def test_write_failure_preserves_existing_report(report_directory, sample_path):
    """The file size limit is above the size of the tables and the page, and below the model's."""
    original_files = read_files(report_directory)
    set_limit = "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    script = f"{set_limit}; from basketlab.cli import main; sys.exit(main())"
    arguments = "compare", sample_path, "--model", "history", "--out", report_directory

    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)

    assert process.returncode == 2 and "Cannot write" in process.stderr and "Traceback" not in process.stderr
    assert read_files(report_directory) == original_files


@pytest.mark.parametrize(
    "name", ["index.html", "results.csv", "examples.csv", "model.npz", "splits", "splits/test_train.csv"]
)
def test_unrelated_file_is_rejected_before_reading_sales(run_cli, tmp_path, name):
    user_file = tmp_path / name
    user_file.parent.mkdir(exist_ok=True)
    user_file.write_text("basket,customer,time,item,quantity\n")

    code, _, stderr = run_cli("compare", "absent.csv", "--out", tmp_path, "--export-splits")

    assert code == 2 and str(user_file) in stderr
    assert user_file.read_text() == "basket,customer,time,item,quantity\n"


def test_released_version_report_is_replaced_unless_it_is_input(run_cli, repo_root, sample_path, tmp_path):
    """The fixture contains the first lines of each text file of a version 1 report."""
    directory = shutil.copytree(repo_root / "tests/cli/report_version1", tmp_path / "report")
    shutil.copy(repo_root / "tests/models/version1/pop.npz", directory / "model.npz")
    (directory / ".unfinished").mkdir()
    (directory / ".unfinished/notes.txt").write_text("user data")
    arguments = "--model", "pop", "--out", directory, "--export-splits"

    assert run_cli("compare", sample_path, *arguments)[0] == 0
    assert run_cli("compare", sample_path, *arguments)[0] == 0
    assert [path.name for path in (directory / ".unfinished").iterdir()] == ["notes.txt"]

    code, _, stderr = run_cli("compare", directory / "splits/test_train.csv", *arguments)
    assert code == 2 and "input" in stderr


def read_page_text(directory):
    page = (directory / "index.html").read_text(encoding="utf-8").partition("<main>")[2]
    return " ".join(re.sub("<[^>]*>", "", page).split())


def test_summary_metrics_match_independent_evaluation(report_directory, sample_baskets):
    train, test = bl.split.calendar(sample_baskets)
    ease, pop, history = (
        bl.evaluate(bl.model(spec).fit(train), test, daily=True)["macro_hr_loo"][0]
        for spec in (bl.load(report_directory / "model.npz").spec, "pop", "history")
    )
    sizes = test.sizes[test.sizes > 1]

    summary, _, details = read_page_text(report_directory).partition("What was read")

    assert f"each of {sizes.sum():,} items in turn from {len(sizes)} baskets" in summary
    assert f"the hidden item {ease:.1f}% of the time" in summary
    jobs = pd.read_csv(report_directory / "jobs.csv").query("job == 'checkout'")
    assert jobs["times"].tolist() == pytest.approx([ease / pop, ease / history], abs=1e-3)
    assert (jobs["times_low"] < jobs["times"]).all() and (jobs["times"] < jobs["times_high"]).all()
    assert "sample_sales.csv" in summary and "for e-mails" in summary and "wHR" not in summary
    assert all(kind in summary for kind in ("Buy again", "Bought together", "Instead", "Audience"))
    assert details.endswith("basketlab update model.npz new_sales.csv")


def test_examples_are_test_baskets_with_correct_hits(report_directory, sample_baskets):
    lines = bl.split.calendar(sample_baskets).test.to_frame()
    examples = pd.read_csv(report_directory / "examples.csv", dtype={"basket": str})

    assert len(examples) == 12
    for row in examples.itertuples():
        basket = set(lines.loc[lines["basket"] == row.basket, "name"])
        assert basket == {*row.cart.split(" · "), *row.hidden.split(" · ")}
        assert row.hit == (row.name in basket)


def test_page_omits_dates_and_customers_if_input_lacks_them(run_cli, sample_path, tmp_path):
    pd.read_csv(sample_path)[["basket", "item"]].assign(cashier="Jo").to_csv(
        tmp_path / "minimal.csv", index=False
    )

    assert run_cli("compare", tmp_path / "minimal.csv", *MODEL_ARGUMENTS, "--out", tmp_path)[0] == 0

    text = read_page_text(tmp_path)
    assert "cashier" in text
    for note in bl.load(tmp_path / "model.npz").baskets.notes:  # the notes name the missing columns
        text = text.replace(note, "")
    assert not re.findall(r"customer|\bdays?\b|daily|night|e-mail", text, re.IGNORECASE)


def test_tilde_in_output_paths_expands_to_home(run_cli, sample_baskets, sample_path, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    (home / "index.html").write_text("user data")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    comparison = bl.compare(sample_baskets, ["pop"])
    winner = comparison.fit_winner(sample_baskets)

    assert report.write(comparison, winner, "~/python") == home / "python/index.html"
    with pytest.raises(bl.InputError, match="did not write"):
        report.write(comparison, winner, "~")
    assert run_cli("compare", sample_path, "--model", "pop", "--out", "~/command", "--export-splits")[0] == 0
    assert run_cli("evaluate", sample_path, "--model", "pop", "--resume", "~/checkpoints")[0] == 0
    assert run_cli("fit", sample_path, "--model", "pop", "--out", "~/model.npz")[0] == 0
    assert run_cli("update", "~/model.npz", sample_path)[0] == 0

    assert list(tmp_path.iterdir()) == [home]
    assert all((home / name).exists() for name in ("command/splits", "checkpoints", "model.npz"))
    assert not (home / "command/.unfinished").exists()


def test_report_and_commands_accept_baskets_without_provenance(run_cli, tmp_path):
    baskets = synthetic.shop()
    comparison = bl.compare(baskets, ["cos"])
    winner = comparison.fit_winner(baskets)
    model_path = tmp_path / "report/model.npz"
    item, cart_item = baskets.items[:2]
    (tmp_path / "new.csv").write_text(f"customer,item,time\n{baskets.customers[0]},{cart_item},2024-05-01\n")
    (tmp_path / "stock.csv").write_text(f"item,stock\n{item},3\n{cart_item},0\n")

    report.write(comparison, winner, tmp_path / "report")
    report.write(comparison, winner, tmp_path / "report")  # replaces the first report
    query = "--carts", tmp_path / "new.csv", "--in-stock", tmp_path / "stock.csv"
    _, stdout, _ = run_cli("recommend", model_path, *query, "--format", "json")
    _, _, stderr = run_cli("update", model_path, tmp_path / "new.csv")

    assert f"Baskets{len(baskets):,}" in read_page_text(tmp_path / "report")
    assert [row["item"] for row in json.loads(stdout)] == [item]
    assert "Added 1 basket, 1 line, 0 new customers" in stderr
