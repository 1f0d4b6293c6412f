"""Made-up values that meet a JSON Schema."""

from mcp_workflows.agents.placeholders.values import placeholder

__all__ = ["placeholder"]
