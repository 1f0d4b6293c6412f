"""The exit code that tells a program how a run went."""

import sys
from typing import Annotated

import typer

from mcp_workflows.domain.status import RunStatus
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.reports.findings import SEVERITIES, Severity, read_review
from mcp_workflows.store.runs import StoredRun

_NOT_FINISHED, _INCOMPLETE, _FOUND = 1, 3, 4
_BY_STATUS = {RunStatus.COMPLETED: 0, RunStatus.COMPLETED_WITH_ERRORS: _INCOMPLETE}

FailOn = Annotated[
    Severity | None,
    typer.Option(
        help="Exit 4 for a confirmed finding at or above this, and never 0 for an incomplete review."
    ),
]


def exit_code(run: StoredRun, fail_on: Severity | None) -> int:
    """Where `fail_on` decides it, the reason goes to stderr."""
    code = _BY_STATUS.get(run.state().status, _NOT_FINISHED)
    if fail_on is None:
        return code
    review, severities = read_review(run), SEVERITIES[: SEVERITIES.index(fail_on) + 1]
    findings = review.findings or []
    verdicts = [finding.verdict for finding in findings if finding.severity in severities]
    # An uncertain finding was looked into and not borne out. These were not looked into.
    unjudged = sum(verdict not in ("confirmed", "uncertain") for verdict in verdicts)
    if run.state().started.settings.dry_run:
        code, reason = code or _INCOMPLETE, "a dry run reviews nothing"
    elif confirmed := verdicts.count("confirmed"):
        code, reason = _FOUND, f"{counted(confirmed, 'confirmed finding')} at or above {fail_on}"
    elif review.gaps:
        code, reason = code or _INCOMPLETE, f"the review is incomplete. {one_line(review.gaps[0], 300)}"
    elif review.findings is None:
        code, reason = _INCOMPLETE, "the result has no list of findings"
    elif unjudged:
        code, reason = _INCOMPLETE, f"nobody verified {counted(unjudged, 'finding')} at or above {fail_on}"
    elif any(finding.severity is None for finding in findings):
        code, reason = _INCOMPLETE, f"a finding's severity is none of {', '.join(SEVERITIES)}"
    else:
        return code
    print(f"--fail-on: {reason.rstrip('.')}.", file=sys.stderr)
    return code
