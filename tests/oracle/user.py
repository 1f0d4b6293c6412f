"""What the user does between two runs. A new act is one function under `@act`.

An act gives False if it is not possible just then.
"""

from pathlib import Path

from tests.oracle import claims
from tests.oracle.scripts import BRANCH, FOREIGN_FILE
from tests.oracle.site import GATE

ACTS = {}


def act(weight):
    def register(function):
        ACTS[function] = weight
        return function

    return register


@act(3)
def commits_on_the_result(story):
    if BRANCH not in story.site.branches():
        return False
    subject = story.random.choice(["Tidy up", "Merge w0: by hand"])
    story.keep(story.site.commit_on(BRANCH, {story.new_file(): "mine\n"}, subject))
    story.comparable = False
    return True


@act(2)
def commits_in_a_worktree(story):
    listed = {each["name"]: Path(each["path"]) for each in story.run["worktrees"] if each["changed_files"]}
    for writer in story.script.writers:
        if writer.sound and not writer.rejected and writer.name in listed and listed[writer.name].exists():
            file = story.new_file()
            story.keep(story.site.commit_in(listed[writer.name], {file: "mine\n"}))
            writer.marks[file] = "mine"
            story.comparable = False
            return True
    return False


@act(2)
def commits_on_another_branch(story):
    # Until it has made a worktree, a chain need not have read HEAD.
    if not story.run["worktrees"] or "side" in story.site.branches():
        return False
    story.site.git("switch", "--quiet", "--create", "side")
    story.site.commit_in(story.site.project, {FOREIGN_FILE: ""})
    return True


@act(3)
def deletes_the_result(story):
    if not story.site.tries("branch", "--delete", "--force", BRANCH):
        return False
    story.forget_what_is_gone()
    return True


@act(3)
def collects_garbage(story):
    story.site.collect_garbage()
    return True


@act(2)
def cleans_merged_work(story):
    assert story.site.command("clean", "--merged").code == 0
    return True


@act(2)
def merges_with_the_command(story):
    into = story.random.choice([BRANCH, "later"])
    ending = story.site.command("merge", story.run["run_id"], "--into", into, "--gate", GATE, "--json")
    story.tell(f"merge --into {into}: {ending.stdout}")
    if ending.json.get("status") == "refused":
        return False
    claims.check_merge(story, ending.json)
    if ending.json["merged"]:
        story.keep(ending.json["commit"])
    if ending.json["rejected"]:
        assert ending.code == 3
        # A merge with no gate heeds what this gate has found.
        story.comparable &= story.script.gated
    story.comparable &= into != BRANCH
    return True
