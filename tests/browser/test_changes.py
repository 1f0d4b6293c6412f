"""Changes come first, in the live view and in the HTML report, 400 px wide."""

import threading
from functools import partial

import pytest

from mcp_workflows.reports.html import html_report
from mcp_workflows.store.runs import RunStore
from tests.browser.app_host import BACKGROUNDS, FITS, PICTURES, expect
from tests.support import ledger
from tests.support.repository import make_repository

pytestmark = [pytest.mark.browser, pytest.mark.anyio]


def row(page, name):
    return page.locator(".change").filter(has=page.locator(f"summary > b:text-is('{name}')"))


async def test_dependent_changes_are_followed_and_read_and_the_report_has_them_too(
    host, new_page, assistant, model
):
    make_repository(assistant.place.project, ledger.PROJECT)
    holds = {"money": threading.Event(), "command": threading.Event()}
    model.respond = partial(ledger.respond, holds=holds)
    run = await host.launch(ledger.SCRIPT, args=ledger.PLAN, access="write", budget_usd=5)
    view = host.view
    await expect(row(view, "csv")).to_contain_text("waits for money")
    await expect(view.locator(".graph a")).to_have_count(6)
    await expect(view.locator(".graph path")).to_have_count(6)
    holds["money"].set()
    await host.shows("3 of 6 landed, 1 rejected, 1 writing, 1 blocked", "#tally")
    await host.shows("Failures on export: 4 → 0", ".curve")
    await expect(row(view, "filters")).to_contain_text("2 tries")
    await expect(row(view, "pdf")).to_contain_text("pdf() returns an empty document.")
    await expect(row(view, "csv").locator("summary").first).to_contain_text("deleted ledger/old_export.py")
    await expect(view.locator(".cells .objected")).to_have_count(3)

    await view.get_by_role("link", name="csv: landed").click()
    await expect(row(view, "csv").locator(".lines ins").first).to_contain_text(
        'amount = dollars(entry["cents"])'
    )
    await host.looks_right("changes")
    await host.page.set_viewport_size({"width": 760, "height": 900})
    await host.page.mouse.move(0, 0)
    await host.picture("live-view", down_to="#changes")
    await host.page.set_viewport_size({"width": 400, "height": 900})
    await host.polls_twice()
    assert not any(each["diff"] for each in host.answers[-1]["structuredContent"]["run"]["changes"]["rows"])
    await row(view, "csv").get_by_role("link", name="writer").click()
    await host.shows("rm ledger/old_export.py", "#passages")
    await host.click("Back")
    await expect(row(view, "csv").locator(".lines").first).to_be_visible()
    await view.get_by_label("Search").fill("deleted")
    await expect(view.locator(".change")).to_have_count(1)
    await view.get_by_label("Search").clear()

    holds["command"].set()
    await host.shows("merge export", "#branches .command")
    await host.looks_right("changes-ended")

    page = await new_page(html_report(RunStore(assistant.place.home / "runs").find(run.id)))
    await expect(page.locator("header .branch")).to_contain_text("merge export")
    await expect(page.locator("main h2").first).to_have_text("Changes")
    await page.get_by_role("link", name="csv: landed").click()
    await expect(row(page, "csv").locator(".lines del").first).to_be_visible()
    for cell in await page.locator("#cost tfoot").first.locator("td").all():
        box = await cell.bounding_box()
        assert box["x"] + box["width"] <= 400
    for theme, background in BACKGROUNDS.items():
        await page.emulate_media(color_scheme=theme)
        await expect(page.locator("body")).to_have_css("background-color", background)
        assert await page.locator("html").evaluate(FITS)
        if PICTURES:
            await page.screenshot(path=f"{PICTURES}/page-{theme}.png", full_page=True)
    await row(page, "csv").get_by_role("link", name="writer").click()
    await expect(page.locator("#calls .tool_call").get_by_text("rm ledger/old_export.py")).to_be_visible()
