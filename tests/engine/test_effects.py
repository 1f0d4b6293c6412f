"""What a write outdates, and what a changed gate costs."""

import pytest

from tests.support.model_server import Answer, Call, in_turn
from tests.support.repository import git, make_repository

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement"), pytest.mark.slow]

BAD_REQUEST = Answer(status=400, body={"error": {"message": "No."}})


def task(request):
    return request.first_prompt.splitlines()[0]


def obedient(*failing):
    """Runs a prompt that starts with `$` and answers with the output."""

    def respond(request):
        if task(request) in failing:
            return BAD_REQUEST
        if request.tool_results or not task(request).startswith("$"):
            return request.tool_results[0] if request.tool_results else "done"
        return Answer(calls=[Call("shell", {"command": task(request)[1:]})])

    return respond


async def resumed(workflows, model, first, script=None, **keywords):
    model.requests.clear()
    model.respond = obedient()
    outcome = await workflows.run(script, resume=first.id, **keywords)
    return outcome, list(dict.fromkeys(map(task, model.requests)))


async def test_one_failure_among_five_worktree_agents_in_sequence_costs_one_call(workflows, model):
    make_repository(workflows.project, {"a": ""})
    model.respond = obedient("$echo 0 > f")
    script = "for (let i = 0; i < 5; i++) await agent(`$echo ${i} > f`, {isolation: 'worktree'})"
    second, live = await resumed(workflows, model, await workflows.run(script, access="write"))
    assert (second.status, live, len(second.json["worktrees"])) == ("completed", ["$echo 0 > f"], 5)


async def test_one_failure_among_40_agents_in_lanes_costs_one_call(workflows, model):
    model.respond = obedient("2")
    script = "await parallel(Array.from({length: 40}, (_, i) => () => agent(`${i}`)), {concurrency: 4})"
    second, live = await resumed(workflows, model, await workflows.run(script, access="write"))
    assert (second.status, live) == ("completed", ["2"])


STALE = {
    "the workspace": "await agent(`$echo ${args} > f`); return await agent('$cat f')",
    "the scratch folder": """await agent(`$echo ${args} > $WORKFLOW_SCRATCH/f`, {access: 'read'})
        return await agent('$cat $WORKFLOW_SCRATCH/f', {isolation: 'worktree'})""",
    "a worktree": """await worktree('w'); await agent(`$echo ${args} > f`, {worktree: 'w'})
        return await agent('$cat f', {worktree: 'w', access: 'read'})""",
    "a worktree's base": """await worktree('w'); await shell(`echo ${args} > f`, {worktree: 'w'})
        await worktree('on', {base: 'w'}); return await agent('$cat f', {worktree: 'on'})""",
    "the commit that worktrees start from": """
        await shell(`echo ${args} > f; git add f; git -c user.name=a -c user.email=a@b commit -qm f`)
        return await agent('$cat f', {isolation: 'worktree'})""",
    "a branch, from the workspace": """const w = await worktree('w')
        await shell(`echo ${args} > f`, {worktree: 'w'})
        return await agent(`$git show ${w.branch}:f`, {access: 'read'})""",
    "a branch, from another worktree": """const w = await worktree('w')
        await shell(`echo ${args} > f`, {worktree: 'w'})
        return await agent(`$git show ${w.branch}:f`, {isolation: 'worktree'})""",
    "a merge": """await agent(`$echo ${args} > f`, {isolation: 'worktree', label: 'w'})
        await merge(['w'], {into: 'out'}); return (await git(['show', 'out:f'])).stdout""",
}


@pytest.mark.parametrize("script", STALE.values(), ids=STALE)
async def test_a_changed_write_outdates_what_saw_it(workflows, model, script):
    make_repository(workflows.project, {"a": ""})
    model.respond = obedient()
    first = await workflows.run(script, args="before", access="write")
    unchanged, live = await resumed(workflows, model, first)
    assert (first.result.strip(), unchanged.result, live) == ("before", first.result, [])
    second, _ = await resumed(workflows, model, unchanged, args="after")
    assert second.result.strip() == "after"
    # A worktree that the script names still holds what the replaced call did there, which is a doubt.
    assert second.status == ("completed_with_errors" if "await worktree('w')" in script else "completed")


