"""A workflow's source and what can be known of it without running it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mcp_workflows.domain.access import Access

Language = Literal["javascript", "python"]
Dialect = Literal["value", "envelope"]

EXTENSIONS: dict[Language, str] = {"javascript": ".js", "python": ".py"}


@dataclass(frozen=True)
class PlannedPhase:
    title: str
    detail: str = ""


@dataclass(frozen=True)
class Meta:
    name: str | None = None
    description: str = ""
    when_to_use: str = ""
    phases: tuple[PlannedPhase, ...] = ()
    args: dict[str, Any] | None = None
    access: Access | None = None
    web: bool = False
    dialect: Dialect | None = None
    # It needs a model that can search the web, not only fetch pages.
    search: bool = False


@dataclass(frozen=True)
class Script:
    # Without a BOM, and with LF line ends.
    source: str
    # What the sandbox runs: the source without module syntax, every token at its line and column.
    body: str
    language: Language
    dialect: Dialect = "value"
    meta: Meta = field(default_factory=Meta)
    path: Path | None = None

    @property
    def name(self) -> str:
        return self.meta.name or (self.path.stem if self.path else "workflow")
