"""Turns a script's request into a call, or refuses it, before anything is spent."""

import json
import shlex
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from pydantic.alias_generators import to_camel

from mcp_workflows.domain import limits
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import NO_SERVERS, Route
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import CallFinished, Function
from mcp_workflows.domain.options import (
    OPTIONS,
    AgentOptions,
    CallOptions,
    GitOptions,
    MergeOptions,
    ShellOptions,
    WorktreeOptions,
    read_options,
    worktree_name,
)
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.run_state import TITLE_CHARS
from mcp_workflows.domain.text import one_line, well_formed
from mcp_workflows.engine.call import AgentHandle, AgentSetup, Call
from mcp_workflows.engine.inputs import with_inputs
from mcp_workflows.engine.keys import call_key, key_ends
from mcp_workflows.engine.merging import ResolverRequest
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.worktrees import SharedWorktree, Worktrees
from mcp_workflows.sandbox.messages import Requested
from mcp_workflows.store.history import Record
from mcp_workflows.workspace.commands.git_queries import check_git_arguments
from mcp_workflows.workspace.places import check_folder

_SUBJECTS = {"agent": "prompt", "shell": "command", "ask": "question", "worktree": "name"}
_NOT_FOR_RESOLVERS = frozenset({"resume", "operator", "fork", "worktree", "isolation", "working_dir"})
# What these mean depends on the calls before.
_ABOUT_THE_RUN = frozenset({"resume", "operator", "fork", "inputs"})
_FOLDERS = frozenset({"working_dir", "cwd"})
_REMEMBERED_TERMS = 64
_DEFAULT_TYPE = "general-purpose"


def reference(record: int) -> str:
    """An envelope's `ref`. It stays the same when the call is replayed."""
    return f"result-{record}"


class _Terms(NamedTuple):
    """What a request's options come to. Calls that differ only in prompt and label can share one."""

    options: CallOptions
    scope: Scope
    place: Place
    worktree: SharedWorktree | None
    agent: AgentSetup | None
    candidates: tuple[tuple[str, SharedWorktree], ...]
    # The JSON that follows the prompt in the key, and in the key without the gate if there is one.
    key_end: str
    work_key_end: str | None
    may_write: bool


