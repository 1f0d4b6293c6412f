"""pydantic-ai's Anthropic model, without rewriting our own tools' schemas at each request."""

from dataclasses import replace

from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.anthropic import AnthropicModel

from mcp_workflows.agents.loop.structured_output import ANSWER_TOOL


class LeanAnthropicModel(AnthropicModel):
    def customize_request_parameters(
        self, model_request_parameters: ModelRequestParameters
    ) -> ModelRequestParameters:
        """Rewrites only the script's schema at each request. Our own tools would come out the same."""
        tools = model_request_parameters.function_tools
        own = [tool for tool in tools if tool.name != ANSWER_TOOL]
        answer = [tool for tool in tools if tool.name == ANSWER_TOOL]
        done = super().customize_request_parameters(replace(model_request_parameters, function_tools=answer))
        return replace(done, function_tools=[*own, *done.function_tools])
