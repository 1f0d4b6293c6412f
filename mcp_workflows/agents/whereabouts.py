"""What an agent is told about where it works. None of it is in a call's key."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from hashlib import blake2s
from pathlib import Path

from mcp_workflows.agents.markdown_files import read_text
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import AgentTask
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line, well_formed
from mcp_workflows.workspace.access.project_folders import project_folders
from mcp_workflows.workspace.commands.shells import shell_name
from mcp_workflows.workspace.worktrees.scopes import describe_worktree

_ACCESS = {
    Access.READ: "read only",
    Access.WRITE: "write in the workspace",
    Access.FULL: "full",
}


@dataclass(frozen=True)
class Whereabouts:
    """In two parts, so that siblings in different folders and worktrees still share a cached prefix."""

    # The same for all agents of a workspace that have the same tools. It goes in the system prompt.
    shared: str
    # It follows the prompt. Empty for an agent at the top of its workspace.
    own: str

    @cached_property
    def digest(self) -> str:
        return blake2s(str(self).encode(), digest_size=8).hexdigest()

    def __str__(self) -> str:
        return f"{self.shared} {self.own}".strip()


def whereabouts(task: AgentTask, *, has_shell: bool) -> Whereabouts:
    scope, facts, own = task.scope, {}, []
    directory = scope.directory
    top = next((root for root in scope.roots if directory.is_relative_to(root)), directory)
    if not task.lasting_folder:
        facts = {"Workspace": "a temporary checkout, so use only relative paths"}
    elif task.worktree:
        own.append(describe_worktree(task.worktree, scope))
        top = Path(task.worktree.path)
    else:
        facts = {"Workspace": str(top), "Git branch": _branch(top)}
    if directory != top:
        holder = "worktree" if task.worktree else "workspace"
        below = Path(os.path.relpath(directory, top)).as_posix()
        own.append(f"Your working directory is the folder {below} of the {holder}.")
    if task.gate and task.gate.protected:
        own.append(f"Your work is rejected if it changes what is protected: {task.gate.protected}.")
    facts |= {
        "Access": _ACCESS[scope.access],
        "System": platform.system().replace("Darwin", "macOS"),
        "Shell": shell_name() if has_shell else "",
        "Date": date.today().isoformat(),
    }
    shared = " ".join(f"{name}: {value}." for name, value in facts.items() if value)
    return Whereabouts(well_formed(shared), well_formed(" ".join(own)))


def _branch(folder: Path) -> str:
    """Read from HEAD itself, as starting git for each call would cost more than the rest of the call."""
    git = project_folders(folder)[-1] / ".git"
    with suppress(Refusal, ValueError):
        if git.is_file():
            git = git.parent / read_text(git, None).removeprefix("gitdir:").strip()
        _, on_branch, name = read_text(git / "HEAD", None).partition("ref: refs/heads/")
        # A repository that keeps its refs in tables has only this stand-in there.
        if name.strip() != ".invalid":
            return one_line(name, 100) if on_branch else "none (detached)"
    return ""
