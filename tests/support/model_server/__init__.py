"""A scriptable model on loopback that speaks the providers' real wire formats, streamed or not.

    def respond(request):                       # called in a thread of the server, once per request
        if not request.tool_results:
            return Answer(calls=[Call("read", {"path": "a.py"})])
        return Answer(value={"bugs": 1})        # or Answer("text"), or just "text"

    with ModelServer(respond) as server:        # without `respond`, it echoes the last prompt
        env = server.environment("anthropic")   # dummy key, base URL and MCP_WORKFLOWS_MODEL
        ...
        server.wait_for(2)                      # in async tests: await server.until(2)
        assert "def main" in server.requests[1].tool_results[0]

`respond` may be replaced at any time (`server.respond = ...`), and `in_turn(a, b)` makes one that
gives each answer once and then repeats the last. See `Request` for what is recorded and `Answer` for
errors, refusals, broken streams, usage, `hold` and `delay`. An exception in `respond` is raised again
when the `with` block ends.

One server speaks every format, told by the path: Anthropic Messages (base URL `server.url`), OpenAI
Responses and Chat Completions (`server.url + "/v1"`) and Google generateContent (`server.url`), also at the
paths of Bedrock and Vertex. With `/api/show` among its `pages`, it is an Ollama server.
"""

from tests.support.model_server.exchange import Answer, Call, Request, in_turn
from tests.support.model_server.server import APIS, KEY, ModelServer

__all__ = ["APIS", "KEY", "Answer", "Call", "ModelServer", "Request", "in_turn"]
