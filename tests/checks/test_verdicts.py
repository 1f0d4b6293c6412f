"""What a gate makes of a commit. The tests under judgement run on unittest, which starts quickly."""

import sys
from functools import partial

import pytest

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import all_of
from mcp_workflows.workspace.checks import hearing, trouble
from mcp_workflows.workspace.checks.judge import Judge
from mcp_workflows.workspace.commands.sessions import call_session
from tests.support.repository import git, write_files

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform == "win32", reason="needs confined commands"),
]

TESTS = "python3 -m unittest"
SKIP = "self.skipTest('later')"


def suite(**bodies):
    tests = "".join(f"    def test_{name}(self): {body}\n" for name, body in bodies.items())
    return {"test_a.py": f"import os, unittest\nclass T(unittest.TestCase):\n{tests}"}


GREEN = suite(one="pass", two="pass")
RED = suite(one="pass", two="1 / 0")


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("(exit 3) | tail -5", 3),
        ("cd . && (echo a; exit 3) 2>&1 | cat | cat > /dev/null", 3),
        ("(seq 100000; exit 3) | head -1", 3),
        ("seq 100000 | head -1 && yes | head -1", 0),
        ("set -e; python3 -c 'while True: print(\"a\" * 999)' 2>/dev/null | head -1", 0),
        ("! seq 100000 | grep -q 1", 1),
        ("false | cat || true", 0),
        ('test "$(echo "a|b" | cut -d "|" -f 2)" = b', 0),
        ("cat <<END | grep -q a\na\nEND", 0),
    ],
)
async def test_a_failure_early_in_a_pipe_counts_and_a_closed_pipe_does_not(court, command, code):
    result = await court.check(command)
    assert result.code == code, result.output


async def test_unittest_gives_each_failure_its_place_and_cause(court):
    library = "def stub():\n    raise NotImplementedError\n"
    call = "__import__('lib').stub()"
    court.start(
        {
            **suite(one="pass", two=call, three=call, four=SKIP),
            "lib.py": library,
            "test_b.py": "import absent\n",
        }
    )
    result = await court.check(TESTS)
    assert (result.passed, result.skipped) == (1, 1)
    assert [(each.id, each.file, each.line, each.cause) for each in result.failures] == [
        ("test_a.T.test_three", "lib.py", 2, "NotImplementedError in stub of lib.py"),
        ("test_a.T.test_two", "lib.py", 2, "NotImplementedError in stub of lib.py"),
        ("unittest: test_b cannot run", "test_b.py", 1, "ModuleNotFoundError: No module named 'absent'"),
    ]


async def test_all_commands_run_and_one_that_cannot_be_read_is_a_failure(court):
    result = await court.check("echo error: no; exit 2", "echo second")
    assert [failure.id for failure in result.failures] == ["command: echo error: no; exit 2"]
    assert "second" in result.output
    assert result.passed is None


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ('<testsuite><testcase classname="a" name="b"><failure/></testcase></testsuite>', ["a > b"]),
        ('<testsuite><testcase name="half', ["junit: unreadable results"]),
        ("", ["junit: unreadable results"]),
    ],
)
async def test_results_in_a_file_count_whatever_the_exit_code(court, text, ids):
    result = await court.check(f"printf '{text}' > $WORKFLOW_RESULTS/out.xml")
    assert not result.ok
    assert [failure.id for failure in result.failures] == ids


