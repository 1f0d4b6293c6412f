"""Changes and merges while the user works on the same branches, steers the run or cuts it short."""

import threading

import pytest

from mcp_workflows.domain.events import BranchMoved
from mcp_workflows.domain.steering import Steering
from mcp_workflows.store.journal import Journal
from tests.support.changes import PLAN, commit, files, part, respond, statuses
from tests.support.repository import git, make_repository, write_files
from tests.support.runs import until

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement"), pytest.mark.slow]


@pytest.fixture
def repository(workflows, model):
    model.respond = respond
    return make_repository(workflows.project, {"f": "start\n", "sub/g": ""})


@pytest.fixture
def start(workflows, repository):
    return lambda *plan, **options: workflows.start(PLAN, args={"plan": plan, "all": options}, access="write")


@pytest.fixture
def changes(workflows, start):
    async def run(*plan, **options):
        return await workflows.finish(await start(*plan, **options))

    return run


def hold(model, opening):
    """The agents whose task starts so get no answer until the event is set."""
    released = threading.Event()

    def held(request):
        if request.first_prompt.startswith(opening):
            released.wait(60)
        return respond(request)

    model.respond = held
    return released


async def test_the_branchs_gate_runs_in_the_changes_folder(changes):
    done = await changes(part("a"), workingDir="sub", gate="ls g", rounds=1)
    assert statuses(done) == ["landed"]


async def test_a_merge_runs_its_writers_gate_in_their_folder(workflows, repository):
    script = """for (const label of ['a', 'b']) await agent(`do: touch ${label}`,
          {label, isolation: 'worktree', workingDir: 'sub', gate: '! ls a b', schema: {type: 'object'}})
        return (await merge(['a', 'b'])).merged"""
    assert (await workflows.run(script, access="write")).result == ["a"]


async def test_a_change_that_the_mock_model_answered_is_not_reused(workflows, repository):
    args = {"plan": [part("a")], "all": {"review": True}}
    trial = await workflows.run(PLAN, args=args, access="write", model="mock")
    assert statuses(await workflows.run(resume=trial.id, model="openai-chat:gpt-5.2")) == ["landed"]


async def test_a_round_that_failed_before_the_cap_is_not_paid_again(workflows, changes, model):
    workflows.configure("max_agent_calls = 1")
    first = await changes(part("a", "do: echo wrong > a\nthen: echo good > a"), gate="! grep wrong a")
    workflows.configure("")
    assert (await workflows.run(resume=first.id)).status == "completed"
    assert len(model.requests) == 4


async def test_a_change_that_is_retried_is_no_error(workflows, start, model):
    released, run = hold(model, "do"), await start(part("a"))
    await model.until(1)
    await run.steer(Steering("retry", 1))
    released.set()
    assert (await workflows.finish(run)).status == "completed"


async def test_a_branch_does_not_move_unless_the_journal_has_stored_that_it_will(
    workflows, changes, repository, monkeypatch
):
    append = Journal.append

    def fail_at_the_move(journal, event, at):
        if isinstance(event, BranchMoved):
            journal._db.execute("PRAGMA query_only = ON")
        append(journal, event, at)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", fail_at_the_move)
        failed = await changes(part("a"))
    assert "cannot be written" in failed.error
    assert files(repository) == ["f", "sub"]
    assert statuses(await workflows.run(resume=failed.id)) == ["landed"]
    assert files(repository) == ["a", "f", "sub"]


async def test_a_change_does_not_land_without_a_file_that_holds_a_secret(changes, repository):
    commit(repository, {".gitignore": ".env\n"})
    write_files(repository, {".env": "STRIPE_KEY=sk_live_51Canary8aB7c\n"})
    done = await changes(part("a", "do: touch a; echo sk_live_51Can''ary8aB7c > settings"), rounds=1)
    assert statuses(done) == ["rejected"]


async def test_a_change_may_be_named_like_its_branch(workflows, repository):
    script = """const options = {name: 'a', into: 'a', review: false}
        await change('do: touch a', {...options, land: false})
        await change('do: touch a', options)
        await change('gave_up', options)
        await worktree('a', {discard: true})
        return (await check('ls a', {worktree: 'a'})).ok"""
    done = await workflows.run(script, access="write")
    assert (done.status, done.result) == ("completed", True)
    assert files(repository, "a") == ["a", "f", "sub"]


async def test_discarded_work_is_not_merged_under_the_label_that_it_shared(workflows, repository):
    script = """for (const name of ['a', 'b'])
          await agent(`do: touch ${name}`, {label: 'x', isolation: 'worktree', schema: {type: 'object'}})
        await worktree('x-2', {discard: true})
        await merge(['x'], {into: 'feature'})"""
    await workflows.run(script, access="write")
    assert files(repository) == ["a", "f", "sub"]


