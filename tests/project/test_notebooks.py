"""Checks that nbval omits: the notebooks' structure, their results for other parameters, and the runner."""

import ast
import io
import re
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest
from matplotlib.text import Text

import basketlab as bl
from basketlab.data import statistics
from basketlab.explorer import Explorer
from basketlab.notebook import Outputs
from basketlab.plots.accuracy import format_metric_label

ROOT = Path(__file__).parents[2]
NOTEBOOKS = {path.name.partition("_")[0]: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}
parametrize_notebooks = pytest.mark.parametrize("number", NOTEBOOKS)

MAX_CELL_LINES = 15
# A non-default value for each notebook parameter: small, and an edge case where possible.
OVERRIDES = {
    "alpha": 0,
    "alphas": [1.0, 0, 0.5, 0],
    "critical": 0.4,
    "customers": 80,
    "dampings": [0.6, 0.2, 0.4],
    "days": 14,
    "items": 60,
    "k": 2,
    "ks": [20, 2, 500, 2],
    "models": "pop history",
    "n": 5,
    "runs": 10,
    "seed": 3,
    "steps": [1, 0, 0.5],
    "users": 200,
    "where": "quantity > 0",
    "within": 14,
    "weeks": 2,
}
# The parameters that select the input files and the output directory.
FILE_PARAMETERS = {"data", "level", "columns", "date_format", "log", "end", "snapshots", "out"}
FILE_PARAMETERS |= {"query", "products", "day_zero", "read_options"}


def read_code_cells(number):
    return [cell for cell in nbformat.read(NOTEBOOKS[number], 4).cells if cell.cell_type == "code"]


def is_parameters_cell(cell):
    return "parameters" in cell.metadata.get("tags", [])


def read_defaults(number):
    (cell,) = filter(is_parameters_cell, read_code_cells(number))
    values = {}
    exec(cell.source, {}, values)
    return values


@parametrize_notebooks
def test_outputs_are_stored(number):
    cells = read_code_cells(number)

    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert all(cell.outputs for cell in cells if re.search(r"outputs\.save_table\(|^print\(", cell.source))
    assert all(cell.outputs for cell in cells if "outputs.show_conclusion(" in cell.source)


@parametrize_notebooks
def test_cells_are_short_and_conclusion_cells_have_one_statement(number):
    for cell in read_code_cells(number):
        statements = ast.parse(cell.source).body
        if "outputs.show_conclusion(" in cell.source:
            assert cell.source.startswith("outputs.show_conclusion(") and len(statements) == 1
        elif not isinstance(statements[0], ast.Import | ast.ImportFrom):
            assert len(cell.source.splitlines()) <= MAX_CELL_LINES, cell.source


@pytest.fixture(scope="module")
def sales_path(sample_baskets, tmp_path_factory):
    path = tmp_path_factory.mktemp("sales") / "sales.csv"
    statistics.sample_customers(sample_baskets, 100).to_frame().to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def split(sales_path):
    return bl.split.last_basket(bl.read(sales_path))


@pytest.fixture(scope="module")
def run_notebook(sales_path, tmp_path_factory):
    """A cached function that runs a notebook with OVERRIDES, in this process to avoid starting a kernel."""

    @cache
    def run_notebook(number):
        result = SimpleNamespace(variables={}, tables={}, figures={}, conclusions=[], stdout=io.StringIO())
        overrides = OVERRIDES | {"data": str(sales_path), "out": str(tmp_path_factory.mktemp(number))}
        defaults = read_defaults(number)
        result.parameters = {name: overrides.get(name, value) for name, value in defaults.items()}

        def record_figure(_, name, plot):
            result.figures[name] = plot.get_figure(root=True)
            plt.close("all")

        with pytest.MonkeyPatch.context() as patch, plt.rc_context(), chdir(ROOT / "notebooks"):
            patch.setattr(Outputs, "save_figure", record_figure)
            patch.setattr("basketlab.notebook.display", result.conclusions.append)
            patch.setattr(pd, "set_option", lambda *_: None)
            for cell in read_code_cells(number):
                with redirect_stdout(result.stdout):
                    exec(cell.source, result.variables)
                if is_parameters_cell(cell):
                    result.variables |= result.parameters
        for path in Path(overrides["out"]).glob(f"{number}_*.csv"):
            result.tables[path.stem.partition("_")[2]] = pd.read_csv(path)
        return result

    plt.switch_backend("agg")
    return run_notebook


def fit_and_evaluate(spec, train, test, **options):
    return bl.evaluate(bl.model(spec).fit(train), test, seed=OVERRIDES["seed"], **options).iloc[0]


def approx_rounded(value):
    return pytest.approx(value, abs=0.0051)  # tables are rounded to two decimals


def get_curves(figure, metric):
    (ax,) = (ax for ax in figure.axes if ax.get_ylabel() == format_metric_label(metric))
    return {line.get_label(): (list(line.get_xdata()), list(line.get_ydata())) for line in ax.lines}


