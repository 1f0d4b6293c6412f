"""Turns a script's request into a call, or refuses it, before anything is spent."""

import hashlib
import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from mcp_workflows.domain import limits
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import CallFinished, Function
from mcp_workflows.domain.options import AgentOptions, AskOptions, ShellOptions, read_options
from mcp_workflows.domain.run_state import TITLE_CHARS
from mcp_workflows.domain.text import one_line, well_formed
from mcp_workflows.engine.call import Agent, Call, Conversation, Isolation
from mcp_workflows.engine.inputs import with_inputs
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.sandbox.messages import Requested
from mcp_workflows.workspace.places import check_folder

_OPTIONS: dict[Function, Any] = {"agent": AgentOptions, "shell": ShellOptions, "ask": AskOptions}
_SUBJECTS = {"agent": "prompt", "shell": "command", "ask": "question"}
# These do not change an answer, or are in the key through what they stand for.
_NOT_IN_KEY = frozenset(
    "label phase stall_ms timeout_ms acceptance resume operator fork inputs working_dir cwd".split()  # noqa: SIM905
)
_DEFAULT_TYPE = "general-purpose"
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def reference(record: int) -> str:
    """An envelope's `ref`. It stays the same when the call is replayed."""
    return f"result-{record}"


class Intake:
    def __init__(self, plan: Plan, backends: Backends, recorder: Recorder) -> None:
        self._plan = plan
        self._backends = backends
        self._recorder = recorder
        self._scope = cache(self._new_scope)
        self._recorded = {record.key for record in plan.history.records} if plan.history else set()
        self._by_label: dict[str, Agent] = {}
        self._by_script_and_label: dict[tuple[int, str], Agent] = {}
        self._by_reference: dict[str, Agent] = {}
        self._operators: dict[str, Conversation] = {}

    def answered(self, agent: Agent, script: int) -> None:
        """Handles count from when the script saw the answer, so they mean the same in a replay."""
        self._by_reference[reference(agent.record)] = agent
        if agent.label is not None:
            self._by_label[agent.label] = self._by_script_and_label[script, agent.label] = agent

    def admit(
        self, request: Requested, function: Function, phase: str, group: str, waiting_bytes: int
    ) -> Call:
        """Raises `Refusal`. `group` leads the phase titles of a nested workflow."""
        settings, state = self._plan.settings, self._recorder.state
        if len(state.calls) >= settings.max_agent_calls:
            raise Refusal(
                f"The run is at its cap of {settings.max_agent_calls:,} calls. "
                "Make fewer, or raise max_agent_calls in the config and resume."
            )
        if not isinstance(request.subject, str) or not request.subject.strip():
            got = one_line(json.dumps(request.subject), 60)
            raise Refusal(f"{function}() takes its {_SUBJECTS[function]} first, as text; got {got}.")
        size = _checked_size(request, waiting_bytes)
        options, warnings = read_options(_OPTIONS[function], function, request.options)
        for warning in warnings:
            self._recorder.warn(warning)
        call = Call(
            id=state.started.last_inherited_call + len(state.calls) + 1,
            request=request.id,
            script=request.script,
            line=request.line,
            function=function,
            prompt=well_formed(request.subject),
            options=options,
            phase=group + options.phase[:TITLE_CHARS] if options.phase else phase,
            scope=self._scope(options.cwd if function == "shell" else None, settings.access, "cwd"),
            key="",
            effects=function == "shell" and settings.access is not Access.READ,
            placeholder=settings.dry_run,
            size=size,
        )
        if isinstance(options, AgentOptions):
            self._cast(call, options)
        call.key = _key(call)
        # The launch checked the run's own folder. A recorded call's may have been removed by a later call.
        if options.model_fields_set & {"working_dir", "cwd"} and call.key not in self._recorded:
            check_folder(call.scope.directory, "workingDir" if call.agent else "cwd")
        # Only now, as nothing can refuse the call any more.
        if call.agent:
            call.agent.conversation.latest = call.agent
            if options.operator is not None:
                self._operators[options.operator] = call.agent.conversation
        return call

    def _new_scope(self, path: str | None, access: Access, option: str) -> Scope:
        plan = self._plan
        directory = plan.places.allowed(plan.directory, path, option) if path else plan.directory
        return plan.places.scope(directory, access, web=plan.settings.web)

    def _cast(self, call: Call, options: AgentOptions) -> None:
        granted = self._plan.settings.access
        if options.access and not granted.covers(options.access):
            raise Refusal(
                f"agent() asks for access {options.access}, but a call can only narrow the run's, which is "
                f'{granted}. Launch with access: "{options.access}", or --access {options.access}.'
            )
        if options.inputs:
            inputs = [self._input(name, call.script) for name in dict.fromkeys(options.inputs)]
            call.prompt = with_inputs(call.prompt, inputs)
        parent = self._parent(options, call.script)
        agent = self._follower(call, options, parent) if parent else self._newcomer(call, options)
        call.agent, call.scope, call.backend = agent, agent.scope, self._backends.backend(agent.route)
        capabilities = call.backend.capabilities
        if options.fork is not None and not capabilities.forks:
            raise Refusal(f"{agent.route.model} cannot honour fork. Pass the earlier result with inputs.")
        if (parent or options.operator is not None) and not capabilities.continues:
            raise Refusal(f"{agent.route.model} cannot honour resume or operator. Use inputs instead.")
        if capabilities.remote and agent.scope.access is not Access.READ and not agent.isolation:
            raise Refusal(
                f"With [temporal], an agent with {agent.scope.access} access needs a worktree, as its edits "
                'come back as a branch. Give it isolation: "worktree", or access: "read".'
            )
        call.effects = (granted if options.gate else agent.scope.access) is not Access.READ
        call.placeholder |= capabilities.placeholder

    def _parent(self, options: AgentOptions, script: int) -> Agent | None:
        if options.resume is not None:
            return self._finished("resume", options.resume, script).conversation.latest
        if options.fork is not None:
            return self._finished("fork", options.fork, script)
        return self._operators[options.operator].latest if options.operator in self._operators else None

    def _finished(self, option: str, name: str, script: int) -> Agent:
        # A workflow cannot know that another, or a copy of itself, runs beside it with the same labels.
        own = self._by_script_and_label.get((script, name))
        if agent := own or self._by_label.get(name) or self._by_reference.get(name):
            return agent
        known = one_line(", ".join(list(self._by_label)[-10:]), 300) or "none"
        raise Refusal(
            f"{option} names {one_line(name, 80)!r}, but no finished call has that label. "
            f"Await that call first. Latest labels: {known}."
        )

    def _input(self, name: str, script: int) -> tuple[str, CallFinished]:
        agent = self._finished("inputs", name, script)
        outcome = self._recorder.reader.last(CallFinished, agent.record)
        assert outcome is not None, "an answer is stored before the script sees it"
        return agent.label or "result", outcome

    def _newcomer(self, call: Call, options: AgentOptions) -> Agent:
        kind = self._type(options.agent_type) if options.agent_type else None
        access = Access.READ if kind and kind.read_only else options.access or self._plan.settings.access
        route = self._route(options, kind)
        return Agent(
            record=call.id,
            route=route,
            resolved_model=route.model,
            type=kind,
            scope=self._scope(options.working_dir, access, "workingDir"),
            isolation=Isolation() if options.isolation else None,
            conversation=Conversation(),
            parent=None,
            label=options.label,
        )

    def _follower(self, call: Call, options: AgentOptions, parent: Agent) -> Agent:
        if changed := self._changed_option(options, parent):
            raise Refusal(
                f"A call that continues a conversation keeps the first call's {to_camel(changed)}. "
                "Leave that option out, or start a new agent and pass the result with inputs."
            )
        forked = options.fork is not None
        access = (
            Access.READ if parent.type and parent.type.read_only else options.access or parent.scope.access
        )
        return replace(
            parent,
            record=call.id,
            route=Route(parent.route.model, options.effort or parent.route.effort),
            scope=replace(parent.scope, access=access),
            conversation=Conversation() if forked else parent.conversation,
            parent=parent,
            label=options.label if options.label is not None else options.resume,
        )

    def _changed_option(self, options: AgentOptions, parent: Agent) -> str | None:
        named = [name for name in ("tier", "model", "provider") if getattr(options, name)]
        if named and self._route(options, None).model != parent.resolved_model:
            return named[0]
        if options.agent_type and self._type(options.agent_type) != (
            parent.type or self._type(_DEFAULT_TYPE)
        ):
            return "agent_type"
        if options.working_dir and self._directory(options.working_dir) != parent.scope.directory:
            return "working_dir"
        return "isolation" if options.isolation and not parent.isolation else None

    def _directory(self, path: str) -> Path:
        return self._scope(path, Access.READ, "workingDir").directory

    def _type(self, name: str) -> AgentType | None:
        if kind := self._backends.agent_type(name):
            return kind
        self._recorder.warn(f"There is no agentType {one_line(name, 80)!r}; it ran as {_DEFAULT_TYPE}.")
        return self._backends.agent_type(_DEFAULT_TYPE)

    def _route(self, options: AgentOptions, kind: AgentType | None) -> Route:
        effort = options.effort or (kind.effort if kind and not options.tier else None)
        if kind and kind.model and not (options.tier or options.model or options.provider):
            try:
                return self._backends.route(None, kind.model, None, effort)
            except Refusal as refusal:
                self._recorder.warn(f"agentType {kind.name} ran on the default model. {refusal}")
        return self._backends.route(options.tier, options.model, options.provider, effort)


def _checked_size(request: Requested, waiting_bytes: int) -> int:
    options = len(str(request.options)) if request.options else 0
    if options > limits.MAX_OPTIONS_BYTES:
        raise Refusal(
            f"The options of {request.function}() are over the limit of "
            f"{limits.MAX_OPTIONS_BYTES // limits.MIB} MiB. Put data in the prompt instead."
        )
    size = len(request.subject) + options
    if waiting_bytes + size > limits.MAX_WAITING_PROMPT_BYTES:
        raise Refusal(
            "The prompts of the unfinished calls are over the limit of "
            f"{limits.MAX_WAITING_PROMPT_BYTES // limits.MIB} MiB. "
            "Pass paths in place of contents, or give `parallel` a `concurrency`."
        )
    return size


def _key(call: Call) -> str:
    """What the call asked for, not what that resolved to: a new default model keeps the keys."""
    options, agent = call.options, call.agent
    asked = {name: getattr(options, name) for name in options.model_fields_set - _NOT_IN_KEY}
    continues = agent and agent.parent and agent.parent.record
    instructions = agent.type.instructions if agent and agent.type else ""
    parts = [call.function, call.prompt, str(call.scope.directory), asked, continues, instructions]
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:32]
