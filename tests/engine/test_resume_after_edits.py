"""A resume is about the project as it is now, and pays for nothing else. Counted at the model server."""

import random

import pytest

from tests.support.model_server import Answer, Call
from tests.support.repository import git, make_repository, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement")]

FILES = {"a.txt": "a\n", "b.txt": "b\n", "c.txt": "c\n", ".gitignore": "local/\n"}


@pytest.fixture
def project(project):
    return make_repository(project, FILES)


@pytest.fixture(autouse=True)
def obedient(model):
    """A prompt is a tool and its words. The answer is what the tools gave."""

    def respond(request):
        tool, _, words = request.first_prompt.split("\n")[0].partition(" ")
        path, _, text = words.partition(" ")
        calls = {
            "read": [Call("read", {"path": path})],
            "search": [Call("search", {"pattern": words})],
            "run": [Call("shell", {"command": words})],
            "write": [Call("read", {"path": path}), Call("write", {"path": path, "content": text})],
        }.get(tool)
        if calls and not request.tool_results:
            return Answer(calls=calls)
        return " ".join(request.tool_results) or "thought"

    model.respond = respond


@pytest.fixture
def resume(workflows, model):
    async def resume(old, script=None, **keywords):
        before = len(model.requests)
        new = await workflows.run(script, resume=old.id, **keywords)
        asked = [request for request in model.requests[before:] if not request.tool_results]
        new.paid = sorted(request.first_prompt.split("\n")[0] for request in asked)
        return new

    return resume


ALL = "return await pipeline(args, prompt => agent(prompt))"


async def test_only_what_looked_at_the_change_runs_again(workflows, project, resume):
    prompts = [
        "read a.txt",
        "read b.txt",
        "read new.txt",
        "run cat a.txt",
        "run cat b.txt",
        "search bug",
        "think",
    ]
    first = await workflows.run(ALL, args=prompts)
    write_files(project, {"a.txt": "bug\n", "b.txt": "b\n", "new.txt": "new\n"})
    second = await resume(first)
    assert second.paid == ["read a.txt", "read new.txt", "run cat a.txt", "search bug"]
    assert (await resume(second)).paid == []
    assert (await resume(first, reuse="finished")).paid == []


@pytest.mark.parametrize("access", ["read", "write"])
async def test_an_untouched_project_resumes_for_nothing_though_commands_print_timings(
    workflows, project, resume, access
):
    script = """const {stdout} = await shell('echo $RANDOM$RANDOM')
    return [await agent(`think ${stdout}`), await agent('run echo $RANDOM$RANDOM', {gate: 'true'})]"""
    write_files(project, {"flow.js": script})
    first = await workflows.run(script_path="flow.js", access=access)
    git(project, "status")
    write_files(project, {"flow.js": f"// Mended.\n{script}"})
    second = await resume(first, script_path="flow.js")
    assert [call.replayed for call in second.state.calls] == [True] * 3


@pytest.mark.parametrize("access", ["read", "write"])
@pytest.mark.parametrize("file", ["a.txt", "local/todo.txt"])
async def test_a_command_sees_new_lines_and_a_deletion(workflows, project, resume, file, access):
    write_files(project, {file: "one\n"})
    script = f"const {{stdout}} = await shell('cat {file}'); await agent('read b.txt'); return stdout"
    first = await workflows.run(script, access=access)
    write_files(project, {file: "one\ntwo\n"})
    second = await resume(first)
    assert (second.result, second.paid) == ("one\ntwo\n", [])
    third = await resume(second)
    assert [call.replayed for call in third.state.calls] == [True, True]
    (project / file).unlink()
    assert (await resume(third)).result == ""


async def test_a_reverted_edit_is_made_again_and_one_that_stands_is_not(workflows, project, resume):
    script = "await agent('read a.txt'); await agent('write a.txt fixed', {gate: 'grep -q fixed a.txt'})"
    first = await workflows.run(script, access="write")
    write_files(project, {"b.txt": "unrelated\n"})
    second = await resume(first)
    assert (second.paid, second.json["misses"]) == ([], {"new_gate": 1})
    git(project, "checkout", "a.txt")
    assert (await resume(second)).paid == ["write a.txt fixed"]
    assert (project / "a.txt").read_text() == "fixed"


