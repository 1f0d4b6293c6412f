"""The live view as a user sees it, 400 px wide."""

import re
import threading

import pytest

from tests.browser.app_host import expect
from tests.support.model_server import Answer, Call
from tests.support.repository import write_files

pytestmark = [pytest.mark.browser, pytest.mark.anyio]

MARKUP = '<img src=x onerror="document.title=1"><b id=made>bold</b></script>'

AUDIT = """
export const meta = { name: 'audit-handlers', description: 'Audit', phases: ['Audit', 'Verify', 'Report'] }
const audited = pipeline(args,
  file => agent(`Audit ${file}`, { label: file, phase: 'Audit' }),
  (_, file) => agent(`Verify ${file}`, { label: file, phase: 'Verify' }))
phase('Report')
const scope = await ask('Also audit the admin routes?', { choices: ['Yes', 'No'], default: 'No' })
log(`admin routes: ${scope}`)
return await audited
"""
NAMES = "login logout signup session upload export search billing invoice webhook profile teams tokens health"
FILES = [f"handlers/{name}.py" for name in NAMES.split()]


async def test_a_run_is_watched_and_steered_from_launch_to_stop(host, assistant, model):
    write_files(assistant.place.project, dict.fromkeys(FILES, "def handle(request): ...\n"))
    never = threading.Event()

    def respond(request):
        step, file = request.first_prompt.split()[-2:]
        if not request.tool_results:
            return Answer(calls=[Call("read", {"path": file})], input_tokens=24_000, output_tokens=900)
        if "webhook" in file:
            return Answer(stop="refusal")
        is_slow = re.search("upload|billing" if step == "Audit" else "search|teams|export", file)
        return Answer("Nothing found.", delay=1, hold=never if is_slow else None, input_tokens=26_000)

    model.respond = respond
    run = await host.launch(AUDIT, args=FILES, budget_usd=5)
    await host.shows("11 of 14 succeeded, 2 running, 1 failed")
    await host.shows("8 of 11 succeeded, 3 running")
    await host.shows("of $5.00", "#figures")
    await host.shows("#10 handlers/webhook.py", "#failures")
    assert 0.1 < await host.evaluate("() => document.querySelector('meter').value") < 0.5
    await host.looks_right("overview")

    await host.click("Yes")
    await host.view.get_by_text("Log", exact=True).click()
    await host.shows("admin routes: Yes")
    await host.button("Pause").dblclick(delay=200)
    await host.shows("paused", "#status")
    await host.polls_twice()
    assert (await assistant.status(run.id)).status == "paused"
    await host.click("Continue")
    await host.shows("running", "#status")

    await host.click("#5 handlers/upload.py")
    await host.shows("def handle(request)", "#passages")
    await host.click("Skip this call")
    await host.shows("skipped", "#call-head")
    await host.click("Back")

    await host.button("Stop").dblclick()
    await host.click("Keep going")
    assert (await assistant.status(run.id)).status == "running"
    await host.click("Stop")
    await host.click("Stop the run")
    await host.shows("stopped", "#status")
    assert (await assistant.status(run.id)).status == "stopped"
    assert await host.view.locator("#controls button").count() == 0
    await host.shows("The run was stopped before its end. Kept, and not paid for again: 19 finished answers")


async def test_a_message_is_sent_once_says_whether_it_was_read_and_is_never_lost(host, assistant, model):
    turns = [threading.Event(), threading.Event()]
    model.respond = lambda request: Answer("Done.", hold=turns[len(request.user_texts) > 1])
    run = await host.launch("await agent('Audit it'); await ask('More?')")
    await host.click("#1 Audit it")
    await model.until(lambda _: model.in_flight)
    field = host.view.get_by_label("A message for this agent")
    await field.fill("Look at the size limit")
    await host.button("Send").dblclick()
    await host.shows("Not read yet", "#passages")
    await expect(field).to_have_value("")
    await host.looks_right("message")
    turns[0].set()
    await host.shows("Look at the size limit", "#passages .user")
    assert await host.view.locator("#passages").get_by_text("Look at the size limit").count() == 1
    assert "Not read yet" not in await host.view.locator("#passages").inner_text()

    await field.fill("And at the names")
    await field.press("Enter")
    await host.shows("And at the names", "#passages .unread")
    await field.fill("Half a thou")
    await assistant.steer(run.id, action="skip", agent=1)
    await host.shows("Never read", "#passages .unread")
    await host.shows("this was not sent", "#composer")
    await host.click("Back")
    await host.click("#1 Audit it")
    await expect(field).to_be_visible()
    await expect(field).to_have_value("Half a thou")
    await assistant.steer(run.id)


