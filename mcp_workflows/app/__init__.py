"""Wiring: what the server, the command line and the inspector launch and find runs through."""

from mcp_workflows.app.application import App

__all__ = ["App"]