class Admission:
    """Checks each request, and knows the names by which a script refers to its earlier calls."""

    def __init__(self, plan: Plan, backends: Backends, recorder: Recorder, worktrees: Worktrees) -> None:
        self._plan = plan
        self._backends = backends
        self._recorder = recorder
        self._worktrees = worktrees
        self._in_keys = cache(plan.in_keys)
        self._scope = cache(partial(_new_scope, plan))
        self._recorded = {record.key for record in plan.history.records} if plan.history else set()
        # By the text of an agent's options, without its label.
        self._usual_terms: dict[str, _Terms] = {}
        self._by_label: dict[str, AgentHandle] = {}
        self._by_script_and_label: dict[tuple[int, str], AgentHandle] = {}
        self._by_reference: dict[str, AgentHandle] = {}
        self._operators: dict[str, AgentHandle] = {}
        # The latest call of each conversation that has more than one.
        self._latest: dict[int, AgentHandle] = {}

    def admit(
        self,
        request: Requested,
        phase: str,
        group: str,
        waiting_bytes: int,
        resolving: ResolverRequest | None = None,
    ) -> Call:
        """Raises `Refusal`. `group` leads the phase titles of a nested workflow."""
        settings, state, script = self._plan.settings, self._recorder.state, request.script
        function = cast(Function, request.function)
        if len(state.calls) >= settings.max_agent_calls:
            raise Refusal(
                f"The run is at its cap of {settings.max_agent_calls:,} calls. "
                "Make fewer, or raise max_agent_calls in the config and resume."
            )
        prompt, words = _subject(function, request.subject)
        label, others = _split_label(request.options)
        size = _checked_size(function, prompt, len(label or "") + len(others), waiting_bytes)
        label = label and label[: limits.NAME_CHARS]
        # A prompt can name MCP servers, and a resolver's worktree is not in its options.
        is_usual = function == "agent" and not resolving and "mcp__" not in prompt
        terms = self._usual_terms.get(others) if is_usual else None
        if terms is None:
            options = self._options(function, request.options)
            # A label that is not text, such as a number, was not split off.
            is_usual = is_usual and label == options.label
            label = options.label
            if type(options) is AgentOptions:
                label = options.resume if label is None else label
                if options.inputs:
                    inputs = [self._input(name, script) for name in dict.fromkeys(options.inputs)]
                    prompt = with_inputs(prompt, inputs)
            terms = self._terms(function, prompt, words, options, script, resolving)
            if is_usual and not terms.worktree and _ABOUT_THE_RUN.isdisjoint(options.model_fields_set):
                if len(self._usual_terms) == _REMEMBERED_TERMS:
                    self._usual_terms.clear()
                self._usual_terms[others] = terms
        options, scope, place, worktree, agent, candidates, key_end, work_key_end, may_write = terms
        subject = resolving.conflict.tree if resolving else prompt
        key = call_key(function, subject, key_end)
        # The launch checked the run's own folder. A recorded call's may have been removed by a later call.
        if not (_FOLDERS.isdisjoint(options.model_fields_set) or worktree or key in self._recorded):
            check_folder(scope.directory, "workingDir" if agent else "cwd")
        return Call(
            id=state.started.last_inherited_call + len(state.calls) + 1,
            request=request.id,
            script=script,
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
            work_key=call_key(function, subject, work_key_end) if work_key_end else key,
            may_write=may_write,
            placeholder=settings.dry_run or bool(agent and agent.backend.capabilities.placeholder),
            size=size,
            agent=agent,
            arguments=words if function == "git" else (),
            candidates=candidates,
        )

    def _terms(
        self,
        function: Function,
        prompt: str,
        words: tuple[str, ...],
        options: CallOptions,
        script: int,
        resolving: ResolverRequest | None,
    ) -> _Terms:
        agent, worktree = None, None
        scope = self._scope(vars(options).get("cwd"), self._plan.settings.access, "cwd")
        candidates: tuple[tuple[str, SharedWorktree], ...] = ()
        # What the key holds besides the prompt and the options.
        more: list[Any] = []
        if type(options) is AgentOptions:
            agent, scope, worktree = self._agent(options, prompt, script, resolving)
        elif type(options) is WorktreeOptions:
            worktree = self._script_worktree(prompt, options, script)
            more = [worktree.base.origin] if isinstance(worktree.base, SharedWorktree) else []
        elif type(options) is MergeOptions:
            candidates = tuple((name, self._worktrees.named(name, script)) for name in dict.fromkeys(words))
            worktree = self._merge_target(options, candidates) if candidates else None
            more = [_merge_state(tree) for _, tree in candidates]
        elif isinstance(options, ShellOptions | GitOptions) and options.worktree is not None:
            worktree = self._worktrees.named(options.worktree, script)
        # A continuation's worktree is in the key through the call that it continues.
        if worktree and worktree.origin and not (agent and agent.parent):
            more.append(worktree.origin)
        place = self._backends.place(agent.route if agent else None)
        place.check(
            scope, has_worktree=worktree is not None, is_script_made=bool(worktree and worktree.by_script)
        )
        is_reader = scope.access is Access.READ and not (
            agent and agent.gate and agent.gate.access is not Access.READ
        )
        may_write = function not in ("ask", "git") and not is_reader
        ends = key_ends(self._in_keys(scope.directory), options, agent, more)
        return _Terms(options, scope, place, worktree, agent, candidates, *ends, may_write)

    def asked(self, call: Call, earlier: Record | None, *, replayed: bool) -> AgentHandle | None:
        """Notes the call's worktree and conversation. `earlier` is what it replays or carries on."""
        origin = earlier.origin if earlier else call.id
        if tree := call.worktree:
            if not tree.origin:
                self._worktrees.add(tree, call.script, origin)
            # A merge that runs again starts from where the replayed calls have left its branch.
            if earlier and earlier.worktree and (replayed or call.function != "merge" or not tree.current):
                tree.take_over(earlier.worktree, earlier.finished or earlier.asked)
        setup, options = call.agent, call.options
        if setup is None or type(options) is not AgentOptions:
            return None
        if earlier and earlier.route and (replayed or earlier.answered):
            setup = setup._replace(route=earlier.route)
        record = earlier.call if earlier and replayed else call.id
        conversation = setup.parent.conversation if setup.parent and options.fork is None else origin
        handle = AgentHandle(call.id, record, origin, conversation, call.label, setup, call.scope, tree)
        if conversation != origin:
            self._latest[conversation] = handle
        if options.operator is not None:
            self._operators[options.operator] = handle
        return handle

    def answered(self, agent: AgentHandle, script: int) -> None:
        """Labels count from when the script saw the answer, so they mean the same in a replay."""
        self._by_reference[reference(agent.origin)] = agent
        if agent.label is not None:
            self._by_label[agent.label] = self._by_script_and_label[script, agent.label] = agent

    def _options(self, function: Function, given: Any) -> CallOptions:
        options, warnings = read_options(OPTIONS[function], function, given)
        for warning in warnings:
            self._recorder.warn(warning)
        return cast(CallOptions, options)

    def _agent(
        self, options: AgentOptions, prompt: str, script: int, resolving: ResolverRequest | None
    ) -> tuple[AgentSetup, Scope, SharedWorktree | None]:
        granted = self._plan.settings.access
        for name, asked in (("access", options.access), ("gateAccess", options.gate_access)):
            if asked and not granted.covers(asked):
                raise Refusal(
                    f"agent() asks for {name} {asked}, but a call can only narrow the run's, which is "
                    f'{granted}. Launch with access: "{asked}", or --access {asked}.'
                )
        if parent := self._parent(options, script):
            self._check_unchanged(options, parent, script)
            kind, model, worktree = parent.setup.type, parent.setup.resolved_model, parent.worktree
            route = Route(parent.setup.route.model, options.effort or parent.setup.route.effort)
            access = Access.READ if kind and kind.read_only else options.access or parent.scope.access
            scope = self._scope(str(parent.scope.directory), access, "workingDir")
        else:
            kind = self._type(options.agent_type) if options.agent_type else None
            route = self._route(options, kind)
            access = Access.READ if kind and kind.read_only else options.access or granted
            model, scope = route.model, self._scope(options.working_dir, access, "workingDir")
            isolated = bool(options.isolation or (kind and kind.isolation and access is not Access.READ))
            worktree = self._agent_worktree(options, script, resolving, isolated=isolated)
        backend = self._backends.backend(route)
        if options.fork is not None and not backend.capabilities.forks:
            raise Refusal(f"{route.model} cannot honour fork. Pass the earlier result with inputs.")
        if (parent or options.operator is not None) and not backend.capabilities.continues:
            raise Refusal(f"{route.model} cannot honour resume or operator. Use inputs instead.")
        gate = Gate((options.gate,), options.gate_access or granted) if options.gate else None
        if gate and not options.gate_access and access is Access.WRITE and granted is Access.FULL:
            self._recorder.warn(
                "A gate runs with the run's full access, though its agent has only write, so it can "
                "run code that the agent wrote, with your keys. "
                'Set gateAccess: "write" to confine it, or "full" to allow this.'
            )
        mcp = self._backends.mcp_choice(
            options.mcp_servers, prompt, kind, parent.setup.mcp if parent else NO_SERVERS
        )
        max_turns = self._max_turns(options.max_turns or (kind.max_turns if kind else None))
        return AgentSetup(route, model, kind, backend, gate, parent, mcp, max_turns), scope, worktree

    def _max_turns(self, asked: int | None) -> int:
        ceiling = self._plan.config.max_turns
        if asked and asked > ceiling:
            self._recorder.warn(
                f"maxTurns stays at {ceiling}, not {asked}: only max_turns in the config can raise it."
            )
        return min(asked or ceiling, ceiling)

    def _agent_worktree(
        self, options: AgentOptions, script: int, resolving: ResolverRequest | None, *, isolated: bool
    ) -> SharedWorktree | None:
        if options.worktree is not None:
            return self._worktrees.named(options.worktree, script)
        name = options.label or "worktree"
        if resolving and (target := resolving.merge.worktree):
            return SharedWorktree(
                self._plan, self._recorder, name, base=resolving.conflict.commit, setup=target.setup
            )
        return SharedWorktree(self._plan, self._recorder, name) if isolated else None

    def _script_worktree(self, name: str, options: WorktreeOptions, script: int) -> SharedWorktree:
        base = (self._worktrees.find(options.base, script) or options.base) if options.base else None
        tree = self._worktrees.find(name, script)
        if tree is None and options.reject:
            self._worktrees.named(name, script)
        if tree is None:
            _check_idle(base, "worktree() starts from")
            setup = options.setup or (base.setup if isinstance(base, SharedWorktree) else "")
            return SharedWorktree(self._plan, self._recorder, name, base=base, setup=setup, by_script=True)
        if base not in (None, tree.base) or options.setup not in (None, tree.setup):
            raise Refusal(
                f"The worktree {one_line(name, 80)!r} was made with another base or setup. "
                "Leave those out to get it as it is, or choose a new name."
            )
        return tree

    def _merge_target(
        self, options: MergeOptions, candidates: tuple[tuple[str, SharedWorktree], ...]
    ) -> SharedWorktree:
        if isinstance(options.resolve, dict):
            resolver = self._options("agent", options.resolve)
            if unfit := _NOT_FOR_RESOLVERS & resolver.model_fields_set:
                raise Refusal(
                    f"The agents of resolve get worktrees of their own. Leave {to_camel(min(unfit))} out."
                )
        trees = [tree for _, tree in candidates]
        for tree in trees:
            _check_idle(tree, "merge() takes")
        setup = next((tree.setup for tree in trees if tree.setup), "")
        if target := self._worktrees.on_branch(options.into):
            target.setup = target.setup or setup
            return target
        bases = {base for tree in trees if (base := tree.first_base)}
        target = SharedWorktree(
            self._plan,
            self._recorder,
            options.into or "merge",
            base=bases.pop() if len(bases) == 1 else None,
            setup=setup,
            branch=options.into,
            is_target=True,
        )
        for earlier in self._plan.worktrees:
            if earlier.is_target and earlier.branch == options.into:
                target.take_over(replace(earlier, commit=earlier.base, left_over=False, gate=None), 0)
        return target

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

    def _check_unchanged(self, options: AgentOptions, parent: AgentHandle, script: int) -> None:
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
        elif (
            options.worktree is not None
            and self._worktrees.named(options.worktree, script) is not parent.worktree
        ):
            changed = "worktree"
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
            if kind.warning:
                self._recorder.warn(kind.warning)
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


