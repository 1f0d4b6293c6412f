"""Runs a run's checks, and says what a gate makes of a commit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.checks import CheckResult, Gate, Judgement, Outcome, Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import head_and_tail
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.worktrees.trials import Trials

_OUTPUT_BYTES = 16 * 1024


class Judge:
    def __init__(self, trials: Trials, home: Home, config: Config) -> None:
        self._trials = trials

    async def check(
        self,
        commands: Sequence[str],
        revision: Revision | None,
        scope: Scope,
        link: Link,
        seconds: float | None = None,
    ) -> CheckResult:
        """With no revision, in the folder of `scope`, which is entered. Raises `CallFailure` if unjudged."""
        if revision is None:
            return await _run(commands, scope, link, seconds)
        async with self._trials.checkout(revision, scope, link) as trial:
            return await _run(commands, trial.scope, link, seconds)

    async def judge(self, gate: Gate, revision: Revision, start: str, scope: Scope, link: Link) -> Judgement:
        """`start` is the commit where the work began. `scope` is the call's, in the user's checkout."""
        try:
            async with self._trials.checkout(revision, replace(scope, access=gate.access), link) as trial:
                result = await _run(gate.commands, trial.scope, link, None)
                commit = (result.ok and await trial.regenerated()) or revision.commit
        except CallFailure as failure:
            outcome: Outcome = "failed" if failure.cause is Cause.SETUP else "unjudged"
            return Judgement(outcome, revision.commit, failure.message)
        return _judgement(gate, result, commit)

    async def start_in_folder(self, gate: Gate, scope: Scope, link: Link) -> str:
        """Call it before an agent works in the user's own folder. It gives the `start` of that work."""
        return ""

    async def judge_folder(self, gate: Gate, start: str, scope: Scope, link: Link) -> Judgement:
        """Judges the folder of `scope`, which is entered, as it is now."""
        try:
            result = await _run(gate.commands, replace(scope, access=gate.access), link, None)
        except CallFailure as failure:
            if failure.cause is not Cause.UNJUDGED:
                raise
            return Judgement("unjudged", message=failure.message)
        return _judgement(gate, result, "")


def _judgement(gate: Gate, result: CheckResult, commit: str) -> Judgement:
    if result.ok:
        return Judgement("passed", commit, result=result)
    said = f"The gate `{gate.command}` rejected the work. It exited with code {result.code}:\n{result.output}"
    return Judgement("failed", commit, said, result)


async def _run(commands: Sequence[str], scope: Scope, link: Link, seconds: float | None) -> CheckResult:
    code, outputs = 0, []
    for command in commands:
        reaching = partial(link.before_tool, "outside")
        result = await run_command(command, scope, timeout=seconds, before_reaching=reaching)
        for denial in result.denials:
            link.denied(denial)
        outputs.append(f"{result.stdout}\n{result.stderr}".strip())
        link.record(Entry("note", f"The gate `{command}` exited with code {result.code}:\n{outputs[-1]}"))
        if result.timed_out:
            raise CallFailure(Cause.UNJUDGED, f"`{command}` timed out. Raise command_timeout_seconds.")
        code = code or result.code
    return CheckResult(not code, code, output=head_and_tail("\n".join(outputs), _OUTPUT_BYTES))
