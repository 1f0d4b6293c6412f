"""A result's `findings` as SARIF 2.1.0, for code scanning services and editors."""

import json
import os
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import printable
from mcp_workflows.reports.findings import ReviewFinding, read_review
from mcp_workflows.reports.wording import placeholder_note
from mcp_workflows.store.runs import StoredRun

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"critical": "error", "high": "error", "medium": "warning", "low": "note", None: "warning"}


def sarif_report(run: StoredRun) -> str:
    """Raises `Refusal` if there is no list of findings: an empty log would read as a clean review."""
    state, review = run.state(), read_review(run)
    if review.findings is None:
        raise Refusal(
            f"{state.run_id} ({state.status}) has no result with a list of findings, so there is no SARIF to "
            "write. Run code-review or fan-out-audit, or return {findings: [{file, line, severity, title}]}."
        )
    directory = Path(state.started.settings.directory)
    # Services take paths from the top of the repository, and findings give them from the run's folder.
    root = next((top for top in (directory, *directory.parents) if (top / ".git").exists()), directory)
    name = printable(state.started.name)
    results = [_result(finding, name, directory, root) for finding in review.findings]
    gaps = [*review.gaps, *filter(None, [placeholder_note(state)])]
    rules = [
        {"id": rule, "shortDescription": {"text": _plain(f"A finding of {rule}")}}
        for rule in dict.fromkeys(result["ruleId"] for result in results)
    ]
    log = {
        "tool": {"driver": {"name": "mcp-workflows", "version": version("mcp-workflows"), "rules": rules}},
        "automationDetails": {"id": f"{name}/{state.run_id}"},
        "originalUriBaseIds": {"SRCROOT": {"uri": f"{root.as_uri().rstrip('/')}/"}},
        "invocations": [
            {
                "executionSuccessful": not gaps,
                "toolExecutionNotifications": [
                    {"level": "error", "message": {"text": _plain(gap)}} for gap in dict.fromkeys(gaps)
                ],
            }
        ],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [log]}, indent=2) + "\n"


def _result(finding: ReviewFinding, name: str, directory: Path, root: Path) -> dict[str, Any]:
    confirmed = finding.verdict == "confirmed"
    title = finding.title if confirmed else f"{finding.title} ({finding.verdict})"
    text = "\n\n".join(filter(None, [title, finding.detail, finding.fix and f"Fix: {finding.fix}"]))
    level = _LEVELS[finding.severity]
    result: dict[str, Any] = {
        "ruleId": f"{name}/{printable(finding.category)}" if finding.category else name,
        "level": "warning" if level == "error" and not confirmed else level,
        "message": {"text": _plain(text)},
        "properties": {"severity": finding.severity, "verdict": finding.verdict},
    }
    # GitHub refuses the whole log if one result has no location.
    path = Path(os.path.normpath(directory / printable(finding.file))) if finding.file else root
    artifact = {"uri": path.as_uri()}
    if path.is_relative_to(root):
        artifact = {"uri": quote(path.relative_to(root).as_posix()), "uriBaseId": "SRCROOT"}
    region = {"region": {"startLine": finding.line}} if finding.file and finding.line else {}
    result["locations"] = [{"physicalLocation": {"artifactLocation": artifact, **region}}]
    return result


def _plain(text: str) -> str:
    """In a SARIF message, [text](target) is a link and {0} stands for an argument."""
    unlinked = re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", printable(text))
    return re.sub(r"\{(\d+)\}", r"{{\1}}", unlinked)
