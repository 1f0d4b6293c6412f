"""A result's `report` comes first in every view, and nothing in it can load or run anything."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from mcp_workflows.cli.inspect import print_run
from mcp_workflows.reports.html import html_report
from mcp_workflows.reports.safe_markdown import markdown_html, safe_markdown
from mcp_workflows.reports.views import view_text

pytestmark = pytest.mark.anyio

SOUND = (
    "## Review\n\n- **a** `<b>` [docs](https://example.com)\n\n"
    "| a | b |\n|---|--:|\n| 1 | 2 |\n\n```\n<i>\n```"
)
ACTIVE = re.compile(r"<(?:script|img|!--|div)|href=\"(?!https?://)")


class Careless(MarkdownIt):
    def validateLink(self, url):
        return True


async def test_the_report_comes_first_in_the_status_the_file_and_the_page(workflows, capsys):
    report = f"{SOUND}\n\n<script>x</script> ![a](https://example.com/a.png) \x1b[2J\n\n````\nopen"
    done = await workflows.run("await agent('a'); return args", args={"report": report}, model="mock")
    print_run(done.run, json=False)
    for text in (capsys.readouterr().out, done.report):
        assert text.startswith("completed ")
        assert text.index("placeholders") < text.index(SOUND) < text.index("tokens in")
        assert "\x1b" not in text
    assert f"not a model's work.\n\n{SOUND}" in view_text(done.run, "report")
    assert "<h2>The run</h2>" in Careless().render(done.report)
    assert not ACTIVE.search(Careless().render(done.report))
    page = html_report(done.run)
    assert re.search('<section id="(.*?)"', page)[1] == "report"
    assert "<strong>a</strong> <code>&lt;b&gt;</code>" in page
    assert '<td class="align-right">2</td>' in page
    assert "<script" not in page and "<img" not in page
    assert done.result["report"] == report


@pytest.mark.parametrize(
    "result", [{"report": {"a": 1}}, {"report": " "}, {"a": {"report": "x"}}, ["report"]]
)
async def test_any_other_result_is_shown_as_before(workflows, capsys, result):
    done = await workflows.run("return args", args=result, model="mock")
    print_run(done.run, json=False)
    assert '"report"' in capsys.readouterr().out.partition("Result:\n")[2]


async def test_the_report_alone_tells_of_a_run_that_went_wrong(workflows):
    failed = await workflows.run("throw new Error('no such branch')", model="mock")
    assert "no such branch" in view_text(failed.run, "report")
    partly = await workflows.run(
        "await pipeline([1], x => x.no.such); return {report: 'Fine.'}", model="mock"
    )
    assert "completed_with_errors" in view_text(partly.run, "report")


def test_no_markdown_stays_active_or_swallows_what_follows():
    pieces = [
        *("<script>", "<div>", "<!--", "<img src=x>", "<javascript:x>", "![a](https://a)", "![a]", "[a]"),
        *("[a](javascript:x)", "\n\n[a]: data:x\n", "`", "``", "```", "~~~", "\\", "\n", "\n\n", "> ", "- "),
        *("    ", "a", " | ", "\n|-|-|\n", "\r", "]", "("),
    ]
    draw, viewer = random.Random(18), Careless().enable("table")
    for _ in range(2000):
        text = "".join(draw.choices(pieces, k=draw.randint(1, 8)))
        shown = viewer.render(f"{safe_markdown(text)}\n\n## Next")
        assert not ACTIVE.search(shown + markdown_html(text)), text
        assert shown.endswith("<h2>Next</h2>\n"), text
