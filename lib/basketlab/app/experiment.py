"""The running experiment: assignment of lists to recommenders, and model updates from the event log."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from basketlab import progress
from basketlab.app import jobs
from basketlab.app.catalogue import Catalogue
from basketlab.app.database import Database
from basketlab.app.http_errors import ApiError
from basketlab.app.model_files import ModelFile, record_model_load
from basketlab.app.recommender import Recommender, Suggestion
from basketlab.app.store import Arm, Store, format_user_id
from basketlab.app.worker_pool import WorkerPool
from basketlab.errors import InputError
from basketlab.ingest.event_database import format_csv_page
from basketlab.lists import Policy
from basketlab.models.base import Model

_MIN_UPDATE_INTERVAL_SECONDS = 2
_IDLE_TO_BUSY_RATIO = 3  # updates take at most a quarter of the wall-clock time


class Experiment:
    """Assigns each list in `database` a recommender, serves products from `catalogue`, and updates models.

    `sources`, the initial `models` and `model_files` are keyed by recommender name. With a `policy`,
    adaptive lists can be reassigned. `seed` seeds the random assignment.
    """

    def __init__(
        self,
        database: Database,
        catalogue: Catalogue,
        sources: Mapping[str, jobs.ModelSource],
        models: Mapping[str, Model],
        model_files: Mapping[str, ModelFile],
        policy: Policy | None = None,
        seed: int | None = None,
    ) -> None:
        self.database = database
        self.catalogue = catalogue
        self.policy = policy
        self.store = Store(database.connection, database.clock)
        self.is_demo = any(source.is_demo for source in sources.values())
        self.recommenders: dict[str, Recommender] = {}
        self._sources = dict(sources)
        self._model_files = model_files
        for name in sources:
            self._set_base_model(name, models.get(name))
        for name in model_files:
            database.run_transaction(partial(self._record_model_load, name, models[name]))
        database.run_transaction(lambda: self.store.backfill_labels(catalogue.find_product))
        self._rng = np.random.default_rng(seed)
        self._worker_pool = WorkerPool()
        self._model_thread = ThreadPoolExecutor(1)
        self._report_task: asyncio.Task[dict[str, Any]] | None = None
        self._last_processed_id = 0  # the id of the last event that `update_models` processed
        self._data_version = database.get_data_version()
        self._force_refit = False  # whether the next update refits even without new purchases

    def resolve_recommender_name(self, name: str | None) -> str:
        """Return `name`, by default the first recommender's. Raise ApiError 404 if it is unknown."""
        name = name or next(iter(self.recommenders))
        if name not in self.recommenders:
            raise ApiError(404, f"Unknown recommender. Choose from: {', '.join(self.recommenders)}.")
        return name

    async def run_in_model_thread[T](self, function: Callable[[], T]) -> T:
        """Return `function()`, run in the single search and model thread so as not to block list actions."""
        return await asyncio.wrap_future(self._model_thread.submit(function))

    async def create_list(self) -> tuple[int, str]:
        """Create a list in a random arm, and return its id and token."""
        return await self.database.submit_write(lambda: self.store.create_list(self._sample_arm()))

    async def erase_list(self, list_id: int) -> None:
        """Delete the list `list_id` from the database, and schedule a refit without its events."""
        await self.database.submit_write(lambda: self.store.erase_list(list_id))
        self._force_refit = True
        await self.database.purge_erased_data()

    async def suggest_products(self, list_id: int) -> list[Suggestion]:
        """Return suggestions from the recommender of the list `list_id`, and log them as offers."""
        store = self.store
        if store.get_arm(list_id).recommender not in self.recommenders:  # a restart removed the recommender
            await self.database.submit_write(lambda: store.set_arm(list_id, self._sample_arm()))
        arm = store.get_arm(list_id)
        recommender = self.recommenders[arm.recommender]
        suggestions = await self.run_in_model_thread(
            partial(
                recommender.suggest_products, format_user_id(list_id), store.get_excluded_entries(list_id)
            )
        )
        products = [suggestion.product for suggestion in suggestions]
        offered_products = await self.database.submit_write(lambda: store.log_offers(list_id, products, arm))
        return [suggestion for suggestion in suggestions if suggestion.product in offered_products]

    async def update_models(self) -> None:
        """Reload changed model files, and process the events logged since the previous call."""
        for name, model_file in self._model_files.items():
            if model_file.has_changed():
                await self._reload_model(name, model_file)
        data_version = self.database.get_data_version()
        if data_version != self._data_version:  # a backup was restored
            self._data_version = data_version
            self._last_processed_id = 0
            self._force_refit = True
        after_id = self._last_processed_id
        last_id = self.store.get_last_event_id()
        force_refit = self._force_refit
        self._force_refit = False
        try:
            if self.policy and last_id > after_id:
                await self._reassign_lists(after_id)
            if force_refit or self.store.has_purchase_changes(after_id):
                await self._refit_models(clear_caches=force_refit)
        except Exception:
            self._force_refit |= force_refit
            raise
        self._last_processed_id = last_id

    async def run_update_loop(self) -> None:
        """Call `update_models` periodically until cancelled. A failed update leaves the models unchanged."""
        last_message = ""
        while True:
            start_time = time.monotonic()
            try:
                await self.update_models()
            except Exception as error:
                message = f"The refit failed and will be retried: {error}"
                if message != last_message:
                    progress.log_message(message)
                last_message = message
            busy_seconds = time.monotonic() - start_time
            await asyncio.sleep(max(_MIN_UPDATE_INTERVAL_SECONDS, _IDLE_TO_BUSY_RATIO * busy_seconds))

    async def build_report(self) -> dict[str, Any]:
        """Return the list benchmark up to the current time. Concurrent calls share one job."""
        if self._report_task is None or self._report_task.done():
            self.database.record_heartbeat()
            job = self._worker_pool.run_job(jobs.build_report, self.database.path)
            self._report_task = asyncio.create_task(job)
        return await asyncio.shield(self._report_task)

    async def iter_csv_pages(self) -> AsyncIterator[str]:
        """Yield the event log as pages of CSV text."""
        self.database.record_heartbeat()
        after_id: int | None = 0
        while after_id is not None:
            page, after_id = await self._worker_pool.run_job(format_csv_page, self.database.path, after_id)
            yield page

    def close(self) -> None:
        """Stop the workers, and close the model files and the database."""
        self._worker_pool.close()
        self._model_thread.shutdown(wait=False, cancel_futures=True)
        for model_file in self._model_files.values():
            model_file.close()
        self.database.close()

    def _set_base_model(self, name: str, model: Model | None) -> None:
        """Serve `model`, which is not yet trained on the event log, as the recommender `name`."""
        recommender = Recommender(self.catalogue, model)
        self.recommenders[name] = recommender
        self._sources[name] = replace(self._sources[name], item_id_map=recommender.build_item_id_map())

    def _record_model_load(self, name: str, model: Model) -> None:
        record_model_load(self.database.connection, self.database.clock.transaction_time, name, model)

    async def _reload_model(self, name: str, model_file: ModelFile) -> None:
        try:
            model = await asyncio.to_thread(model_file.load_model)
        except (InputError, OSError) as error:
            return progress.log_message(f"The recommender {name} was not reloaded. {error}")
        self._set_base_model(name, model)
        self._force_refit = True
        progress.log_message(f"Reloaded {model_file.path}: {name} now has {len(model.baskets):,} baskets.")
        await self.database.submit_write(partial(self._record_model_load, name, model))

    async def _refit_models(self, clear_caches: bool) -> None:
        """Refit the log-only models, and extend the history of the other models with `uses_customer`.

        `clear_caches` discards the cached substitutes, which may derive from an erased list.
        """
        sources = {
            name: source
            for name, source in self._sources.items()
            if source.is_log_only or ((model := self.recommenders[name].model) and model.uses_customer)
        }
        if not sources:
            return
        with tempfile.TemporaryDirectory(prefix="basketlab-") as directory:
            for index, name in enumerate(sources.keys() & self._model_files):
                copy_path = Path(directory, f"{index}.model")
                await asyncio.to_thread(self._model_files[name].write_copy, copy_path)
                sources[name] = replace(sources[name], path=copy_path)
            output_path = Path(directory, "models")
            await self._worker_pool.run_job(jobs.refit_models, self.database.path, sources, output_path)
            models = await asyncio.to_thread(jobs.load_refitted_models, output_path)
        for name, model in models.items():
            previous = None if clear_caches else self.recommenders[name]
            self.recommenders[name] = await self.run_in_model_thread(
                partial(Recommender, self.catalogue, model, previous)
            )

    async def _reassign_lists(self, after_id: int) -> None:
        """Apply the policy to the adaptive lists that have events after `after_id`."""
        self.database.record_heartbeat()
        now = pd.Timestamp(self.database.clock.transaction_time, unit="us", tz="UTC")
        reassignments = await self._worker_pool.run_job(
            jobs.compute_reassignments,
            self.database.path,
            after_id,
            self.policy,
            list(self.recommenders),
            now,
        )

        def set_arms() -> None:
            for list_id, name in reassignments.items():
                self.store.set_arm(list_id, Arm(name, "adaptive"))

        await self.database.submit_write(set_arms)

    def _sample_arm(self) -> Arm:
        policy = self.policy or Policy(random_share=1)
        return Arm(*policy.assign(list(self.recommenders), self._rng))
