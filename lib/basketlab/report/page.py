"""The report's HTML page, rendered from the template `page.html`."""

import base64
import io
from functools import partial
from importlib.resources import files

import jinja2
import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from basketlab.data.baskets import Baskets
from basketlab.errors import format_flags
from basketlab.evaluation.metrics import LABELS
from basketlab.model_selection.comparison import Comparison
from basketlab.model_selection.verdict import MIN_CUSTOMER_COUNT
from basketlab.models.base import Model, is_built_in
from basketlab.models.registry import get_model_class, list_families
from basketlab.plots.accuracy import plot_metric_intervals
from basketlab.plots.style import STYLE
from basketlab.report.contents import build_samples
from basketlab.report.job_metrics import BASELINE_LABELS
from basketlab.report.output_directory import MODEL_FILE


def render_page(comparison: Comparison, winner: Model, tables: dict[str, pd.DataFrame]) -> str:
    """Return the HTML for `comparison`, its fitted `winner` and the `tables` of `build_tables`."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "flags": format_flags,
        "decimal": lambda value: "–" if pd.isna(value) else f"{value:,.2f}",
        "percent": "{:.1f}%".format,
        "ratio": lambda value: f"{value:,.{2 if value < 10 else 1}f}",
        "integer": "{:,}".format,
        "family": _get_family,
        "description": partial(_describe_model, winner.baskets),
    }
    template = environment.from_string((files("basketlab.report") / "page.html").read_text(encoding="utf-8"))
    train, validation = comparison.splits["validation"]
    test = comparison.splits["test"].test
    periods = {"all": winner.baskets, "training": train, "validation": validation, "test": test}
    return template.render(
        comparison=comparison,
        winner=winner,
        source=", ".join(winner.baskets.sources) or "The table",
        jobs={job: rows.to_dict("records") for job, rows in tables["jobs"].groupby("job", sort=False)},
        baseline_labels=BASELINE_LABELS,
        min_customer_count=MIN_CUSTOMER_COUNT,
        samples=build_samples(winner),
        scored_count=comparison.per_basket[comparison.winner.spec][comparison.metric].count(),
        model_file=MODEL_FILE if is_built_in(winner) else None,
        metric_labels=LABELS,
        chart=_render_chart(comparison),
        periods={name: _describe_period(baskets) for name, baskets in periods.items()},
        tables={name: table.to_dict("records") for name, table in tables.items()},
    )


def _get_family(spec: str) -> str:
    return spec.partition(":")[0]


def _describe_model(baskets: Baskets, spec: str) -> str:
    """Return the description of a built-in `spec`, or "" if it uses customers and `baskets` has none."""
    family = _get_family(spec).lower()
    if family not in list_families():
        return ""
    model_class = get_model_class(family)
    return model_class.description if len(baskets.customers) or not model_class.uses_customer else ""


def _describe_period(baskets: Baskets) -> str:
    date_range = " from {first day} to {last day}".format_map(baskets.summary) if baskets.dated else ""
    return f"{len(baskets):,} baskets{date_range}"


def _render_chart(comparison: Comparison) -> str:
    """Return the interval plot of `comparison` as a base64 PNG."""
    results = comparison.results.set_index("model")
    if not comparison.splits["test"].test.dated:  # the legend of the `_frozen` columns refers to days
        results = results.drop(columns=results.filter(like="_frozen").columns)
    with matplotlib.style.context(STYLE):
        figure = Figure(figsize=(8, 1.3 + 0.3 * len(comparison.results)))
        image = io.BytesIO()
        plot_metric_intervals(results, comparison.metric, ax=figure.subplots())
        figure.savefig(image, format="png", metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()
