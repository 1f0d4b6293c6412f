"""Small Python and Node projects under git, with their dependencies installed as real tools do it."""

import json
import os
import shutil
import subprocess
import venv

from tests.support.repository import make_repository, write_files

PYPROJECT = """[project]
name = "shop"
version = "1"

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


def make_environment(folder):
    """A virtual environment with one package and its program. Gives its site-packages."""
    venv.create(folder, symlinks=os.name != "nt")
    packages = next(folder.glob("[lL]ib/**/site-packages"))
    write_files(
        packages, {"runner/__init__.py": "", "runner/main.py": "import unittest\nunittest.main(None)\n"}
    )
    write_files(folder, {".gitignore": "*\n", "bin/runner": f"#!{folder}/bin/python\nimport runner.main\n"})
    (folder / "bin/runner").chmod(0o755)
    return packages


def install(project, packages, *, editable=True):
    """What pip and hatchling leave in an environment."""
    if editable:
        write_files(packages, {"_shop.pth": str(project / "src")})
    else:
        shutil.copytree(project / "src/shop", packages / "shop")
        record = "".join(f"shop/{file.name},,\n" for file in (packages / "shop").iterdir())
        write_files(packages, {"shop-1.dist-info/RECORD": record})
    origin = {"url": project.as_uri(), "dir_info": {"editable": True} if editable else {}}
    write_files(packages, {"shop-1.dist-info/direct_url.json": json.dumps(origin)})


def python_project(folder, files, environment=".venv", *, editable=True):
    """The package `shop` under src/, installed in `environment`."""
    make_repository(folder, {"pyproject.toml": PYPROJECT, "src/shop/__init__.py": "", **files})
    install(folder, make_environment(folder / environment), editable=editable)
    return folder


def node_project(folder, files):
    """An npm workspace, whose packages/shop is linked into node_modules."""
    manifest = {"private": True, "workspaces": ["packages/*"], "scripts": {"test": "node --test"}}
    own = {
        ".gitignore": "node_modules/\n",
        ".npmrc": "package-lock=false\n",
        "package.json": json.dumps(manifest),
        "packages/shop/package.json": json.dumps({"name": "shop", "version": "1.0.0"}),
    }
    make_repository(folder, {**own, **files})
    npm = [
        "npm",
        "install",
        "--offline",
        "--no-audit",
        "--no-update-notifier",
        f"--cache={folder.parent}/npm",
    ]
    subprocess.run(npm, cwd=folder, capture_output=True, check=True)
    write_files(folder, {"node_modules/double/index.js": "module.exports = number => 2 * number\n"})
    return folder
