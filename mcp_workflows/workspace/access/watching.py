"""Compares the protected files before and after a command, and moves aside those that it created."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.workspace.access import protected
from mcp_workflows.workspace.access.paths import is_private, make_scratch, real, within

# Too large to read twice for each command.
_BULK_FOLDERS = {"node_modules", "__pycache__"}
_MAX_HASHED_BYTES = 1 << 20
_MAX_NAMED_FILES = 10
# All that `git init` and setting an identity leave in a new repository's config.
_PLAIN = (
    rb"\[core\]|\[user\]|(?:name|email) = [^\n\\]*|(?:repositoryformatversion|filemode|bare"
    rb"|logallrefupdates|ignorecase|precomposeunicode|symlinks) = \w+"
)
# The further lines of config that come from `git clone`, and from tests that make repositories of their own.
_CLONED = (
    rb'|\[(?:remote|branch) "[^\n"\\]*"\]|\[(?:commit|tag|init|extensions)\]|url = (?!\w+::)[^\n\\]*'
    rb"|(?:fetch|remote|merge|tagOpt|promisor|partialclonefilter|gpg[sS]ign|autocrlf|defaultBranch"
    rb"|sparseCheckout|objectformat) = [^\n\\]*"
)
_NEW_CONFIG, _CLONED_CONFIG = (
    re.compile(rb"(?:\s*(?:%s)\n)*" % lines) for lines in (_PLAIN, _PLAIN + _CLONED)
)

_State = tuple[object, ...]


class Watch:
    """Create it before a command starts. Creating it blocks, and so does `complaint`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        found = protected.survey(scope)
        self._before, self._removable = _states(found)
        self._instructions = {file: _state(file) for file in found.instruction_files}

    def complaint(self) -> str | None:
        """What the command did to protected files, if anything. The new ones are gone by then."""
        moved: list[Path] = []
        aside, left = None, self._changed()
        # Settings go first, as a script is protected only while they name it.
        while created := [path for path in left if self._may_move(path) and path not in moved]:
            for path in [each for each in created if each.name in protected.NAMING_SCRIPTS] or created:
                moved.append(path)
                with suppress(OSError):
                    aside = aside or self._new_folder()
                    self._move(path, aside)
            left = self._changed()
        if not (moved or left):
            return None
        said = []
        if left:
            said.append(f"Protected files changed while a command ran: {_named(left)}. That was not undone.")
        if gone := [path for path in moved if path not in left]:
            said.append(
                f"Protected files appeared while a command ran: {_named(gone)}. They are now in {aside}."
            )
        advice = 'They can make git or an assistant run code. Only access "full" may change them.'
        return " ".join([*said, advice])

    def _changed(self) -> list[Path]:
        before, (after, _) = self._before, _states(protected.survey(self._scope))
        changed = (path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
        return sorted(path for path in changed if not self._is_harmless(path, after.get(path)))

    def _is_harmless(self, path: Path, now: _State | None) -> bool:
        if now is None:
            # The command was free to remove the file, or git no longer ignores it, so that a diff shows it.
            return path in self._removable or _state(path) == self._instructions.get(path)
        if protected.is_instruction_file(path) and (path not in self._before or path in self._removable):
            # A build may copy the project's instructions.
            originals = self._instructions.keys() - self._before.keys() - {path}
            return now == self._instructions.get(path) or now in map(_state, originals)
        return path not in self._before and _is_config_like(path, _NEW_CONFIG)

    def _may_move(self, path: Path) -> bool:
        """We are not confined, so no link may lead us to a file that the command could not move itself."""
        scope, location = self._scope, real(path.parent) / path.name
        is_new = path not in self._before and path not in self._instructions
        writable = (*scope.roots, *scope.granted.write_paths)
        return is_new and within(location, writable) and not is_private(location, scope)

    def _new_folder(self) -> Path:
        make_scratch(self._scope)
        return Path(tempfile.mkdtemp(prefix="moved-aside-", dir=self._scope.scratch))

    def _move(self, path: Path, aside: Path) -> None:
        if self._may_move(path) and os.path.lexists(path):
            root = next((root for root in self._scope.roots if path.is_relative_to(root)), Path(path.anchor))
            target = aside / path.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)


def _states(found: protected.Survey) -> tuple[dict[Path, _State], set[Path]]:
    """The state of each watched file, and the files among them that a command may remove."""
    files = {file for path in found.paths for file in _files(path)}
    files.update(filter(os.path.islink, found.assistant_folders))
    nested = {file for path in found.only_watched for file in _files(path)} - files
    nested = {file for file in nested if not _is_config_like(file, _CLONED_CONFIG)}
    return {file: state for file in files | nested if (state := _state(file))}, nested


def _files(path: Path) -> Iterator[Path]:
    yield path
    if path.name in _BULK_FOLDERS:
        return
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = set(subfolders) - _BULK_FOLDERS
        yield from (Path(folder, name) for name in (*subfolders, *files) if not name.endswith(".sample"))


def _state(path: Path) -> _State:
    """What a file holds and where it leads; empty for a plain folder or for nothing at all."""
    state: _State = ()
    try:
        if path.is_symlink():
            state = (path.readlink(),)
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return state
        # By content, so that a tool may write the same settings again.
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_HASHED_BYTES:
            return (*state, status.st_mode, hashlib.sha256(path.read_bytes()).digest())
        return (*state, status.st_mode, status.st_size, status.st_ctime_ns)
    except (FileNotFoundError, NotADirectoryError):
        return state
    except OSError as error:
        return (*state, error.errno)


def _is_config_like(path: Path, plain: re.Pattern[bytes]) -> bool:
    try:
        is_small_file = path.match(".git/config") and path.is_file() and path.stat().st_size < 4096
        return is_small_file and bool(plain.fullmatch(path.read_bytes()))
    except OSError:
        return False


def _named(paths: list[Path]) -> str:
    more = f" and {len(paths) - _MAX_NAMED_FILES} more" if len(paths) > _MAX_NAMED_FILES else ""
    return ", ".join(map(str, paths[:_MAX_NAMED_FILES])) + more