@pytest.mark.parametrize(("access", "expected"), [("write", ["$echo 2"]), ("full", ["$echo 2", "b"])])
async def test_a_command_at_full_access_outdates_everything(workflows, model, access, expected):
    make_repository(workflows.project, {"a": ""})
    model.respond = obedient()
    script = "await agent(`$echo ${args}`, {isolation: 'worktree'}); await agent('b')"
    first = await workflows.run(script, args=1, access=access, from_user=True)
    assert (await resumed(workflows, model, first, args=2, from_user=True))[1] == expected


@pytest.mark.parametrize("isolation", [None, "worktree"])
async def test_a_changed_gate_runs_only_the_gate(workflows, model, isolation):
    make_repository(workflows.project, {"a": ""})
    model.respond = obedient()
    script = """const answers = []
        for (const i of [1, 2, 3]) answers.push(
          await agent(`$echo ${i} | tee f${i}`, {gate: `${args.gate} f${i}`, isolation: args.isolation}))
        return answers"""
    first = await workflows.run(script, args={"gate": "tset -f", "isolation": isolation}, access="write")
    assert first.json["failures"] == {"gate": 3}
    second, live = await resumed(workflows, model, first, args={"gate": "test -f", "isolation": isolation})
    assert (second.status, second.result, live) == ("completed", ["1", "2", "3"], [])
    assert second.json["misses"] == {"new_gate": 3}
    assert [tree["gate"] for tree in second.json["worktrees"]] == ["passed"] * 3 * bool(isolation)
    third, live = await resumed(workflows, model, second)
    assert (third.json["agents"]["replayed"], live) == (3, [])
    stricter, live = await resumed(workflows, model, third, args={"gate": "test -d", "isolation": isolation})
    assert (stricter.json["failures"], live) == ({"gate": 3}, [])


async def test_what_continues_an_agent_is_kept_when_only_its_gate_changes(workflows, model):
    script = "await agent('a', {label: 'a', gate: args}); return await agent('b', {resume: 'a'})"
    model.respond = obedient()
    first = await workflows.run(script, args="test 2", access="write")
    second, live = await resumed(workflows, model, first, args="test 1")
    assert (second.status, second.result, live) == ("completed", first.result, [])


@pytest.mark.parametrize(("second_gate", "status"), [("test -f f", "recovered"), ("test 1", "failed")])
async def test_a_rejection_is_recovered_only_by_the_same_gate(workflows, model, second_gate, status):
    model.respond = in_turn("lazy", Answer(calls=[Call("write", {"path": "f", "content": ""})]), "done")
    script = (
        "await agent('a', {label: 'a', gate: 'test -f f'}) ?? await agent('b', {resume: 'a', gate: args})"
    )
    first = await workflows.run(script, args=second_gate, access="write")
    for outcome in (first, await workflows.run(resume=first.id)):
        assert [call.status for call in outcome.state.calls] == [status, "succeeded"]
        assert (outcome.status == "completed") == ("recovered" in outcome.report) == (status == "recovered")
    assert len(model.requests) == 3


async def test_schema_repairs_are_counted(workflows, model):
    model.respond = in_turn(Answer(value={}), Answer(value={}), Answer(value={"n": 1}))
    first = await workflows.run("await agent('a', {schema: {type: 'object', required: ['n']}})")
    for outcome in (first, await workflows.run(resume=first.id)):
        assert (outcome.json["schema_repairs"], outcome.state.calls[0].repairs) == (2, 2)


