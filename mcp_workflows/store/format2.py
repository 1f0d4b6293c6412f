"""Upgrades an event of format 2 to format 3, as it is read.

Format 2 kept a worktree's verdict in flags beside it, and told in one note what its branch lacked.
"""

import re
from typing import Any

_UNSAVED = re.compile(
    r"The work could not be checked or committed, and is left in .*? as it is: (.*)", re.DOTALL
)
_LISTS = {
    "nested": "Work in nested repositories is only in the folder, not on the branch: ",
    "overlooked": "Git was told to overlook changes to: ",
    "ignored": "Ignored files are only in the folder, not on the branch: ",
}
_IN_REFLOG = "The branch is unchanged, but `git reflog` in the folder shows other commits."
_CUT = re.compile(r"^\[… [\d,]+ bytes cut; narrow", re.MULTILINE)


def upgraded(event: dict[str, Any]) -> dict[str, Any]:
    if event.get("worktree"):
        event["worktree"] = _worktree(event["worktree"])
    if "worktrees" in event:
        event["worktrees"] = list(map(_worktree, event["worktrees"]))
    # Only a call that is no agent has no model and no usage.
    is_of_agent = event.get("model") or any(event.get("usage", {}).values())
    if isinstance(value := event.get("value"), dict) and "status" in event and not is_of_agent:
        _add_new_keys(value)
    return event


def _add_new_keys(value: dict[str, Any]) -> None:
    if value.keys() >= {"code", "stdout", "stderr"}:
        value["truncated"] = bool(_CUT.search(value["stdout"]) or _CUT.search(value["stderr"]))
    elif value.keys() >= {"path", "branch", "changedFiles"}:
        facts = _facts(value.get("note", ""))
        off_branch = [name for key in _LISTS for name in facts.get(key, ())]
        value |= {"offBranch": off_branch, "gateOutput": None, "check": None}
    elif value.keys() >= {"branch", "commit", "merged", "rejected"}:
        value |= {"unchanged": [], "check": None}


def _worktree(old: dict[str, Any]) -> dict[str, Any]:
    tip, note = old.get("commit") or old.get("base", ""), old.get("note", "")
    verdict = {key: old[key] for key in ("gate", "rejected", "merged", "unfinished") if key in old} | {
        "commit": tip
    }
    if old.get("rejected") == "script":
        verdict, note = verdict | {"reason": note, "turned_down": tip}, ""
    facts = _facts(note)
    is_dirty = "unsaved" in facts or (
        old.get("unfinished", False) and not old.get("commit") and not old.get("is_target")
    )
    if old.get("is_target"):
        # A target's branch was made before its first merge began, but got a commit only when that had ended.
        facts["commit"] = tip
    return {**old, **facts, "last_verdict": verdict, "dirty": is_dirty}


def _facts(note: str) -> dict[str, Any]:
    if unsaved := _UNSAVED.fullmatch(note):
        return {"unsaved": unsaved[1]}
    facts: dict[str, Any] = {"only_in_reflog": _IN_REFLOG in note}
    note = note.replace(_IN_REFLOG, "")
    # The lists are taken from the last to the first, as each ends where the next sentence began.
    for key, opening in reversed(_LISTS.items()):
        before, is_there, names = note.rpartition(opening)
        if is_there:
            facts[key], note = names.strip().removesuffix(".").split(", "), before
    return facts | {"remark": note.strip()}
