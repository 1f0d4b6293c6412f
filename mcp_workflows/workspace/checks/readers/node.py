"""`node --test`, through hooks/node_reporter.cjs."""

import os

from mcp_workflows.workspace.checks.readers.javascript import read_logs
from mcp_workflows.workspace.checks.readers.reading import Reading


def read(reading: Reading) -> None:
    read_logs(reading)
    evidence = reading.evidence
    for _, data in evidence.files(evidence.logs, "node-*.exited"):
        file = evidence.name_of(os.fsdecode(data))
        # A plain script may serve as a test, and end in this way.
        if any("node:test" in line for line in evidence.lines_of(file)):
            reading.unfinished(file, file)
