"""Bases, new branches, and repositories of every shape."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.git.uncommitted import uncommitted_files
from mcp_workflows.workspace.worktrees.making import open_worktree, plan_worktree, settle_worktree
from mcp_workflows.workspace.worktrees.scopes import enter_worktree
from tests.support.repository import git, make_repository, write_files
from tests.support.trials import Bench

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "symlinks", "confinement")]

LOCAL = ("-c", "protocol.file.allow=always")
IDENTITY = "git -c user.name=A -c user.email=a@example.com"


@pytest.fixture
def start(tmp_path):
    async def start(project, name="fix", **options):
        return await open_worktree(
            await plan_worktree(project, tmp_path / "worktrees", f"run/{name}", **options)
        )

    return start


@pytest.fixture(params=["with namespaces", "without"])
def namespaces(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setenv("MCP_WORKFLOWS_NAMESPACES", "0")


async def run(worktree, command, access=Access.WRITE):
    project = Path(worktree.repository)
    return await run_command(command, await enter_worktree(worktree, Scope(project, (project,), access)))


async def test_a_base_is_any_ref(project, start):
    git(project, "tag", "--annotate", "--message", "One", "v1")
    git(project, "commit", "--allow-empty", "--message", "Later")
    for number, base in enumerate(("v1", "HEAD~1", git(project, "rev-parse", "--short", "HEAD~1"))):
        assert git((await start(project, number, base=base)).path, "log", "--format=%s") == "Start"
    for base in ("nothing", "--all", "HEAD:notes.txt", "v1..main", "^main", ""):
        with pytest.raises(CallFailure, match="is no worktree, git ref or commit"):
            await start(project, base=base)


async def test_the_working_tree_as_a_base_leaves_the_checkout_alone(tmp_path, project, start):
    write_files(project, {"notes.txt": "edited", "new/é.txt": "new", "run.log": "", "staged": ""})
    git(project, "add", "staged")
    (project / "src/app.py").unlink()
    status = git(project, "status", "--short")
    assert sorted(await uncommitted_files(project)) == ["new/", "notes.txt", "src/app.py", "staged"]
    worktree = await start(project, base="working-tree")
    assert worktree.carried == ("new/é.txt", "notes.txt", "src/app.py", "staged")
    assert Path(worktree.path, "notes.txt").read_bytes() == b"edited"
    assert (await start(project, "again", base="working-tree")).base == worktree.base
    assert (await start(project, "merge", base=worktree.base)).carried == worktree.carried
    assert git(project, "status", "--short") == status
    assert await uncommitted_files(tmp_path) == []


@pytest.mark.parametrize("branch", ["main", "main/x", "fix", "-x", "HEAD", "a b", ""])
async def test_a_named_branch_must_be_new(project, start, branch):
    git(project, "branch", "fix/one")
    with pytest.raises(CallFailure, match="branch"):
        await start(project, branch=branch)


async def test_a_worktree_on_a_named_branch_opens_none_of_the_users(project, start, namespaces):
    worktree = await start(project, branch="landing")
    assert (await run(worktree, "git update-ref refs/heads/main $(git commit-tree -m x HEAD:)")).code != 0
    assert git(project, "rev-parse", "main") == worktree.base


@pytest.mark.parametrize("access", [Access.WRITE, Access.FULL])
async def test_an_agent_creates_a_branch_that_the_repository_then_has(project, start, namespaces, access):
    git(project, "branch", "fix/users")
    worktree = await start(project)
    made = await run(
        worktree, f"git checkout -b fix/x && touch a && git add a && {IDENTITY} commit -m A", access
    )
    assert (made.code, made.denials) == (0, ()), made.stderr
    write_files(Path(worktree.path), {"b": ""})
    settled = await settle_worktree(worktree, "Add the rest")
    assert (settled.branches, settled.changed_files, settled.note) == (("fix/x",), ("a", "b"), "")
    assert git(project, "rev-parse", "fix/x", worktree.branch).split() == [settled.commit] * 2
    # A later call goes on with it.
    again = await run(
        await open_worktree(settled), f"{IDENTITY} commit --allow-empty -m B && touch c", access
    )
    assert again.code == 0, again.stderr
    await settle_worktree(settled, "Add more")
    assert git(project, "log", "--format=%s", "main..fix/x").split("\n") == [
        "Add more",
        "B",
        "Add the rest",
        "A",
    ]


async def test_the_users_branches_can_be_read_but_not_moved_or_deleted(project, start, namespaces):
    git(project, "branch", "packed")
    git(project, "tag", "v1")
    git(project, "pack-refs", "--all")
    git(project, "branch", "loose")
    worktree = await start(project)
    before = git(project, "for-each-ref", "refs/heads/[plm][aoa][coi]*", "refs/tags")
    attempts = [f"git branch {how} {name}" for how in ("-f", "-D", "-m") for name in ("packed x", "loose")]
    attempts = [*attempts[:-1], "git update-ref refs/heads/main HEAD", "git tag -f v1", "git gc"]
    script = "git commit --allow-empty -qm Mine && git log --format=%s v1..HEAD ^packed ^loose ^main; "
    result = await run(worktree, script + "; ".join(f"{one} && echo done" for one in attempts))
    assert result.stdout == "Mine\n"
    await settle_worktree(worktree, "Fix")
    assert git(project, "for-each-ref", "refs/heads/[plm][aoa][coi]*", "refs/tags") == before


async def test_a_name_that_is_taken_meanwhile_or_would_hide_a_ref_loses_nothing(project, start):
    git(project, "update-ref", "refs/remotes/origin/main", "HEAD")
    worktree = await start(project)
    command = "git checkout -b fix && git commit --allow-empty -m Mine && git branch origin/main"
    assert (await run(worktree, command)).code == 0
    git(project, "branch", "fix")
    settled = await settle_worktree(worktree, "Fix")
    assert sorted(settled.branches) == [f"{worktree.branch}-fix", f"{worktree.branch}-origin-main"]
    assert git(project, "rev-parse", "fix", "origin/main").split() == [worktree.base] * 2
    assert git(project, "log", "-1", "--format=%s", worktree.branch) == "Mine"


async def test_a_branch_outlasts_a_kill(project, start):
    worktree = await start(project)
    assert (await run(worktree, "git switch -c fix/x && git commit --allow-empty -m Mine")).code == 0
    await open_worktree(worktree)
    assert git(project, "log", "-1", "--format=%s", "fix/x") == "Mine"


def submodule(tmp_path, project, *settings):
    outer = make_repository(tmp_path / "outer", {})
    git(outer, *LOCAL, "submodule", "add", project, "inner")
    for setting in settings:
        git(outer / "inner", "config", setting, "true")
    return outer / "inner"


def submodule_with_worktree_config(tmp_path, project):
    return submodule(tmp_path, project, "extensions.worktreeConfig")


def bare(tmp_path, project):
    git(tmp_path, "clone", "--bare", project, "bare.git")
    git(tmp_path / "bare.git", "worktree", "add", "../checkout", "main")
    return tmp_path / "checkout"


def bare_with_worktree_config(tmp_path, project):
    checkout = bare(tmp_path, project)
    git(checkout, "config", "extensions.worktreeConfig", "true")
    git(checkout, "config", "--worktree", "core.bare", "false")
    return checkout


def linked(tmp_path, project):
    git(project, "worktree", "add", ".trees/mine")
    return project / ".trees/mine"


def separate_git_folder(tmp_path, project):
    git(project, "init", f"--separate-git-dir={tmp_path}/apart")
    return project


def cloned(tmp_path, project, *options):
    git(project, "config", "uploadpack.allowFilter", "true")
    git(project, "commit", "--allow-empty", "--message", "Later")
    git(tmp_path, "clone", *options, project.as_uri(), "clone")
    return tmp_path / "clone"


def shallow(tmp_path, project):
    return cloned(tmp_path, project, "--depth=1")


def partial(tmp_path, project):
    return cloned(tmp_path, project, "--filter=blob:none")


def sparse(tmp_path, project):
    return cloned(tmp_path, project, "--sparse")


def filtered(tmp_path, project):
    for side in ("clean", "smudge"):
        git(project, "config", f"filter.secret.{side}", "tr a-z n-za-m")
    write_files(project, {".gitattributes": "src/app.py filter=secret\n"})
    git(project, "add", "--renormalize", ".")
    git(project, "add", ".")
    git(project, "commit", "--message", "Encrypt")
    return project


@pytest.mark.parametrize(
    "shape",
    [
        *(submodule, submodule_with_worktree_config, bare, bare_with_worktree_config, linked),
        *(separate_git_folder, shallow, partial, sparse, filtered),
    ],
)
async def test_work_reaches_the_branch_whatever_the_shape(tmp_path, project, start, shape):
    checkout = shape(tmp_path, project)
    worktree = await start(checkout)
    result = await run(worktree, "git status --short; cat notes.txt; echo a >> notes.txt; git commit -qam A")
    assert (result.code, result.stdout) == (0, "hello\n"), result.stderr
    app = Path(worktree.path, "src/app.py")
    assert not app.exists() if shape is sparse else app.read_bytes() == b"x = 1\n"
    write_files(Path(worktree.path), {"docs/new.md": "new"})
    settled = await settle_worktree(worktree, "Fix")
    assert (settled.changed_files, settled.note) == (("docs/new.md", "notes.txt"), "")
    assert git(checkout, "status", "--short") == ""
    assert git(checkout, "diff", "--name-only", "HEAD", worktree.branch).split() == [
        "docs/new.md",
        "notes.txt",
    ]
    subject = git(checkout, "log", "-1", "--format=%s", worktree.branch)
    bench = Bench(tmp_path / "ours", None)
    async with bench.checkout(checkout, worktree.branch) as trial:
        look = "git status --short; git log --format=%s -1; cat docs/new.md src/app.py; echo b >> notes.txt"
        seen = (await run_command(look, trial.scope)).stdout
        assert seen.splitlines() == [subject] + ([] if shape is sparse else ["newx = 1"])
        assert git(checkout, "diff", "--name-only", worktree.branch, await trial.regenerated()) == "notes.txt"


async def test_a_filter_that_fails_fails_the_worktree(project, start):
    filtered(None, project)
    git(project, "config", "filter.secret.smudge", "false")
    git(project, "config", "filter.secret.required", "true")
    with pytest.raises(CallFailure, match="smudge"):
        await start(project)


@pytest.fixture
def with_submodules(tmp_path, project):
    library = make_repository(tmp_path / "library", {"version": "1"})
    git(library, *LOCAL, "submodule", "add", make_repository(tmp_path / "deep", {"version": "2"}), "deep")
    git(library, "commit", "--message", "Deep")
    git(project, *LOCAL, "submodule", "add", library, "libs/one")
    git(project, *LOCAL, "submodule", "update", "--init", "--recursive")
    make_repository(project / "embedded", {"version": "3"})
    git(project, "submodule", "add", "./embedded", "embedded")
    git(project, "commit", "--message", "Submodules")
    shutil.rmtree(library)
    return project


async def test_submodules_are_there_at_their_commits(with_submodules, start, namespaces):
    write_files(with_submodules, {"libs/one/version": "newer"})
    git(with_submodules / "libs/one", "commit", "--all", "--message", "Newer")
    worktree = await start(with_submodules)
    result = await run(worktree, "cat {libs/one,libs/one/deep,embedded}/version; git status --short")
    assert (result.code, result.stdout, result.stderr) == (0, "123", "")
    assert await settle_worktree(worktree, "Fix") == replace(worktree, kept=False, commit=worktree.base)


@pytest.mark.parametrize("file", ["libs/one/version", "libs/one/new", "libs/one/deep/version"])
async def test_an_edit_in_a_submodule_keeps_the_worktree(with_submodules, start, file):
    worktree = await start(with_submodules)
    write_files(Path(worktree.path), {file: "edited"})
    settled = await settle_worktree(await open_worktree(worktree), "Fix")
    assert (settled.kept, "not on the branch: libs/one." in settled.note) == (True, True)
    assert git(with_submodules, "status", "--short") == ""


@pytest.mark.parametrize("way", ["mounts"], indirect=True)
@pytest.mark.needs("namespaces")
async def test_a_trial_has_clean_submodules_at_each_commit(with_submodules, bench):
    show = "cat {libs/one,libs/one/deep,embedded}/version; git status --short; ls libs/one/deep"
    mess = "echo 9 > libs/one/version; touch libs/one/deep/new"
    assert await bench.output(with_submodules, f"{show}; {mess}") == "123version"
    assert await bench.output(with_submodules, show) == "123version"
