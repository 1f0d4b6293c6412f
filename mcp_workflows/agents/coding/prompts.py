"""What a program is told, and how a value is taken from its answer."""

import json
import re
from contextlib import suppress
from typing import Any

from mcp_workflows.domain.backend import AgentTask
from mcp_workflows.domain.text import well_formed

_ROLE = (
    "You are a sub-agent in a workflow. Nobody can answer questions or approve anything. "
    "Your last message is handed to a script as your result, so put the whole result in it."
)
_PLAIN_KEYWORDS = {"type", "description", "title", "enum", "required", "properties", "items"}
_FENCED = re.compile(r"^```\w*\s*\n(.*?)\n\s*```", re.DOTALL | re.MULTILINE)


def instructions(task: AgentTask, whereabouts: str) -> str:
    return well_formed(f"{_ROLE}\n\n{whereabouts}\n\n{task.instructions}".strip())


def how_to_answer(schema: dict[str, Any] | None) -> str:
    """What a prompt must add for a schema that the program cannot take itself."""
    if schema is None:
        return ""
    return well_formed(
        "\n\nYour last message must be one JSON value and nothing else. It must meet this JSON Schema:\n"
        + json.dumps(schema, ensure_ascii=False)
    )


def is_plain(schema: dict[str, Any] | None, *, closed: bool) -> bool:
    """Whether a program's own schema support can take it unchanged. Others are put in the prompt.

    `closed` asks for what OpenAI calls strict: no other field is allowed, and none is optional.
    """

    def plain(node: Any) -> bool:
        if not isinstance(node, dict) or not isinstance(node.get("type"), str):
            return False
        fields, others = node.get("properties", {}), node.get("additionalProperties", True)
        if not node.keys() - {"additionalProperties"} <= _PLAIN_KEYWORDS or not isinstance(others, bool):
            return False
        if node["type"] == "array":
            return plain(node.get("items"))
        strict = fields and not others and set(node.get("required", ())) == fields.keys()
        if closed and node["type"] == "object" and not strict:
            return False
        return all(map(plain, fields.values()))

    return schema is not None and schema.get("type") == "object" and plain(schema)


def json_in(answer: str) -> str:
    """The JSON text in an answer that may wrap it in a fence or lead up to it, else the answer."""
    starts = [match.start() for match in re.finditer(r"^[\[{]", answer, re.MULTILINE)]
    for candidate in (answer, *reversed(_FENCED.findall(answer)), *(answer[start:] for start in starts[:1])):
        with suppress(ValueError, RecursionError):
            json.loads(candidate)
            return candidate.strip()
    return answer
