"""A run in a few figures: the run JSON without the result."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from mcp_workflows.domain.call_kinds import count_by, of_agents
from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.limits import LARGE_RUN_CALLS, LARGE_RUN_TOKENS
from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.store.folder import RunFolder

DAMAGED = "damaged"
_OF_NO_CALL = (Cause.MERGE, Cause.UNJUDGED, Cause.BLOCKED, Cause.INCOMPLETE)


def summarize(state: RunState, folder: RunFolder) -> dict[str, Any]:
    usage, error, started = state.usage, state.error, state.started
    return {
        "run_id": state.run_id,
        "name": started.name,
        "status": state.status.value,
        "error": error and {"message": error.message, "line": error.line, "cause": error.cause},
        "agents": count_calls(call for call in state.calls if call.function == "agent"),
        "calls": count_calls(state.calls),
        "failures": dict(count_failures(state)),
        "usage": {
            "input_tokens": usage.total - usage.output,
            "output_tokens": usage.output,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
            "cost_usd": usage.cost,
            "estimated": usage.estimated,
            "cache_saved_usd": usage.cache_saved_usd,
            "flex_saved_usd": usage.flex_saved_usd,
        },
        "elapsed_ms": round(state.elapsed * 1000),
        "warnings": all_warnings(state),
        "run_dir": str(folder.path),
        "started_at": _timestamp(state.started_at),
        "ended_at": None if state.status.live else _timestamp(state.updated_at),
        # A pipeline names its phases on the calls, and may never call `phase()`.
        "phase": state.phase or (state.calls[-1].phase if state.calls else ""),
        "model": started.settings.model,
        "project": started.settings.project,
        "dry_run": started.settings.dry_run,
        "resumed_from": started.resumed_from,
        "chain_cost_usd": (started.usage_before + usage).cost,
        "scratch": started.settings.scratch,
        "continued": sum(call.continued for call in state.calls),
        "schema_repairs": sum(call.repairs for call in state.calls),
        "misses": dict(Counter(call.miss.value for call in state.calls if call.miss)),
        "questions": [vars(question) for question in state.questions.values()],
        "worktrees": [worktree.as_json() for worktree in state.worktrees.values() if worktree.kept],
    }


def summarize_damaged(folder: RunFolder, why: str) -> dict[str, Any]:
    return {
        "run_id": folder.run_id,
        "name": "",
        "status": DAMAGED,
        "error": {"message": why, "line": None, "cause": None},
        "agents": count_calls([]),
        "calls": count_calls([]),
        "usage": {"input_tokens": 0, "output_tokens": 0, "cost_usd": None, "estimated": False},
        "elapsed_ms": 0,
        "warnings": [],
        "run_dir": str(folder.path),
        "started_at": _timestamp(folder.journal.stat().st_mtime),
        "phase": "",
        "worktrees": [],
    }


def count_calls(calls: Iterable[CallState]) -> dict[str, int]:
    tally = Counter((call.status, call.replayed) for call in calls)
    by_status = {status.value: tally[status, False] + tally[status, True] for status in CallStatus}
    return {"total": tally.total(), **by_status, "replayed": tally[CallStatus.SUCCEEDED, True]}


def count_failures(state: RunState) -> Counter[str]:
    failures = count_by(lambda kind: kind.cause and kind.cause.value, state.kinds)
    return failures + Counter(
        error.cause.value if error.cause in _OF_NO_CALL else "script_error" for error in state.errors
    )


def all_warnings(state: RunState) -> list[str]:
    calls = sum(count for kind, count in of_agents(state.kinds).items() if not kind.replayed)
    if calls <= LARGE_RUN_CALLS and state.usage.total <= LARGE_RUN_TOKENS:
        return list(state.warnings)
    return [*state.warnings, f"A large run: {calls:,} agent calls and {state.usage.total:,} tokens."]


def _timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="microseconds")
