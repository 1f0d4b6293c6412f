"""Reads the results of test runners, compilers and linters. Each tool has a reader."""

from mcp_workflows.domain.checks import Failure
from mcp_workflows.workspace.checks.readers import (
    cargo,
    eslint,
    gcc,
    go,
    javascript,
    junit,
    mypy,
    node,
    pyright,
    pytest,
    ruff,
    rustc,
    sarif,
    tsc,
    unittest,
)
from mcp_workflows.workspace.checks.readers.evidence import Evidence
from mcp_workflows.workspace.checks.readers.reading import Reader, Reading
from mcp_workflows.workspace.checks.results import Finding

READERS: dict[str, Reader] = {
    "pytest": pytest.read,
    "unittest": unittest.read,
    "node": node.read,
    "jest": javascript.read_jest_reports,
    "vitest": javascript.read_jest_reports,
    "mocha": javascript.read_logs,
    "go": go.read,
    "cargo": cargo.read,
    "tsc": tsc.read,
    "mypy": mypy.read,
    "pyright": pyright.read,
    "ruff": ruff.read,
    "eslint": eslint.read,
    "gcc": gcc.read,
    "rustc": rustc.read,
    "junit": junit.read,
    "sarif": sarif.read,
}


def read_all(evidence: Evidence) -> list[Reading]:
    """The readings of the tools that ran."""
    readings = [Reading(tool, evidence) for tool in READERS]
    for reading in readings:
        try:
            READERS[reading.tool](reading)
        # A file that the command wrote may hold anything. Bad XML raises a kind of `SyntaxError`.
        except (ValueError, LookupError, TypeError, AttributeError, SyntaxError, OSError) as error:
            name, said = f"{reading.tool}: unreadable results", f"The results cannot be read: {error!r}"
            reading.findings[name] = Finding(Failure(name, None, None, said, name), "exit", reading.tool)
            reading.has_run = reading.has_failed = True
    _drop_copies(readings)
    return [reading for reading in readings if reading.has_run]


def _drop_copies(readings: list[Reading]) -> None:
    """A tool that is read anyway may also write to $WORKFLOW_RESULTS."""
    *others, from_junit, from_sarif = readings
    names = (
        {_last_part(name) for other in others for name in other.tests or ()} if from_junit.tests else set()
    )
    for name in [name for name in from_junit.tests or () if _last_part(name) in names]:
        del from_junit.ran_tests()[name]
        from_junit.findings.pop(name, None)
    locations = {
        (found.failure.file, found.failure.line) for other in others for found in other.findings.values()
    }
    for name, found in list(from_sarif.findings.items()):
        if found.failure.file and (found.failure.file, found.failure.line) in locations:
            del from_sarif.findings[name]


def _last_part(name: str) -> str:
    return name.rpartition(" > ")[2].rpartition("::")[2].partition(" #")[0]
