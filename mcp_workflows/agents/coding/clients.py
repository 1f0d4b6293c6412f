"""The coding agents that are MCP clients too, and what their users must know before a run drives them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CodingClient:
    spec: str
    title: str
    # In short lines, as a dialog in a terminal may cut long ones.
    terms: str


CLAUDE_CODE = CodingClient(
    "claude-code",
    "Claude Code",
    "They count against your plan, and Anthropic's terms limit such use:\n"
    "https://code.claude.com/docs/en/legal-and-compliance",
)
CODEX = CodingClient(
    "codex",
    "Codex",
    "They count against your plan or stored key, under OpenAI's terms:\n"
    "https://help.openai.com/en/articles/11369540-codex-in-chatgpt",
)
GEMINI_CLI = CodingClient(
    "acp:gemini",
    "Gemini CLI",
    "They are paid by the API key or organization's account that it uses, under Google's terms.",
)
OPENCODE = CodingClient(
    "acp:opencode",
    "opencode",
    "They are paid through the provider that it is connected to, under that provider's terms.",
)
