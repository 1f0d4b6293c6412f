"""A host for MCP Apps: the SDK's own bridge in Chromium, in front of the real server."""

import os
from pathlib import Path

import anyio
from mcp.client.extension import advertise

from tests.support.client import Reply, connect

# Read on import, because every test starts with a scrubbed environment.
PICTURES = os.environ.get("PICTURES")
BRIDGE = Path(__file__).parents[2] / ".tools/browser/bridge.js"
# Playwright answers for these itself.
HOST, VIEW = "http://127.0.0.1:8001/", "http://127.0.0.1:8002/"
APP_TYPE = "text/html;profile=mcp-app"
BACKGROUNDS = {"dark": "rgb(20, 23, 29)", "light": "rgb(255, 255, 255)"}
FITS = "html => html.scrollWidth <= html.clientWidth"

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
  const capabilities = { serverTools: {}, openLinks: {}, updateModelContext: { text: {} } }
  window.bridge = new extApps.AppBridge(null, about, capabilities, { hostContext: { theme } })
  bridge.onerror = error => console.error(String(error))
  bridge.oncalltool = ({ name, arguments: args }) => callTool(name, args)
  bridge.onopenlink = async ({ url }) => (window.opened = url, {})
  bridge.onupdatemodelcontext = async ({ content }) => (window.told = content[0].text, {})
  bridge.onsizechange = ({ height }) => { frame.style.height = `${height}px` }
  const ready = new Promise(resolve => { bridge.oninitialized = resolve })
  await bridge.connect(new extApps.PostMessageTransport(frame.contentWindow, frame.contentWindow))
  frame.src = address
  await ready
}"""


def expect(locator):
    from playwright.async_api import expect

    expect.set_options(timeout=45_000)
    return expect(locator)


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

    async def launch(self, script=None, theme="light", **arguments):
        arguments |= {"script": script} if script else {}
        await self.mount(arguments, theme)
        return await self.allow(arguments)

    async def allow(self, arguments):
        result = await self.assistant.client.call_tool("workflow", arguments)
        await self.page.evaluate("result => bridge.sendToolResult(result)", wire(result))
        return Reply(result.content[0].text)

    def button(self, name):
        return self.view.get_by_role("button", name=name).first

    async def click(self, name):
        await self.button(name).click()

    async def shows(self, text, selector="body"):
        await expect(self.view.locator(selector)).to_contain_text(text, use_inner_text=True)

    async def polls_twice(self):
        wanted = len(self.answers) + 2
        with anyio.fail_after(30):
            while len(self.answers) < wanted:
                await anyio.sleep(0.1)

    async def evaluate(self, script):
        return await self.view.locator("html").evaluate(script)

    async def looks_right(self, name):
        """In both themes, nothing is wider than the frame."""
        for theme, background in BACKGROUNDS.items():
            await self.page.evaluate("theme => bridge.setHostContext({ theme })", theme)
            await expect(self.view.locator("body")).to_have_css("background-color", background)
            assert await self.evaluate(FITS)
            await self.picture(f"{name}-{theme}")

    async def picture(self, name, down_to="body"):
        """Kept only if PICTURES names a folder."""
        if PICTURES:
            size = self.page.viewport_size
            # Chromium paints only the part of a frame that is in sight.
            await self.page.set_viewport_size({**size, "height": 2400})
            await self.page.wait_for_timeout(300)
            last = await self.view.locator(down_to).bounding_box()
            clip = {"x": 0, "y": 0, "width": size["width"], "height": last["y"] + last["height"] + 6}
            await self.page.screenshot(path=Path(PICTURES, f"{name}.png"), clip=clip)
            await self.page.set_viewport_size(size)


def connect_app(place):
    apps = advertise("io.modelcontextprotocol/ui", {"mimeTypes": [APP_TYPE]})
    return connect(place, "legacy", extensions=[apps])
