"""Commands on a kernel that lacks a layer use the others, or do not run."""

import json
import socket
import subprocess
import sys

import pytest

from sandbox_worker.confinement import landlock
from tests.support.kernels import lacking

pytestmark = pytest.mark.needs("linux", "confinement", "namespaces")

TRIAL = """
import anyio, json, pathlib, sys
from mcp_workflows.domain.access import Access, Grants, Scope
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.workspace.access.layers import command_layers
from mcp_workflows.workspace.commands.running import run_command

here, port = pathlib.Path.cwd(), sys.argv[1]
talk = f"echo hello > /dev/tcp/127.0.0.1/{port} && echo connected"

async def tried(command, **grants):
    scope = Scope(here, (here,), Access.WRITE, grants=Grants(**grants))
    try:
        return (await run_command(command, scope)).stdout
    except CallFailure as failure:
        return failure.message

async def main():
    layers = command_layers()
    assert all(layer.effect and layer.remedy for layer in layers.missing)
    plain = await tried(f"touch made && cat notes.txt ../secret.txt; {talk}")
    granted = await tried(talk, allowed_hosts=(f"localhost:{port}",))
    print(json.dumps([layers.confined, [layer.name for layer in layers.missing], plain, granted]))

anyio.run(main)
"""
# Docker's default profile also refuses pidfd_getfd.
AS_IN_DOCKER = """
from sandbox_worker.confinement import seccomp
seccomp._install(seccomp._on([(438, 438)], seccomp._FAIL | 1), seccomp._ALLOW)
"""


def trial(project, features, before=""):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = [*lacking(*features), sys.executable, "-c", before + TRIAL, str(server.getsockname()[1])]
        return json.loads(subprocess.check_output(command, cwd=project))


@pytest.mark.parametrize(
    ("features", "missing", "before"),
    [
        (["listeners"], ["seccomp listener"], ""),
        (["seccomp"], ["seccomp", "seccomp listener"], ""),
        (["namespaces"], ["namespaces"], AS_IN_DOCKER),
    ],
    ids=["no listeners", "no seccomp", "Docker"],
)
def test_the_other_layers_still_confine(project, features, missing, before):
    if features == ["seccomp"] and landlock.version() < landlock.UNIX_SOCKETS_VERSION:
        pytest.skip("needs a Landlock that covers unix sockets")
    assert trial(project, features, before) == [True, missing, "hello\n", "connected\n"]


def test_a_grant_that_nothing_can_enforce_is_refused_by_name(project):
    confined, _, plain, granted = trial(project, ["listeners", "namespaces"])
    assert (confined, plain) == (True, "hello\n")
    assert "allowed_hosts and allow_loopback need namespaces or a seccomp listener" in granted


@pytest.mark.parametrize("features", [["landlock"], ["seccomp", "namespaces"]], ids=" and ".join)
def test_where_too_little_is_left_commands_do_not_run(project, features):
    confined, missing, plain, _ = trial(project, features)
    assert (confined, missing[0]) == (False, features[0])
    assert 'only at "full"' in plain
    assert not (project / "made").exists()


@pytest.mark.parametrize(
    ("host", "is_open"),
    [
        *((host, True) for host in ("127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1")),
        *((host, False) for host in ("192.0.2.1", "::ffff:192.0.2.1", "7f00:1::", "2001:db8::1")),
    ],
)
def test_the_supervisor_knows_loopback_addresses(host, is_open):
    from sandbox_worker.confinement.command.connections import _is_open_port

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = bytes(8 if ":" in host else 4) + socket.inet_pton(family, host) + bytes(8)
    assert _is_open_port(family, address, {"loopback": True, "ports": []}) == is_open
