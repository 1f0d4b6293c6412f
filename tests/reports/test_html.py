import base64
import hashlib
import json
import threading
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest

from mcp_workflows.reports.html import calls, html_report
from tests.support.model_server import Answer, Call, ModelServer, in_turn
from tests.support.repository import make_repository

pytestmark = pytest.mark.anyio

HOSTILE = "</pre></title></style><script>alert(1)</script><img src=x onerror=f()>\"'&lt;"


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self._tree = TreeBuilder()
        self.feed(html_report(run))
        self.root = self._tree.close()

    def handle_starttag(self, tag, attrs):
        self._tree.start(tag, dict(attrs))
        if tag == "meta":
            self._tree.end(tag)

    def handle_endtag(self, tag):
        self._tree.end(tag)

    def handle_data(self, data):
        self._tree.data(data)

    def section(self, name):
        return self.root.find(f".//section[@id='{name}']")

    def text(self, name):
        return "".join(self.section(name).itertext())

    def cost_rows(self):
        return {row[0].text: [cell.text for cell in row[1:]] for row in self.section("cost").iter("tr")}


@pytest.fixture
def model(workflows):
    with ModelServer() as server:
        workflows.use(server, "openrouter")
        yield server


async def test_costs_add_up_by_phase_and_model_and_replays_are_free(workflows, model):
    model.respond = lambda _: Answer("ok", charged=0.25)
    script = "phase('A'); await agent('1'); await agent('2'); phase('B'); await agent('3')"
    first = await workflows.run(script)
    rows = Page(first.run).cost_rows()
    assert rows["A"] == ["2", "0", "200", "0", "40", "$0.50"]
    assert (
        rows["openrouter:anthropic/claude-haiku-4.5"]
        == rows["Total"]
        == ["3", "0", "300", "0", "60", "$0.75"]
    )

    page = Page((await workflows.run(script + "; await agent('4')", resume=first.id)).run)
    assert page.cost_rows()["A"] == ["2", "2", "0", "0", "0", "$0.00"]
    assert page.cost_rows()["B"] == ["2", "1", "100", "0", "20", "$0.25"]
    assert [bar.get("class") for bar in page.root.iter("rect")] == ["replayed"] * 3 + ["succeeded"]
    assert page.text("calls").count("Answer\nok") == 4


async def test_unknown_prices_and_estimates_are_shown_as_such(workflows, model):
    workflows.use(model, "ollama")
    model.respond = lambda _: Answer("ok", reports_usage=False)
    page = Page((await workflows.run("await agent('1')")).run)
    *_, tokens_out, cost = page.cost_rows()["Total"]
    assert (tokens_out[0], cost) == ("~", "cost unknown")
    assert "No price is known" in page.text("cost")
    assert "$" not in page.text("cost")


async def test_overlapping_calls_get_their_own_lanes_and_failures_link_to_transcripts(workflows, model):
    together = threading.Barrier(2, timeout=30)

    def respond(request):
        if request.last_prompt == "last":
            return Answer("No.", stop="refusal")
        together.wait()
        return "ok"

    model.respond = respond
    outcome = await workflows.run("await Promise.all([agent('a'), agent('b')]); await agent('last')")
    page = Page(outcome.run)
    first, second, last = page.root.iter("rect")
    assert first.get("y") != second.get("y")
    assert last.get("y") in (first.get("y"), second.get("y"))
    assert float(last.get("x")[:-1]) > float(second.get("x")[:-1])
    assert (last.get("class"), page.section("failures").find(".//a").get("href")) == ("failed", "#call-3")
    assert "Failed: model_refused" in "".join(page.root.find(".//*[@id='call-3']/..").itertext())


async def test_hostile_text_stays_text_and_the_page_loads_nothing(workflows, model):
    model.respond = in_turn(Answer(HOSTILE, calls=[Call(HOSTILE)]), Answer(HOSTILE, stop="refusal"))
    text = json.dumps(HOSTILE)
    outcome = await workflows.run(
        f"""const meta = {{name: {text}, description: 'd'}}
        phase({text}); log({text} + '\\ud83d\\x1b[2J'); await agent({text}, {{label: {text}}})
        await parallel([() => {{ throw new Error({text}) }}]); return {text}"""
    )
    page = Page(outcome.run)
    for name in ("script-errors", "timeline", "cost", "result", "calls"):
        assert HOSTILE in page.text(name)
    assert page.text("log").endswith(HOSTILE + "\ufffd")
    ids = {f"#{element.get('id')}" for element in page.root.iter()}
    for element in page.root.iter():
        assert element.tag not in ("script", "img", "link", "iframe")
        assert not {"src", "style", "onerror"} & set(element.attrib)
        assert element.get("href", "#calls") in ids
    (style,) = page.root.iter("style")
    digest = base64.b64encode(hashlib.sha256(style.text.encode()).digest()).decode()
    policy = page.root.find(".//meta[@http-equiv='Content-Security-Policy']").get("content")
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")
    assert "url(" not in style.text


async def test_a_cut_spares_short_passages_and_says_how_to_get_the_rest(workflows, model, monkeypatch):
    monkeypatch.setattr(calls, "_ALL_CALLS_BYTES", 2000)
    model.respond = lambda _: "start " + "é" * 5000 + " end"
    outcome = await workflows.run("await agent('p'.repeat(900))")
    prompt, answer = (pre.text.strip() for pre in Page(outcome.run).section("calls").iter("pre"))
    assert prompt == "p" * 900
    assert answer.startswith("start") and answer.endswith("end") and len(answer.encode()) <= 1100
    assert f"mcp-workflows status {outcome.id} --agent 1" in Page(outcome.run).text("calls")


async def test_a_kept_worktree_is_listed_with_its_files(workflows, model, project):
    make_repository(project, {})
    model.respond = in_turn(Answer(calls=[Call("write", {"path": "new.txt", "content": "x"})]), "done")
    outcome = await workflows.run("await agent('edit', {isolation: 'worktree'})", access="write")
    text = Page(outcome.run).text("worktrees")
    assert outcome.json["worktrees"][0]["branch"] in text
    assert "changed: new.txt" in text


async def test_a_live_run_and_one_without_calls_have_pages(workflows):
    assert "boom" in Page((await workflows.run("throw new Error('boom')", model="mock")).run).text("error")
    run = await workflows.start("await ask('Go on?')", model="mock")
    while not run.state().questions:
        await run.wait(0.02)
    page = Page(workflows.app.store.find(run.folder.run_id))
    assert "still live" in "".join(page.root.find(".//header").itertext())
