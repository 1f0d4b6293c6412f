import pytest

from mcp_workflows.reports.views import view_text
from tests.support.model_server import Answer, ModelServer

pytestmark = pytest.mark.anyio

SCRIPT = """\
await agent('0.25', { phase: 'Plan' })
await parallel(['1', '2'].map(price => () => agent(price, { phase: 'Write' })))
await agent('0.75', { phase: 'Review' })
"""


async def test_the_cost_view_puts_the_largest_first_and_replays_cost_nothing(workflows):
    with ModelServer(lambda request: Answer("ok", charged=float(request.last_prompt))) as model:
        workflows.use(model, "openrouter")
        first = await workflows.run(SCRIPT)
        again = await workflows.run(SCRIPT + "await agent('0.5', { phase: 'Review' })", resume=first.id)
    assert view_text(first.run, "cost").splitlines() == [
        "Total: 400 tokens in, 80 out, $4.00.",
        "By phase:",
        "  Write: 2 calls, 200 tokens in, 40 out, $3.00 (75%)",
        "  Review: 1 call, 100 tokens in, 20 out, $0.75 (19%)",
        "  Plan: 1 call, 100 tokens in, 20 out, $0.25 (6%)",
        "By model:",
        "  openrouter:anthropic/claude-haiku-4.5: 4 calls, 400 tokens in, 80 out, $4.00 (100%)",
        "By script line:",
        "  line 2: 2 calls, 200 tokens in, 40 out, $3.00 (75%); first: 1",
        "  line 3: 1 call, 100 tokens in, 20 out, $0.75 (19%); first: 0.75",
        "  line 1: 1 call, 100 tokens in, 20 out, $0.25 (6%); first: 0.25",
    ]
    assert "By phase:\n  Review: 2 calls (1 replayed), 100 tokens in, 20 out, $0.50 (100%)" in view_text(
        again.run, "cost"
    )
