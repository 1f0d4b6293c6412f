"""Makes Anthropic's and OpenAI's SDKs import only the parts of themselves that are used.

Each has a generated module for every endpoint and type of its API, and loads hundreds or thousands of them,
though an agent needs one endpoint. So in the modules that list those parts, `from .part import Name` is put
off until the name is first looked up, as `lazy from` does from Python 3.15 on.
"""

import builtins
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any

# Generated code, whose imports have no side effects.
_GENERATED = re.compile(r"(anthropic|openai)\.(types|resources)\b")


def import_sdks_lazily() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        part = _GENERATED.match(name)
        spec = part and PathFinder.find_spec(name, path)
        if not (part and spec):
            return None
        # A type's own module stays as it is, because pydantic reads the names in it to resolve its fields.
        is_list = part[2] == "resources" or spec.submodule_search_locations
        if is_list and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        code, names = self.get_code(module.__name__), _Names(module)
        assert code is not None
        # Python asks the first for a name that the module's own code misses, and the second for other code.
        vars(module).update(__builtins__=names, __getattr__=names.attribute)
        exec(code, vars(module), _TopLevel(names))  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Import:
    """A name that has yet to be imported."""

    source: str
    level: int
    name: str


class _Names(dict[str, Any]):
    """A module's built-in names, followed by those that it has yet to import."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(vars(builtins), __import__=self._import)
        self.loaded = vars(module)
        self._put_off: dict[str, _Import] = {}
        self._own_getattr: Callable[[str], Any] | None = None

    def __missing__(self, name: str) -> Any:
        wanted = self._put_off[name]
        source = __import__(wanted.source, self.loaded, None, [wanted.name], wanted.level)
        value = self.loaded[name] = getattr(source, wanted.name)
        return value

    def attribute(self, name: str) -> Any:
        if name in self._put_off:
            return self[name]
        if self._own_getattr:
            return self._own_getattr(name)
        raise AttributeError(f"module {self.loaded['__name__']!r} has no attribute {name!r}")

    def assign(self, name: str, value: Any) -> None:
        if isinstance(value, _Import):
            self._put_off[name] = value
            # It may hide a name, as the SDK's `PermissionError` hides Python's.
            self.pop(name, None)
            self.loaded.pop(name, None)
        elif name == "__getattr__":
            self._own_getattr = value
        else:
            self.loaded[name] = value

    def _import(self, source: str, scope: Any, local: Any, names: Sequence[str] | None, level: int) -> Any:
        if isinstance(local, _TopLevel) and level and source and names and "*" not in names:
            return SimpleNamespace(**{name: _Import(source, level, name) for name in names})
        return __import__(source, scope, local, names or (), level)


class _TopLevel:
    """Stands in for a module's variables while its top level runs."""

    def __init__(self, names: _Names) -> None:
        self._names = names

    def __getitem__(self, name: str) -> Any:
        return self._names.loaded[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._names.assign(name, value)

    def __delitem__(self, name: str) -> None:
        self._names.loaded.pop(name, None)
