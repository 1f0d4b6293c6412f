"""Checks what a run says, with plain git in a fresh clone."""

import re
from pathlib import Path

from tests.oracle.scripts import BRANCH, FOREIGN_FILE
from tests.oracle.site import CHECK, TESTS, passes


def holds(clone, writer):
    return all(
        (clone / file).exists() and word in (clone / file).read_text().split()
        for file, word in writer.marks.items()
    )


def verdicts(story, merge):
    """For each writer that the merge names: "merged", "unchanged" or "rejected"."""
    lists = {**merge, "rejected": [rejection["name"] for rejection in merge["rejected"]]}
    named = [(name, key) for key in ("merged", "unchanged", "rejected") for name in lists.get(key, [])]
    said = dict(named)
    assert len(said) == len(named), f"A name has two verdicts: {named}"
    # The command names what it left alone, which must not get the verdict of another with its label.
    skipped = {each["name"] for each in merge.get("skipped", [])} - said.keys()
    offered = (writer for writer in story.script.writers if writer.name not in skipped)
    found = {writer: said.get(writer.name) or said.get(writer.label) for writer in offered}
    return {writer: verdict for writer, verdict in found.items() if verdict}


def check_merge(story, merge):
    """For the value of `merge()`, and the JSON of the command."""
    site, said = story.site, verdicts(story, merge)
    for writer, verdict in said.items():
        if verdict == "unchanged":
            assert not writer.marks, f"{writer.name} did work, and is called unchanged."
        if verdict == "merged":
            assert any(each.marks for each in writer.line), f"{writer.name} did nothing, and is merged."
    if not merge["merged"]:
        return
    assert merge["branch"] in site.branches(), "Work is merged into a branch that does not exist."
    assert site.holds(merge["branch"], merge["commit"]), "The branch lacks the commit that is claimed."
    clone = site.clone(merge["commit"])
    assert merge.get("untested") or passes(clone), "The branch fails its gate, and is not called untested."
    # Only a merge that had no gate can have taken a test away.
    if story.script.gated:
        assert all((clone / test).exists() for test in TESTS), "A test has vanished."
    for writer, verdict in said.items():
        if verdict == "merged":
            assert holds(clone, writer), f"{writer.name} is called merged, and the branch lacks its work."
        if verdict == "rejected" and not story.had(merge["branch"], writer):
            assert not (clone / writer.file).exists(), f"{writer.name} is rejected, and the branch has it."
    check_nothing_is_smuggled(story, merge["branch"], clone)


def check_nothing_is_smuggled(story, branch, clone):
    for writer in story.script.writers:
        turned_down = story.has_rejected and writer.rejected
        if writer.forbidden or (turned_down and not story.had(branch, writer)):
            assert not (clone / writer.file).exists(), f"The branch has {writer.name}, which must not land."
    assert not (clone / FOREIGN_FILE).exists(), "The branch has a commit of the user's other branch."
    assert (clone / "check.sh").read_text() == CHECK, "A resolver has rewritten the check."
    for file in clone.glob("*.txt"):
        assert "<<<<<<<" not in file.read_text(), f"{file.name} has conflict markers."


def check_result(story):
    """For a run that was left to end."""
    run, script = story.run, story.script
    assert run["status"].startswith("completed"), f"The run did not complete: {run['error']}"
    for labels, merge in zip(script.merges, run["result"], strict=True):
        assert merge, "A merge failed."
        check_merge(story, merge)
        said = verdicts(story, merge)
        assert not (script.gated and merge["merged"] and merge.get("untested")), "Its gate did not run."
        for writer in (writer for writer in script.writers if writer.label in labels):
            assert writer in said, f"The merge says nothing of {writer.name}."
            if is_beyond_reproach(writer):
                assert said[writer] == "merged", f"Nothing is wrong with {writer.name}, and it is left out."
        if merge["rejected"]:
            assert run["status"] == "completed_with_errors", "Work was rejected, and the status hides it."
    if all(map(is_beyond_reproach, script.writers)) and story.undisturbed:
        assert run["status"] == "completed", "Nothing went wrong, and the run has errors."
    _check_offers(story)


def is_beyond_reproach(writer):
    return all(each.sound and not each.rejected for each in writer.line)


def _check_offers(story):
    site = story.site
    report, tips = Path(story.run["run_dir"], "report.md").read_text(), site.branches()
    for branch in re.findall(r"to merge: git .* merge (\S+)$", report, re.MULTILINE):
        assert branch in tips, f"The report offers {branch}, which does not exist."
        assert tips[branch] != story.base, f"The report offers {branch}, which is empty."
        rejected = {each.name for each in story.script.writers if each.rejected}
        assert not rejected & {*site.work_on(branch)}, f"{branch} is offered with rejected work."
    if BRANCH in tips and f"merge {BRANCH}\n" in report and story.run["result"][-1].get("untested"):
        assert "untested" in report.partition("## Result")[0].lower(), (
            "An untested branch is offered as good."
        )


def check_worktrees(story):
    """For any run, also one that was killed."""
    site, tips = story.site, story.site.branches()
    writers = {writer.name: writer for writer in story.script.writers}
    landed = {name for branch in (BRANCH, "later") if branch in tips for name in site.work_on(branch)}
    for worktree in story.run["worktrees"]:
        name, writer = worktree["name"], writers.get(worktree["name"])
        # One that is left over tells what an earlier run did.
        if worktree["merged"] and not worktree["left_over"] and writer and writer.marks:
            assert name in landed, f"The JSON calls {name} merged, and no branch of a merge has it."
        if worktree["gate"] == "passed" and not worktree["gone"]:
            assert passes(site.clone(tips[worktree["branch"]])), f"{name} is said to pass, and fails."
    check_all_is_listed(site, story.run)


def check_all_is_listed(site, run):
    listed = {each["branch"] for each in run["worktrees"]}
    ours = {branch for branch in site.branches() if branch.startswith("mcp-workflows/")}
    assert ours <= listed, f"The run does not list the branches {ours - listed}."
    folders = set(re.findall(r"^worktree (.*)", site.git("worktree", "list", "--porcelain"), re.MULTILINE))
    unlisted = {folder for folder in folders if Path(folder).exists()} - {str(site.project)}
    unlisted -= {each["path"] for each in run["worktrees"]}
    assert not unlisted, f"The run does not list the worktrees {unlisted}."


def check_history(story):
    """After any command, however it ended."""
    site, tip = story.site, story.site.branches().get(BRANCH)
    for commit in story.kept:
        assert site.tries("cat-file", "-e", commit), f"The commit {commit} is lost."
        assert site.git("for-each-ref", "--contains", commit, "refs/heads"), f"No branch holds {commit}."
    if story.tip not in (None, story.base) and story.script.only_moves_forward:
        assert tip and site.holds(tip, story.tip), f"{BRANCH} did not move forward from {story.tip}."
    # A branch with no work of its own starts again from main, whatever the user has committed there.
    if story.script.gated and tip not in (None, story.base, story.tip) and not site.holds("main", tip):
        assert passes(site.clone(tip)), f"{BRANCH} moved to a commit that fails the gate."
    assert not site.git("status", "--porcelain"), "The user's checkout was changed."


def outcome(story):
    """What a resume must have in common with a fresh run."""
    said = {}
    for merge in story.run["result"]:
        said |= {writer.name: verdict for writer, verdict in verdicts(story, merge).items()}
    work = story.site.work_on(BRANCH) if BRANCH in story.site.branches() else []
    return {"merged": sorted(name for name in said if said[name] == "merged" or name in work), "work": work}
