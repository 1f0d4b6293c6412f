"""`mcp-workflows demo`: `fix-all` on a copy of a small failing project, with a scripted model."""

import asyncio
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from mcp_workflows.cli.demo.model import ScriptedModel
from mcp_workflows.cli.run import run_here
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices, Launch
from mcp_workflows.scripts.reading import BUILT_IN
from mcp_workflows.workspace.git.refs import OUR_IDENTITY
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.programs import find_program

_OPENING = """\
This is a demo, and its model is SCRIPTED: the edits are written in advance, and the reviewer approves
everything. No key is used and nothing is paid. The worktrees, the test runs and the merges are real.

A copy of a small project whose tests fail is in {project}
"""
_CLOSING = """
Only the model was scripted. To see the run and its commits, and to run the tests yourself:

    cd {project}
    MCP_WORKFLOWS_HOME=../home mcp-workflows status latest
    git log --stat main..green
    git switch green && {check}

In a project of your own, with a real model:

    mcp-workflows run fix-all --access write --args '{{"check": "pytest -q", "into": "green"}}'"""


def demo() -> None:
    """Take a small failing project to a passing branch. It needs no key, as the model is scripted."""
    asyncio.run(_demo(Path(tempfile.mkdtemp(prefix="mcp-workflows-demo.")).resolve()))


async def _demo(folder: Path) -> None:
    # The user's own config might send a call to a paid model.
    os.environ["MCP_WORKFLOWS_HOME"] = str(folder / "home")
    project = await _copy_of_example(folder / "example")
    check = f"{'python3' if find_program('python3') else shlex.quote(sys.executable)} -B -m unittest"
    print(_OPENING.format(project=project), flush=True)
    launch = Launch(
        project,
        script_path=str(BUILT_IN / "fix-all.js"),
        args=json.dumps({"check": check, "into": "green"}),
        choices=Choices("sampling", Access.WRITE),
        from_user=True,
    )
    closing = _CLOSING.format(project=shlex.quote(str(project)), check=check)
    await run_here(launch, sampling=ScriptedModel(), after_success=closing)


async def _copy_of_example(project: Path) -> Path:
    project.mkdir()
    for file in Path(__file__).with_name("failing-example").glob("*.py"):
        shutil.copyfile(file, project / file.name)
    try:
        await git(project, "init", "--initial-branch=main")
        await git(project, "add", "--force", "--all")
        await git(project, *OUR_IDENTITY, "commit", "--no-verify", "--no-gpg-sign", "--message=Start")
    except GitError as error:
        raise Refusal(f"The demo needs git, which failed: {error}") from None
    return project
