"""Questions about branches and commits, and making commits of our own."""

from contextlib import suppress
from pathlib import Path

from mcp_workflows.domain.text import one_line, printable
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.git.answers import Answers, config_key
from mcp_workflows.workspace.git.checkouts import checkout_at
from mcp_workflows.workspace.git.objects import FULL_ID, differences, was_made_on
from mcp_workflows.workspace.git.ref_files import AskGit, may_be_checked_out, tip_in_files
from mcp_workflows.workspace.git.running import GitError, git, git_bytes

FALLBACK_IDENTITY = {"user.name": "mcp-workflows", "user.email": "mcp-workflows@localhost"}
OUR_IDENTITY = [word for key, value in FALLBACK_IDENTITY.items() for word in ("-c", f"{key}={value}")]
_MAX_MESSAGE_LENGTH = 10_000
_MAX_SUBJECT_LENGTH = 72
_MAX_LISTED = 50
_VERBS = {"A": "Add", "D": "Delete"}
_LONGEST_KEPT_DIFF = 100_000
_diffs: Answers[str] = Answers(64)
_identities: Answers[bool] = Answers(32)


async def branch_tip(directory: Path, branch: str) -> str | None:
    with suppress(AskGit):
        return tip_in_files(checkout_at(directory), branch)
    # Unlike `rev-parse`, this tells an absent branch from an error.
    listed = await git(directory, "for-each-ref", "--format=%(refname) %(objectname)", f"refs/heads/{branch}")
    return dict(line.split() for line in listed.splitlines()).get(f"refs/heads/{branch}")


async def is_ancestor(directory: Path, commit: str, descendant: str) -> bool:
    if was_made_on(directory, descendant, commit):
        return True
    return not await git(directory, "rev-list", "-1", commit, f"^{descendant}", "--")


async def branch_holds(repository: Path, branch: str, commit: str) -> bool:
    try:
        return await is_ancestor(repository, commit, f"refs/heads/{branch}")
    except GitError:  # The branch or the commit is gone.
        return False


async def commits_between(repository: Path, base: str, tip: str) -> set[str]:
    return set((await git(repository, "rev-list", "--ignore-missing", tip, f"^{base}", "--")).split())


async def merge_base(repository: Path, *commits: str) -> str | None:
    try:
        return await git(repository, "merge-base", "--octopus", *commits)
    except GitError:  # They have nothing in common.
        return None


async def read_head(top: Path) -> tuple[str, str] | None:
    """The commit, and the branch unless `HEAD` is detached. None before the first commit."""
    try:
        commit, name = (await git(top, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--")).split()[:2]
    except GitError:
        return None
    return commit, "" if name == "HEAD" else name.removeprefix("refs/heads/")


async def common_folder(repository: Path) -> Path:
    """The git folder that all of a repository's checkouts share."""
    if checkout := checkout_at(repository):
        return real(checkout.common_folder)
    return real(repository / await git(repository, "rev-parse", "--git-common-dir"))


async def diff_text(repository: Path, before: str, after: str) -> str:
    options = ("-r", "-M", "--patch", "--no-ext-diff", "--no-textconv")
    text = (await git_bytes(repository, "diff-tree", *options, before, after)).decode(errors="replace")
    if len(text) < _LONGEST_KEPT_DIFF and FULL_ID.fullmatch(before) and FULL_ID.fullmatch(after):
        _diffs.keep((repository, before, after), text)
    return text


def recent_diff_text(repository: Path, before: str, after: str) -> str | None:
    return _diffs.known((repository, before, after))


async def changed_files(directory: Path, before: str, after: str) -> list[str]:
    return [each.name for each in await differences(directory, before, after)]


async def commit_message(directory: Path, message: str, before: str, after: str) -> str:
    """`message` and the files that changed. A mere label gets them in its subject too."""
    changed = await differences(directory, before, after)
    names = [one_line(printable(each.name), 200) for each in changed]
    verbs = [_VERBS.get(each.status, "Change") for each in changed]
    subject, _, body = printable(message[:_MAX_MESSAGE_LENGTH]).strip().partition("\n")
    if names and " " not in subject:
        start = f"{subject}: " if subject else ""
        start += verbs[0] if len(set(verbs)) == 1 else "Change"
        subject = f"{start} {', '.join(names)}"
        if len(subject) > _MAX_SUBJECT_LENGTH and len(names) > 1:
            subject = f"{start} {names[0]} and {len(names) - 1:,} more"
    lines = [f"{verb} {name}" for verb, name in zip(verbs, names, strict=True)]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED:] = [f"and {len(lines) - _MAX_LISTED:,} more"]
    return "\n\n".join(filter(None, (subject, body.strip(), "\n".join(lines))))


async def missing_identity(top: Path) -> list[str]:
    async def is_known() -> bool:
        try:
            await git(top, "var", "GIT_AUTHOR_IDENT")
            await git(top, "var", "GIT_COMMITTER_IDENT")
        except GitError as error:
            if error.code is None:
                raise
            return False
        return True

    return [] if await _identities.get(config_key(top), is_known) else OUR_IDENTITY


async def checked_out_at(repository: Path, branch: str) -> list[Path]:
    """The checkouts that are on `branch`."""
    if not may_be_checked_out(checkout_at(repository), branch):
        return []
    listed = await git(repository, "worktree", "list", "--porcelain")
    entries = (entry.split("\n") for entry in listed.split("\n\n"))
    return [
        real(lines[0].removeprefix("worktree "))
        for lines in entries
        if f"branch refs/heads/{branch}" in lines
    ]
