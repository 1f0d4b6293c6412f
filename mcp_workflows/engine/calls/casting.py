"""Decides from the options of `agent()` who does the call, and where."""

from dataclasses import replace
from typing import NamedTuple

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.agent_type import DEFAULT_TYPE, AgentType
from mcp_workflows.domain.backend import NO_SERVERS, Route
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import AgentOptions, gate_of
from mcp_workflows.engine.call import AgentHandle, AgentSetup
from mcp_workflows.engine.calls.work import Context
from mcp_workflows.engine.worktrees.shared import SharedWorktree


class Cast(NamedTuple):
    setup: AgentSetup
    scope: Scope
    worktree: SharedWorktree | None


class Casting:
    def __init__(self, options: AgentOptions, script: int, context: Context, objections: list[str]) -> None:
        self._objections = objections
        self._options, self._script, self._context = options, script, context
        self._plan, self._backends, self._warn = context.plan, context.backends, context.recorder.warn

    def cast(self, prompt: str, parent: AgentHandle | None) -> Cast:
        """Raises `Refusal`."""
        options, granted = self._options, self._plan.settings.access
        for name, asked in (("access", options.access), ("gateAccess", options.gate_access)):
            if asked and not granted.covers(asked):
                raise Refusal(
                    f"agent() asks for {name} {asked}, but a call can only narrow the run's, which is "
                    f'{granted}. Launch with access: "{asked}", or --access {asked}.'
                )
        if parent:
            self._check_unchanged(parent)
            kind, model, worktree = parent.setup.type, parent.setup.resolved_model, parent.worktree
            route = Route(parent.setup.route.model, options.effort or parent.setup.route.effort)
            access = (
                Access.READ
                if options.read_only or (kind and kind.read_only)
                else options.access or parent.scope.access
            )
            scope = self._plan.scope(str(parent.scope.directory), access, "workingDir")
        else:
            kind = self._type(options.agent_type) if options.agent_type else None
            route = self._route(kind)
            access = (
                Access.READ if options.read_only or (kind and kind.read_only) else options.access or granted
            )
            model, scope = route.model, self._plan.scope(options.working_dir, access, "workingDir")
            worktree = self._worktree(is_isolated=bool(kind and kind.isolation and access is not Access.READ))
        if commit := options.instructions_from or (parent and parent.scope.instructions_from):
            scope = replace(scope, instructions_from=commit)
        backend = self._backends.backend(route)
        fallback = (
            parent.setup.fallback
            if parent
            else tuple((each, self._backends.backend(each)) for each in route.fallback)
        )
        if options.fork is not None and not backend.capabilities.forks:
            raise Refusal(f"{route.model} cannot honour fork. Pass the earlier result with inputs.")
        if (parent or options.operator is not None) and not backend.capabilities.continues:
            raise Refusal(f"{route.model} cannot honour resume or operator. Use inputs instead.")
        gate = gate_of(options.gate, options.gate_access or granted)
        if gate and not options.gate_access and access is Access.WRITE and granted is Access.FULL:
            self._warn(
                "A gate runs with the run's full access, though its agent has only write, so it can "
                "run code that the agent wrote, with your keys. "
                'Set gateAccess: "write" to confine it, or "full" to allow this.'
            )
        try:
            mcp = self._backends.mcp_choice(
                options.mcp_servers,
                self._plan.mentions.among(prompt),
                kind,
                parent.setup.mcp if parent else NO_SERVERS,
            )
        except Refusal as refusal:
            mcp = NO_SERVERS
            self._objections.append(str(refusal))
        max_turns = self._max_turns(options.max_turns or (kind.max_turns if kind else None))
        stall_seconds = options.stall_ms and options.stall_ms / 1000
        setup = AgentSetup(
            route,
            model,
            kind,
            backend,
            gate,
            parent,
            mcp,
            max_turns,
            stall_seconds,
            options.output_schema,
            fallback,
        )
        return Cast(setup, scope, worktree)

    def _max_turns(self, asked: int | None) -> int:
        ceiling = self._plan.config.max_turns
        if asked and asked > ceiling:
            self._warn(
                f"maxTurns stays at {ceiling}, not {asked}: only max_turns in the config can raise it."
            )
        return min(asked or ceiling, ceiling)

    def _worktree(self, *, is_isolated: bool) -> SharedWorktree | None:
        options, worktrees = self._options, self._context.worktrees
        if options.worktree is not None:
            return worktrees.named(options.worktree, self._script)
        if is_isolated or options.isolation or options.own_worktree:
            return SharedWorktree(worktrees.around, options.label or "worktree")
        return None

    def _check_unchanged(self, parent: AgentHandle) -> None:
        options = self._options
        named = [name for name in ("tier", "model", "provider") if getattr(options, name)]
        kind, folder = options.agent_type, options.working_dir
        if named and self._route(None).model != parent.setup.resolved_model:
            changed = named[0]
        elif kind and replace(self._type(kind), warning="") != replace(
            parent.setup.type or self._type(DEFAULT_TYPE), warning=""
        ):
            changed = "agentType"
        elif (
            folder and self._plan.scope(folder, Access.READ, "workingDir").directory != parent.scope.directory
        ):
            changed = "workingDir"
        elif options.isolation and not parent.worktree:
            changed = "isolation"
        elif options.worktree is not None and self._worktree(is_isolated=False) is not parent.worktree:
            changed = "worktree"
        else:
            return
        raise Refusal(
            f"A call that continues a conversation keeps the first call's {changed}. "
            "Leave that option out, or start a new agent and pass the result with inputs."
        )

    def _type(self, name: str) -> AgentType:
        if (kind := self._backends.agent_type(name)).warning:
            self._warn(kind.warning)
        return kind

    def _route(self, kind: AgentType | None) -> Route:
        options = self._options
        effort = options.effort or (kind.effort if kind and not options.tier else None)
        if kind and kind.model and not (options.tier or options.model or options.provider):
            try:
                return self._backends.route(None, kind.model, None, effort)
            except Refusal as refusal:
                self._warn(f"agentType {kind.name} ran on the default model. {refusal}")
        return self._backends.route(options.tier, options.model, options.provider, effort)
