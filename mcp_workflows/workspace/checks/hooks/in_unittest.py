"""Writes down the results of unittest's own runner, on which Django's and others build."""

from __future__ import annotations

import os
import sys
from typing import Any

from .recording import Records, described

_EVENTS = {
    "startTest": "running",
    "addSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
}


def install(module: Any) -> None:
    """`module` is `unittest.runner`."""
    run = module.TextTestRunner.run

    def run_and_record(runner: Any, suite: Any) -> Any:
        if not Records.are_wanted():
            return run(runner, suite)
        records, make_result = Records("unittest"), runner._makeResult
        runner.failfast = False
        runner._makeResult = lambda: _recording(make_result(), records)
        try:
            result = run(runner, suite)
            records.add(event="end")
            return result
        finally:
            del runner._makeResult
            records.close()

    module.TextTestRunner.run = run_and_record


def _recording(result: Any, records: Records) -> Any:
    def wrap(method: str) -> None:
        original = getattr(result, method)

        def record(test: Any, *details: Any) -> Any:
            has_failed = bool(details) and isinstance(details[-1], tuple)
            is_subtest = type(test).__name__ == "_SubTest"
            if not is_subtest and (has_failed or method != "addSubTest"):
                error = described(details[-1][1]) if has_failed else None
                records.add(event=_EVENTS[method], name=_name(test), error=error)
            return original(test, *details)

        setattr(result, method, record)

    for method in _EVENTS:
        wrap(method)
    return result


def _name(test: Any) -> str:
    script = os.path.splitext(os.path.basename(sys.argv[0]))[0]  # noqa: PTH119, PTH122
    return str(test.id()).replace("__main__.", script + ".")
