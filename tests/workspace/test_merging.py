import itertools
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.checks import Gate, Judgement
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.quiet_link import quiet_link
from mcp_workflows.domain.verdict import Judged
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.merging.branches import Branch
from mcp_workflows.workspace.merging.combining import combine, combine_in_index
from mcp_workflows.workspace.merging.conflicts import keep_both
from mcp_workflows.workspace.merging.land import MergeOrder, land
from mcp_workflows.workspace.merging.offers import Terms
from mcp_workflows.workspace.merging.queue import BranchQueue
from mcp_workflows.workspace.merging.resolving import Resolution
from tests.support.repository import git, write_files

pytestmark = pytest.mark.anyio

GATE = Gate(("check",), Access.WRITE)


class Landing:
    """Makes work as commits, and merges it into the branch `landing`. It stands in for the judge too."""

    def __init__(self, project):
        self.project, self.base = project, git(project, "rev-parse", "main")
        self.gated, self.conflicts, self.concerns = [], [], []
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
        files = {name: name} if files is None else files
        commit, path = self.commit(files, base), str(self.project.parent / name)
        return Worktree(
            str(self.project), path, f"work/{name}", self.base, True, tuple(files), name, commit, **fields
        )

    async def judge(self, gate, revision, start, scope, link):
        names = set(git(self.project, "ls-tree", "--name-only", revision.commit).split())
        self.gated.append(names)
        if self._fails(names):
            return Judgement("failed", revision.commit, "It broke.")
        return Judgement("passed", revision.commit)

    async def spare_checks(self):
        return 0

    def resolver(self, files, objection="No."):
        async def resolve(conflict):
            self.conflicts.append(conflict)
            return (
                Resolution(None, "No idea.")
                if files is None
                else Resolution(self.commit(files, conflict.commit))
            )

        async def object_to(conflict, concerns):
            self.concerns += concerns
            return objection

        async def dismiss(conflict):
            pass

        starts = [conflict.commit for conflict in self.conflicts]
        return SimpleNamespace(resolve=resolve, objection=object_to, dismiss=dismiss, earlier_starts=starts)

    async def merge(self, works, gate=None, resolve=None):
        self._fails, scope = gate, Scope(self.project, (self.project,), Access.WRITE)
        terms = Terms(gate and GATE, "", scope, quiet_link(print))
        queue = BranchQueue(Branch(self.project, "landing"), self)
        merge = await land(queue, MergeOrder(works, [], terms, resolve))
        assert merge.commit == git(self.project, "rev-parse", "landing")
        assert git(self.project, "status", "--short") == ""
        assert git(self.project, "rev-parse", "main") == self.base
        return merge

    def files(self):
        return set(git(self.project, "ls-tree", "--name-only", "landing").split()) - {".gitignore", "src"}


@pytest.fixture
async def landing(project):
    await Branch(project, "landing").create(git(project, "rev-parse", "main"), "main")
    return Landing(project)


def verdicts(merge):
    return list(merge.merged), {rejection.name: rejection.cause for rejection in merge.rejected}


async def test_work_that_passes_together_is_gated_once(landing):
    works = [landing.work(name) for name in "abc"]
    merge = await landing.merge(works, lambda _: False)
    assert (verdicts(merge), len(landing.gated)) == ((["a", "b", "c"], {}), 1)
    assert git(landing.project, "log", "-1", "--format=%B", "landing") == "Merge c: Write c\n\nAdd c"
    assert (await landing.merge(works)).commit == merge.commit
    git(landing.project, "switch", "landing")


async def test_a_failure_is_bisected_and_the_rest_lands(landing):
    works = [landing.work(name) for name in "abcdefgh"]
    merge = await landing.merge(works, lambda names: "c" in names or {"b", "g"} <= names)
    assert verdicts(merge) == (list("abdefh"), {"c": "gate", "g": "gate"})
    assert landing.files() == {*"abdefh", "notes.txt"}
    assert {rejection.output for rejection in merge.rejected} == {"It broke."}


