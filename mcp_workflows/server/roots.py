"""The project: the client's root, else the folder where the server started."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

Context = ServerRequestContext[Any]

_KEY = "roots"
_ANSWER_SECONDS = 5


def can_push(context: Context) -> bool:
    """From 2026-07-28 on, a server's requests must ride on the reply to a call."""
    return context.protocol_version not in MODERN_PROTOCOL_VERSIONS


def capabilities(context: Context) -> types.ClientCapabilities:
    return context.session.client_capabilities or types.ClientCapabilities()


class Roots:
    def __init__(self) -> None:
        self._started_in = self._project = Path.cwd()

    def question(
        self, context: Context, params: types.InputResponseRequestParams
    ) -> types.InputRequiredResult | None:
        """What to reply with first, if that is the only way to learn the roots."""
        if isinstance(answer := (params.input_responses or {}).get(_KEY), types.ListRootsResult):
            self._choose(answer)
        elif capabilities(context).roots is not None and not can_push(context) and not params.request_state:
            return types.InputRequiredResult(
                input_requests={_KEY: types.ListRootsRequest()}, request_state=_KEY
            )
        return None

    async def project(self, context: Context) -> Path:
        if capabilities(context).roots is not None and can_push(context):
            with suppress(MCPError, TimeoutError, ValidationError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    self._choose(
                        await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult)
                    )
        return self._project

    def _choose(self, answer: types.ListRootsResult) -> None:
        paths = (Path(url2pathname(urlsplit(str(root.uri)).path)).resolve() for root in answer.roots)
        folders = [path for path in paths if path.is_dir()]
        around_us = [folder for folder in folders if self._started_in.is_relative_to(folder)]
        self._project = [*around_us, *folders, self._started_in][0]