@pytest.mark.parametrize(
    ("start", "work", "rules", "said"),
    [
        (GREEN, suite(one="pass"), {}, "2 tests ran before the work, and only 1 now"),
        (GREEN, suite(one="pass", two=SKIP), {}, "test_a.T.test_two ran before, and is now skipped"),
        (GREEN, suite(one="os._exit(0)", two="pass"), {}, "ended in the middle of test_a.T.test_one"),
        (GREEN, suite(one="pass", two="pass", new="1 / 0"), {"baseline": True}, "FAILED test_a.T.test_new"),
        (RED, suite(one="pass", two="1 / 0", new="1 / 0"), {"baseline": True}, "FAILED test_a.T.test_new"),
        (RED, suite(one="1 / 0", two="pass"), {"baseline": True}, "FAILED test_a.T.test_one"),
        (RED, suite(one="pass", other="pass"), {"baseline": True}, "test_two ran before, and no longer does"),
        (RED, {"b": ""}, {"baseline": True, "fixes": ("test_a.T.test_two",)}, "FAILED test_a.T.test_two"),
        (GREEN, {"b": ""}, {"fixes": ("test_a.T.test_typo",)}, "no test of this id ran"),
        (GREEN, suite(one="1", two="2"), {"protect": ("test_*.{py,js}",)}, "protected files:\ntest_a.py"),
        (GREEN, {"a/tests/b": ""}, {"protect": ("tests/",)}, "protected files:\na/tests/b"),
        (
            {**GREEN, "test_b.py": "import absent"},
            {"test_b.py": None},
            {"baseline": True},
            "has no test that runs",
        ),
    ],
)
async def test_work_is_rejected(court, start, work, rules, said):
    court.start(start)
    verdict = await court.verdict(TESTS, work, **rules)
    assert verdict.outcome == "failed"
    assert said in verdict.message


@pytest.mark.parametrize(
    ("start", "work", "rules"),
    [
        (GREEN, suite(one="pass", renamed="pass"), {}),
        (GREEN, suite(one="pass"), {"may_drop_tests": True}),
        (RED, suite(one="pass", two="[][0]"), {"baseline": True}),
        (RED, GREEN, {"baseline": True, "fixes": ("test_a.T.test_two",), "protect": ("docs/**",)}),
        ({"test_a.py": "import absent"}, RED, {"baseline": True, "fixes": ("unittest: test_a cannot run",)}),
    ],
)
async def test_work_is_accepted(court, start, work, rules):
    court.start(start)
    verdict = await court.verdict(TESTS, work, **rules)
    assert verdict.outcome == "passed", verdict.message


WRONG = "a.py:1: error: Wrong  [assignment]\n"
OTHER = "b.py:1: error: Other  [arg-type]\n"
SYNTAX = "b.py:1: error: Invalid syntax  [syntax]\n"
WRONG_ID = "mypy: a.py: assignment: Wrong"


@pytest.mark.parametrize(
    ("before", "after", "fixes", "outcome"),
    [
        (WRONG, WRONG.replace(":1:", ":9:"), (), "passed"),
        (WRONG, WRONG * 2, (), "failed"),
        (WRONG, OTHER, (), "failed"),
        (WRONG + OTHER, SYNTAX, (), "failed"),
        (SYNTAX, WRONG + OTHER, (), "passed"),
        (WRONG * 2, WRONG, (WRONG_ID,), "passed"),
        (WRONG + OTHER, WRONG, (WRONG_ID,), "failed"),
        (WRONG, "mypy.ini: no such option\n", (), "failed"),
    ],
)
async def test_no_diagnostic_may_be_new(court, before, after, fixes, outcome):
    court.start({"said": before})
    verdict = await court.verdict("cat said; false", {"said": after}, baseline=True, fixes=fixes)
    assert verdict.outcome == outcome, verdict.message


async def test_an_error_on_a_line_that_the_work_wrote_was_not_uncovered(court):
    court.start({"said": SYNTAX, "a.py": "x = 1\ny = 2\n"})
    work = {"said": WRONG + WRONG.replace(":1:", ":2:"), "a.py": "x = 1\ny = 3\n"}
    verdict = await court.verdict("cat said; false", work, baseline=True)
    assert "1 failure" in verdict.message
    assert "(a.py:2)" in verdict.message


async def test_a_baseline_that_was_cut_short_excuses_no_failure(court):
    court.start(GREEN)
    verdict = await court.verdict(f"test -e b || kill -9 $$; {TESTS}", {"b": "", **RED}, baseline=True)
    assert verdict.outcome == "unjudged"


@pytest.mark.parametrize(("declared", "outcome"), [("absent>=1\n", "unjudged"), ("", "failed")])
async def test_a_declared_dependency_that_is_missing_is_not_the_works_fault(court, declared, outcome):
    court.start({"test_a.py": "import absent", "requirements.txt": declared})
    assert (await court.verdict(TESTS, {"b": ""})).outcome == outcome


