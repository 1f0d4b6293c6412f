import itertools
import random
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.merging.queue import Resolution, merge_work
from mcp_workflows.workspace.worktrees.making import (
    check_out,
    open_worktree,
    plan_worktree,
    remove_worktree,
    settle_worktree,
)
from tests.support.repository import git, write_files

pytestmark = pytest.mark.anyio


class Landing:
    """Makes work as branches, and merges it into the branch `landing`."""

    def __init__(self, project, target):
        self.project, self.target, self.top = project, target, Path(target.path)
        self.gated, self.conflicts = [], []
        self._drafts = project.parent / "drafts"
        git(project, "worktree", "add", "--detach", self._drafts)

    def commit(self, files, base="main"):
        git(self._drafts, "checkout", "--detach", base)
        write_files(self._drafts, {name: text for name, text in files.items() if text is not None})
        for name in (name for name, text in files.items() if text is None):
            (self._drafts / name).unlink()
        git(self._drafts, "add", "--all")
        git(self._drafts, "commit", "--allow-empty", "--message", f"Write {', '.join(files)}")
        return git(self._drafts, "rev-parse", "HEAD")

    def work(self, name, files=None, base="main", **fields):
        commit = self.commit({name: name} if files is None else files, base)
        return Worktree(
            str(self.project), "", f"work/{name}", self.target.base, name=name, commit=commit, **fields
        )

    def gate(self, fails):
        async def gate():
            names = {path.name for path in self.top.iterdir()}
            self.gated.append(names)
            write_files(self.top, {"left-behind": "", "built.log": ""})
            assert not names & {"left-behind", "built.log"}
            return "It broke." if fails(names) else None

        return gate

    def resolver(self, files):
        async def resolve(conflict):
            self.conflicts.append(conflict)
            return (
                Resolution(None, "No idea.")
                if files is None
                else Resolution(self.commit(files, conflict.commit))
            )

        return resolve

    async def merge(self, works, gate=None, resolve=None):
        merge = await merge_work(self.target, works, gate, resolve)
        assert merge.commit == git(self.project, "rev-parse", "landing") == git(self.top, "rev-parse", "HEAD")
        assert git(self.project, "status", "--short") == git(self.top, "status", "--short") == ""
        assert git(self.project, "rev-parse", "main") == self.target.base
        return merge

    def files(self):
        return set(git(self.project, "ls-tree", "--name-only", "landing").split()) - {".gitignore", "src"}


@pytest.fixture
async def landing(tmp_path, project):
    target = await plan_worktree(project, tmp_path / "worktrees", "run/merge", branch="landing")
    return Landing(project, await open_worktree(target))


def verdicts(merge):
    return list(merge.merged), {rejection.name: rejection.cause for rejection in merge.rejected}


async def test_work_that_passes_together_is_gated_once(landing):
    works = [landing.work(name) for name in "abc"]
    merge = await landing.merge([*works, works[0]], landing.gate(lambda _: False))
    assert (verdicts(merge), len(landing.gated)) == ((["a", "b", "c"], {}), 1)
    assert git(landing.project, "log", "-1", "--format=%B", "landing") == "Merge c: Write c\n\nAdd c"
    assert await landing.merge(works) == merge
    await remove_worktree(landing.target)
    git(landing.project, "switch", "landing")


async def test_a_failure_is_bisected_and_the_rest_lands(landing):
    works = [landing.work(name) for name in "abcdefgh"]
    merge = await landing.merge(works, landing.gate(lambda names: "c" in names or {"b", "g"} <= names))
    assert verdicts(merge) == (list("abdefh"), {"c": "gate", "g": "gate"})
    assert landing.files() == {*"abdefh", "notes.txt"}
    assert {rejection.output for rejection in merge.rejected} == {"It broke."}


@pytest.mark.parametrize("seed", range(3))
async def test_whatever_fails_the_branch_passes_and_holds_just_what_is_named(landing, seed):
    chance = random.Random(seed)
    clashes = chance.sample([*map(set, itertools.combinations("abcde", 2)), *map(set, "abcde")], 3)
    works = [landing.work(name, {name: "", chance.choice("xyzuvw"): name}) for name in "abcde"]
    fails = lambda names: any(clash <= names for clash in clashes)  # noqa: E731
    merged, rejected = verdicts(await landing.merge(works, landing.gate(fails)))
    assert sorted([*merged, *rejected]) == list("abcde")
    assert landing.files() & set("abcde") == set(merged)
    assert not fails(landing.files())


async def test_a_conflict_with_work_that_is_rejected_is_none(landing):
    works = [landing.work(name, {name: "", "notes.txt": name}) for name in "abc"]
    merge = await landing.merge(works, landing.gate(lambda names: "a" in names))
    assert verdicts(merge) == (["b"], {"a": "gate", "c": "conflict"})
    assert merge.rejected[1].output == "Conflict in notes.txt: both sides changed it."


