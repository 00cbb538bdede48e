import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

from basketlab import lists
from basketlab.app.schema import open_for_writing
from basketlab.cli import main
from basketlab.lists.log import MICROSECONDS_PER_DAY

SAMPLE_PATH = Path(__file__).parents[2] / "data" / "sample_log.csv"


def run_lists(capsys, *arguments):
    code = main(["lists", *map(str, arguments)])
    return code, *capsys.readouterr()


def test_json_goes_to_stdout_and_notes_to_stderr(capsys):
    exit_code, stdout, stderr = run_lists(capsys, SAMPLE_PATH, "--days", "30", "--format", "json")
    columns = ["recommender", "days", "p_deleted", "low", "high", "km_deleted", "trajectories"]

    assert exit_code == 0 and "the log's last time; --end gives another" in stderr
    pd.testing.assert_frame_equal(
        pd.DataFrame(json.loads(stdout))[columns], lists.benchmark(SAMPLE_PATH, days=30).summary[columns]
    )


@pytest.mark.parametrize(
    ("table", "header"),
    [
        ("summary", "p_bought"),
        ("differences", "differ"),
        ("rates", "move"),
        ("offers", "acceptance"),
        ("curves", "to_buy"),
    ],
)
def test_show_prints_selected_table(capsys, table, header):
    assert header in run_lists(capsys, SAMPLE_PATH, "--show", table)[1].splitlines()[0].split()


def test_columns_and_date_format_flags_are_applied(capsys, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("When;Who;item;recommender;state\n01/02/2024;ann;milk;=a;1\n03/02/2024;ann;milk;=a;-1\n")
    flags = [
        "--columns",
        "time=When,user=Who",
        "--date-format",
        "%d/%m/%Y",
        "--show",
        "rates",
        "--format",
        "csv",
    ]

    assert "'=a,to_buy_deleted,0.5," in run_lists(capsys, path, *flags)[1]


@pytest.mark.parametrize(
    "flag",
    ["--days=0", "--days=soon", "--days=nan", "--days=1e9", "--by=shop", "--end=never", "--end=2001-01-01"],
)
def test_invalid_option_error_names_flag(capsys, flag):
    exit_code, stdout, stderr = run_lists(capsys, SAMPLE_PATH, flag)

    assert (exit_code, stdout) == (2, "") and flag.partition("=")[0] in stderr and stderr.count("\n") == 1


def test_database_benchmark_excludes_adaptive_rows_by_default(capsys, tmp_path):
    path = tmp_path / "app.db"
    with closing(open_for_writing(path)) as database:
        database.executemany(
            "INSERT INTO lists (token_hash, recommender, assignment) VALUES (?, 'a', ?)",
            [(b"1", "random"), (b"2", "adaptive")],
        )
        database.executemany(
            "INSERT INTO events (time, list, item, recommender, state, assignment) "
            "VALUES (?, ?, 'milk', 'a', ?, ?)",
            [
                (0, 1, "to_buy", "random"),
                (0, 2, "to_buy", "adaptive"),
                (1 * MICROSECONDS_PER_DAY, 2, "deleted", "adaptive"),
                (4 * MICROSECONDS_PER_DAY, 1, "deleted", "random"),
            ],
        )
    _, stdout, stderr = run_lists(capsys, path, "--show", "rates", "--format", "csv")

    assert "a,to_buy_deleted,0.25," in stdout and "chosen by the adaptive policy: 2" in stderr
    assert (
        "a,to_buy_deleted,0.4,"
        in run_lists(capsys, path, "--show", "rates", "--format", "csv", "--adaptive")[1]
    )


def test_import_does_not_load_matplotlib():
    code = "import sys, basketlab.lists; sys.exit('matplotlib' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_plot_draws_both_estimators_and_escapes_names():
    result = lists.benchmark(lists.simulate({"_<b>$\\x$": (0.2, 0.1, 0.01, 0.01)}, users=20))
    ax = result.plot(Figure().subplots())
    ax.figure.draw_without_rendering()

    assert [line.get_ydata()[-1] for line in ax.lines[:2]] == list(
        result.summary.iloc[-1][["km_deleted", "p_deleted"]]
    )
    assert len(ax.get_legend().texts) == 2
    assert "<b>" not in result._repr_html_()


def test_encoding_flag_is_applied(capsys, tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes("time,user,item,recommender,state\n2024-01-01,ann,masło,a,1\n".encode("cp1250"))

    assert "masło" in run_lists(capsys, path, "--by", "item", "--encoding", "cp1250")[1]