@pytest.mark.parametrize("seed", range(3))
async def test_whatever_fails_the_branch_passes_and_holds_just_what_is_named(landing, seed):
    chance = random.Random(seed)
    clashes = chance.sample([*map(set, itertools.combinations("abcde", 2)), *map(set, "abcde")], 3)
    works = [landing.work(name, {name: "", chance.choice("xyzuvw"): name}) for name in "abcde"]
    fails = lambda names: any(clash <= names for clash in clashes)  # noqa: E731
    merged, rejected = verdicts(await landing.merge(works, fails))
    assert sorted([*merged, *rejected]) == list("abcde")
    assert landing.files() & set("abcde") == set(merged)
    assert not fails(landing.files())


async def test_a_conflict_with_work_that_is_rejected_is_none(landing):
    works = [landing.work(name, {name: "", "notes.txt": name}) for name in "abc"]
    merge = await landing.merge(works, lambda names: "a" in names)
    assert verdicts(merge) == (["b"], {"a": "gate", "c": "conflict"})
    assert merge.rejected[1].output == "Conflict in notes.txt: both sides changed it."


async def test_a_failing_base_is_named_and_may_be_mended(landing):
    gate = lambda names: "cure" not in names  # noqa: E731
    works = [landing.work("a")]
    merge = await landing.merge(works, gate)
    assert verdicts(merge) == ([], {"a": "gate"})
    assert "also fails on landing without this work" in merge.rejected[0].output
    assert verdicts(await landing.merge([*works, landing.work("cure")], gate)) == (["a", "cure"], {})


async def test_a_failing_base_is_found_in_two_runs(landing):
    merge = await landing.merge([landing.work(name) for name in "abcdefgh"], lambda _: True)
    assert len(merge.rejected) == 8
    assert len(landing.gated) == 2


async def test_work_that_changed_nothing_is_not_called_merged(landing):
    idle = replace(landing.work("idle"), commit=landing.base, changed_files=())
    merge = await landing.merge([idle, landing.work("a")])
    assert (merge.merged, merge.unchanged) == (("a",), ("idle",))


async def test_work_that_failed_or_was_not_saved_does_not_land_unseen(landing):
    failed = landing.work("failed")
    failed = failed.after(Judged(GATE, Judgement("failed", failed.commit), ""))
    unsaved = landing.work("unsaved", unsaved="a merge is unfinished")
    assert verdicts(await landing.merge([failed, unsaved])) == ([], {"failed": "gate", "unsaved": "conflict"})
    assert verdicts(await landing.merge([failed], lambda _: False)) == (["failed"], {})


@pytest.mark.parametrize(("gate", "merged"), [(lambda _: False, ["a", "b"]), (None, ["a"])])
async def test_lines_that_both_sides_added_are_kept_if_a_gate_can_judge_that(landing, gate, merged):
    works = [landing.work(name, {"notes.txt": f"hello\nimport {name}\n"}) for name in "ab"]
    assert verdicts(await landing.merge(works, gate))[0] == merged
    assert git(landing.project, "show", "landing:notes.txt").split()[2::2] == merged


@pytest.mark.parametrize(
    ("ours", "theirs", "is_kept"),
    [
        ("def a():\n    x = 1\n    return x\n", "def b():\n    x = 2\n    return x\n", True),
        ("def helper():\n    return 1\n", "async def helper():\n    return 2\n", False),
        ("export function f() {\n}\n", "const f = 1\n", False),
        ('  "a": 1,\n', '  "b": 1,\n', True),
        ('  "a": 1,\n', '  "a": 2,\n', False),
        ("LIMIT = 1\r\n", "LIMIT: int = 2\r\n", False),
        ("  size() {\n  }\n", "  async size(x) {\n  }\n", False),
    ],
)
def test_additions_that_define_one_name_are_not_both_kept(ours, theirs, is_kept):
    text = f"top\n<<<<<<< a\n{ours}||||||| b\n=======\n{theirs}>>>>>>> c\nend\n"
    assert keep_both(text.encode()) == (f"top\n{ours}{theirs}end\n".encode() if is_kept else None)


