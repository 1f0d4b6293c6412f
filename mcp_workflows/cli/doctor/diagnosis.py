"""One result of a check. Whatever is not in order comes with its fix."""

from dataclasses import dataclass
from typing import Literal

import typer

from mcp_workflows.domain.text import printable

_COLOURS = {"ok": "green", "warning": "yellow", "broken": "red"}
_STATUS_WIDTH = 9
_CHECK_WIDTH = 16


@dataclass(frozen=True)
class Diagnosis:
    check: str
    status: Literal["ok", "warning", "broken"]
    message: str
    fix: str | None = None

    def line(self) -> str:
        text = printable(self.message + (f"\nFix: {self.fix}" if self.fix else ""))
        indented = text.replace("\n", "\n" + " " * (_STATUS_WIDTH + _CHECK_WIDTH))
        status = typer.style(self.status.ljust(_STATUS_WIDTH), fg=_COLOURS[self.status])
        return status + self.check.ljust(_CHECK_WIDTH) + indented


def fine(check: str, message: str) -> Diagnosis:
    return Diagnosis(check, "ok", message)


def warning(check: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis(check, "warning", message, fix)


def broken(check: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis(check, "broken", message, fix)
