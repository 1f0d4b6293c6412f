"""How each agent is started. Those that we know offer only the task's tools, and ask before each call."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mcp_workflows.agents.coding.backend import Attempt
from mcp_workflows.agents.coding.lent_tools import SERVER_NAME
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import ToolKind


@dataclass(frozen=True)
class AgentCommand:
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    # A command that runs the agent's own.
    wrapper: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Traits:
    launch: Callable[[Attempt], AgentCommand]
    forks: bool = False
    # Its `usage` covers only the last of a prompt's requests.
    counts_last_request: bool = False
    # Its own tool cannot read the folders in `read_paths`, such as those of skills.
    reads_only_workspace: bool = False
    # Finds a provider's error in its log, for an agent that would try again and again in silence.
    logged_error: str | None = None


_GEMINI_TOOLS: dict[ToolKind, list[str]] = {
    "read": ["read_file"],
    "search": ["glob", "grep_search", "list_directory"],
    "edit": ["replace", "write_file"],
    "shell": ["run_shell_command"],
    "web": ["google_web_search"],
}
_OPENCODE_TOOLS: dict[ToolKind, list[str]] = {
    "read": ["read"],
    "search": ["glob", "grep", "list"],
    "edit": ["edit"],
    "shell": ["bash"],
    "web": ["websearch"],
}


def _own_tools(attempt: Attempt, by_kind: dict[ToolKind, list[str]]) -> list[str]:
    return [tool for kind, tools in by_kind.items() if kind in attempt.own_kinds for tool in tools]


def _gemini(attempt: Attempt) -> AgentCommand:
    rules = [
        ("*", "deny", 998),
        *(
            (f"mcp_{SERVER_NAME}_{tool}", "allow", 999)
            for tool in (attempt.lent.names if attempt.lent else ())
        ),
        *((tool, "ask_user", 999) for tool in _own_tools(attempt, _GEMINI_TOOLS)),
    ]
    policy = attempt.scratch / "policy.toml"
    policy.write_text(
        "".join(
            f'[[rule]]\ntoolName = "{tool}"\ndecision = "{decision}"\npriority = {priority}\n'
            for tool, decision, priority in rules
        )
    )
    scope = attempt.task.scope
    arguments = [
        *("--approval-mode=default", "--extensions=none", f"--allowed-mcp-server-names={SERVER_NAME}"),
        # An administrator's own policies would void the second, so the first stands in.
        *(f"--policy={policy}", f"--admin-policy={policy}"),
        *(f"--include-directories={root}" for root in scope.roots if root != scope.directory),
    ]
    return AgentCommand(arguments)


def _opencode(attempt: Attempt) -> AgentCommand:
    scope = attempt.task.scope
    outside = {"*": "allow" if scope.access is Access.FULL else "ask"}
    # The last rule that fits wins, and an agent's rules come after the user's.
    permission = {
        "*": "deny",
        "external_directory": outside | {f"{root}/*": "allow" for root in (*scope.roots, *scope.read_paths)},
        f"{SERVER_NAME}_*": "allow",
        **dict.fromkeys(_own_tools(attempt, _OPENCODE_TOOLS), "ask"),
    }
    users = {}
    with suppress(ValueError):
        users = json.loads(os.environ.get("OPENCODE_CONFIG_CONTENT", ""))
    settings = users | {
        "default_agent": "workflow",
        # A title would cost a request for each call.
        "agent": {"workflow": {"mode": "primary", "permission": permission}, "title": {"disable": True}},
        "experimental": {"continue_loop_on_deny": True, "mcp_timeout": 14 * 24 * 3600 * 1000},
        "share": "disabled",
        "snapshot": False,
    }
    # The project's config could start programs, and the task's instructions hold its AGENTS.md already.
    return AgentCommand(
        ["--print-logs", "--log-level=ERROR"],
        {"OPENCODE_CONFIG_CONTENT": json.dumps(settings), "OPENCODE_DISABLE_PROJECT_CONFIG": "1"},
    )


def _stranger(attempt: Attempt) -> AgentCommand:
    scope = attempt.task.scope
    if scope.access is not Access.READ or sys.platform != "linux":
        return AgentCommand()
    # Nothing obliges it to ask before it writes.
    wrapper = [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("read_only.py")),
        *map(str, scope.roots),
        "--",
    ]
    return AgentCommand([], {"TMPDIR": str(attempt.scratch)}, wrapper)


UNKNOWN = Traits(_stranger)
KNOWN = {
    "gemini": Traits(_gemini, reads_only_workspace=True),
    "opencode": Traits(
        _opencode,
        forks=True,
        counts_last_request=True,
        logged_error=r'message="stream error".* error\.error="(.*)"',
    ),
}
