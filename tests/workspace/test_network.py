"""A confined command's network, tried on loopback servers of the test's own. No name is really looked up."""

import contextlib
import socket
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mcp_workflows.domain.access import Access, Denial, Grants
from mcp_workflows.domain.tasks import all_of
from mcp_workflows.workspace.commands import proxy
from mcp_workflows.workspace.commands.running import run_command, start_in_background
from mcp_workflows.workspace.commands.sessions import call_session, reached_host
from sandbox_worker.confinement import landlock

pytestmark = [pytest.mark.anyio, pytest.mark.needs("linux", "confinement")]

# Sends its arguments to the proxy, each after an answer to the last, and prints the answers.
ASK_PROXY = """
import binascii, os, _socket, sys
login, _, address = os.environ["HTTPS_PROXY"].removeprefix("http://").rpartition("@")
password = b"Proxy-Authorization: Basic %s\\r\\n" % binascii.b2a_base64(login.encode(), newline=False)
line = _socket.socket()
line.connect((b"127.0.0.1", int(address.split(":")[1])))
for text in sys.argv[1:]:
    line.sendall(text.encode().replace(b"LOGIN", password))
    print(line.recv(9999).decode(), end="")
while data := line.recv(9999):
    print(data.decode(), end="")
"""


def python(code, *arguments):
    return [sys.executable, "-S", "-c", code, *arguments]


def connecting(port, host="127.0.0.1"):
    return python(f"import _socket; _socket.socket().connect((b'{host}', {port}))")


def request(line, body=""):
    return f"{line} HTTP/1.1\r\nHost: x\r\nLOGINContent-Length: {len(body)}\r\n\r\n{body}"


def allowing(scope, *hosts):
    return replace(scope, grants=Grants(allowed_hosts=hosts))