async def test_a_gate_has_the_runs_access_unless_gate_access_narrows_it(workflows, model, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    script = "return await agent('a', {access: 'write', gate: 'test -n \"$SOME_KEY\"', gateAccess: args})"
    wide = await workflows.run(script, access="full", from_user=True)
    assert (wide.status, sum("gateAccess" in warning for warning in wide.json["warnings"])) == (
        "completed",
        1,
    )
    narrow = await workflows.run(script, args="write", access="full", from_user=True)
    assert (narrow.json["failures"], narrow.json["warnings"]) == ({"gate": 1}, [])
    assert "can only narrow" in (await workflows.run(script, args="full", access="write")).error


async def test_a_passed_variable_is_masked_wherever_the_agent_finds_it(workflows, model, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "token-1234567890")
    workflows.configure('pass_env = ["GH_TOKEN"]')
    save, read = Call("shell", {"command": "echo $GH_TOKEN > f"}), Call("read", {"path": "f"})
    model.respond = in_turn(Answer(calls=[save]), Answer(calls=[read]), "It is token-1234567890.")
    outcome = await workflows.run("return await agent('a')", access="write")
    assert (workflows.project / "f").read_text() == "token-1234567890\n"
    assert outcome.result == "It is [masked GH_TOKEN]."
    assert "token-123" not in str(list(outcome.run.reader.rows()))


async def test_masking_leaves_an_answer_within_its_schema_and_says_so(workflows, model, monkeypatch):
    monkeypatch.setenv("STAGE", "production")
    monkeypatch.setenv("PROJECT", "4815162")
    workflows.configure('pass_env = ["STAGE", "PROJECT"]')
    value = {"to": "production", "production_safe": False, "id": 4815162, "why": "It is 4815162."}
    schema = {"type": "object", "properties": {"to": {"enum": ["production"]}, "production_safe": {}}}
    model.respond = in_turn(Answer(value=value))
    outcome = await workflows.run("return await agent('a', {schema: args})", args=schema, access="write")
    assert outcome.result == {**value, "why": "It is [masked PROJECT]."}
    assert ["masked" in warning for warning in outcome.json["warnings"]] == [True]


@pytest.mark.parametrize("word", ["response", "content"])
async def test_an_agent_goes_on_whatever_is_masked_and_is_told_what_is_gone(
    workflows, model, monkeypatch, word
):
    monkeypatch.setenv("DATABASE", word)
    workflows.configure('pass_env = ["DATABASE"]')
    model.respond = in_turn(Answer(calls=[Call("shell", {"command": "touch $TMPDIR/a"})]), "done")
    first = await workflows.run("return await agent('a', {maxTurns: 1})", access="write")
    assert (await workflows.run(resume=first.id)).result == "done"
    assert len(model.requests) == 2
    assert any("temporary files are gone" in text for text in model.requests[-1].user_texts)


@pytest.mark.parametrize(
    ("gate", "access", "again"),
    [("mkdir -p build; date > build/a", "write", 0), ("exit 0", "full", 0), ("echo >> kept", "write", 2)],
)
async def test_a_gate_alone_outdates_later_work_only_by_a_file_that_counts(
    workflows, model, gate, access, again
):
    make_repository(workflows.project, {".gitignore": "build\n", "kept": ""})
    model.respond = lambda _: "done"
    script = "for (const name of 'abc') await agent(name, {gate: args})"
    first = await workflows.run(script, args="ture", access=access, from_user=True)
    second = await workflows.run(script, args=gate, resume=first.id, access=access, from_user=True)
    assert (second.status, len(model.requests)) == ("completed", 3 + again)


async def test_shell_takes_stdin_and_env_and_git_only_reads(workflows):
    repository = make_repository(workflows.project, {"a": ""})
    script = (
        "return [await shell('cat; echo $A', {stdin: 'in ', env: {A: 1}}), await git(['rev-parse', 'HEAD'])]"
    )
    outcome = await workflows.run(script, model="mock")
    assert [each["stdout"] for each in outcome.result] == [
        "in 1\n",
        git(repository, "rev-parse", "HEAD") + "\n",
    ]
    for call, says in [("git('log')", "as a list"), ("git(['commit', '-m', 'x'])", "commit")]:
        assert says in (await workflows.run(f"await {call}", model="mock")).error
