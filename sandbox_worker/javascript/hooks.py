"""The parts of the engine's C interface that its Python binding does not offer.

They only improve reports. Where the binding exports no symbols (Windows), scripts run without them:
an unhandled rejection goes unseen, a runaway loop has no line, and a full heap may pass for another error.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import _quickjs


class _Value(ctypes.Structure):
    _fields_ = (("payload", c_int64), ("tag", c_int64))


_UNDEFINED = _Value(0, 3)
_INTEGER_TAG, _BOOLEAN_TAG, _EXCEPTION_TAG = 0, 1, 6
_RejectionTracker = ctypes.CFUNCTYPE(None, c_void_p, _Value, _Value, c_bool, c_void_p)
_InterruptHandler = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "JS_SetHostPromiseRejectionTracker": (None, c_void_p, _RejectionTracker, c_void_p),
    "JS_SetInterruptHandler": (None, c_void_p, _InterruptHandler, c_void_p),
    "JS_GetGCThreshold": (c_size_t, c_void_p),
    "JS_GetGlobalObject": (_Value, c_void_p),
    "JS_GetPropertyStr": (_Value, c_void_p, _Value, c_char_p),
    "JS_Call": (_Value, c_void_p, _Value, _Value, c_int, ctypes.POINTER(_Value)),
    "JS_GetException": (_Value, c_void_p),
    "JS_FreeValue": (None, c_void_p, _Value),
}

_engine = ctypes.CDLL(_quickjs.__file__)
# A value has another layout on 32-bit systems.
AVAILABLE = ctypes.sizeof(c_void_p) == 8 and all(hasattr(_engine, name) for name in _SIGNATURES)
if AVAILABLE:
    for _name, (_result, *_parameters) in _SIGNATURES.items():
        getattr(_engine, _name).restype = _result
        getattr(_engine, _name).argtypes = _parameters

# By context: its functions that are told of a rejection and that give the running line.
_functions: dict[int, list[_Value]] = {}
# Called now and then from within running JavaScript.
while_running: list[Callable[[], None]] = []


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


def _pointers(context: Any) -> list[int]:
    """The binding's object starts with the engine's runtime and context."""
    return list((c_void_p * 2).from_address(id(context) + object.__basicsize__))


def came_near(context: Any, memory_bytes: int) -> bool:
    """The next collection is planned at 1.5 times the heap, and that mark stays when the heap is freed."""
    return AVAILABLE and _engine.JS_GetGCThreshold(_pointers(context)[0]) > 0.95 * memory_bytes


def running_line(context: Any) -> int | None:
    """Unlike a call through the binding, this is safe while the engine is in the midst of another."""
    if not AVAILABLE:
        return None
    realm = _pointers(context)[1]
    result = _call(realm, _functions[realm][1])
    return c_int(result.payload).value if result.tag == _INTEGER_TAG else None


def install(context: Any, rejection_listener: str, line_finder: str) -> None:
    """Takes the names of two global functions, which the caller keeps alive."""
    if not AVAILABLE:
        return
    runtime, realm = _pointers(context)
    global_object = _engine.JS_GetGlobalObject(realm)
    names = (rejection_listener, line_finder)
    _functions[realm] = [_engine.JS_GetPropertyStr(realm, global_object, name.encode()) for name in names]
    for value in (*_functions[realm], global_object):
        _engine.JS_FreeValue(realm, value)
    _engine.JS_SetHostPromiseRejectionTracker(runtime, _tracker, None)
    _engine.JS_SetInterruptHandler(runtime, _handler, None)
