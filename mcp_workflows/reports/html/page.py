"""The page. Its policy allows only its own style sheet, so even a slip in escaping runs nothing."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.text import counted, head_and_tail, one_line
from mcp_workflows.reports.changes.model import Changes, changes_of
from mcp_workflows.reports.ending import ending
from mcp_workflows.reports.html.calls import call_folds
from mcp_workflows.reports.html.changes import branches_html, changes_html
from mcp_workflows.reports.html.costs import costs
from mcp_workflows.reports.html.markup import Child, Markup, badge, tag
from mcp_workflows.reports.html.timeline import timeline
from mcp_workflows.reports.safe_markdown import markdown_html
from mcp_workflows.reports.sections import sections, totals
from mcp_workflows.reports.views import result_report, result_text
from mcp_workflows.reports.wording import call_name, cost, duration, headline, placeholder_note, progress
from mcp_workflows.store.runs import StoredRun

_MOST = 1000
_TEXT_BYTES = 1_000_000
_UNFOLDED_FAILURES = 10


def style_sheet() -> str:
    sheets = (files(__package__).joinpath(name) for name in ("page.css", "changes.css"))
    return "".join(sheet.read_text(encoding="utf-8") for sheet in sheets)


def html_report(run: StoredRun) -> str:
    state = run.state()
    changes, style = changes_of(state), style_sheet()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"{one_line(state.started.name, 80)}: {state.status}"),
        tag("style", Markup(style)),
    )
    parts = {title.lower().replace(" ", "-"): (title, body) for title, body in _parts(run, state, changes)}
    links = tag("nav", (tag("a", title, href=f"#{anchor}") for anchor, (title, _) in parts.items()))
    main = tag(
        "main", (tag("section", tag("h2", title), body, id=key) for key, (title, body) in parts.items())
    )
    body = tag("body", _header(state, changes), links, main)
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _header(state: RunState, changes: Changes) -> Markup:
    figures: dict[str, Child] = {
        **{name: (value, " ", tag("small", whole)) for name, value, whole in progress(state)},
        "Elapsed": duration(state.elapsed),
        "New tokens": f"{'~' if state.usage.estimated else ''}{state.usage.total:,}",
        "Cost": cost(state.usage),
    }
    started = f"{datetime.fromtimestamp(state.started_at, UTC):%Y-%m-%d %H:%M} UTC"
    notes = [placeholder_note(state), "The run was still live when this was written." * state.status.live]
    return tag(
        "header",
        tag("h1", one_line(state.started.name, 80), " ", badge(state.status)),
        tag("p", headline(state)),
        tag("p", f"Started {started}. {totals(state)}", class_="aside"),
        (tag("p", note, class_="notice") for note in notes if note),
        branches_html(changes),
        _ending(state),
        tag("dl", (tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items())),
    )


def _ending(state: RunState) -> Iterator[Markup]:
    if how := ending(state):
        what = tag("p", tag("b", how.happened), " ", how.kept)
        yield tag(
            "div",
            what,
            tag("p", how.advice, " ", tag("code", how.command, class_="command")),
            class_="ending",
        )


def _parts(run: StoredRun, state: RunState, changes: Changes) -> Iterator[tuple[str, Child]]:
    if changes.rows:
        yield "Changes", changes_html(changes, state)
    if report := result_report(run):
        yield "Report", tag("div", Markup(markdown_html(report)), class_="report")
    for section in sections(state, _MOST):
        if section.title == "Failures":
            yield section.title, _failures(state)
        # The timeline and the costs tell the phases.
        elif section.title != "Phases":
            yield section.title, tag("pre", "\n".join(section.lines))
    if state.calls:
        yield "Timeline", timeline(state)
        yield "Cost", costs(state)
    if (result := result_text(run, indent=2)) is not None:
        yield "Result", _long_text(result, f"mcp-workflows status {state.run_id} --view result")
    if state.log_lines:
        log = "\n".join(run.reader.log())
        yield "Log", _long_text(log, f"mcp-workflows status {state.run_id} --view log")
    if state.calls:
        yield "Calls", call_folds(state, run.reader)


def _long_text(text: str, command: str) -> Iterator[Markup]:
    yield tag("pre", shown := head_and_tail(text, _TEXT_BYTES))
    if shown != text:
        yield tag("p", "It is cut. To read it whole: ", tag("code", command), class_="aside")


def _failures(state: RunState) -> Iterator[Markup]:
    causes: dict[str, list[CallState]] = defaultdict(list)
    for call in state.calls:
        if call.cause:
            causes[call.cause].append(call)
    for cause, calls in sorted(causes.items(), key=lambda item: -len(item[1])):
        summary = tag("summary", badge("failed", cause), counted(len(calls), "call"))
        items = (
            tag(
                "li", tag("a", call_name(call), href=f"#call-{call.number}"), " ", one_line(call.message, 300)
            )
            for call in calls
        )
        yield tag("details", summary, tag("ul", items), open="" if len(calls) <= _UNFOLDED_FAILURES else None)