def _subject(function: Function, subject: Any) -> tuple[str, tuple[str, ...]]:
    """What the call is about as text, and as the list that `git()` and `merge()` take."""
    if function in ("git", "merge"):
        words = [worktree_name(each) for each in subject] if isinstance(subject, list) else None
        if words is None or not all(type(word) in (str, int) for word in words):
            wanted = "its arguments" if function == "git" else "the names of worktrees"
            raise Refusal(
                f"{function}() takes {wanted} first, as a list of texts; "
                f"got {one_line(json.dumps(subject), 60)}."
            )
        listed = tuple(well_formed(str(word)) for word in words)
        if function == "git":
            check_git_arguments(listed)
        return f"{function} {shlex.join(listed)}", listed
    if function == "worktree":
        subject = str(subject) if type(subject) is int else worktree_name(subject)
    if not isinstance(subject, str) or not subject.strip():
        got = one_line(json.dumps(subject), 60)
        raise Refusal(f"{function}() takes its {_SUBJECTS[function]} first, as text; got {got}.")
    return well_formed(subject[: limits.NAME_CHARS] if function == "worktree" else subject), ()


def _check_idle(tree: object, use: str) -> None:
    if isinstance(tree, SharedWorktree) and tree.writers:
        raise Refusal(
            f"{use} the worktree {one_line(tree.name, 80)!r}, where a call is still at work. Await it first."
        )


