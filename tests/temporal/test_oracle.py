"""The oracle on two workers. In each seed, one is killed in a writer and one in a gate.

ORACLE_SEEDS="FIRST LAST" plays others.
"""

import json
import os
import sys
import threading
from pathlib import Path

import pytest

from mcp_workflows.reports.views import view_text
from tests.oracle.conftest import forks  # noqa: F401
from tests.oracle.site import NPM, Site
from tests.oracle.test_oracle import play
from tests.support.repository import make_repository, write_files
from tests.temporal.cluster import MODEL, PATH

pytestmark = [pytest.mark.temporal, pytest.mark.needs("linux", "confinement")]

FIRST, LAST = map(int, os.environ.get("ORACLE_SEEDS", "1 2").split())
DEATHS = ("die in a writer", "die in a gate")


@pytest.fixture(scope="module")
def orders(cluster, tmp_path_factory):
    """The folder that tells the workers what to do. One that dies is started again."""
    folder, over = tmp_path_factory.mktemp("orders"), threading.Event()
    write_files(folder, {"npm": NPM})
    (folder / "npm").chmod(0o755)
    command = (sys.executable, "-m", "tests.temporal.scripted_worker")
    variables = {
        "ORDERS": str(folder),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "PATH": f"{folder}:{PATH}",
    }

    # An agent that stands for the user commits in the user's own checkout.
    variables |= {
        f"GIT_{who}_{what}": "Test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }

    def start():
        # With one home they share a run's scratch folder, by which a flaky test fails only once.
        return cluster.worker("mortal", "oracle", 4, command=command, **variables)

    def revive():
        while not over.wait(0.1):
            workers[:] = [each if each.process.poll() is None else start() for each in workers]

    workers = [start().wait_for("serves"), start().wait_for("serves")]
    (reviving := threading.Thread(target=revive)).start()
    yield folder
    over.set()
    reviving.join()
    for worker in workers:
        worker.kill()


@pytest.fixture
def pair(workflows, cluster, orders):
    make_repository(workflows.project, {".keep": ""})
    workflows.configure(cluster.config("oracle", silence=5))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_seed(seed, cluster, orders, forks, tmp_path_factory):  # noqa: F811
    class RemoteSite(Site):
        def __init__(self):
            super().__init__(tmp_path_factory.mktemp("site"), forks)
            self._place.environment["MCP_WORKFLOWS_MODEL"] = MODEL
            self._place.configure(cluster.config("oracle", silence=5))

        def command(self, *arguments, stop=None):
            (orders / "agents").write_text(json.dumps([self.resolver, self.approve]))
            return super().command(*arguments, stop=stop)

    write_files(orders, dict.fromkeys(DEATHS, ""))
    play(seed, RemoteSite)
    if "ORACLE_SEEDS" not in os.environ:
        assert not any((orders / death).exists() for death in DEATHS), "The seed needs a writer and a gate."


@pytest.mark.anyio
async def test_calls_in_a_worktree_go_to_the_worker_that_holds_it(workflows, pair):
    run = await workflows.run(
        """await worktree('w')
           const folders = []
           for (let n = 0; n < 6; n++) folders.push((await shell(`pwd # ${n}`, {worktree: 'w'})).stdout)
           return folders""",
        access="write",
    )
    assert len(set(run.result)) == 1


@pytest.mark.anyio
async def test_idle_workers_judge_several_parts_of_a_failing_batch_at_once(workflows, pair):
    run = await workflows.run(
        """for (const name of 'abcd') await worktree(name), await shell(`touch ${name}`, {worktree: name})
           return await merge([...'abcd'], {into: 'out', gate: 'echo has $(ls). && ! test -e d'})""",
        access="write",
    )
    assert run.result["merged"] == ["a", "b", "c"]
    # One after another, the pass of a and b would have spared this one.
    assert "has a." in view_text(run.run, "agent", 9)
