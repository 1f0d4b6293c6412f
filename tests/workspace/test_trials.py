"""A trial checkout holds a commit as a fresh clone would, whatever ran there before."""

import pytest

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.worktrees.trials import remove_abandoned_trials
from tests.support.repository import git, make_repository, write_files
from tests.support.trials import commit_beside

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "symlinks", "confinement")]
one_way = pytest.mark.parametrize("way", ["full"], indirect=True)

LIST = "git status --porcelain; find . -type f -not -name .git | sort | xargs grep ''"


@pytest.fixture
def project(tmp_path):
    project = make_repository(tmp_path / "project", {"a.txt": "a\n", ".gitignore": "node_modules\n*.log\n"})
    write_files(project, {"node_modules/dep/index.js": "dep\n", "users.log": "mine\n"})
    return project


@pytest.mark.parametrize(
    "mess",
    [
        "echo b > a.txt; echo x > new.log; echo x > new.txt; git add new.txt",
        "git update-index --assume-unchanged a.txt; echo b > a.txt; echo x > node_modules/dep/new.js",
        "echo x > node_modules/dep/index.js; mkdir -p ro/in; touch ro/in/x; chmod a-w ro/in",
        "rm -r node_modules/dep; mkdir node_modules/dep",
    ],
)
async def test_nothing_is_left_of_the_last_check(bench, project, mess):
    fresh = await bench.output(project, f"{LIST}; {mess}")
    assert "./node_modules/dep/index.js:dep" in fresh
    assert "users.log" not in fresh
    assert await bench.output(project, LIST) == fresh


async def test_it_shows_each_commit_in_turn(bench, project):
    other = commit_beside(project, {"a.txt": None, "node_modules/own.js": "tracked\n"})
    for commit, files in [("main", "a.txt dep"), (other, "own.js"), ("main", "a.txt dep")]:
        shown = await bench.output(project, "git rev-parse HEAD; ls *.txt; ls node_modules", commit)
        assert shown.split() == [git(project, "rev-parse", commit), *files.split()]


@one_way
async def test_it_is_reused_and_writes_only_what_differs(bench, project):
    first = await bench.output(project, "pwd; ls -i a.txt")
    assert await bench.output(project, "pwd; ls -i a.txt", commit_beside(project, {"b.txt": ""})) == first


@one_way
async def test_the_repository_knows_nothing_of_it(bench, project):
    questions = [("worktree", "list"), ("for-each-ref",), ("status", "--porcelain")]
    before = [git(project, *question) for question in questions]
    async with bench.checkout(project) as one, bench.checkout(project) as other:
        assert one.scope.directory != other.scope.directory
        assert [git(project, *question) for question in questions] == before
    await bench.trials.close()
    assert not bench.parent.exists()


@one_way
async def test_only_what_a_killed_run_left_is_swept(bench, project):
    write_files(bench.parent.parent, {"killed/.trials-x/locked": "", "killed/.trials-x/1/project/a.txt": ""})
    async with bench.checkout(project) as trial:
        assert not (bench.parent.parent / "killed").exists()
        remove_abandoned_trials(bench.parent)
        assert (trial.scope.directory / "a.txt").exists()


async def test_git_works_there_as_in_a_clone(bench, project):
    git(project, "tag", "--annotate", "--message", "One", "v1")
    stash = "echo b > a.txt; git -c user.name=a -c user.email=a@b stash -q; git tag v2; git config a.b c"
    assert await bench.output(project, f"set -e; git describe; git diff main; {stash}") == "v1"
    assert git(project, "for-each-ref", "--format=%(refname:short)").split() == ["main", "v1"]


async def test_only_tracked_files_are_regenerated(bench, project):
    commits = []
    for command in ("touch a.txt junit.xml", *["echo b > a.txt; touch junit.xml; git add junit.xml"] * 2):
        async with bench.checkout(project) as trial:
            await run_command(command, trial.scope)
            commits.append(await trial.regenerated())
    assert commits[0] is None
    assert commits[1] == commits[2]
    assert git(project, "diff", "--name-status", "main", commits[1]) == "M\ta.txt"
    assert git(project, "rev-parse", f"{commits[1]}^") == git(project, "rev-parse", "main")


@one_way
async def test_the_setup_runs_for_each_commit(bench, project):
    other = commit_beside(project, {"a.txt": "b\n"})
    built = [await bench.output(project, "cat out.log", at, "cat a.txt >> out.log") for at in ("main", other)]
    assert built == ["a", "b"]


@one_way
@pytest.mark.parametrize(("setup", "cause"), [("exit 1", Cause.SETUP), ("kill -9 $$", Cause.UNJUDGED)])
async def test_a_failed_setup_says_whose_fault_it_is(bench, project, setup, cause):
    with pytest.raises(CallFailure) as raised:
        await bench.output(project, "true", setup=setup)
    assert raised.value.cause is cause


async def test_a_program_that_the_user_built_is_not_there(bench, project):
    built = ["target/debug/app", "target/debug/deps/libdep.rlib", "target/debug/.fingerprint/dep"]
    write_files(project, {".git/info/exclude": "target\n", **dict.fromkeys(built, "")})
    await bench.output(project, "touch target/debug/app target/debug/deps/libapp.rlib")
    found = await bench.output(project, "find target -type f")
    assert sorted(found.split()) == sorted([*built[1:], "target/debug/deps/libapp.rlib"])


async def test_without_uv_only_a_commit_that_changes_its_lock_file_needs_it(bench, project, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    lock = 'version = 1\n[[package]]\nname = "tiny"\nversion = "{}"\nsource = {{ registry = "index" }}\n'
    manifest = '[project]\nname = "shop"\nversion = "1"\ndependencies = ["tiny"]\n'
    write_files(project, {"pyproject.toml": manifest, "uv.lock": lock.format(2), ".gitignore": ".venv\n"})
    git(project, "add", "--all")
    git(project, "commit", "--quiet", "--message=Lock")
    installed = ".venv/lib/python3.11/site-packages/tiny-1.dist-info/METADATA"
    write_files(project, {".venv/pyvenv.cfg": "", installed: "Name: tiny\nVersion: 1\n"})
    assert await bench.output(project, "echo ready") == "ready"
    with pytest.raises(CallFailure, match="was not found"):
        await bench.output(project, "true", commit_beside(project, {"uv.lock": lock.format(3)}))
