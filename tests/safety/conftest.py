import pytest

from tests.support.model_server import Answer, Call, ModelServer


@pytest.fixture
def model(workflows):
    """Its agents make the calls in `model.steps`, one a turn, and answer with all that the tools said."""

    def respond(request):
        done = len(request.tool_results)
        if done < len(server.steps):
            return Answer(calls=[Call(*server.steps[done])])
        return "\n".join(request.tool_results) or "Done."

    with ModelServer(respond) as server:
        server.steps = []
        workflows.use(server)
        yield server
