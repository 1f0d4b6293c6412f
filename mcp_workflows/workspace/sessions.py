"""What the commands of one call share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp_workflows.domain.access import Scope


@asynccontextmanager
async def call_session(scope: Scope) -> AsyncIterator[Scope]:
    """Gives the scope for the call's commands and tools."""
    yield scope
