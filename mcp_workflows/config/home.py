"""The user's folders: platformdirs', or all under MCP_WORKFLOWS_HOME."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

APP_NAME = "mcp-workflows"


@dataclass(frozen=True)
class Home:
    config_dir: Path
    data_dir: Path
    # Where commands work, if not in `data_dir`. Makefiles and many scripts fail in a path with a space.
    work_dir: Path | None = None

    @classmethod
    def locate(cls) -> "Home":
        if override := os.environ.get("MCP_WORKFLOWS_HOME"):
            folder = Path(override).expanduser().resolve()
            return cls(folder, folder)
        data = platformdirs.user_data_path(APP_NAME, appauthor=False).resolve()
        work = (Path.home() / ".local/share" / APP_NAME).resolve() if " " in str(data) else None
        config = platformdirs.user_config_path(APP_NAME, appauthor=False).resolve()
        return cls(config, data, None if " " in str(work) else work)

    def every(self, folder: Path) -> tuple[Path, ...]:
        """`worktrees`, `scratch` or `caches`, and the one in `data_dir`, which stored runs may use."""
        return tuple(dict.fromkeys((folder, self.data_dir / folder.name)))

    def scratch_of(self, name: str) -> Path:
        folders = [parent / name for parent in self.every(self.scratch)]
        return next(filter(Path.exists, folders), folders[0])

    @property
    def config_file(self) -> Path:
        return self.config_dir / "config.toml"

    @property
    def workflows(self) -> Path:
        return self.config_dir / "workflows"

    @property
    def runs(self) -> Path:
        return self.data_dir / "runs"

    @property
    def worktrees(self) -> Path:
        return (self.work_dir or self.data_dir) / "worktrees"

    @property
    def scratch(self) -> Path:
        """Holds a folder for each run, which its resumes share."""
        return (self.work_dir or self.data_dir) / "scratch"

    @property
    def caches(self) -> Path:
        """Holds a folder of build caches for each project."""
        return (self.work_dir or self.data_dir) / "caches"

    @property
    def private(self) -> tuple[Path, ...]:
        """What agents may neither read nor write."""
        return (self.config_file, self.workflows, self.runs)

    def close_to_others(self) -> None:
        """Worktrees and scratch folders hold copies of files that only the user could read."""
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        ours = (self.runs, self.worktrees, self.scratch, self.caches)
        # MCP_WORKFLOWS_HOME may name a folder that serves others too.
        is_shared = not {*self.data_dir.iterdir()} <= {*ours, *self.private}
        for folder in ours if is_shared else (self.data_dir,):
            folder.mkdir(mode=0o700, exist_ok=True)
            if folder.stat().st_mode & 0o077:
                folder.chmod(0o700)
