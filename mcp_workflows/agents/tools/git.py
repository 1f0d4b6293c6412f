"""The git tool, for agents without a shell. It is safe even where commands cannot be confined.

Only listed commands and options pass, none of which writes, runs a program or reads a named file.
"""

import asyncio
import os
import re
from dataclasses import replace
from pathlib import Path

from mcp_workflows.agents.tools.shell import outcome
from mcp_workflows.agents.tools.tool import OTHER_TYPE, Context, Parameter, Tool
from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.commands import commands_confined, run_command
from mcp_workflows.workspace.paths import NEEDS_FULL, readable

_NO_PROGRAMS = ("--no-ext-diff", "--no-textconv")
# Each command, with the options that it always gets.
_COMMANDS = {
    "status": (),
    "diff": _NO_PROGRAMS,
    "log": _NO_PROGRAMS,
    "show": _NO_PROGRAMS,
    "blame": ("--no-textconv",),
    "branch": ("--list",),
    "tag": ("--list",),
    "ls-files": (),
    "ls-tree": (),
    "merge-base": (),
    "rev-list": (),
    "rev-parse": (),
}
_LONG_OPTION = re.compile(
    "--(|abbrev|abbrev-commit|abbrev-ref|after|all|author|before|branch|branches|cached|check|committer"
    "|contains|count|date|decorate|deleted|diff-filter|exclude-standard|find-copies|find-renames"
    "|first-parent|follow|fork-point|format|full-history|function-context|graph|grep|ignore-all-space"
    "|ignore-blank-lines|ignore-space-change|ignored|is-ancestor|is-inside-work-tree|left-right|max-count"
    "|merge-base|merged|merges|modified|name-only|name-status|no-color|no-ext-diff|no-merged|no-merges"
    "|no-patch|no-renames|numstat|oneline|others|patch|porcelain|pretty|quiet|raw|regexp-ignore-case"
    "|relative|remotes|reverse|short|shortstat|show-current|show-prefix|show-toplevel|since|skip|sort"
    "|stage|staged|stat|summary|tags|unified|until|untracked-files|verify|word-diff)(=.*)?",
    re.DOTALL,
)
_SHORT_OPTION = re.compile(r"-([abilnopqrsuvw]+\d*|\d+|U\d+)")
# In blame, -S names a file to read; in branch, -M and -C move and copy.
_DIFF_OPTION = re.compile(r"-([SGL].*|[MC]\d*%?|[WR])", re.DOTALL)
_BLAME_OPTION = re.compile(r"-(L.*|[MC]\d*)")
_GIT = (
    *("git", "--no-pager", "--no-optional-locks"),
    *("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", "-c", "log.showSignature=false"),
    *("-c", "diff.autoRefreshIndex=false", "-c", "core.quotePath=false", "-c", "protocol.allow=never"),
    # An agent that can write files could lay out a bare repository with a config of its own.
    *("-c", "safe.bareRepository=explicit"),
)


async def _git(context: Context, args: list[str]) -> str:
    args = args[1:] if args[:1] == ["git"] else args
    if not args:
        raise Refusal('args is empty. Give a command, such as ["log", "-5"].')
    command, *rest = args
    if command not in _COMMANDS:
        raise _refused(context, command, f"This tool runs only {', '.join(_COMMANDS)}, one word an item.")
    for word in rest:
        if word.startswith("-") and not _is_allowed(command, word):
            raise _refused(
                context, f"{command} {word}", "Leave that option out; give a value as --name=value."
            )
    await asyncio.to_thread(_check_paths, context.scope, [word for word in rest if not word.startswith("-")])
    scope = replace(context.scope, access=Access.READ if commands_confined() else Access.FULL)
    result = await run_command([*_GIT, command, *_COMMANDS[command], *rest], scope)
    return outcome(result, scope.command_timeout, "name fewer commits or paths")


def _is_allowed(command: str, option: str) -> bool:
    own = {"diff": _DIFF_OPTION, "log": _DIFF_OPTION, "show": _DIFF_OPTION, "blame": _BLAME_OPTION}
    patterns = (_LONG_OPTION, _SHORT_OPTION, own.get(command))
    return any(pattern and pattern.fullmatch(option) for pattern in patterns)


def _refused(context: Context, words: str, advice: str) -> Refusal:
    action = f"git {one_line(words, 80)}"
    context.denied(Denial(action, OTHER_TYPE if commands_confined() else NEEDS_FULL))
    return Refusal(f"{action} is not allowed. {advice}")


def _check_paths(scope: Scope, words: list[str]) -> None:
    """Given a path outside the repository, or no repository, git diff compares any two files."""
    line = (scope.directory, *scope.directory.parents)
    top = next((folder for folder in line if (folder / ".git").exists()), None)
    if top is None:
        raise Refusal("The working directory is not in a git repository.")
    for word in words:
        written = Path(os.path.normpath(scope.directory / word))
        if not (readable(scope, word).is_relative_to(top) and written.is_relative_to(top)):
            raise Refusal(f"{word} is outside this repository.")


GIT = Tool(
    "git",
    f"Run a git command that only reads: {', '.join(_COMMANDS)}.",
    {"args": Parameter(list, 'Such as ["diff", "--stat", "main...HEAD"]', required=True)},
    _git,
)
