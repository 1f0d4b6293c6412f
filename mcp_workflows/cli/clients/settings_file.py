"""A client's settings file. It is replaced whole or not at all, and only by text that reads back as meant."""

import codecs
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from mcp_workflows.cli.clients import jsonc, toml
from mcp_workflows.cli.clients.merging import merged
from mcp_workflows.domain.errors import Refusal


def snippet(path: Path, settings: dict[str, Any]) -> str:
    """`settings` alone, in the syntax of the file at `path`."""
    return toml.merge("", settings) if path.suffix == ".toml" else jsonc.merge("", settings)


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._syntax = toml if path.suffix == ".toml" else jsonc
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            data = b""
        except OSError as error:
            raise Refusal(f"Cannot read {path}: {error.strerror}.") from error
        self._encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
        try:
            self._text = data.decode(self._encoding)
            self._settings: dict[str, Any] = self._syntax.parse(self._text)
        except UnicodeDecodeError as error:
            raise Refusal(f"Cannot parse {path}: it is not saved as UTF-8.") from error
        except (ValueError, RecursionError) as error:
            raise Refusal(f"Cannot parse {path}: {error}.") from error

    def section(self, *keys: str) -> dict[str, Any]:
        """The settings under `keys`; empty if there are none."""
        found: Any = self._settings
        for depth, key in enumerate(keys, 1):
            found = {} if found.get(key) is None else found[key]
            if not isinstance(found, dict):
                raise Refusal(f"In {self.path}, {'.'.join(keys[:depth])} should hold names with values.")
        return dict(found)

    def update(self, changes: dict[str, Any]) -> bool:
        """Merges `changes` into the file. False if it already had them."""
        wanted = merged(self._settings, changes)
        if wanted == self._settings:
            return False
        try:
            text = self._syntax.merge(self._text, changes)
            as_meant = self._syntax.parse(text) == wanted
        except ValueError:
            as_meant = False
        if not as_meant:
            raise Refusal(f"Cannot edit {self.path} without changing its other settings.")
        # Replacing a file takes leave only from its folder.
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise Refusal(f"{self.path} is read-only.")
        try:
            _replace(self.path.resolve(), text.encode(self._encoding))
        except OSError as error:
            raise Refusal(f"Cannot write {self.path}: {error.strerror}.") from error
        return True


def _replace(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        if target.exists():
            shutil.copymode(target, draft)
            # Under sudo, the client must still be able to read its own file.
            if (old := target.stat()).st_uid != draft.stat().st_uid:
                shutil.chown(draft, old.st_uid, old.st_gid)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
