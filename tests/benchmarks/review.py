"""What one fixed review is billed, by today's `code-review` and by that of the first release.

The scripted model needs the same things in both: each changed function whole, and where it is called. It
reads or searches for whichever its prompt lacks. Five reports, in five wordings, name two bugs.
"""

import json
import subprocess
from pathlib import Path

from tests.benchmarks.figures import Figure
from tests.benchmarks.prefix_cache import PrefixCache
from tests.benchmarks.server import serving
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import make_repository, write_files

_FIRST_RELEASE = "09b69f6:saved-workflows/code-review.js"
_CHANGED = ("orders", "prices", "stock")
_FUNCTIONS, _STEPS = 12, 24
_TARGET = 5600
_REPORTS = {
    "logic": [("orders", "The bound is off by one"), ("prices", "The wrong rate is applied")],
    "callers": [("orders", "Callers lose their last item")],
    "failures": [("prices", "Totals come out too high")],
    "security": [("orders", "A customer can skip a charge")],
}
# Anthropic's prices for a cache read and a cache write, as parts of the price of plain input.
_READ_PRICE, _WRITE_PRICE = 0.1, 1.25


def billed():
    """the input tokens that a fixed code review is billed, now and in the first release"""
    old = subprocess.run(["git", "show", _FIRST_RELEASE], cwd=Path(__file__).parent, capture_output=True)
    with ModelServer() as model, serving(model.environment("anthropic")) as server:
        calls = "".join(f"{name}.{name}_5(basket)\n" for name in _CHANGED)
        make_repository(
            server.project, {f"{name}.py": _module(name) for name in _CHANGED} | {"shop.py": calls}
        )
        changed = {
            f"{name}.py": _module(name).replace("(basket, 5, 12)", "(basket, 5, 13)") for name in _CHANGED
        }
        write_files(server.project, changed)

        def measure(**workflow):
            model.respond = cached = PrefixCache(_respond)
            model.requests.clear()
            reply = server.call("workflow", wait=True, **workflow)
            assert reply.text.startswith("completed "), reply.text
            findings = json.loads((server.home / "runs" / reply.run_id / "result.json").read_bytes())[
                "findings"
            ]
            agents = sum(not request.tool_results for request in model.requests)
            tokens = sum(
                each.input_tokens + each.cache_read * _READ_PRICE + each.cache_write * _WRITE_PRICE
                for each in cached.answers
            )
            facts = f"{agents} agents, {len(model.requests)} requests, {len(findings)} findings for 2 bugs"
            return tokens, f"{tokens:,.0f} tokens; {facts}"

        now, shown = measure(name="code-review")
        if old.returncode:
            yield Figure("Billed input of a review (this clone lacks the first release)", shown)
            return
        before, shown_before = measure(script=old.stdout.decode())
        yield Figure("Billed input of a review, first release", shown_before)
        yield Figure("Billed input of a review", shown, f"under {_TARGET:,}", now < min(before, _TARGET))


def _module(name):
    return "\n\n".join(_function(name, number) for number in range(_FUNCTIONS))


def _function(name, number):
    steps = "".join(f"    total += {name}_step(basket, {number}, {step})\n" for step in range(_STEPS))
    return f"def {name}_{number}(basket):\n    total = 0\n{steps}    return total\n"


def _respond(request):
    prompt = request.first_prompt
    if prompt.startswith("Group the duplicates"):
        reports = [json.loads(line) for line in prompt.split("\n") if line.startswith('{"id"')]
        groups = [[each["id"] for each in reports if each["file"] == f"{name}.py"] for name in _CHANGED[:2]]
        return Answer(value={"groups": groups})
    verifies = "Try to refute" in prompt
    subjects = [name for name in _CHANGED if not verifies or f'"file": "{name}.py"' in prompt]
    if not request.tool_results and (calls := [call for name in subjects for call in _missing(name, prompt)]):
        return Answer(calls=calls)
    if verifies:
        return Answer(value={"reason": "Traced.", "verdict": "confirmed"})
    reports = next((found for angle, found in _REPORTS.items() if f"angle is {angle}" in prompt), [])
    rest = {"line": 160, "severity": "high", "detail": "It goes wrong.", "fix": "Put it back."}
    findings = [{"file": f"{name}.py", "title": title, **rest} for name, title in reports]
    return Answer(value={"couldRead": True, "findings": findings})


def _missing(name, prompt):
    if not all(line in prompt for line in _function(name, 5).splitlines()):
        yield Call("read", {"path": f"{name}.py"})
    if f"{name}.{name}_5(basket)" not in prompt:
        yield Call("search", {"pattern": f"{name}_5"})
