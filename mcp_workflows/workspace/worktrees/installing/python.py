"""Brings the user's Python environment to what a commit asks for. Tools that the user added to it stay."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from mcp_workflows.workspace.git.checkouts import support_folder
from mcp_workflows.workspace.worktrees.installing.install import Folders, Install, Installer
from mcp_workflows.workspace.worktrees.installing.python_environment import Installed
from mcp_workflows.workspace.worktrees.installing.python_manifests import (
    LOCKS,
    MAIN,
    REQUIREMENT_FILES,
    Needs,
    name_of,
    needs_of,
)

PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"
_PACKAGES = "Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"
_SHOW_PATH = "import sys; print(sys.executable, *sys.path[1:], sep='\\n')"
_GONE = (
    'raise ModuleNotFoundError("No module named {0!r}: the project no longer depends on it", name={0!r})\n'
)


def python_installs(repository: Path, top: Path, lent: frozenset[str], here: str) -> Iterator[Install]:
    """`lent` are the main checkout's dependency folders, and `here` is the folder where commands run."""
    environments = [
        PurePosixPath(name) for name in sorted(lent) if (repository / name / "pyvenv.cfg").exists()
    ]
    projects: list[tuple[PurePosixPath, PurePosixPath | None]] = [(at.parent, at) for at in environments]
    for folder in dict.fromkeys(map(PurePosixPath, ("", here))):
        if all(folder != project for project, _ in projects):
            projects.append((folder, next((at for at in environments if at.parent in folder.parents), None)))
    for project, environment in projects:
        change = _change_in(Folders(repository, top, project.as_posix()), environment)
        if change.before != change.after or change.stale(change.installed):
            yield Install((project, environment, change.after), change.install, change.before == change.after)


def installed_in(environment: Path) -> Installed:
    return Installed(environment.glob(_PACKAGES))


def uv_sync_for(repository: Path, environment: PurePosixPath) -> list[str]:
    """The command that installs from uv's lock file what the user has. Empty if there is no such file."""
    folders = Folders(repository, repository, environment.parent.as_posix())
    return _change_in(folders, environment).uv_sync() if (folders.own / "uv.lock").is_file() else []


def packages_folder(top: Path) -> Path:
    """Takes the packages where the environment lies outside the project, and so cannot be changed."""
    return support_folder(top) / "packages"


