"""Resuming a sweep, and running it on a Dask scheduler with two worker processes."""

import os
import signal
import socket
from dataclasses import dataclass

import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

import basketlab as bl
from basketlab.evaluation import sweep
from basketlab.models.baselines import Popular
from sweep_helpers import SPECS, select_metrics


@pytest.fixture(scope="module")
def split(sample_baskets):
    return bl.split.calendar(sample_baskets)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_resume_reuses_only_matching_results(split, tmp_path, monkeypatch):
    fitted_specs = []
    original = sweep.Sweep.run_job

    def interrupt_third_job(plan, job):
        fitted_specs.extend(model.spec for model in job.values())
        if len(fitted_specs) == 3:
            raise KeyboardInterrupt
        return original(plan, job)

    expected = select_metrics(bl.sweep(SPECS, *split))
    monkeypatch.setattr(sweep.Sweep, "run_job", interrupt_third_job)
    with pytest.raises(KeyboardInterrupt):
        bl.sweep(SPECS, *split, resume=tmp_path)

    assert_frame_equal(select_metrics(bl.sweep(SPECS, *split, resume=tmp_path)), expected)
    assert len(fitted_specs) == 3 + 4
    bl.sweep(SPECS, *split, resume=tmp_path, seed=1)
    bl.sweep(SPECS, split.train.select(slice(1, None)), split.test, resume=tmp_path)
    assert len(fitted_specs) == 7 + 2 * 6


def test_cluster_results_equal_local_results(sample_baskets, split, client, monkeypatch):
    monkeypatch.setattr("basketlab.shop.recommendations._MAX_ROWS_PER_BATCH", 500)
    model = bl.model("ranker").fit(split.train)
    specs = ["ease", "pop", "ranker:trees=20"]
    local, remote = (bl.compare(sample_baskets, specs, cluster=cluster) for cluster in (None, client))

    assert_frame_equal(select_metrics(remote.results), select_metrics(local.results))
    assert_frame_equal(model.recommend_carts(split.test, cluster=client), model.recommend_carts(split.test))


def test_cli_accepts_cluster_address(sample_path, client, run_cli):
    arguments = "evaluate", sample_path, "--model", "cos", "--model", "user", "--format", "csv"

    assert run_cli(*arguments, "--cluster", client.scheduler.address)[:2] == (0, run_cli(*arguments)[1])


def test_sweep_recovers_from_killed_worker(split, client, tmp_path):
    @dataclass(repr=False, eq=False)
    class CrashOnceModel(Popular):
        marker_path: str = ""

        def learn(self):
            if not os.path.exists(self.marker_path):
                open(self.marker_path, "w").close()
                os.kill(os.getpid(), signal.SIGKILL)

    models = [*SPECS, CrashOnceModel(str(tmp_path / "killed"))]
    remote = bl.sweep(models, *split, cluster=client)

    assert (tmp_path / "killed").exists()
    assert_frame_equal(select_metrics(remote), select_metrics(bl.sweep(models, *split)))


def test_unreachable_cluster_gives_input_error(sample_path, run_cli):
    with socket.socket() as idle_socket:
        idle_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{idle_socket.getsockname()[1]}"
        exit_code, _, stderr = run_cli("evaluate", sample_path, "--cluster", address)

    assert exit_code == 2 and "No Dask scheduler answers" in stderr
