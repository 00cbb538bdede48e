"""Every import from the core into an extension. Each is lazy, and runs only when its feature is used."""
# ruff: noqa: F401

lazy from basketlab.ingest.baskets import extend_baskets
lazy from basketlab.ingest.complete_journey import load_complete_journey
lazy from basketlab.ingest.list_log import read_log
lazy from basketlab.ingest.sales import read as read_sales
lazy from basketlab.ingest.tables import parse_time
lazy from basketlab.model_selection.daily import describe_updates, iter_daily_periods
lazy from basketlab.model_selection.replay import Replay, replay
lazy from basketlab.model_selection.resumable_sweep import run_resumable_sweep
lazy from basketlab.shop.audiences import build_audience
lazy from basketlab.shop.erasure import erase_customers
lazy from basketlab.shop.recommendations import recommend_carts, recommend_many, recommend_one
lazy from basketlab.shop.related_items import find_related_items
lazy from basketlab.shop.storage import save_model
lazy from basketlab.shop.update import update_model
