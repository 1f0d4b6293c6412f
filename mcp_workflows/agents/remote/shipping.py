"""The owner's side of the git remote: commits go out, and edits come back to a branch or a folder."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from mcp_workflows.agents.remote.git_transport import GitTransport, failing_as
from mcp_workflows.agents.remote.messages import Project, Pushed, Site
from mcp_workflows.agents.remote.project import describe
from mcp_workflows.agents.remote.snapshots import Snapshot, Snapshots, repository_of, without_secrets
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.git.refs import OUR_IDENTITY, is_ancestor
from mcp_workflows.workspace.git.running import GitError, git, git_bytes

_WORD = re.compile(r"[\w][\w/+-]*(?:\.[\w/+-]+)*")
_HASH = re.compile(r"[0-9a-f]{7,64}")
# A prompt may hold a whole log.
_MOST_NAMED = 20


class Shipping:
    def __init__(self, transport: GitTransport, owner: str, private: Sequence[Path]) -> None:
        self.transport = transport
        self._owner = owner
        self._private = private
        self._tops: dict[Path, Path] = {}
        self._projects: dict[Path, Project] = {}
        self._snapshots: dict[Path, Snapshots] = {}
        self._pushed: dict[str, Pushed] = {}
        self._pushing: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._finding, self._describing, self._applying = anyio.Lock(), anyio.Lock(), anyio.Lock()
        # Work that is on the remote and nowhere else.
        self._stranded: set[str] = set()

    async def top(self, directory: Path) -> Path:
        async with self._finding:
            if directory not in self._tops:
                try:
                    self._tops[directory] = await repository_of(directory)
                except Refusal as refusal:
                    raise CallFailure(Cause.WORKTREE, str(refusal)) from None
        return self._tops[directory]

    async def snapshot(self, scope: Scope) -> Snapshot:
        top = await self.top(scope.directory)
        if (root := root_of(scope, top)) not in self._snapshots:
            self._snapshots[root] = Snapshots(top, root, (*self._private, *scope.private))
        with failing_as("The workspace could not be read"):
            return await self._snapshots[root].take()

    async def site(self, top: Path, commit: str, base: str, scope: Scope, text: str = "") -> Site:
        """Pushes `commit`, and the branches, tags and commits that `text` names."""
        await self.top(top)
        directory = scope.directory if scope.directory.is_relative_to(top) else top
        with failing_as("The workspace could not be pushed to git_remote"):
            project = await self._project(top)
            named = await _named_in(top, text, commit) if text else {}
            refs = {ref: await self._push(top, tip) for ref, tip in named.items()}
            start = await self._push(top, commit)
        return Site(project, start, base, directory=directory.relative_to(top).as_posix(), refs=refs)

    async def fetch(self, top: Path, pushed: Pushed) -> None:
        if pushed.commit not in self._pushed:
            self._stranded.add(pushed.ref)
            with failing_as(f"A worker's commit is at {pushed.ref} on git_remote, but could not be fetched"):
                await self.transport.fetch(top, pushed)
            self._stranded.discard(pushed.ref)
            self._pushed[pushed.commit] = pushed

    async def move_branch(self, top: Path, branch: str, old: str, new: str) -> None:
        try:
            await git(top, *OUR_IDENTITY, "update-ref", "--no-deref", f"refs/heads/{branch}", new, old)
        except GitError as error:
            why = f"{branch} could not take a worker's edits ({error})."
            raise CallFailure(Cause.WORKTREE, f"{why} {await self._set_aside(top, new)}") from None

    async def apply(self, top: Path, old: str, new: str) -> None:
        """Makes the edits between two commits in the user's files, all or none. The index stays as it is."""
        try:
            async with self._applying:
                if patch := await git_bytes(top, "diff-tree", "-r", "--binary", "--no-renames", old, new):
                    await git(top, "apply", "--whitespace=nowarn", stdin=patch)
        except GitError as error:
            why = f"A worker's edits no longer fit your files, which have changed meanwhile ({error})."
            raise CallFailure(Cause.WORKTREE, f"{why} {await self._set_aside(top, new)}") from None

    async def clear(self, is_dead: Callable[[str], Awaitable[bool]], *, in_flight: bool) -> None:
        """Deletes this owner's refs and dead owners'. The work of calls still `in_flight` is spared."""
        if (top := next(iter(self._tops.values()), None)) is None:
            return
        owners = {ref: ref.split("/")[2] for ref in await self.transport.refs(top)}
        gone = {owner for owner in set(owners.values()) if await is_dead(owner)}
        if not in_flight:
            gone.add(self._owner)
        held = {pushed.ref for pushed in self._pushed.values()}
        refs = {ref for ref, owner in owners.items() if owner in gone or ref in held} - self._stranded
        await self.transport.delete(top, sorted(refs))

    async def _set_aside(self, top: Path, commit: str) -> str:
        branch = f"{BRANCH_PREFIX}edits-{commit[:12]}"
        with suppress(GitError):
            await git(top, *OUR_IDENTITY, "update-ref", "--no-deref", f"refs/heads/{branch}", commit)
            return f"They are on the branch {branch}."
        return f"They are in the commit {commit}."

    async def _project(self, top: Path) -> Project:
        """Every push waits for this first one, so that the history goes out only once."""
        async with self._describing:
            if top not in self._projects:
                head = await self._push(top, await git(top, "rev-parse", "--verify", "HEAD^{commit}"))
                self._projects[top] = await describe(top, head)
        return self._projects[top]

    async def _push(self, top: Path, commit: str) -> Pushed:
        async with self._pushing[commit]:
            if commit not in self._pushed:
                self._pushed[commit] = await self.transport.push(top, commit, self._owner)
        return self._pushed[commit]


def root_of(scope: Scope, top: Path) -> Path:
    """The workspace, or the repository if the workspace holds that."""
    return max(top, *(root for root in scope.roots if scope.directory.is_relative_to(root)))


async def _named_in(top: Path, text: str, start: str) -> dict[str, str]:
    """The named commits, by ref. The branch that is checked out is always among them."""
    words = set(_WORD.findall(text))
    form = "--format=%(HEAD) %(refname) %(refname:lstrip=2) %(objectname)"
    listed = await git(top, "for-each-ref", form, "refs/heads", "refs/remotes", "refs/tags")
    refs = (line.split(" ")[-4:] for line in listed.splitlines())
    named = {ref: tip for mark, ref, short, tip in refs if mark == "*" or words & {ref, short}}
    if hashes := sorted(filter(_HASH.fullmatch, words)):
        found = await git(top, "cat-file", "--batch-check", stdin="\n".join(hashes))
        commits = (line.split()[0] for line in found.splitlines() if line.split()[1] == "commit")
        for commit in list(commits)[:_MOST_NAMED]:
            is_new = not await is_ancestor(top, commit, start)
            # The commit may be a stash or the like, of the user's uncommitted files.
            if is_new and (await without_secrets(top, start, commit)).commit == commit:
                named[f"refs/named/{commit}"] = commit
    return dict(list(named.items())[:_MOST_NAMED])
