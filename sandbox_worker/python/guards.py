"""Keeps a script's attribute access away from frames, modules and the runtime's own objects.

Most names are harmless on any object, and run unguarded. The policy sends the rest through here.
"""

import abc
import datetime
import re
import string
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, CoroutineType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NoReturn

from RestrictedPython.transformer import INSPECT_ATTRIBUTES

from sandbox_worker.python.positions import FILENAME, SCRIPT
from sandbox_worker.python.scheduler import missing_await

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_PROTOCOLS = (
    "init post_init repr str format bool int float index len iter next reversed contains call eq ne lt le gt "
    "ge getitem setitem delitem missing enter exit aenter aexit aiter anext await neg pos abs invert round"
)
_SPECIAL_METHODS = {f"__{name}__" for name in _PROTOCOLS.split()} | {
    f"__{prefix}{name}__" for name in _OPERATORS.split() for prefix in ("", "r", "i")
}
DEFINABLE = _SPECIAL_METHODS | {"__hash__", "__slots__"}
_READABLE = _SPECIAL_METHODS | {f"__{name}__" for name in ("name", "qualname", "doc", "cause", "context")}
_READ_WITH_A_CHECK = {"__class__", "__dict__", "__members__"}
_CLOCKS = {"now", "utcnow", "today"}
_CHECKED = _CLOCKS | _READ_WITH_A_CHECK | {"format", "format_map", "obj", "register"}
_PUBLIC_WITH_UNDERSCORE = {"__members__", "_asdict", "_replace", "_fields", "_make", "_field_defaults"}
_ATTRIBUTE_IN_FIELD = re.compile(r"\[[^\]]*\]|\.([^.\[]*)")
_NO_DEFAULT: Any = object()


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_forbidden(name: str) -> bool:
    return name in INSPECT_ATTRIBUTES or (is_special(name) and name not in _READABLE | _READ_WITH_A_CHECK)


def needs_check(name: str) -> bool:
    return name in _CHECKED or (name.startswith("_") and name not in _READABLE)


def unrepeatable(what: str, value: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise RuntimeError(
            f"{what} is not available, because a resumed run must repeat exactly. Pass {value} in `args`."
        )

    return refuse


def _behind_super(value: Any) -> Any:
    stand_in: Any = value
    return stand_in.__self__ if type(value) is super else value


def _is_scripts_own(value: object) -> bool:
    if isinstance(value, FunctionType):
        return value.__code__.co_filename == FILENAME
    value = _behind_super(value)
    return (value if issubclass(type(value), type) else type(value)).__module__ == SCRIPT


def _refuse(name: str) -> NoReturn:
    raise AttributeError(f"`{name}` of this object is not available to a script")


def read(value: Any, name: str, default: Any = _NO_DEFAULT) -> Any:
    """`getattr` for scripts."""
    if type(name) is not str:
        raise TypeError("an attribute's name must be a plain str")
    try:
        return _read(value, name)
    except AttributeError:
        if default is _NO_DEFAULT:
            raise
        return default


def _read(value: Any, name: str) -> Any:
    if is_forbidden(name):
        _refuse(name)
    if name == "__class__":
        return type_of(value)
    if name == "__dict__":
        return variables(value)
    private = name.startswith("_") and name not in _READABLE and name not in _PUBLIC_WITH_UNDERSCORE
    if private and (not _is_scripts_own(value) or is_off_limits(value, name)):
        _refuse(name)
    # An AttributeError holds the object that was searched, which may be one of a library's own.
    if name == "obj" and isinstance(_behind_super(value), AttributeError):
        _refuse(name)
    # The rest is judged by what is found, since super() and typing's aliases pass a name on.
    found = getattr(value, name)
    owner = getattr(found, "__self__", None) if isinstance(found, BuiltinMethodType | MethodType) else None
    if name in ("format", "format_map"):
        if found is getattr(str, name):
            return _checked_format(name)
        if isinstance(found, BuiltinMethodType) and isinstance(owner, str):
            return _checked_format(name, owner)
    if name in _CLOCKS and isinstance(owner, type) and issubclass(owner, datetime.date):
        return unrepeatable(f"{owner.__name__}.{name}()", "the time")
    # It would pass a foreign object off as an instance of the script's class.
    if name == "register" and getattr(found, "__func__", None) is abc.ABCMeta.register:
        _refuse(name)
    return found


def is_off_limits(value: Any, name: str) -> bool:
    """True also for a guarded name that the script's class has only inherited from a library's."""
    value = _behind_super(value)
    owner = value if isinstance(value, type) else type(value)
    inherited = (base for base in (*owner.__mro__, *type(owner).__mro__) if base.__module__ != SCRIPT)
    return is_forbidden(name) or (needs_check(name) and any(name in vars(base) for base in inherited))


def writable(value: Any) -> Any:
    """Modules, and their classes and functions, are shared by the runtime and all the scripts of a run."""
    is_plain_data = type(value) is SimpleNamespace or isinstance(value, BaseException)
    if is_plain_data or _is_scripts_own(value):
        return value
    advice = ': write x["key"] = ...' if isinstance(value, dict) else ""
    raise AttributeError(f"a script cannot set attributes of this {type(value).__name__} object{advice}")


def write(value: Any, name: str, new: Any) -> None:
    if type(name) is not str or is_special(name) or is_forbidden(name):
        _refuse(name)
    setattr(writable(value), name, new)


def variables(value: Any) -> dict[str, Any]:
    if isinstance(value, type | FunctionType | BaseException):
        _refuse("__dict__")
    if type(value) is not SimpleNamespace and not _is_scripts_own(value):
        _refuse("__dict__")
    found: dict[str, Any] = vars(value)
    return found


class _Type:
    """Stands in for `type`, which with three arguments would make classes that no policy has seen."""

    def __call__(self, value: object, *more: object) -> Any:
        if more:
            raise TypeError("type() takes one argument here: write a `class` statement")
        return self if isinstance(value, type) else type(value)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, type)

    def __repr__(self) -> str:
        return "<class 'type'>"


type_of = _Type()


def plain_repr(self: object) -> str:
    return f"<{type(self).__name__} object>"


def shown(value: Any) -> Any:
    """A value in an f-string. A coroutine would leave its address in the prompt."""
    if type(value) is CoroutineType or (type(value) is list and value and type(value[0]) is CoroutineType):
        missing_await()
    return value


def _attributes_in(template: str) -> Iterator[str]:
    for _, field, specification, _ in string.Formatter().parse(template):
        yield from _ATTRIBUTE_IN_FIELD.findall(field or "")
        yield from _attributes_in(specification) if specification else ()


def _checked_format(method: str, *template: str) -> Callable[..., str]:
    """A format string reads attributes by itself, as in `"{0.__class__}"`."""

    def call(*arguments: Any, **keywords: Any) -> str:
        arguments = (*template, *arguments)
        for name in _attributes_in(arguments[0]):
            if is_forbidden(name) or needs_check(name):
                _refuse(name)
        text: str = getattr(str, method)(*map(shown, arguments), **keywords)
        return text

    return call
