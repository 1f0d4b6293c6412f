"""`vote`, by the same rules as in javascript/workflow.js."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from sandbox_worker.python.asyncio_facade import gather
from sandbox_worker.python.scheduler import Future, Scheduler

_MOST_VOTERS = 25
_DEEPEST_RULE = 8
_YES_OR_NO = {
    "type": "object",
    "required": ["reason", "verdict"],
    "properties": {"reason": {"type": "string"}, "verdict": {"type": "boolean"}},
}


def start_vote(
    scheduler: Scheduler, agent: Callable[[str, dict[str, Any]], Future], prompt: Any, options: dict[str, Any]
) -> Future:
    """Asks no more voters at a time than could make a majority of all, and none once that is settled."""
    options = {key: value for key, value in options.items() if value is not None}
    briefs = _briefs(options.pop("voters", 3))
    schema = options.setdefault("schema", _YES_OR_NO)
    keys = _compared_keys(schema, options.pop("by", None))
    if not isinstance(prompt, str):
        raise TypeError("the prompt of vote() must be text")
    if "resume" in options or "operator" in options:
        raise TypeError("voters must not share a conversation: give vote() fork, not resume or operator")
    majority = len(briefs) // 2 + 1

    def ask(number: int) -> Future:
        labelled = "label" in options and len(briefs) > 1
        label = {"label": f"{options['label']} #{number + 1}"} if labelled else {}
        return agent(f"{prompt}\n\n{briefs[number]}" if briefs[number] else prompt, options | label)

    def choice(answer: Any) -> str:
        compared = [answer.get(key) for key in keys] if keys and isinstance(answer, dict) else answer
        return json.dumps(compared, sort_keys=True)

    async def count() -> dict[str, Any]:
        votes: list[Any] = []
        asked, agreed, leading = 0, 0, ""
        while 0 < (wanted := majority - agreed) <= len(briefs) - asked:
            answers = await gather(scheduler, *map(ask, range(asked, asked + wanted)), return_exceptions=True)
            asked += wanted
            for answer in answers:
                if isinstance(answer, BaseException):
                    raise answer
            votes += [answer for answer in answers if answer is not None]
            if votes:
                [(leading, agreed)] = Counter(map(choice, votes)).most_common(1)
        winner = next(vote for vote in votes if choice(vote) == leading) if agreed >= majority else None
        return {"answer": winner, "agreed": agreed, "votes": votes, "failed": asked - len(votes)}

    return scheduler.start_now(count())


def _briefs(voters: Any) -> list[str]:
    if type(voters) is int and 1 <= voters <= _MOST_VOTERS:
        return [""] * voters
    listed = list(voters) if isinstance(voters, list | tuple) else []
    if 1 <= len(listed) <= _MOST_VOTERS and all(isinstance(brief, str) for brief in listed):
        return listed
    raise ValueError(f"voters must be a number from 1 to {_MOST_VOTERS}, or a list with one text for each")


def _compared_keys(schema: Any, by: Any) -> list[str]:
    """Voters never word a reason alike, so only the properties with a fixed set of values are compared."""
    properties = (schema.get("properties") if isinstance(schema, dict) else None) or {}
    if by is None:
        # All voters agree on a constant, so it tells nothing.
        fixed = {key: rule for key, rule in properties.items() if _has_fixed_values(rule, schema)}
        return [key for key, rule in fixed.items() if "const" not in rule and len(rule.get("enum", ())) != 1]
    if not isinstance(by, str) or by not in properties:
        raise TypeError(f"by must name a property of the schema of vote(): {', '.join(properties)}")
    return [by]


def _has_fixed_values(rule: Any, root: Any, depth: int = 0) -> bool:
    if not isinstance(rule, dict) or depth > _DEEPEST_RULE:
        return False
    kinds = rule.get("type") if isinstance(rule.get("type"), list) else [rule.get("type")]
    if "enum" in rule or "const" in rule or all(kind in ("boolean", "null") for kind in kinds or ()):
        return True
    parts = list(rule.get("allOf") or ())
    if isinstance(reference := rule.get("$ref"), str):
        target = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        parts.append(target)
    choices = rule.get("anyOf") or rule.get("oneOf") or [None]
    return all(_has_fixed_values(each, root, depth + 1) for each in choices) or any(
        _has_fixed_values(each, root, depth + 1) for each in parts
    )
