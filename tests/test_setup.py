"""What is imported is declared and pinned, and bin/setup finds a Python to install it with."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.repository import write_files

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
DECLARED = {canonicalize_name(each.name): each for each in map(Requirement, PROJECT["dependencies"] + EXTRAS)}
LINES = [line for line in (ROOT / "constraints.txt").read_text("utf-8").splitlines() if line[0] != "#"]
PINNED = dict(line.split("==") for line in LINES)
OWN = {"mcp_workflows", "sandbox_worker"}


def imported_packages():
    for file in (file for package in OWN for file in (ROOT / package).rglob("*.py")):
        # The demo's example projects are data, and import their own files.
        if file.parent.name.endswith("-example"):
            continue
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_package_that_is_imported_is_declared():
    sources = packages_distributions()
    others = set(imported_packages()) - OWN - sys.stdlib_module_names
    assert [
        name for name in others if DECLARED.keys().isdisjoint(map(canonicalize_name, sources[name]))
    ] == []


def test_the_constraints_are_only_names_and_versions():
    assert [line for line in LINES if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []


def test_every_dependency_is_pinned_at_a_version_that_it_allows():
    assert [name for name, each in DECLARED.items() if PINNED.get(name, "0") not in each.specifier] == []


def test_a_package_before_its_first_major_version_is_capped_at_its_minor_one():
    minors = {name: int(PINNED[name].split(".")[1]) for name in DECLARED if PINNED[name].startswith("0.")}
    assert [name for name, minor in minors.items() if f"0.{minor + 1}.0" in DECLARED[name].specifier] == []


OLD_PYTHON = "#!/bin/sh\nexit 1\n"
# Stands for the installers, which would need a network. A .venv that is made with it lacks only pip.
NEW_PYTHON = f"""#!/bin/sh
case "$2" in
  *sys.executable*) echo "$0" ;;
  venv) {sys.executable} "$@" --without-pip && rm .venv/bin/python && cp "$0" .venv/bin/python ;;
  pip) printf '#!/bin/sh\\necho "$@" >>installs' >.venv/bin/uv && chmod +x .venv/bin/uv ;;
  *) exec {sys.executable} "$@" ;;
esac
"""


@pytest.fixture
def set_up(tmp_path):
    """Runs a copy of bin/setup, with those programs in it and in `path/`, and no other Python."""
    for name in ("bin/setup", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "path").mkdir()
    for name in ("bash", "chmod", "cmp", "cp", "dirname", "rm"):
        (tmp_path / "path" / name).symlink_to(shutil.which(name))

    def run(programs):
        write_files(tmp_path, programs)
        for name in programs:
            (tmp_path / name).chmod(0o755)
        environment = {"PATH": str(tmp_path / "path")}
        return subprocess.run([tmp_path / "bin/setup"], env=environment, capture_output=True, text=True)

    return run


@pytest.mark.needs("posix")
def test_without_a_new_enough_python_it_says_how_to_get_one(set_up, tmp_path):
    done = set_up({"path/python3": OLD_PYTHON})
    assert done.returncode == 1
    assert "brew install python" in done.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.needs("posix")
def test_a_venv_of_an_old_python_is_made_anew_with_another(set_up, tmp_path):
    old = {"path/python3": OLD_PYTHON, ".venv/bin/python": OLD_PYTHON, ".venv/bin/uv": OLD_PYTHON}
    done = set_up({**old, "path/python3.12": NEW_PYTHON})
    assert done.returncode == 0, done.stderr
    assert done.stdout == ""
    assert (tmp_path / ".venv/bin/python").read_text() == NEW_PYTHON
    assert "--constraints constraints.txt" in (tmp_path / "installs").read_text()


@pytest.mark.needs("posix")
def test_it_installs_again_only_after_a_change(set_up, tmp_path):
    set_up({"path/python3": NEW_PYTHON})
    set_up({})
    assert len((tmp_path / "installs").read_text().splitlines()) == 1
    set_up({"constraints.txt": "anyio==4.17.0"})
    assert len((tmp_path / "installs").read_text().splitlines()) == 2
