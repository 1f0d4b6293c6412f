"""A run's journal as JSON Lines: one event to a line, whole, in ASCII."""

import json

from mcp_workflows.store.reading import DamagedJournal
from mcp_workflows.store.runs import StoredRun


def journal_lines(run: StoredRun) -> str:
    lines = []
    for position, at, kind, data in run.reader.rows():
        try:
            event = {"seq": position, "at": at, "kind": kind, "data": json.loads(data)}
        except (ValueError, TypeError):
            raise DamagedJournal(
                f"Event {position} of {run.folder.journal} is malformed. Restore the file."
            ) from None
        lines.append(json.dumps(event) + "\n")
    return "".join(lines)
