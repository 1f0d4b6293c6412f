"""What a command did."""

from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.domain.access import Denial


@dataclass(frozen=True)
class CommandResult:
    # 128 + N after signal N, and 124 after a timeout.
    code: int
    stdout: str
    stderr: str
    timed_out: bool = False
    denials: tuple[Denial, ...] = ()
    # It connected through a grant, or could have used the machine's loopback.
    reached_host: bool = False
    # The files that hold a long stream whole, until the call ends.
    saved: tuple[Path, ...] = ()
    # Why the command was stopped, with the setting, as in "used more than 200 MB of memory (the limit is
    # ...)".
    limit: str | None = None
    # The middle of a stream was cut.
    truncated: bool = False
