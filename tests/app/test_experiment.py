import heapq
import json
import shutil
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from app.support import EAN, SECONDS_PER_DAY, run_in_process
from basketlab import lists
from basketlab.app import jobs, substitute_cache
from basketlab.app.barcodes import parse_barcode
from basketlab.app.catalogue import Catalogue
from basketlab.app.recommender import Recommender
from basketlab.app.startup import open_experiment
from basketlab.cli import main
from basketlab.errors import InputError
from basketlab.shop.update import get_fit_id


def get_arm(app, shopper):
    store = app.experiment.store
    return store.get_arm(store.find_list_id(shopper.token))


def test_new_lists_are_randomly_assigned(tmp_path, model_paths):
    with run_in_process(tmp_path / "a.db", models=[model_paths["cos"], model_paths["pop"]]) as app:
        arms = Counter(get_arm(app, app.create_shopper()) for _ in range(100))

    assert set(arms) == {("cos", "random"), ("pop", "random")}
    assert min(arms.values()) >= 35


def test_log_only_model_learns_purchases_and_drops_erased_list(tmp_path):
    with run_in_process(tmp_path / "a.db", specs=["cos"]) as app:
        buyer = app.create_shopper()
        other_shopper = app.create_shopper()
        other_shopper.apply_action("add", "Penne")
        assert list(other_shopper.get_suggestions()) == ["Spaghetti"]

        free_text_id = buyer.apply_action("add", text="Ann's pills")["undo"]["item"]
        buyer.buy_items("Penne", "Chewing gum", free_text_id)
        buyer.apply_action("add", "Whole milk")
        buyer.apply_action("undo", **buyer.apply_action("purchase", "Whole milk")["undo"])
        app.update_models()
        suggestions = other_shopper.get_suggestions()
        assert list(suggestions) == ["Chewing gum", "Spaghetti"]
        assert suggestions["Chewing gum"]["reason"] == ""  # a single list is below the minimum support
        assert set(app.experiment.recommenders["cos"].model.baskets.items) == {
            EAN["Penne"],
            EAN["Chewing gum"],
        }

        buyer.send_request("DELETE", "/api/list")
        app.update_models()
        assert list(other_shopper.get_suggestions()) == ["Spaghetti"]


def test_history_model_uses_list_purchases(tmp_path, model_paths):
    with run_in_process(tmp_path / "a.db", models=[model_paths["user"]]) as app:
        shopper = app.create_shopper()
        shopper.buy_items("Penne")
        assert next(iter(shopper.get_suggestions())) == "Whole milk"

        app.update_models()

        assert next(iter(shopper.get_suggestions())) == "Green pesto"


def test_catalogue_defaults_to_model_items(tmp_path, model_paths):
    with run_in_process(tmp_path / "a.db", None, [model_paths["cos"]]) as app:
        shopper = app.create_shopper()
        shopper.apply_action("add", text=EAN["Spaghetti"])

        assert next(iter(shopper.get_suggestions())) == EAN["Tomato sauce"]
        assert app.send_operator_request("GET", "/api/about").json() == {
            "demo": None,
            "products": 9,
            "recommenders": ["cos"],
            "iterative": False,
        }


def test_demo_has_notice_and_no_barcodes(tmp_path):
    with run_in_process(tmp_path / "a.db", None, specs=["pop"]) as app:
        shopper = app.create_shopper()
        (bananas,) = shopper.apply_action("add", text="bananas")["items"]

        assert (bananas["name"], bananas["category"]) == ("Bananas", "Tropical fruit")
        assert not parse_barcode(bananas["item"])
        assert "Fluid milk white only" in shopper.get_suggestions()
        assert "simulated" in shopper.send_request("GET", "/api/about").json()["demo"]


def test_action_is_not_blocked_by_model_thread(app, shopper):
    start_event = threading.Event()
    release_event = threading.Event()

    def block_model_thread():
        start_event.set()
        return release_event.wait(60)

    future = app.client.portal.start_task_soon(app.experiment.run_in_model_thread, block_model_thread)
    start_event.wait(60)

    shopper.apply_action("add", "Penne")
    release_event.set()

    assert future.result()


def test_only_suggestions_use_30_day_horizon(app, shopper, monkeypatch):
    horizons = []

    def record_horizon(model, queries, days, *arguments):
        if days:
            horizons.append(days)
        return model.rank(queries, *arguments)

    monkeypatch.setattr("basketlab.app.recommender.rank_for_period", record_horizon)

    app.send_operator_request("POST", "/api/recommend", {"cart": [EAN["Penne"]]})
    assert horizons == []
    shopper.get_suggestions()
    assert horizons == [30]


