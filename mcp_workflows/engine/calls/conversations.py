"""The names by which a script refers to its earlier agents."""

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import AgentOptions
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.call import AgentHandle
from mcp_workflows.engine.turns.keeping_warm import Resting


def reference(origin: int) -> str:
    """An envelope's `ref`. It stays the same when the call is replayed."""
    return f"result-{origin}"


class Conversations:
    def __init__(self) -> None:
        # The conversation of each operator that is between calls.
        self.resting: dict[str, Resting] = {}
        self._by_label: dict[str, AgentHandle] = {}
        self._by_script_and_label: dict[tuple[int, str], AgentHandle] = {}
        self._by_reference: dict[str, AgentHandle] = {}
        self._operators: dict[str, AgentHandle] = {}
        # The latest call of each conversation that has more than one.
        self._latest: dict[int, AgentHandle] = {}

    def asked(self, agent: AgentHandle, operator: str | None) -> None:
        if agent.conversation != agent.origin:
            self._latest[agent.conversation] = agent
        if operator is not None:
            self._operators[operator] = agent

    def answered(self, agent: AgentHandle, script: int) -> None:
        """Labels count from when the script saw the answer, so they mean the same in a replay."""
        self._by_reference[reference(agent.origin)] = agent
        if agent.label is not None:
            self._by_label[agent.label] = self._by_script_and_label[script, agent.label] = agent

    def parent(self, options: AgentOptions, script: int) -> AgentHandle | None:
        """The call whose conversation those options go on from."""
        if options.fork is not None:
            return self.finished("fork", options.fork, script)
        named = None if options.operator is None else self._operators.get(options.operator)
        if options.resume is not None:
            named = self.finished("resume", options.resume, script)
        return named and self._latest.get(named.conversation, named)

    def finished(self, option: str, name: str, script: int) -> AgentHandle:
        # A workflow cannot know that another, or a copy of itself, runs beside it with the same labels.
        own = self._by_script_and_label.get((script, name))
        if agent := own or self._by_label.get(name) or self._by_reference.get(name):
            return agent
        known = one_line(", ".join(list(self._by_label)[-10:]), 300) or "none"
        raise Refusal(
            f"{option} names {one_line(name, 80)!r}, but no finished call has that label. "
            f"Await that call first. Latest labels: {known}."
        )
