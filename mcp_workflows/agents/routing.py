"""Which model a call runs on. A script can pick only among those that the user has named or allowed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import get_args

from mcp_workflows.agents.coding import is_coding_agent, open_coding_agent
from mcp_workflows.agents.coding.tiers import OWN_MODELS, for_tier
from mcp_workflows.agents.providers import check_model, locate
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import MOCK, Effort, Route, Tier
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line

_FAMILIES: dict[str, Tier] = {"haiku": "fast", "sonnet": "standard", "opus": "deep", "fable": "deep"}
_DEFAULT_NAMES = ("inherit", "default")


def default_model(config: Config, override: str | None = None) -> str | None:
    standard = config.tiers.get("standard")
    given = (override, os.environ.get("MCP_WORKFLOWS_MODEL"), config.model, standard and standard.model)
    return next((spec.strip() for spec in given if spec and spec.strip()), None)


def expanded(name: str, config: Config) -> Route:
    """What the user means by a spec or an alias."""
    alias = config.aliases.get(name)
    return Route(alias.model, alias.effort) if alias and alias.model else Route(name)


def fallback_models(config: Config) -> list[str]:
    names = [*config.fallback, *(name for tier in config.tiers.values() for name in tier.fallback or ())]
    return list(dict.fromkeys(names))


def named_models(config: Config) -> list[str]:
    """Every spec, alias and pattern that the config lets agents run on."""
    choices = [*config.tiers.values(), *config.aliases.values()]
    named = [config.model, *(choice.model for choice in choices), *fallback_models(config)]
    return [*filter(None, named), *config.allowed_models]


def check_spec(spec: str, config: Config) -> None:
    """Raises `Refusal` if no agent could run on it, as when its key or its program is missing."""
    spec = expanded(spec, config).model
    if is_coding_agent(spec):
        open_coding_agent(spec, config)
    elif spec != MOCK:
        check_model(spec, config)


def can_search(spec: str, config: Config) -> bool:
    """Whether an agent on it has a web search. A coding agent that is not known by name may have one."""
    spec = expanded(spec, config).model
    if spec == MOCK or is_coding_agent(spec):
        return True
    try:
        return locate(spec, config).can_search
    except Refusal:
        return False


def _runner(spec: str) -> str:
    """The backend that holds a conversation on this model. No other backend can go on with it."""
    if is_coding_agent(spec):
        return spec.removeprefix("acp:").partition(":")[0]
    return MOCK if spec == MOCK else "the tool loop"


@dataclass(frozen=True)
class _Choice:
    """What a name in a script stands for in the config."""

    model: str
    effort: Effort | None = None
    # A tier's own fallback models, which replace the list at the top of the config.
    fallback: tuple[str, ...] | None = None


def _chosen(name: str, config: Config) -> _Choice:
    route = expanded(name, config)
    return _Choice(route.model, route.effort)


def _in_words(route: Route | _Choice) -> str:
    return f"{route.model} (effort {route.effort})" if route.effort else route.model


class Router:
    """Gives each call its model and effort. It never gives a model that the user has not named or allowed."""

    def __init__(self, config: Config, default: str, warn: Callable[[str], None], *, pinned: bool) -> None:
        """A `pinned` default was given for this very run, so it outranks the standard tier."""
        self._config = config
        self._default = _chosen(default, config)
        self._pinned = pinned
        self._warn = warn
        named = [default, *named_models(config)]
        self._allowed = list(dict.fromkeys(expanded(name, config).model for name in named if name))
        self._allowed += [
            for_tier(spec, tier) for spec in self._allowed if spec in OWN_MODELS for tier in get_args(Tier)
        ]
        self._exact = [spec for spec in self._allowed if "*" not in spec]

    def route(
        self, tier: Tier | None, model: str | None, provider: str | None, effort: Effort | None
    ) -> Route:
        if provider:
            route = self._named(f"{provider}:{model.removeprefix(f'{provider}/')}" if model else provider)
        elif model and model not in _DEFAULT_NAMES:
            route = self._model(model)
        else:
            route = self._default if self._pinned and not tier else self._tier(tier)
            # Built-in workflows name the standard tier only to let its effort outrank theirs.
            if self._pinned and tier == "standard" and effort:
                route = replace(
                    route,
                    model=for_tier(self._default.model, tier),
                    effort=self._default.effort or route.effort,
                )
        # A script that names a tier leaves the choice to the user, so its effort is only a default.
        effort = (route.effort or effort) if tier else (effort or route.effort)
        return Route(route.model, effort, self._fallback(route, effort))

    def choices(self) -> list[str]:
        """What a script may name, a line for each kind."""
        routes = {
            "Tiers": {tier: self._tier(tier) for tier in get_args(Tier)},
            "Aliases": {name: self._model(name) for name in self._config.aliases},
        }
        lines = [
            f"{kind}: {', '.join(f'{name} = {_in_words(route)}' for name, route in named.items())}"
            for kind, named in routes.items()
            if named
        ]
        default = _in_words(self.route(None, None, None, None))
        return [f"Default: {default}", *lines, f"Models: {', '.join(dict.fromkeys(self._allowed))}"]

    def _tier(self, tier: Tier | None) -> _Choice:
        """A call that names no tier gets the standard one, but leaves a coding agent on its own default."""
        choice = self._config.tiers.get(tier or "standard")
        route = _chosen(choice.model, self._config) if choice and choice.model else self._default
        model = for_tier(route.model, tier) if tier and not (choice and choice.model) else route.model
        return _Choice(model, (choice and choice.effort) or route.effort, choice.fallback if choice else None)

    def _fallback(self, choice: _Choice, effort: Effort | None) -> tuple[Route, ...]:
        routes = []
        for name in self._config.fallback if choice.fallback is None else choice.fallback:
            other = expanded(name, self._config)
            if _runner(other.model) == _runner(choice.model):
                routes.append(Route(other.model, other.effort or effort))
            elif choice.model != MOCK:
                self._warn(
                    f"{name} cannot go on with a conversation of {choice.model}, so it is no fallback for it."
                )
        return tuple(route for route in routes if route.model != choice.model)

    def _model(self, name: str) -> _Choice:
        if alias := self._config.aliases.get(name):
            return _Choice(alias.model or self._default.model, alias.effort)
        if tier := _FAMILIES.get(name.lower()):
            return self._tier(tier)
        if spec := self._find(name):
            return _Choice(spec)
        # Scripts written for one assistant name its models by their bare ids.
        bare = ":" not in name and "/" not in name
        for family, tier in _FAMILIES.items():
            if bare and family in name.lower():
                self._warn(f"The config does not name the model {one_line(name, 80)}; it ran as tier {tier}.")
                return self._tier(tier)
        if bare and self._default.model == MOCK:
            self._warn(f"The model {one_line(name, 80)} ran on mock. To use it, add it to [aliases].")
            return self._default
        raise self._not_allowed(name)

    def _named(self, name: str) -> _Choice:
        of_provider = (spec for spec in self._exact if spec.startswith(f"{name}:"))
        if spec := self._find(name) or next(of_provider, None):
            return _Choice(spec)
        raise self._not_allowed(name)

    def _find(self, name: str) -> str | None:
        spec = name.replace("/", ":", 1) if "/" in name.partition(":")[0] else name
        if any(spec == allowed or fnmatchcase(spec, allowed) for allowed in self._allowed):
            return spec
        return next((spec for spec in self._exact if spec.partition(":")[2] == name), None)

    def _not_allowed(self, name: str) -> Refusal:
        return Refusal(
            f"The model {one_line(name, 100)!r} is not allowed. Use a tier, one of "
            f"{', '.join([*self._config.aliases, *self._allowed])}, "
            "or have the user add it to allowed_models or [aliases] in config.toml."
        )
