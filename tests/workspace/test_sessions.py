"""What lasts: for a call, for a run, and for a project."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from mcp_workflows.config.home import Home
from mcp_workflows.domain.access import Access, Denial, Mounts, Overlay
from mcp_workflows.domain.errors import CallFailure, Refusal
from mcp_workflows.domain.tasks import all_of
from mcp_workflows.workspace.access.paths import OutOfReach, readable, writable
from mcp_workflows.workspace.commands.caches import cache_folders, caches_of, remove_folder
from mcp_workflows.workspace.commands.call_folders import make_call_folder, remove_abandoned
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.commands.sessions import call_session
from tests.support.repository import git, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("linux", "confinement")]


async def output(command, scope):
    result = await run_command(command, scope)
    assert (result.code, result.stderr) == (0, "")
    return result.stdout.strip()


async def test_a_call_without_commands_makes_nothing(in_run):
    async with call_session(in_run) as scope:
        assert scope.session.folder is None
    assert not in_run.scratch.exists()


async def test_tmpdir_lasts_for_one_call_and_nothing_of_it_is_left(namespaces, in_run):
    await output("true", in_run)
    descriptors = psutil.Process().num_fds()
    async with call_session(replace(in_run, access=Access.READ)) as scope:
        folder = Path(await output("echo kept > $TMPDIR/note; mkdir -m 0 ~/locked; echo $TMPDIR", scope))
        assert await output("cat $TMPDIR/note", scope) == "kept"
        assert readable(scope, "$TMPDIR/note") == writable(scope, str(folder / "note")) == folder / "note"
        assert (await run_command(f"cat {folder}/note", in_run)).stdout == ""
    assert not folder.parent.exists()
    assert psutil.Process().num_fds() == descriptors


def test_a_folder_that_a_killed_process_left_is_removed_and_one_in_use_is_not(monkeypatch):
    monkeypatch.setenv("MCP_WORKFLOWS_NAMESPACES", "0")
    with contextlib.ExitStack() as call:
        parent = Path(call.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))).resolve()
        monkeypatch.setattr(tempfile, "tempdir", str(parent))
        in_use = make_call_folder(call)
        left = shutil.copytree(in_use, parent / "mcp-workflows-12345678")
        (other := parent / "mcp-workflows-projects").mkdir()
        for folder in (in_use, left, other):
            os.utime(folder, (0, 0))
        remove_abandoned(parent)
        assert sorted(parent.iterdir()) == sorted([in_use, other])


async def test_the_scratch_folder_is_one_runs_own(namespaces, in_run):
    await output("echo shared > $WORKFLOW_SCRATCH/note", replace(in_run, access=Access.READ))
    for access in Access:
        assert await output("cat $WORKFLOW_SCRATCH/note", replace(in_run, access=access)) == "shared"
    assert readable(in_run, "${WORKFLOW_SCRATCH}/note") == in_run.scratch / "note"
    other = replace(in_run, scratch=in_run.scratch.with_name("two"))
    assert (await run_command(f"cat {in_run.scratch}/note", other)).stdout == ""
    with pytest.raises(OutOfReach):
        readable(other, str(in_run.scratch / "note"))


@pytest.mark.needs("namespaces")
async def test_tmp_is_the_scratch_folder_for_commands_and_file_tools(in_run):
    name = f"note-{os.getpid()}"
    writable(in_run, f"/tmp/{name}").write_text("from a tool\n", encoding="utf-8")
    command = f"echo from a command >> /tmp/{name}; chmod 600 /tmp/{name}; cat $WORKFLOW_SCRATCH/{name}"
    assert await output(command, in_run) == "from a tool\nfrom a command"
    assert not Path("/tmp", name).exists()


@pytest.mark.needs("namespaces")
async def test_a_workspace_under_tmp_keeps_its_limits(tmp_path, project, in_run):
    if not project.is_relative_to("/tmp"):
        pytest.skip("the tests' folder is not under /tmp")
    reading = replace(in_run, access=Access.READ)
    result = await run_command("echo x > new; echo x > ../new; cat notes.txt ../secret.txt", reading)
    assert result.stdout == "hello\n"
    assert result.denials == (
        Denial(f"write {project / 'new'}", 'access: "write"'),
        Denial(f"write {tmp_path / 'new'}", 'access: "write" and write_paths in config.toml'),
        Denial(f"read {tmp_path / 'secret.txt'}", "read_paths in config.toml"),
    )
    await output("echo x > new && git add new && git commit -qm New", in_run)
    assert git(project, "log", "-1", "--format=%s") == "New"
    assert await output("cat ../secret.txt", replace(reading, read_paths=(tmp_path / "secret.txt",)))


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(
    "check",
    ["sh {}", "{}", "test -f {}", "sh ./reads.sh", "python3 ./reads.py", "cd $(dirname {}) && exit 0"],
)
async def test_a_file_in_the_machines_tmp_is_named_however_it_is_missed(project, in_run, check):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        write_files(Path(folder), {"check.sh": ""})
        file = f"{folder}/check.sh"
        write_files(project, {"reads.sh": f". {file}", "reads.py": f"open('{file}')"})
        result = await run_command(check.format(file), in_run)
    assert Denial(f"read {file}", "read_paths in config.toml") in result.denials


@pytest.mark.needs("namespaces")
async def test_a_write_to_a_toolchain_under_tmp_is_named(monkeypatch, in_run):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}")
        result = await run_command(f"touch {folder}/new", in_run)
    assert result.denials == (Denial(f"write {folder}/new", "write_paths in config.toml"),)


async def test_a_long_temporary_folder_still_takes_a_unix_socket(namespaces, tmp_path, monkeypatch, in_run):
    (long := tmp_path / ("folder" * 12)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    await output("python3 -c 'import multiprocessing; multiprocessing.Manager().list()'", in_run)


def test_commands_work_in_a_path_without_a_space_and_old_folders_are_found(tmp_path, monkeypatch):
    monkeypatch.delenv("MCP_WORKFLOWS_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "Application Support"))
    home = Home.locate()
    write_files(home.data_dir, {"scratch/old/note": "", "caches/old/file": ""})
    assert " " not in f"{home.worktrees}{home.caches}{home.scratch_of('new')}"
    assert (home.scratch_of("old") / "note").exists()
    assert cache_folders(home) == [home.data_dir / "caches/old"]


async def test_what_is_granted_in_part_stays_so_in_a_run(namespaces, project, in_run):
    write_files(project, {".env": "key", "home/config.toml": "key"})
    inner = replace(in_run, directory=project / "src", roots=(project / "src",))
    assert (await run_command("cat ../.env app.py", inner)).stdout == "x = 1\n"
    holding_ours = replace(in_run, private=(project / "home/config.toml",))
    assert (await run_command("cat home/config.toml notes.txt", holding_ours)).stdout == "hello\n"


async def test_without_namespaces_tmp_stays_closed(no_namespaces, in_run):
    file = Path("/tmp", f"note-{os.getpid()}")
    denial = Denial(f"write {file}", "write_paths in config.toml")
    assert (await run_command(f"echo x > {file}", in_run)).denials == (denial,)
    with pytest.raises(OutOfReach, match="write_paths"):
        writable(in_run, str(file))


async def test_caches_last_and_a_reader_cannot_change_a_writers(namespaces, project, in_run):
    home = Home.locate()
    scope = replace(in_run, caches=caches_of(home, project))
    users = Path.home() / ".cache/pip"
    users.mkdir(parents=True)
    cache = await output("mkdir -p $GOCACHE/a; cd $GOCACHE; echo built > a/b; chmod 500 a; pwd", scope)
    later = replace(scope, scratch=scope.scratch.with_name("two"))
    assert await output("cat $GOCACHE/a/b", later) == "built"
    result = await run_command(f"touch {cache}/planted {users}/x", replace(scope, access=Access.READ))
    assert [denial.setting for denial in result.denials] == [
        'access: "write" and write_paths in config.toml'
    ] * 2
    for folder in cache_folders(home):
        remove_folder(folder)
    assert not Path(cache).exists()


@pytest.mark.needs("namespaces")
async def test_commands_that_start_together_share_one_loopback(reading):
    async with call_session(reading) as scope:
        seen = await all_of(*[lambda: output("readlink /proc/self/ns/net", scope)] * 3)
        gate = await output("readlink /proc/self/ns/net", replace(scope, access=Access.WRITE))
        at_full = await output("readlink /proc/self/ns/net", replace(scope, access=Access.FULL))
    assert set(seen) == {gate}
    assert gate != at_full == str(Path("/proc/self/ns/net").readlink())


@pytest.fixture
def mounted(tmp_path, project, in_run):
    worktree = tmp_path / "ours/work, tree:1"
    git(project, "worktree", "add", "--quiet", str(worktree), "-b", "ours/one")
    write_files(Path.home(), {".gitconfig": "[user]\nname = Me\nemail = me@example.com\n"})
    write_files(project, {"deps/lib.txt": "lib\n", "deps/old.txt": "old\n"})
    (project / "deps/own").symlink_to("../src")
    write_files(worktree, {"notes.txt": "worktree\n"})
    overlay = Overlay(project / "deps", worktree / "deps", tmp_path / "ours/changes")
    common = project / ".git"
    return replace(
        in_run,
        directory=worktree,
        roots=(worktree,),
        read_paths=(project,),
        command_write_paths=tuple(common / name for name in ("worktrees", "objects", "refs", "logs")),
        mounts=Mounts(worktree, project, common, tmp_path / "ours/git", (overlay,)),
    )


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize("levels", [("write", "full"), ("full", "write")])
async def test_a_worktree_stands_at_the_projects_path_for_agent_and_gate(project, mounted, levels):
    first, second = map(Access, levels)
    async with call_session(mounted) as scope:
        work = "echo new >> deps/lib.txt; rm deps/old.txt; git commit -qam Work; pwd"
        assert await output(work, replace(scope, access=first)) == str(project)
        said = await output(f"cat {project}/notes.txt deps/*.txt", replace(scope, access=second))
        assert said == "worktree\nlib\nnew"
    assert (project / "deps/lib.txt").read_text(encoding="utf-8") == "lib\n"
    assert git(project, "show", "ours/one:notes.txt") == "worktree"
    assert git(project, "status", "--short") == "?? deps/"

    assert writable(mounted, str(project / "notes.txt")) == mounted.directory / "notes.txt"
    assert writable(mounted, "deps/own/app.py") == mounted.directory / "src/app.py"
    assert readable(mounted, "deps/lib.txt").read_text(encoding="utf-8") == "lib\nnew\n"
    assert not readable(mounted, "deps/old.txt").exists()
    with pytest.raises(Refusal, match="only the shell"):
        writable(mounted, "deps/lib.txt")
    assert str(project).encode() not in subprocess.check_output(["cat", "/proc/self/mounts"])


@pytest.mark.parametrize("access", [Access.WRITE, Access.FULL])
async def test_a_command_never_runs_without_its_mounts(namespaces, project, mounted, access):
    remove_folder(project / "deps")
    with pytest.raises(CallFailure, match="could not be started"):
        await run_command("touch ran", replace(mounted, access=access))
    assert not (project / "ran").exists()


async def test_a_hidden_main_checkout_cannot_stand_in_for_the_worktree(namespaces, project, mounted):
    scope = replace(mounted, mounts=None, hidden_from_commands=(project,))
    result = await run_command(f"git status --short; cat {project}/notes.txt", scope)
    assert (result.stdout, result.code, len(result.denials)) == (" M notes.txt\n", 1, 1)
    assert readable(scope, str(project / "notes.txt")) == project / "notes.txt"
