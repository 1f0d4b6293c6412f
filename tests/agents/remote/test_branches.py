"""From the user's repository to a worker's clone and back, through a real git remote."""

import subprocess
from dataclasses import fields, replace
from pathlib import Path

import pytest

from mcp_workflows.agents.remote.clone import Clone
from mcp_workflows.agents.remote.git_transport import INLINE_BYTES, GitTransport
from mcp_workflows.agents.remote.messages import Order, Outcome, Report
from mcp_workflows.agents.remote.shipping import Shipping
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import AgentTask, Reply, Route
from mcp_workflows.domain.errors import CallFailure, Refusal
from mcp_workflows.reports.worktrees import merge_line
from mcp_workflows.workspace.worktrees.making import plan_worktree
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.anyio

REPORT = Report("far", 0, (), 0)


class Trip:
    def __init__(self, top, transport, clone, worktree):
        self.top, self.transport, self.clone, self.worktree = top, transport, clone, worktree
        self.shipping = Shipping(transport, "1-owner", ())

    def returned(self, worktree):
        self.worktree = worktree

    async def send(self):
        scope = Scope(self.top, (self.top,), Access.WRITE)
        return await self.shipping.send(AgentTask("Edit", Route("any"), scope, worktree=self.worktree))

    async def work(self, command, shipment=None):
        shipment = shipment or await self.send()
        given = {"owner": "1-owner", "attempt": "a", "start": shipment.start, "commit_message": "The rest"}
        order = Order(**{**dict.fromkeys(field.name for field in fields(Order)), **given})
        async with self.clone.worktree(order) as worktree:
            subprocess.run(command, shell=True, cwd=worktree.path, check=True)
            work, note = await self.clone.hand_in(order, worktree)
        await self.shipping.receive(shipment, Outcome(REPORT, work=work, note=note), self)

    def merge(self):
        subprocess.run(merge_line(self.worktree), shell=True, check=True, capture_output=True)

    def show(self, name):
        return git(self.top, "show", f"{self.worktree.branch}:{name}")


@pytest.fixture
async def trip(project, tmp_path):
    write_files(Path.home(), {".gitconfig": "[user]\nname = Ada\nemail = ada@example.com\n"})
    make_repository(project, {"a.txt": "one\n", "b.txt": "two\n", "c.txt": "three\n"})
    git(tmp_path, "init", "--quiet", "--bare", "remote.git")
    git(project, "remote", "add", "origin", "../remote.git")
    transport = await GitTransport.reach("origin", project)
    async with Clone.claim(tmp_path.resolve() / "worker", transport) as clone:
        worktree = replace(await plan_worktree(project, tmp_path, "run/1"), kept=False)
        yield Trip(project, transport, clone, worktree)


async def test_an_agent_that_changes_nothing_leaves_nothing(trip):
    write_files(trip.top, {"a.txt": "mine\n"})
    await trip.work("grep -q mine a.txt")
    assert not trip.worktree.kept
    assert git(trip.top, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert git(trip.clone.repository, "for-each-ref", "refs/heads") == ""
    assert len(git(trip.clone.repository, "worktree", "list").splitlines()) == 1


async def test_the_branch_has_the_agents_commits_and_merges_beside_uncommitted_changes(trip):
    write_files(trip.top, {"b.txt": "mine\n", "draft.txt": "draft\n"})
    (trip.top / "c.txt").unlink()
    await trip.work(
        "cp b.txt a.txt && git commit -qam First --author 'Bo <bo@example.com>' && echo x > new.txt"
    )
    await trip.work("test ! -e c.txt && cat draft.txt >> new.txt")
    assert trip.worktree.changed_files == ("a.txt", "new.txt")
    trip.merge()
    assert git(trip.top, "log", "--format=%an %s") == "Ada The rest\nAda The rest\nBo First\nTest Start"
    assert (trip.top / "new.txt").read_text() == "x\ndraft\n"
    assert git(trip.top, "status", "--short") == "M b.txt\n D c.txt\n?? draft.txt"


async def test_work_on_top_of_uncommitted_changes_merges_with_them(trip):
    write_files(trip.top, {"a.txt": "mine\n", "[new] it's.txt": "draft\n", "b.txt": "untouched\n"})
    await trip.work("""echo more | tee -a a.txt "[new] it's.txt" > /dev/null""")
    trip.merge()
    assert (trip.top / "a.txt").read_text() == "mine\nmore\n"
    assert (trip.top / "[new] it's.txt").read_text() == "draft\nmore\n"
    assert git(trip.top, "status", "--short") == "M b.txt"


async def test_forks_are_merged_and_one_that_conflicts_keeps_its_work(trip):
    shared, shipment = trip.worktree.branch, await trip.send()
    await trip.work("echo first > a.txt", shipment)
    await trip.work("echo second > b.txt", shipment)
    assert (trip.show("a.txt"), trip.show("b.txt")) == ("first", "second")
    with pytest.raises(CallFailure, match="conflicts"):
        await trip.work("echo third > a.txt", shipment)
    assert trip.show("a.txt") == "third"
    assert git(trip.top, "show", f"{shared}:a.txt") == "first"


@pytest.mark.parametrize("trouble", ["rm -rf {remote}", "touch $(git rev-parse --git-dir)/MERGE_HEAD"])
async def test_work_that_cannot_be_handed_in_stays_on_the_worker(trip, trouble, monkeypatch):
    monkeypatch.setattr("mcp_workflows.agents.remote.git_transport._RETRY_SECONDS", ())
    with pytest.raises(CallFailure, match="are kept in") as failure:
        await trip.work(f"echo precious > a.txt; {trouble.format(remote=trip.transport.url)}")
    kept = Path(failure.value.message.split()[5].removesuffix("."))
    assert (kept / "a.txt").read_text() == "precious\n"


@pytest.mark.parametrize(("in_flight", "left"), [(False, 0), (True, 1)])
async def test_clearing_spares_only_work_that_may_not_have_arrived(trip, in_flight, left):
    async def is_dead(owner):
        return False

    await trip.work("echo work > a.txt")
    others = await trip.transport.push(trip.top, trip.worktree.base, "2-other")
    await trip.shipping.clear(is_dead, in_flight=in_flight)
    refs = await trip.transport.refs(trip.top)
    assert others.ref in refs
    assert len(refs) == 1 + left


@pytest.mark.parametrize("size", [1, INLINE_BYTES])
async def test_a_message_of_any_size_arrives_whole(trip, size):
    outcome = Outcome(REPORT, Reply("🐛 \ud83d \0\r\n" + "x" * size))
    payload = await trip.transport.pack(outcome, "1-owner")
    assert len(payload) < 1000
    assert await trip.transport.unpack(Outcome, payload) == outcome


async def test_an_unreachable_remote_is_refused_without_its_password(project):
    with pytest.raises(Refusal, match="git_remote") as refusal:
        await GitTransport.reach(f"file://ada:hunter2@{project}/absent.git", project)
    assert "hunter2" not in str(refusal.value)
