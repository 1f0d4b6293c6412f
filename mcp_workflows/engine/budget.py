"""A run's spending limits. They count new spend only: replayed calls cost nothing."""

from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.run_state import RunState


def unpriced_warning(state: RunState) -> str | None:
    """For a request of unknown price, if someone chose a `budget_usd` and would rely on it."""
    if state.started.settings.budget_usd in (None, Config.model_fields["budget_usd"].default):
        return None
    return (
        "budget_usd cannot limit a model whose price is unknown. "
        "Give its price under [prices] in the config, or use budget_tokens."
    )


def overspent(state: RunState) -> CallFailure | None:
    settings, usage = state.started.settings, state.usage
    if settings.budget_tokens is not None and usage.output >= settings.budget_tokens:
        spent = f"{usage.output:,} of {settings.budget_tokens:,} output tokens (budget_tokens)"
    elif settings.budget_usd is not None and usage.usd >= settings.budget_usd:
        spent = f"{usage.usd:.4g} of {settings.budget_usd:g} USD (budget_usd)"
    elif settings.max_unpriced_tokens is not None and usage.unpriced >= settings.max_unpriced_tokens:
        spent = (
            f"{usage.unpriced:,} of {settings.max_unpriced_tokens:,} tokens "
            "at an unknown price (max_unpriced_tokens)"
        )
    else:
        return None
    return CallFailure(Cause.BUDGET, f"The budget is spent: {spent}. Resume the run to spend more.")
