"""`check()`, gate objects and the `check` tool, through whole runs."""

import sys

import pytest

from tests.support.model_server import Answer, Call, ModelServer, in_turn
from tests.support.repository import git, make_repository

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform == "win32", reason="needs confined commands"),
]

TESTS = "python3 -m unittest"
FILES = {
    "lib.py": "def one(): return 0\ndef two(): return 0\n",
    "test_lib.py": """import lib, unittest
class T(unittest.TestCase):
    def test_one(self): self.assertEqual(lib.one(), 1)
    def test_two(self): self.assertEqual(lib.two(), 2)
""",
}
MEND_ONE = Call("shell", {"command": "sed -i '1s/0/1/' lib.py"})
GATE = f"{{ check: '{TESTS}', baseline: true, fixes: ['test_lib.T.test_one'], protect: ['test_*'] }}"


@pytest.fixture
def server(workflows):
    make_repository(workflows.project, FILES)
    with ModelServer() as server:
        workflows.use(server)
        yield server


@pytest.mark.parametrize(
    "script",
    [
        f"return await check(['{TESTS}', 'true'])",
        f"x = None\nreturn await check('{TESTS}', timeout_ms=99000)",
    ],
)
async def test_check_gives_the_failures(workflows, server, script):
    run = await workflows.run(script)
    assert run.status == "completed", run
    assert (run.result["ok"], run.result["code"], run.result["passed"]) == (False, 1, 0)
    assert run.result["failures"][1] == {
        "id": "test_lib.T.test_two",
        "file": "lib.py",
        "line": 2,
        "message": "AssertionError: 0 != 2",
        "cause": "A wrong result of two in lib.py",
    }


@pytest.mark.parametrize(
    "script",
    [
        "const check = () => 7\nreturn check()",
        "return check()\nfunction check() { return 7 }",
        "const { check } = { check: 7 }\nreturn check",
        "check = 7\nreturn check",
        "def check():\n    return 7\nreturn check()",
    ],
)
async def test_a_scripts_own_check_wins(workflows, script):
    assert (await workflows.run(script, model="mock")).result == 7


async def test_a_resume_replays_a_check_and_tries_an_unjudged_one_again(workflows, server):
    script = """const first = await check('echo >> $WORKFLOW_SCRATCH/runs; wc -l < $WORKFLOW_SCRATCH/runs')
        const second = await check('mkdir tried && kill -9 $$; true')
        return [first.output, second.ok]"""
    run = await workflows.run(script, access="write")
    assert "was killed" in run.error
    assert (await workflows.run(resume=run.id)).result == ["1", True]


async def test_a_dry_run_reads_the_real_failures_and_writes_nothing(workflows, server):
    script = f"return [(await check('{TESTS}')).failures.length, (await check('touch new')).ok]"
    run = await workflows.run(script, access="write", dry_run=True)
    assert run.result == [2, True]
    assert not (workflows.project / "new").exists()


@pytest.mark.parametrize("isolation", ["'worktree'", "null"])
async def test_a_pass_of_the_check_tool_is_the_gates(workflows, server, isolation):
    gate = GATE.replace(TESTS, f"echo >> $WORKFLOW_SCRATCH/runs; {TESTS}")
    server.respond = in_turn(
        Answer(calls=[Call("check", {})]), Answer(calls=[MEND_ONE, Call("check", {})]), Answer("Done")
    )
    script = f"""const said = await agent('Mend one', {{ isolation: {isolation}, gate: {gate} }})
        return [said, (await shell('wc -l < $WORKFLOW_SCRATCH/runs')).stdout.trim()]"""
    run = await workflows.run(script, access="write")
    refused, *_, passed = server.requests[-1].tool_results
    assert "FAILED test_lib.T.test_one" in refused
    assert "test_two" not in refused
    assert passed.startswith("Your work passes the gate. 1 test passed.")
    assert "protected: test_*" in server.requests[0].first_prompt
    # The baseline and the mended work. In the user's folder, the first try is a run of its own.
    assert run.result == ["Done", "3" if isolation == "null" else "2"], run


@pytest.mark.parametrize("isolation", ["'worktree'", "null"])
async def test_an_edit_after_a_pass_is_judged(workflows, server, isolation):
    edit = Call("shell", {"command": "touch broken"})
    server.respond = in_turn(Answer(calls=[Call("check", {}), edit]), Answer("Done"))
    script = f"return await agent('Work', {{ isolation: {isolation}, gate: 'test ! -e broken' }})"
    run = await workflows.run(script, access="write")
    assert server.requests[-1].tool_results[0] == "Your work passes the gate."
    assert run.result is None


async def test_a_worktree_a_merge_and_a_check_share_one_result(workflows, server):
    server.respond = in_turn(Answer(calls=[MEND_ONE]), Answer("Done"))
    script = f"""const gate = {GATE}
        await agent('Mend one', {{ label: 'one', isolation: 'worktree', gate }})
        const merged = await merge(['one'], {{ into: 'mended', gate }})
        const again = await check(gate.check, {{ worktree: 'mended' }})
        return [(await worktree('one')).check, merged.check, again]"""
    run = await workflows.run(script, access="write")
    assert run.status == "completed", run
    assert run.result[0]["passed"] == 1
    assert run.result == [run.result[0]] * 3
    assert git(workflows.project, "diff", "--name-only", "main", "mended") == "lib.py"


@pytest.mark.parametrize(
    ("gate", "said"),
    [("{ check: 'true', baselin: true }", "baselin"), ("{ check: 'true', protect: ['!a'] }", "no exception")],
)
async def test_a_rule_that_cannot_be_kept_is_refused(workflows, gate, said):
    assert said in (await workflows.run(f"await agent('a', {{ gate: {gate} }})", model="mock")).error
