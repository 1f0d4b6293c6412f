"""The folders that a run may use."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access, Grants, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.access.project_folders import holds_home
from mcp_workflows.workspace.access.secrets import Secrets
from mcp_workflows.workspace.commands.caches import caches_of


def located(base: Path, path: str, what: str) -> Path:
    try:
        return (base / Path(path).expanduser()).resolve()
    except (OSError, ValueError, RuntimeError) as error:
        raise _unusable(what, path, error) from None


def check_folder(folder: Path, what: str) -> None:
    try:
        if not folder.is_dir():
            raise Refusal(f"{what} {folder} is not a folder. Give one that exists.")
    except OSError as error:
        raise _unusable(what, str(folder), error) from None


def _unusable(what: str, path: str, error: Exception) -> Refusal:
    why = error.strerror if isinstance(error, OSError) else error
    return Refusal(f"{what} {one_line(path, 200)!r} is not a usable path: {why}.")


@dataclass(frozen=True)
class AllowedFolders:
    """Where one run may work. Every folder that a script names is checked here before it becomes a scope."""

    project: Path
    home: Home
    config: Config
    grants: Grants = field(default_factory=Grants)
    # Made on first use.
    scratch: Path | None = None

    @property
    def roots(self) -> tuple[Path, ...]:
        return tuple(root for root in (self.project, *self.config.workspaces) if not holds_home(root))

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets.of_run(self.roots, self.grants.pass_env, self.config)

    def root_holding(self, path: Path) -> Path | None:
        return next((root for root in self.roots if path.is_relative_to(root)), None)

    def root_of(self, directory: Path) -> Path:
        """The workspace of a folder that `directory` has passed."""
        return self.root_holding(directory) or directory

    def directory(self, base: Path, path: str, what: str) -> Path:
        """Where `path` leads from `base`, if work may be done there now."""
        folder = self.allowed(base, path, what)
        check_folder(folder, what)
        return folder

    def allowed(self, base: Path, path: str, what: str) -> Path:
        """As `directory`, but it need not exist."""
        folder = located(base, path, what)
        if holds_home(folder):
            raise Refusal(
                f"{folder} is, or holds, your home folder, which is never a workspace. Start mcp-workflows "
                f"in a project, or add it to workspaces in {self.home.config_file} and pass it as cwd."
            )
        if any(folder.is_relative_to(private) for private in self.home.private):
            raise Refusal(f"{what} {folder} belongs to mcp-workflows itself. Choose a folder of the project.")
        if not self.root_holding(folder):
            raise Refusal(self._outside(what, folder, "workspaces"))
        return folder

    def script_path(self, base: Path, path: str, saved_folders: tuple[Path, ...]) -> Path:
        script = located(base, path, "The script path")
        # A link in the project must not make a saved folder of some other folder.
        saved = [folder.resolve() for folder in saved_folders if not self.root_holding(folder)]
        if not any(script.is_relative_to(root) for root in (*self.roots, *saved, self.home.runs)):
            raise Refusal(self._outside("The script", script, "workspaces or extra_dirs"))
        if script == self.home.config_file.resolve():
            raise Refusal(f"{script} is the config, not a script.")
        return script

    def scope(self, directory: Path, access: Access, *, web: bool) -> Scope:
        """Work may change only the workspace that it is in. It can read the others."""
        root = self.root_of(directory)
        return Scope(
            directory,
            (root,),
            access,
            web,
            read_paths=(*self.config.read_paths, *(other for other in self.roots if other != root)),
            private=self.home.private,
            command_timeout=self.config.command_timeout_seconds,
            ceilings=self.config.ceilings,
            grants=self.grants,
            secrets=self.secrets,
            scratch=self.scratch,
            caches=caches_of(self.home, root),
        )

    def _outside(self, what: str, path: Path, keys: str) -> str:
        return (
            f"{what} {path} is outside the workspace {self.project}. "
            f"To allow it, add its folder to {keys} in {self.home.config_file}."
        )
