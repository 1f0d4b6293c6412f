"""A dry run whose agents give the answers that the user chose."""

import json

import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.given_answers import GivenAnswers
from tests.support.client import Place, connect
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.anyio

SCRIPT = """
const schema = { type: 'array', items: { type: 'string' } }
const files = await agent('List the files.', { label: 'plan', schema })
return await pipeline(files ?? [], file => agent(`Fix ${file}`, { label: `fix:${file}` }))
"""
ANSWERS = {"plan": ["a.py", "b.py"], "fix:*": "Done.", "fix:b.py": None}


async def dry(workflows, answers, script=SCRIPT, **keywords):
    return await workflows.run(script, dry_run=True, answers=json.dumps(answers), **keywords)


async def test_an_assistant_tries_real_ids_and_a_failure(tmp_path):
    async with connect(Place(tmp_path), "legacy") as assistant:
        for answers in (ANSWERS, json.dumps(ANSWERS)):
            reply = await assistant.run(SCRIPT, dry_run=True, answers=answers)
            assert reply.result == ["Done.", None]
            assert reply.status == "completed_with_errors"
            assert "3 agent calls, however long" in reply


@pytest.mark.parametrize(
    ("label", "key"),
    [("fix:a", "fix:a"), ("fix:b", "fix:?"), ("fix:bb", "fix:*"), ("", "*"), ("app/[id]/a", "app/[id]/*")],
)
def test_the_most_exact_key_wins(label, key):
    keys = ("*", "fix:*", "fix:?", "fix:a", "app/[id]/*")
    assert GivenAnswers(json.dumps(dict.fromkeys(keys))).key_for(label) == key


def test_an_accent_fits_however_it_is_stored():
    assert GivenAnswers('{"cafe\\u0301": 1}').key_for("caf\u00e9") == "cafe\u0301"


async def test_a_value_that_misses_the_schema_and_a_mistyped_label_are_named(workflows):
    outcome = await dry(workflows, {"plan": [1], "plna": []})
    assert "The value of 'plan' in answers does not meet the call's schema: $[0]" in outcome.report
    assert "No agent got the answer for 'plna'. Did you mean plan?" in outcome.report


async def test_a_resume_gets_its_own_answers_and_a_real_one_gets_none(workflows):
    script = "return await agent('Say it.', {label: 'a'})"
    first = await dry(workflows, {"a": "One."}, script)
    second = await dry(workflows, {"a": {"n": 2}}, None, resume=first.id)
    assert second.result == '{"n": 2}'
    with ModelServer(lambda request: "Real.") as server:
        workflows.use(server)
        assert (await workflows.run(resume=second.id)).result == "Real."


@pytest.mark.parametrize(
    ("text", "dry_run", "problem"),
    [
        ("{}", False, "only for a dry run"),
        ("", True, "not valid JSON"),
        ("[1]", True, "a value or null for each label"),
        ('{"a": NaN}', True, "NaN is no JSON value"),
        ('{"a": 1, "a": null}', True, "'a' twice"),
    ],
)
async def test_bad_answers_are_refused(workflows, text, dry_run, problem):
    with pytest.raises(Refusal, match=problem):
        await workflows.run(SCRIPT, model="mock", dry_run=dry_run, answers=text)
