"""A host for MCP Apps: the SDK's own bridge in Chromium, in front of the real server."""

import os
import shutil
from pathlib import Path

import anyio
import pytest
from mcp.client.extension import advertise

from tests.support.client import Place, Reply, connect
from tests.support.model_server import ModelServer

# Read on import, because every test starts with a scrubbed environment.
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PICTURES = os.environ.get("PICTURES")
BRIDGE = Path(__file__).parents[2] / ".tools/browser/bridge.js"
# Playwright answers for these itself.
HOST, VIEW = "http://127.0.0.1:8001/", "http://127.0.0.1:8002/"
APP_TYPE = "text/html;profile=mcp-app"

# What the specification has a host allow to a page that declares no domain.
POLICY = (
    "default-src 'none'; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; media-src 'self' data:; connect-src 'none'"
)
MOUNT = """async ({ address, theme }) => {
  document.body.style.margin = 0
  const frame = Object.assign(document.createElement('iframe'), { sandbox: 'allow-scripts' })
  frame.style = 'display: block; width: 100%; border: 0'
  document.body.append(frame)
  const about = { name: 'host', version: '1' }
  const capabilities = { serverTools: {}, openLinks: {} }
  window.bridge = new extApps.AppBridge(null, about, capabilities, { hostContext: { theme } })
  bridge.onerror = error => console.error(String(error))
  bridge.oncalltool = ({ name, arguments: args }) => callTool(name, args)
  bridge.onopenlink = async ({ url }) => (window.opened = url, {})
  bridge.onsizechange = ({ height }) => { frame.style.height = `${height}px` }
  const ready = new Promise(resolve => { bridge.oninitialized = resolve })
  await bridge.connect(new extApps.PostMessageTransport(frame.contentWindow, frame.contentWindow))
  frame.src = address
  await ready
}"""


def wire(result):
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def serve(page, address, html, headers=None):
    await page.route(
        address, lambda route: route.fulfill(body=html, content_type="text/html", headers=headers)
    )


class AppHost:
    def __init__(self, assistant, page):
        self.assistant, self.page = assistant, page
        self.view = page.frame_locator("iframe")
        self.answers = []

    async def call_tool(self, name, arguments):
        self.answers.append(wire(await self.assistant.client.call_tool(name, arguments)))
        return self.answers[-1]

    async def mount(self, arguments, theme="light"):
        client = self.assistant.client
        uri = (await client.list_tools()).tools[0].meta["ui"]["resourceUri"]
        (page,) = (await client.read_resource(uri)).contents
        assert uri.startswith("ui://") and page.mime_type == APP_TYPE
        await serve(self.page, VIEW, page.text, {"Content-Security-Policy": POLICY})
        with anyio.fail_after(30):
            await self.page.evaluate(MOUNT, {"address": VIEW, "theme": theme})
        await self.page.evaluate("given => bridge.sendToolInput({ arguments: given })", arguments)

    async def launch(self, script, theme="light", **arguments):
        await self.mount({"script": script, **arguments}, theme)
        result = await self.assistant.client.call_tool("workflow", {"script": script, **arguments})
        await self.page.evaluate("result => bridge.sendToolResult(result)", wire(result))
        return Reply(result.content[0].text)

    async def click(self, name):
        await self.view.get_by_role("button", name=name).first.click()

    async def shows(self, text, selector="body"):
        from playwright.async_api import expect

        await expect(self.view.locator(selector)).to_contain_text(text, use_inner_text=True, timeout=45_000)

    async def polls_twice(self):
        wanted = len(self.answers) + 2
        with anyio.fail_after(30):
            while len(self.answers) < wanted:
                await anyio.sleep(0.1)

    async def evaluate(self, script):
        return await self.view.locator("html").evaluate(script)

    async def picture(self, name):
        """Kept only if PICTURES names a folder."""
        if PICTURES:
            await self.page.wait_for_timeout(300)
            await self.page.locator("iframe").screenshot(path=Path(PICTURES, f"{name}.png"))


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
async def assistant(tmp_path_factory, model):
    place = Place(tmp_path_factory.mktemp("app"), **model.environment())
    apps = advertise("io.modelcontextprotocol/ui", {"mimeTypes": [APP_TYPE]})
    async with connect(place, "legacy", extensions=[apps]) as assistant:
        yield assistant


@pytest.fixture(scope="module")
async def browser():
    from playwright.async_api import async_playwright

    assert CHROMIUM, "Put chromium on PATH."
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
async def host(assistant, browser):
    """Fails the test if the page throws, breaks the policy or the protocol, or asks for anything."""
    page = await browser.new_page(
        viewport={"width": 400, "height": 900}, device_scale_factor=2 if PICTURES else 1
    )
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url in (HOST, VIEW) or faults.append(request))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    await serve(page, HOST, '<!doctype html><link rel="icon" href="data:,">')
    await page.goto(HOST)
    host = AppHost(assistant, page)
    await page.expose_function("callTool", host.call_tool)
    await page.add_script_tag(path=BRIDGE)
    yield host
    await page.close()
    assert faults == []
