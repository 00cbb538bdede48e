"""An installed copy of the library, outside the repository."""

import os
import shutil
import subprocess
import sys

import pytest


@pytest.fixture
def package(repo_root, tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(repo_root / "lib" / "basketlab", tmp_path / "basketlab", ignore=ignore)


def run_python(package, code, **variables):
    """Return the stdout of `code`, in a new process that imports `package` with `variables`."""
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment = inherited | {"PYTHONPATH": str(package.parent), "PYTHONDONTWRITEBYTECODE": "1"} | variables
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def test_library_runs_without_writable_cache(package, tmp_path):
    # A regular file at the path of each cache directory prevents writes, even by root.
    for directory in {source.parent for source in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = """
import importlib, pkgutil, numpy, basketlab
for module in pkgutil.walk_packages(basketlab.__path__, "basketlab."):
    importlib.import_module(module.name)
from basketlab.kernels.top_k import fill_array
fill_array(values := numpy.zeros(2), 7.0)
print(values)
"""

    assert run_python(package, code, HOME=str(home), XDG_CACHE_HOME=str(home)) == "[7. 7.]"


def test_numba_cache_is_invalidated_only_by_imported_modules(package):
    header = "from basketlab.kernels.threads import jit\n"
    (package / "outer.py").write_text(
        f"{header}from basketlab.inner import inner\n@jit\ndef outer(): return inner()"
    )
    code = "from basketlab.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    outputs = []
    for value in (1, 1, 2):
        with (package / "cli" / "fit.py").open("a") as unrelated_module:
            unrelated_module.write("# edited\n")
        (package / "inner.py").write_text(f"{header}@jit\ndef inner(): return {value}")
        outputs.append(run_python(package, code))

    assert outputs == ["1 0", "1 1", "2 0"]
