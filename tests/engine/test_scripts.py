"""What the host decides about a script: its errors, its limits, its phases and its nested workflows."""

import gc

import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.engine.running_call import RunningCall
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def on_mock(workflows):
    workflows.configure('model = "mock"\nscript_compute_seconds = 5')


async def test_a_script_as_people_save_it_runs_like_a_clean_one(workflows):
    source = "const a = await agent('é→😀')\nreturn [a, `x\ny`]\n"
    (workflows.project / "saved.js").write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
    saved = await workflows.run(script_path="saved.js")
    assert saved.result == (await workflows.run(source)).result
    assert saved.run.reader.detail(1).asked.prompt == "é→😀"


async def test_args_are_decoded_once_and_writable(workflows):
    assert (
        await workflows.run("args = args || {}; return args.files.length", args='{"files":["a"]}')
    ).result == 1
    assert (await workflows.run("return args", args='"[1]"')).result == "[1]"


async def test_half_an_emoji_breaks_nothing(workflows):
    script = "const half = '😀'[0]; log(half); phase(half); await agent(half, {label: half}); return half"
    outcome = await workflows.run(script)
    assert (outcome.status, outcome.result) == ("completed", "\ud83d")
    assert (await workflows.run(resume=outcome.id)).json["agents"]["replayed"] == 1


@pytest.mark.parametrize(
    "script",
    ["\nreturn await pipeline([1], x => x.no.such)", "\nreturn await pipeline([1], lambda x: x.no.such)"],
)
async def test_a_throw_that_becomes_null_is_an_error_with_its_line(workflows, script):
    outcome = await workflows.run(script)
    assert (outcome.status, outcome.result) == ("completed_with_errors", [None])
    assert [problem.line for problem in outcome.state.errors] == [2]
    assert "1 script error" in outcome.report.splitlines()[0]


async def test_a_refused_call_counts_once_even_if_the_script_swallows_it(workflows):
    script = "await agent('a', {shema: {}}).catch(() => null); await parallel([() => agent(42)])"
    outcome = await workflows.run(script)
    assert (outcome.status, len(outcome.state.errors)) == ("completed_with_errors", 2)


async def test_an_unknown_option_only_warns(workflows):
    outcome = await workflows.run(
        "await agent('a', {colour: 'red', label: undefined}); await agent('b', {colour: 1})"
    )
    assert (outcome.status, outcome.json["warnings"]) == (
        "completed",
        ["agent() has no option 'colour'; it was ignored."],
    )


@pytest.mark.parametrize(
    ("script", "says", "line"),
    [
        ("log(1)\nagent('a')\nreturn 1", "unfinished", 2),
        ("x = None\nagent('a')\nreturn 1", "unfinished", 2),
        ("await agent('a')\nawait new Promise(() => {})", "nothing will ever settle", None),
        ("await agent('a')\nnull.x", "null.x", 2),
        ("for (;;) await parallel(Array(999).fill(() => agent('')))", "10,000 refused calls", 1),
        ("for (;;) { log('x'.repeat(4e6)); await agent('a') }", "32 MiB", 1),
        ("const f = () => f() + 1\nf()", "stack", 1),
    ],
)
async def test_a_script_that_goes_wrong_fails_with_cause_and_line(workflows, script, says, line):
    outcome = await workflows.run(script)
    assert (outcome.status, outcome.json["error"]["line"]) == ("failed", line)
    assert says in outcome.error


async def test_a_spinning_script_fails_while_another_run_goes_on(workflows):
    workflows.configure('model = "mock"\nscript_compute_seconds = 1')
    spinning = await workflows.start("await agent('a')\nfor (;;) await 0")
    assert (await workflows.run("return await agent('b')")).status == "completed"
    assert "script_compute_seconds" in (await workflows.finish(spinning)).error


async def test_a_syntax_error_refuses_the_launch_and_stores_nothing(workflows):
    with pytest.raises(Refusal, match=r"(?s)line 2.*const = 1.*\^") as refused:
        await workflows.start("const a = 1\nconst = 1")
    assert (refused.value.line, workflows.app.store.run_ids()) == (2, [])


async def test_nested_workflows_cross_languages_and_group_their_phases(workflows):
    double = 'meta = {"name": "double"}\nphase("Work")\nawait agent("a")\nreturn args * 2'
    write_files(
        workflows.project,
        {
            ".agents/workflows/double.py": double,
            "flows/outer.js": "return await workflow('double', 1)",
        },
    )
    outcome = await workflows.run(
        "phase('Top'); const n = await workflow('double', 21); await agent('b'); return n"
    )
    assert (outcome.status, outcome.result) == ("completed", 42)
    assert [call.phase for call in outcome.state.calls] == ["double / Work", "Top"]
    assert "one level deep" in (await workflows.run("await workflow({scriptPath: 'flows/outer.js'})")).error
    assert "double" in (await workflows.run("await workflow('dubble')")).error


async def test_a_nested_failure_is_thrown_in_its_caller_and_its_calls_are_stopped(workflows):
    write_files(workflows.project, {"child.js": "ask('left behind')\nthrow new Error('broken')"})
    outcome = await workflows.run(
        "return await workflow({scriptPath: 'child.js'}).catch(error => error.message)"
    )
    assert outcome.status == "completed_with_errors"
    assert "In workflow child: Error: broken" in outcome.result
    assert [call.status for call in outcome.state.calls] == ["stopped"]


async def test_nested_workflows_are_limited_and_need_their_access(workflows):
    write_files(workflows.project, {"one.js": "return 1", "writer.js": "const meta = {access: 'write'}"})
    assert "limit of 256" in (await workflows.run("for (;;) await workflow({scriptPath: 'one.js'})")).error
    assert "needs write access" in (await workflows.run("await workflow({scriptPath: 'writer.js'})")).error


async def test_a_finished_call_is_freed_without_a_collection(workflows):
    """Otherwise a large run's calls pile up, and the collection that frees them stalls the server."""
    gc.collect()
    gc.disable()
    try:
        ran = await workflows.run("return (await parallel(Array(200).fill(() => agent('hi')))).length")
        left = sum(isinstance(each, RunningCall) for each in gc.get_objects())
    finally:
        gc.enable()
    assert ran.result == 200
    assert left < 100
