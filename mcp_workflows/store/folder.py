"""One run's folder: its files, its owner's lock and the steering left for the owner."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import TypeAdapter

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.files import move_over
from mcp_workflows.domain.script import EXTENSIONS, Language
from mcp_workflows.domain.steering import Steering
from mcp_workflows.domain.text import one_line


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def run_id(self) -> str:
        return self.path.name

    @property
    def journal(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def args(self) -> Path:
        return self.path / "args.json"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def report(self) -> Path:
        return self.path / "report.md"

    @property
    def log(self) -> Path:
        return self.path / "run.log"

    @property
    def snapshots(self) -> Path:
        """The user's uncommitted work, as it was before the run first wrote in their checkout."""
        return self.path / "undo"

    @property
    def summary(self) -> Path:
        """A cache of how the run ended, which keeps listings quick."""
        return self.path / "summary.json"

    def script(self, language: Language) -> Path:
        return self.path / f"script{EXTENSIONS[language]}"

    def result_text(self) -> str | None:
        """The script's result as JSON text, if it returned."""
        return self.result.read_text(encoding="utf-8") if self.result.exists() else None

    def read_result(self) -> Any:
        return json.loads(self.result_text() or "null")

    def own(self) -> BaseFileLock:
        """The system drops this lock when its holder dies, so that any reader can tell."""
        lock = FileLock(self.path / "owner.lock", thread_local=False)
        lock.acquire(blocking=False)
        return lock

    def has_owner(self) -> bool:
        try:
            # Readers take turns, or one would mistake another for the owner.
            with FileLock(self.path / "reader.lock"):
                self.own().release()
        except Timeout:
            return True
        except OSError:
            # Nobody can be writing a folder that takes no lock file.
            return False
        return False

    def leave_steering(self, steering: Steering) -> Path:
        """The file disappears once the owner has acted on it, or has left a `refusal`."""
        path = self.path / f"steer-{time.time_ns()}-{os.getpid()}.json"
        # An owner of the first release fails on a field that it does not know, even an empty one.
        write_whole(
            path, json.dumps({name: value for name, value in vars(steering).items() if value is not None})
        )
        return path

    def follow_steering(self, obey: Callable[[Steering], None]) -> None:
        """A sender may be of a later release: unknown fields are ignored, and unknown actions refused."""
        for path in sorted(self.path.glob("steer-*.json")):
            with suppress(OSError):
                try:
                    obey(_read_steering(path.read_bytes()))
                except Refusal as refusal:
                    write_whole(self.refusal(path), str(refusal))
                path.unlink()

    def refusal(self, steering: Path) -> Path:
        return steering.with_name(f"refused-{steering.stem}.txt")


def _read_steering(data: bytes) -> Steering:
    try:
        return TypeAdapter(Steering).validate_python(json.loads(data))
    except (ValueError, RecursionError):
        raise Refusal(
            "The process that owns the run does not understand "
            f"{one_line(data.decode(errors='replace'), 200)}. "
            "It may be of an earlier release: stop the run and resume it with this one."
        ) from None


def journal_fingerprint(journal: Path) -> list[int]:
    """A cache of a closed journal holds for as long as this is the same."""
    status = journal.stat()
    return [status.st_size, status.st_mtime_ns]


def write_whole(path: Path, text: str) -> None:
    """A reader sees all of the file or none. Half a surrogate pair is written as its JSON escape."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
        move_over(draft, path)
    except OSError:
        # On a full disk, it holds the room that the journal needs.
        draft.unlink(missing_ok=True)
        raise
