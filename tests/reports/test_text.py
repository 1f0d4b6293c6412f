"""Reports as text and Markdown."""

import pytest
from markdown_it import MarkdownIt

from mcp_workflows.reports.status import status_text
from mcp_workflows.reports.views import view_text

pytestmark = pytest.mark.anyio

SLY = "```\n<script>x</script> ![a](http://localhost/a) \x1b[2J\x07\u202e"


async def test_what_a_script_wrote_stays_text_in_every_view(workflows):
    script = f"""
        export const meta = {{ name: {SLY!a} }}
        phase(args); log(args); await agent(args, {{ label: args, [args]: 1 }})
        await parallel([() => {{ throw new Error(args) }}])
        return args"""
    outcome = await workflows.run(script, args=SLY, model="mock")
    views = [view_text(outcome.run, view, 1) for view in ("result", "agents", "agent", "log")]
    for text in (outcome.report, status_text(outcome.state, 8000), *views):
        assert "<script>" in text
        assert not set(text) & set("\x1b\x07\u202e")
    page = MarkdownIt().render(outcome.report)
    assert "<script>" not in page
    assert "<img" not in page


async def test_a_report_that_lists_only_the_first_calls_says_how_to_get_the_rest(workflows, monkeypatch):
    monkeypatch.setattr("mcp_workflows.reports.markdown._LISTED_CALLS", 2)
    outcome = await workflows.run("for (const name of 'abc') await agent(name)", model="mock")
    assert "#2 b" in outcome.report
    assert "#3 c" not in outcome.report
    assert f"mcp-workflows status {outcome.id} --view agents" in outcome.report


async def test_a_refusal_that_ends_the_run_is_told_once(workflows):
    script = "try { await agent('a', {shema: 1}) } catch {}\nawait agent('b', {lable: 1})"
    text = status_text((await workflows.run(script, model="mock")).state, 8000)
    assert text.count("Did you mean 'schema'") == text.count("Did you mean 'label'") == 1


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("await agent(`Check ${{a: 1}}`)", "JSON.stringify"),
        ("return (await agent('a')).text", "Use the answer itself"),
        ("await agent('a', {schema: {bugs: 'string'}})", "would check nothing"),
        ("async function main() { await agent('a') }\nmain()", "return await main()"),
        ("await pipeline([1], () => { agent('a') })", "must `return` its call"),
    ],
)
async def test_a_slip_that_throws_nothing_is_named_in_the_report(workflows, script, advice):
    assert advice in status_text((await workflows.run(script, model="mock")).state, 8000)
