"""Stories of `change()`: parts that depend on each other, second runs on one branch, and a moving base."""

import json
from dataclasses import dataclass

from tests.oracle import claims, user
from tests.oracle.agents import OBJECTIONABLE
from tests.oracle.scripts import BRANCH, prompt
from tests.oracle.site import passes
from tests.oracle.story import Story
from tests.oracle.writers import Writer, draw_deed, settle_soundness

_LOOK = f"""const {{commit}} = await worktree('result', {{into: '{BRANCH}'}})
const look = {{commit, passes: (await check(gate, {{worktree: 'result'}})).ok}}"""


@dataclass
class Backlog:
    writers: list[Writer]
    reviewed: bool
    # The branch follows main.
    follows: bool
    # The script ends with a look at the branch.
    looks: bool
    gated = only_moves_forward = True
    switches = False
    resolver = "keeps both sides"

    def text(self, project):
        options = f"into: '{BRANCH}', gate, rounds: 2, review: {json.dumps(self.reviewed)}"
        options += ", onto: 'main'" * self.follows
        lines = []
        for writer in self.writers:
            after = json.dumps([writer.parent.name] if writer.parent else [])
            lines.append(
                f"  change({prompt(writer.command)}, {{name: '{writer.name}', after: {after}, {options}}}),"
            )
        look = _LOOK if self.looks else "const look = null"
        return "\n".join(
            ["const changes = await Promise.all([", *lines, "])", look, "return {changes, look}"]
        )


def draw_backlog(random):
    writers, reviewed, has_dependency = [], random.random() < 0.5, random.random() < 0.1
    for number in range(random.randint(2, 4)):
        parent = random.choice(writers) if writers and random.random() < 0.5 else None
        writer = Writer(f"w{number}", parent, way="change", has_dependency=has_dependency)
        draw_deed(random, writer)
        if reviewed and writer.marks and random.random() < 0.15:
            writer.command += f" {OBJECTIONABLE}"
            writer.sound, writer.forbidden = False, True
        writers.append(writer)
    settle_soundness(writers)
    random.shuffle(writers)
    return Backlog(writers, reviewed, follows=random.random() < 0.3, looks=random.random() < 0.5)


def moves_the_base(story):
    """The commit passes alone, and some fail together with the work."""
    file = story.random.choice([story.new_file(), "clash/main"])
    if (story.site.project / file).exists():
        return False
    story.keep(story.site.commit_in(story.site.project, {file: ""}))
    return True


def takes_the_result(story):
    """Only what a run has offered without a doubt."""
    site = story.site
    is_offered = story.run["status"] == "completed" and story.checked_base == site.branches()["main"]
    return is_offered and site.tries("merge", "--no-edit", BRANCH)


def takes_a_commit_back(story):
    site = story.site
    if BRANCH not in site.branches() or site.holds("main", BRANCH):
        return False
    site.git("branch", "--force", BRANCH, f"{BRANCH}^")
    story.forget_what_is_gone()
    return True


def throws_all_work_away(story):
    site = story.site
    for worktree in story.run["worktrees"]:
        # A kill may have left it half made, and locked.
        site.tries("worktree", "remove", "--force", "--force", worktree["path"])
        site.tries("branch", "--delete", "--force", worktree["branch"])
    story.forget_what_is_gone()
    site.collect_garbage()
    return True


class ChangeStory(Story):
    checked_base = None
    acts = {  # noqa: RUF012
        user.commits_on_the_result: 3,
        user.deletes_the_result: 2,
        user.collects_garbage: 2,
        user.cleans_merged_work: 1,
        moves_the_base: 5,
        takes_the_result: 2,
        takes_a_commit_back: 2,
        throws_all_work_away: 2,
    }

    def check_run(self, ending, *, has_ended):
        for writer in self.script.writers:
            if self.had(BRANCH, writer):
                assert not _was_paid(ending, writer), f"{writer.name} had landed, and is paid for again."
        if not has_ended:
            return
        assert self.run["status"].startswith("completed"), f"The run did not complete: {self.run['error']}"
        changes = dict(zip(self.script.writers, self.run["result"]["changes"], strict=True))
        for writer, change in changes.items():
            needed = changes[writer.parent]["status"] if writer.parent else "landed"
            is_blocked = needed not in ("landed", "unchanged")
            assert (change["status"] == "blocked") == is_blocked, f"{writer.name} needs a {needed} change."
            assert not (is_blocked and _was_paid(ending, writer)), f"{writer.name} is blocked, and was paid."
        self._check_branch(changes)
        self._check_status(changes)
        if look := self.run["result"]["look"]:
            self._check_look(look)

    def _check_look(self, look):
        tip = self.site.branches().get(BRANCH, look["commit"])
        # A branch that follows main takes its commits after the script has ended.
        assert self.script.follows or look["commit"] == tip, "The script saw another commit than the tip."
        assert not look["passes"] or passes(self.site.clone(look["commit"])), "Its check passes only here."

    def _check_branch(self, changes):
        site = self.site
        # A change that the user has taken is in the base, which the branch need not follow.
        taken = site.work_on("main")
        clone = site.clone(site.branches().get(BRANCH, "main"))
        trailers = site.git(
            "-C", str(clone), "log", "--format=%(trailers:key=Workflow-Change,valueonly)"
        ).split()
        for writer, change in changes.items():
            name, status = writer.name, change["status"]
            if claims.is_beyond_reproach(writer) and not self._fails_with_main():
                assert status == "landed", f"Nothing is wrong with {name}, and it is {status}."
            assert status != "unchanged" or not writer.marks, f"{name} did work, and is called unchanged."
            if status != "landed":
                assert not (clone / writer.file).exists(), f"{name} is {status}, and the branch has it."
            elif name not in taken:
                assert writer.marks and claims.holds(clone, writer), f"The branch lacks {name}, which landed."
                assert site.holds(BRANCH, change["commit"]), f"The branch lacks the commit of {name}."
                assert trailers.count(name) == 1, f"{name} is not one commit."
        claims.check_nothing_is_smuggled(self, BRANCH, clone)

    def _fails_with_main(self):
        """A branch that follows main, or starts from it anew, takes nothing more until that is mended."""
        clashing = any(writer.deed == "passes_only_alone" for writer in self.script.writers)
        has_it = self.script.follows or self.site.tries("cat-file", "-e", f"{BRANCH}:clash/main")
        return has_it and clashing and (self.site.project / "clash/main").exists()

    def _check_status(self, changes):
        site, is_completed = self.site, self.run["status"] == "completed"
        if any(change["status"] not in ("landed", "unchanged") for change in changes.values()):
            assert not is_completed, "A change did not land, and the status hides it."
        elif self.undisturbed:
            assert is_completed, "Every change landed, and the run has errors."
        self.checked_base = site.branches()["main"]
        if is_completed and BRANCH in site.branches() and not site.holds(BRANCH, "main"):
            clone = site.clone(self.checked_base)
            site.git("-C", str(clone), "merge", "--quiet", "--no-edit", f"origin/{BRANCH}")
            assert passes(clone), "The base has moved, and the branch that is offered fails with it."


def _was_paid(ending, writer):
    return any(f"Run: {writer.command}" in each for each in ending.prompts)
