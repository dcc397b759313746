"""Imports point only downwards, and never in a circle."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import pacpair

ROOT = Path(pacpair.__file__).parent
# From the bottom. Each part may import those before it, and the libraries that they and it add.
LIBRARY = {
    "_migrations": "jax numpy",
    "_core": "equinox filelock jaxtyping lazy_loader optax scipy",
    "constraints": "",
    "pairs": "",
    "models": "",
    "losses": "",
    "adversary": "",
    "sampling": "",
    "training": "tqdm",
    "online": "",
    "_core.style": "matplotlib",
    "sweeps": "pandas",
    "metrics": "",
    "trust": "",
    "theory": "",
    "paper": "",
}
APPLICATIONS = {
    "_apps.defaults": "",
    "_apps.selection": "",
    "_apps.ratings": "",
    "_apps.audit": "sklearn",
    "estimators": "threadpoolctl",
    "_apps": "",
    "_apps.tables": "arff bs4 clevercsv fsspec openpyxl pyarrow",
    "io": "",
    "_apps.report": "jinja2",
    "workflows": "",
    "cli": "click joblib platformdirs",
}
LAYERS = LIBRARY | APPLICATIONS


def module_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = [path for path in ROOT.rglob("*.py*") if path.suffix in (".py", ".pyi")]
MODULES = {module_of(path) for path in FILES}


def imports(path):
    """The modules that a file imports, wherever it does so, and for types too."""
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = ".".join(filter(None, [package if node.level else "", node.module]))
            for alias in node.names:
                yield name if (name := f"{module}.{alias.name}") in MODULES else module


def level(module):
    package = module.split(".")[0]
    if package == "pacpair":
        parts = [part for part in LAYERS if f"{module}.".startswith(f"pacpair.{part}.")]
        return list(LAYERS).index(max(parts, key=len)) if parts else len(LAYERS)
    if package in sys.stdlib_module_names:
        return 0
    added = [package in libraries.split() for libraries in LAYERS.values()]
    return added.index(True) if any(added) else len(LAYERS) + 1


def test_no_module_imports_from_above():
    upward = [
        (module_of(path), name)
        for path in FILES
        for name in imports(path)
        if level(name) > level(module_of(path))
    ]
    assert not upward


def test_no_files_import_each_other_in_a_circle():
    order = graphlib.TopologicalSorter()
    for path in FILES:
        order.add(module_of(path), *MODULES.intersection(imports(path)))
    assert set(order.static_order()) == MODULES


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import pacpair.cli", "jax"),
        ("from pacpair.io import load_model", "jax sklearn"),
        ("from pacpair import train, paper, sweep, trust", "pandas sklearn matplotlib scipy.stats"),
    ],
)
def test_imports_are_lazy(statement, absent):
    program = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "pacpair" in loaded
    assert not set(absent.split()) & set(loaded)
