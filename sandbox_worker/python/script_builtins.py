"""The built-in names of a Python script, and the helpers that the compiler plants calls of."""

import builtins
import sys
from typing import Any

from sandbox_worker.python import guards, ordered_sets
from sandbox_worker.python.loop_closures import keeper

_AS_THEY_ARE = (
    "Ellipsis NotImplemented abs aiter all anext any ascii bin bool bytearray bytes callable chr "
    "classmethod complex dict divmod enumerate filter float format hex int isinstance issubclass iter len "
    "list map max min next object oct ord pow property range repr reversed round slice sorted staticmethod "
    "str sum super tuple zip"
)
_ABSENT = object()


def _build_class(body: Any, name: str, *bases: Any, **keywords: Any) -> Any:
    cls = builtins.__build_class__(body, name, *bases, **keywords)
    cls.__qualname__ = name
    # The usual text holds an address, which would make a prompt differ from run to run.
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = guards.plain_repr
    return cls


def _already_imported(name: str, *_: object) -> None:
    """Serves C code, which imports through its caller's builtins and then reads sys.modules itself."""
    if name not in sys.modules:
        raise ImportError(f"`{name}` is not available to a script")


BUILTINS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in _AS_THEY_ARE.split()},
    **{
        name: value
        for name, value in vars(builtins).items()
        if isinstance(value, type) and issubclass(value, BaseException)
    },
    "set": ordered_sets.Set,
    "frozenset": ordered_sets.FrozenSet,
    "type": guards.type_of,
    "getattr": guards.read,
    "hasattr": lambda value, name: guards.read(value, name, _ABSENT) is not _ABSENT,
    "setattr": guards.write,
    "vars": guards.variables,
    "__build_class__": _build_class,
    "__import__": _already_imported,
    "<hash>": hash,
    "<keeper>": keeper,
    "<operand>": ordered_sets.operand,
    "<read>": guards.read,
    "<set>": ordered_sets.Set,
    "<shown>": guards.shown,
    "<writable>": guards.writable,
}
