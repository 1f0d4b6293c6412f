import json
import os
import sys
from dataclasses import dataclass

import pytest

from mcp_workflows.cli import main


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(project, monkeypatch, capsys):
    """Runs a command line in the project, in this process."""
    monkeypatch.chdir(project)

    def invoke(*arguments):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exited:
            patch.setattr(sys, "argv", ["mcp-workflows", *map(str, arguments)])
            patch.setattr(os, "_exit", sys.exit)
            main()
        return Done(exited.value.code or 0, *capsys.readouterr())

    return invoke


@pytest.fixture
def run(cli, project):
    """Runs a script on the mock model."""

    def run_script(source, *flags, file="script.js"):
        (project / file).write_text(source)
        return cli("run", file, "--model", "mock", *flags)

    return run_script
