"""The live view of a run, as an MCP App (SEP-1865): one page that loads nothing, and the data that it shows.

The page reads with `workflow_status`, steers with `workflow_stop` and resumes with `workflow`, so it needs no
tool of its own.
"""

from importlib.resources import files

from mcp_workflows.reports.html import style_sheet
from mcp_workflows.server.live_view.launches import Launches
from mcp_workflows.server.live_view.queries import reply

__all__ = ["META", "URI", "Launches", "page", "reply"]

URI = "ui://mcp-workflows/run"
# It names no domain, so a host allows the page no network.
META = {"ui": {"prefersBorder": True}}

# The scripts become one module. The last one starts the page.
_SCRIPTS = ("host.js", "dom.js", "header.js", "changes.js", "overview.js", "transcript.js", "view.js")


def page() -> str:
    html, style, *scripts = (
        files(__package__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.html", "view.css", *_SCRIPTS)
    )
    return html.replace("/* style */", style_sheet() + style).replace("/* script */", "\n".join(scripts))