@dataclass(frozen=True)
class _Change:
    folders: Folders
    # The environment's path from the top of the checkout.
    environment: PurePosixPath | None
    # What that environment holds.
    installed: Installed
    members: list[str]
    before: Needs
    after: Needs

    def stale(self, installed: Installed) -> set[str]:
        """The packages that are installed at another version than the lock file's."""
        # A part such as "+cpu" names the user's choice among the builds of one version.
        locked = {
            name: {each.partition("+")[0] for each in found} for name, found in self.after.locked.items()
        }
        versions = {name: version.partition("+")[0] for name, version in installed.versions.items()}
        return {name for name in versions.keys() & locked.keys() if versions[name] not in locked[name]}

    def uv_sync(self) -> list[str]:
        groups = [group.partition(":") for group in self._groups_in(self.installed) if ":" in group]
        chosen = [f"--{kind}={name}" for kind, _, name in groups] + ["--all-packages"] * bool(self.members)
        return ["uv", "sync", "--locked", "--inexact", "--no-default-groups", *chosen]

    async def install(self, installer: Installer) -> None:
        if self.environment:
            await self._install_inside(installer, self.installed)
        elif not (found := await installer.attempt(self.folders, ["python3", "-c", _SHOW_PATH])).code:
            python, *path = found.stdout.splitlines()
            await self._install_beside(installer, python, Installed(map(Path, path)))

    async def _install_inside(self, installer: Installer, installed: Installed) -> None:
        assert self.environment
        folders, seen = self.folders, installer.scope.seen_at(self.folders.top / self.environment)
        has_lock = (folders.own / "uv.lock").is_file()
        python = (seen / PYTHON).as_posix()
        pip, target = _pip(python, installed, prefers_uv=has_lock)
        if gone := self._gone(installed):
            confirmed = [] if target else ["--yes"]
            await installer.run(folders, [*pip, "uninstall", *target, *confirmed, *sorted(gone)])
        # Building the project itself may need the network.
        is_remade = self.before.products != self.after.products
        if has_lock:
            command = [*self.uv_sync(), *["--no-install-workspace"] * (not is_remade)]
            env = {"UV_PROJECT_ENVIRONMENT": str(seen)}
            await installer.run(
                folders, command, offline=["--offline"], outdated_lock=self._outdated(), env=env
            )
            return
        wanted = self._wanted(installed)
        if is_remade:
            own = ["."] * (folders.users in installed.sources())
            wanted += [f"--editable=./{member}" for member in (*own, *self.members)]
        if wanted:
            offline = ["--offline"] if target else []
            await installer.run(folders, [*pip, "install", *target, *wanted], offline=offline)

    async def _install_beside(self, installer: Installer, python: str, installed: Installed) -> None:
        """Python then finds the new packages before those of the environment."""
        folders, packages = self.folders, packages_folder(self.folders.top)
        packages.mkdir(exist_ok=True)
        for module in (module for name in self._gone(installed) for module in installed.modules_of(name)):
            with contextlib.suppress(FileExistsError), (packages / f"{module}.py").open("xb") as stub:
                stub.write(_GONE.format(module).encode())
        if wanted := self._wanted(installed):
            pip, target = _pip(python, installed, prefers_uv=(folders.own / "uv.lock").is_file())
            command = [*pip, "install", *target, *wanted]
            trial = [*command, "--dry-run", "--no-index", "--break-system-packages"]
            if (await installer.attempt(folders, trial)).code or not installed.has_all(wanted):
                written = (*installer.scope.command_write_paths, packages)
                writer = replace(installer, scope=replace(installer.scope, command_write_paths=written))
                await writer.run(
                    folders, [*command, f"--target={packages}"], offline=["--offline"] if target else []
                )
        installer.search_first |= {"PYTHONPATH": packages, "PATH": packages / "bin"}

    def _groups_in(self, installed: Installed) -> list[str]:
        """The groups that the user has installed, and those that the commit adds for its tests."""
        old, new = self.before.groups, self.after.groups
        return [
            group
            for group in sorted(new)
            if group == MAIN
            or installed.has_all(new[group])
            or (installed.has_all(old[group]) if group in old else _is_for_tests(group))
        ]

    def _wanted(self, installed: Installed) -> list[str]:
        wanted = set()
        for group in self.after.groups:
            added = self.after.groups[group] - self.before.groups.get(group, set())
            if "constraints" in group:
                wanted |= {entry for entry in added if name_of(entry) in installed.versions}
            elif group in self._groups_in(installed):
                wanted |= {entry for entry in added if not installed.is_local(name_of(entry))}
        moved = self.stale(installed)
        if not self.environment:
            # The environment serves other projects too, so it never followed this lock file.
            moved = {name for name in moved if self.before.locked.get(name) != self.after.locked[name]}
        pinned = (moved | set(map(name_of, wanted))) & self.after.locked.keys()
        versions = {name: self.after.locked[name] for name in pinned}
        # Of several versions, each is for another system.
        return sorted(
            wanted | {f"{name}=={min(found)}" for name, found in versions.items() if len(found) == 1}
        )

    def _gone(self, installed: Installed) -> set[str]:
        before = {entry for group in self.before.groups.values() for entry in group}
        after = {entry for group in self._groups_in(installed) for entry in self.after.groups[group]}
        listed = {name_of(entry) for group in self.after.groups.values() for entry in group}
        main = [set(map(name_of, needs.groups.get(MAIN, ()))) for needs in (self.before, self.after)]
        dropped = {
            entry for entry in before if name_of(entry) not in listed or name_of(entry) in main[0] - main[1]
        }
        unlocked = self.before.locked.keys() - self.after.locked.keys() if self.after.locked else set()
        return installed.orphaned(dropped | unlocked, after)

    def _outdated(self) -> str:
        old, new = self.folders.texts(LOCKS[0])
        is_changed = (self.before.groups, self.before.settings) != (self.after.groups, self.after.settings)
        return LOCKS[0] if is_changed and old == new else ""


def _change_in(folders: Folders, environment: PurePosixPath | None) -> _Change:
    installed = installed_in(folders.repository / environment) if environment else Installed(())
    sides = (folders.users, folders.own)
    found = ((side, file) for side in sides for pattern in REQUIREMENT_FILES for file in side.glob(pattern))
    files = sorted({file.relative_to(side).as_posix() for side, file in found})
    sources = (folder for folder in installed.sources() if folders.users in folder.parents)
    members = sorted(folder.relative_to(folders.users).as_posix() for folder in sources)
    before = needs_of(lambda file: folders.texts(file)[0], files, members)
    after = needs_of(lambda file: folders.texts(file)[1], files, members)
    return _Change(folders, environment, installed, members, before, after)


def _pip(python: str, installed: Installed, *, prefers_uv: bool) -> tuple[list[str], list[str]]:
    """The program that installs into the environment, and what it must be told after its subcommand."""
    if prefers_uv or "pip" not in installed.versions:
        return ["uv", "pip"], [f"--python={python}"]
    return [python, "-m", "pip", "--retries=1"], []


def _is_for_tests(group: str) -> bool:
    return group == "requirements.txt" or "test" in group or "dev" in group
