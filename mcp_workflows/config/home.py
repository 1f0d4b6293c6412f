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

    @classmethod
    def locate(cls) -> "Home":
        if override := os.environ.get("MCP_WORKFLOWS_HOME"):
            folder = Path(override).expanduser().resolve()
            return cls(folder, folder)
        return cls(
            platformdirs.user_config_path(APP_NAME, appauthor=False).resolve(),
            platformdirs.user_data_path(APP_NAME, appauthor=False).resolve(),
        )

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
        return self.data_dir / "worktrees"

    @property
    def scratch(self) -> Path:
        """Holds a folder for each run, which its resumes share."""
        return self.data_dir / "scratch"

    @property
    def caches(self) -> Path:
        """Holds a folder of build caches for each project."""
        return self.data_dir / "caches"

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
