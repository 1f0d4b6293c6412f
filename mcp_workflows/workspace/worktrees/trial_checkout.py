"""The tracked files of one trial checkout, and the git folder that its commands see.

The repository does not know of it, so it needs no lock and a kill leaves nothing there. Our own git calls use
the user's git folder and an index that commands cannot write, so nothing that a command did can mislead them.
"""

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path

from anyio import to_thread

from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.git.checkouts import (
    Checkout,
    checkout_at,
    git_folder_alias,
    link_git_folder,
    support_folder,
)
from mcp_workflows.workspace.git.refs import OUR_IDENTITY
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.worktrees.submodules import check_out_submodules, clean_submodules

# With the user's own values, git could overlook an edit or write to the user's git folder.
_SETTINGS = (
    *("core.splitIndex=false", "core.untrackedCache=false", "index.sparse=false", "core.safecrlf=false"),
    *("core.ignoreStat=false", "core.trustctime=true", "core.checkStat=default"),
)
_COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_PERSON = re.compile(r"^(author|committer) (.*) <(.*)> (\d+ [+-]\d{4})$", re.MULTILINE)


async def users_checkout(repository: Path) -> Checkout:
    if checkout := checkout_at(repository):
        return checkout
    # It is bare, or its git folder lies elsewhere.
    own, common = (await git(repository, "rev-parse", "--git-dir", "--git-common-dir")).split("\n")
    return Checkout(repository, real(repository / own), real(repository / common))


class TrialCheckout:
    """Shows one commit after another in the folder `top`."""

    def __init__(self, users: Checkout, top: Path) -> None:
        self.users, self.top = users, top
        # A git folder's hooks and config are protected where its parent has this name.
        self.checkout = Checkout(top, support_folder(top) / "worktrees" / "trial", users.common_folder)
        self.commit = ""
        self._index = support_folder(top) / "index"

    async def git(self, *arguments: str, env: dict[str, str] | None = None) -> str:
        place = (f"--git-dir={self.users.git_folder}", f"--work-tree={self.top}")
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        variables = {"GIT_INDEX_FILE": str(self._index), **(env or {})}
        return await git(self.top, *place, *settings, *arguments, env=variables)

    async def show(self, commit: str) -> None:
        """Afterwards the folder holds the commit's files and no others."""
        is_used = self._index.exists()
        for folder in (self.top, support_folder(self.top)):
            folder.mkdir(parents=True, exist_ok=True)
        if not _COMMIT.fullmatch(commit):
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
        await to_thread.run_sync(self._make_git_folder, commit)
        if (self.checkout.git_folder / "reftable").exists():
            await git(self.top, *OUR_IDENTITY, "update-ref", "--no-deref", "HEAD", commit)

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

    def _make_git_folder(self, head: str) -> None:
        own, common, link = self.checkout.git_folder, self.checkout.common_folder, self.top / ".git"
        for folder in (own, link):
            remove_folder(folder)
        link.unlink(missing_ok=True)
        (own / "info").mkdir(parents=True)
        if (common / "reftable").exists():
            (own / "reftable").mkdir()
            head = "ref: refs/heads/.invalid"
        # Only Linux mounts a checkout over the project, which hides the git folder's usual path.
        if sys.platform == "linux":
            link_git_folder(self.checkout)
            common = git_folder_alias(self.top)
        lines = {own / "HEAD": head, own / "commondir": common, own / "gitdir": link, link: f"gitdir: {own}"}
        for file, line in lines.items():
            file.write_bytes(os.fsencode(f"{line}\n"))
        shutil.copy2(self._index, own / "index")
        for name in ("info/sparse-checkout", "config.worktree"):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(self.users.git_folder / name, own / name)
        self._pin_to_folder()

    def _pin_to_folder(self) -> None:
        """With `extensions.worktreeConfig`, it inherits what the config says of the main checkout."""
        own = self.checkout.git_folder / "config.worktree"
        configs = (own, self.checkout.common_folder / "config")
        inherited = b"".join(file.read_bytes() for file in configs if file.exists()).lower()
        if b"worktreeconfig" not in inherited:
            return
        with own.open("ab") as config:
            config.write(b"\n[core]\n\tbare = false\n")
            if b"\tworktree = " in inherited:
                quoted = self.top.as_posix().replace("\\", "\\\\").replace('"', '\\"')
                config.write(os.fsencode(f'\tworktree = "{quoted}"\n'))
        shutil.copyfile(own, support_folder(self.top) / own.name)
