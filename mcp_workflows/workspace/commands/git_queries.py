"""Questions to git from scripts and agents. They are safe even where commands cannot be confined.

Only listed commands and options pass, none of which writes, runs a program or reads a named file.
"""

import os
import re
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from mcp_workflows.domain.access import Access, Grants, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.access.layers import commands_confined
from mcp_workflows.workspace.access.paths import private_paths, readable, within
from mcp_workflows.workspace.commands.running import CommandResult, run_command
from mcp_workflows.workspace.git.running import NO_GIT, GitError, git
from mcp_workflows.workspace.programs import find_program


@dataclass(frozen=True)
class _Query:
    # The options that it always gets.
    forced: tuple[str, ...] = ()
    # One letter means different things to different commands: -S names a file to blame, -M moves a branch.
    short_options: str = r"[abilnopqrsuvwz]+\d*|\d+|U\d+"


_DIFFING = _Query(
    ("--no-ext-diff", "--no-textconv", "--no-color"), rf"{_Query.short_options}|[SGL].*|[MC]\d*%?|[WREFPcm]"
)
_QUERIES = {
    # Its -v shows a diff, through the repository's text converters.
    "status": _Query(short_options="[bsz]*(u(no|normal|all)?)?"),
    "diff": _DIFFING,
    "log": _DIFFING,
    "show": _DIFFING,
    "blame": _Query(("--no-textconv",), rf"{_Query.short_options}|L.*|[MC]\d*"),
    "grep": _Query(("--no-textconv", "--no-color"), r"[acEFGhHiIlLnopPqvwWz]*(e.*|[ABCm]?\d*)"),
    "branch": _Query(("--list",)),
    "tag": _Query(("--list",)),
    "for-each-ref": _Query(),
    "ls-files": _Query(short_options="[cdimostuvz]+"),
    "ls-tree": _Query(short_options="[dlrtz]+"),
    "merge-base": _Query(),
    "remote": _Query(short_options="v"),
    "rev-list": _Query(),
    "rev-parse": _Query(),
}
GIT_COMMANDS = tuple(_QUERIES)
_LONG_OPTION = re.compile(
    "--(|abbrev|abbrev-commit|abbrev-ref|after|after-context|all|all-match|ancestry-path|and|author|before"
    "|before-context|branch|branches|cached|check|cherry-pick|committer|contains|context|count|date"
    "|date-order|decorate|deleted|diff-algorithm|diff-filter|directory|dirstat|dst-prefix|end-of-options"
    "|error-unmatch|exclude-standard|exit-code|extended-regexp|files-with-matches|files-without-match"
    "|find-copies|find-renames|first-parent|fixed-strings|follow|fork-point|format|full-history|full-index"
    "|full-name|full-tree|function-context|git-dir|graph|grep|histogram|ignore-all-space|ignore-blank-lines"
    "|ignore-case|ignore-cr-at-eol|ignore-space-change|ignored|invert-match|is-ancestor"
    "|is-inside-work-tree|is-shallow-repository|left-only|left-right|line-number|line-porcelain|list|max-count"
    "|max-depth|max-parents|merge-base|merged|merges|min-parents|modified|name-only|name-status|no-color"
    "|no-ext-diff|no-merged|no-merges|no-patch|no-prefix|no-relative|no-renames|no-textconv|no-walk|not|null"
    "|numstat|oneline|only-matching|or|others|parents|patch|patience|perl-regexp|points-at|porcelain|pretty"
    "|quiet|raw|regexp-ignore-case|relative|remotes|reverse|right-only|root|short|shortstat|show-cdup"
    "|show-current|show-prefix|show-toplevel|since|skip|sort|src-prefix|stage|staged|stat|summary"
    "|symbolic-full-name|tags|text|topo-order|unified|unmerged|until|untracked|untracked-files|verify|word-diff"
    "|word-regexp)(=.*)?",
    re.DOTALL,
)
_SETTINGS = (
    # The repository's config must not name a program for git to run.
    *("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "log.showSignature=false"),
    *(f"gpg.{kind}.program={os.devnull}" for kind in ("openpgp", "x509", "ssh")),
    *("protocol.allow=never", "diff.submodule=short", "submodule.recurse=false"),
    # An agent that can write files could lay out a bare repository with a config of its own.
    "safe.bareRepository=explicit",
    # Nor may the user's config change the form of what a script parses.
    *("core.quotePath=false", "color.ui=never", "diff.noPrefix=false", "diff.mnemonicPrefix=false"),
    *("grep.column=false", "grep.fullName=false", "grep.lineNumber=false", "grep.patternType=basic"),
    # Without the first, a file that was only touched is listed as changed.
    *("diff.autoRefreshIndex=true", "core.longpaths=true"),
)
# Words of grep, each followed by NUL, among which there is no pattern.
_NO_PATTERN = re.compile(
    r"(?:(?:-\w*[ABCm]|--[a-z-]*(?:context|count|depth))\0\d+\0|--[^\0]*\0|-[^e\0-]*\0)*+"
)
_TAKE_TEXT = ("--grep", "--author", "--committer", "--format", "-S", "-G")
_FROM_TOP = re.compile(r":[!^]*/|:\([^)]*\btop\b")
_CREDENTIALS = re.compile(r"://[^/\t\n]*@")
# As a shell and git itself give them.
_NOT_FOUND_CODE, _FATAL_CODE = 127, 128


class GitRefusal(Refusal):
    """A command or an option that is not on the list."""

    def __init__(self, words: str, advice: str) -> None:
        self.action = f"git {one_line(words, 80)}"
        super().__init__(f"{self.action} is not allowed. {advice}")


def check_git_arguments(arguments: Sequence[str]) -> None:
    """Refuses all but a list of words that only reads. `query_git` also checks where its paths lead."""
    if not isinstance(arguments, list | tuple) or not all(isinstance(word, str) for word in arguments):
        raise Refusal('git takes a list of strings, one word an item, such as ["log", "-5"].')
    if not arguments:
        raise Refusal('args is empty. Give a command, such as ["log", "-5"].')
    if any("\0" in word for word in arguments):
        raise Refusal("An argument of git holds a NUL character. Write it as %x00 in a format.")
    command, *rest = _with_plain_paths(arguments)
    if command not in _QUERIES:
        raise GitRefusal(command, f"Only these commands are: {', '.join(_QUERIES)}. Give one word an item.")
    if command == "remote" and rest not in ([], ["-v"]):
        raise GitRefusal(f"remote {rest[-1]}", 'To see the addresses, use ["remote", "-v"].')
    if command in ("branch", "tag") and rest and not rest[0].startswith("-"):
        raise GitRefusal(f"{command} {rest[0]}", "It only lists. To list by a pattern, put --list first.")
    short_option = re.compile(f"-({_QUERIES[command].short_options})", re.DOTALL)
    for word in rest:
        if word.startswith("-") and not (_LONG_OPTION.fullmatch(word) or short_option.fullmatch(word)):
            raise GitRefusal(f"{command} {word}", "Leave that option out; give a value as --name=value.")


async def query_git(arguments: Sequence[str], scope: Scope) -> CommandResult:
    """Runs git without a shell, at any access, and confined where the system allows.

    Bad arguments raise `Refusal`. A missing git (code 127) or repository (128) is a result, not an error.
    """
    check_git_arguments(arguments)
    command, *rest = _with_plain_paths(arguments)
    if (program := find_program("git")) is None:
        return CommandResult(_NOT_FOUND_CODE, "", f"git was not found: {NO_GIT}\n")
    if (top := await anyio.to_thread.run_sync(repository_top, scope.directory)) is None:
        return CommandResult(_FATAL_CODE, "", f"fatal: not a git repository: {scope.directory}\n")
    if command == "grep":  # Its words are patterns too, and it keeps to the repository by itself.
        _check_untracked(scope, top, rest)
        rest += await anyio.to_thread.run_sync(_private_exclusions, scope, top)
    else:
        await anyio.to_thread.run_sync(_check_paths, scope, top, _without_values(command, rest))
    confined = scope.access is not Access.FULL and commands_confined()
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    async with AsyncExitStack() as stack:
        env = await stack.enter_async_context(_spare_index(top)) if command == "diff" and not confined else {}
        result = await run_command(
            [
                program,
                "--no-pager",
                "--no-optional-locks",
                *settings,
                command,
                *_QUERIES[command].forced,
                *rest,
            ],
            replace(scope, access=Access.READ if confined else Access.FULL, grants=Grants()),
            env=env,
        )
    return replace(result, stdout=_CREDENTIALS.sub("://", result.stdout)) if command == "remote" else result


@asynccontextmanager
async def _spare_index(top: Path) -> AsyncIterator[dict[str, str]]:
    """`git diff` would write to the real one, whatever it is told about locks."""
    async with anyio.TemporaryDirectory() as folder:
        env = {}
        with suppress(GitError, FileNotFoundError):
            index = top / await git(top, "rev-parse", "--git-path", "index")
            env["GIT_INDEX_FILE"] = str(await anyio.to_thread.run_sync(shutil.copy2, index, folder))
        yield env


def repository_top(directory: Path) -> Path | None:
    return next((folder for folder in (directory, *directory.parents) if (folder / ".git").exists()), None)


def _with_plain_paths(arguments: Sequence[str]) -> list[str]:
    """A file may be named like an option. `--` alone does not settle it: an option can take it as a value."""
    start = arguments.index("--") + 1 if "--" in arguments else len(arguments)
    if (
        arguments[0] == "grep"
        and start < len(arguments)
        and _NO_PATTERN.fullmatch("\0".join([*arguments[1:start], ""]))
    ):
        # Then the first word after the dashes is the pattern.
        return _with_plain_paths(
            [*arguments[: start - 1], f"-e{arguments[start] or '^'}", "--", *arguments[start + 1 :]]
        )
    return [*arguments[:start], *(f"./{word}" if word[:1] == "-" else word for word in arguments[start:])]


def _check_paths(scope: Scope, top: Path, words: list[str]) -> None:
    """Given a path outside the repository, git diff compares any two files."""
    for word in words:
        if not word.startswith("-"):
            written = Path(os.path.normpath(scope.directory / word))
            # Git does not follow a link that a path ends in.
            opened = (
                str(Path(word).parent) if written.is_symlink() and not word.endswith(("/", ".")) else word
            )
            # To git, `HEAD:a.py` is a revision and `:/*.md` a pattern. Windows would open a stream of the
            # file before the colon, so that file is the one to check.
            if written.drive and ":" in (below_drive := str(written).removeprefix(written.drive)):
                opened = written.drive + below_drive.partition(":")[0]
            if not (readable(scope, opened).is_relative_to(top) and written.is_relative_to(top)):
                raise Refusal(f"{word} is outside this repository.")


def _without_values(command: str, words: list[str]) -> list[str]:
    """What the history is searched for is no path."""
    if command not in ("log", "show", "rev-list"):
        return words
    return [word for before, word in zip(["", *words], words, strict=False) if before not in _TAKE_TEXT]


def _check_untracked(scope: Scope, top: Path, words: list[str]) -> None:
    """Above the workspace, only what git tracks may be read."""
    if "--untracked" not in words or scope.access is Access.FULL or within(top, scope.roots):
        return
    for word in (word for word in words if not word.startswith("-")):
        path = Path(os.path.normpath(scope.directory / re.sub(r"^:(\([^)]*\)|:?)", "", word)))
        if _FROM_TOP.match(word) or (path.is_relative_to(top) and not within(path, scope.roots)):
            raise Refusal(f"With --untracked, {word} must lie in the workspace.")


def _private_exclusions(scope: Scope, top: Path) -> list[str]:
    inside = (path.relative_to(top) for path in private_paths(scope) if path.is_relative_to(top))
    # Twice, as a missing pattern would take the first.
    return [f":(exclude,top,literal){path.as_posix()}" for path in inside] * 2
