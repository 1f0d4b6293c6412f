"""Reads branches from git's own files. Whatever is not plain there is left to git."""

import os
import re
import stat
from pathlib import Path

from mcp_workflows.workspace.git.checkouts import Checkout

_PLAIN_NAME = re.compile(r"\w[\w-]*(?:(?:/|\.(?!lock))\w[\w-]*)*", re.ASCII)
_TIP = re.compile(rb"[0-9a-f]{40}(?:[0-9a-f]{24})?\n")
_PACKED = re.compile(rb"^([0-9a-f]+) refs/heads/(.+)$", re.MULTILINE)


class AskGit(Exception):
    """Git itself must be asked, as for a branch that is an alias, or a repository that uses `reftable`."""


def is_plain_name(branch: str) -> bool:
    """Git accepts every plain name, and some others too."""
    return bool(_PLAIN_NAME.fullmatch(branch))


def tip_in_files(checkout: Checkout | None, branch: str) -> str | None:
    if not is_plain_name(branch):
        raise AskGit
    common = _common_folder(checkout)
    # In this order, as git packs a branch before it deletes its file.
    if tip := _loose(common / "refs/heads" / branch):
        return tip
    before, found, _ = _packed(common).partition(f" refs/heads/{branch}\n".encode())
    return before[before.rfind(b"\n") + 1 :].decode() if found else None


def tips_in_files(checkout: Checkout, without: str) -> dict[str, str]:
    """The tips of all branches whose names do not start with the folder `without`."""
    common, tips = _common_folder(checkout), {}
    for folder, subfolders, files in os.walk(heads := common / "refs/heads"):
        start = "".join(f"{part}/" for part in Path(folder).relative_to(heads).parts)
        subfolders[:] = [name for name in subfolders if f"{start}{name}/" != without]
        for name in files:
            if not name.endswith(".lock") and name[0] != "." and (tip := _loose(Path(folder, name))):
                tips[start + name] = tip
    packed = {os.fsdecode(name): tip.decode() for tip, name in _PACKED.findall(_packed(common))}
    return {name: tip for name, tip in (packed | tips).items() if not name.startswith(without)}


def is_on_branch(git_folder: Path, branch: str) -> bool:
    head = git_folder / "HEAD"
    return not head.is_symlink() and _small_file(head) == os.fsencode(f"ref: refs/heads/{branch}\n")


def may_be_checked_out(checkout: Checkout | None, branch: str) -> bool:
    """False only if each checkout is detached, or plainly on another branch."""
    try:
        common = _common_folder(checkout)
        for folder in (common, *(common / "worktrees").glob("*")):
            head = _small_file(folder / "HEAD")
            other = os.fsdecode(head).removeprefix("ref: refs/heads/").removesuffix("\n")
            if not _TIP.fullmatch(head):
                if other.casefold() == branch.casefold():
                    return True
                tip_in_files(checkout, other)
    except AskGit:
        return True
    return False


def _common_folder(checkout: Checkout | None) -> Path:
    if checkout is None or (checkout.common_folder / "reftable").exists():
        raise AskGit
    return checkout.common_folder


def _loose(file: Path) -> str | None:
    if not (text := _small_file(file)) and (file.is_dir() or not os.path.lexists(file)):
        return None
    if not _TIP.fullmatch(text):
        raise AskGit
    return text.decode().strip()


def _small_file(file: Path) -> bytes:
    """Empty unless the path is a small file. Commands can write some of these paths."""
    try:
        status = file.lstat()
        return file.read_bytes() if stat.S_ISREG(status.st_mode) and status.st_size < 4096 else b""
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise AskGit from error


def _packed(common: Path) -> bytes:
    try:
        return (common / "packed-refs").read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise AskGit from error
