"""The coding agents that are MCP clients too, and what their users must know before a run drives them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CodingClient:
    spec: str
    title: str
    terms: str


CLAUDE_CODE = CodingClient(
    "claude-code",
    "Claude Code",
    "Each agent counts against the plan that it is signed in to, and Anthropic's terms limit automated use "
    "of a subscription: https://code.claude.com/docs/en/legal-and-compliance",
)
CODEX = CodingClient(
    "codex",
    "Codex",
    "Each agent counts against the plan or key that it is signed in with, under OpenAI's terms: "
    "https://help.openai.com/en/articles/11369540-codex-in-chatgpt",
)
GEMINI_CLI = CodingClient(
    "acp:gemini",
    "Gemini CLI",
    "Each agent is paid by the API key or organization's account that it uses, under Google's terms.",
)
OPENCODE = CodingClient(
    "acp:opencode",
    "opencode",
    "Each agent is paid through the provider that it is connected to, under that provider's terms.",
)
