"""The plotting functions, and the output directory and conclusions of `Outputs`."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basketlab.notebook import Outputs
from basketlab.plots import accuracy
from basketlab.plots.intervals import plot_intervals


@pytest.fixture(autouse=True)
def use_agg_backend():
    plt.switch_backend("agg")
    with plt.rc_context():
        yield
    plt.close("all")


def get_ytick_labels(ax):
    """Return the y tick labels of `ax`, from top to bottom."""
    labels = sorted(ax.get_yticklabels(), key=lambda text: -ax.transData.transform(text.get_position())[1])
    return [text.get_text() for text in labels]


RESULTS = pd.DataFrame(
    {"whr_loo": [2, 9, 5], "low": [1, 7, 4], "high": [3, 10, 8], "bhr_pop": [3, 1, 2]}, ["pop", "ease", "cos"]
)


def test_plot_intervals_sorts_labels_estimates_and_intervals_together():
    ax = plot_intervals(RESULTS, "whr_loo", "wHR(loo)", baseline=4)
    intervals, dots = ax.collections

    assert get_ytick_labels(ax) == ["ease", "cos", "pop"]
    assert dots.get_offsets().tolist() == [[9, 0], [5, 1], [2, 2]]
    assert [list(line[:, 0]) for line in intervals.get_segments()] == [[7, 10], [4, 8], [1, 3]]
    assert list(ax.lines[0].get_xdata()) == [4, 4]


def test_plot_intervals_legend_does_not_overlap_axes():
    ax = plot_intervals(RESULTS.assign(whr_loo_frozen=1), "whr_loo", "wHR(loo)")
    ax.figure.draw_without_rendering()

    assert not ax.get_legend().get_window_extent().overlaps(ax.bbox)


def test_plot_metric_bars_sorts_each_panel_by_its_metric():
    left_ax, right_ax = accuracy.plot_metric_bars(RESULTS, ["whr_loo", "bhr_pop"]).axes

    assert get_ytick_labels(left_ax) == ["ease", "cos", "pop"]
    assert get_ytick_labels(right_ax) == ["pop", "cos", "ease"]


def test_plot_metric_curves_sorts_x_and_varies_color_and_marker():
    table = pd.DataFrame({"model": "bsrw", "line": list("aaabbb"), "d": [3, 1, 2] * 2, "whr_loo": range(6)})

    curve_a, curve_b = accuracy.plot_metric_curves(table, "d", "line", "d", ["whr_loo"]).axes[0].lines

    assert curve_a.get_xydata().tolist() == [[1, 1], [2, 2], [3, 0]]
    assert curve_a.get_color() != curve_b.get_color() and curve_a.get_marker() != curve_b.get_marker()


@pytest.fixture
def displayed(tmp_path, monkeypatch):
    """The conclusions that `Outputs` displays, with an empty notebooks/ as the working directory."""
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    monkeypatch.delenv("BASKETLAB_FIGURES", raising=False)
    monkeypatch.setattr(pd, "set_option", lambda *_: None)
    displayed = []
    monkeypatch.setattr("basketlab.notebook.display", lambda markdown: displayed.append(markdown.data))
    return displayed


REFERENCE_PARAMETERS = {"data": "tafeng", "ks": [1, 2]}
DEFAULTS = REFERENCE_PARAMETERS | {"seed": 0, "out": None}


@pytest.mark.parametrize(
    ("overrides", "directory_name", "expected"),
    [
        ({}, "figures", ["It wins."]),
        ({"out": "../custom"}, "custom", ["It wins."]),
        ({"data": "sales.csv"}, "output", []),
        ({"data": pd.DataFrame({"item": ["a"]})}, "output", []),
        ({"seed": 1}, "output", []),
        ({"ks": np.array([1, 3]), "out": "../custom"}, "custom", []),
    ],
)
def test_only_reference_run_displays_conclusions_and_writes_tracked_files(
    tmp_path, displayed, overrides, directory_name, expected
):
    outputs = Outputs("01", DEFAULTS | overrides, REFERENCE_PARAMETERS)

    outputs.save_table("results", RESULTS)
    outputs.show_conclusion("It wins.")

    assert list(tmp_path.glob("*/*")) == [tmp_path / directory_name / "01_results.csv"]
    assert displayed == expected


def test_reverting_parameter_does_not_restore_reference_run(displayed):
    variables = dict(DEFAULTS)
    outputs = Outputs("01", variables, REFERENCE_PARAMETERS)

    variables["seed"] = 1
    outputs.save_table("results", RESULTS)
    variables["seed"] = 0
    outputs.show_conclusion("It wins.")

    assert displayed == [] and outputs.directory.name == "output"


def test_non_reference_run_rejects_tracked_directory(displayed):
    with pytest.raises(bl.InputError, match="another directory"):
        Outputs("01", DEFAULTS | {"data": "sales.csv", "out": "../figures"}, REFERENCE_PARAMETERS)
