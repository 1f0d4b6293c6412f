"""What a model's maker has announced about its end, from the table that comes with pydantic-ai."""

import warnings
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic_ai.exceptions import DeprecatedModelWarning
from pydantic_ai.models import Model

from mcp_workflows.agents.models.api import NO_KEY, Endpoint
from mcp_workflows.agents.requests.failures import failure_to_connect
from mcp_workflows.agents.requests.http import ModelClient

# The run gives a warning of its own about a retired model.
warnings.filterwarnings("ignore", category=DeprecatedModelWarning)


@dataclass(frozen=True)
class Retirement:
    news: str
    fix: str
    # The model's maker no longer answers requests for it.
    is_gone: bool


def retirement_of(model: Model, endpoint: Endpoint) -> Retirement | None:
    if (notice := model.profile.get("deprecation")) is None:
        return None
    day = notice.retirement_date
    is_past = day is not None and day <= datetime.now(UTC).date()
    when = f"{'was' if is_past else 'will be'} retired on {day}" if day else "is to be retired"
    rerouted = f", and {notice.rerouted_to} answers in its place" if is_past and notice.rerouted_to else ""
    other = f"{endpoint.name}:{notice.replacement}" if notice.replacement else "a newer model"
    return Retirement(
        f"{endpoint.spec} {when}{rerouted}.",
        f"Use {other}. See {notice.source_url}",
        is_past and not rerouted,
    )


def look_up_retirement(endpoint: Endpoint) -> Retirement | None:
    """It loads the SDK, but needs no credentials and sends nothing. Raises `CallFailure`."""
    try:
        connection = endpoint.api.connect(replace(endpoint, key=NO_KEY), ModelClient())
        return retirement_of(connection.model(endpoint.model), endpoint)
    except Exception as error:
        raise failure_to_connect(error, endpoint) from None
