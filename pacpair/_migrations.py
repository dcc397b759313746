"""What users saved with earlier releases, in today's form.

A pickle names each class by the module that then held it, and holds the attributes that it then
had. `MOVED` says where those names are now.
"""

import importlib.machinery
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType

# For each old module, the names that a pickle may take from it, and today's module of each.
MOVED: dict[str, dict[str, str]] = {
    "pacpair._host": {"HostArray": "pacpair._core.arrays"},
    "pacpair._status": {"Status": "pacpair._core.status"},
    "pacpair.losses": dict.fromkeys(
        [
            "_Logistic",
            "_entropy",
            "_squared_hinge",
            *(
                f"_{loss}{part}"
                for loss in ("logistic", "hinge", "squared", "exponential", "sigmoid")
                for part in ("", "_floor", "_constants")
            ),
        ],
        "pacpair.losses._margin",
    ),
}


def moved_from(module: str) -> Callable[[str], object]:
    """A module's `__getattr__`, which finds the names that pickles still seek there."""

    def find(name: str) -> object:
        if name not in MOVED.get(module, ()):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"{MOVED[module][name]}:{name}")

    return find


class _MovedModules:
    """The last of Python's finders. It stands in for the modules that are gone."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if not any(f"{old}.".startswith(f"{name}.") for old in MOVED):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # pyright: ignore[reportArgumentType]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = moved_from(module.__name__)


def find_moved_modules() -> None:
    sys.meta_path.append(_MovedModules())  # pyright: ignore[reportArgumentType]
