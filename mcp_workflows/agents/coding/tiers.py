"""The small, middle and large models of the coding agents that have their own."""

from mcp_workflows.domain.backend import Tier

# Families, not versions: each program picks its latest of that name.
OWN_MODELS: dict[str, dict[Tier, str]] = {
    "claude-code": {"fast": "haiku", "standard": "sonnet", "deep": "opus"},
    "codex": {"fast": "luna", "standard": "sol", "deep": "astra"},
    "acp:gemini": {"fast": "flash-lite", "standard": "flash", "deep": "pro"},
}


def for_tier(spec: str, tier: Tier) -> str:
    """Any spec but a program's bare name stays as it is, as the user chose that model."""
    return f"{spec}:{OWN_MODELS[spec][tier]}" if spec in OWN_MODELS else spec
