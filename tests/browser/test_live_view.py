"""The live view as a user sees it, 400 px wide."""

import re
import threading

import anyio
import pytest

from tests.support.model_server import Answer, Call
from tests.support.repository import write_files

pytestmark = [pytest.mark.browser, pytest.mark.anyio]

FITS = "html => html.scrollWidth <= html.clientWidth"
BACKGROUND = "() => getComputedStyle(document.body).backgroundColor"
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
    assert await host.evaluate(FITS)
    assert await host.evaluate(BACKGROUND) == "rgb(255, 255, 255)"
    await host.picture("narrow")
    await host.page.set_viewport_size({"width": 760, "height": 900})
    await host.picture("live-view")
    await host.page.set_viewport_size({"width": 400, "height": 900})

    await host.click("Yes")
    await host.view.get_by_text("Log", exact=True).click()
    await host.shows("admin routes: Yes")
    await host.click("Pause")
    await host.shows("paused", "#status")
    assert (await assistant.status(run.id)).status == "paused"
    await host.click("Continue")
    await host.shows("running", "#status")

    await host.page.evaluate("bridge.setHostContext({ theme: 'dark' })")
    await host.click("#5 handlers/upload.py")
    await host.shows("def handle(request)", "#passages")
    assert await host.evaluate(BACKGROUND) == "rgb(20, 23, 29)"
    await host.view.get_by_label("A message for this agent").fill("Look at the size limit")
    await host.click("Send")
    await host.shows("Look at the size limit", "#passages")
    await host.picture("transcript")
    await host.click("Skip this call")
    await host.shows("skipped", "#call-head")
    await host.click("All calls")

    await host.click("Stop")
    await host.click("Keep going")
    assert (await assistant.status(run.id)).status == "running"
    await host.click("Stop")
    await host.click("Stop the run")
    await host.shows("stopped", "#status")
    assert (await assistant.status(run.id)).status == "stopped"
    assert await host.view.locator("#controls button").count() == 0


async def test_what_agents_write_stays_text_and_the_report_is_readable(host, model):
    model.respond = lambda request: MARKUP
    script = """
        phase(args); log(args)
        const said = await agent(args, { label: args })
        const answer = await ask(args)
        const table = ['| Where | What |', '|---|---|', `| a.py | ${said} |`]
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
    await host.picture("report")
    assert await host.evaluate(FITS)
    await host.view.locator(".report a").click()
    await host.page.wait_for_function("() => window.opened === 'https://docs.test/x'")
    await host.click("#1 <img")
    await host.shows(MARKUP, "#passages .answer")
    assert await host.view.locator("img, #made").count() == 0


async def test_1000_calls_stay_usable_and_a_poll_carries_only_what_changed(host, assistant):
    script = """
        const impossible = { type: 'integer', minimum: 2, maximum: 1 }
        await pipeline([...Array(500).keys()],
          i => agent(`file ${i}`, { phase: 'Audit', model: 'mock' }),
          (_, i) => agent(`check ${i}`,
            { phase: 'Verify', model: 'mock', schema: i % 20 ? null : impossible }))
        await ask('Done?')
    """
    assistant.place.configure('allowed_models = ["mock"]\nmax_agent_calls = 2000')
    run = await host.launch(script)
    await host.shows("475 of 500 succeeded, 25 failed")
    await host.shows("Done?", "#questions")
    await host.polls_twice()
    assert len(host.answers[-1]["structuredContent"]["run"]["calls"]) <= 2
    assert await host.view.locator(".cells i").count() == 1001
    assert await host.evaluate("html => html.scrollHeight <= innerHeight && innerHeight < 1400")
    assert await host.evaluate(FITS)
    await host.picture("thousand")
    await host.click("Show 100 more")
    await host.click("#105 file 104")
    await host.shows("file 104", "#passages .prompt")
    await host.click("All calls")
    await host.view.locator(".cells .failed").last.click()
    await host.shows("check 480", "#passages .prompt")
    await assistant.steer(run.id)


async def test_the_view_finds_its_run_while_the_launch_still_waits(host, assistant, model):
    model.respond = lambda request: Answer(hold=threading.Event())
    other = await assistant.start("await agent('of another launch')")
    replies = []

    async def launch():
        replies.append(await host.launch("await agent('of this launch')", wait=True))

    async with anyio.create_task_group() as group:
        group.start_soon(launch)
        await host.shows("of this launch")
        assert not replies
        await host.click("Stop")
        await host.click("Stop the run")
    assert replies[0].status == "stopped"
    assert (await assistant.status(other.id)).status == "running"
    await assistant.steer(other.id)


async def test_a_refused_launch_shows_why_and_the_view_can_be_closed(host):
    await host.launch("const b = = 2")
    await host.shows("const b = = 2", "#problem")
    await host.shows("No run to show")
    assert await host.page.evaluate("bridge.teardownResource({})") == {}
