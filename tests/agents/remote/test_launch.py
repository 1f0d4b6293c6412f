"""What needs no Temporal server."""

import socket
import subprocess
import sys

import pytest

from mcp_workflows.config.home import Home
from mcp_workflows.domain.errors import Refusal
from tests.support.repository import make_repository, write_files

pytestmark = pytest.mark.anyio

WITHOUT_THE_EXTRA = "import sys; sys.modules['temporalio'] = None; from mcp_workflows.cli import main; main()"


@pytest.fixture
def section():
    """Names a port of ours on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f'[temporal]\naddress = "127.0.0.1:{closed.getsockname()[1]}"\ngit_remote = "origin"\n'


def without_the_extra(project, *arguments):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, *arguments]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


def test_only_a_worker_or_a_remote_run_needs_the_extra(project, section):
    write_files(project, {"one.js": "return await agent('Hello')"})
    write_files(Home.locate().config_dir, {"config.toml": section})
    assert without_the_extra(project, "run", "one.js", "--model", "mock").returncode == 0
    for arguments in (["worker"], ["run", "one.js", "--model", "openai:any"]):
        refused = without_the_extra(project, *arguments)
        assert refused.returncode == 2
        assert "uv tool install --reinstall '.[acp,temporal]'" in refused.stderr


async def test_a_dry_run_stays_here(workflows, section):
    workflows.configure(f'model = "openai:any"\n{section}')
    run = await workflows.run("return await agent('Hello')", dry_run=True)
    assert run.status == "completed"


async def test_sampling_is_refused_by_name(workflows, section):
    workflows.configure(f'model = "mock"\n[tiers]\nfast = "sampling"\n{section}')
    run = await workflows.run("return await agent('Hello', {tier: 'fast'})")
    assert "sampling cannot run on a worker" in run.error


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("", "Temporal at 127.0.0.1"),
        ('api_key_env = "UNSET"', "api_key_env names"),
        ('tls_cert_file = "~/cert.pem"', "go together"),
        ('tls_ca_file = "~/ca.pem"', "ca.pem, named under"),
    ],
)
async def test_a_server_that_cannot_be_used_is_refused_at_launch(workflows, section, more, said):
    make_repository(workflows.project, {})
    workflows.configure(f'model = "openai:any"\n{section}{more}')
    with pytest.raises(Refusal, match=said):
        await workflows.start("return 1")
