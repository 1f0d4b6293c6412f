import subprocess
import sys
from pathlib import Path

import pytest

from tests.capabilities import SYSTEM_PATH
from tests.oracle.site import Site


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    environment = {"PATH": SYSTEM_PATH, "HOME": str(tmp_path_factory.mktemp("forks")), "LANG": "C.UTF-8"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "tests.oracle.forks"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment, **pipes) as process:
        yield process
        process.kill()


@pytest.fixture
def new_site(forks, tmp_path_factory):
    return lambda: Site(tmp_path_factory.mktemp("site"), forks)


@pytest.fixture
def site(new_site):
    return new_site()
