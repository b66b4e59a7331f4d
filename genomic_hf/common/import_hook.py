"""Run a function once a library has been imported, without importing it ourselves."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _Watcher(MetaPathFinder):
    """Callbacks wait until neither their library nor a module of ours is half imported."""

    def __init__(self) -> None:
        self.waiting: dict[str, Callable[[], None]] = {}
        self.importing = 0

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (fullname in self.waiting or fullname.startswith("genomic_hf.")):
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            self.importing += 1
            try:
                execute(module)
            finally:
                self.importing -= 1
            self.call_those_ready()

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec

    def call_those_ready(self) -> None:
        while not self.importing and (ready := [n for n in self.waiting if n in sys.modules]):
            self.importing += 1
            try:
                self.waiting.pop(ready[0])()
            finally:
                self.importing -= 1


def after_imports(callbacks: dict[str, Callable[[], None]]) -> None:
    """Each key is a module's name. Where several are ready, they run in the order given."""
    watcher = _Watcher()
    watcher.waiting = dict(callbacks)
    sys.meta_path.insert(0, watcher)
    watcher.call_those_ready()
