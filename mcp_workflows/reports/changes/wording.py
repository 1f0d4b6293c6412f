"""The phrases about changes that every view shares. They are safe for a terminal."""

import re
from collections.abc import Iterable, Sequence

from mcp_workflows.domain.change import Counts
from mcp_workflows.domain.text import one_line
from mcp_workflows.reports.changes.files import ChangedFile, by_mark
from mcp_workflows.reports.changes.model import Branch, ChangeRow
from mcp_workflows.reports.wording import cost, short_name

GONE = "git no longer has its commits"

# What would steer a terminal or reorder a line. Code must not be able to hide it from its reader.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def spelled_out(code: str) -> str:
    return _UNSEEN.sub(lambda found: "␍" if found[0] == "\r" else ascii(found[0])[1:-1], code)


def path_text(path: str) -> str:
    return spelled_out(path).replace("\n", "\\n").replace("\t", "\\t")


def name_text(name: str) -> str:
    return short_name(name, 100)


def listed(names: Sequence[str], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(short_name(path_text(name), 200) for name in names[:most]) + rest


def tries_text(row: ChangeRow) -> str:
    return f"{row.tries} {'try' if row.tries == 1 else 'tries'}" if row.tries else ""


def cost_text(row: ChangeRow) -> str:
    """Empty for a change that has spent nothing in this run."""
    return cost(usage) if (usage := row.usage).total else ""


def why(row: ChangeRow, width: int = 300) -> str:
    """Why the change has not landed, and what it conflicted with."""
    others = listed(row.conflicts_with, 5)
    conflict = others and f"{'it conflicted' if row.status == 'landed' else 'it conflicts'} with {others}"
    reason = row.reason.replace("it conflicts with other work", conflict) if conflict else row.reason
    return one_line("; ".join(filter(None, ["" if conflict in reason else conflict, reason])), width)


def review_text(row: ChangeRow, width: int = 300) -> str:
    """The reviewer's reason, unless that is also why the change has not landed."""
    reason = one_line(row.review_reason, width)
    return "" if not row.review or reason.rstrip("…") in why(row, width) else reason


def mark_phrases(files: Iterable[ChangedFile], most: int) -> list[str]:
    return [f"{mark}: {listed(paths, most)}" for mark, paths in by_mark(files).items()]


def file_line(file: ChangedFile) -> str:
    notes = ", ".join(filter(None, [path_text(file.note), *file.marks]))
    return f"{path_text(file.path)} {file.lines}" + (f" [{notes}]" if notes else "")


def origin(branch: Branch) -> str:
    commit = branch.span.base[:12]
    return f"{one_line(branch.base_branch, 100)} at {commit}" if branch.base_branch else commit


def counts_text(counts: Counts) -> str:
    figures = {"failing": counts.failing, "passed": counts.passed, "skipped": counts.skipped or None}
    return ", ".join(f"{count:,} {name}" for name, count in figures.items() if count is not None)


def check_text(branch: Branch) -> str:
    """What is known of the branch's check. The caller names the check first."""
    verdict = {"passed": "passed", "failed": "FAILED", "unjudged": "could not be judged"}
    found = verdict.get(branch.gate or "", "has not judged this commit")
    before, after = branch.before, branch.after
    if branch.gate == "passed" and (after.failing if after else branch.has_baseline):
        found = "found nothing newly broken"
    counts = {"Before": before, "After": after}
    told = (
        f" {when}: {counts_text(each)}."
        for when, each in counts.items()
        if each and (each.passed or each.failing)
    )
    return f"{found}.{''.join(told)}"
