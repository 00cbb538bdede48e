"""The imports follow the layers in ARCHITECTURE.md, including those inside functions."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import basketlab as bl

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "lib" / "basketlab"
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}
EXTENSIONS_MODULE = TREES.pop("extensions")


def find_imports(module):
    """Return the library modules that `module` imports, apart from `extensions`."""
    names = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                full_name = f"{node.module}.{alias.name}"
                names.add(full_name if full_name.removeprefix("basketlab.") in TREES else node.module)
    return {name.removeprefix("basketlab.") for name in names if name.startswith("basketlab.")} - {
        "extensions"
    }


def test_imports_follow_documented_layers():
    section = (ROOT / "ARCHITECTURE.md").read_text(encoding="utf-8").split("## ")[1]
    cells = re.findall(r"^\| (`.*?) \|", section, re.M)
    layers = {
        name.removesuffix(".py").rstrip("/"): i
        for i, cell in enumerate(cells)
        for name in cell.split("`")[1::2]
    }
    packages = {module: module.partition(".")[0] for module in TREES}

    assert {*packages.values(), "extensions"} == set(layers)
    assert [(a, b) for a in TREES for b in find_imports(a) if layers[packages[b]] > layers[packages[a]]] == []


def test_import_graph_is_acyclic():
    order = TopologicalSorter({module: find_imports(module) for module in TREES}).static_order()

    assert len(list(order)) == len(TREES)


def test_extensions_module_has_only_lazy_imports():
    _docstring, *statements = EXTENSIONS_MODULE.body

    assert all(isinstance(statement, ast.ImportFrom) and statement.is_lazy for statement in statements)


def test_only_listed_functions_delegate_to_extensions():
    delegating = {
        f"{module}:{function.name}"
        for module, tree in TREES.items()
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        and any(isinstance(node, ast.Name) and node.id == "extensions" for node in ast.walk(function))
    }

    model_methods = [
        "update",
        "erase",
        "save",
        "recommend",
        "recommend_many",
        "recommend_carts",
        "related",
        "audience",
    ]
    assert delegating == {
        *(f"models.base:{name}" for name in model_methods),
        "data.baskets:extend",
        "lists.loading:load_log",  # delegates any input but a tidy DataFrame
        "lists.loading:parse_end",  # delegates a date that is not ISO 8601
        "data.datasets:load",  # delegates a file path
        "data.datasets:completejourney",
        "evaluation.trials:run_trials",  # delegates if daily=True
        "evaluation.sweep:measure_models",  # delegates if daily=True
        "evaluation.sweep:sweep",  # delegates if cluster= or resume= is set
    }


def test_model_interface_is_small():
    members = {
        name for name, value in vars(bl.Model).items() if callable(value) or isinstance(value, property)
    }

    assert {name for name in members if not name.startswith("_")} == {
        *("settings", "spec", "set_spec", "notes", "summary"),
        *("fit", "learn", "set_training_data", "baskets", "purchases"),
        *("score", "cart_matrix", "history_matrix", "rank", "rank_masked", "get_discontinued"),
        *("update", "erase", "last_update", "save"),
        *("recommend", "recommend_many", "recommend_carts", "related", "audience"),
    }
