"""Every name here resolves, through a fake resolver, to this file's own loopback server."""

import asyncio
import gzip
import ssl
import subprocess
from ipaddress import ip_address
from types import SimpleNamespace

import pytest

from mcp_workflows.agents.tools import fetch
from mcp_workflows.agents.tools.html import html_to_text
from mcp_workflows.agents.tools.toolbox import still_holds

pytestmark = pytest.mark.anyio

OURS = "127.0.0.1"
OURS_MAPPED = "::ffff:127.0.0.1"


@pytest.fixture
async def site(monkeypatch):
    """`pages` maps a path to (status, headers, body), or to None for no answer."""
    site = SimpleNamespace(pages={}, requests=[], names={"docs.test": [[OURS]]}, lookups=0)

    async def serve(reader, writer):
        request = (await reader.readuntil(b"\r\n\r\n")).decode()
        site.requests.append(request)
        if page := site.pages.get(request.split()[1], (404, {}, b"")):
            status, headers, body = page
            lines = [f"HTTP/1.1 {status} X", *(f"{key}: {value}" for key, value in headers.items())]
            writer.write("\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body)
        else:
            await reader.read()
        writer.close()

    site.serve = serve

    async def resolve(host):
        site.lookups += 1
        if host not in site.names:
            raise OSError("unknown name")
        answers = site.names[host]
        return answers.pop(0) if len(answers) > 1 else answers[0]

    monkeypatch.setattr(fetch, "resolve", resolve)
    async with await asyncio.start_server(serve, OURS, 0) as server:
        site.port = server.sockets[0].getsockname()[1]
        site.url = f"http://docs.test:{site.port}"
        yield site


@pytest.fixture
def browser(new_agent, monkeypatch):
    """An agent for whom our server's plain address counts as public. Its mapped form does not."""
    is_public = fetch.is_public
    monkeypatch.setattr(fetch, "is_public", lambda address: str(address) == OURS or is_public(address))
    return new_agent(web=True)


def test_addresses_are_told_apart_without_contacting_them():
    private = """127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1
        192.0.0.100 224.0.0.1 255.255.255.255
        :: ::1 fe80::1 fec0::1 fc00::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1
        64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1"""
    public = ["93.184.0.1", "::ffff:93.184.0.1", "64:ff9b::93.184.0.1", "2a00::1"]
    assert [text for text in private.split() + public if fetch.is_public(ip_address(text))] == public


@pytest.mark.parametrize("address", [OURS, OURS_MAPPED])
async def test_a_name_for_a_private_address_is_refused_before_any_request(site, new_agent, address):
    site.names["docs.test"] = [[address]]
    agent = new_agent(web=True)
    assert "not a public address" in await agent("fetch", url=site.url)
    assert (site.requests, len(agent.denials)) == ([], 1)


@pytest.mark.parametrize("addresses", [[OURS_MAPPED], [OURS, OURS_MAPPED]])
async def test_a_redirect_to_a_private_address_is_refused(site, browser, addresses):
    site.names["inner.test"] = [addresses]
    site.pages["/"] = (302, {"Location": f"http://inner.test:{site.port}/secret"}, b"")
    assert "inner.test is not a public address" in await browser("fetch", url=site.url)
    assert (len(site.requests), len(browser.denials)) == (1, 1)


async def test_the_connection_goes_to_the_address_that_was_checked(site, browser):
    site.names["docs.test"] = [[OURS], [OURS_MAPPED]]
    site.pages["/"] = (200, {}, b"hello")
    assert await browser("fetch", url=site.url) == "hello"
    assert site.lookups == 1 and f"Host: docs.test:{site.port}\r\n" in site.requests[0]
    assert "not a public address" in await browser("fetch", url=site.url)


async def test_a_certificate_is_checked_against_the_name_not_the_address(
    site, browser, tmp_path, monkeypatch
):
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=docs.test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=DNS:docs.test"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setattr(fetch, "tls_context", lambda: ssl.create_default_context(cafile=tmp_path / "cert"))
    site.names["other.test"] = [[OURS]]
    site.pages["/"] = (200, {}, b"hello")
    async with await asyncio.start_server(site.serve, OURS, 0, ssl=tls) as server:
        port = server.sockets[0].getsockname()[1]
        assert await browser("fetch", url=f"docs.test:{port}") == "hello"
        assert "certificate" in await browser("fetch", url=f"https://other.test:{port}")


async def test_a_page_arrives_as_text_after_a_redirect(site, browser):
    site.pages["/old"] = (301, {"Location": "new/"}, b"")
    headers = {"Content-Type": "text/html; charset=iso-8859-1", "Content-Encoding": "gzip"}
    site.pages["/new/"] = (200, headers, gzip.compress(b'<h1>Caf\xe9</h1><a href="menu">Menu</a>'))
    assert await browser("fetch", url=f"{site.url}/old") == (
        f"[Redirected to {site.url}/new/]\n# Café\n\n[Menu]({site.url}/new/menu)"
    )


async def test_a_long_page_is_downloaded_once_and_read_in_parts(site, browser):
    site.pages["/"] = (200, {}, b"a" * 32_000 + b"the end")
    assert (await browser("fetch", url=site.url)).endswith(
        "a\n[7 more characters: fetch again with offset=32000]"
    )
    assert await browser("fetch", url=site.url, offset=32_000) == "the end"
    assert len(site.requests) == 1
    assert await still_holds(browser.scope, browser.observations)
    site.pages["/"] = (200, {}, b"a" * 32_000 + b"the END")
    assert not await still_holds(browser.scope, browser.observations)


async def test_a_download_is_bounded_in_size_and_time(site, browser, monkeypatch):
    site.pages["/big"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 2**23, 1))
    last = await browser("fetch", url=f"{site.url}/big", offset=5 * 2**20 - 1)
    assert last == "a\n[Only the first 5 MiB were downloaded.]"
    site.pages["/slow"] = None
    monkeypatch.setattr(fetch, "FETCH_SECONDS", 0.2)
    assert "did not arrive within 0.2 s" in await browser("fetch", url=f"{site.url}/slow")