@parametrize_notebooks
def test_overridden_parameters_give_results_without_conclusions(run_notebook, number):
    defaults = read_defaults(number)
    assert set(defaults) <= {*OVERRIDES, *FILE_PARAMETERS}, "Add each new parameter to OVERRIDES."

    result = run_notebook(number)

    assert result.tables and result.conclusions == []
    assert all(len(table) for table in result.tables.values())
    # The notebook must not reassign a parameter.
    assert {name: result.variables[name] for name in result.parameters} == result.parameters
    assert result.variables["outputs"].prefix == number
    assert result.variables["outputs"].reference_parameters | {"out": None} == defaults
    assert "differs from the formula" not in result.stdout.getvalue()


@pytest.mark.parametrize("number", [number for number in NOTEBOOKS if "days" in read_defaults(number)])
def test_outputs_do_not_contain_default_horizon(run_notebook, number):
    result = run_notebook(number)
    default = read_defaults(number)["days"]
    texts = [text.get_text() for figure in result.figures.values() for text in figure.findobj(Text)]

    assert f" {default} days" not in " ".join([result.stdout.getvalue(), *texts])
    assert [name for name, table in result.tables.items() if default in list(table.get("days", []))] == []


def test_01_counts_match_input_file(run_notebook, sales_path):
    lines = pd.read_csv(sales_path)
    tables = run_notebook("01").tables
    top_item_share = lines["item"].value_counts(normalize=True).max()

    assert tables["time"]["baskets"].sum() == lines["basket"].nunique()
    assert tables["popularity"]["lines (%)"][0] == approx_rounded(100 * top_item_share)


@pytest.mark.parametrize(("number", "check_count"), [("02", 2), ("03", 1), ("05", 1)])
def test_formulas_match_library(run_notebook, number, check_count):
    table = run_notebook(number).tables["formulas"]

    assert run_notebook(number).stdout.getvalue().count("The library agrees") == check_count
    assert table.filter(like=" formula").to_numpy() == pytest.approx(table.filter(like=" library").to_numpy())


def test_02_reports_modified_formula_and_metric(run_notebook, capsys):
    notebook = SimpleNamespace(**run_notebook("02").variables)
    modified = notebook.make_item_cf_scorer(notebook.compute_conditional_probability(notebook.M, 1))
    expected = fit_and_evaluate("cp:alpha=1", notebook.sample.train, notebook.sample.test)

    row = notebook.sample.check_formulas({"cp:alpha=0": modified}).iloc[0]
    notebook.sample.check_metrics({"whr_loo": notebook.compute_macro_hr_loo}, notebook.formulas["cos"])

    assert row["whr_loo", "formula"] == pytest.approx(expected["whr_loo"]) != row["whr_loo", "library"]
    assert re.findall("differs from the formula for (.*)[.]", capsys.readouterr().out) == [
        "cp:alpha=0",
        "whr_loo",
    ]


def test_02_evaluates_each_alpha_once(run_notebook, split):
    table = run_notebook("02").tables["item_cf"].set_index("model")

    assert list(table.filter(like="bn", axis="index").index) == ["bn:alpha=0", "bn:alpha=0.5", "bn:alpha=1.0"]
    for spec, row in table.iterrows():
        assert row["bhr_rnd"] == approx_rounded(fit_and_evaluate(spec, *split)["bhr_rnd"])


def test_03_plots_damping_factors_in_ascending_order(run_notebook, split):
    x, y = get_curves(run_notebook("03").figures["walks"], "bhr_rnd")["rw on cp"]

    assert x == [0.2, 0.4, 0.6]
    assert y == approx_rounded([fit_and_evaluate(f"rw:base=cp,alpha=0,d={d}", *split)["bhr_rnd"] for d in x])


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_04_labels_each_curve_with_its_alpha(run_notebook, split, alpha):
    x, y = get_curves(run_notebook("04").figures["figure2"], "macro_hr_loo")[f"α = {alpha}"]
    expected = [fit_and_evaluate(f"bsrw:base=bn,alpha={alpha},d={d}", *split)["macro_hr_loo"] for d in x]

    assert x == [0.2, 0.4, 0.6]
    assert y == approx_rounded(expected)
    assert list(run_notebook("04").tables["figure2"][f"macro_hr_loo {alpha:.1f}"]) == approx_rounded(expected)


def test_05_plots_k_in_ascending_order_and_tunes_on_validation(run_notebook, split):
    result = run_notebook("05")
    validation = bl.split.last_basket(split.train)
    x, y = get_curves(result.figures["figure3"], "bhr_rnd")["other customers only"]
    best_k = max(x, key=lambda k: fit_and_evaluate(f"user:k={k}", *validation)["whr_loo"])
    expected = [fit_and_evaluate(f"user:k={k},include_self=false", *split)["bhr_rnd"] for k in x]

    assert x == [2, 20, 500]
    assert y == approx_rounded(expected)
    assert f"choose user:k={best_k}." in result.stdout.getvalue()


