"""A part never passes for the whole."""

import json
import re

import pytest

from tests.support.model_server import Answer, Call

pytestmark = pytest.mark.anyio

PRICED = '[prices."{}"]\ninput = 1\noutput = 100\n'


def priced(workflows, model):
    workflows.configure(PRICED.format(model.environment("openai-chat")["MCP_WORKFLOWS_MODEL"]))


async def test_a_hurried_answer_is_a_gap_and_goes_on_in_a_resume(workflows, model):
    def respond(request):
        if any("left undone. Then" in text for text in request.user_texts):
            return "whole"
        return "part" if request.tool_results else Answer(calls=[Call("list", {})])

    model.respond = respond
    script = (
        "return {found: await agent('look', {maxTurns: 2}), complete: true, notCovered: [], report: '# Hi'}"
    )
    first = await workflows.run(script)
    assert first.status == "completed_with_errors"
    assert first.result["complete"] is False
    assert "'look' was told to wrap up" in first.result["notCovered"][0]
    assert first.result["report"].startswith("**Incomplete.**")
    assert (await workflows.run(resume=first.id, reuse="finished")).status == "completed_with_errors"
    second = await workflows.run(resume=first.id)
    assert (second.status, second.result["found"], second.result["complete"]) == ("completed", "whole", True)
    assert (await workflows.run(resume=second.id)).status == "completed"
    assert len(model.requests) == 3


def long_list(last):
    return [f"finding {number} {'x' * 60}" for number in range(399)] + [last]


async def test_an_agent_can_read_the_whole_of_a_long_input(workflows, model):
    findings = long_list("last")

    def respond(request):
        if request.first_prompt.startswith("find"):
            return Answer(value=findings)
        if request.tool_results:
            return request.tool_results[0]
        return Answer(
            calls=[
                Call(
                    "read",
                    {"path": re.search(r"- f: (.*)", request.first_prompt)[1], "offset": 201, "limit": 2},
                )
            ]
        )

    model.respond = respond
    script = """await agent('find {}', {{label: 'f', schema: {{type: 'array'}}}})
    return await agent('rank', {{inputs: 'f'}})"""
    first = await workflows.run(script.format(1))
    assert first.status == "completed"
    assert json.dumps(findings[200]) in first.result
    findings[200] = findings[200].replace("x", "y")
    assert json.dumps(findings[200]) in (await workflows.run(script.format(2), resume=first.id)).result


@pytest.mark.needs("bash", "confinement")
@pytest.mark.parametrize(
    ("options", "status"), [("{}", "completed_with_errors"), ("{allowTruncated: true}", "completed")]
)
async def test_cut_output_is_an_error_unless_the_script_expects_it(workflows, options, status):
    first = await workflows.run(f"return (await shell('seq 500000', {options})).truncated", model="mock")
    assert (first.status, first.result) == (status, True)
    assert (await workflows.run(resume=first.id)).status == status


async def test_long_answers_overshoot_the_budget_by_one_at_most_and_the_chain_is_summed(workflows, model):
    priced(workflows, model)
    # 2.50 USD each.
    model.respond = lambda _: Answer("long", output_tokens=25_000, delay=0.05)
    first = await workflows.run("await pipeline([...Array(16).keys()], n => agent(`${n}`))")
    assert 25 <= first.json["usage"]["cost_usd"] < 27.6
    second = await workflows.run(resume=first.id)
    third = await workflows.run(resume=second.id)
    assert third.json["chain_cost_usd"] == pytest.approx(40, abs=0.1)
    assert "the chain's cost is: $40.0" in third.report
