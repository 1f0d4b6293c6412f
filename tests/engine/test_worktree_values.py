"""`worktree()` and `merge()` as scripts use them, on real repositories."""

import threading

import pytest

from mcp_workflows.domain.steering import Steering
from tests.support.model_server import Answer, Call
from tests.support.repository import git, make_repository, write_files
from tests.support.runs import until

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement"), pytest.mark.slow]

WRITERS = """
for (const [name, command] of Object.entries(args.work)) {
  await worktree(name)
  await shell(command, {worktree: name})
}
return await merge(Object.keys(args.work), {into: 'out', ...args.merge})"""


@pytest.fixture
def repository(workflows):
    return make_repository(workflows.project, {"f": "start\n"})


@pytest.mark.parametrize(
    "script",
    [
        """await worktree('w', {setup: 'echo ready > s'}); await shell('echo new > f', {worktree: 'w'})
           return await worktree('w')""",
        """await worktree("w", setup="echo ready > s")\nawait shell("echo new > f", worktree="w")
return await worktree("w")""",
    ],
    ids=["javascript", "python"],
)
async def test_a_worktree_is_a_value_as_it_is_now(workflows, repository, script):
    first = await workflows.run(script, access="write", model="mock")
    value = first.result
    assert list(value) == [
        "name",
        "path",
        "branch",
        "base",
        "commit",
        "changedFiles",
        "offBranch",
        "gateOutput",
        "check",
    ]
    assert (value["name"], value["changedFiles"]) == ("w", ["f", "s"])
    assert [value["base"], value["commit"]] == git(repository, "rev-parse", "HEAD", value["branch"]).split()
    second = await workflows.run(resume=first.id)
    assert (second.result, second.json["worktrees"], second.json["misses"]) == (
        value,
        first.json["worktrees"],
        {},
    )


async def test_uncommitted_work_is_warned_of_unless_the_base_takes_it_along(workflows, repository):
    write_files(repository, {"f": "edited\n"})
    script = "await worktree('w', {base: args}); return (await shell('cat f', {worktree: 'w'})).stdout"
    for base, text, warnings in [
        (None, "start\n", 1),
        ("working-tree", "edited\n", 0),
        ("main", "start\n", 0),
    ]:
        outcome = await workflows.run(script, args=base, access="write", model="mock")
        assert (outcome.result, len(outcome.json["warnings"]), outcome.json["worktrees"]) == (
            text,
            warnings,
            [],
        )


async def test_an_envelope_carries_the_worktree_and_equal_labels_get_their_own(workflows, model, repository):
    model.respond = lambda request: (
        "Done." if request.after_tool else Answer(calls=[Call("shell", {"command": request.first_prompt})])
    )
    script = """export const meta = {name: 'x', dialect: 'envelope'}
        const made = await parallel([1, 2].map(n => () =>
          agent(`touch g${n}`, {label: 'fix', isolation: 'worktree'})))
        const trees = made.map(each => each.worktree)
        return [trees.map(tree => tree.changedFiles), (await merge(trees)).merged]"""
    outcome = await workflows.run(script, access="write")
    assert outcome.result == [[["g1"], ["g2"]], ["fix", "fix-2"]]


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ("agent('a', {worktree: 'typo'})", "There is no worktree 'typo'"),
        ("merge(['typo'])", "There is no worktree 'typo'"),
        ("merge('w')", "as a list"),
        ("merge(['w'], {into: 'main'})", "main"),
        ("merge([], {into: 'main'})", "main"),
        ("merge(['w'], {resolve: {fork: 'w'}})", "Leave fork out"),
        ("worktree('w', {base: 'main'})", "another base"),
        ("worktree('x', {base: 'nowhere'})", "nowhere"),
        ("worktree('x', {setup: 'echo broken; false'})", "broken"),
        ("Promise.all([shell('true', {worktree: 'w'}), merge(['w'])])", "still at work"),
    ],
)
async def test_a_slip_throws_by_name(workflows, repository, call, says):
    outcome = await workflows.run(f"await worktree('w'); await {call}", access="write", model="mock")
    assert outcome.status == "failed"
    assert says in outcome.error
    assert git(repository, "log", "--format=%s", "main") == "Start"


