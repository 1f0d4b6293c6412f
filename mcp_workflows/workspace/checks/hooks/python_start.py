"""Runs as `sitecustomize` in every Python of a check, and waits for a test runner to be imported."""

from __future__ import annotations

import os
import sys
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOOKS = {"_pytest.config": "workflow_hooks.in_pytest", "unittest.runner": "workflow_hooks.in_unittest"}


class RunnerFinder:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in _HOOKS or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = import_module("importlib.util").find_spec(name)
        finally:
            self._searching.discard(name)
        if spec and spec.loader:
            load, hook = spec.loader.exec_module, import_module(_HOOKS[name])

            def load_and_hook(module: Any) -> None:
                load(module)
                if module.__name__ == name:
                    hook.install(module)

            spec.loader.exec_module = load_and_hook
        return spec


def _start() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120
    import_module("workflow_hooks")
    sys.path[:] = [folder for folder in sys.path if folder != here]
    sys.meta_path.insert(0, RunnerFinder())
    # These options stand in for this file where it is not loaded.
    stand_in = os.environ.get("WORKFLOW_OWN_PYTEST_ADDOPTS")
    if stand_in and "PYTEST_ADDOPTS" in os.environ:
        os.environ["PYTEST_ADDOPTS"] = os.environ["PYTEST_ADDOPTS"].replace(stand_in, "")
    # This file hides a worktree's, the system's or the project's own.
    ours = sys.modules.pop("sitecustomize")
    try:
        import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
