"""The live view of a run, as an MCP App (SEP-1865): one page that loads nothing, and the data that it shows.

The page asks `workflow_status` for that data and steers with `workflow_stop`, so it needs no tool of its own.
"""

from importlib.resources import files

from mcp_workflows.reports.html import style_sheet
from mcp_workflows.server.live_view.snapshot import reply

__all__ = ["META", "URI", "page", "reply"]

URI = "ui://mcp-workflows/run"
# It names no domain, so a host allows the page no network.
META = {"ui": {"prefersBorder": True}}


def page() -> str:
    html, style, host, view = (
        files(__package__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.html", "view.css", "host.js", "view.js")
    )
    return html.replace("/* style */", style_sheet() + style).replace("/* script */", host + view)
