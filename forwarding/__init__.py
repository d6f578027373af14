"""Keeps the Python names of earlier releases working. `table.py` lists them; Saltern itself uses today's names."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from inspect import getattr_static
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from forwarding.table import MOVED

#: The table by where each old name is looked for today, since its parent may have moved too.
_moved: dict[str, str] = {}


def current_name(name: str) -> str:
    parent, _, last = name.rpartition(".")
    name = f"{current_name(parent)}.{last}" if parent else last
    return current_name(_moved[name]) if name in _moved else name


for _old in sorted(MOVED, key=lambda old: old.count(".")):
    _moved[current_name(_old)] = MOVED[_old]


def former_names(name: str) -> set[str]:
    found = {old + name.removeprefix(new) for old, new in MOVED.items() if f"{name}.".startswith(f"{new}.")}
    return found.union(*map(former_names, found))


def forward(package: str) -> None:
    """Each top-level package calls this as it is imported."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _add_old_names(sys.modules[package])


def _add_old_names(module: ModuleType) -> None:
    def look_up(name: str) -> Any:
        if (old := f"{module.__name__}.{name}") not in _moved:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return resolve_name(current_name(old))

    vars(module).setdefault("__getattr__", look_up)
    for old, new in _moved.items():  # A renamed method stays on its class under the old name too.
        home, owner, method = ["", *old.rsplit(".", 2)][-3:]
        if home == module.__name__ and isinstance(cls := vars(module).get(owner), type):
            setattr(cls, method, getattr_static(cls, new.rpartition(".")[2]))


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if current_name(name) != name:
            return ModuleSpec(name, _Alias(name, ""))
        if any(old.startswith(f"{name}.") for old in _moved) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _WithOldNames(name, spec.origin or "")
            return spec
        return None


class _Alias(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """Both names give one module, so no model or task is defined twice."""
        sys.modules[module.__name__] = import_module(current_name(module.__name__))


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)
