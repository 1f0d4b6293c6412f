"""A run's report as one HTML page that runs no script and loads nothing."""

from mcp_workflows.reports.html.page import html_report, style_sheet

__all__ = ["html_report", "style_sheet"]
