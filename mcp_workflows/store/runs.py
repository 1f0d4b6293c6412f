"""All stored runs. Any number of processes may share them, and a damaged one hides no other."""

import json
import os
import re
import secrets
import shutil
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
from filelock import BaseFileLock, FileLock, Timeout

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import RunStarted
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.steering import Steering, checked
from mcp_workflows.domain.text import one_line
from mcp_workflows.store.call_cache import cache_calls
from mcp_workflows.store.folder import RunFolder, journal_fingerprint, write_whole
from mcp_workflows.store.inheritance import Inheritance
from mcp_workflows.store.journal import Journal
from mcp_workflows.store.reading import DamagedJournal, JournalReader
from mcp_workflows.store.summary import summarize, summarize_damaged

_RUN_ID = re.compile("wf_[0-9a-f]{12}")
_STEERING_SECONDS = 10
POLL_SECONDS = 0.05


def new_run_id() -> str:
    return f"wf_{secrets.token_hex(6)}"


@dataclass(frozen=True)
class OwnedRun:
    folder: RunFolder
    lock: BaseFileLock
    journal: Journal
    # Held by a run that can write, as its resumes share its worktrees.
    chain_lock: BaseFileLock | None

    def release(self) -> None:
        if self.chain_lock:
            self.chain_lock.release()
        self.lock.release()


class StoredRun:
    """A run of any process, live or not."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.reader = JournalReader(folder.journal)

    def state(self) -> RunState:
        """The same object each time, brought up to date."""
        state = self.reader.state()
        # Read again, as the owner may have recorded its end just before it let go.
        if state.status.live and not self.folder.has_owner() and self.reader.state().status.live:
            state.orphan()
        return state

    def is_live(self) -> bool:
        return self.folder.has_owner() and self.state().status.live

    async def wait(self, seconds: float | None = None) -> None:
        """Returns when the run has ended, or after `seconds`."""
        with anyio.move_on_after(seconds):
            while self.state().status.live:
                await anyio.sleep(POLL_SECONDS)

    async def steer(self, steering: Steering) -> None:
        """Returns once the owner has acted. A run that has ended is left as it is."""
        state = self.state()
        steering = checked(steering, state)
        if not state.status.live:
            return
        try:
            note = self.folder.leave_steering(steering)
        except OSError as error:
            raise Refusal(
                f"{state.run_id} cannot be told, as {self.folder.path} cannot be written ({error.strerror}). "
                "Free some space or make the folder writable, or end the process that owns the run."
            ) from None
        try:
            with anyio.fail_after(_STEERING_SECONDS):
                while self.state().status.live and (note.exists() or steering.action == "stop"):
                    await anyio.sleep(POLL_SECONDS)
        except TimeoutError:
            raise Refusal(
                f"{state.run_id} has not yet done as it was told. Its process may be suspended; "
                "the request stays in place."
            ) from None
        with suppress(FileNotFoundError):
            why = (refusal := self.folder.refusal(note)).read_text(encoding="utf-8")
            refusal.unlink()
            raise Refusal(why)


class RunStore:
    """The folder of runs: makes, finds and lists them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._unfinished: dict[str, StoredRun] = {}

    def create(
        self, started: RunStarted, at: float, script: Script, args: Any, inheritance: Inheritance | None
    ) -> OwnedRun:
        folder, chain_lock = RunFolder(self.root / started.run_id), None
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            chain_lock = self._lock_chain(started)
            # Transcripts hold whatever the agents read.
            folder.path.mkdir(0o700)
            lock = folder.own()
            write_whole(folder.script(script.language), script.source)
            write_whole(folder.args, json.dumps(args, ensure_ascii=False))
            return OwnedRun(folder, lock, Journal(folder.journal, started, at, inheritance), chain_lock)
        except (OSError, sqlite3.Error) as error:
            shutil.rmtree(folder.path, ignore_errors=True)
            if chain_lock:
                chain_lock.release()
            raise Refusal(
                f"The run cannot be recorded in {self.root} ({error}), so it was not started. "
                "Free some space, or set MCP_WORKFLOWS_HOME to a folder that can be written."
            ) from None

    def _lock_chain(self, started: RunStarted) -> BaseFileLock | None:
        settings = started.settings
        if (
            not (started.resumed_from and settings.scratch)
            or settings.dry_run
            or settings.access is Access.READ
        ):
            return None
        lock = FileLock(self.root / "chains" / f"{Path(settings.scratch).name}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            others = RunStore(self.root).summaries()
            live = (
                each["run_id"]
                for each in others
                if each.get("scratch") == settings.scratch and not each["ended_at"]
            )
            raise Refusal(
                f"Another resume of this work, {next(live, 'just started')}, is still live, and two "
                "would write the same files. "
                "Wait for it to end, or stop it, and then resume that run."
            ) from None
        return lock

    def run_ids(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.root) if _RUN_ID.fullmatch(name)]  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def find(self, reference: str) -> StoredRun:
        """By id, or by a unique end of one."""
        suffix = reference.strip().lower()
        if _RUN_ID.fullmatch(suffix) and (self.root / suffix).is_dir():
            return StoredRun(RunFolder(self.root / suffix))
        matches = sorted(run_id for run_id in self.run_ids() if suffix and run_id.endswith(suffix))
        if len(matches) == 1:
            return StoredRun(RunFolder(self.root / matches[0]))
        if matches:
            raise Refusal(f"{reference!r} fits several runs: {', '.join(matches[:10])}. Give more of the id.")
        recent = ", ".join(summary["run_id"] for summary in self.summaries()[:5])
        known = f"The latest are {recent}." if recent else f"There are no runs in {self.root} yet."
        raise Refusal(f"Unknown run {one_line(reference, 60)!r}. {known}")

    def summaries(self) -> list[dict[str, Any]]:
        """Newest first."""
        found = filter(None, map(self._summary, self.run_ids()))
        return sorted(found, key=lambda summary: summary["started_at"], reverse=True)

    def _summary(self, run_id: str) -> dict[str, Any] | None:
        folder = RunFolder(self.root / run_id)
        with suppress(OSError, ValueError, KeyError):
            cached = json.loads(folder.summary.read_bytes())
            if cached["journal"] == journal_fingerprint(folder.journal) and "ended_at" in cached["summary"]:
                return {**cached["summary"], "run_dir": str(folder.path)}
        run = self._unfinished.pop(run_id, None) or StoredRun(folder)
        try:
            state = run.state()
        except DamagedJournal as error:
            being_made = not folder.journal.exists() or folder.has_owner()
            return None if being_made else summarize_damaged(folder, str(error))
        if state.status.live:
            self._unfinished[run_id] = run
        else:
            cache_summary(state, folder)
        return summarize(state, folder)


def cache_summary(state: RunState, folder: RunFolder) -> None:
    cache_calls(state, folder.journal)
    with suppress(OSError):
        cached = {"journal": journal_fingerprint(folder.journal), "summary": summarize(state, folder)}
        write_whole(folder.summary, json.dumps(cached))
