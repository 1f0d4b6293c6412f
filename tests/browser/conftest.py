import shutil

import pytest

from tests.browser.app_host import BRIDGE, HOST, PICTURES, VIEW, AppHost, connect_app, serve
from tests.support.client import Place
from tests.support.model_server import ModelServer

# Read on import, because every test starts with a scrubbed environment.
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
async def assistant(tmp_path_factory, model):
    async with connect_app(Place(tmp_path_factory.mktemp("app"), **model.environment())) as assistant:
        yield assistant


@pytest.fixture(scope="module")
async def browser():
    from playwright.async_api import async_playwright

    assert CHROMIUM, "Put chromium on PATH."
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
async def new_page(browser):
    """Fails the test if a page throws, breaks the policy or the protocol, or asks for anything."""
    pages, faults = [], []

    async def opened(html):
        page = await browser.new_page(
            viewport={"width": 400, "height": 900}, device_scale_factor=2 if PICTURES else 1
        )
        pages.append(page)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url in (HOST, VIEW) or faults.append(request))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        await serve(page, HOST, html)
        await page.goto(HOST)
        return page

    yield opened
    for page in pages:
        await page.close()
    assert faults == []


@pytest.fixture
def new_host(assistant, new_page):
    async def opened():
        host = AppHost(assistant, await new_page('<!doctype html><link rel="icon" href="data:,">'))
        await host.page.expose_function("callTool", host.call_tool)
        await host.page.add_script_tag(path=BRIDGE)
        return host

    return opened


@pytest.fixture
async def host(new_host):
    return await new_host()
