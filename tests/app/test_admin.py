"""The admin page in Chromium, and its consistency with `basketlab lists`."""

import json
from contextlib import closing

import pandas as pd
import pytest
from playwright.sync_api import expect

from app.support import CATALOGUE_PATH, EAN, SECONDS_PER_DAY, ServerProcess, run_in_process
from basketlab import lists
from basketlab.app import jobs
from basketlab.app.schema import open_for_writing
from basketlab.cli import main

expect.set_options(timeout=60_000)


def write_log(path, rows):
    """Replace the events in `path` with `rows` of (time, list id, item, recommender, state)."""
    with closing(open_for_writing(path)) as connection:
        connection.executescript("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE; DELETE FROM events")
        connection.executemany(
            "INSERT OR IGNORE INTO lists (id, token_hash, recommender, assignment) "
            "VALUES (?, ?, ?, 'random')",
            [(list_id, str(list_id).encode(), name) for _, list_id, _, name, _ in rows],
        )
        connection.executemany(
            "INSERT INTO events (time, list, item, recommender, state, assignment) "
            "VALUES (?, ?, ?, ?, ?, 'random')",
            [(time.value // 1000, *fields) for time, *fields in sorted(rows, key=lambda row: row[0])],
        )
        connection.execute("COMMIT")


def build_first_day_log():
    """Return six hours of events, in which 6 of 75 cos items and 18 of 41 pop items are deleted."""
    start = pd.Timestamp.now("UTC") - pd.Timedelta(hours=6)
    rows = [(start, 1, "own", "", "to_buy")]
    for name, first_list_id, item_count, deleted_count in (("cos", 1, 75, 6), ("pop", 11, 41, 18)):
        for item in range(item_count):
            time = start + pd.Timedelta(minutes=item)
            entry = (first_list_id + item % 10, f"i{item}", name)
            rows += [(time, *entry, "offered"), (time, *entry, "to_buy")]
            rows += [(time + pd.Timedelta(hours=1), *entry, "deleted")] * (item < deleted_count)
    return rows


def build_twelve_day_log():
    log = lists.simulate(users=90, days=12.5, acceptance=dict.fromkeys(lists.EXAMPLE_RATES, 0.7))
    log["time"] += pd.Timestamp.now("UTC") - log["time"].max()
    return [
        (row.time, int(row.user[1:]) + 1, row.item, row.recommender, row.state) for row in log.itertuples()
    ]


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory, model_paths):
    directory = tmp_path_factory.mktemp("admin")
    with ServerProcess(directory, "--catalogue", CATALOGUE_PATH, "--model", model_paths["cos"]) as server:
        yield server


@pytest.fixture
def open_admin_page(browser, server):
    """Yield a function that writes a log and signs in to /admin. Teardown asserts no page errors."""
    context = browser.new_context()
    errors = []

    def sign_in(rows):
        write_log(server.database_path, rows)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.clock.install()
        page.goto(f"{server.url}/admin")
        enter_token(page, server.operator_token)
        expect(page.locator("#verdict")).not_to_be_empty()
        return page

    yield sign_in
    context.close()
    assert not errors


def enter_token(page, token):
    page.get_by_label("Operator's token").fill(token)
    page.get_by_role("button", name="Open").click()


def assert_signed_out(page, message):
    expect(page.get_by_role("status")).to_have_text(message)
    expect(page.get_by_label("Operator's token")).to_be_visible()
    expect(page.get_by_label("Operator's token")).to_have_value("")
    expect(page.get_by_role("button", name="Export")).to_be_hidden()
    assert "6 of 75" not in page.content() and "No verdict" not in page.content()
    assert page.evaluate("sessionStorage.length") == 0


def test_first_day_shows_counts_without_estimates(open_admin_page):
    page = open_admin_page(build_first_day_log())

    expect(page.locator("#counts tbody tr")).to_contain_text(["shoppers' own items", "6 of 75", "18 of 41"])
    expect(page.locator("#needs")).to_contain_text("7 more days")
    expect(page.locator("#offers tbody tr")).to_contain_text(["cos", "pop"])
    expect(page.locator("#summary")).to_be_hidden()
    expect(page.locator("#chart")).to_be_hidden()
    for internal_term in ("(own)", "DataFrame", "header", "km_", "--"):
        assert internal_term not in page.inner_text("body")


def test_curves_and_tables_end_at_observation_horizon(open_admin_page):
    page = open_admin_page(build_twelve_day_log())

    expect(page.locator("#summary tbody tr td:nth-child(2)")).to_have_text(["7", "7", "7"])
    polylines = page.locator("#chart polyline").all()
    # Each curve has a point for each of days 0 to 12.
    assert [len(line.get_attribute("points").split()) for line in polylines] == [13] * 6
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    assert lists.benchmark(download.value.path()).counts["trajectories"].sum() > 400


def test_sign_out_clears_token_and_results(open_admin_page):
    page = open_admin_page(build_first_day_log())
    page.get_by_role("button", name="Sign out").click()

    assert_signed_out(page, "Signed out.")
    enter_token(page, "wrong")
    assert_signed_out(page, "That is not the operator's token.")


@pytest.mark.parametrize("trigger", ["refresh", "export"])
def test_rejected_token_clears_results(open_admin_page, trigger):
    page = open_admin_page(build_first_day_log())
    page.evaluate("() => { const send = fetch; window.fetch = (url) => send(url); }")  # drops the token
    if trigger == "refresh":
        page.clock.fast_forward(20_000)
    else:
        page.get_by_role("button", name="Export").click()

    assert_signed_out(page, "That is not the operator's token.")


def test_report_keeps_all_rows_and_case_distinct_names(tmp_path):
    rows = [
        (*row[:3], {"cos": "EASE", "pop": "ease"}.get(row[3], ""), row[4]) for row in build_first_day_log()
    ]
    write_log(tmp_path / "a.db", rows)
    report = jobs.build_report(tmp_path / "a.db")

    assert [row["recommender"] for row in report["counts"]] == [lists.OWN, "EASE", "ease"]
    assert (len(report["summary"]), len(report["curves"])) == (3 * 3, 3 * 91)


def test_report_database_and_export_share_end_time(tmp_path, model_paths, capsys):
    def run_lists_command(*paths):
        capsys.readouterr()
        assert main(["lists", *map(str, paths), "--format", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    with run_in_process(tmp_path / "a.db", models=[model_paths["cos"]]) as app:
        shopper = app.create_shopper()
        for name in list(EAN)[:6]:
            shopper.apply_action("add", name)
            app.clock.now += SECONDS_PER_DAY
        shopper.apply_action("delete", next(iter(EAN)))
        app.clock.now += 2 * SECONDS_PER_DAY  # two days without events
        report = app.send_operator_request("GET", "/api/admin/benchmark").json()
        (tmp_path / "log.csv").write_text(app.send_operator_request("GET", "/api/admin/export").text)

        assert pd.Timestamp(report["end"]).timestamp() == app.clock.now
        assert report["summary"][0]["km_deleted"] == pytest.approx(1 / 3)  # three items are at risk on day 6
        assert (
            run_lists_command(app.database_path)
            == run_lists_command(tmp_path / "log.csv")
            == report["summary"]
        )
        app.clock.now += SECONDS_PER_DAY

    assert lists.benchmark(app.database_path).end.timestamp() == app.clock.now
    assert run_lists_command(app.database_path, app.database_path) == run_lists_command(app.database_path)
    assert main(["lists", str(app.database_path), str(tmp_path / "log.csv")]) == 2
