"""A result read as a review: its findings, and every reason why they may not be all that there is."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from mcp_workflows.domain.status import RunStatus
from mcp_workflows.store.runs import StoredRun

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclass(frozen=True)
class ReviewFinding:
    """One entry of `findings`. A script of the user's own may leave out any part."""

    title: str
    detail: str = ""
    fix: str = ""
    file: str = ""
    line: int | None = None
    severity: Severity | None = None
    # A script that gives no verdict stands by its finding.
    verdict: str = "confirmed"
    category: str = ""


@dataclass(frozen=True)
class Review:
    # None if the result has no such list, which is not the same as an empty one.
    findings: list[ReviewFinding] | None
    gaps: list[str]


def read_review(run: StoredRun) -> Review:
    """Refuted findings are left out."""
    status = run.state().status
    result = None if status.live else run.folder.read_result()
    fields = result if isinstance(result, dict) else {}
    listed, not_covered = fields.get("findings"), fields.get("notCovered")
    gaps = [str(gap) for gap in not_covered] if isinstance(not_covered, list) else []
    if not gaps and not fields.get("complete", True):
        gaps.append("The result says that it is not complete.")
    if status is not RunStatus.COMPLETED:
        gaps.append(f"The run's status is {status}.")
    if not isinstance(listed, list):
        return Review(None, gaps)
    if None in listed:
        gaps.append("The list of findings holds null, as from an agent that failed.")
    findings = (_finding(entry) for entry in listed if entry is not None)
    return Review([finding for finding in findings if finding.verdict != "refuted"], gaps)


def _finding(entry: Any) -> ReviewFinding:
    if not isinstance(entry, dict):
        return ReviewFinding(str(entry))

    def text(*keys: str) -> str:
        return next((entry[key].strip() for key in keys if isinstance(entry.get(key), str)), "")

    line, angles = entry.get("line"), entry.get("angles")
    return ReviewFinding(
        title=text("title", "summary", "message") or "A finding without a title",
        detail=text("detail", "description"),
        fix=text("fix"),
        file=text("file", "path"),
        line=line if type(line) is int and line > 0 else None,
        severity=next((known for known in SEVERITIES if known == text("severity").lower()), None),
        verdict=text("verdict").lower() or "confirmed",
        category=str(angles[0]) if isinstance(angles, list) and angles else text("category"),
    )
