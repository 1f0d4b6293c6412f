"""What `import` gives a script: a listed part of each module, never the module itself.

Left out is all that reaches files, the clock or chance, or takes code or an attribute's name as text.
"""

import abc
import base64
import bisect
import collections
import collections.abc
import contextlib
import copy
import dataclasses
import datetime
import enum
import fnmatch
import functools
import heapq
import itertools
import json
import math
import operator
import posixpath
import re
import shlex
import statistics
import string
import sys
import textwrap
import types
import typing
import unicodedata
import urllib.parse
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from sandbox_worker.python import guards
from sandbox_worker.python.positions import SCRIPT

# The standard library imports these on first use, and by then files are out of reach.
for _name in (
    "_strptime",
    "copyreg",
    *(f"encodings.{c}" for c in ("ascii", "latin_1", "utf_8_sig", "utf_16", "unicode_escape")),
):
    __import__(_name)

# dataclasses looks in a class's module to recognise ClassVar and its like in annotations.
sys.modules[SCRIPT] = types.ModuleType(SCRIPT)
vars(sys.modules[SCRIPT]).update(
    typing=typing,
    dataclasses=dataclasses,
    ClassVar=typing.ClassVar,
    InitVar=dataclasses.InitVar,
    KW_ONLY=dataclasses.KW_ONLY,
)

_FILES = "A script has no files, network or processes: have an agent do that work, or use shell()."
_ADVICE = {
    **dict.fromkeys(("pathlib", "io", "glob", "shutil", "tempfile", "subprocess", "socket"), _FILES),
    **dict.fromkeys(("requests", "httpx", "http", "urllib"), _FILES),
    **dict.fromkeys(("threading", "multiprocessing", "concurrent"), "Use parallel() or asyncio.gather()."),
    **dict.fromkeys(("uuid", "secrets"), "A resumed run must repeat exactly: pass such values in `args`."),
    "sys": "Read input from `args`, and write `return` to finish.",
    "argparse": "Read input from `args`.",
    "logging": "Use log().",
    "pydantic": "Give agent() a JSON Schema as a dict.",
}


class Facade:
    __slots__ = ("__dict__", "_name")

    def __init__(self, name: str, members: dict[str, Any]) -> None:
        self._name = name
        vars(self).update(members)

    def __getattr__(self, name: str) -> NoReturn:
        offered = ", ".join(vars(self))
        raise AttributeError(f"`{self._name}.{name}` is not available. `{self._name}` offers: {offered}.")

    def __repr__(self) -> str:
        return f"<module '{self._name}'>"


def not_importable(path: str, offered: Iterable[str]) -> str:
    advice = _ADVICE.get(path.partition(".")[0], "agent() and the other workflow functions need no import.")
    return f"`{path}` cannot be imported. {advice} A script can import: {', '.join(sorted(offered))}."


def _dataclass(cls: Any = None, /, **options: Any) -> Any:
    if cls is None:
        return lambda cls: _dataclass(cls, **options)
    # dataclasses builds source code from the names of the fields.
    for name in guards.writable(cls).__annotations__:
        if type(name) is not str or not name.isidentifier() or guards.is_off_limits(cls, name):
            raise TypeError(f"{name!r} cannot be the name of a field")
    if vars(cls).get("__repr__") is guards.plain_repr and options.get("repr", True):
        del cls.__repr__
    return dataclasses.dataclass(cls, **options)


def _wraps(wrapped: Any) -> Callable[[Any], Any]:
    return lambda wrapper: functools.update_wrapper(
        guards.writable(wrapper), wrapped, ("__name__", "__qualname__", "__doc__"), ()
    )


def _attrgetter(*paths: str) -> Callable[[Any], Any]:
    def get(value: Any) -> Any:
        found = tuple(functools.reduce(guards.read, path.split("."), value) for path in paths)
        return found if len(found) > 1 else found[0]

    return get


