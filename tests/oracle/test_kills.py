"""A run that is stopped at the worst moment."""

import pytest

from tests.oracle.claims import check_all_is_listed
from tests.oracle.site import GATE
from tests.oracle.sketches import merge, writer

pytestmark = [pytest.mark.oracle, pytest.mark.needs("linux", "confinement")]

COMMAND = "sandbox_worker.confinement.command"
SIX = """const names = [...'abcdef']
await parallel(names.map(name => () => worktree(name)))
await parallel(names.map(name => () => shell(`echo ${name} > work/${name}`, {worktree: name})))
return await merge(names, {into: 'out', gate})"""


def moments(ending, word):
    return [number for number, program in enumerate(ending.programs, 1) if word in program]


# The moments lie between the end of a command and the commit of its work.
@pytest.mark.parametrize("which", [5, 9, 13])
def test_work_that_ends_as_the_process_exits_is_on_the_branch_after_a_resume(new_site, which):
    whole = new_site().run(SIX)
    last_shell = moments(whole, COMMAND)[5]
    at = next(at for at in moments(whole, "'add', '--all'") if at > last_shell) - which
    site = new_site()
    stopped = site.run(SIX, stop={"how": "exit", "at": at})
    assert stopped.json["status"] == "interrupted"
    assert site.run(SIX, resume=stopped.id).result["merged"] == list("abcdef")
    assert site.work_on("out") == list("abcdef")


def test_a_kill_in_the_gate_of_a_second_merge_leaves_the_branch_as_it_was(site):
    script, killing = writer("a") + writer("b"), {"how": "kill", "word": COMMAND}
    first = site.run(script + merge("a"))
    killed = site.run(
        script + merge("a", "b", options=f"gate: '{GATE}; true'"), resume=first.id, stop=killing
    )
    assert killed.code == -9
    assert site.branches()["out"] == first.result["commit"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("how", ["kill", "crash"])
def test_a_stop_in_any_git_command_that_makes_or_removes_leaves_nothing_unlisted(new_site, how):
    # The worktree of an idle agent is removed, and made again for the next call.
    script = writer("a", "true") + "await shell('touch work/a', {worktree: 'a'})\n" + merge("a")
    whole = new_site().run(script)
    for at in sorted(
        {at for word in ("'worktree'", "'update-ref'", "'branch'") for at in moments(whole, word)}
    ):
        site = new_site()
        stopped = site.run(script, stop={"how": how, "at": at})
        print(stopped.programs[-1])
        check_all_is_listed(site, site.command("status", stopped.id, "--json").json)
        again = site.run(script, resume=stopped.id)
        check_all_is_listed(site, again.json)
        if how != "crash":
            assert site.work_on("out") == ["a"]
