"""Variables that lead from the main checkout to a worktree, so that tests there run the worktree's code."""

import os
from collections.abc import Sequence
from pathlib import Path

from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.git.checkouts import support_folder
from mcp_workflows.workspace.worktrees.dependencies import provided_to

_PLACES = ("PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")


def redirecting_variables(checkouts: Sequence[Path], top: Path, seen_at: Path) -> dict[str, str]:
    """`checkouts` are the user's, the main one first. Commands see the worktree `top` at `seen_at`."""
    repository = checkouts[0]

    def moved(entry: str) -> str:
        if Path(entry).is_absolute():
            for place in (Path(entry), real(entry)):
                if place.is_relative_to(repository) and not place.is_relative_to(seen_at):
                    return str(seen_at / place.relative_to(repository))
        return entry

    variables = {}
    for name in _PLACES:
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


def _python_hook(checkouts: Sequence[Path], top: Path, seen_at: Path) -> Path:
    """A folder for PYTHONPATH that holds worktree_site.py."""
    folder = support_folder(top) / ("python" if seen_at == top else "python-mounted")
    if not (folder / "places").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "sitecustomize.py").write_bytes(Path(__file__).with_name("worktree_site.py").read_bytes())
        places = map(str, ((top / ".git").lstat().st_mtime, seen_at, *checkouts))
        draft = folder / "places.new"
        draft.write_bytes(b"\0".join(map(os.fsencode, places)))
        draft.replace(folder / "places")
    return folder
