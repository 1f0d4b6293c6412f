"""Upgrades an event of format 1 to format 2, as it is read."""

from typing import Any

from mcp_workflows.domain.effects import EVERYTHING, OUTSIDE


def upgraded(kind: str, event: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The events of format 2 that stand for one of format 1."""
    if kind == "call_started" and event.get("changed") is None:
        # Format 1 knew only whether a call could write.
        event |= {"changed": [OUTSIDE] if event["effects"] else [], "seen": sorted(EVERYTHING)}
    worktree = event.get("worktree")
    if not worktree or worktree.get("name"):
        return [(kind, event)]
    # A worktree had no name and no verdict, so the outcome of its call stands for that.
    is_rejected = event.get("cause") == "gate"
    is_finished = is_rejected or event.get("status") == "succeeded"
    worktree |= {"gate": "failed" if is_rejected else None, "unfinished": not is_finished}
    if kind == "call_finished":
        return [("worktree_changed", {"call": event["call"], "worktree": dict(worktree)}), (kind, event)]
    return [(kind, event)]
