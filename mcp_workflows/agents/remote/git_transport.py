"""The git remote through which files and large messages travel. Only refs under our own prefix change."""

import os
import re
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio

from mcp_workflows.agents.remote.messages import REF_PATTERN, REFS, Message, Pushed, decode, encode
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.limits import KIB
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.git.refs import OUR_IDENTITY
from mcp_workflows.workspace.git.running import GitError, git

# Temporal warns of a payload from 512 KiB, and refuses one of 2 MiB.
INLINE_BYTES = 400 * KIB


_PUSH = ("push", "--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
_PROBE_SECONDS = 15
# A fetch also fails if it meets a worktree that is just being added.
_RETRY_SECONDS = (0.1, 0.5, 2.0)
_REFS_PER_PUSH = 200


@dataclass(frozen=True)
class GitTransport:
    # Never a remote's name, so that no remote-tracking branch moves.
    url: str

    @classmethod
    async def reach(cls, git_remote: str, directory: Path) -> "GitTransport":
        """`git_remote` as it is meant in `directory`. Raises `Refusal` if it does not answer."""
        try:
            with anyio.fail_after(_PROBE_SECONDS):
                url = await git(directory, "ls-remote", "--get-url", "--", os.path.expanduser(git_remote))  # noqa: PTH111
                transport = cls(str((directory / url).resolve()) if os.path.isdir(directory / url) else url)  # noqa: PTH112
                await transport.refs(directory)
        except (GitError, TimeoutError) as error:
            why = _without_logins(str(error)) or f"no answer in {_PROBE_SECONDS} s"
            raise Refusal(
                f"The git_remote under [temporal] cannot be reached ({one_line(why, 400)}). "
                "Give a repository that git can push to without asking for a password."
            ) from None
        return transport

    async def refs(self, directory: Path) -> list[str]:
        listed = await git(directory, "ls-remote", "--refs", "--", self.url, f"{REFS}/*")
        return [ref for ref in listed.split() if re.fullmatch(REF_PATTERN, ref)]

    async def push(self, repository: Path, commit: str, owner: str) -> Pushed:
        ref = f"{REFS}/{owner}/{uuid.uuid4().hex}"
        await _persistently(repository, *_PUSH, "--", self.url, f"{commit}:{ref}")
        return Pushed(ref, commit)

    async def fetch(self, repository: Path, pushed: Pushed) -> None:
        """Brings the objects, and sets no ref."""
        await _persistently(repository, *_FETCH, "--", self.url, pushed.ref)

    async def delete(self, repository: Path, refs: Sequence[str]) -> None:
        for at in range(0, len(refs), _REFS_PER_PUSH):
            await git(repository, *_PUSH, "--delete", "--", self.url, *refs[at : at + _REFS_PER_PUSH])

    async def pack(self, message: object, owner: str) -> bytes:
        """A payload: the message itself, or if that is too large, the ref that holds it."""
        data = encode(message)
        if len(data) <= INLINE_BYTES:
            return data
        with failing_as("A large message could not be pushed to git_remote"):
            async with _scratch_repository() as folder:
                await anyio.to_thread.run_sync((folder / "message").write_bytes, data)
                await git(folder, "update-index", "--add", "message")
                tree = await git(folder, "write-tree")
                commit = await git(
                    folder, *OUR_IDENTITY, "commit-tree", "--no-gpg-sign", "-m", "Message", tree
                )
                return b"@" + encode(await self.push(folder, commit, owner))

    async def unpack(self, kind: type[Message], payload: bytes) -> Message:
        if not payload.startswith(b"@"):
            return decode(kind, payload)
        pushed = decode(Pushed, payload[1:])
        with failing_as("A large message could not be fetched from git_remote"):
            async with _scratch_repository() as folder:
                await self.fetch(folder, pushed)
                data = await git(folder, "cat-file", "blob", f"{pushed.commit}:message")
        return decode(kind, data.encode())


@asynccontextmanager
async def _scratch_repository() -> AsyncIterator[Path]:
    """Keeps prompts and conversations out of the repositories that users and agents read."""
    folder = tempfile.TemporaryDirectory(prefix="mcp-workflows-", ignore_cleanup_errors=True)
    try:
        await git(Path(folder.name), "init", "--quiet", "--template=")
        yield Path(folder.name)
    finally:
        await to_the_end(anyio.to_thread.run_sync(folder.cleanup))


@contextmanager
def failing_as(explanation: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise CallFailure(Cause.WORKTREE, f"{explanation} ({_without_logins(str(error))})") from error


def _without_logins(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


async def _persistently(repository: Path, *arguments: str) -> None:
    for seconds in _RETRY_SECONDS:
        try:
            await git(repository, *arguments)
        except GitError:
            await anyio.sleep(seconds)
        else:
            return
    await git(repository, *arguments)
