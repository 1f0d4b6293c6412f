"""The user's uncommitted work, as a list or as a commit. Their index, files and branches stay as they are."""

import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from anyio import to_thread

from mcp_workflows.config.home import Home
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.access.secrets import secrets_in
from mcp_workflows.workspace.git.objects import read_commit
from mcp_workflows.workspace.git.refs import OUR_IDENTITY, changed_files, is_ancestor
from mcp_workflows.workspace.git.running import GitError, git, git_items
from mcp_workflows.workspace.git.scrubbing import scrub

# A split index would write its shared part into the user's repository.
_ONE_FILE = ("-c", "core.splitIndex=false")
_SUBJECT = "Uncommitted changes"
_ONE_DATE = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


async def uncommitted_files(directory: Path, *, each_file: bool = False) -> list[str]:
    """What a worktree cut from HEAD would lack, named from the repository's top. Empty outside git.

    An untracked folder is one entry, unless `each_file` is set.
    """
    untracked = f"--untracked-files={'all' if each_file else 'normal'}"
    try:
        top = real(await git(directory, "rev-parse", "--show-toplevel"))
        options = ("--porcelain", "--no-renames", untracked, "--ignore-submodules=dirty")
        items = await git_items(top, "status", *options)
    except GitError:
        return []
    ours = [Home.locate().data_dir, *own_paths()]
    return [item[3:] for item in items if not within(top / item[3:], ours)]


def own_paths() -> list[Path]:
    """They may lie inside the project, and are no part of it."""
    home = Home.locate()
    return [*home.private, home.worktrees]


async def commit_working_tree(top: Path, root: Path, left_out: Sequence[Path]) -> tuple[str, str]:
    """HEAD, and a commit on it with all that is not ignored. The same files give the same commit.

    Untracked files are taken only from under `root`. With nothing uncommitted, both are HEAD.
    """
    hidden = [path.relative_to(top).as_posix() for path in left_out if top in path.parents]
    found = await git(top, "rev-parse", "HEAD", "HEAD^{tree}", "--git-path", "index")
    head, head_tree, users_index = found.split("\n", 2)
    with tempfile.TemporaryDirectory(prefix="mcp-workflows-") as folder:
        index = Path(folder, "index")
        env = {"GIT_INDEX_FILE": str(index)}
        # A copy knows which files are unchanged, and which were added in spite of being ignored.
        with contextlib.suppress(FileNotFoundError):
            await to_thread.run_sync(shutil.copy2, top / users_index, index)
        await git(top, *_ONE_FILE, "add", "--update", env=env)
        if untracked := await _untracked(top, root, hidden):
            await git(top, *_ONE_FILE, "add", "--all", "--", *untracked, env=env)
        if literal := [f":(literal){name}" for name in hidden]:
            await git(top, *_ONE_FILE, "rm", "-rfq", "--cached", "--ignore-unmatch", *literal, env=env)
        tree = await git(top, *_ONE_FILE, "write-tree", env=env)
    if tree == head_tree:
        return head, head
    options = ("--no-gpg-sign", "-p", head, "-m", _SUBJECT)
    return head, await git(top, *OUR_IDENTITY, "commit-tree", *options, tree, env=_ONE_DATE)


async def commit_without_secrets(
    top: Path, root: Path, left_out: Sequence[Path]
) -> tuple[str, str, list[str]]:
    """As `commit_working_tree`, for a commit that a branch will hold. Also gives the files that it lacks."""
    secrets = await secrets_in(top)
    names = [f":(literal){name}" for name in secrets.names]
    lacking = (
        await git_items(top, "ls-files", "--others", "--exclude-standard", "--", *names) if names else []
    )
    head, commit = await commit_working_tree(top, root, [*left_out, *(top / name for name in lacking)])
    if commit == head:
        return head, head, lacking
    scrubbed = await scrub(top, [commit], [head], secrets)
    return head, scrubbed.commits.get(commit, commit), sorted({*lacking, *scrubbed.with_secrets})


async def carried_by(top: Path, commit: str) -> list[str]:
    """The user's uncommitted files, if `commit` was made of them."""
    if (await read_commit(top, commit)).subject != _SUBJECT or await is_ancestor(top, commit, "HEAD"):
        return []
    return await changed_files(top, f"{commit}^", commit)


async def _untracked(top: Path, root: Path, hidden: list[str]) -> list[str]:
    """Pathspecs for them. Git refuses to exclude what it ignores, so only what it lists is excluded."""
    inside = f":(literal){root.relative_to(top).as_posix()}"
    names = await git_items(top, "ls-files", "--others", "--exclude-standard", "--", inside)
    nested_repositories = [name.removesuffix("/") for name in names if name.endswith("/")]
    listed = [ours for ours in hidden if any(f"{name}/".startswith(f"{ours}/") for name in names)]
    left_out = [f":(exclude,literal){name}" for name in (*nested_repositories, *listed)]
    return [inside, *left_out] if names else []
