"""`mcp-workflows status` and `stop`: the runs of any process."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from mcp_workflows.cli.exit_codes import FailOn, exit_code
from mcp_workflows.cli.options import Agent, Json, RunId
from mcp_workflows.config.home import Home
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.status import RunStatus
from mcp_workflows.domain.steering import Action, Steering
from mcp_workflows.reports.status import status_text, status_with_report
from mcp_workflows.reports.views import (
    View,
    as_json,
    result_report,
    result_text,
    run_json,
    runs_text,
    view_text,
)
from mcp_workflows.store.runs import RunStore, StoredRun

_STATUS_BYTES = 16_000
_RESULT_CHARS = 20_000
_LISTED_RUNS = 30
_QUESTION_POLL_SECONDS = 0.2


def open_store() -> RunStore:
    return RunStore(Home.locate().runs)


def find_run(reference: str) -> StoredRun:
    return open_store().find(run_id_of(reference))


def run_id_of(reference: str) -> str:
    """`latest` is this project's newest run. A dry run has nothing to reuse, so it does not count."""
    if reference.strip().lower() != "latest":
        return reference
    project = Path.cwd().resolve()
    for summary in open_store().summaries():
        if "project" in summary and Path(summary["project"]) == project and not summary["dry_run"]:
            return str(summary["run_id"])
    raise Refusal(
        f"No run was started from {project} yet, dry runs aside. mcp-workflows status lists all runs."
    )


def status(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN]", help="None lists the runs.")] = None,
    view: Annotated[View | None, typer.Option(help="One part of the run, whole.")] = None,
    agent: Agent = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the run to end first.")] = False,
    until_question: Annotated[
        bool, typer.Option("--until-question", help="Wait for its end or for a question of ask().")
    ] = False,
    with_exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Wait for its end, and exit as `run` would have.")
    ] = False,
    fail_on: FailOn = None,
    json: Json = False,
) -> None:
    """Show one run, or list them, newest first."""
    judged = with_exit_code or fail_on is not None
    if judged and until_question:
        raise Refusal("A run that waits for an answer has no exit code yet. Leave out --until-question.")
    if run_id is None:
        if view or wait or until_question or judged or agent is not None:
            raise Refusal("That flag needs a run, or `latest`. mcp-workflows status alone lists them.")
        _list_runs(json=json)
        return
    run = find_run(run_id)
    if wait or until_question or judged:
        asyncio.run(_wait(run, until_question=until_question))
    if (view or agent is not None) and not json:
        print(view_text(run, view or "agent", agent))
    else:
        print_run(run, json=json)
    if judged:
        raise typer.Exit(exit_code(run, fail_on))


async def _wait(run: StoredRun, *, until_question: bool) -> None:
    while (state := run.state()).status.live and not (until_question and state.questions):
        await run.wait(_QUESTION_POLL_SECONDS)


def _list_runs(*, json: bool) -> None:
    summaries = open_store().summaries()
    if json:
        print(as_json(summaries))
        return
    print(runs_text(summaries, _LISTED_RUNS) or "There are no runs yet. Start one with mcp-workflows run.")


def stop(
    run_id: RunId,
    action: Annotated[Action | None, typer.Option(help="Default: stop, unless text is given.")] = None,
    agent: Agent = None,
    answer: Annotated[str | None, typer.Option(metavar="TEXT", help="The answer to ask().")] = None,
    message: Annotated[str | None, typer.Option(metavar="TEXT", help="Words for running agents.")] = None,
    json: Json = False,
) -> None:
    """Stop or steer a run. Finished work is kept."""
    run = find_run(run_id)
    implied: Action = "message" if message is not None else "stop" if answer is None else "continue"
    asyncio.run(run.steer(Steering(action or implied, agent, answer, message)))
    print_run(run, json=json)


def print_run(run: StoredRun, *, json: bool) -> None:
    if json:
        print(as_json(run_json(run)))
        return
    state = run.state()
    report = result_report(run)
    print(status_with_report(state, report, _STATUS_BYTES) if report else status_text(state, _STATUS_BYTES))
    if state.questions:
        print(f"Answer with: mcp-workflows stop {state.run_id} --answer TEXT")
    if state.status.live:
        print(f"Follow it with: mcp-workflows watch {state.run_id}")
        return
    if report:
        print(f"The result as JSON: mcp-workflows status {state.run_id} --view result")
    elif (result := result_text(run, indent=2)) is not None:
        print(f"Result:\n{result[:_RESULT_CHARS]}")
        if len(result) > _RESULT_CHARS:
            print(f"… cut; all of it: mcp-workflows status {state.run_id} --view result")
    if state.status is not RunStatus.COMPLETED and not state.started.settings.dry_run:
        print(f"To go on without paying again for finished calls: mcp-workflows run --resume {state.run_id}")