def _methodcaller(name: str, /, *arguments: Any, **keywords: Any) -> Callable[[Any], Any]:
    return lambda value: guards.read(value, name)(*arguments, **keywords)


def _only(module: types.ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _all(module: types.ModuleType, but: str = "") -> dict[str, Any]:
    names = getattr(module, "__all__", None) or dir(module)
    return _only(module, " ".join(name for name in names if name[0] != "_" and name not in but.split()))


def _refusing(module: str, names: str, value: str) -> dict[str, Any]:
    return {name: guards.unrepeatable(f"{module}.{name}()", value) for name in names.split()}


_MEMBERS = {
    "abc": _only(abc, "ABC abstractmethod"),
    "base64": _only(base64, "b64encode b64decode urlsafe_b64encode urlsafe_b64decode"),
    "bisect": _all(bisect),
    "collections": _only(collections, "ChainMap Counter OrderedDict defaultdict deque namedtuple"),
    "collections.abc": _all(collections.abc, but="ByteString"),
    "contextlib": _only(contextlib, "asynccontextmanager contextmanager nullcontext suppress"),
    "copy": _only(copy, "copy deepcopy"),
    "dataclasses": _only(dataclasses, "FrozenInstanceError InitVar KW_ONLY MISSING asdict astuple field")
    | _only(dataclasses, "fields is_dataclass replace")
    | {"dataclass": _dataclass},
    "datetime": _only(datetime, "UTC date datetime time timedelta timezone"),
    "enum": _only(enum, "Enum IntEnum StrEnum auto unique"),
    "fnmatch": _all(fnmatch),
    "functools": _only(functools, "cache cached_property cmp_to_key lru_cache partial reduce total_ordering")
    | {"wraps": _wraps},
    "heapq": _all(heapq),
    "itertools": _all(itertools),
    "json": _only(json, "JSONDecodeError JSONDecoder dumps loads"),
    "math": _all(math),
    "operator": _all(operator) | {"attrgetter": _attrgetter, "methodcaller": _methodcaller},
    "os": {"sep": "/"},
    "os.path": _only(
        posixpath, "basename commonpath commonprefix dirname isabs join normpath split splitext"
    ),
    "random": _refusing(
        "random",
        "Random choice choices randint random randrange sample seed shuffle uniform",
        "a seed or the values",
    ),
    "re": _all(re, but="template"),
    "shlex": _only(shlex, "join quote split"),
    "statistics": _all(statistics, but="NormalDist kde_random"),
    "string": _all(string, but="Formatter"),
    "textwrap": _only(textwrap, "dedent fill indent shorten wrap"),
    "time": _refusing(
        "time", "gmtime localtime monotonic perf_counter sleep strftime time time_ns", "the time"
    ),
    "types": _only(types, "SimpleNamespace"),
    "typing": _only(
        typing, "Annotated Any AsyncIterator Awaitable Callable ClassVar Coroutine DefaultDict Dict"
    )
    | _only(
        typing, "Final FrozenSet Generator Generic Iterable Iterator List Literal Mapping NamedTuple NoReturn"
    )
    | _only(typing, "NotRequired Optional Protocol Required Self Sequence Set TYPE_CHECKING Tuple Type")
    | _only(typing, "TypeAlias TypeVar TypedDict Union cast"),
    "unicodedata": _only(unicodedata, "category combining east_asian_width name normalize"),
    "urllib": {},
    "urllib.parse": _only(urllib.parse, "parse_qs parse_qsl quote quote_plus unquote unquote_plus urldefrag")
    | _only(urllib.parse, "urlencode urljoin urlparse urlsplit urlunparse urlunsplit"),
}

MODULES = {name: Facade(name, members) for name, members in _MEMBERS.items()}
for _name, _facade in MODULES.items():
    if "." in _name:
        _parent, _child = _name.split(".")
        vars(MODULES[_parent])[_child] = _facade
