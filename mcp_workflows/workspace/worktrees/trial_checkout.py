"""The tracked files of one trial checkout.

The repository does not know of it, so it needs no lock and a kill leaves nothing there. Our own git calls use
the user's git folder and an index that commands cannot write, so nothing that a command did can mislead them.
"""

import re
import shutil
from pathlib import Path

from anyio import to_thread

from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.git.checkouts import (
    Checkout,
    checkout_at,
    support_folder,
)
from mcp_workflows.workspace.git.objects import FULL_ID
from mcp_workflows.workspace.git.refs import OUR_IDENTITY
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.worktrees.spares import STRICT_INDEX
from mcp_workflows.workspace.worktrees.submodules import check_out_submodules, clean_submodules
from mcp_workflows.workspace.worktrees.trial_git_folder import TrialGitFolder

_PERSON = re.compile(r"^(author|committer) (.*) <(.*)> (\d+ [+-]\d{4})$", re.MULTILINE)


async def users_checkout(repository: Path) -> Checkout:
    if checkout := checkout_at(repository):
        return checkout
    # The repository is bare, or its git folder lies elsewhere.
    own, common = (await git(repository, "rev-parse", "--git-dir", "--git-common-dir")).split("\n")
    return Checkout(repository, real(repository / own), real(repository / common))


class TrialCheckout:
    """Shows one commit after another in the folder `top`."""

    def __init__(self, users: Checkout, top: Path) -> None:
        self.users, self.top = users, top
        self._git_folder = TrialGitFolder(users, top)
        self.checkout = self._git_folder.checkout
        self.commit = ""
        self._index = support_folder(top) / "index"

    async def git(self, *arguments: str, env: dict[str, str] | None = None) -> str:
        folders = (f"--git-dir={self.users.git_folder}", f"--work-tree={self.top}")
        variables = {"GIT_INDEX_FILE": str(self._index), **(env or {})}
        return await git(self.top, *folders, *STRICT_INDEX, *arguments, env=variables)

    async def show(self, commit: str) -> None:
        """Afterwards the folder holds the commit's files and no others."""
        is_used = self._index.exists()
        for folder in (self.top, support_folder(self.top)):
            folder.mkdir(parents=True, exist_ok=True)
        if not FULL_ID.fullmatch(commit):
            commit = await self.git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
        rules = self._attributes()
        try:
            await self._read(commit)
            if is_used:
                await self.git("clean", "--quiet", "--force", "--force", "-dx")
            # Other rules give other line ends, also to files that are the same in both commits.
            is_right = not is_used or rules == self._attributes()
        except GitError:
            if not is_used:
                raise
            # A command can leave what git cannot remove, such as a read-only folder.
            is_right = False
        if not is_right:
            await to_thread.run_sync(remove_folder, self.top)
            self._index.unlink(missing_ok=True)
            self.top.mkdir()
            await self._read(commit)
        self.commit = commit
        await self.point_head(commit)
        await check_out_submodules(self.users.top, self.checkout)
        if is_used:
            await clean_submodules(self.top)

    async def point_head(self, commit: str) -> None:
        """Gives commands a new git folder. What the shown commit has changed since `commit` is staged."""
        await self._git_folder.renew(commit, self._index)

    async def with_changes(self, subject: str) -> str | None:
        """A child of the shown commit with the tracked files as they are now, unless none has changed."""
        # Git must not run in a submodule, whose `.git` file a command may have written.
        listed = await self.git("diff-files", "-z", "--name-only", "--ignore-submodules=all")
        if not listed:
            return None
        draft = self._index.with_name("draft-index")
        # The copy keeps the index's time, by which git tells whether it can trust a file's.
        shutil.copy2(self._index, draft)
        env = {"GIT_INDEX_FILE": str(draft)}
        names = listed.split("\0")[:-1]
        for start in range(0, len(names), 100):
            await self.git("update-index", "--remove", "--", *names[start : start + 100], env=env)
        tree = await self.git("write-tree", env=env)
        header = (await self.git("cat-file", "commit", self.commit)).partition("\n\n")[0]
        if header.startswith(f"tree {tree}\n"):
            return None
        # With the parent's people and dates, the same files give the same commit.
        for role, name, email, date in _PERSON.findall(header):
            values = {"NAME": name or "mcp-workflows", "EMAIL": email, "DATE": f"@{date}"}
            env |= {f"GIT_{role.upper()}_{key}": value for key, value in values.items()}
        options = ("--no-gpg-sign", "-p", self.commit, "-m", subject)
        return await self.git(*OUR_IDENTITY, "commit-tree", *options, tree, env=env)

    async def _read(self, commit: str) -> None:
        await self.git("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)

    def _attributes(self) -> bytes:
        file = self.top / ".gitattributes"
        return file.read_bytes() if file.is_file() else b""
