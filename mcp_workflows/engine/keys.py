"""The key by which a resume finds a call's record. Journals store it, so it must never change."""

import hashlib
import json
from typing import Any

from mcp_workflows.domain.options import Options
from mcp_workflows.engine.call import AgentSetup

# These do not change an answer, or are in the key through what they stand for.
_NOT_IN_KEY = frozenset(
    (
        "label",
        "phase",
        "stall_ms",
        "timeout_ms",
        "max_turns",
        "acceptance",
        "resume",
        "operator",
        "fork",
        "inputs",
        "working_dir",
        "cwd",
        "worktree",
        "own_worktree",
        "read_only",
        "allow_truncated",
    )
)


def _what_is_set(value: object) -> dict[str, Any]:
    """The fields of a gate that are set.

    A field that a later release adds to gates must leave the keys of stored calls as they are.
    """
    return {name: each for name, each in vars(value).items() if each}


_canonical = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), check_circular=False, default=_what_is_set
).encode


def key_ends(
    directory: str, options: Options, agent: AgentSetup | None, more: list[Any]
) -> tuple[str, str | None]:
    """They hold what was asked for, so a new default model keeps the keys."""
    asked = {name: getattr(options, name) for name in options.model_fields_set - _NOT_IN_KEY}
    continues = agent and agent.parent and agent.parent.origin
    instructions = agent.type.instructions if agent and agent.type else ""
    parts = [directory, asked, continues, instructions, *more]
    end = _canonical(parts)[1:]
    if not (agent and agent.gate):
        return end, None
    asked.pop("gate", None)
    asked.pop("gate_access", None)
    return end, _canonical(parts)[1:]


def call_key(function: str, subject: str, end: str) -> str:
    return hashlib.sha256(f'["{function}",{_canonical(subject)},{end}'.encode()).hexdigest()[:32]
