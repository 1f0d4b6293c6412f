"""What the run knows to be partial and the script does not, put into a result that lists its own gaps."""

import json
import re
from collections.abc import Sequence

_PUNCTUATION = re.compile(r"[\\`*_\[\]<>&@#!|~]")


def with_gaps(result: str, gaps: Sequence[str]) -> str:
    """`result` is JSON text. Only an object with a list `notCovered` is changed."""
    try:
        value = json.loads(result) if gaps else None
    except (ValueError, RecursionError):
        return result
    if not (isinstance(value, dict) and isinstance(value.get("notCovered"), list)):
        return result
    value["notCovered"] += gaps
    if value.get("complete") is True and isinstance(value.get("summary"), str):
        value["summary"] = f"Incomplete. {value['summary']}"
    if "complete" in value:
        value["complete"] = False
    if isinstance(value.get("report"), str):
        lines = "".join(f"- {_as_markdown(gap)}\n" for gap in gaps)
        value["report"] = f"**Incomplete.**\n\n{lines}\n{value['report']}"
    return json.dumps(value)


def _as_markdown(text: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", " ".join(text.split()))