async def test_a_rejection_is_an_error_of_the_run_and_of_its_resumes(workflows, repository):
    work = {"a": "echo a > f", "b": "echo b > f", "c": "touch bad", "d": "touch d"}
    args = {"work": work, "merge": {"gate": "test ! -e bad"}}
    first = await workflows.run(WRITERS, args=args, access="write", model="mock")
    for outcome in (first, await workflows.run(resume=first.id)):
        assert (outcome.status, outcome.result["merged"]) == ("completed_with_errors", ["a", "d"])
        assert [(each["name"], each["cause"]) for each in outcome.result["rejected"]] == [
            ("b", "conflict"),
            ("c", "gate"),
        ]
        listed = {tree["name"]: (tree["merged"], tree["left_over"]) for tree in outcome.json["worktrees"]}
        assert listed == {name: (name in "ad", False) for name in (*work, "out")}
    assert git(repository, "rev-parse", "out") == first.result["commit"]


async def test_work_whose_agent_did_not_finish_is_not_merged(workflows, model, repository):
    write = Answer(calls=[Call("write", {"path": "half", "content": ""})])
    model.respond = lambda request: Answer(stop="refusal") if request.tool_results else write
    script = (
        "await agent('a', {label: 'a', isolation: 'worktree'}); return await merge(['a'], {gate: 'true'})"
    )
    outcome = await workflows.run(script, access="write")
    assert (outcome.result["merged"], outcome.result["commit"]) == ([], git(repository, "rev-parse", "HEAD"))


async def test_a_merge_that_was_killed_repeats_no_turn_of_its_resolvers(workflows, model, repository):
    hold = threading.Event()

    def resolver(request):
        name = request.first_prompt.split('"')[1]
        if request.tool_results:
            return Answer("Kept both.", hold=hold if name == "c" else None)
        return Answer(calls=[Call("shell", {"command": f"echo with {name} > f"})])

    model.respond = resolver
    args = {"work": {name: f"echo {name} > f" for name in "abc"}, "merge": {"gate": "true", "resolve": True}}
    run = await workflows.start(WRITERS, args=args, access="write", concurrency=1)
    await model.until(4)
    await run.interrupt()
    hold.set()
    outcome = await workflows.run(resume=run.folder.run_id)
    assert (outcome.status, outcome.result["merged"]) == ("completed", ["a", "b", "c"])
    assert [len(request.tool_results) for request in model.requests] == [0, 1, 0, 1, 1]
    assert git(repository, "show", "out:f") == "with c"
    assert sorted(tree["name"] for tree in outcome.json["worktrees"]) == ["a", "b", "c", "out"]


async def test_a_merge_that_runs_again_drops_work_that_is_no_longer_offered(workflows, repository):
    first = await workflows.run(
        WRITERS, args={"work": {"a": "touch a", "b": "touch b"}}, access="write", model="mock"
    )
    second = await workflows.run(resume=first.id, args={"work": {"a": "touch a", "c": "touch c"}})
    assert git(repository, "ls-tree", "--name-only", "out").split() == ["a", "c", "f"]
    assert any(first.result["commit"] in warning for warning in second.json["warnings"])
    assert [tree["name"] for tree in second.json["worktrees"] if tree["left_over"]] == ["b"]


async def test_a_replayed_call_does_not_bring_back_a_commit_that_this_run_has_moved_on_from(
    workflows, repository
):
    script = """await worktree('w'); await shell(`echo ${args} > f`, {worktree: 'w'})
        await agent('Review it.', {worktree: 'w'}); await merge(['w'], {into: 'out'})"""
    first = await workflows.run(script, args="old", access="write", model="mock")
    second = await workflows.run(resume=first.id, args="new", reuse="all")
    assert (second.json["agents"]["replayed"], git(repository, "show", "out:f")) == (1, "new")


