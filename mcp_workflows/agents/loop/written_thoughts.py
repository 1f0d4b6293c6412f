"""Thoughts that a server's parser left in front of a model's answer."""

import json
import re
from contextlib import suppress

_START = re.compile(r"<(?:\w+:)?think(?:ing)?>|\[THINK\]")
# A template that opens the thought itself leaves only this in the text.
_END = re.compile(r"</(?:\w+:)?think(?:ing)?>|\[/THINK\]|<\|channel\|>final<\|message\|>")
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[.,;:)](?:\s|$)")


def without_thoughts(text: str) -> str:
    """An answer that only speaks of the tags stays whole."""
    while end := next((tag for tag in _END.finditer(text) if not _is_mentioned(tag)), None):
        if not _is_thought(text[: end.start()], text):
            break
        text = text[end.end() :].lstrip()
    return text


def _is_mentioned(tag: re.Match[str]) -> bool:
    """Whether it is in quotes, or is a word in a sentence."""
    text = tag.string
    before = text[text.rfind("\n", 0, tag.start()) + 1 : tag.start()]
    after = text[tag.end() :].partition("\n")[0]
    if any(before.count(quote) % 2 and quote in after for quote in '`"'):
        return True
    if before.endswith("'") and after.startswith("'"):
        return True
    return (
        before.endswith((" ", "("))
        and not _START.match(text.lstrip())
        and bool(_SENTENCE_GOES_ON.match(after))
    )


def _is_thought(before: str, text: str) -> bool:
    start = _START.search(before)
    if (start and before[: start.start()].strip()) or before.count("```") % 2:
        return False
    with suppress(ValueError, RecursionError):
        json.loads(text, strict=False)
        return False
    return not before.lstrip().startswith("<tool_call>")
