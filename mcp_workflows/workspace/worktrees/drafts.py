"""A commit of what a worktree holds while an agent is still at work in it. The worktree stays as it is."""

import shutil
import tempfile
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.checkouts import checkout_at
from mcp_workflows.workspace.git.refs import OUR_IDENTITY
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.worktrees.saving import own_files_in, without
from mcp_workflows.workspace.worktrees.submodules import SUBMODULE_MODE


async def commit_draft(worktree: Worktree) -> str:
    """The draft has the files that saving would commit now, and is on no branch."""
    top, repository = Path(worktree.path), Path(worktree.repository)
    if (checkout := checkout_at(top)) is None:
        raise GitError(f"{top} is no longer a worktree")
    # Commands may be changing the worktree's own git folder, so git goes by the user's.
    users = await git(repository, "rev-parse", "--absolute-git-dir")
    with tempfile.TemporaryDirectory(prefix="mcp-workflows-") as folder:
        index = Path(folder, "index")
        await to_thread.run_sync(shutil.copy2, checkout.git_folder / "index", index)
        env = {"GIT_DIR": users, "GIT_WORK_TREE": str(top), "GIT_INDEX_FILE": str(index)}

        async def run(*arguments: str) -> str:
            return await git(top, "-c", "core.splitIndex=false", *arguments, env=env)

        own_files = own_files_in(top)
        # Git would run inside a nested repository, under a config that the agent wrote.
        new = (await run("ls-files", "-z", "--others", "--exclude-standard", "--", *own_files)).split("\0")
        tracked = (await run("ls-files", "-z", "--stage")).split("\0")
        nested = [name.removesuffix("/") for name in new if name.endswith("/")]
        nested += [entry.partition("\t")[2] for entry in tracked if entry.startswith(SUBMODULE_MODE)]
        sparse = ["--sparse"] if (checkout.git_folder / "info/sparse-checkout").exists() else []
        await run("add", "--all", *sparse, "--", *own_files, *without(nested))
        tree = await run("write-tree")
    options = ("--no-gpg-sign", "-p", worktree.tip, "-m", "Draft")
    return await git(repository, *OUR_IDENTITY, "commit-tree", *options, tree)
