"""What a call found, where that is more than that it ran: a review that objects has succeeded as a call."""

from typing import Any, Literal

Finding = Literal[
    "approved", "objected", "gave_up", "unresolved", "check_failed", "nonzero_exit", "not_landed"
]

# The keys of an approval: that of `change()`, and those that scripts with reviewers of their own use.
_APPROVALS = ("approve", "approved", "sound")


def finding_of(
    function: str, role: str | None, value: Any, *, in_worktree: bool
) -> tuple[Finding | None, str]:
    """The finding in a call's answer, `value`, and the reviewer's reason for it."""
    if not isinstance(value, dict):
        return None, ""
    if function == "agent":
        if role == "writer":
            return "gave_up" if value.get("status") == "gave_up" else None, ""
        verdicts = [value[key] for key in _APPROVALS if isinstance(value.get(key), bool)]
        if not (verdicts and in_worktree):
            return None, ""
        return "approved" if all(verdicts) else "objected", str(value.get("reason") or "")
    setbacks: dict[str, tuple[object, Finding]] = {
        "shell": (value.get("code"), "nonzero_exit"),
        "check": (not value.get("ok"), "check_failed"),
        "merge": (value.get("rejected"), "not_landed"),
        "land": (value.get("outcome") not in ("landed", "held"), "not_landed"),
        "change": (value.get("status") not in ("landed", "unchanged", "ready"), "not_landed"),
    }
    holds, finding = setbacks.get(function, (False, None))
    return finding if holds else None, ""