@pytest.mark.parametrize(
    ("page", "problem"),
    [
        ((404, {}, b""), "answered 404"),
        ((200, {"Content-Type": "application/pdf"}, b"%PDF"), "application/pdf, not text"),
        ((302, {"Location": "/"}, b""), "redirects more than 10 times"),
        ((302, {"Location": "ftp://docs.test/"}, b""), "Only http and https"),
        ((302, {"Location": "http://unknown.test/"}, b""), "unknown.test was not found"),
    ],
)
async def test_a_page_that_cannot_be_had_says_why(site, browser, page, problem):
    site.pages["/"] = page
    answer = await browser("fetch", url=site.url)
    assert answer.startswith("Error: ") and problem in answer


def test_html_keeps_its_structure_and_loses_its_machinery():
    html = """<html><head><style>p {}</style><script>if (a < b) go()</script></head><body>
        <h2>Use <a href="#use">it</a></h2><p>One &amp;
        <b>two</b></p><ul><li>a<li>b</ul><pre>if x:\n    <span>y</span></pre>
        <table><tr><th>k<th>v<tr><td>1<td><img alt="tick"></table>"""
    assert html_to_text(html, "https://docs.test/") == (
        "## Use it\n\nOne &\n**two**\n\n- a\n- b\n\n```\nif x:\n    y\n```\n\n"
        "| k | v |\n| --- | --- |\n| 1 | tick |"
    )


def test_nested_lists_and_tables_with_blocks_in_their_cells_hold_together():
    html = """<ol><li>a<ul><li>b<li>c_d</ul><li>e</ol>
        <table><tr><th>k</th><th>v</th></tr><tr><td><p>one</p></td><td><div>two</div></td></tr></table>"""
    assert html_to_text(html, "https://docs.test/") == (
        "1. a\n   - b\n   - c_d\n2. e\n\n| k | v |\n| --- | --- |\n| one | two |"
    )
    assert html_to_text("<div>" * 2000 + "deep", "https://docs.test/") == "deep"