async def test_a_moved_file_keeps_its_diagnostics(court):
    court.start({"said": WRONG, "a.py": "x = 1\n"})
    work = {"said": WRONG.replace("a.py", "c.py"), "a.py": None, "c.py": "x = 1\n"}
    assert (await court.verdict("cat said; false", work, baseline=True)).outcome == "passed"


async def test_a_baseline_shows_only_what_is_new(court):
    court.start(RED)
    verdict = await court.verdict(TESTS, suite(one="[][0]", two="1 / 0"), baseline=True)
    assert "test_two" not in verdict.message


async def test_a_flaky_test_is_run_again_and_reported(court):
    once = "os.path.exists(mark := os.environ['WORKFLOW_SCRATCH'] + '/ran') or (os.mkdir(mark), 1 / 0)"
    court.start(GREEN)
    verdict = await court.verdict(TESTS, suite(one="pass", two=once))
    assert verdict.outcome == "passed"
    assert verdict.flaky == ("test_a.T.test_two",)
    assert "Flaky: test_a.T.test_two" in court.link.warnings[0]


@pytest.mark.parametrize(
    ("command", "rules", "said"),
    [
        ("kill -9 $$", {}, "was killed"),
        ("no-such-runner", {}, "could not find no-such-runner"),
        ("touch /usr/refused", {}, "write_paths"),
        ("false", {"baseline": True}, "names no test or diagnostic"),
        ("true", {"setup": "false"}, "the setup fails too"),
    ],
)
async def test_trouble_that_is_not_the_works_is_unjudged(court, command, rules, said):
    court.start(GREEN)
    verdict = await court.verdict(command, {"b": ""}, **rules)
    assert verdict.outcome == "unjudged"
    assert said in verdict.message


async def test_a_setup_that_the_work_broke_rejects_it(court):
    court.start(GREEN)
    assert (await court.verdict("true", {"b": ""}, setup="test ! -e b")).outcome == "failed"


async def test_a_timeout_names_its_setting(court):
    with pytest.raises(CallFailure, match="timeoutMs") as raised:
        await court.check("sleep 60", seconds=0.05)
    assert raised.value.cause is Cause.UNJUDGED


@pytest.mark.parametrize(("crowding", "outcome"), [(1, "failed"), (1e12, "unjudged")])
async def test_a_suite_that_hangs_is_the_works_fault_only_on_a_calm_machine(
    court, monkeypatch, crowding, outcome
):
    monkeypatch.setattr(hearing, "crowding", lambda: crowding)
    monkeypatch.setattr(trouble, "SLOWDOWN", 1e-6)
    court.start(GREEN)
    command = "test ! -e b || sleep 60"
    await court.verdict(command, {})
    court.seconds = 0.1
    assert (await court.verdict(command, {"b": ""})).outcome == outcome


async def test_one_tree_is_run_once_however_many_ask(court):
    court.start({"made.txt": "old\n"})
    first = court.commit({"b": ""})
    second = git(court.project, "commit-tree", "-m", "Other", f"{first}^{{tree}}")
    verdicts = await all_of(
        *(partial(court.verdict, "echo new > made.txt", each) for each in (first, second))
    )
    assert [git(court.project, "rev-parse", f"{each.commit}^") for each in verdicts] == [first, second]
    assert (await court.verdict("echo new > made.txt", verdicts[0].commit)).commit == verdicts[0].commit
    assert court.runs == 1


async def test_runs_share_one_queue(court):
    async def check():
        judge = Judge(court.trials, Home.locate(), Config(max_checks=1))
        command = "mkdir busy && sleep 0.1 && rmdir busy"
        async with call_session(court.scope) as scope:
            return (await judge.check([command], None, scope, court.link)).ok

    assert await all_of(check, check, check) == [True] * 3


@pytest.mark.parametrize("command", [TESTS, "sh run.sh"])
async def test_a_gate_in_the_users_folder_misses_a_deleted_test(court, command):
    court.start({**GREEN, "run.sh": TESTS})
    gate = Gate((command,), Access.WRITE)
    async with call_session(court.scope) as scope:
        start = await court.judge.start_in_folder(gate, scope, court.link)
        write_files(court.project, suite(one="pass"))
        verdict = await court.judge.judge_folder(gate, start, scope, court.link)
    assert "only 1 now" in verdict.message