class Site(BaseHTTPRequestHandler):
    """Also plays the user's proxy, with itself at the far end of each tunnel."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        self.server.seen.append((self.requestline, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        if self.command == "CONNECT":
            self.close_connection = False
        else:
            self.wfile.write(f"page of {self.headers['Host']} {body}".encode())

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.seen, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    names = []

    async def resolve(host, port):
        names.append(host)
        if host.endswith("outside.test"):
            raise socket.gaierror
        return ["127.0.0.1"]

    monkeypatch.setattr(proxy, "resolve", resolve)
    return names


@pytest.fixture(params=[False, True], ids=["this Landlock", "before unix sockets"])
def any_landlock(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(landlock, "version", lambda real=landlock.version: min(real(), 6))


async def nothing():
    pass


SERVE_AND_ASK = """
from _socket import *
server, client = socket(), socket()
server.bind((b"127.0.0.1", {})); server.listen(); client.connect((b"127.0.0.1", server.getsockname()[1]))
"""


@pytest.mark.needs("namespaces")
async def test_each_call_has_a_port_that_the_machine_has_taken_too(any_landlock, site, reading):
    serve = f'{sys.executable} -S -c \'{SERVE_AND_ASK.format(site.port)}\nopen("\'$TMPDIR\'/up", "w"); '
    serve += "import time; time.sleep(99)'"

    async def one_call():
        async with call_session(reading) as scope:
            await run_command("mkfifo $TMPDIR/up", scope)
            await start_in_background(serve, scope, print, nothing)
            await run_command("cat $TMPDIR/up", scope, timeout=30)
            return await run_command(connecting(site.port), scope)

    results = await all_of(one_call, one_call)
    assert [(result.code, result.reached_host) for result in results] == [(0, False)] * 2
    assert site.seen == []


async def test_the_machines_services_are_out_of_reach_and_the_setting_is_named(namespaces, site, writing):
    result = await run_command(connecting(site.port), writing)
    setting = f'"localhost:{site.port}" in allowed_hosts' if namespaces else "allow_loopback = true"
    assert (result.code, [denial.setting for denial in result.denials]) == (1, [f"{setting} in config.toml"])
    assert (await run_command(connecting(site.port), replace(writing, access=Access.FULL))).code == 0


@pytest.mark.parametrize("grants", [Grants(), Grants(allowed_hosts=("a.test",), allow_loopback=True)])
async def test_no_datagram_gets_out(namespaces, writing, grants):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        send = python(f"import _socket; _socket.socket(type=2).sendto(b'x', {server.getsockname()})")
        await run_command(send, replace(writing, grants=grants))
        with pytest.raises(BlockingIOError):
            server.recv(1)
        await run_command(send, replace(writing, access=Access.FULL))
        assert server.recv(1) == b"x"


async def test_allow_loopback_opens_the_machines_own_only_where_there_is_no_other(namespaces, site, reading):
    scope = replace(reading, grants=Grants(allow_loopback=True))
    assert (await run_command(python(SERVE_AND_ASK.format(0)), scope)).code == 0
    result = await run_command(connecting(site.port), scope)
    assert (result.code, result.reached_host) == ((1, False) if namespaces else (0, True))


async def test_a_granted_port_of_the_machine_carries_any_protocol(namespaces, any_landlock, site, writing):
    scope = allowing(writing, f"localhost:{site.port}")
    talk = f"exec 3<>/dev/tcp/127.0.0.1/{site.port}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    result = await run_command(talk, scope)
    assert ("page of" in result.stdout, result.reached_host) == (True, True)
    with socket.create_server(("127.0.0.1", 0)) as other, socket.create_server(("127.0.0.2", site.port)):
        for refused in (connecting(other.getsockname()[1]), connecting(site.port, "127.0.0.2")):
            assert (await run_command(refused, scope)).code == 1


async def test_a_grant_does_nothing_at_read_even_after_a_gate_has_used_it(namespaces, site, reading):
    talk = f"exec 3<>/dev/tcp/127.0.0.1/{site.port}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    async with call_session(allowing(reading, f"localhost:{site.port}")) as scope:
        assert not reached_host(scope)
        assert "page of" in (await run_command(talk, replace(scope, access=Access.WRITE))).stdout
        assert (await run_command(talk, scope)).stdout == ""
        assert reached_host(scope)


async def test_with_hosts_alone_a_command_cannot_listen_on_the_machine(no_namespaces, writing):
    listen = python("import _socket; s = _socket.socket(); s.bind((b'127.0.0.1', 0)); s.listen()")
    result = await run_command(listen, allowing(writing, "a.test"))
    assert result.code == 1


async def test_an_allowed_name_is_reached_plainly_and_by_tunnel(namespaces, site, writing):
    name = f"files.site.test:{site.port}"
    scope = allowing(writing, f"*.SITE.test:{site.port}", f"localhost:{site.port}")
    order = []

    async def before_reaching():
        order.append(list(site.seen))

    posting = python(ASK_PROXY, request(f"POST http://{name}/a?b", "sent"))
    result = await run_command(posting, scope, before_reaching=before_reaching)
    assert result.stdout.endswith(f"page of {name} sent\r\n0\r\n\r\n")
    assert (result.reached_host, order, site.seen) == (True, [[]], [("POST /a?b HTTP/1.1", None)])
    tunnel = python(ASK_PROXY, request(f"CONNECT {name}"), "GET / HTTP/1.0\r\nHost: inside\r\n\r\n")
    assert "page of inside" in (await run_command(tunnel, scope)).stdout


@pytest.mark.parametrize("target", ["site.test:{}", "badsite.test:{}", "a.site.test:81", "127.0.0.2:{}"])
async def test_any_other_name_or_port_is_refused_before_it_is_looked_up(
    namespaces, site, writing, looked_up, target
):
    target = target.format(site.port)
    scope = allowing(writing, f"*.site.test:{site.port}")
    result = await run_command(python(ASK_PROXY, request(f"CONNECT {target}")), scope)
    assert result.stdout.startswith("HTTP/1.1 403")
    assert result.denials == (Denial(f"connect to {target}", f'"{target}" in allowed_hosts in config.toml'),)
    assert (looked_up, result.reached_host) == ([], False)


async def test_an_allowed_name_may_not_lead_to_the_machine(namespaces, site, writing):
    name = f"site.test:{site.port}"
    result = await run_command(python(ASK_PROXY, request(f"GET http://{name}/")), allowing(writing, name))
    assert (result.stdout[:12], site.seen) == ("HTTP/1.1 403", [])
    assert result.denials[0].setting == f'"localhost:{site.port}" in allowed_hosts in config.toml'


async def test_the_users_own_proxy_is_used_and_gets_only_checked_requests(monkeypatch, site, writing):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{site.port}")
    scope = allowing(writing, "outside.test")
    two = request("GET http://outside.test/a") + request("GET http://other.test/b")
    assert "page of outside.test" in (await run_command(python(ASK_PROXY, two), scope)).stdout
    tunnel = python(ASK_PROXY, request("CONNECT outside.test:443"), "GET / HTTP/1.0\r\n\r\n")
    assert "page of" in (await run_command(tunnel, scope)).stdout
    login = "Basic bWU6cEBzcw=="
    assert site.seen[:2] == [
        ("GET http://outside.test/a HTTP/1.1", login),
        ("CONNECT outside.test:443 HTTP/1.1", login),
    ]
    assert "p%40ss" not in (await run_command("env", scope)).stdout


async def test_on_the_machines_loopback_the_proxy_wants_its_password(no_namespaces, writing):
    ask = python(ASK_PROXY, request("CONNECT a.test:443").replace("LOGIN", ""))
    assert (await run_command(ask, allowing(writing, "a.test"))).stdout.startswith("HTTP/1.1 407")


@pytest.mark.parametrize("text", ["GET /", "CONNECT a.test", "GET ftp://a.test/", "GET http://[/", "\1 x"])
async def test_a_malformed_request_ends_only_its_own_connection(writing, looked_up, text):
    result = await run_command(python(ASK_PROXY, request(text)), allowing(writing, "a.test"))
    assert (result.stdout[:12] in ("HTTP/1.1 400", ""), looked_up) == (True, [])


async def test_a_connection_that_breaks_midway_ends_only_itself(writing):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

        def reset():
            with contextlib.closing(server.accept()[0]) as line:
                line.recv(1)

        threading.Thread(target=reset, daemon=True).start()
        talk = f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo a long line >&3; cat <&3; echo over"
        assert (await run_command(talk, allowing(writing, f"localhost:{port}"))).stdout == "over\n"


async def test_a_calls_unix_sockets_work_and_those_of_others_do_not(
    namespaces, any_landlock, monkeypatch, project, writing
):
    own = "from _socket import *; import os; at = os.environ['TMPDIR'] + '/s'; s = socket(AF_UNIX); "
    own += "s.bind(at); s.listen(); socket(AF_UNIX).connect(at)"
    assert (await run_command(python(own), writing)).code == 0
    monkeypatch.chdir(project)
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind("daemon.sock")
        daemon.listen()
        by_link = "import os, _socket; at = os.environ['TMPDIR'] + '/link'; "
        by_link += f"os.symlink('{project}/daemon.sock', at); _socket.socket(1).connect(at)"
        assert "Permission denied" in (await run_command(python(by_link), writing)).stderr
