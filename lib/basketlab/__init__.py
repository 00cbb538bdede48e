"""Grocery recommenders, compared fairly."""

# Lazy, so that `basketlab --help` does not import pandas and numba.
lazy import basketlab.lists as lists
lazy from basketlab.data import datasets, split
lazy from basketlab.data.baskets import Baskets
lazy from basketlab.errors import InputError
lazy from basketlab.evaluation.bootstrap import contrast
lazy from basketlab.evaluation.evaluator import evaluate
lazy from basketlab.evaluation.sweep import sweep
lazy from basketlab.ingest.inspection import inspect
lazy from basketlab.ingest.sales import read
lazy from basketlab.model_selection.comparison import compare
lazy from basketlab.models.base import Model
lazy from basketlab.models.registry import create_model as model
lazy from basketlab.shop.storage import load_model as load

__all__ = [
    "Baskets",
    "InputError",
    "Model",
    "compare",
    "contrast",
    "datasets",
    "evaluate",
    "inspect",
    "lists",
    "load",
    "model",
    "read",
    "split",
    "sweep",
]
