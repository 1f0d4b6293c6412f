"""What the hooks of pytest and unittest share."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import re
import tempfile
import traceback
from json import dumps
from typing import Any

_VARIABLE = "WORKFLOW_RESULT_LOGS"
_MOST_FRAMES = 60
_MOST_CHARACTERS = 4000


class ResultLog:
    """Only the outermost runner writes a log, as a test may start another runner."""

    def __init__(self, tool: str) -> None:
        self._folder = os.environ.pop(_VARIABLE)
        self._file = os.fdopen(tempfile.mkstemp(".jsonl", tool + "-", self._folder)[0], "wb", buffering=0)
        self._process, self._getpid = os.getpid(), os.getpid

    @staticmethod
    def is_wanted() -> bool:
        return os.access(os.environ.get(_VARIABLE, ""), os.W_OK)

    def add(self, **entry: object) -> None:
        # A test may fork.
        if self._getpid() == self._process:
            self._file.write(dumps(entry).encode() + b"\n")

    def close(self) -> None:
        self._file.close()
        os.environ[_VARIABLE] = self._folder


def described(error: BaseException) -> dict[str, Any]:
    error = _origin(error)
    steps = list(traceback.walk_tb(error.__traceback__))[-_MOST_FRAMES:]
    frames = [_location(frame.f_code, line) for frame, line in steps]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append([error.filename, error.lineno, ""])
    if isinstance(error, ImportError) and error.path:
        frames.append([error.path, None, ""])
    message, called = "", []
    # Both steps run the project's code, which may be broken in any way.
    with contextlib.suppress(Exception):
        message = str(error)[:_MOST_CHARACTERS]
        if isinstance(error, AssertionError):
            called = [location for frame, line in reversed(steps) for location in _called_on(frame, line)]
    return {"type": type(error).__name__, "message": message, "frames": frames, "called": called}


def _origin(error: Any) -> Any:
    """The error that pytest or doctest has wrapped in one of its own."""
    kind = type(error).__name__
    if kind == "MultipleDoctestFailures":
        return _origin(error.failures[0])
    if kind == "UnexpectedException":
        return error.exc_info[1]
    return (error.__cause__ or error) if kind == "CollectError" else error


def _location(code: Any, line: int | None) -> list[Any]:
    file = code.co_filename if code.co_filename.startswith("<") else os.path.abspath(code.co_filename)  # noqa: PTH100
    return [file, line, getattr(code, "co_qualname", code.co_name)]


def _called_on(frame: Any, line: int) -> list[list[Any]]:
    """The functions that a line names. A failed assertion is most likely their fault."""
    locations = []
    for dotted in re.findall(
        r"(?<![\w.])([A-Za-z_][\w.]*)\(", linecache.getline(frame.f_code.co_filename, line)
    ):
        first, *others = dotted.split(".")
        value = frame.f_locals.get(first, frame.f_globals.get(first))
        for name in others:
            value = inspect.getattr_static(value, name, None)
        if inspect.isfunction(value):
            code = getattr(inspect.unwrap(value), "__code__", value.__code__)
            locations.append(_location(code, code.co_firstlineno))
    return locations
