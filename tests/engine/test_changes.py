"""`change()` as scripts use it, on real repositories, with a model that runs the command in each task."""

import threading

import pytest

from tests.support.changes import PLAN, commit, files, part, respond, statuses
from tests.support.repository import git, make_repository
from tests.support.runs import until

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement")]


@pytest.fixture
def repository(workflows, model):
    model.respond = respond
    return make_repository(workflows.project, {"f": "start\n"})


@pytest.fixture
def changes(workflows, repository):
    async def run(*plan, **options):
        return await workflows.run(PLAN, args={"plan": plan, "all": options}, access="write")

    return run


@pytest.mark.parametrize(
    "script",
    [
        "return await change('do: touch a', {name: 'a', into: 'feature', itemGate: 'ls a'})",
        'return await change("do: touch a", name="a", into="feature", item_gate="ls a")',
    ],
    ids=["javascript", "python"],
)
async def test_a_change_lands_as_one_commit_and_leaves_nothing(workflows, repository, script):
    done = await workflows.run(script, access="write")
    assert done.status == "completed"
    assert done.result == {
        "name": "a",
        "status": "landed",
        "commit": git(repository, "rev-parse", "feature"),
        "changedFiles": ["a"],
        "account": "I did it.",
        "reason": None,
        "review": "It says sloppy.",
        "setbacks": [],
        "silenced": [],
    }
    message = git(repository, "log", "--format=%B", "main..feature")
    assert message.startswith("Do it\n\nAs asked.\n\nWorkflow-Change: a\n")
    assert git(repository, "branch", "--format=%(refname:short)").split() == ["feature", "main"]
    assert list(workflows.app.home.worktrees.glob("*/*")) == []
    assert done.json["agents"]["total"] == 2


async def test_a_change_starts_from_what_it_needs(changes, repository):
    done = await changes(part("b", "do: cp a b", after=["a"]), part("a"), gate="true")
    assert statuses(done) == ["landed", "landed"]
    assert git(repository, "rev-list", "--count", "main..feature") == "2"


async def test_what_needs_a_rejected_change_is_blocked_for_nothing(changes, model, repository):
    done = await changes(part("a", "gave_up"), part("b", after="a"), part("c", after="b"), part("d"))
    assert statuses(done) == ["rejected", "blocked", "blocked", "landed"]
    assert done.status == "completed_with_errors"
    assert len(model.requests) == 3
    assert files(repository) == ["d", "f"]


@pytest.mark.parametrize(
    ("plan", "says"),
    [
        ([part("a", after="typo"), part("b", after="a")], "after names 'typo'"),
        ([part("a", after="b"), part("b", after="a")], "in a circle: b → a → b"),
        ([part("a", after="a")], "in a circle"),
        ([part("a", into="main")], "no workflow made it"),
        ([part("a", resume="x")], "Leave resume out"),
        ([part("a", gate={"check": "true", "basline": True})], "Bad key basline"),
    ],
)
async def test_a_slip_is_an_error_before_anything_is_spent(changes, model, plan, says):
    done = await changes(*plan)
    assert done.status == "completed_with_errors"
    assert says in done.report
    assert model.requests == []


async def test_a_dry_run_refuses_a_branch_that_is_the_users(workflows, repository):
    script = "return (await change('a', {into: args})).status"
    assert (
        "no workflow made it"
        in (await workflows.run(script, args="main", access="write", dry_run=True)).error
    )
    assert (await workflows.run(script, args="new", access="write", dry_run=True)).result == "landed"
    assert git(repository, "branch") == "* main"


async def test_a_failed_gate_and_an_objection_go_back_to_the_writer(changes, model, repository):
    task = "do: echo wrong > a\nthen: echo sloppy > a\nthen: echo good > a"
    done = await changes(part("a", task), gate="! grep wrong a", review=True)
    assert done.status == "completed"
    assert git(repository, "show", "feature:a") == "good"
    told = [request.last_prompt for request in model.requests]
    assert any("rejected the work" in text for text in told)
    assert any("It says sloppy." in text for text in told)


async def test_work_that_never_passes_is_rejected_and_not_tried_again(workflows, changes, model, repository):
    first = await changes(part("a"), gate="test ! -e a", rounds=2)
    assert statuses(first) == ["rejected"]
    assert "to merge:" not in first.report
    paid = len(model.requests)
    second = await workflows.run(resume=first.id)
    assert (second.status, second.result) == ("completed_with_errors", first.result)
    assert len(model.requests) == paid


@pytest.mark.parametrize(
    ("task", "status"), [("not_needed", "unchanged"), ("gave_up", "rejected"), ("do: true", "rejected")]
)
async def test_only_a_change_that_was_not_needed_is_unchanged(changes, task, status):
    assert statuses(await changes(part("a", task))) == [status]


async def test_a_discarded_change_is_no_error(workflows, repository):
    script = """await change('do: touch a', {name: 'a', gate: 'test ! -e a', rounds: 1})
        await worktree('a', {discard: true})"""
    first = await workflows.run(script, access="write")
    assert first.status == "completed"
    assert (await workflows.run(resume=first.id)).status == "completed"


def held_together(model, count):
    """No writer goes on until all have been cut from the same commit."""
    barrier = threading.Barrier(count)

    def together(request):
        if len(request.user_texts) == 1 and not request.after_tool:
            barrier.wait(60)
        return respond(request)

    model.respond = together