async def test_a_failing_base_is_named_and_may_be_mended(landing):
    gate = landing.gate(lambda names: "cure" not in names)
    works = [landing.work("a"), replace(landing.work("nothing"), commit=landing.target.base)]
    merge = await landing.merge(works, gate)
    assert verdicts(merge) == ([], {"a": "gate", "nothing": "gate"})
    assert "also fails on landing without this work" in merge.rejected[0].output
    assert verdicts(await landing.merge([*works, landing.work("cure")], gate)) == (
        ["a", "nothing", "cure"],
        {},
    )


async def test_work_that_failed_or_was_not_saved_does_not_land_unseen(landing):
    failed = landing.work("failed", gate="failed")
    unsaved = landing.work("unsaved", note="The work could not be checked or committed, and is left")
    assert verdicts(await landing.merge([failed, unsaved])) == ([], {"failed": "gate", "unsaved": "conflict"})
    assert verdicts(await landing.merge([failed], landing.gate(lambda _: False))) == (["failed"], {})


async def test_work_that_a_later_one_mends_has_landed(landing):
    first = landing.work("first")
    works = [first, landing.work("bad"), landing.work("cure", base=first.commit)]
    gate = landing.gate(lambda names: "bad" in names or ("first" in names and "cure" not in names))
    assert verdicts(await landing.merge(works, gate)) == (["first", "cure"], {"bad": "gate"})


async def test_a_resolved_conflict_lands_without_markers_in_the_history(landing):
    works = [landing.work(name, {"notes.txt": f"{name}\n"}) for name in "ab"]
    resolve = landing.resolver({"notes.txt": "Title\n=======\na b\n"})
    assert verdicts(await landing.merge(works, landing.gate(lambda _: False), resolve)) == (["a", "b"], {})
    assert git(landing.project, "show", "landing:notes.txt").endswith("a b")
    assert "<<<<<<<" in git(landing.project, "show", f"{landing.conflicts[0].commit}:notes.txt")
    assert "<<<<<<<" not in git(landing.project, "log", "--patch", "-m", "landing")


@pytest.mark.parametrize(
    ("resolution", "cause", "output"),
    [
        (None, "conflict", "No idea."),
        ({"other": ""}, "conflict", "markers in notes.txt"),
        ({"notes.txt": "a\r\n>>>>>>> b\r\n"}, "conflict", "markers in notes.txt"),
        ({"notes.txt": "ab", "moved": "<<<<<<< HEAD\n"}, "conflict", "markers in moved"),
        ({"notes.txt": "a\n"}, "conflict", "drops all"),
        ({"notes.txt": "ab", "bad": ""}, "gate", "It broke."),
    ],
)
async def test_a_bad_resolution_is_rejected(landing, resolution, cause, output):
    works = [landing.work(name, {"notes.txt": f"{name}\n"}) for name in "ab"]
    merge = await landing.merge(
        works, landing.gate(lambda names: "bad" in names), landing.resolver(resolution)
    )
    assert verdicts(merge) == (["a"], {"b": cause})
    assert output in merge.rejected[0].output
    assert git(landing.project, "show", "landing:notes.txt") == "a"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"notes.txt": None}, {"notes.txt": "b"}),
        ({"logo": "\0a"}, {"logo": "\0b"}),
        ({"x": "a"}, {"x/y": "b"}),
        ({"notes.txt": None, "a.txt": "hello\n"}, {"notes.txt": None, "b.txt": "hello\n"}),
    ],
)
async def test_a_conflict_without_markers_is_not_resolved_by_doing_nothing(landing, first, second):
    merge = await landing.merge(
        [landing.work("a", first), landing.work("b", second)], None, landing.resolver({})
    )
    assert verdicts(merge) == (["a"], {"b": "conflict"})
    assert merge.rejected[0].output.endswith("The resolver changed nothing.")


async def test_an_interrupted_merge_moves_nothing_and_meets_the_same_conflicts_again(landing):
    git(landing.project, "config", "merge.conflictStyle", "diff3")
    works = [landing.work(name, {"notes.txt": f"{name}\n"}) for name in "ab"] + [landing.work("c")]
    resolve = landing.resolver({"notes.txt": "ab"})
    with pytest.raises(ZeroDivisionError):
        await landing.merge(works, landing.gate(lambda _: landing.conflicts and 1 / 0), resolve)
    assert git(landing.project, "rev-parse", "landing") == landing.target.base
    assert verdicts(await landing.merge(works, None, resolve)) == (["a", "b", "c"], {})
    assert landing.conflicts[0] == landing.conflicts[1]


async def test_what_a_killed_merge_was_trying_is_never_saved(landing):
    await check_out(landing.target, landing.work("untested").commit)
    settled = await settle_worktree(landing.target, "Merge", keep=True)
    assert (settled.commit, settled.note) == (landing.target.base, "")


async def test_a_branch_that_the_user_checked_out_does_not_move(landing):
    async def gate():
        git(landing.project, "switch", "landing")

    with pytest.raises(CallFailure, match="checked out"):
        await merge_work(landing.target, [landing.work("a")], gate, None)
    assert git(landing.project, "rev-parse", "landing") == landing.target.base