async def test_a_landed_change_that_the_user_takes_off_stays_off_and_is_named(
    workflows, start, model, repository
):
    released, run = hold(model, "do: touch b"), await start(part("a"), part("b", after="a"))
    await model.until(3)
    git(repository, "branch", "--force", "feature", "main")
    released.set()
    done = await workflows.finish(run)
    assert files(repository) == ["b", "f", "sub"]
    assert done.status == "completed_with_errors"
    assert "lacks the commits that landed a" in done.report


async def test_a_deleted_branch_of_edits_to_one_line_is_made_again_for_nothing(
    workflows, changes, model, repository
):
    first = await changes(part("a", "do: echo a > f"), part("b", "do: echo b > f", after="a"))
    git(repository, "branch", "--delete", "--force", "feature")
    git(repository, "config", "user.name", "So that no commit is the same")
    model.requests.clear()
    assert statuses(await workflows.run(resume=first.id)) == ["landed", "landed"]
    assert model.requests == []


async def test_a_change_gets_what_it_needs_from_the_base(workflows, changes, repository):
    first = await changes(part("a"))
    git(repository, "merge", "feature")
    git(repository, "branch", "--delete", "feature")
    args = {"plan": [part("a"), part("b", "do: cp a b", after="a")], "all": {}}
    assert statuses(await workflows.run(resume=first.id, args=args)) == ["landed", "landed"]
    assert files(repository) == ["a", "b", "f", "sub"]


@pytest.mark.parametrize("undone", ["merge", "rebased"])
async def test_a_reverted_change_has_not_landed(changes, repository, undone):
    await changes(part("a"))
    if undone == "merge":
        git(repository, "merge", "--no-ff", "--no-edit", "feature")
        git(repository, "revert", "--no-edit", "--mainline=1", "HEAD")
        git(repository, "branch", "--delete", "feature")
    else:
        commit(repository, {"mine": ""})
        git(repository, "switch", "--quiet", "feature")
        git(repository, "revert", "--no-edit", "HEAD")
        git(repository, "rebase", "main")
        git(repository, "switch", "--quiet", "main")
    await changes(part("a"))
    assert "a" in files(repository)


async def test_a_dry_run_knows_what_has_landed(workflows, changes):
    await changes(part("a"))
    args = {"plan": [part("b", after="a")], "all": {}}
    assert statuses(await workflows.run(PLAN, args=args, access="write", dry_run=True)) == ["landed"]


async def test_a_persons_commit_in_a_changes_worktree_is_kept(workflows, start, model, repository):
    released, run = hold(model, "Review"), await start(part("a"), review=True)
    await model.until(3)
    [work] = [each for each in run.state().worktrees.values() if each.is_of_change]
    mine = git(repository, "commit-tree", "-p", work.tip, "-m", "Mine", f"{work.tip}^{{tree}}")
    git(repository, "update-ref", f"refs/heads/{work.branch}", mine)
    released.set()
    assert (await workflows.finish(run)).status == "completed_with_errors"
    assert git(repository, "rev-parse", work.branch) == mine


async def test_a_commit_made_after_a_resume_has_looked_at_the_branch_is_kept(workflows, repository):
    script = """await worktree(args); await shell(`touch ${args}`, {worktree: args})
        if (args === 'b') { await worktree('feature', {into: 'feature'}); await ask('Go on?') }
        await merge([args], {into: 'feature'})"""
    first = await workflows.run(script, args="a", access="write")
    run = await workflows.start(resume=first.id, args="b", attended=True)
    await until(run, lambda state: state.questions)
    git(repository, "switch", "--quiet", "feature")
    commit(repository, {"mine": ""})
    git(repository, "switch", "--quiet", "main")
    await run.steer(Steering("continue", answer="yes"))
    await workflows.finish(run)
    assert "mine" in files(repository)


@pytest.mark.parametrize(("gate", "status"), [("ls a", "completed"), ("ls b", "completed_with_errors")])
async def test_a_branch_whose_changes_had_all_landed_is_held_to_todays_gate(changes, gate, status):
    await changes(part("a"))
    done = await changes(part("a"), gate=gate)
    assert done.status == status
    assert ("to merge:" in done.report) == (status == "completed")


async def test_a_change_that_landed_long_ago_does_not_hide_that_its_gate_fails_again(changes, repository):
    await changes(part("a"))
    git(repository, "merge", "feature")
    git(repository, "branch", "--delete", "feature")
    (repository / "a").unlink()
    commit(repository, {})
    done = await changes(part("a"), gate="ls a")
    assert done.status == "completed_with_errors"
    assert "feature does not pass its gate" in done.report
