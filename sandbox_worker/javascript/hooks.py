"""The parts of the engine's C interface that its Python binding does not offer.

They are reached through pointers in the binding's objects, so they are used only where the symbols are
exported and the layout has been checked. Elsewhere, as on Windows, `portable.py` does their work.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_long, c_size_t, c_void_p
from typing import Any

import _quickjs


class _Value(ctypes.Structure):
    _fields_ = (("payload", c_int64), ("tag", c_int64))


class _ContextFields(ctypes.Structure):
    """What follows Python's own header in a `_quickjs.Context`."""

    _fields_ = (
        ("runtime", c_void_p),
        ("realm", c_void_p),
        ("has_time_limit", c_int),
        ("time_limit", c_long),
        ("others", c_void_p * 4),
    )


class _ObjectFields(ctypes.Structure):
    """What follows Python's own header in a `_quickjs.Object`."""

    _fields_ = (("context", c_void_p), ("value", _Value))


# The releases whose source the structures and tags in this file were compared with.
_CHECKED_ENGINES = (b"0.17.",)
_UNDEFINED = _Value(0, 3)
_OBJECT_TAG, _INTEGER_TAG, _BOOLEAN_TAG, _EXCEPTION_TAG = -1, 0, 1, 6
_CLOCKS_PER_SECOND = 1_000_000
_RejectionTracker = ctypes.CFUNCTYPE(None, c_void_p, _Value, _Value, c_bool, c_void_p)
_InterruptHandler = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "JS_GetVersion": (c_char_p,),
    "JS_GetRuntime": (c_void_p, c_void_p),
    "JS_SetHostPromiseRejectionTracker": (None, c_void_p, _RejectionTracker, c_void_p),
    "JS_SetInterruptHandler": (None, c_void_p, _InterruptHandler, c_void_p),
    "JS_GetGCThreshold": (c_size_t, c_void_p),
    "JS_Call": (_Value, c_void_p, _Value, _Value, c_int, ctypes.POINTER(_Value)),
    "JS_GetException": (_Value, c_void_p),
    "JS_FreeValue": (None, c_void_p, _Value),
}

_engine = ctypes.CDLL(_quickjs.__file__)
# By realm: its functions that are told of a rejection and that give the running line.
_functions: dict[int, list[_Value]] = {}
# Called now and then from within running JavaScript.
while_running: list[Callable[[], None]] = []


def _fields(layout: type[ctypes.Structure], wrapper: Any) -> Any:
    return layout.from_address(id(wrapper) + object.__basicsize__)


def usable(context: Any) -> bool:
    """Checks the layout against values that we know, before any pointer in it is followed."""
    if not all(hasattr(_engine, name) for name in _SIGNATURES):
        return False
    for name, (result, *parameters) in _SIGNATURES.items():
        getattr(_engine, name).restype = result
        getattr(_engine, name).argtypes = parameters
    sample = context.eval("({})")
    sizes = [type(wrapper).__basicsize__ - object.__basicsize__ for wrapper in (context, sample)]
    if not _engine.JS_GetVersion().startswith(_CHECKED_ENGINES) or sizes != [
        ctypes.sizeof(layout) for layout in (_ContextFields, _ObjectFields)
    ]:
        return False
    fields, held = _fields(_ContextFields, context), _fields(_ObjectFields, sample)
    context.set_time_limit(7)
    seen = (fields.has_time_limit, fields.time_limit, held.context, held.value.tag)
    context.set_time_limit(-1)
    return bool(
        seen == (1, 7 * _CLOCKS_PER_SECOND, id(context), _OBJECT_TAG)
        and _engine.JS_GetRuntime(fields.realm) == fields.runtime
    )


def _call(realm: int, function: _Value, *arguments: _Value) -> _Value:
    result: _Value = _engine.JS_Call(realm, function, _UNDEFINED, len(arguments), (_Value * 3)(*arguments))
    if result.tag == _EXCEPTION_TAG:
        _engine.JS_FreeValue(realm, _engine.JS_GetException(realm))
    return result


def _track_rejection(realm: int, promise: _Value, reason: _Value, handled: bool, _: int) -> None:
    _call(realm, _functions[realm][0], promise, reason, _Value(handled, _BOOLEAN_TAG))


def _let_signals_in(_runtime: int, _: int) -> int:
    """Python handles a signal only while it runs Python code, such as this."""
    for task in while_running:
        task()
    return 0


_tracker, _handler = _RejectionTracker(_track_rejection), _InterruptHandler(_let_signals_in)


class NativeHooks:
    """Watches one script through the engine's own hooks. Make one only where `usable` holds."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._runtime, self._realm = (fields := _fields(_ContextFields, context)).runtime, fields.realm

    def watched(self, source: str) -> str:
        return source

    def original_column(self, line: int, column: int) -> int:
        return column

    def install(self, rejection_listener: Any, line_finder: Any) -> None:
        # The engine gets no reference of its own, so these keep the functions alive.
        self._held = (rejection_listener, line_finder)
        _functions[self._realm] = [_fields(_ObjectFields, function).value for function in self._held]
        _engine.JS_SetHostPromiseRejectionTracker(self._runtime, _tracker, None)
        _engine.JS_SetInterruptHandler(self._runtime, _handler, None)

    def begin_step(self, seconds: float) -> None:
        """The host keeps the time, and asks for the line with a signal."""

    def is_out_of_time(self) -> bool:
        return False

    def running_line(self) -> int | None:
        """Unlike a call through the binding, this is safe while the engine is in the midst of another."""
        result = _call(self._realm, _functions[self._realm][1])
        return c_int(result.payload).value if result.tag == _INTEGER_TAG else None

    def came_near(self, memory_bytes: int) -> bool:
        """The next collection is planned at 1.5 times the heap, and that mark stays when it is freed."""
        return bool(_engine.JS_GetGCThreshold(self._runtime) > 0.95 * memory_bytes)