def _merge_state(tree: SharedWorktree) -> object:
    """All that a merge's verdict on a worktree depends on."""
    now = tree.current
    return now and [tree.origin, now.commit or now.base, now.gate, now.unfinished, now.rejected == "script"]


def _split_label(options: Any) -> tuple[str | None, str]:
    """The label if it is text, and all other options as text."""
    if type(options) is not dict or type(options.get("label")) is not str:
        return None, repr(options)
    others = dict(options)
    return others.pop("label"), repr(others)


def _checked_size(function: Function, prompt: str, options: int, waiting_bytes: int) -> int:
    if options > limits.MAX_OPTIONS_BYTES:
        raise Refusal(
            f"The options of {function}() are over the limit of "
            f"{limits.MAX_OPTIONS_BYTES // limits.MIB} MiB. Put data in the prompt instead."
        )
    size = len(prompt) + options
    if waiting_bytes + size > limits.MAX_WAITING_PROMPT_BYTES:
        raise Refusal(
            "The prompts of the unfinished calls are over the limit of "
            f"{limits.MAX_WAITING_PROMPT_BYTES // limits.MIB} MiB. "
            "Pass paths in place of contents, or give `parallel` a `concurrency`."
        )
    return size


def _new_scope(plan: Plan, path: str | None, access: Access, option: str) -> Scope:
    directory = plan.places.allowed(plan.directory, path, option) if path else plan.directory
    return plan.places.scope(directory, access, web=plan.settings.web)