async def test_a_writers_work_is_merged_although_a_reader_is_still_in_its_worktree(
    workflows, model, repository
):
    hold = threading.Event()
    model.respond = lambda _: Answer("Seen.", hold=hold)
    script = """await worktree('w'); const reading = agent('Look.', {worktree: 'w', access: 'read'})
        await shell('touch new', {worktree: 'w'}); await merge(['w'], {into: 'out'})
        log('merged'); await reading"""
    run = await workflows.start(script, access="write")
    await until(run, lambda state: state.log_lines)
    hold.set()
    assert (await workflows.finish(run)).status == "completed"
    assert git(repository, "ls-tree", "--name-only", "out").split() == ["f", "new"]


@pytest.mark.parametrize("by_hand", [False, True])
async def test_a_stricter_gate_judges_again_what_an_earlier_merge_landed(workflows, repository, by_hand):
    work = {"a": "touch a", "b": "touch b"}
    first = await workflows.run(WRITERS, args={"work": work}, access="write", model="mock")
    if by_hand:
        mine = git(repository, "commit-tree", "-p", "out", "-m", "Mine", "out^{tree}")
        git(repository, "branch", "--force", "out", mine)
    second = await workflows.run(resume=first.id, args={"work": work, "merge": {"gate": "test ! -e a"}})
    if by_hand:
        assert (second.status, git(repository, "rev-parse", "out")) == ("completed_with_errors", mine)
    else:
        assert (second.result["merged"], git(repository, "ls-tree", "--name-only", "out").split()) == (
            ["b"],
            ["b", "f"],
        )


async def test_a_resume_in_another_clone_merges_there(workflows, repository, tmp_path):
    first = await workflows.run(WRITERS, args={"work": {"a": "touch a"}}, access="write", model="mock")
    git(tmp_path, "clone", "--quiet", "--single-branch", "--no-local", str(repository), "clone")
    workflows.project = clone = (tmp_path / "clone").resolve()
    moved = await workflows.run(resume=first.id, from_user=True, cwd=".")
    assert (moved.status, git(clone, "rev-parse", "out")) == ("completed", moved.result["commit"])


async def test_the_branch_of_a_merge_that_failed_is_not_offered(workflows, repository):
    args = {"work": {"a": "touch a"}, "merge": {"gate": "echo '{}' > .mcp.json"}}
    outcome = await workflows.run(WRITERS, args=args, access="write", model="mock")
    assert (outcome.status, "merge out" in outcome.report) == ("completed_with_errors", False)


@pytest.mark.parametrize("steering", [None, "skip"])
async def test_merges_that_wait_for_one_branch_leave_a_slot_to_its_resolver(
    workflows, model, repository, steering
):
    fix = Answer(calls=[Call("shell", {"command": "echo both > f"})], hold=steering and threading.Event())
    model.respond = lambda request: "Done." if request.tool_results else fix
    script = """for (const [name, command] of Object.entries(args)) {
          await worktree(name); await shell(command, {worktree: name})
        }
        await merge(['a'], {into: 'out'})
        await parallel(['b', 'c'].map(name => merge([name], {into: 'out', resolve: true})))"""
    work = {"a": "echo a > f", "b": "echo b > f", "c": "touch c"}
    run = await workflows.start(script, args=work, access="write", concurrency=1)
    if steering:
        await model.until(1)
        await run.steer(Steering("skip", 8))
    statuses = [call.status for call in (await workflows.finish(run)).state.calls[7:]]
    assert statuses == (["skipped", "succeeded", "skipped"] if steering else ["succeeded"] * 3)


async def test_edits_that_a_changed_command_left_behind_are_a_doubt(workflows, repository):
    first = await workflows.run(WRITERS, args={"work": {"w": "touch a"}}, access="write", model="mock")
    second = await workflows.run(resume=first.id, args={"work": {"w": "touch b"}})
    assert "still holds the edits" in second.report
    assert second.status == "completed_with_errors"


