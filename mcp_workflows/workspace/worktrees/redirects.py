"""Variables that lead from the main checkout to a worktree, so that tests there run the worktree's code."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.git.checkouts import support_folder
from mcp_workflows.workspace.worktrees.dependencies import provided_to

_FOLDER_VARIABLES = ("PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")
_OUTPUT_FOLDERS = (
    *("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR", "CARGO_LLVM_COV_TARGET_DIR"),
    *("UV_PROJECT_ENVIRONMENT", "PYTHONPYCACHEPREFIX", "MYPY_CACHE_DIR", "TOX_WORK_DIR", "COVERAGE_FILE"),
    *("NX_CACHE_DIRECTORY", "MIX_BUILD_ROOT", "MIX_BUILD_PATH", "DUNE_BUILD_DIR", "ZIG_LOCAL_CACHE_DIR"),
    *("KBUILD_OUTPUT", "MAKEOBJDIR", "SWIFTPM_BUILD_DIR"),
)
_CARGO_FOLDER_KEY = re.compile(r"(?m)^\s*(?:build\.)?(target|build)-dir\s*=")


def redirecting_variables(
    checkouts: Sequence[Path], top: Path, seen_at: Path, inherited: Collection[str]
) -> dict[str, str]:
    """`checkouts` are the user's, the main one first. Commands see the worktree `top` at `seen_at`.

    `inherited` names the variables that commands get besides the usual ones.
    """
    repository = checkouts[0]

    @cache
    def moved(entry: str) -> str:
        if Path(entry).is_absolute():
            for spelling in (Path(entry), real(entry)):
                if within(spelling, [repository]) and not within(spelling, [seen_at]):
                    return str(seen_at / spelling.relative_to(repository))
        return entry

    # With hard links, an edit in one environment would change the user's cache and every other.
    variables = {"UV_LINK_MODE": "copy"}
    for name in os.environ.keys() & inherited:
        # Such as a PROJECT_ROOT that direnv has set.
        if (value := moved(os.environ[name])) != os.environ[name] and os.path.lexists(value):
            variables[name] = value
    variables |= {name: str(build_folder(top) / name) for name in _shared_builds(repository, inherited)}
    # Turborepo would write to the main checkout, and replay the results that it finds there.
    variables["TURBO_CACHE_DIR"] = "node_modules/.cache/turbo"
    for name in _FOLDER_VARIABLES:
        value = os.environ.get(name, "")
        if (changed := os.pathsep.join(map(moved, value.split(os.pathsep)))) != value:
            variables[name] = changed
    if programs := [moved(entry) for entry in os.get_exec_path() if moved(entry) != entry]:
        variables["PATH"] = os.pathsep.join(programs)
    others = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    hook = _python_hook(checkouts, top, seen_at)
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, (str(hook), others)))
    # Python takes an edit within the same second, to the same size, for no edit and runs stale bytecode.
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    if any((repository / name / "pyvenv.cfg").exists() for name in provided_to(top).layers):
        # `uv run` would build the project again, which needs the network.
        variables["UV_NO_SYNC"] = "1"
    return variables


def build_folder(top: Path) -> Path:
    """The folder that takes what tools would build in one folder for all checkouts, as the user has told them
    to.
    """
    return support_folder(top) / "builds"


def _shared_builds(repository: Path, inherited: Collection[str]) -> set[str]:
    """Tools that go by times would take what another checkout built there for this one's."""
    named = {name: os.environ.get(name, "") for name in _OUTPUT_FOLDERS if name in inherited}
    cargo_home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    shared = {name for name, value in named.items() if Path(value).is_absolute()}
    if "HOME" in inherited:
        for config in (cargo_home / "config.toml", *(at / ".cargo/config.toml" for at in repository.parents)):
            with contextlib.suppress(OSError):
                keys = _CARGO_FOLDER_KEY.findall(config.read_text("utf-8", "replace"))
                shared |= {f"CARGO_BUILD_{key.upper()}_DIR" for key in keys}
    # An environment in the project is borrowed with the other dependencies.
    return shared - {
        name for name in _FOLDER_VARIABLES if real(named.get(name, "/")).is_relative_to(repository)
    }


def _python_hook(checkouts: Sequence[Path], top: Path, seen_at: Path) -> Path:
    """A folder for PYTHONPATH that holds worktree_site.py."""
    folder = support_folder(top) / ("python" if seen_at == top else "python-mounted")
    if not (folder / "places").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "sitecustomize.py").write_bytes(Path(__file__).with_name("worktree_site.py").read_bytes())
        facts = map(str, ((top / ".git").lstat().st_mtime, seen_at, *checkouts))
        draft = folder / "places.new"
        draft.write_bytes(b"\0".join(map(os.fsencode, facts)))
        draft.replace(folder / "places")
    return folder
