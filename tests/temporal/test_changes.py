"""`change()`, `worktree()`, `merge()`, `check()` and the built-ins give on workers what they give here."""

import shutil

import pytest

from mcp_workflows.config.home import Home
from tests.engine.test_changes import respond
from tests.saved_workflows.scripted import commit, crew
from tests.support.model_server import Answer, Call
from tests.support.repository import git, write_files
from tests.temporal.conftest import obey

pytestmark = [pytest.mark.temporal, pytest.mark.anyio]


def ran(worker, kind):
    return worker.log.count(f", {kind}: answered")


async def test_changes_are_gated_reviewed_mended_and_landed_in_their_order(remote, cluster, steady, server):
    server.respond = respond
    write_files(remote.project, {".git/hooks/pre-commit": "#!/bin/sh\n[ ! -e lib ] || echo tidy > lib\n"})
    (remote.project / ".git/hooks/pre-commit").chmod(0o755)
    checks, before = ran(steady, "check"), set(cluster.refs())
    run = await remote.run(
        """const options = {into: 'feature', gate: '! test -e bad'}
           return await parallel([
             () => change('do: touch bad lib\\nthen: rm bad', {name: 'lib', ...options}),
             () => change('do: cat lib > user', {name: 'user', after: ['lib'], ...options}),
             () => change('do: echo sloppy > c', {name: 'sloppy', rounds: 1, ...options})])""",
        access="write",
    )
    assert [each["status"] for each in run.result] == ["landed", "landed", "rejected"], run
    assert git(remote.project, "ls-tree", "--name-only", "feature").split()[-2:] == ["lib", "user"]
    assert git(remote.project, "show", "feature:user") == "tidy"
    assert git(remote.project, "rev-list", "--count", "feature") == "3"
    assert ran(steady, "check") > checks
    assert not (Home.locate().data_dir / "check-slots").exists(), "The owner ran a check."
    assert not list(Home.locate().worktrees.glob("*/*"))
    assert set(cluster.refs()) == before


async def test_a_worktree_keeps_its_setup_and_its_ignored_files_from_call_to_call(remote):
    git(remote.project, "tag", "v1")
    run = await remote.run(
        """const made = await worktree('w', {setup: 'cat a.txt > built.env'}), there = {worktree: 'w'}
           await shell('echo kept > note.env; echo new > a.txt', there)
           const seen = await agent('$ cat built.env note.env a.txt', {...there, access: 'read'})
           const named = await git(['diff', '--name-only', 'v1', 'HEAD'], there)
           const checked = await check('cat built.env; ls', there)
           const {changedFiles, offBranch} = await worktree('w')
           return [seen, named.stdout, checked.output, changedFiles, offBranch]""",
        access="write",
    )
    seen, named, checked, *lists = run.result
    assert seen.split() == ["one", "kept", "new"]
    assert named == "a.txt\n"
    assert checked.split() == ["new", "a.txt", "b.txt", "built.env"]
    assert lists == [["a.txt"], ["note.env"]]


async def test_a_merge_resolves_a_conflict_and_keeps_out_what_fails_together(remote, server):
    def resolve_or_obey(request):
        if not request.first_prompt.startswith("Resolve a merge"):
            return obey(request)
        fix = Call("shell", {"command": "printf 'x\\ny\\n' > a.txt"})
        return "Resolved." if request.after_tool else Answer(calls=[fix])

    server.respond = resolve_or_obey
    run = await remote.run(
        """const work = {x: 'echo x > a.txt', y: 'echo y > a.txt', p: 'touch p', q: 'touch q'}
           await parallel(Object.entries(work).map(([name, command]) => async () => {
             await worktree(name)
             await shell(command, {worktree: name})
           }))
           return await merge(Object.keys(work), {into: 'out', resolve: true, gate: '! ls p q'})""",
        access="write",
    )
    assert run.result["merged"] == ["x", "y", "p"], run
    assert [(each["name"], each["cause"]) for each in run.result["rejected"]] == [("q", "gate")]
    assert git(remote.project, "show", "out:a.txt") == "x\ny"


async def test_a_pass_of_the_agents_check_tool_is_the_gates(remote, steady, server):
    steps = [Call("check", {}), Call("shell", {"command": "touch wanted"}), Call("check", {})]
    server.respond = lambda request: (
        Answer(calls=[steps[request.number - 1]]) if request.number <= 3 else request.tool_results[-1]
    )
    script = "return await agent('Go', {isolation: 'worktree', gate: 'ls wanted && echo made > b.txt'})"
    run = await remote.run(script, access="write")
    assert "rejected the work" in server.requests[1].tool_results[-1]
    assert run.result == "Your work passes the gate."
    assert run.json["worktrees"][0]["changed_files"] == ("b.txt", "wanted")


async def test_work_that_cannot_be_committed_is_not_merged_and_stays_on_the_worker(remote, steady):
    run = await remote.run(
        """await worktree('w')
           await shell('echo precious > a.txt; touch $(git rev-parse --git-dir)/MERGE_HEAD', {worktree: 'w'})
           return await merge(['w'], {into: 'out'})""",
        access="write",
    )
    assert (run.status, run.result["merged"]) == ("completed_with_errors", [])
    steady.wait_for("is kept in")
    assert [file.read_text() for file in steady.home.glob("worker/*/kept/*/a.txt")] == ["precious\n"]


@pytest.mark.skipif(not shutil.which("npm", path="/usr/local/bin:/usr/bin"), reason="needs npm")
async def test_a_project_is_prepared_once_for_each_lock_file(remote, steady):
    manifest = '{"name": "p", "dependencies": {"dep": "file:dep"}}'
    files = {"package.json": manifest, "dep/package.json": '{"name": "dep", "version": "1.0.0"}'}
    commit(remote.project, {**files, "dep/index.js": "console.log('found')", ".gitignore": "node_modules\n"})
    (remote.project / "node_modules").mkdir()
    (remote.project / "node_modules/dep").symlink_to("../dep")
    script = """await worktree('w')
        const command = `node -e "require('dep')"`
        const {stdout, stderr} = await shell(command, {worktree: "w"})
        return [stdout + stderr, (await check(command, {worktree: "w"})).ok]"""
    prepared = []
    for change in ({"a.txt": "1"}, {"a.txt": "2"}, {"package.json": manifest + "\n"}):
        commit(remote.project, change)
        before = steady.log.count("Preparing")
        assert (await remote.run(script, access="write")).result == ["found\n", True]
        prepared.append(steady.log.count("Preparing") - before)
    assert prepared == [1, 0, 1]


async def test_fix_all_takes_a_project_from_red_to_green(remote, server):
    test = "import unittest, a\nclass T(unittest.TestCase):\n    def test(self): assert a.N\n"
    files = {"a.py": "N = 0\n", "test_a.py": test, ".gitignore": "__pycache__\n"}
    commit(remote.project, files)
    server.respond = crew(lambda request: {"a.py": "N = 1\n"})
    run = await remote.run(name="fix-all", args={"check": "python3 -m unittest"}, access="write")
    assert run.status == "completed", run
    assert git(remote.project, "show", f"{run.result['branch']}:a.py") == "N = 1"
    assert not (Home.locate().data_dir / "check-slots").exists(), "The owner ran a check."