async def test_a_gate_in_the_checkout_judges_it_as_it_is_now(workflows, project, resume):
    first = await workflows.run("return await agent('think', {gate: 'grep -q b b.txt'})", access="write")
    write_files(project, {"b.txt": "x\n"})
    assert (await resume(first)).result is None


async def test_changed_instructions_are_seen(workflows, project, resume):
    first = await workflows.run(ALL, args=["think"])
    write_files(project, {"AGENTS.md": "Be brief."})
    assert (await resume(first)).paid == ["think"]


async def test_a_review_follows_its_branch(workflows, project, model, resume):
    def commit(text):
        git(project, "switch", "--quiet", "work")
        write_files(project, {"a.txt": text})
        git(project, "commit", "--quiet", "--all", "--message=Work")
        git(project, "switch", "--quiet", "main")
        return git(project, "rev-parse", "work")

    git(project, "branch", "work")
    sound, broken = commit("sound\n"), commit("bug\n")
    git(project, "branch", "--force", "work", sound)
    model.respond = lambda _: Answer(value={"couldRead": True, "findings": []})
    first = await workflows.run(name="code-review", args={"target": "work", "effort": "low"})
    assert (await resume(first)).paid == []
    git(project, "branch", "--force", "work", broken)
    await resume(first)
    assert "+bug" in model.requests[-1].first_prompt


async def test_a_worktrees_writer_is_not_paid_for_an_edit_that_it_could_not_see(workflows, project, resume):
    script = "await git(['status']); await agent('write a.txt mine', {isolation: 'worktree', gate: 'true'})"
    first = await workflows.run(script, access="write")
    assert [call.replayed for call in (await resume(first)).state.calls] == [True, True]
    write_files(project, {"a.txt": "theirs\n"})
    git(project, "commit", "--quiet", "--all", "--message=Theirs")
    assert (await resume(first)).paid == []


async def test_a_copy_of_the_working_tree_is_made_anew_if_its_writers_files_have_changed(
    workflows, project, resume
):
    script = "await worktree('w', {base: 'working-tree'}); await agent('write a.txt mine', {worktree: 'w'})"
    first = await workflows.run(script, access="write")
    write_files(project, {"b.txt": "unrelated\n"})
    second = await resume(first)
    assert second.paid == []
    write_files(project, {"a.txt": "theirs\n"})
    assert (await resume(second)).paid == ["write a.txt mine"]


@pytest.mark.parametrize("seed", range(4))
async def test_after_any_edits_each_answer_is_fresh_and_no_other_is_paid_for(
    workflows, project, resume, seed
):
    chance, names = random.Random(seed), ["a.txt", "b.txt", "local/c.txt", "new/d.txt"]

    def contents():
        return {name: (project / name).read_text() for name in names if (project / name).exists()}

    last = await workflows.run(
        ALL, args=[f"read {name}" for name in names], access=chance.choice(["read", "write"])
    )
    for _ in range(4):
        before = contents()
        for name in chance.sample(names, chance.randint(0, 3)):
            if text := chance.choice(["one", "two", None]):
                write_files(project, {name: text})
            else:
                (project / name).unlink(missing_ok=True)
        now, last = contents(), await resume(last)
        for name, answer in zip(names, last.result, strict=True):
            assert answer.startswith(f"1\t{now[name].strip()}" if name in now else "Error")
        # The error for a missing file names a similar one.
        existing = [name for name in names if name in now or name in before]
        paid = [name for name in existing if f"read {name}" in last.paid]
        assert paid == [name for name in existing if now.get(name) != before.get(name)]


async def test_a_stored_answer_is_replayed_before_its_call_is_refused(workflows, project, resume):
    write_files(project, {".agents/agents/clerk.md": "File it."})
    first = await workflows.run("return await agent('think', {agentType: 'clerk'})")
    write_files(project, {".agents/agents/clerk.md": "---\nmcpServers: [tracker]\n---\nFile it."})
    assert (await resume(first)).result == "thought"
    assert "tracker" in (await workflows.run("await agent('think', {agentType: 'clerk'})")).error