async def test_what_agents_write_stays_text_and_the_report_is_readable(host, model):
    model.respond = lambda request: MARKUP
    script = """
        phase(args); log(args)
        const said = await agent(args, { label: args })
        const answer = await ask(args)
        const table = ['| Where | What | Why |', '|---|---|---|', `| a.py | ${said} | the last cell |`]
        const links = '[docs](https://docs.test/x) [bad](javascript:alert(1))'
        return { report: ['# Findings', ...table, '', answer, links, 'w'.repeat(200)].join('\\n'), said }
    """
    await host.launch(script, "dark", args=MARKUP)
    await host.shows(MARKUP, "#questions")
    field = host.view.get_by_label("Your answer")
    await field.fill("typed slowly")
    await host.polls_twice()
    assert await host.evaluate("() => document.activeElement.value") == "typed slowly"
    await field.press("Enter")
    await host.shows("Findings", ".report h1")
    await host.shows(MARKUP, ".report tbody")
    await host.shows("typed slowly", ".report")
    await host.looks_right("report")
    assert await host.view.locator(".report").evaluate("box => box.scrollWidth <= box.clientWidth")
    await host.view.locator(".report a").click()
    await host.page.wait_for_function("() => window.opened === 'https://docs.test/x'")
    await host.click("#1 <img")
    await host.shows(MARKUP, "#passages .answer")
    assert await host.view.locator("img, #made").count() == 0


async def test_any_of_1000_calls_can_be_found_and_a_poll_carries_only_what_changed(host, assistant):
    script = """
        const impossible = { type: 'integer', minimum: 2, maximum: 1 }
        await pipeline([...Array(500).keys()],
          i => agent(`file ${i}`,
            { phase: 'Audit', model: 'mock', label: `packages/billing/src/handlers/invoices/item_${i}.py` }),
          (_, i) => (log(`checking ${i};`), agent(`check ${i}`,
            { phase: 'Verify', model: 'mock', schema: i % 20 ? null : impossible })))
        await ask('Done?')
    """
    assistant.place.configure('allowed_models = ["mock"]\nmax_agent_calls = 2000')
    run = await host.launch(script)
    await host.shows("475 of 500 succeeded, 25 failed")
    await host.shows("Done?", "#questions")
    await host.polls_twice()
    assert len(host.answers[-1]["structuredContent"]["run"]["calls"]) <= 2
    assert await host.view.locator(".cells i").count() == 1001
    assert await host.evaluate("html => html.scrollHeight <= innerHeight && innerHeight < 1700")
    await host.looks_right("thousand")

    await host.click("Show 100 more")
    row = host.button("item_104.py")
    assert await row.locator("b").evaluate("title => title.scrollWidth <= title.clientWidth")
    await row.click()
    await host.shows("file 104", "#passages .prompt")
    await host.click("Back")
    await expect(row).to_be_focused()
    await expect(row).to_be_in_viewport()

    await host.view.get_by_text("25 failed", exact=True).click()
    await host.click("Show 5 more")
    await expect(host.view.locator("#failures li")).to_have_count(25)
    await host.view.get_by_label("Search").fill("ITEM_437")
    await expect(host.view.locator(".row")).to_have_count(1)
    await host.looks_right("search")
    await host.view.get_by_label("Search").fill("failed check 480")
    await host.view.locator(".cells .failed").click()
    await host.shows("check 480", "#passages .prompt")
    await host.click("Back")
    await host.click("Show the whole log")
    await host.shows("checking 0;", "#log-lines")
    await host.shows("500 of 500 lines")
    await assistant.steer(run.id)
