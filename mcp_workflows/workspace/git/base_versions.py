"""Files as a branch's base has them, so that work under review cannot instruct its reviewers.

Everything here blocks.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.workspace.access.asking_git import ask_git, ask_names
from mcp_workflows.workspace.access.paths import real

_MAIN_BRANCHES = (
    "refs/remotes/*/HEAD",
    *(
        f"refs/{namespace}/{name}"
        for name in ("main", "master", "trunk", "develop")
        for namespace in ("heads", "remotes/*")
    ),
)


@dataclass(frozen=True)
class BaseVersions:
    top: Path
    # Empty if no base was found. Nothing that is committed can be trusted then.
    commit: str
    changed: frozenset[Path]

    @classmethod
    def of_work(cls, top: Path, commit: str) -> "BaseVersions | None":
        """All that differs from `commit` counts, except ignored files. None if git knows no such commit."""
        names = ask_names(
            top, "diff-index", "--name-only", "--ignore-submodules", "--end-of-options", commit, "--"
        )
        new = ask_names(top, "ls-files", "--others", "--exclude-standard") or []
        return None if names is None else cls(top, commit, frozenset(top / name for name in (*names, *new)))

    @classmethod
    def of_branch(cls, top: Path, base: str | None) -> "BaseVersions":
        """Only commits count: those since the checked-out branch left `base`, or else the main branch."""
        mains = [base] if base else _lines(top, "for-each-ref", "--format=%(refname)", *_MAIN_BRANCHES)
        fork = _lines(top, "merge-base", "--end-of-options", "HEAD", *mains) if mains else []
        if fork:
            names = ask_names(top, "diff-tree", "-r", "--name-only", fork[0], "HEAD")
        else:
            # A repository with one branch and no remote holds nobody else's work.
            refs = _lines(top, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
            is_own = not base and refs == _lines(top, "symbolic-ref", "HEAD") != []
            names = [] if is_own else ask_names(top, "ls-tree", "-r", "--name-only", "HEAD")
        return cls(top, "".join(fork[:1]), frozenset(top / name for name in names or ()))

    def differs(self, path: Path) -> bool:
        """A file also differs if a link that leads to it does, or if it is a link to a file that does."""
        return not self.changed.isdisjoint((path, *path.parents, real(path)))

    def text(self, path: Path) -> str | None:
        """None if the base has no such file."""
        if not (self.commit and path.is_relative_to(self.top)) or "\n" in str(path):
            return None
        asked = os.fsencode(f"{self.commit}:{path.relative_to(self.top).as_posix()}\n")
        answer = (
            ask_git(self.top, "cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=asked) or b""
        )
        kind, _, data = answer.partition(b"\n")
        return data[:-1].decode("utf-8-sig", "replace").replace("\r\n", "\n") if kind == b"blob" else None

    def below(self, folder: Path) -> list[Path]:
        """The files below a folder that differ from the base, deleted ones included."""
        return sorted(path for path in self.changed if folder in path.parents)


def _lines(top: Path, *arguments: str) -> list[str]:
    return os.fsdecode(ask_git(top, *arguments) or b"").split()