@pytest.mark.parametrize("max_unsold", [2_000, 1])
def test_substitutes_without_sales_require_name_overlap(monkeypatch, max_unsold):
    monkeypatch.setattr(substitute_cache, "_MAX_UNSOLD_PER_CATEGORY", max_unsold)
    names = ["Butter", "Almond milk", "Cheddar", "Whole milk", "Yoghurt"]
    catalogue = Catalogue(pd.DataFrame({"item": names, "category": "Dairy"}))
    recommender = Recommender(catalogue, None)

    def get_substitute_names(name, exclude=()):
        return [
            product.name for product in recommender.find_substitutes(catalogue.find_product(name), 3, exclude)
        ]

    assert get_substitute_names("Almond milk") == ["Whole milk"]
    assert get_substitute_names("Almond milk", ["Whole milk"]) == get_substitute_names("Butter") == []


def test_model_items_match_padded_barcodes_and_skip_unknown(tmp_path):
    items = ["0" + EAN["Paper tissues"], EAN["Penne"], "withdrawn"]
    sales = pd.DataFrame({"customer": "a", "item": items, "time": "2023-11-01"})
    bl.model("cos").fit(bl.read(sales)).save(tmp_path / "shop.model")

    with run_in_process(tmp_path / "a.db", models=[tmp_path / "shop.model"]) as app:
        shopper = app.create_shopper()
        shopper.apply_action("add", "Paper tissues")

        assert {name: offer["reason"] for name, offer in shopper.get_suggestions().items()} == {"Penne": ""}


def test_model_without_catalogue_overlap_is_rejected(tmp_path, model_paths):
    (tmp_path / "other.csv").write_text("ean,name\n4006381333931,Pen\n")

    with pytest.raises(InputError, match="None of the items of cos"):
        open_experiment(tmp_path / "a.db", tmp_path / "other.csv", [model_paths["cos"]])


@pytest.mark.parametrize("spec", ["pop", "user"])
def test_model_file_reloads_updates_but_not_other_fits(tmp_path, sales, spec, run_cli, capsys):
    model_path = tmp_path / "shop.model"
    original_model = bl.model(spec).fit(bl.read(sales))
    original_model.save(model_path)
    gum_sales = pd.DataFrame({"customer": range(9), "item": EAN["Chewing gum"], "time": "2023-11-02"})
    gum_sales.to_csv(tmp_path / "new_sales.csv", index=False)

    with run_in_process(tmp_path / "a.db", models=[model_path]) as app:
        for other_model in (bl.model("cos").fit(bl.read(sales)), bl.model(spec).fit(bl.read(gum_sales))):
            other_model.save(model_path)
            app.create_shopper().buy_items("Penne")
            app.update_models()
            assert get_fit_id(app.experiment.recommenders["shop"].model) == get_fit_id(original_model)
            assert "contains a different fit" in capsys.readouterr().err
        model_path.unlink()
        app.update_models()
        assert "Chewing gum" not in app.create_shopper().get_suggestions()

        original_model.save(model_path)
        assert run_cli("update", model_path, tmp_path / "new_sales.csv")[0] == 0
        app.update_models()

        assert "Chewing gum" in app.create_shopper().get_suggestions()
        assert "Reloaded" in capsys.readouterr().err
        loads = app.experiment.database.connection.execute("SELECT recommender, baskets FROM model_loads")
        assert loads.fetchall() == [("shop", 11), ("shop", 20)]


@pytest.mark.parametrize(
    ("name", "spec", "expected_message"),
    [("SHOP", "pop", "conflicts with the logged name"), ("shop", "cos", "Rename the new model's file")],
)
def test_restart_rejects_logged_name_for_other_model(tmp_path, model_paths, name, spec, expected_message):
    first_path = Path(shutil.copy(model_paths["pop"], tmp_path / "shop.model"))
    with run_in_process(tmp_path / "a.db", models=[first_path]) as app:
        app.create_shopper().get_suggestions()
    second_path = Path(shutil.copy(model_paths[spec], tmp_path / f"{name}.model"))

    with pytest.raises(InputError, match=expected_message):
        open_experiment(tmp_path / "a.db", None, [second_path])


def test_list_with_removed_recommender_is_reassigned(tmp_path, model_paths):
    with run_in_process(tmp_path / "a.db", models=[model_paths["cos"]]) as app:
        token = app.create_shopper().token
    with run_in_process(tmp_path / "a.db", models=[model_paths["pop"]]) as app:
        app.create_shopper(token).get_suggestions()

        assert set(app.read_log()["recommender"]) == {"pop"}