def test_07_uses_list_length_and_tunes_baselines_on_validation(run_notebook, sales_path, split):
    result = run_notebook("07")
    validation = bl.split.last_basket(split.train)
    pop = fit_and_evaluate("pop", *bl.split.calendar(bl.read(sales_path)), n=OVERRIDES["n"], daily=True)

    assert result.tables["lists"].set_index("model").loc["pop", "recall"] == round(pop["recall"], 1)
    for name in ("fresh:", "ease:", "tifu:"):
        specs = [spec for spec in result.tables["tuning"]["model"] if spec.startswith(name)]
        best_spec = max(specs, key=lambda spec: fit_and_evaluate(spec, *validation)["whr_loo"])
        assert len(specs) == 4 and best_spec in list(result.tables["last"]["model"])


def test_07_compares_ranker_to_daily_baseline_with_and_without_development_baskets(run_notebook):
    comparison = run_notebook("07").tables["harder"].set_index(["baskets", "over"])
    calendar = run_notebook("07").tables["calendar"].set_index("model")["whr_loo"]

    assert len(comparison) == 4 and comparison["ranker"].nunique() == 2
    assert (
        comparison.loc[("all", "fresh, on the schedule"), "baseline"] == calendar.filter(like="fresh").item()
    )


def test_10_omits_published_results_for_other_data(run_notebook):
    result = run_notebook("10")

    assert not result.tables["next_basket"]["model"].str.startswith("published").any()
    assert f"recall at {OVERRIDES['n']}" in result.stdout.getvalue()


def test_08_uses_customers_and_steps_parameters(run_notebook, sales_path):
    tables = run_notebook("08").tables
    sample = statistics.sample_customers(bl.read(sales_path), OVERRIDES["customers"], OVERRIDES["seed"])
    expected = fit_and_evaluate("ranker:discovery=0.5", *bl.split.calendar(sample))

    assert list(tables["discovery"]["discovery"]) == list(tables["margin"]["margin"]) == [0, 0.5, 1]
    assert tables["discovery"]["bhr_rnd"][1] == approx_rounded(expected["bhr_rnd"])


def test_09_compares_on_input_file_and_writes_report(run_notebook, sales_path):
    result = run_notebook("09")
    history = fit_and_evaluate("history", *bl.split.calendar(bl.read(sales_path)), daily=True)
    comparison = result.tables["comparison"].set_index("model")

    assert comparison.loc["history", "bhr_rnd"] == approx_rounded(history["bhr_rnd"])
    assert len(bl.load(Path(result.parameters["out"], "report", "model.npz")).baskets.customers) == 100


def test_09_evaluates_emails_over_within_days(run_notebook, sales_path):
    train, test = bl.split.calendar(bl.read(sales_path))
    model = bl.model("history").fit(train)
    lists = model.recommend_many("all", 5, again_only=True, within=OVERRIDES["within"])
    test_lines = test.select(test.day <= train.day[-1] + OVERRIDES["within"]).to_frame()
    is_bought = (lists["customer"] + lists["item"]).isin(test_lines["customer"] + test_lines["item"])
    emails = run_notebook("09").tables["emails"].set_index("model")

    assert emails.loc["history", "precision"] == approx_rounded(100 * is_bought.mean())


def run_script(target, *assignments):
    """Run notebook 01 through tools/run_notebook.py, and return the completed process."""
    command = [sys.executable, ROOT / "tools/run_notebook.py", "--shared", NOTEBOOKS["01"], target]
    return subprocess.run([*command, *assignments], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [("sead=1", "Unknown parameter"), ("level=aisle", "Unknown level"), ("seed=x", "seed=0")],
)
def test_invalid_parameter_exits_with_message_and_no_output(tmp_path, assignment, expected_message):
    process = run_script(tmp_path / "out", assignment, f"out={tmp_path}")

    assert process.returncode == 2 and expected_message in process.stderr
    assert list(tmp_path.iterdir()) == []


def test_stored_notebook_omits_conclusions_for_other_data(tmp_path, sales_path):
    target = tmp_path / "01.ipynb"

    process = run_script(target, f"data={sales_path}", f"out={tmp_path}", "ks=[1]")

    assert process.returncode == 0 and "has no parameter ks" in process.stderr
    assert "agrees with the thesis" in NOTEBOOKS["01"].read_text(encoding="utf-8")
    assert "agrees with the thesis" not in target.read_text(encoding="utf-8")
    assert (tmp_path / "01_repeats.png").exists()


def test_explorer_updates_lists_on_widget_change(sample_path):
    sales = bl.read(sample_path).to_frame().replace("Rocket", "<i>Rocket")
    explorer = Explorer([bl.model(spec).fit(bl.read(sales)) for spec in ("ranker:trees=0", "cos")], n=200)
    explorer.search.value = "oats PORR"
    explorer.set_cart([explorer.matches.value])
    explorer.customer.value = "C001"
    initial_html = explorer.lists.value
    explorer.discovery.value = 1

    assert "goes with Porridge oats in the cart" in initial_html and "of the last 5 baskets" in initial_html
    assert "&lt;i&gt;Rocket" in initial_html
    assert explorer.lists.value != initial_html
