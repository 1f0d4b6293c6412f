"""What a model's name says of who made it."""

import re

# The maker's own name for a model, inside a name such as us.anthropic.claude-opus-5-5-v1:0.
MAKERS_NAME = re.compile(r"(?<![a-z])(claude|gpt(?!-oss)|gemini)-[a-z0-9.-]+")
# Open models are often named after the one that they were taught by.
OPEN_MODEL = re.compile(r"distill|gguf|(?<![a-z\d])(\d+b\b|qwen|llama|gemma|mistral|glm|deepseek)")


def makers_name(model: str) -> re.Match[str] | None:
    return None if OPEN_MODEL.search(model.lower()) else MAKERS_NAME.search(model.lower())


def is_makers_model(model: str) -> bool:
    """Whether the name is that of a Claude, GPT or Gemini model, which only their makers run."""
    return makers_name(model) is not None
