"""A pytest plugin that writes down each result, and lets no failure keep other tests from running."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from .result_log import ResultLog, described


def install(module: Any) -> None:
    """`module` is `_pytest.config`. A plugin that is named in a variable would break a Python without it."""
    get_config = module.get_config
    module.hookimpl(hookwrapper=True)(Logger.pytest_runtest_makereport)
    module.hookimpl(tryfirst=True)(Logger.pytest_configure)

    def with_logger(*arguments: Any, **keywords: Any) -> Any:
        config = get_config(*arguments, **keywords)
        config.pluginmanager.register(Logger(), "workflow-results")
        return config

    module.get_config = with_logger


class Logger:
    def __init__(self) -> None:
        self._log: ResultLog | None = None
        self._root = ""
        self._is_cut_short = False

    def pytest_configure(self, config: Any) -> None:
        # The workers of xdist send their reports to the process that writes the log.
        is_worker = hasattr(config, "workerinput")
        if is_worker or ResultLog.is_wanted():
            config.option.maxfail = 0
            config.option.continue_on_collection_errors = True
        if ResultLog.is_wanted() and not is_worker:
            self._log, self._root = (
                ResultLog("pytest"),
                str(getattr(config, "rootpath", None) or config.rootdir),
            )

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._add(event="running", name=nodeid)

    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and call.excinfo:
            report.workflow_error = described(call.excinfo.value)

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if report.when == "collect":
            report.workflow_error = described(call.excinfo.value)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._add_report("unloaded" if report.failed else "skipped", report, None)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed or report.skipped or (report.passed and report.when == "call"):
            line = report.location[1]
            self._add_report(report.outcome, report, None if line is None else line + 1)

    def pytest_keyboard_interrupt(self) -> None:
        # `pytest.exit()` comes here too, and may ask for code 0.
        self._is_cut_short = True

    def pytest_internalerror(self) -> None:
        self._is_cut_short = True

    def pytest_unconfigure(self) -> None:
        if not self._is_cut_short:
            self._add(event="end")
        if self._log:
            self._log.close()
            self._log = None

    def _add_report(self, event: str, report: Any, line: int | None) -> None:
        error = getattr(report, "workflow_error", None)
        if report.failed and not (error and error["frames"] and error["type"] != "DocTestFailure"):
            error = {"type": "Failed", "message": report.longreprtext[-2000:]}
        self._add(event=event, name=report.nodeid, line=line, error=error)

    def _add(self, **entry: object) -> None:
        if self._log:
            self._log.add(root=self._root, **entry)