async def test_many_calls_can_enter_one_worktree_at_once(workflows, repository):
    script = """await worktree('w')
        await parallel([...'abcdeg'].map(name => shell(`touch ${name}`, {worktree: 'w'})))
        return (await worktree('w')).changedFiles"""
    assert (await workflows.run(script, access="write", model="mock")).result == list("abcdeg")


async def test_a_dry_run_makes_no_worktree_and_no_branch(workflows, repository):
    outcome = await workflows.run(WRITERS, args={"work": {"a": "touch a"}}, access="write", dry_run=True)
    assert (outcome.status, outcome.result["merged"]) == ("completed", ["a"])
    assert (git(repository, "branch"), git(repository, "status", "--porcelain")) == ("* main", "")


async def test_merge_leaves_out_what_the_script_rejected_or_the_branch_lacks(workflows, repository):
    script = """
        for (const name in args) { await worktree(name); await shell(args[name], {worktree: name}) }
        await worktree('bad', {reject: 'It is wrong.'})
        return await merge(['bad', 'nested'], {into: 'out'})"""
    args = {"bad": "touch bad", "nested": "git init -q lib; touch lib/new"}
    result = (await workflows.run(script, args=args, access="full", from_user=True, model="mock")).result
    assert (result["merged"], [each["name"] for each in result["rejected"]]) == ([], ["bad", "nested"])
    assert git(repository, "diff", "main", "out") == ""


def resolving(command, *, approve):
    def respond(request):
        if request.first_prompt.startswith("Review the resolution"):
            return Answer(value={"reason": "I looked.", "approve": approve})
        return "Done." if request.after_tool else Answer(calls=[Call("shell", {"command": command})])

    return respond


@pytest.mark.parametrize("approve", [True, False])
async def test_a_resolver_that_drops_one_side_needs_consent(workflows, model, repository, approve):
    model.respond = resolving("echo b > f", approve=approve)
    args = {"work": {name: f"echo {name} > f" for name in "ab"}, "merge": {"resolve": True}}
    done = await workflows.run(WRITERS, args=args, access="write")
    assert "keeps only one side of f" in model.requests[-1].first_prompt
    assert done.result["merged"] == (["a", "b"] if approve else ["a"])


async def test_a_binary_file_that_the_resolver_passed_over_needs_consent(workflows, model, repository):
    model.respond = resolving("echo ab > f", approve=False)
    work = {name: f"echo {name} > f; printf '{name}\\0' > logo" for name in "ab"}
    done = await workflows.run(WRITERS, args={"work": work, "merge": {"resolve": True}}, access="write")
    assert "one side of logo, so what b changed" in done.result["rejected"][0]["output"]


async def test_conflicts_in_different_files_are_resolved_at_once(workflows, model, repository):
    hold = threading.Event()

    def respond(request):
        name = request.first_prompt.split('"')[1][0]
        both = Answer(calls=[Call("shell", {"command": f"echo both > {name}"})], hold=hold)
        return "Done." if request.after_tool else both

    model.respond = respond
    work = {f"{name}{side}": f"echo {side} > {name}" for name in "xy" for side in "12"}
    run = await workflows.start(WRITERS, args={"work": work, "merge": {"resolve": True}}, access="write")
    await model.until(2)
    hold.set()
    assert (await workflows.finish(run)).result["merged"] == list(work)
    assert git(repository, "show", "out:x", "out:y").split() == ["both", "both"]


async def test_a_worktree_starts_from_several(workflows, repository):
    script = """for (const name of 'ab') {
          await worktree(name); await shell(`touch ${name}`, {worktree: name})
        }
        const both = await worktree('both', {base: ['a', 'b']})
        return [both.changedFiles, (await merge(['both'], {into: 'out', gate: 'ls a b'})).merged]"""
    assert (await workflows.run(script, access="write", model="mock")).result == [["a", "b"], ["both"]]


async def test_a_discarded_worktree_is_gone_and_no_error(workflows, repository):
    script = """await worktree('w'); await shell('touch new', {worktree: 'w'})
        await agent('Try.', {worktree: 'w', gate: 'false'}); await worktree('w', {discard: true})"""
    first = await workflows.run(script, access="write", model="mock")
    for outcome in (first, await workflows.run(resume=first.id)):
        assert outcome.status == "completed"
        assert outcome.json["worktrees"] == []
        assert git(repository, "branch") == "* main"


