"""What a confined command is refused, tried on files and loopback servers of the test's own."""

import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_workflows.domain.access import Access, Denial
from mcp_workflows.workspace.commands.running import run_command
from sandbox_worker.confinement import landlock
from tests.support.repository import make_repository, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("linux", "confinement")]


def python(code):
    return [sys.executable, "-S", "-c", code]


def state_of(folder):
    return {path: (path.lstat().st_mode, path.lstat().st_ctime_ns) for path in (folder, *folder.rglob("*"))}


VANDALISM = """
    echo x > {0}; echo x > {0}.new; rm -f {0}; mv {0} $TMPDIR; ln {0} $TMPDIR/link; truncate -s 0 {0}
    chmod 600 {0}; chown $(id -u) {0}; touch {0}; mkdir {0}.d; ln -s $PWD/{0} $TMPDIR/s; chmod 600 $TMPDIR/s
"""


@pytest.mark.usefixtures("namespaces")
async def test_read_access_changes_nothing(project, reading):
    before = state_of(project)
    result = await run_command(VANDALISM.format("notes.txt") + "git commit --allow-empty -m x", reading)
    assert state_of(project) == before
    assert Denial(f"write {project / 'notes.txt'}", 'access: "write"') in result.denials


@pytest.mark.usefixtures("namespaces")
async def test_write_access_changes_nothing_outside(tmp_path, project, writing):
    write_files(tmp_path, {"other/file": "theirs"})
    (project / "link").symlink_to("../other")
    before = state_of(tmp_path / "other")
    result = await run_command(VANDALISM.format("../other/file") + VANDALISM.format("link/file"), writing)
    assert state_of(tmp_path / "other") == before
    assert Denial(f"write {tmp_path / 'other/file'}", "write_paths in config.toml") in result.denials


@pytest.mark.usefixtures("namespaces")
async def test_reading_outside_needs_read_paths(tmp_path, project, writing):
    (project / "link").symlink_to("../secret.txt")
    result = await run_command("cat ../secret.txt link; ls ..", writing)
    assert result.stdout == ""
    assert result.denials[0] == Denial(f"read {tmp_path / 'secret.txt'}", "read_paths in config.toml")
    allowed = replace(writing, read_paths=(tmp_path / "secret.txt",))
    assert (await run_command("cat link", allowed)).stdout == "top secret"


@pytest.mark.usefixtures("namespaces")
async def test_the_home_folder_stays_closed_when_parts_of_it_are_on_path(monkeypatch, reading):
    home = Path.home()
    secrets = [".ssh/id", ".local/share/keyrings/login", ".cargo/credentials.toml", "site/.env", ".netrc"]
    write_files(home, dict.fromkeys(secrets, "key"))
    entries = [home, home / "bin", home / ".local/bin", home / ".cargo/bin", home / "site/bin"]
    for entry in entries:
        entry.mkdir(exist_ok=True)
    (home / "bin/notes").symlink_to(home / ".netrc")
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, entries), os.environ["PATH"]]))
    result = await run_command(["cat", *(str(home / name) for name in secrets)], reading)
    assert (result.stdout, len(result.denials)) == ("", len(secrets))


@pytest.mark.usefixtures("namespaces")
async def test_links_planted_in_the_workspace_open_nothing(tmp_path, monkeypatch, project, reading):
    other = make_repository(tmp_path / "other", {"bin/tool": "key", "lib/file": "key"})
    (other / "bin/tool").chmod(0o755)
    (project / "tools").symlink_to(other / "bin")
    (project / ".venv/bin").mkdir(parents=True)
    (project / ".venv/bin/python").symlink_to(other / "bin/tool")
    (project / "src/.git").write_text(f"gitdir: {other}/.git\n")
    monkeypatch.setenv("PATH", f"{project}/tools:{project}/.venv/bin:{os.environ['PATH']}")
    scope = replace(reading, directory=project / "src")
    result = await run_command(f"cd {other}; cat bin/tool lib/file .git/HEAD", scope)
    assert (result.stdout, result.stderr.count("Permission denied")) == ("", 3)


@pytest.mark.usefixtures("namespaces")
async def test_our_own_files_are_closed_inside_the_workspace(project, writing):
    write_files(project, {"home/config.toml": "key", "home/runs/a/journal": "key"})
    private = tuple(project / "home" / name for name in ("config.toml", "runs", "workflows"))
    before = state_of(project / "home")
    result = await run_command(
        "cat home/config.toml home/runs/a/journal notes.txt; mkdir home/workflows; mv home away; "
        f"echo new > src/new; {VANDALISM.format('home/config.toml')}",
        replace(writing, private=private),
    )
    assert result.stdout == "hello\n"
    assert state_of(project / "home") == before
    assert (project / "src/new").exists()
    assert result.denials[0].setting.startswith("none")


@pytest.mark.usefixtures("namespaces")
async def test_keys_are_not_in_the_environment_below_full(monkeypatch, writing):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    write_files(Path.home(), {".gitconfig": "[http]\nextraHeader = dummy-key\n"})
    look = "env; git config --list"
    assert "dummy-key" not in (await run_command(look, writing)).stdout
    at_full = (await run_command(look, replace(writing, access=Access.FULL))).stdout
    # There the command has the key, and only its output is masked.
    assert at_full.count("[masked ANTHROPIC_API_KEY]") == 2


@pytest.mark.usefixtures("namespaces")
async def test_other_processes_are_out_of_reach(writing):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "dummy-key"}) as other:
        result = await run_command(
            f"cat /proc/{other.pid}/environ /proc/{other.pid}/root/etc/hostname", writing
        )
        assert (result.stdout, result.stderr.count("Permission denied")) == ("", 2)
        if landlock.version() >= landlock.SIGNALS_VERSION:
            assert "not permitted" in (await run_command(f"kill {other.pid}", writing)).stderr


@pytest.mark.parametrize(
    "address", ["daemon.sock", f"\0mcp-workflows-test-{os.getpid()}"], ids=["path", "abstract"]
)
@pytest.mark.parametrize(
    ("kind", "client"),
    [
        (socket.SOCK_STREAM, "socket(AF_UNIX).connect({!r})"),
        (socket.SOCK_DGRAM, "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {!r})"),
    ],
    ids=["stream", "datagram"],
)
@pytest.mark.usefixtures("namespaces")
async def test_outside_daemons_need_full_access(monkeypatch, project, writing, address, kind, client):
    monkeypatch.chdir(project)
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        call = python(f"from _socket import *; {client.format(address)}")
        assert (await run_command(call, writing)).code == 1
        assert (await run_command(call, replace(writing, access=Access.FULL))).code == 0


def test_before_landlock_covers_unix_sockets_only_connected_pairs_are_left():
    code = """
from socket import *
from sandbox_worker.confinement import seccomp
seccomp.refuse_network(allow_unix_sockets=False)
for make in (socketpair, lambda: socketpair(type=SOCK_DGRAM), lambda: socket(AF_UNIX), socket):
    try:
        print(bool(make()))
    except OSError:
        print(False)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "True",
        *["False"] * 3,
    ]


@pytest.mark.usefixtures("namespaces")
async def test_errors_that_confinement_did_not_cause_are_no_denials(project, reading, writing):
    write_files(project, {"errors.txt": "cat: ../secret.txt: Permission denied\nNetwork is unreachable\n"})
    assert (await run_command("cat errors.txt", reading)).denials == ()
    for scope in (reading, writing):
        result = await run_command("./notes.txt", scope)
        assert ("Permission denied" in result.stderr, result.denials) == (True, ())
