"""`mcp-workflows status`, `stop` and `clean`: the runs of any process."""

import asyncio
from typing import Annotated

import typer

from mcp_workflows.cli.options import Agent, Json, RunId
from mcp_workflows.config.home import Home
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.status import RunStatus
from mcp_workflows.domain.steering import Action, Steering
from mcp_workflows.domain.text import counted, printable
from mcp_workflows.reports.status import status_text
from mcp_workflows.reports.views import View, as_json, result_text, run_json, runs_text, view_text
from mcp_workflows.store import cleaning
from mcp_workflows.store.runs import RunStore, StoredRun

_STATUS_BYTES = 16_000
_RESULT_CHARS = 20_000
_LISTED_RUNS = 30


def open_store() -> RunStore:
    return RunStore(Home.locate().runs)


def status(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN]", help="None lists the runs.")] = None,
    view: Annotated[View | None, typer.Option(help="One part of the run, whole.")] = None,
    agent: Agent = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the run to end first.")] = False,
    json: Json = False,
) -> None:
    """Show one run, or list them, newest first."""
    if run_id is None:
        if view or wait or agent is not None:
            raise Refusal("--view, --agent and --wait need a run. mcp-workflows status alone lists them.")
        _list_runs(json=json)
        return
    run = open_store().find(run_id)
    if wait:
        asyncio.run(run.wait())
    if (view or agent is not None) and not json:
        print(view_text(run, view or "agent", agent))
    else:
        print_run(run, json=json)


def _list_runs(*, json: bool) -> None:
    summaries = open_store().summaries()
    if json:
        print(as_json(summaries))
        return
    print(runs_text(summaries[:_LISTED_RUNS]) or "There are no runs yet. Start one with mcp-workflows run.")
    if len(summaries) > _LISTED_RUNS:
        print(f"… and {len(summaries) - _LISTED_RUNS:,} older ones, which --json lists too.")


def stop(
    run_id: RunId,
    action: Annotated[Action | None, typer.Option(help="Default: stop, or continue with --answer.")] = None,
    agent: Agent = None,
    answer: Annotated[str | None, typer.Option(metavar="TEXT", help="The answer to ask().")] = None,
    json: Json = False,
) -> None:
    """Stop or steer a run. Finished work is kept."""
    run = open_store().find(run_id)
    asyncio.run(run.steer(Steering(action or ("stop" if answer is None else "continue"), agent, answer)))
    print_run(run, json=json)


def clean(
    older_than: Annotated[float, typer.Option(metavar="DAYS", min=0, help="0 for all.")] = 30,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only tell what would go.")] = False,
    json: Json = False,
) -> None:
    """Remove old runs. Live runs stay, and so do kept worktrees and their runs."""
    done = cleaning.clean(open_store(), older_than * 86_400, dry_run=dry_run)
    if json:
        print(as_json(done))
        return
    print(f"{'Would remove' if dry_run else 'Removed'} {counted(len(done.removed), 'run')}.")
    for run_id, reason in done.kept.items():
        print(printable(f"Kept {run_id}: {reason}."))


def print_run(run: StoredRun, *, json: bool) -> None:
    if json:
        print(as_json(run_json(run)))
        return
    state = run.state()
    print(status_text(state, _STATUS_BYTES))
    if state.questions:
        print(f"Answer with: mcp-workflows stop {state.run_id} --answer TEXT")
    if state.status.live:
        print(f"Follow it with: mcp-workflows watch {state.run_id}")
        return
    if (result := result_text(run, indent=2)) is not None:
        print(f"Result:\n{result[:_RESULT_CHARS]}")
        if len(result) > _RESULT_CHARS:
            print(f"… cut; all of it: mcp-workflows status {state.run_id} --view result")
    if state.status is not RunStatus.COMPLETED and not state.started.settings.dry_run:
        print(f"To go on without paying again for finished calls: mcp-workflows run --resume {state.run_id}")
