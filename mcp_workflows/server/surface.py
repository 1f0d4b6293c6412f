"""What a model is told of the tools. It is all that many models will know of the script language.

Sized for the strictest client: a description under 4,096 characters, and flat, typed schemas under 4 KB.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mcp_types as types

from mcp_workflows.domain.text import one_line
from mcp_workflows.scripts.saved import Saved

_DESCRIPTION_BYTES = 4090
# How much of each workflow's `whenToUse` is shown, tried in this order.
_USE_WIDTHS = (200, 140, 110, 90, 70, 50)
# These built-in workflows only show how one runs another. The room is better spent on the rest.
_EXAMPLES = ("compose", "compose-child")

INSTRUCTIONS = """\
Runs multi-agent workflows: you write a short script that fans work out to many sub-agents, passes it \
through stages and returns one result. Use it when the user asks for a workflow or a fan-out. \
Start a run with workflow, wait on workflow_status until it ends, and steer it with workflow_stop. \
Tell the user about failed calls: completed_with_errors means that part of the work is missing."""

_WORKFLOW = """\
Run a script that orchestrates many sub-agents: fan out over a list, pass each item through stages, \
verify, summarize. It spends the user's tokens, so call it only when the user asked for a workflow or a \
fan-out. It returns a run id; then wait on workflow_status until the run ends.

Give `script`, `script_path`, or the `name` of a saved workflow (listed below). A script \
is the body of an async function in plain JavaScript, or Python, with top-level await and return:

export const meta = { name: 'audit', description: 'Audit, then verify' }
const VERDICT = { type: 'object', properties: { real: { type: 'boolean' }, why: { type: 'string' } }, \
required: ['real', 'why'] }
const verdicts = await pipeline(args.files,
  file => agent(`Find bugs in ${file}`, { label: file, phase: 'Audit' }),
  (found, file) => agent(`Try to refute this about ${file}: ${found}`, { schema: VERDICT, phase: 'Verify' }))
return { verdicts: verdicts.filter(Boolean), unchecked: args.files.filter((_, i) => !verdicts[i]) }

