"""Resources, prompts and completions: the guide, the saved workflows and the runs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

import mcp_types as types
from mcp.shared.exceptions import MCPError

from mcp_workflows.app import App
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.text import one_line, printable, well_formed
from mcp_workflows.reports.library import arguments_of, saved_line
from mcp_workflows.reports.markdown import markdown_report
from mcp_workflows.reports.views import as_json, run_json
from mcp_workflows.scripts.arguments import args_from_prompt
from mcp_workflows.scripts.saved import Saved
from mcp_workflows.server import live_view
from mcp_workflows.server.announcer import Announcer
from mcp_workflows.server.peer import APP_MIME_TYPE, Context, can_push, shows_apps
from mcp_workflows.server.roots import Roots
from mcp_workflows.server.surface import guide
from mcp_workflows.store.reading import DamagedJournal

_SCHEME = "workflow://"
_MARKDOWN, _JSON = "text/markdown", "application/json"
_SOURCE_TYPES = {"javascript": "text/javascript", "python": "text/x-python"}
_TEMPLATES = {
    "saved/{name}": ("A saved workflow's source", None),
    "runs/{run_id}": ("A run's status, figures and result", _JSON),
    "runs/{run_id}/report": ("A run's report", _MARKDOWN),
}
_LISTED_RUNS = 20
_COMPLETIONS = 100
# Later protocols use INVALID_PARAMS for this too.
_RESOURCE_NOT_FOUND = -32002


@contextmanager
def _refusals_as_errors(code: int = types.INVALID_PARAMS, data: object = None) -> Iterator[None]:
    try:
        yield
    except DamagedJournal as damage:
        raise MCPError(types.INTERNAL_ERROR, printable(str(damage)), data) from None
    except Refusal as refusal:
        raise MCPError(code, printable(str(refusal)), data) from None


def refuse_cursor(params: types.PaginatedRequestParams | None) -> None:
    if params and params.cursor:
        message = f"Unknown cursor {one_line(params.cursor, 60)!r}. Every list has one page: leave it out."
        raise MCPError(types.INVALID_PARAMS, message)


class Catalog:
    """Answers for resources, prompts and completions. What is unknown gets the error code of the spec."""

    def __init__(self, app: App, roots: Roots, saved: Announcer) -> None:
        self._app = app
        self._roots = roots
        self._saved = saved

    async def list_resources(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        refuse_cursor(params)
        resources = [_resource("guide", "guide", "How to write a workflow", _MARKDOWN)]
        for saved in await self._saved.entries(context):
            kind = _SOURCE_TYPES[saved.script.language] if saved.script else None
            name = printable(saved.name)
            resources.append(_resource(f"saved/{quote(name, safe='')}", name, saved_line(saved), kind))
        for run in self._app.store.summaries()[:_LISTED_RUNS]:
            about = f"{one_line(run['name'], 60)}: {run['status']}"
            resources.append(_resource(f"runs/{run['run_id']}", run["run_id"], about, _JSON))
        if shows_apps(context):
            resources.append(
                types.Resource(
                    uri=live_view.URI, name="live view", mime_type=APP_MIME_TYPE, _meta=live_view.META
                )
            )
        return types.ListResourcesResult(resources=resources)

    async def list_templates(
        self, _context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourceTemplatesResult:
        refuse_cursor(params)
        return types.ListResourceTemplatesResult(
            resource_templates=[
                types.ResourceTemplate(
                    uri_template=_SCHEME + path, name=path, description=about, mime_type=kind
                )
                for path, (about, kind) in _TEMPLATES.items()
            ]
        )

    async def read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        if params.uri == live_view.URI:
            page = types.TextResourceContents(
                uri=params.uri, text=live_view.page(), mime_type=APP_MIME_TYPE, _meta=live_view.META
            )
            return types.ReadResourceResult(contents=[page])
        code = _RESOURCE_NOT_FOUND if can_push(context) else types.INVALID_PARAMS
        with _refusals_as_errors(code, {"uri": params.uri}):
            match [unquote(part) for part in params.uri.removeprefix(_SCHEME).rstrip("/").split("/")]:
                case ["guide"]:
                    text, kind = guide(), _MARKDOWN
                case ["saved", name]:
                    if question := self._roots.question(context, params):
                        return question
                    script = (await self._saved.library(context)).find(name)
                    text, kind = script.source, _SOURCE_TYPES[script.language]
                case ["runs", run_id]:
                    text, kind = as_json(run_json(self._app.find(run_id))), _JSON
                case ["runs", run_id, "report"]:
                    text, kind = markdown_report(self._app.find(run_id)), _MARKDOWN
                case _:
                    known = ", ".join(_SCHEME + path for path in ("guide", *_TEMPLATES))
                    raise Refusal(f"There is no resource {one_line(params.uri, 100)}. There are {known}.")
        contents = types.TextResourceContents(uri=params.uri, text=well_formed(text), mime_type=kind)
        return types.ReadResourceResult(contents=[contents])

    async def list_prompts(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListPromptsResult:
        refuse_cursor(params)
        entries = await self._saved.entries(context)
        return types.ListPromptsResult(
            prompts=[_prompt(saved, saved.script) for saved in entries if saved.script]
        )

    async def get_prompt(
        self, context: Context, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult | types.InputRequiredResult:
        if question := self._roots.question(context, params):
            return question
        with _refusals_as_errors():
            script = (await self._saved.library(context)).find(params.name)
            args = args_from_prompt(script, params.arguments or {})
        given = {"name": params.name, "access": script.meta.access, "web": script.meta.web}
        given["args"] = None if args is None else json.dumps(args, ensure_ascii=False)
        arguments = json.dumps({key: value for key, value in given.items() if value}, ensure_ascii=False)
        text = (
            f"Run the saved workflow {params.name}: call the workflow tool with {arguments}. Wait on "
            "workflow_status until the run ends, then give me its result and tell me of any failed calls."
        )
        message = types.PromptMessage(role="user", content=types.TextContent(text=well_formed(text)))
        return types.GetPromptResult(description=printable(script.meta.description), messages=[message])

    async def complete(self, context: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        name, typed = params.argument.name, params.argument.value
        if isinstance(params.ref, types.PromptReference):
            with _refusals_as_errors():
                values = _choices((await self._saved.library(context)).find(params.ref.name), name)
        elif name == "run_id":
            values = [run["run_id"] for run in self._app.store.summaries()]
        else:
            values = [saved.name for saved in await self._saved.entries(context)]
        values = [printable(value) for value in values if value.startswith(typed)]
        shown = values[:_COMPLETIONS]
        return types.CompleteResult(
            completion=types.Completion(values=shown, total=len(values), has_more=len(shown) < len(values))
        )


def _resource(path: str, name: str, description: str, kind: str | None) -> types.Resource:
    return types.Resource(uri=_SCHEME + path, name=name, description=description, mime_type=kind)


def _prompt(saved: Saved, script: Script) -> types.Prompt:
    named = arguments_of(saved) or {"args": ("The workflow's args: JSON, or plain text", False)}
    arguments = [
        types.PromptArgument(name=printable(name), description=printable(about) or None, required=required)
        for name, (about, required) in named.items()
    ]
    about = printable(f"{script.meta.description} {script.meta.when_to_use}".strip())
    return types.Prompt(name=printable(saved.name), description=about, arguments=arguments)


def _choices(script: Script, argument: str) -> list[str]:
    rules: Any = (script.meta.args or {}).get("properties", {}).get(argument)
    if not isinstance(rules, dict):
        return []
    values = rules.get("enum") or ([True, False] if rules.get("type") == "boolean" else [])
    return [value if isinstance(value, str) else json.dumps(value) for value in values]
