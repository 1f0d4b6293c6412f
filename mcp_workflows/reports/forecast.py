"""A forecast in words."""

from mcp_workflows.domain.forecast import Forecast, Scenario
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.reports.wording import dollars, phase_name


def forecast_lines(forecast: Forecast, most: int) -> list[str]:
    scenarios = forecast.scenarios
    lengths = " / ".join(str(scenario.list_length) for scenario in scenarios)
    totals = [scenario.calls for scenario in scenarios]
    if len(set(totals)) == 1:
        lines = [f"{counted(totals[0], 'agent call')}, however long the lists that agents return."]
    else:
        lines = [f"{_spread(totals)} agent calls, if the lists that agents return have {lengths} items."]
    groups = [
        {(group.phase, group.model): group.calls for group in scenario.groups} for scenario in scenarios
    ]
    keys = list(dict.fromkeys(key for counts in reversed(groups) for key in counts))
    for phase, model in keys[:most]:
        counts = [by_key.get((phase, model), 0) for by_key in groups]
        lines.append(f"  {phase_name(phase)} on {one_line(model, 80)}: {_spread(counts)}")
    if len(keys) > most:
        lines.append(f"  … and {len(keys) - most:,} more")
    errors = [
        f"With lists of {scenario.list_length} items the script hit an error: {one_line(scenario.error, 300)}"
        for scenario in scenarios
        if scenario.error
    ]
    return [*lines, _cost(scenarios, forecast.earlier_runs), *errors]


def _spread(counts: list[int]) -> str:
    return " / ".join(f"{count:,}" for count in (counts if len(set(counts)) > 1 else counts[:1]))


def _range(texts: list[str]) -> str:
    return texts[0] if texts[0] == texts[-1] else f"{texts[0]} to {texts[-1]}"


def _cost(scenarios: tuple[Scenario, ...], earlier_runs: int) -> str:
    if usual := sorted(scenario.usual_usd for scenario in scenarios if scenario.usual_usd is not None):
        basis = f"what each phase's calls cost in {counted(earlier_runs, 'earlier run')}"
        return f"Cost: about {_range([dollars(usd) for usd in usual])}, going by {basis}."
    caveat = (
        "a lower bound, from the prompts alone. What agents read and write usually costs many times more."
    )
    least = sorted(scenario.least_usd for scenario in scenarios if scenario.least_usd is not None)
    if len(least) == len(scenarios):
        return f"Cost: at least {_range([dollars(round(usd, 4)) for usd in least])}: {caveat}"
    tokens = _range([f"{count:,}" for count in sorted(scenario.least_tokens for scenario in scenarios)])
    return f"Cost: the price is unknown. At least {tokens} tokens: {caveat}"