def test_iterative_policy_reassigns_only_adaptive_lists(tmp_path, model_paths):
    with run_in_process(
        tmp_path / "a.db", models=[model_paths["cos"], model_paths["pop"]], iterative=True
    ) as app:
        initial_arms = {
            shopper: get_arm(app, shopper) for shopper in (app.create_shopper() for _ in range(20))
        }
        for shopper in initial_arms:
            names = list(shopper.get_suggestions())
            for action in ("accept", "delete"):
                app.clock.now += SECONDS_PER_DAY
                for name in names:
                    shopper.apply_action(action, name)

        app.update_models()

        for shopper, (recommender, assignment) in initial_arms.items():
            shopper.get_suggestions()
            offer = app.read_log().iloc[-1]
            assert (offer["user"], offer["assignment"]) == (shopper.user_id, assignment)
            assert (offer["recommender"] == recommender) == (assignment == "random")
        assert {assignment for _, assignment in initial_arms.values()} == {"random", "adaptive"}


def test_empty_log_has_report_and_no_purchases(app):
    assert jobs.build_report(app.database_path)["verdict"].startswith("No verdict")
    assert jobs.read_purchases(app.database_path).empty


TRUE_RATES = {"cos": lists.Rates(0.20, 0.10, 0.010, 0.005), "pop": lists.Rates(0.06, 0.04, 0.060, 0.025)}


def simulate_shoppers(app, list_count=100, days=90, seed=0):
    """Simulate lists that accept two of three offers, then follow `TRUE_RATES`. Return the transitions."""
    rng = np.random.default_rng(seed)
    start_time = app.clock.now
    event_queue = []
    transition_counts = Counter()

    def schedule_transition(shopper, name, is_purchased):
        switch_rate, delete_rate = TRUE_RATES[get_arm(app, shopper).recommender][is_purchased::2]
        time = app.clock.now + rng.exponential(SECONDS_PER_DAY / (switch_rate + delete_rate))
        heapq.heappush(
            event_queue,
            (time, shopper, name, is_purchased, rng.random() < delete_rate / (switch_rate + delete_rate)),
        )

    for shopper in (app.create_shopper() for _ in range(list_count)):
        declined_name, *accepted_names = shopper.get_suggestions()
        shopper.apply_action("decline", declined_name)
        for name in accepted_names:
            shopper.apply_action("accept", name)
            schedule_transition(shopper, name, False)
    while event_queue and event_queue[0][0] < start_time + days * SECONDS_PER_DAY:
        app.clock.now, shopper, name, is_purchased, is_deletion = heapq.heappop(event_queue)
        shopper.apply_action("delete" if is_deletion else "put_back" if is_purchased else "purchase", name)
        transition_counts[
            get_arm(app, shopper).recommender, lists.Rates._fields[is_purchased + 2 * is_deletion]
        ] += 1
        if not is_deletion:
            schedule_transition(shopper, name, not is_purchased)
    app.clock.now = start_time + days * SECONDS_PER_DAY
    return transition_counts


def test_confidence_intervals_cover_simulated_rates(tmp_path, model_paths, capsys):
    with run_in_process(tmp_path / "a.db", models=[model_paths["cos"], model_paths["pop"]]) as app:
        transition_counts = simulate_shoppers(app)
        report = app.send_operator_request("GET", "/api/admin/benchmark").json()
        csv_text = app.send_operator_request("GET", "/api/admin/export").text
        capsys.readouterr()
        assert main(["lists", str(app.database_path), "--end", report["end"], "--format", "json"]) == 0

    assert {(row["recommender"], row["move"]): row["moves"] for row in report["rates"]} == transition_counts
    true_rates = [getattr(TRUE_RATES[row["recommender"]], row["move"]) for row in report["rates"]]
    rate, low, high = pd.DataFrame(report["rates"])[["rate", "low", "high"]].to_numpy().T
    # Each interval has 95% coverage. Widened by the Bonferroni factor 2.73 / 1.96, all eight must cover.
    assert ((low < true_rates) & (true_rates < high)).sum() >= 7
    assert (abs(np.log(rate / true_rates)) < 2.73 / 1.96 * np.log(high / low) / 2).all()
    assert (high < 3 * low).all()
    assert [row["acceptance"] for row in report["offers"]] == pytest.approx([2 / 3, 2 / 3])
    assert "cos has the fewest deletions" in report["verdict"]

    expected = [row["p_deleted"] for row in report["summary"]]
    (tmp_path / "log.csv").write_text(csv_text)
    summary = lists.benchmark(tmp_path / "log.csv", end=report["end"]).summary
    assert list(summary["p_deleted"]) == pytest.approx(expected)
    assert [row["p_deleted"] for row in json.loads(capsys.readouterr().out)] == pytest.approx(expected)
