"""Thoughts that a server's parser left in front of a model's answer."""

import json
import re
from contextlib import suppress

_START = re.compile(r"<(?:\w+:)?think(?:ing)?>|\[THINK\]")
# A template that opens the thought itself leaves only this in the text.
_END = re.compile(r"</(?:\w+:)?think(?:ing)?>|\[/THINK\]|<\|channel\|>final<\|message\|>")
_SENTENCE_GOES_ON = re.compile(r" [a-z-]|[.,;:)](?:\s|$)")


def without_thoughts(text: str) -> str:
    """An answer that only speaks of the tags stays whole."""
    is_first = True
    while end := next((tag for tag in _END.finditer(text) if not _is_mentioned(tag, is_first)), None):
        if not _is_thought(text[: end.start()], text):
            break
        text, is_first = text[end.end() :].lstrip(), False
    return text


def _is_mentioned(tag: re.Match[str], is_first: bool) -> bool:
    """Whether it is in quotes, or is a word in a sentence."""
    text = tag.string
    before = text[text.rfind("\n", 0, tag.start()) + 1 : tag.start()]
    after = text[tag.end() :].partition("\n")[0]
    if any(before.count(quote) % 2 and quote in after for quote in '`"'):
        return True
    if "'" in before and after.startswith("'"):
        return True
    if not re.search(r"[^.!?] $|\($", before) or _START.match(text.lstrip()):
        return False
    return not is_first or bool(_SENTENCE_GOES_ON.match(after))


def _is_thought(before: str, text: str) -> bool:
    start = _START.search(before)
    if (start and before[: start.start()].strip()) or before.count("```") % 2:
        return False
    with suppress(ValueError, RecursionError):
        json.loads(text, strict=False)
        return False
    return not before.lstrip().startswith("<tool_call>")