async def test_conflicts_go_back_to_their_writers_one_at_a_time(changes, model, repository):
    held_together(model, 3)
    mend = "then: sed -i '/^[<|=>]/d;/start/d' f"
    done = await changes(*(part(name, f"do: echo {name} > f\n{mend}") for name in "abc"))
    assert done.status == "completed"
    assert sorted(git(repository, "show", "feature:f").split()) == ["a", "b", "c"]
    assert git(repository, "rev-list", "--count", "main..feature") == "3"
    assert sorted(change.tries for change in done.state.changes.values()) == [1, 2, 2]


async def test_a_failure_together_with_what_has_landed_goes_back(changes, model, repository):
    held_together(model, 2)
    plan = (part(name, f"do: touch {name}\nthen: touch peace") for name in "ab")
    done = await changes(*plan, gate="test -e peace || ! ls a b")
    assert statuses(done) == ["landed", "landed"]
    assert files(repository) == ["a", "b", "f", "peace"]


async def test_the_same_launch_again_does_only_what_is_new(changes, model, repository):
    await changes(part("a"), part("b"))
    git(repository, "switch", "--quiet", "feature")
    commit(repository, {"mine": ""})
    git(repository, "revert", "--no-edit", git(repository, "rev-list", "-1", "HEAD", "--", "b"))
    git(repository, "switch", "--quiet", "main")
    model.requests.clear()
    done = await changes(part("a"), part("b"), part("c", after="a"))
    assert statuses(done) == ["landed"] * 3
    assert {request.first_prompt.split("\n")[0] for request in model.requests} == {
        "do: touch b",
        "do: touch c",
    }
    assert files(repository) == ["a", "b", "c", "f", "mine"]


async def test_a_change_that_the_base_holds_squashed_has_landed(changes, model, repository):
    await changes(part("a"))
    git(repository, "merge", "--squash", "feature")
    git(repository, "commit", "--no-edit")
    git(repository, "branch", "--delete", "--force", "feature")
    model.requests.clear()
    assert statuses(await changes(part("a"))) == ["landed"]
    assert model.requests == []


@pytest.mark.parametrize("onto", [None, "main"])
async def test_a_base_that_moves_is_tried_together_or_followed(workflows, model, repository, onto):
    hold = threading.Event()
    model.respond = lambda request: hold.wait(60) and respond(request)
    options = {"gate": "test -e peace || ! ls a mine", "onto": onto}
    args = {"plan": [part("a", "do: touch a\nthen: touch peace")], "all": options}
    run = await workflows.start(PLAN, args=args, access="write")
    await model.until(1)
    commit(repository, {"mine": ""})
    hold.set()
    done = await workflows.finish(run)
    if onto:
        assert done.status == "completed"
        assert files(repository) == ["a", "f", "mine", "peace"]
    else:
        assert done.status == "completed_with_errors"
        assert "main has moved" in done.report
        assert "to merge:" not in done.report


async def test_a_resume_repeats_no_turn_whatever_has_landed(workflows, model, repository):
    hold = threading.Event()

    def slow_second_round(request):
        if len(request.user_texts) == 2 and request.after_tool:
            hold.wait(60)
        return respond(request)

    model.respond = slow_second_round
    plan = [part("a", "do: echo sloppy > a\nthen: echo good > a"), part("b"), part("c", after="a")]
    run = await workflows.start(PLAN, args={"plan": plan, "all": {"review": True}}, access="write")
    await model.until(8)
    await until(run, lambda state: state.changes["b"].status)
    await run.interrupt()
    hold.set()
    assert "merge mcp-workflows/" not in (await workflows.finish(run)).report
    done = await workflows.run(resume=run.folder.run_id)
    assert (done.status, statuses(done)) == ("completed", ["landed"] * 3)
    # Six for a, of which one was in flight, and three for each of the others.
    assert len(model.requests) == 6 + 1 + 3 + 3


async def test_a_resume_makes_a_deleted_branch_again_without_paying(workflows, changes, model, repository):
    first = await changes(part("a"), part("b", after="a"))
    git(repository, "branch", "--delete", "--force", "feature")
    paid = len(model.requests)
    assert statuses(await workflows.run(resume=first.id)) == ["landed", "landed"]
    assert files(repository) == ["a", "b", "f"]
    assert len(model.requests) == paid


async def test_what_the_pre_commit_hook_says_goes_to_the_writer(changes, model, repository):
    hook = repository / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\n! grep TODO a || { echo No TODO please; exit 1; }\n")
    hook.chmod(0o755)
    done = await changes(part("a", "do: echo TODO > a\nthen: echo done > a"))
    assert done.status == "completed"
    assert "No TODO please" in model.requests[-1].last_prompt


async def test_only_agents_count_towards_the_cap(workflows, repository):
    workflows.configure("max_agent_calls = 1")
    script = """for (const n of [1, 2, 3]) await git(["status"])
        return (await change('do: touch a', {review: false})).status"""
    assert (await workflows.run(script, access="write")).result == "landed"


@pytest.mark.parametrize(
    "script", ["const change = x => x; return change(1)", "def change(x):\n    return x\nreturn change(1)"]
)
async def test_a_scripts_own_change_wins(workflows, script):
    assert (await workflows.run(script, model="mock")).result == 1
