"""The manual's page on many machines, followed as it is written, with this cluster's addresses."""

import re

import pytest

from tests.saved_workflows.scripted import crew
from tests.support.demo_project import FAILING, fix_causes
from tests.support.manual import bash, blocks_of, missing_lines
from tests.support.repository import make_repository
from tests.temporal.cluster import Process

pytestmark = [pytest.mark.temporal, pytest.mark.timeout(600)]


def test_the_recipe_for_many_machines(cluster, server, project, tmp_path):
    serve, config, work, launch, shown = (block.text for block in blocks_of("docs/many-machines.md"))
    assert set(serve.split()[1:]) <= set(cluster.server.process.args)
    config = config.replace("localhost:7233", cluster.address)
    config = re.sub(r'git@[^"]+', str(cluster.remote), config)
    homes = {machine: tmp_path / f"{machine}-home" for machine in ("owner", "worker")}
    for home in homes.values():
        home.mkdir()
        (home / "config.toml").write_text(config)
    make_repository(project, FAILING)
    server.respond = crew(fix_causes)
    variables = server.environment() | {"MCP_WORKFLOWS_HOME": str(homes["worker"])}
    worker = Process(work.split(), tmp_path / "worker", variables)
    try:
        worker.wait_for("serves")
        done = bash(launch, project, {"MCP_WORKFLOWS_HOME": str(homes["owner"])})
    finally:
        worker.kill()
    assert done.returncode == 0, done.stdout + done.stderr
    assert missing_lines(shown, done.stdout) == []
