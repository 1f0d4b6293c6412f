"""`ask()`: a question for the user."""

import anyio

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import CallAsked
from mcp_workflows.domain.options import AskOptions
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.turns.keeping_warm import keeping_warm


class AskWork(Work):
    function = "ask"
    needs_slot = looks_at_project = False
    options: AskOptions

    def __init__(self, request: Request, context: Context) -> None:
        super().__init__(request, context)
        self.prompt, self.options = self.read_text(request.subject), self.read_options(AskOptions)

    def describe(self, asked: CallAsked) -> None:
        asked.choices, asked.default = self.options.choices, self.options.default

    async def run(self, running: RunningCall) -> str:
        settings, options = self.context.plan.settings, self.options
        if settings.attended and not settings.dry_run:
            async with keeping_warm(self.context.conversations.resting.values(), running.link):
                # The answer arrives as a stop of this call.
                await anyio.sleep_forever()
        if options.default is not None:
            return options.default
        if settings.dry_run:
            return options.choices[0] if options.choices else "[mock answer]"
        message = "Nobody is there to answer ask(). Give it a default, or resume on a terminal or detached."
        raise CallFailure(Cause.UNANSWERED, message)
