"""Runs a check's commands in a folder, with the hooks that write down results, and reads what they found."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.checks import Failure
from mcp_workflows.domain.gate_output import telling_lines
from mcp_workflows.domain.text import head_and_tail, printable
from mcp_workflows.workspace.access.secrets import secrets_of
from mcp_workflows.workspace.checks.missing import missing_packages
from mcp_workflows.workspace.checks.readers import read_all
from mcp_workflows.workspace.checks.readers.causes import lasting, without_folders
from mcp_workflows.workspace.checks.readers.evidence import Evidence
from mcp_workflows.workspace.checks.readers.pytest import JUNIT_FILE
from mcp_workflows.workspace.checks.results import OUTPUT_BYTES, CommandResults, Finding
from mcp_workflows.workspace.checks.shell_text import shell_text
from mcp_workflows.workspace.checks.slots import crowding
from mcp_workflows.workspace.commands.output import MAX_OUTPUT_BYTES
from mcp_workflows.workspace.commands.running import CommandResult, run_command
from mcp_workflows.workspace.commands.sessions import session_of
from mcp_workflows.workspace.git.checkouts import find_checkout

_KILLED = (128 + getattr(signal, "SIGKILL", 9), 128 + signal.SIGTERM)
_LONGEST_LINE = 4000
_LOCATION = re.compile(r"([\w./\\-]{1,300}\.\w+)(?::|\", line )(\d+)")
# Node wants a destination for each reporter, unless there is only one, and a Node before 18.16 takes neither.
_NODE_DESTINATIONS = (1, 2, 0)
_NODE_REFUSES = re.compile(
    r"must match the number of specified '--test-reporter|--test-reporter\S* is not allowed"
)


async def run_commands(
    commands: Sequence[str], scope: Scope, link: Link, limits: Sequence[float]
) -> tuple[CommandResults, ...]:
    """`scope` must have been entered.

    Each command has its limit in seconds, and runs even if another has failed.
    """
    return tuple(
        [await _run(command, scope, link, seconds) for command, seconds in zip(commands, limits, strict=True)]
    )


async def _run(command: str, scope: Scope, link: Link, seconds: float) -> CommandResults:
    session = session_of(scope)
    assert session
    folder, text = await session.made_folder(), await to_thread.run_sync(shell_text, command)
    # Commands can read the folder of the hooks, and write in that of the results.
    hooks = folder / "output" / "hooks"
    for destinations in _NODE_DESTINATIONS:
        written = folder / "home" / f".check-{session.next_number()}"
        await to_thread.run_sync(_make_folders, hooks, written)
        began = anyio.current_time()
        result = await run_command(
            text,
            scope,
            timeout=seconds,
            env=_variables(scope, hooks, written, destinations),
            save_over=MAX_OUTPUT_BYTES,
            before_reaching=partial(link.before_tool, "outside"),
        )
        if not _NODE_REFUSES.search(result.stdout):
            break
    took = anyio.current_time() - began
    results = await to_thread.run_sync(_read, command, result, took, scope, written)
    for denial in () if results.ok else result.denials:
        link.denied(denial)
    if result.reached_host:
        await link.before_tool("outside")
    ending = "timed out" if result.timed_out else f"exited with code {result.code}"
    link.record(Entry("note", f"The check `{command}` {ending}:\n{_printed(result)}"))
    return results


def _make_folders(hooks: Path, written: Path) -> None:
    if not hooks.exists():
        source = Path(__file__).with_name("hooks")
        shutil.copytree(source, hooks / "workflow_hooks", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copyfile(source / "python_start.py", hooks / "sitecustomize.py")
    written.mkdir()
    for name in ("logs", "results"):
        (written / name).mkdir()


def _variables(scope: Scope, hooks: Path, written: Path, destinations: int) -> dict[str, str]:
    scripts, logs = hooks / "workflow_hooks", written / "logs"
    node = [f"--require {json.dumps(str(scripts / 'node_start.cjs'), ensure_ascii=False)}"]
    if destinations:
        node += [f"--test-reporter={(scripts / 'node_reporter.cjs').as_uri()}"]
        node += ["--test-reporter-destination=stdout"] * destinations
    junit = shlex.quote(f"--junitxml={logs / JUNIT_FILE}")
    added = {
        "PYTHONPATH": (str(hooks), os.pathsep),
        "PYTEST_ADDOPTS": (f"{junit} -o junit_family=xunit1 --continue-on-collection-errors", " "),
        "TOX_OVERRIDE": ("testenv.pass_env+=PYTHONPATH,WORKFLOW_RESULT_LOGS,WORKFLOW_RESULTS", ";"),
        "NODE_OPTIONS": (" ".join(node), " "),
        "GOFLAGS": ("-test.v=true", " "),
        # Without -k, the first file with an error hides the errors of all others.
        "MAKEFLAGS": ("-k", " "),
    }
    variables = {"WORKFLOW_RESULT_LOGS": str(logs), "WORKFLOW_RESULTS": str(written / "results")}
    for name, (ours, separator) in added.items():
        is_passed_on = scope.access is Access.FULL or name in ("PYTHONPATH", *scope.granted.pass_env)
        users = dict(scope.variables).get(name, os.environ.get(name, "") if is_passed_on else "")
        variables |= {name: separator.join(filter(None, (ours, users))), f"WORKFLOW_OWN_{name}": ours}
    return variables


def _printed(result: CommandResult) -> str:
    return f"{result.stdout}\n{result.stderr}".strip()


def _read(command: str, result: CommandResult, seconds: float, scope: Scope, written: Path) -> CommandResults:
    evidence = _evidence(result, scope, written)
    readings = read_all(evidence)
    ok = not result.code and not any(reading.has_failed for reading in readings)
    counted = [reading.tests for reading in readings if reading.tests is not None]
    findings = [found for reading in readings for found in reading.findings.values()]
    # A command that passes, or a test that fails, may quote a diagnostic.
    findings = [
        found
        for found in findings
        if found.kind != "diagnostic"
        or (not ok and (not counted or found.tool in ("sarif", "go") or _is_in_project(found, evidence)))
    ]
    if not ok and not findings:
        findings = [_unexplained(command, result.code, evidence)]
    return CommandResults(
        command,
        result.code,
        head_and_tail(_printed(result), OUTPUT_BYTES),
        seconds,
        crowding(),
        tools=tuple(reading.tool for reading in readings),
        tests={name: state for tests in counted for name, state in tests.items()} if counted else None,
        unnamed=sum(reading.unnamed for reading in readings),
        findings=tuple(findings),
        ok=ok,
        timed_out=result.timed_out,
        trouble="" if ok else _trouble(result),
        denials=result.denials,
        missing=missing_packages(findings, evidence),
    )


def _is_in_project(found: Finding, evidence: Evidence) -> bool:
    return not found.failure.file or evidence.is_projects(found.failure.file)


def _evidence(result: CommandResult, scope: Scope, written: Path) -> Evidence:
    output = result.stdout
    for file in (file for file in result.saved if file.suffix == ".out"):
        with contextlib.suppress(OSError):
            output = file.read_text(encoding="utf-8", errors="replace")
    # No reader's patterns need more, and they would be slow on a minified file.
    lines = (printable(line[:_LONGEST_LINE]) for line in output.split("\n"))
    checkout = find_checkout(scope.directory)
    top = checkout.top if checkout else scope.directory
    folders = (written / "logs", written / "results", scope.directory, top, scope.seen_at(top))
    return Evidence("\n".join(lines), *folders, secrets_of(scope).masks)


def _unexplained(command: str, code: int, evidence: Evidence) -> Finding:
    said = without_folders(evidence, " | ".join(telling_lines(head_and_tail(evidence.output, OUTPUT_BYTES))))
    message = f"It exited with code {code}" + (f": {said}" if said else ".")
    failure = Failure(f"command: {command}", None, None, message, lasting(said) or message)
    for file, line in _LOCATION.findall(evidence.output[-OUTPUT_BYTES:]):
        if evidence.is_projects(file):
            return Finding(
                replace(failure, file=evidence.name_of(file), line=int(line)), "exit", "command", ""
            )
    return Finding(failure, "exit", "command", "")


def _trouble(result: CommandResult) -> str:
    if result.limit:
        return result.limit
    return "was killed" if result.code in _KILLED else ""
