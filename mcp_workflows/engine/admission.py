"""Turns a script's request into a call, or refuses it, before anything is spent."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from mcp_workflows.domain import limits
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Gate, Route
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.effects import ANY_EFFECT, NO_EFFECT
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import CallFinished, Function
from mcp_workflows.domain.options import AgentOptions, AskOptions, CallOptions, ShellOptions, read_options
from mcp_workflows.domain.run_state import TITLE_CHARS
from mcp_workflows.domain.text import one_line, well_formed
from mcp_workflows.engine.call import AgentHandle, AgentSetup, Call
from mcp_workflows.engine.inputs import with_inputs
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.worktrees import SharedWorktree
from mcp_workflows.sandbox.messages import Requested
from mcp_workflows.store.history import Record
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


class Admission:
    """Checks each request, and knows the names by which a script refers to its earlier calls."""

    def __init__(self, plan: Plan, backends: Backends, recorder: Recorder) -> None:
        self._plan = plan
        self._backends = backends
        self._recorder = recorder
        self._scope = cache(self._new_scope)
        self._recorded = {record.key for record in plan.history.records} if plan.history else set()
        self._by_label: dict[str, AgentHandle] = {}
        self._by_script_and_label: dict[tuple[int, str], AgentHandle] = {}
        self._by_reference: dict[str, AgentHandle] = {}
        self._operators: dict[str, AgentHandle] = {}
        # The latest call of each conversation that has more than one.
        self._latest: dict[int, AgentHandle] = {}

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
        prompt, label, agent, worktree = well_formed(request.subject), options.label, None, None
        if isinstance(options, AgentOptions):
            if options.inputs:
                inputs = [self._input(name, request.script) for name in dict.fromkeys(options.inputs)]
                prompt = with_inputs(prompt, inputs)
            agent, scope, worktree = self._agent(options, request.script)
            label = options.resume if label is None else label
            access = agent.gate.access if agent.gate else scope.access
        else:
            scope = self._scope(options.cwd if function == "shell" else None, settings.access, "cwd")
            access = scope.access if function == "shell" else Access.READ
        place = self._backends.place(agent and agent.route)
        place.check(scope, has_worktree=worktree is not None)
        key = _key(function, prompt, scope.directory, options, agent)
        # The launch checked the run's own folder. A recorded call's may have been removed by a later call.
        if options.model_fields_set & {"working_dir", "cwd"} and key not in self._recorded:
            check_folder(scope.directory, "workingDir" if agent else "cwd")
        return Call(
            id=state.started.last_inherited_call + len(state.calls) + 1,
            request=request.id,
            script=request.script,
            line=request.line,
            function=function,
            prompt=prompt,
            options=options,
            label=label,
            phase=group + options.phase[:TITLE_CHARS] if options.phase else phase,
            scope=scope,
            place=place,
            worktree=worktree,
            key=key,
            effect=NO_EFFECT if access is Access.READ else ANY_EFFECT,
            placeholder=settings.dry_run or bool(agent and agent.backend.capabilities.placeholder),
            size=size,
            agent=agent,
        )

    def asked(self, call: Call, replays: Record | None) -> AgentHandle | None:
        """The handle of an agent's call, which the next call of its conversation will follow."""
        setup, options = call.agent, call.options
        if setup is None or not isinstance(options, AgentOptions):
            return None
        record = replays.call if replays else call.id
        if replays and replays.route:
            setup = setup._replace(route=replays.route)
        conversation = setup.parent.conversation if setup.parent and options.fork is None else record
        handle = AgentHandle(record, conversation, call.label, setup, call.scope, call.worktree)
        if conversation != record:
            self._latest[conversation] = handle
        if options.operator is not None:
            self._operators[options.operator] = handle
        return handle

    def answered(self, agent: AgentHandle, script: int) -> None:
        """Labels count from when the script saw the answer, so they mean the same in a replay."""
        self._by_reference[reference(agent.record)] = agent
        if agent.label is not None:
            self._by_label[agent.label] = self._by_script_and_label[script, agent.label] = agent

    def _new_scope(self, path: str | None, access: Access, option: str) -> Scope:
        plan = self._plan
        directory = plan.places.allowed(plan.directory, path, option) if path else plan.directory
        return plan.places.scope(directory, access, web=plan.settings.web)

    def _agent(self, options: AgentOptions, script: int) -> tuple[AgentSetup, Scope, SharedWorktree | None]:
        granted = self._plan.settings.access
        if options.access and not granted.covers(options.access):
            raise Refusal(
                f"agent() asks for access {options.access}, but a call can only narrow the run's, which is "
                f'{granted}. Launch with access: "{options.access}", or --access {options.access}.'
            )
        if parent := self._parent(options, script):
            self._check_unchanged(options, parent)
            kind, model, worktree = parent.setup.type, parent.setup.resolved_model, parent.worktree
            route = Route(parent.setup.route.model, options.effort or parent.setup.route.effort)
            access = Access.READ if kind and kind.read_only else options.access or parent.scope.access
            scope = self._scope(str(parent.scope.directory), access, "workingDir")
        else:
            kind = self._type(options.agent_type) if options.agent_type else None
            route = self._route(options, kind)
            model, worktree = (
                route.model,
                SharedWorktree(self._plan, self._recorder) if options.isolation else None,
            )
            access = Access.READ if kind and kind.read_only else options.access or granted
            scope = self._scope(options.working_dir, access, "workingDir")
        backend = self._backends.backend(route)
        if options.fork is not None and not backend.capabilities.forks:
            raise Refusal(f"{route.model} cannot honour fork. Pass the earlier result with inputs.")
        if (parent or options.operator is not None) and not backend.capabilities.continues:
            raise Refusal(f"{route.model} cannot honour resume or operator. Use inputs instead.")
        gate = Gate(options.gate, granted) if options.gate else None
        return AgentSetup(route, model, kind, backend, gate, parent), scope, worktree

    def _parent(self, options: AgentOptions, script: int) -> AgentHandle | None:
        if options.fork is not None:
            return self._finished("fork", options.fork, script)
        named = None if options.operator is None else self._operators.get(options.operator)
        if options.resume is not None:
            named = self._finished("resume", options.resume, script)
        return named and self._latest.get(named.conversation, named)

    def _finished(self, option: str, name: str, script: int) -> AgentHandle:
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

    def _check_unchanged(self, options: AgentOptions, parent: AgentHandle) -> None:
        named = [name for name in ("tier", "model", "provider") if getattr(options, name)]
        kind = options.agent_type
        if named and self._route(options, None).model != parent.setup.resolved_model:
            changed = named[0]
        elif kind and self._type(kind) != (parent.setup.type or self._type(_DEFAULT_TYPE)):
            changed = "agentType"
        elif options.working_dir and self._directory(options.working_dir) != parent.scope.directory:
            changed = "workingDir"
        elif options.isolation and not parent.worktree:
            changed = "isolation"
        else:
            return
        raise Refusal(
            f"A call that continues a conversation keeps the first call's {changed}. "
            "Leave that option out, or start a new agent and pass the result with inputs."
        )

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


def _key(
    function: Function, prompt: str, directory: Path, options: CallOptions, agent: AgentSetup | None
) -> str:
    """What the call asked for, not what that resolved to: a new default model keeps the keys."""
    asked = {name: getattr(options, name) for name in options.model_fields_set - _NOT_IN_KEY}
    continues = agent and agent.parent and agent.parent.record
    instructions = agent.type.instructions if agent and agent.type else ""
    parts = [function, prompt, str(directory), asked, continues, instructions]
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:32]