@pytest.mark.parametrize("theirs", [{"new": ""}, {"notes.txt": "b\n"}, {"notes.txt": None}])
async def test_an_older_git_merges_the_same(landing, theirs):
    sides = landing.commit({"notes.txt": "a\n"}), landing.commit(theirs)
    old, new = await combine_in_index(landing.project, *sides), await combine(landing.project, *sides)
    assert old.conflicts == new.conflicts
    # Only the labels of the markers differ.
    assert git(landing.project, "diff", "-I^[<|>]{7}", old.tree, new.tree) == ""
    assert git(landing.project, "status", "--short") == ""


async def test_work_that_a_later_one_mends_has_landed(landing):
    first = landing.work("first")
    works = [first, landing.work("bad"), landing.work("cure", base=first.commit)]
    gate = lambda names: "bad" in names or ("first" in names and "cure" not in names)  # noqa: E731
    assert verdicts(await landing.merge(works, gate)) == (["first", "cure"], {"bad": "gate"})


async def test_a_resolved_conflict_lands_without_markers_in_the_history(landing):
    works = [landing.work(name, {"notes.txt": f"{name}\n"}) for name in "ab"]
    resolve = landing.resolver({"notes.txt": "Title\n=======\na b\n"})
    assert verdicts(await landing.merge(works, lambda _: False, resolve)) == (["a", "b"], {})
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
        ({"notes.txt": "a\n"}, "conflict", "keeps only one side of notes.txt"),
        ({"notes.txt": "ab", "src/app.py": ""}, "conflict", "changes src/app.py, which had no conflict"),
    ],
)
async def test_a_bad_resolution_is_rejected(landing, resolution, cause, output):
    works = [landing.work(name, {"notes.txt": f"{name}\n"}) for name in "ab"]
    merge = await landing.merge(works, lambda names: "bad" in names, landing.resolver(resolution))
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
    assert merge.rejected[0].output.endswith("No.")


async def test_a_resolution_that_was_approved_must_still_pass_the_gate(landing):
    works = [landing.work(name, {"notes.txt": f"{name}\n"}) for name in "ab"]
    resolve = landing.resolver({"notes.txt": "ab", "bad": ""}, objection=None)
    assert verdicts(await landing.merge(works, lambda names: "bad" in names, resolve)) == (
        ["a"],
        {"b": "gate"},
    )


async def test_an_edit_beside_the_conflict_in_its_own_file_needs_consent(landing):
    base = landing.commit({"notes.txt": "hello\n1\n2\n3\nassert x\n"})
    works = [landing.work(name, {"notes.txt": f"{name}\n1\n2\n3\nassert x\n"}, base) for name in "ab"]
    await landing.merge(works, None, landing.resolver({"notes.txt": "ab\n1\n2\n3\n"}))
    assert landing.concerns == ["It changes lines of notes.txt that are outside the conflict."]


async def test_a_conflict_is_met_as_before_although_other_work_has_landed_since(landing):
    works = [landing.work(name, {"notes.txt": f"{name}\n"}) for name in "ab"]
    await landing.merge(works, None, landing.resolver(None))
    merge = await landing.merge([*works, landing.work("c")], None, landing.resolver({"notes.txt": "ab"}))
    assert landing.conflicts[0] == landing.conflicts[1]
    assert verdicts(merge) == (["a", "b", "c"], {})
    assert landing.files() == {"c", "notes.txt"}


async def test_a_branch_that_the_user_checked_out_does_not_move(landing):
    with pytest.raises(CallFailure, match="checked out"):
        await landing.merge(
            [landing.work("a")], lambda _: git(landing.project, "switch", "landing") and False
        )
    assert git(landing.project, "rev-parse", "landing") == landing.base


async def test_a_branch_that_the_user_made_again_under_our_name_is_theirs(landing):
    branch = Branch(landing.project, "landing")
    git(landing.project, "reflog", "expire", "--expire=never", "--all")
    assert await branch.check_usable() == landing.base
    git(landing.project, "branch", "--delete", "--force", "landing")
    git(landing.project, "branch", "landing")
    with pytest.raises(CallFailure, match="no workflow made it"):
        await branch.check_usable(is_known=True)
