"""Starts the server as a client would and talks to it, so that `doctor` sees what an assistant sees."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from mcp_workflows.domain.text import one_line


class HandshakeFailure(Exception):
    pass


@dataclass(frozen=True)
class Handshake:
    protocol: str
    tools: list[str]


async def shake_hands(
    command: Sequence[str], environment: Mapping[str, str], timeout: float = 60
) -> Handshake:
    """Raises `HandshakeFailure`, with the last line that the server wrote to stderr."""
    server = StdioServerParameters(command=command[0], args=list(command[1:]), env=dict(environment))
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        try:
            with anyio.fail_after(timeout):
                async with Client(stdio_client(server, errors)) as client:
                    listed = await client.list_tools()
                    return Handshake(client.protocol_version, [tool.name for tool in listed.tools])
        except TimeoutError:
            cause = f"no answer within {timeout:g} s"
        except Exception as error:
            cause = str(_first_cause(error))
        errors.seek(0)
        last_words = errors.read().strip().splitlines()[-1:]
    raise HandshakeFailure(one_line(": ".join([cause, *last_words]), 400))


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