Globals:
- agent(prompt, options): a sub-agent with file, search and shell tools in the project. It sees only \
its prompt, so put in all that it needs. Gives its final text, the validated value with `schema`, or \
null if it failed: always handle null. Options: label, phase, schema (JSON Schema), tier ('fast', \
'standard', 'deep'), agentType, access, workingDir, isolation: 'worktree' (its own, named by its label), \
worktree (a name), gate (a command that must \
pass), resume or fork (a label: go on from that agent's conversation), inputs (labels of earlier \
results), timeoutMs.
- pipeline(items, ...stages): each item goes through the stages at its own pace; a stage gets \
(previous, item, index). A throw or null ends that item as null. Prefer it to parallel.
- parallel(thunks, {concurrency}): waits for all, as in parallel(xs.map(x => () => agent(...))). A \
throw gives null.
- shell(command) gives {code, stdout, stderr} for no tokens. ask(question, {choices, default}) waits \
for the user. workflow(name, args) runs a saved workflow.
- vote(prompt, {voters, schema}) asks until a majority stands. git([args]) reads the repository.
- change(task, {name, after: [names], into: branch, gate}) writes, gates, reviews and lands one commit, \
and gives {status, commit, reason}.
- worktree(name, {base, setup}) gives {path, branch, changedFiles}. merge(names, {into, gate, resolve}) \
lands worktrees on one tested branch and gives {branch, merged, rejected}: report the rejected.
- phase(title), log(text), args, budget.remaining(), usage().
In Python, options are keywords: await agent("...", label="x", schema={...}).

A script has no imports, files, network, timers, clock or random numbers (pass values in args), and no \
TypeScript. Await every call. Agents only read unless you pass access: "write". For parallel writers use \
change(), or a saved workflow.

If a run fails or is stopped, or you edit its script, pass resume_from_run_id: finished calls are \
reused at no cost. Before a large run, dry_run forecasts its calls and cost for free. The full guide: \
workflow_status with view "guide"."""

_POLL = "It returns a run id; then wait on workflow_status until the run ends."
_TASK = "It runs as a task, and you get its report when it ends: do not poll."

_STATUS = """\
Wait for a workflow run and read its progress, failures and result. While a run is live, call this \
again with wait_seconds until it ends. With no run_id, it lists recent runs, saved workflows and \
the models that a script may use."""

_STOP = """\
Stop or steer a workflow run: pause or continue it, skip or retry one agent, send running agents a \
message, or answer its question. Finished work is kept, and a stopped run can be resumed."""


def _typed(kind: str, description: str, *choices: str) -> dict[str, Any]:
    return {"type": kind, "description": description, **({"enum": list(choices)} if choices else {})}


def _object(*required: str, **properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


_RUN_ID = _typed("string", "The run's id, or a unique end of it.")
_AGENT = _typed("integer", "A call's number, from 1.")

TOOLS = [
    types.Tool(
        name="workflow",
        title="Run a workflow",
        description=_WORKFLOW,
        input_schema=_object(
            script=_typed("string", "The script's source."),
            script_path=_typed("string", "A script file. Wins over script, which wins over name."),
            name=_typed("string", "A saved workflow."),
            language=_typed("string", "Detected if left out.", "javascript", "python"),
            args=_typed("string", "The script's args, as JSON text."),
            wait=_typed("boolean", "Wait a while, and return the report if the run ends."),
            resume_from_run_id=_typed(
                "string", "Reuse this run's finished calls, script, args and settings."
            ),
            reuse=_typed(
                "string",
                "On resume: current (default) reruns what saw a change; finished ignores edits; "
                "verified rechecks all; all ignores writes too.",
                *("current", "finished", "verified", "all"),
            ),
            retry_failed=_typed("boolean", "On resume, run failed calls again. Default true."),
            budget_tokens=_typed("integer", "Cap on output tokens."),
            budget_usd=_typed("number", "Cap on new spend."),
            concurrency=_typed("integer", "Agents at once. Default 16."),
            economy=_typed("boolean", "Use the provider's half-price tier, if any. Much slower."),
            access=_typed("string", "What agents may do. Default read.", "read", "write", "full"),
            web=_typed("boolean", "Let agents search and fetch the web."),
            cwd=_typed("string", "The folder to work in. Default: the project."),
            dry_run=_typed("boolean", "Run on mock answers and forecast calls and cost. Spends nothing."),
            answers=_typed(
                "string",
                'For dry_run, JSON text: answers by agent label or pattern. null fails: {"fix:*": null}.',
            ),
            detach=_typed("boolean", "Keep running after this server exits."),
            save_as=_typed("string", "Also save the script in the project under this name."),
        ),
        annotations=types.ToolAnnotations(
            read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True
        ),
    ),
    types.Tool(
        name="workflow_status",
        title="Workflow status",
        description=_STATUS,
        input_schema=_object(
            run_id=_RUN_ID,
            wait_seconds=_typed("number", "Wait up to this long for the run to end."),
            view=_typed(
                "string",
                "summary (default); the whole result; report, its Markdown; agents, a line per call; "
                "agent, one call's transcript and files; diff, of the branch or of call agent; "
                "cost, by phase, model and line; log; questions; guide, the script language.",
                *("summary", "result", "report", "agents", "agent", "diff", "cost"),
                *("log", "questions", "guide"),
            ),
            agent=_AGENT,
            offset=_typed("integer", "Where to go on in a view that was cut."),
        ),
        annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    ),
    types.Tool(
        name="workflow_stop",
        title="Stop or steer a workflow",
        description=_STOP,
        input_schema=_object(
            "run_id",
            run_id=_RUN_ID,
            action=_typed(
                "string",
                "Default stop. skip and retry need agent. message goes to agent, else to every running one.",
                *("stop", "pause", "continue", "skip", "retry", "message"),
            ),
            agent=_AGENT,
            answer=_typed("string", "With continue: the answer to the run's question."),
            message=_typed("string", "With message: what the agent reads before its next turn."),
        ),
        annotations=types.ToolAnnotations(
            read_only_hint=False, destructive_hint=False, idempotent_hint=False, open_world_hint=False
        ),
    ),
]


def tools(saved: Sequence[Saved], wait_seconds: float, *, tasks: bool, view: str | None) -> list[types.Tool]:
    """The tools as one client is to see them. `view` is the address of the App that shows a launch."""
    launch, status, stop = (tool.model_copy(deep=True) for tool in TOOLS)
    text = _WORKFLOW.replace(_POLL, _TASK) if tasks else _WORKFLOW
    launch.description = text + _saved_list(saved, _DESCRIPTION_BYTES - len(text.encode()))
    if tasks:
        launch.input_schema["properties"]["wait"]["description"] = (
            "Leave it out. False gives only the run id."
        )
    status.input_schema["properties"]["wait_seconds"]["description"] += (
        f" Use {int(wait_seconds) or wait_seconds}."
    )
    if view:
        launch.meta = {"ui": {"resourceUri": view}}
    return [launch, status, stop]


def _saved_list(saved: Sequence[Saved], room: int) -> str:
    """Every name if possible, with as much as fits of when to use it. The project's own come first."""
    metas = [(one_line(each.name, 64), each.script.meta, each.origin) for each in saved if each.script]
    metas = [each for each in metas if each[2] != "built-in" or each[0] not in _EXAMPLES]

    def listing(count: int, width: int, quiet: str) -> str:
        lines = ["", "", "Saved workflows (workflow_status gives their args):"]
        for name, meta, origin in metas[:count]:
            use = one_line(meta.when_to_use or meta.description, width) if width and origin != quiet else ""
            lines.append(f"- {name}: {use}" if use else f"- {name}")
        return "\n".join([*lines, f"- and {len(metas) - count} more"] if count < len(metas) else lines)

    # A built-in one's name says the most by itself.
    tries = [(len(metas), width, quiet) for quiet in ("", "built-in") for width in _USE_WIDTHS]
    tries += [(count, 0, "") for count in range(len(metas), -1, -1)]
    return next(text for text in (listing(*each) for each in tries) if len(text.encode()) <= room)


def guide() -> str:
    return Path(__file__).with_name("guide.md").read_text(encoding="utf-8")
