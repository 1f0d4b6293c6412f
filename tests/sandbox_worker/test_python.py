"""Python scripts behave as they do in plain Python, or are refused with what to write instead."""

import ast
import json
import re
import textwrap
from pathlib import Path

import pytest

from tests.sandbox.host import fresh_worker, run_alone

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parent


def sections(name):
    parts = re.split(r"^#: (.*)\n", (HERE / name).read_text(encoding="utf-8"), flags=re.MULTILINE)
    return list(zip(parts[1::2], parts[2::2], strict=True))


async def in_plain_python(body):
    async def agent(prompt, **options):
        return f"<{prompt}>"

    namespace = {"agent": agent, "__name__": __name__}
    exec("async def script():\n" + textwrap.indent(body, "    "), namespace)
    return json.loads(json.dumps(await namespace["script"]()))


@pytest.mark.parametrize("body", [pytest.param(body, id=name) for name, body in sections("idioms.txt")])
async def test_an_idiom_gives_what_plain_python_gives(run_shared, body):
    outcome = await run_shared("python", body)
    assert outcome.result == await in_plain_python(body)
    assert outcome.of("caught") == []


@pytest.mark.parametrize(("expected", "body"), sections("departures.txt"))
async def test_a_departure_from_plain_python_gives_what_its_author_meant(run_shared, expected, body):
    assert (await run_shared("python", body)).result == ast.literal_eval(expected)


@pytest.mark.parametrize(("advice", "body"), sections("refusals.txt"))
async def test_what_leads_out_of_the_script_is_refused(run_shared, advice, body):
    error = (await run_shared("python", body)).error
    assert advice in error.message
    assert error.line


async def test_a_refused_construct_is_found_before_anything_runs():
    async with fresh_worker() as worker:
        refusal = await worker.load(0, "python", "await agent('a')\nif False:\n    import socket")
    assert (refusal.line, refusal.column) == (3, 5)


DOCS = (HERE.parents[1] / "docs/reference/python.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("body", re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL))
async def test_the_documented_examples_run(body):
    outcome = await run_alone("python", body)
    assert outcome.result
    assert outcome.of("caught") == []


async def test_every_documented_module_can_be_imported():
    section = DOCS.partition("## Modules")[2].partition("\n## ")[0]
    documented = set(re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE))))
    message = (await run_alone("python", "import numpy")).error.message
    offered = set(message.rstrip(".").rpartition(": ")[2].split(", "))
    assert documented == offered - {"os", "urllib"}
    imports = "".join(f"from {name} import *\n" for name in sorted(offered))
    assert (await run_alone("python", imports + "return 1")).result == 1
