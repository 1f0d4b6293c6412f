"""The client's model, as a run's sampling channel."""

from typing import Any

import mcp_types as types

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.server.client_requests import ClientRequests, Unanswered


class ClientModel:
    def __init__(
        self, requests: ClientRequests, capability: types.SamplingCapability, seconds: float
    ) -> None:
        self.supports_tools = capability.tools is not None
        self._requests = requests
        self._seconds = seconds

    async def sample(self, request: dict[str, Any]) -> dict[str, Any]:
        message = types.CreateMessageRequest(params=types.CreateMessageRequestParams.model_validate(request))
        try:
            result = await self._requests.send(message, types.CreateMessageResultWithTools, self._seconds)
            # Copilot CLI words the user's "no" as an ordinary result.
            if result.get("stopReason") == "cancelled" or result.get("role") != "assistant":
                raise Unanswered("declined the request")
            return result
        except Unanswered as why:
            raise CallFailure(
                Cause.SAMPLING,
                f"The client was asked for its model (sampling) and {why}. Allow sampling in the client, "
                "or set another model with MCP_WORKFLOWS_MODEL or config.toml.",
            ) from None