async def test_a_linear_merge_gives_one_commit_for_each_and_can_be_repeated(workflows, repository):
    script = """await worktree('a'); await shell('echo a > f', {worktree: 'a'})
        await worktree('b', {base: 'a'}); await shell('echo b > f', {worktree: 'b'})
        await merge(['a', 'b'], {into: 'out', history: 'linear'})
        return await merge(['a', 'b'], {into: 'out', history: 'linear'})"""
    assert (await workflows.run(script, access="write", model="mock")).result["merged"] == ["a", "b"]
    trailers = git(repository, "log", "--format=%(trailers:key=Workflow-Change,valueonly)", "main..out")
    assert trailers.split() == ["b", "a"]
    assert git(repository, "show", "out:f") == "b"


async def test_a_file_whose_line_ends_git_would_change_is_nobodys_work(workflows, repository):
    (repository / "run.bat").write_bytes(b"a\r\n")
    git(repository, "add", "run.bat")
    write_files(repository, {".gitattributes": "*.bat text eol=crlf\n"})
    git(repository, "add", ".gitattributes")
    git(repository, "commit", "--quiet", "--message=Set line ends")
    args = {"work": {name: f"touch {name} run.bat" for name in "ab"}}
    assert (await workflows.run(WRITERS, args=args, access="write", model="mock")).result["merged"] == [
        "a",
        "b",
    ]
    assert git(repository, "diff", "--name-only", "main", "out").split() == ["a", "b"]


async def test_a_resume_keeps_an_amended_merge_and_takes_a_persons_commit(workflows, repository):
    first = await workflows.run(WRITERS, args={"work": {"a": "touch a"}}, access="write", model="mock")
    git(first.json["worktrees"][0]["path"], "commit", "--quiet", "--allow-empty", "--message=Mine")
    git(repository, "switch", "--quiet", "out")
    write_files(repository, {"mine": ""})
    git(repository, "add", "mine")
    git(repository, "commit", "--quiet", "--amend", "--no-edit")
    git(repository, "switch", "--quiet", "main")
    second = await workflows.run(args={"work": {"a": "touch a", "b": "touch b"}}, resume=first.id)
    assert git(repository, "diff", "--name-only", "main", "out").split() == ["a", "b", "mine"]
    assert second.status == "completed"
    assert "Mine" in git(repository, "log", "--format=%s", "out").split("\n")


async def test_an_agent_goes_on_from_its_committed_work_though_the_folder_was_removed(
    workflows, model, repository
):
    edit = Answer(calls=[Call("shell", {"command": "echo more >> f"})])
    model.respond = lambda request: "Done." if request.tool_results else edit
    first = await workflows.run("await agent('a', {isolation: 'worktree', maxTurns: 1})", access="write")
    [tree] = first.json["worktrees"]
    git(repository, "worktree", "remove", tree["path"])
    assert ((await workflows.run(resume=first.id)).status, len(model.requests)) == ("completed", 2)
    assert git(repository, "show", f"{tree['branch']}:f") == "start\nmore"


async def test_new_tests_of_one_worktree_do_not_hide_that_another_dropped_some(workflows, repository):
    write_files(repository, {"old.test": ""})
    git(repository, "add", "old.test")
    git(repository, "commit", "--quiet", "--message=Add a test")
    cases = "$(for name in *.test; do echo \"<testcase classname='t' name='$name'/>\"; done)"
    gate = f'echo "<testsuite>{cases}</testsuite>" > "$WORKFLOW_RESULTS/junit.xml"'
    args = {"work": {"adds": "touch new.test", "drops": "rm old.test"}, "merge": {"gate": gate}}
    result = (await workflows.run(WRITERS, args=args, access="write", model="mock")).result
    assert (result["merged"], [each["name"] for each in result["rejected"]]) == (["adds"], ["drops"])
