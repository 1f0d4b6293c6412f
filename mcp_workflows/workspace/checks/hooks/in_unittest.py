"""Writes down the results of unittest's own runner, on which Django's and others build."""

from __future__ import annotations

import os
import sys
from typing import Any

from .result_log import ResultLog, described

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

    def run_and_log(runner: Any, suite: Any) -> Any:
        if not ResultLog.is_wanted():
            return run(runner, suite)
        log, make_result = ResultLog("unittest"), runner._makeResult
        runner.failfast = False
        runner._makeResult = lambda: _logging(make_result(), log)
        try:
            result = run(runner, suite)
            log.add(event="end")
            return result
        finally:
            del runner._makeResult
            log.close()

    module.TextTestRunner.run = run_and_log


def _logging(result: Any, log: ResultLog) -> Any:
    def wrap(method: str) -> None:
        original = getattr(result, method)

        def log_and_pass_on(test: Any, *details: Any) -> Any:
            has_failed = bool(details) and isinstance(details[-1], tuple)
            is_subtest = type(test).__name__ == "_SubTest"
            if not is_subtest and (has_failed or method != "addSubTest"):
                error = described(details[-1][1]) if has_failed else None
                log.add(event=_EVENTS[method], name=_name(test), error=error)
            return original(test, *details)

        setattr(result, method, log_and_pass_on)

    for method in _EVENTS:
        wrap(method)
    return result


def _name(test: Any) -> str:
    script = os.path.splitext(os.path.basename(sys.argv[0]))[0]  # noqa: PTH119, PTH122
    return str(test.id()).replace("__main__.", script + ".")
