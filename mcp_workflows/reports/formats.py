"""The formats of a run's report, and how one becomes a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.reports.html import html_report
from mcp_workflows.reports.jsonl import journal_lines
from mcp_workflows.reports.markdown import markdown_report
from mcp_workflows.reports.sarif import sarif_report
from mcp_workflows.store.runs import StoredRun

Format = Literal["markdown", "jsonl", "html", "sarif"]

REPORTS: dict[Format, Callable[[StoredRun], str]] = {
    "markdown": markdown_report,
    "jsonl": journal_lines,
    "html": html_report,
    "sarif": sarif_report,
}
_EXTENSIONS: dict[str, Format] = {
    "": "markdown",
    ".md": "markdown",
    ".markdown": "markdown",
    ".txt": "markdown",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".html": "html",
    ".htm": "html",
    ".sarif": "sarif",
}


def write_report(run: StoredRun, path: Path, format: Format | None = None) -> None:
    """The file is left as it was unless the whole report could be made."""
    format = format or _EXTENSIONS.get(path.suffix.lower())
    if format is None:
        raise Refusal(
            f"No format goes by {path.suffix}. End the name in .md, .jsonl or .html, or .sarif for findings."
        )
    text = REPORTS[format](run)
    try:
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise Refusal(f"{path} cannot be written ({error.strerror}). Choose another file.") from None
