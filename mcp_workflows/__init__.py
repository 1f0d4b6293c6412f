"""Run multi-agent workflow scripts from any MCP client."""
