"""The scripted model of the demo. It has an edit for each fault of the example, and approves every review."""

from dataclasses import dataclass
from typing import Any

_STUB = "\n    raise NotImplementedError"


@dataclass(frozen=True)
class _Fix:
    file: str
    subject: str
    # The text to replace, and then what each try puts in its place.
    texts: tuple[str, ...]


def _body(file: str, subject: str, docstring_end: str, body: str) -> _Fix:
    return _Fix(file, subject, (docstring_end + _STUB, f"{docstring_end}\n    {body}"))


# The fixes, each by a word of the cause that it is for.
_FIXES = {
    "parse_price": _body("prices.py", "read prices", '"3.50"."""', "return round(float(text) * 100)"),
    "format_price": _body("prices.py", "write prices", '350."""', 'return f"{cents / 100:.2f}"'),
    "discount": _body("discounts.py", "give discounts", 'on."""', "return cents // 10 * (cents >= 2000)"),
    # Its first try breaks a test that passed, so that the gate has something to reject.
    "words.py": _Fix(
        "words.py", "count one thing right", ('{noun}s"', '{noun}"', '{noun}" + "s" * (count != 1)')
    ),
}


class ScriptedModel:
    """A `SamplingChannel`, so that the real tool loop runs its calls."""

    supports_tools = True

    async def sample(self, request: dict[str, Any]) -> dict[str, Any]:
        calls = _calls([message["content"] for message in request["messages"]])
        number = len(request["messages"])
        content = [
            {"type": "tool_use", "id": f"call-{number}-{index}", "name": name, "input": arguments}
            for index, (name, arguments) in enumerate(calls)
        ]
        return {"role": "assistant", "model": "scripted", "stopReason": "toolUse", "content": content}


def _calls(contents: list[Any]) -> list[tuple[str, dict[str, Any]]]:
    blocks = [block for each in contents for block in (each if isinstance(each, list) else [each])]
    prompts = [block["text"] for block in blocks if block["type"] == "text"]
    if prompts[0].startswith("Review"):
        return [("final_result", {"reason": "The scripted reviewer approves everything.", "approve": True})]
    causes = [line for line in prompts[0].splitlines() if line.startswith("Cause: ")]
    fixes = [fix for word, fix in _FIXES.items() if any(word in cause for cause in causes)]
    tries = [(fix, fix.texts[len(prompts) - 1 : len(prompts) + 1]) for fix in fixes]
    edits = [(fix.file, *texts) for fix, texts in tries if len(texts) == 2]
    if edits and blocks[-1]["type"] == "text":
        return [
            call
            for file, old, new in edits
            for call in (("read", {"path": file}), ("edit", {"path": file, "old_text": old, "new_text": new}))
        ]
    subject = " and ".join(fix.subject for fix in fixes).capitalize()
    answer = {"status": "done" if edits else "gave_up", "account": "A scripted edit.", "subject": subject}
    return [("final_result", answer)]
