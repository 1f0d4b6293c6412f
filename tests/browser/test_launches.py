"""A view belongs to one launch, and says what became of it."""

import threading

import anyio
import pytest

from mcp_workflows.reports.html import html_report
from mcp_workflows.store.runs import RunStore
from tests.browser.app_host import connect_app, expect
from tests.support.client import Place
from tests.support.model_server import Answer

pytestmark = [pytest.mark.browser, pytest.mark.anyio]


async def test_a_second_launch_with_the_same_arguments_never_gets_the_first_ones_run(
    new_host, assistant, model
):
    model.respond = lambda request: Answer(hold=threading.Event())
    arguments = {"script": "await agent('of this launch')", "wait": True}
    first, second, replies = await new_host(), await new_host(), []

    async def launch():
        replies.append(await first.launch(**arguments))

    async with anyio.create_task_group() as group:
        group.start_soon(launch)
        await first.shows("of this launch")
        await second.mount(arguments)
        await second.shows("A launch with the same arguments has been running")
        await expect(second.view.get_by_role("button", name="Stop")).to_have_count(0)
        await second.page.evaluate("bridge.sendToolCancelled({ reason: 'The user said no' })")
        await second.shows("This launch was denied or cancelled (The user said no).")
        await second.shows("No run to show")
        await second.looks_right("denied")
        assert not replies
        await first.click("Stop")
        await first.click("Stop the run")
    assert replies[0].status == "stopped"


async def test_a_view_waits_for_its_own_launch_to_be_allowed(host, assistant, model):
    model.respond = lambda request: Answer(hold=threading.Event())
    arguments = {"script": "await agent('twice')"}
    other = await assistant.start(**arguments)
    await host.mount(arguments)
    await host.shows(other.id, "#alike")
    await host.shows("Waiting for the launch")
    own = await host.allow(arguments)
    await host.shows(own.id, "#foot")
    await host.click("Stop")
    await host.click("Stop the run")
    await host.shows("stopped", "#status")
    assert (await assistant.status(other.id)).status == "running"
    await assistant.steer(other.id)


async def test_a_refused_launch_shows_why_and_the_view_can_be_closed(host):
    await host.launch("const b = = 2")
    await host.shows("const b = = 2", "#problem")
    await host.shows("No run to show")
    assert await host.page.evaluate("bridge.teardownResource({})") == {}


async def test_a_run_whose_server_died_says_so_and_is_resumed_from_the_view(host, new_page, model, tmp_path):
    release, place = threading.Event(), Place(tmp_path, **model.environment())
    model.respond = lambda request: Answer("ok", hold=release if "slow" in request.first_prompt else None)
    script = "await agent('quick'); return await parallel([1, 2].map(n => () => agent(`slow ${n}`)))"
    async with connect_app(place) as host.assistant:
        first = await host.launch(script)
        await host.shows("1 of 3 succeeded, 2 running")
        host.assistant.process.kill()
        await host.shows("no contact", "#status")
        await host.shows(f"mcp-workflows run --resume {first.id}", "#ending")
        await host.shows("1 of 3 succeeded, 2 unknown")
        await expect(host.view.locator("#controls button")).to_have_count(0)
        await host.looks_right("no-contact")
    async with connect_app(place) as host.assistant:
        await host.shows("interrupted", "#status")
        await host.shows("ended before the run did, with 2 calls at work", "#ending")
        await host.shows("not paid for again: 1 finished answer", "#ending")
        await host.looks_right("interrupted")
        page = await new_page(html_report(RunStore(place.home / "runs").find(first.id)))
        await expect(page.locator(".ending")).to_contain_text("1 finished answer")
        await expect(page.locator(".ending")).to_contain_text(f"mcp-workflows run --resume {first.id}")
        release.set()
        await host.button("Resume").dblclick()
        await host.shows("completed", "#status")
        await host.shows("1 call reused")
        assert "already paid for" not in await host.view.locator("body").inner_text()
        assert len(list((place.home / "runs").glob("wf_*"))) == 2
        assert f"The user resumed {first.id} as wf_" in await host.page.evaluate("window.told")
    assert sum(request.first_prompt.endswith("quick") for request in model.requests) == 1


async def test_a_run_that_the_assistant_has_resumed_is_not_resumed_again(host, assistant):
    first = await host.launch("return await ask('Go on?')")
    await assistant.steer(first.id)
    await host.shows("stopped", "#status")
    later = await assistant.start(resume_from_run_id=first.id)
    await host.click("Resume")
    await host.shows(later.id, "#foot")
    await assistant.steer(later.id)
