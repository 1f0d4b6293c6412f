"""Answers the live view's polls. They leave a run's questions, requests and news to the assistant's calls."""

import mcp_types as types

from mcp_workflows.app import App
from mcp_workflows.reports.wording import duration, headline
from mcp_workflows.server.live_view import snapshot
from mcp_workflows.server.live_view.launches import Launches
from mcp_workflows.server.parameters import LiveQuery, StatusParameters, WorkflowParameters


def reply(app: App, launches: Launches, given: StatusParameters, query: LiveQuery) -> types.CallToolResult:
    if given.run_id:
        launches.mark_taken(run := app.find(given.run_id), query.view)
    else:
        asked = WorkflowParameters.read("workflow", query.launch or {})
        found = None if query.cancelled else launches.run_of(query.view, asked, query.age)
        if found is None:
            states = [each.state() for each in launches.alike(asked)]
            alike = [{"id": state.run_id, "elapsed": duration(state.elapsed)} for state in states]
            return _result("No run is known to belong to this launch.", {"run": None, "alike": alike})
        run = found
    state = run.state()
    data = {
        "run": snapshot.overview(run, query),
        "transcript": snapshot.transcript(run, given.agent) if given.agent else None,
        "log": None if query.log is None else snapshot.log(run, query.log),
        "resumedAs": None if state.status.live else _resumed_as(app, state.run_id),
    }
    return _result(headline(state), data)


def _resumed_as(app: App, run_id: str) -> str | None:
    later = (each for each in app.store.summaries() if each.get("resumed_from") == run_id)
    return next((each["run_id"] for each in later if not each["dry_run"]), None)


def _result(text: str, data: snapshot.Json) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=data)
