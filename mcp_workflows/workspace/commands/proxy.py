"""The way out for confined commands: an HTTP proxy, and forwarded ports of the machine's loopback."""

import base64
import contextlib
import hmac
import secrets
import socket
import urllib.request
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream, SocketListener

from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.tasks import first_of, task_group
from mcp_workflows.workspace.access.hosts import AllowedHosts, entry_for, normal_host, split_host
from mcp_workflows.workspace.access.paths import remedy

_CONNECT_SECONDS = 30
_MAX_DENIALS = 20
_BROKEN = (
    OSError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
    h11.ProtocolError,
)
_NOT_PASSED_ON = {b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive"}


@dataclass(eq=False)
class Traffic:
    """What the proxy saw while one command ran."""

    # Awaited before each connection is made.
    before_reaching: Callable[[], Awaitable[None]]
    denials: list[Denial] = field(default_factory=list)


class _Declined(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        self.status, self.reason = status, reason


class Proxy:
    """Connects one call's commands to `allowed_hosts` and nowhere else.

    It checks each connection's name, resolves it itself, and connects to the very address that it checked.
    It serves only while a command that has the grant is running.
    """

    def __init__(self, hosts: AllowedHosts, *, needs_password: bool) -> None:
        self._hosts = hosts
        # On the machine's own loopback, other users and calls can connect too.
        self._login = f"workflow:{secrets.token_hex(16)}" if needs_password else None
        self._running: list[Traffic] = []

    def variables(self, port: int) -> dict[str, str]:
        url = f"http://{self._login + '@' if self._login else ''}127.0.0.1:{port}"
        # Servers print 0.0.0.0 as their own address.
        settings = {"http_proxy": url, "https_proxy": url, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
        return {
            **settings,
            **{name.upper(): value for name, value in settings.items()},
            "NODE_USE_ENV_PROXY": "1",
        }

    @contextlib.contextmanager
    def open_for(self, traffic: Traffic) -> Iterator[None]:
        self._running.append(traffic)
        try:
            yield
        finally:
            self._running.remove(traffic)

    async def serve(self, listening: socket.socket, forwarded_port: int | None = None) -> None:
        """Until it is cancelled. The socket is closed then."""

        async def handle(client: ByteStream) -> None:
            with contextlib.suppress(*_BROKEN, _Declined):
                async with client:
                    if self._running and forwarded_port:
                        async with await self._connect("localhost", forwarded_port) as server:
                            await _relay(client, server)
                    elif self._running:
                        await self._answer(client)

        with listening:
            async with await SocketListener.from_socket(listening) as listener:
                await listener.serve(handle)

    async def _answer(self, client: ByteStream) -> None:
        incoming = h11.Connection(h11.SERVER)
        request = await _next_event(incoming, client)
        if not isinstance(request, h11.Request):
            return
        try:
            self._check_login(request)
            is_tunnel = request.method == b"CONNECT"
            host, port, url = _destination(request)
            if not self._hosts.allows(host, port):
                raise self._deny(f"connect to {entry_for(host, port)}", host, port)
            upstream = await anyio.to_thread.run_sync(_users_proxy, host, "https" if is_tunnel else "http")
            server = await self._connect(host, port, upstream)
        except _Declined as declined:
            await client.send(_response(declined))
            return
        async with server:
            if url is not None:
                await _forward(request, url, incoming, client, server, upstream)
                return
            if upstream is None:
                await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
            elif not await _open_tunnel(server, client, entry_for(host, port), upstream):
                return
            if early := incoming.trailing_data[0]:
                await server.send(early)
            await _relay(client, server)

    def _check_login(self, request: h11.Request) -> None:
        given = dict(request.headers).get(b"proxy-authorization", b"")
        if self._login and not hmac.compare_digest(given, _basic(self._login)):
            raise _Declined(
                HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "Use the whole address in $HTTPS_PROXY."
            )

    async def _connect(self, host: str, port: int, upstream: SplitResult | None = None) -> ByteStream:
        # A look-up already tells the outside something.
        for traffic in list(self._running):
            await traffic.before_reaching()
        try:
            with anyio.fail_after(_CONNECT_SECONDS):
                addresses = await self._allowed_addresses(host, port, may_be_unknown=upstream is not None)
                return await (_connect_upstream(upstream) if upstream else _connect_any(addresses, port))
        except OSError as error:
            where = "your own proxy" if upstream else entry_for(host, port)
            raise _Declined(
                HTTPStatus.BAD_GATEWAY, f"Could not reach {where}: {error or 'no answer'}"
            ) from None

    async def _allowed_addresses(self, host: str, port: int, *, may_be_unknown: bool) -> list[str]:
        try:
            found = ["127.0.0.1", "::1"] if host == "localhost" else await resolve(host, port)
        except socket.gaierror:
            # Behind a company's proxy, often only that proxy can resolve outside names.
            if may_be_unknown:
                return []
            raise
        if allowed := [address for address in found if self._hosts.allows_address(address, port)]:
            return allowed
        action = f"connect to {entry_for(host, port)}, which leads to {found[0]}, not a public address"
        raise self._deny(action, normal_host(found[0]) or found[0], port)

    def _deny(self, action: str, host: str, port: int) -> _Declined:
        denial = Denial(action, f'"{entry_for(host, port)}" in allowed_hosts in config.toml')
        for traffic in self._running:
            if denial not in traffic.denials and len(traffic.denials) < _MAX_DENIALS:
                traffic.denials.append(denial)
        return _Declined(HTTPStatus.FORBIDDEN, f"Not allowed in this run: {action}.{remedy(denial)}")


async def resolve(host: str, port: int) -> list[str]:
    found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(address[0] for *_, address in found))


def _destination(request: h11.Request) -> tuple[str, int, SplitResult | None]:
    """The host in its normal form, the port, and the URL unless a tunnel is asked for."""
    target = request.target.decode("latin-1")
    with contextlib.suppress(ValueError):
        url = None if request.method == b"CONNECT" else urlsplit(target)
        written, port = split_host(url.netloc if url else target) or ("", None)
        port = (port or 80) if url else port
        if (host := normal_host(written)) and port and (url is None or url.scheme == "http"):
            return host, port, url
    raise _Declined(HTTPStatus.BAD_REQUEST, "Ask for CONNECT host:port, or for a whole http:// address.")


def _users_proxy(host: str, scheme: str) -> SplitResult | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(scheme) or proxies.get("all")
    if not address or host == "localhost" or urllib.request.proxy_bypass(host):
        return None
    with contextlib.suppress(ValueError):
        url = urlsplit(address if "://" in address else f"http://{address}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise _Declined(
        HTTPStatus.BAD_GATEWAY, f"Your own proxy for {scheme} must be an http:// or https:// address."
    )


async def _connect_upstream(proxy: SplitResult) -> ByteStream:
    assert proxy.hostname
    if proxy.scheme == "https":
        return await anyio.connect_tcp(
            proxy.hostname, proxy.port or 443, tls=True, tls_standard_compatible=False
        )
    return await anyio.connect_tcp(proxy.hostname, proxy.port or 80)


async def _connect_any(addresses: list[str], port: int) -> ByteStream:
    for address in addresses[:-1]:
        # An address of a family that the network drops never answers.
        with contextlib.suppress(OSError), anyio.move_on_after(_CONNECT_SECONDS / 10):
            return await anyio.connect_tcp(address, port)
    return await anyio.connect_tcp(addresses[-1], port)


async def _open_tunnel(server: ByteStream, client: ByteStream, target: str, upstream: SplitResult) -> bool:
    """Through the user's proxy. Nothing of the client's reaches it unless it agrees, or it could ask anew."""
    outgoing = h11.Connection(h11.CLIENT)
    headers = [(b"Host", target.encode()), *_login_at(upstream)]
    await server.send(outgoing.send(h11.Request(method="CONNECT", target=target, headers=headers)))
    while isinstance(answer := await _next_event(outgoing, server), h11.InformationalResponse):
        pass
    status = answer.status_code if isinstance(answer, h11.Response) else 0
    if 200 <= status < 300:
        await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n" + outgoing.trailing_data[0])
        return True
    await client.send(_response(_Declined(HTTPStatus.BAD_GATEWAY, f"Your own proxy answered {status}.")))
    return False


async def _forward(
    request: h11.Request,
    url: SplitResult,
    incoming: h11.Connection,
    client: ByteStream,
    server: ByteStream,
    upstream: SplitResult | None,
) -> None:
    """One plain request. A second on the same connection is never passed on, as it was not checked."""
    outgoing = h11.Connection(h11.CLIENT)
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [
        (b"Host", url.netloc.encode()),
        *((name, value) for name, value in request.headers.raw_items() if name.lower() not in _NOT_PASSED_ON),
        (b"Connection", b"close"),
        *(_login_at(upstream) if upstream else ()),
    ]
    target = (f"http://{url.netloc}{path}" if upstream else path).encode("latin-1")
    await server.send(outgoing.send(h11.Request(method=request.method, target=target, headers=headers)))

    async def send_body() -> None:
        with contextlib.suppress(anyio.BrokenResourceError):  # The server has answered early.
            while isinstance(event := await _next_event(incoming, client), h11.Data | h11.EndOfMessage):
                if data := outgoing.send(event):
                    await server.send(data)
                if isinstance(event, h11.EndOfMessage):
                    break
        await anyio.sleep_forever()

    await first_of(send_body, partial(_send_answer, outgoing, server, incoming, client))


async def _send_answer(
    outgoing: h11.Connection, server: ByteStream, incoming: h11.Connection, client: ByteStream
) -> None:
    while True:
        event = await _next_event(outgoing, server)
        if isinstance(event, h11.Response):
            kept = [
                (name, value) for name, value in event.headers.raw_items() if name.lower() != b"connection"
            ]
            headers = [*kept, (b"Connection", b"close")]
            event = h11.Response(status_code=event.status_code, reason=event.reason, headers=headers)
        if data := incoming.send(event):
            await client.send(data)
        if isinstance(event, h11.EndOfMessage | h11.ConnectionClosed):
            return


async def _relay(client: ByteStream, server: ByteStream) -> None:
    async def copy(source: ByteStream, sink: ByteStream) -> None:
        async for data in source:
            await sink.send(data)
        # TLS, to a proxy of the user's, cannot close one direction.
        with contextlib.suppress(NotImplementedError, OSError):
            await sink.send_eof()

    async with task_group() as directions:
        directions.start_soon(copy, client, server)
        directions.start_soon(copy, server, client)


async def _next_event(connection: h11.Connection, stream: ByteStream) -> h11.Event:
    while (event := connection.next_event()) is h11.NEED_DATA:
        try:
            connection.receive_data(await stream.receive())
        except anyio.EndOfStream:
            connection.receive_data(b"")
    if not isinstance(event, h11.Event):
        raise anyio.EndOfStream
    return event


def _login_at(proxy: SplitResult) -> list[tuple[bytes, bytes]]:
    if proxy.username is None:
        return []
    return [(b"Proxy-Authorization", _basic(f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"))]


def _basic(login: str) -> bytes:
    return b"Basic " + base64.b64encode(login.encode())


def _response(declined: _Declined) -> bytes:
    body = f"{declined.reason}\n".encode()
    asks_login = declined.status is HTTPStatus.PROXY_AUTHENTICATION_REQUIRED
    lines = [
        f"HTTP/1.1 {declined.status.value} {declined.status.phrase}",
        *(['Proxy-Authenticate: Basic realm="mcp-workflows"'] if asks_login else []),
        "Content-Type: text/plain; charset=utf-8",
        f"Content-Length: {len(body)}",
        "Connection: close",
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body
