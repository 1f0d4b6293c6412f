"""The git folder that commands find in a trial checkout: a throwaway clone that borrows the user's objects.

Commands may do anything to it, such as stash or set a config, so we run git there only while it is new.
"""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from anyio import to_thread

from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.git.checkouts import Checkout, git_folder_alias, link_git_folder, support_folder
from mcp_workflows.workspace.git.running import git

_SHA256_LENGTH = 64


class TrialGitFolder:
    def __init__(self, users: Checkout, top: Path) -> None:
        self._users = users
        self.checkout = Checkout(top, support_folder(top) / "clone", users.common_folder)
        self._refs = ""
        self._refs_dated: list[int] | None = None

    async def renew(self, head: str, index: Path) -> None:
        common = self._users.common_folder
        stores = ("packed-refs", "reftable", "refs/heads", "refs/tags", "refs/remotes/*")
        dated = [path.stat().st_mtime_ns for store in stores for path in common.glob(store)]
        if dated != self._refs_dated:
            form, kinds = "--format=%(objectname) %(refname)", ("refs/heads", "refs/tags", "refs/remotes")
            self._refs, self._refs_dated = (
                await git(common, "--git-dir=.", "for-each-ref", form, *kinds),
                dated,
            )
        await to_thread.run_sync(self._make, head, index)

    def _make(self, head: str, index: Path) -> None:
        own, link = self.checkout.git_folder, self.checkout.top / ".git"
        for folder in (own, link):
            remove_folder(folder)
        link.unlink(missing_ok=True)
        for name in ("info", "refs/heads", "objects/info"):
            (own / name).mkdir(parents=True)
        common = seen = self._users.common_folder
        # Only Linux mounts a checkout over the project, which hides the git folder's usual path.
        if sys.platform == "linux":
            link_git_folder(self.checkout)
            seen = git_folder_alias(self.checkout.top)
        lines = {
            link: f"gitdir: {own}",
            own / "HEAD": head,
            own / "packed-refs": self._refs,
            own / "objects/info/alternates": (seen / "objects").as_posix(),
            own / "config": _config(seen, head),
        }
        for file, line in lines.items():
            file.write_bytes(os.fsencode(line and f"{line}\n"))
        shutil.copy2(index, own / "index")
        copied = {
            common: ("shallow", "info/exclude", "info/attributes"),
            self._users.git_folder: ("info/sparse-checkout", "config.worktree"),
        }
        for folder, names in copied.items():
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copyfile(folder / name, own / name)
        if (keys := common / "git-crypt").is_dir():
            shutil.copytree(keys, own / keys.name)


def _config(users: Path, head: str) -> str:
    """Git takes a repository's format and its folder from no file that is included."""
    quoted = users.as_posix().replace("\\", "\\\\").replace('"', '\\"')
    return f"""[include]
\tpath = "{quoted}/config"
\tpath = config.worktree
[core]
\trepositoryformatversion = 1
\tbare = false
[extensions]
\tobjectformat = {"sha256" if len(head) == _SHA256_LENGTH else "sha1"}"""
